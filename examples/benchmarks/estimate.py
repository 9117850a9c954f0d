"""The estimate benchmark: how well `estimate_error` and `plan_batch` know the model's error.

From 20 random labels, batches of 20 come from a pool of 70% of the table (1,500 rows at most).
At 40, 80 and 160 labels, the MAE on up to 3,000 other rows is estimated from their inputs alone.
An interrupted run resumes.
"""

import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from common import markdown, read_table, resumable, study_parser
from joblib import Parallel, delayed
from lightgbm import LGBMRegressor
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel
from sklearn.linear_model import LinearRegression
from sklearn.metrics import pairwise_distances_argmin
from sklearn.model_selection import KFold, cross_val_predict

import emcm_plugin as emcm

BATCH = 20
LEARNERS = {
    "lightgbm": LGBMRegressor(num_leaves=12, min_child_samples=3, verbose=-1, n_jobs=1),
    "linear": LinearRegression(),
    "gp": GaussianProcessRegressor(
        ConstantKernel(1, (1e-2, 1e3)) * Matern(1, (0.05, 100), nu=2.5)
        + WhiteKernel(1e-3, (1e-6, 1)),
        normalize_y=True,
    ),
}
PICKERS = {"batch": emcm.emcm_batch_sampling, "random": emcm.random_sampling}
# Each is a learner, what picks its labels, and any fault that is added to them.
PARTS = ["lightgbm-batch", "linear-batch", "lightgbm-random", "linear-random", "gp-batch"]
PARTS += [
    f"{name}-batch-{fault}" for fault in ("outliers", "lognormal") for name in list(LEARNERS)[:2]
]


def estimates(
    model: Any, X: np.ndarray, y: np.ndarray, X_test: np.ndarray, seed: int, with_forecast: bool
) -> dict[str, float]:
    """Return our estimate and its two rivals, from the labelled rows alone."""
    folds = KFold(10, shuffle=True, random_state=seed)
    residuals = np.abs(y - cross_val_predict(clone(model), X, y, cv=folds))
    ours = partial(
        emcm.estimate_error, model, X_test, X_training=X, y_training=y, metric="mae",
        random_state=seed,
    )  # fmt: skip
    found = {
        "cross-validation": residuals.mean(),
        "nearest residual": residuals[pairwise_distances_argmin(X_test, X)].mean(),
        **dict(zip(["estimate", "low", "high"], ours(), strict=True)),
    }
    if with_forecast:
        found |= zip(
            ["forecast", "forecast_low", "forecast_high"], ours(n_more=len(y)), strict=True
        )
    return found


def label_coverage(
    model: Any, X: np.ndarray, y: np.ndarray, n_labelled: int, seed: int
) -> dict[str, float]:
    """Return the share of an order's labels that its intervals hold. The first rows are known."""
    sheet = pd.DataFrame(X).add_prefix("x").assign(y=pd.Series(y[:n_labelled]))
    order = emcm.plan_batch(model, sheet, "y", BATCH, random_state=seed)
    holds = (order["low"] <= y[order.index]) & (y[order.index] <= order["high"])
    return {"labels_held": holds.mean(), "width": (order["high"] - order["low"]).median() / y.std()}


def pool_size(y: np.ndarray) -> int:
    """Return how many of a table's rows may be labelled."""
    return min(1500, round(0.7 * len(y)))


def campaign(part: str, X: np.ndarray, y: np.ndarray, sizes: list[int], seed: int) -> pd.DataFrame:
    """Run one campaign, and return a row for each of `sizes` that the table allows."""
    learner, picker, *fault = part.split("-")
    rng = np.random.default_rng(seed)
    if fault == ["outliers"]:
        y = y + y.std() * rng.normal(0, 5, len(y)) * (rng.random(len(y)) < 0.03)
    elif fault:
        y = np.exp((y - y.mean()) / y.std() + rng.normal(0, 0.3, len(y)))
    n_pool = pool_size(y)
    sizes = [size for size in sizes if size + BATCH <= n_pool]
    labelled, pool, test, _ = np.split(rng.permutation(len(y)), [BATCH, n_pool, n_pool + 3000])
    records, truths = [], {}
    while True:
        n, model = len(labelled), clone(LEARNERS[learner]).fit(X[labelled], y[labelled])
        truths[n] = np.abs(model.predict(X[test]) - y[test]).mean()
        if n in sizes:
            with_forecast = picker == "batch" and not fault and 2 * n <= max(sizes)
            found = estimates(model, X[labelled], y[labelled], X[test], seed, with_forecast)
            if picker == "batch":
                rows = np.append(labelled, pool)
                found |= label_coverage(model, X[rows], y[rows], n, seed)
            records.append({"seed": seed, "n_labelled": n, "truth": truths[n], **found})
        if n >= max(sizes):
            results = pd.DataFrame(records)
            return results.assign(later_truth=(2 * results["n_labelled"]).map(truths))
        picks, _ = PICKERS[picker](
            model, X[pool], BATCH, X_training=X[labelled], y_training=y[labelled], random_state=rng
        )
        labelled, pool = np.append(labelled, pool[picks]), np.delete(pool, picks)


def saved_campaign(out: Path, table: str, inputs: tuple[Any, ...]) -> pd.DataFrame:
    """Return a campaign's rows, running it if they are not saved."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.simplefilter("ignore", emcm.EmcmWarning)
        name = f"{inputs[0]}-{table}-{inputs[-1]}"
        results = resumable(out, name, inputs, partial(campaign, *inputs))
    return results.assign(part=inputs[0], table=table)


def miss(estimate: pd.Series, truth: pd.Series) -> pd.Series:
    """Return the larger of estimate over truth and its inverse, minus 1."""
    return np.maximum(estimate / truth, truth / estimate) - 1


def summarise(results: pd.DataFrame) -> pd.DataFrame:
    """Return each figure's mean over seeds. A seed's median is over its tables and sizes."""
    r = results.reindex(
        columns=results.columns.union(["forecast", "forecast_low", "forecast_high"])
    )
    has_forecast = r["forecast"].notna()
    medians = {
        "miss: cross-validation": miss(r["cross-validation"], r["truth"]),
        "miss: nearest residual": miss(r["nearest residual"], r["truth"]),
        "miss: estimate_error": miss(r["estimate"], r["truth"]),
        "plan_batch: width in deviations": r.get("width", np.nan * r["truth"]),
        "interval: high over low": r["high"] / r["low"],
        "forecast miss: unchanged": miss(r["estimate"], r["later_truth"])[has_forecast],
        "forecast miss: n_more": miss(r["forecast"], r["later_truth"]),
    }
    means = {
        "interval: holds the error": r["truth"].between(r["low"], r["high"]),
        "forecast interval: holds the error": r["later_truth"]
        .between(r["forecast_low"], r["forecast_high"])
        .where(has_forecast),
        "plan_batch: labels held": r.get("labels_held", np.nan),
    }
    runs = [r["part"], r["seed"]]
    by_seed = pd.DataFrame(medians).groupby(runs, sort=False).median()
    by_seed = by_seed.join(pd.DataFrame(means).astype(float).groupby(runs, sort=False).mean())
    return by_seed.groupby("part", sort=False).mean().T.rename_axis("figure")


def main() -> None:
    """Run the chosen parts on each folder, and print their figures."""
    parser = study_parser(__doc__, "results/estimate")
    parser.set_defaults(seed=2026, repeats=3)
    parser.add_argument("more", type=Path, nargs="*", help="further folders, reported apart")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--sizes", nargs="+", type=int, default=[40, 80, 160])
    args = parser.parse_args()
    if any(size < BATCH or size % BATCH for size in args.sizes):
        parser.error(f"sizes must be multiples of {BATCH}")
    for folder in [args.data, *args.more]:
        tables = {path.stem: read_table(path) for path in sorted(folder.glob("*.csv"))}
        if not tables:
            parser.error(f"there are no CSV files in {folder}")
        for table, (_, y) in tables.items():
            if pool_size(y) < min(args.sizes) + BATCH:
                parser.error(f"{table} has too few rows for {min(args.sizes)} labels; see --sizes")
        runs = Parallel(args.jobs)(
            delayed(saved_campaign)(args.out, table, (part, *data, args.sizes, seed))
            for part in args.parts
            for table, data in tables.items()
            for seed in range(args.seed, args.seed + args.repeats)
        )
        results = pd.concat(runs, ignore_index=True)
        results.to_csv(args.out / f"{folder.resolve().name}.csv", index=False)
        print(f"\n{folder}\n{markdown(summarise(results)).replace('nan', '-')}\n", flush=True)


if __name__ == "__main__":
    main()
