"""The large estimate benchmark, and how well its forecast says when to stop. It needs no data.

Each run has 256 random labels, a pool of 10,000 rows, and up to 5,000 test rows. For the estimate,
the batch rule adds 512 labels and then 768. For the stop, it adds 256 at a time. The error is
estimated from the test rows' inputs alone. An interrupted run resumes.
"""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import large
import large_tables
import numpy as np
import pandas as pd
from common import markdown, read_table, resumable, run_each, study_parser

import emcm_plugin as emcm

POOL = 10_000
SMALL_TEST = 250
POWERS = {"rmse": 2, "mae": 1}
WORTHS = (0.01, 0.02, 0.04)  # the share of the error that a batch must take off


def rounds(
    X: np.ndarray, y: np.ndarray, sizes: list[int], seed: list[int]
) -> Iterator[tuple[int, Callable[..., Any], np.ndarray]]:
    """Yield, after each batch, the number of labels, `estimate_error` and the test residuals."""
    rng = np.random.default_rng(seed)
    test, others = np.split(rng.permutation(len(y)), [min(large.TEST, len(y) // 4)])
    known, pool = np.split(others[: sizes[0] + POOL], [sizes[0]])
    model = large.make_model("lightgbm", 0)
    for size in [*sizes[1:], 0]:
        model.fit(X[known], y[known])
        told = {"X_training": X[known], "y_training": y[known], "random_state": seed[0]}
        estimate = partial(emcm.estimate_error, model, X[test], **told)
        yield len(known), estimate, y[test] - model.predict(X[test])
        if size:
            picks, _ = emcm.emcm_batch_sampling(model, X[pool], size, **told)
            known = np.append(known, pool[picks])
            pool = np.delete(pool, picks)


def size_of(residuals: np.ndarray, metric: str) -> float:
    """Return the RMSE or the MAE."""
    return float(np.mean(abs(residuals) ** POWERS[metric]) ** (1 / POWERS[metric]))


def estimates(X: np.ndarray, y: np.ndarray, size: int, seed: int, repeat: int) -> pd.DataFrame:
    """Return the estimates after two large batches, beside a small test set's."""
    records = []
    for n_labels, estimate, residuals in rounds(X, y, [size, 2 * size, 3 * size], [seed, repeat]):
        for metric in POWERS if n_labels > size else ():
            truth = size_of(residuals, metric)
            small = size_of(residuals[:SMALL_TEST], metric)
            records.append((metric, truth, small, *estimate(metric=metric)))
    return pd.DataFrame(records, columns=["metric", "truth", "small", "error", "low", "high"])


def forecasts(
    X: np.ndarray, y: np.ndarray, size: int, n_batches: int, seed: int, repeat: int
) -> pd.DataFrame:
    """Return, for each round, the true RMSE and the share that one more batch should take off."""
    records = []
    for n_labels, estimate, residuals in rounds(X, y, [size] * n_batches, [seed, repeat]):
        fall = 1 - estimate(n_more=size).error / estimate().error
        records.append((n_labels, size_of(residuals, "rmse"), fall))
    return pd.DataFrame(records, columns=["labels", "truth", "forecast"])


def summarise_estimates(runs: pd.DataFrame) -> pd.DataFrame:
    """Return each metric's figures."""

    def miss(name: str) -> pd.DataFrame:
        misses = 100 * np.expm1(abs(np.log(runs[name] / runs["truth"])))
        return misses.groupby(runs["metric"]).agg(["mean", "max"])

    is_held = runs["truth"].between(runs["low"], runs["high"])
    widths = (runs["high"] / runs["low"]).groupby(runs["metric"])
    figures = {
        "mean miss, %": miss("error")["mean"],
        "worst miss, %": miss("error")["max"],
        "interval holds, %": 100 * is_held.groupby(runs["metric"]).mean(),
        "high over low": widths.mean(),
        "widest": widths.max(),
        "test set: mean miss, %": miss("small")["mean"],
        "test set: worst miss, %": miss("small")["max"],
    }
    return pd.DataFrame(figures).T.rename_axis("figure")


def stops(run: pd.DataFrame, worth: float) -> dict[str, int]:
    """Return the round at which each rule stops a run. The last round ends any."""
    truth = run["truth"].to_numpy()
    last_falls = np.append(1, 1 - truth[1:] / truth[:-1])
    costs = np.log(truth) - np.log1p(-worth) * np.arange(len(run))
    return {
        "forecast": int(np.argmax([*(run["forecast"] < worth)[:-1], True])),
        "test error so far": int(np.argmax([*(last_falls < worth)[:-1], True])),
        "hindsight": int(costs.argmin()),
    }


def summarise_stops(runs: pd.DataFrame) -> pd.DataFrame:
    """Return the labels that each rule uses, and its error over that of the best stop."""
    records = []
    for worth in WORTHS:
        for _, run in runs.groupby(["table", "repeat"]):
            found = stops(run, worth)
            best = run["truth"].iloc[found["hindsight"]]
            for rule, at in found.items():
                row = run.iloc[at]
                records.append((f"{worth:.0%}", rule, row["labels"], row["truth"] / best))
    table = pd.DataFrame(records, columns=["worth", "stop", "labels", "error"])
    by_rule = table.groupby(["worth", "stop"], sort=False)
    return by_rule.mean().assign(worst=by_rule["error"].max())


def quiet(run: Callable[[int], pd.DataFrame], repeat: int) -> pd.DataFrame:
    """Run one repeat without the warnings of far rows."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", emcm.EmcmWarning)
        return run(repeat)


def main() -> None:
    """Run the chosen parts, and print their tables."""
    parser = study_parser(__doc__, "results/stopping", with_data=False)
    parser.set_defaults(seed=3901, repeats=2)
    parts = ["estimate", "stop"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument(
        "--tables", nargs="+", default=list(large_tables.TABLES), help="their names, or CSV files"
    )
    parser.add_argument("--size", type=int, default=256, help="labels at first")
    parser.add_argument("--batches", type=int, default=10, help="the most before a stop")
    args = parser.parse_args()
    for part in args.parts:
        runs = []
        for table in args.tables:
            is_named = table in large_tables.TABLES
            X, y = large_tables.read(table) if is_named else read_table(Path(table))
            one = partial(estimates, X, y, args.size, args.seed)
            if part == "stop":
                one = partial(forecasts, X, y, args.size, args.batches, args.seed)
            run = partial(run_each, partial(quiet, one), args.repeats, args.jobs)
            inputs = args.size, args.batches, args.seed, args.repeats
            name = f"{part}-{Path(table).stem}"
            runs.append(resumable(args.out, name, inputs, run).assign(table=table))
        summarise = summarise_stops if part == "stop" else summarise_estimates
        print(f"\n{markdown(summarise(pd.concat(runs, ignore_index=True)))}\n", flush=True)


if __name__ == "__main__":
    main()
