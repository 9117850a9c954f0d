"""The effects benchmark: how far `review.importance` and `review.fraction` are from the truth.

Each simulator gets two more inputs that do nothing, and 10 random runs for each input. The truth is
Jansen's estimator, or a quantile, on 200,000 rows or more of the function. An importance's interval
holds if it comes within 0.01. An interrupted run resumes.
"""

import time
import warnings
from functools import cache, partial

import numpy as np
import pandas as pd
from common import markdown, resumable, run_each, study_parser
from learners import make_learner
from simulators import HELD_OUT_SIMULATORS, SIMULATORS
from sklearn.ensemble import ExtraTreesRegressor

import emcm_plugin as emcm

ALL = SIMULATORS | HELD_OUT_SIMULATORS
SUITES = {"designed on": SIMULATORS, "held out": HELD_OUT_SIMULATORS}
ROUNDS, BATCH = 3, 10  # of runs near a threshold, after the random ones


@cache
def true_indices(name: str) -> np.ndarray:
    function, width = ALL[name], len(ALL[name].ranges)
    A, B = np.random.default_rng(0).random((2, 200_000, width))
    changes = [function(np.where(is_own, B, A)) - function(A) for is_own in np.eye(width)]
    return np.append(np.mean(np.square(changes), axis=1) / 2 / function(A).var(), [0, 0])


@cache
def true_threshold(name: str, share: float) -> float:
    rows = np.random.default_rng(0).random((2_000_000, len(ALL[name].ranges)))
    return float(np.quantile(ALL[name](rows), 1 - share))


def runs(name: str, n_idle: int, rng: np.random.Generator) -> tuple[pd.DataFrame, emcm.SearchSpace]:
    width = len(ALL[name].ranges)
    X = pd.DataFrame(rng.random((10 * (width + n_idle), width + n_idle))).add_prefix("x")
    return X.assign(y=ALL[name](X.to_numpy()[:, :width])), emcm.SearchSpace(
        dict.fromkeys(X, (0, 1))
    )


def importances(name: str, seed: int, repeat: int) -> pd.DataFrame:
    """Return each input's misses, and whether its interval holds."""
    rng, truth = np.random.default_rng([seed, repeat]), true_indices(name)
    sheet, space = runs(name, 2, rng)
    with warnings.catch_warnings(action="ignore", category=emcm.EmcmWarning):
        review = emcm.review_campaign(
            make_learner("forest", 1), sheet, "y", space=space, random_state=rng
        )
    found = review.importance.set_index("feature").loc[space.columns]
    trees = ExtraTreesRegressor(random_state=repeat).fit(sheet[space.columns], sheet["y"])
    figures = {
        "miss": abs(found["importance"] - truth),
        "extra-trees' miss": abs(trees.feature_importances_ - truth),
        "holds": 1.0 * ((found["low"] - 0.01 <= truth) & (truth <= found["high"] + 0.01)),
        "width": found["high"] - found["low"],
    }
    return pd.DataFrame(figures).mean().to_frame().T


def fractions(share: float, name: str, seed: int, repeat: int) -> pd.DataFrame:
    """Return how far the fraction above a threshold is out, and whether its interval holds."""
    rng, model = np.random.default_rng([seed, repeat]), make_learner("linear", 1)
    sheet, space = runs(name, 0, rng)
    told = {"threshold": true_threshold(name, share), "space": space, "random_state": rng}
    with warnings.catch_warnings(action="ignore", category=emcm.EmcmWarning):
        for _ in range(ROUNDS):
            rows = emcm.plan_batch(model, sheet, "y", BATCH, **told)[space.columns]
            sheet = pd.concat([sheet, rows.assign(y=ALL[name](rows.to_numpy()))])
        expected, low, high = emcm.review_campaign(model, sheet, "y", **told).fraction
    factor = max(expected / share, share / max(expected, 1e-9))
    return pd.DataFrame({"factor": [factor], "holds": 1.0 * (low <= share <= high)})


def speed() -> None:
    """Time a printed review of 200 labels and 20 inputs."""
    X = pd.DataFrame(np.random.default_rng(0).random((1000, 20))).add_prefix("x")
    sheet = X.assign(y=ALL["borehole"](X.to_numpy()[:, :8]))
    sheet.loc[200:, "y"] = np.nan
    for learner in ("linear", "forest"):
        seconds = []
        for _ in range(3):
            start = time.perf_counter()
            str(
                emcm.review_campaign(
                    make_learner(learner, 20), sheet, "y", goal="max", random_state=0
                )
            )
            seconds.append(time.perf_counter() - start)
        print(f"A review with a {learner} model takes {min(seconds):.2f} s")


def main() -> None:
    """Run the chosen parts of the benchmark, and print their tables."""
    parser = study_parser(__doc__, "results/effects", with_data=False)
    parser.set_defaults(seed=2029, repeats=6)
    parser.add_argument(
        "--parts", nargs="+", choices=["importance", "fraction", "speed"], default=["importance"]
    )
    parser.add_argument("--tasks", nargs="+", choices=list(ALL), default=list(ALL))
    args = parser.parse_args()

    def results(key: str, one: partial, names: list[str]) -> pd.DataFrame:
        found = {}
        for name in names:
            run = partial(run_each, partial(one, name, args.seed), args.repeats, args.jobs)
            found[name] = resumable(args.out, f"{key}-{name}", (args.seed, args.repeats), run)
        return pd.concat(found).drop(columns="repeat")

    if "importance" in args.parts:
        table = (
            results("importance", partial(importances), args.tasks)
            .groupby(level=0, sort=False)
            .mean()
        )
        for suite, names in SUITES.items():
            table.loc[suite] = table.filter(names, axis=0).mean()
        print(markdown(table.rename_axis("simulator")))
    if "fraction" in args.parts:
        shares = {
            s: results(f"fraction-{s}", partial(fractions, s), args.tasks)
            for s in (1e-1, 1e-2, 1e-4)
        }
        table = {f"{s:g}": (f["factor"].median(), f["holds"].mean()) for s, f in shares.items()}
        print(markdown(pd.DataFrame(table, ["median factor", "holds"]).T.rename_axis("share")))
    if "speed" in args.parts:
        speed()


if __name__ == "__main__":
    main()
