"""Switch off each part of the batch rule, on the suite that it serves, with paired seeds.

Figures are errors with the part off over those with it on. For a goal, the error is the inverse
of the share of good rows found. An interrupted run resumes.
"""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import campaign
import conditions
import goals
import labels
import large
import large_tables
import numpy as np
import ordinary
import pandas as pd
from common import markdown, read_table, resumable, run_each, study_parser
from goal_tasks import SUITES
from simulators import SIMULATORS

TABLES = ["concrete", "energy", "airfoil", "housing", "yacht"]


def on_tables(learner: str, data: Path, seed: int) -> list[float]:
    tables = (read_table(data / f"{name}.csv") for name in TABLES)
    curves = (labels.replay(learner, "batch", X, y, 1, seed, 1) for X, y in tables)
    return [np.log(curve["rmse"][1:]).mean() for curve in curves]


def on_simulators(data: Path, seed: int) -> list[float]:
    splits = (partial(campaign.simulate, simulator) for simulator in SIMULATORS.values())
    return [campaign.replay("gaussian", s, "batch", 10, seed, 0)["log_rmse"].mean() for s in splits]


def on_ordinary(suite: str, learner: str, data: Path, seed: int) -> list[float]:
    tasks = [(task, repeat) for task in ordinary.SUITES[suite] for repeat in range(2)]
    return [ordinary.replay(learner, suite, task, seed, at)["MAE"].item() for task, at in tasks]


def on_large(variant: str, n_tables: int, metric: str, data: Path, seed: int) -> list[float]:
    tables = list(large_tables.TABLES)[:n_tables]
    runs = (large.replay("lightgbm", variant, table, "batch", 256, seed, 0) for table in tables)
    return [run[metric].mean() for run in runs]


def on_deployment(data: Path, seed: int) -> list[float]:
    tables = (read_table(data / f"{name}.csv") for name in TABLES)
    runs = (
        conditions.final_error("lightgbm", X, y, "deployment", "told", seed, 0) for X, y in tables
    )
    return [run["log_rmse"].item() for run in runs]


def on_goals(data: Path, seed: int) -> list[float]:
    runs = (goals.replay(data, "best", table, "goal", seed, 0) for table in SUITES["best"][:-1])
    return [-np.log(np.mean([run["found"].item() for run in runs]))]


RUNS: dict[str, Callable[..., list[float]]] = {
    "tables, linear": partial(on_tables, "linear"),
    "tables, LightGBM": partial(on_tables, "lightgbm"),
    "simulators, Gaussian process": on_simulators,
    "screens, ridge": partial(on_ordinary, "screens", "ridge"),
    "noise, Gaussian process": partial(on_ordinary, "noise", "gaussian"),
    "noisy source, LightGBM": partial(on_large, "noisy", 3, "MAE"),
    "large tables, LightGBM": partial(on_large, "clean", 7, "RMSE"),
    "deployment, LightGBM": on_deployment,
    "goals, forest": on_goals,
}
LINEAR, TREES, SMOOTH, SCREENS, NOISE, SOURCE, LARGE, DEPLOYMENT, GOALS = RUNS
UNUSABLE = SimpleNamespace(fit=lambda *_: None)  # a kernel that Matern takes over from
# Each part's suite, and the name that is replaced to switch it off.
PARTS: dict[str, tuple[str, str, Any]] = {
    "least-squares update": (LINEAR, "batch.acquisition.least_squares._MOST_COEFFICIENTS", 0),
    "discount on noise": (SOURCE, "batch.error_model._MOST_POWER", 0),
    "less weighting with few labels": (NOISE, "batch.acquisition.error._LABELS_FOR_NOISE", 0),
    "leave-one-out factor": (
        SMOOTH,
        "batch.acquisition.error.local_variance_scale",
        lambda process, _: process.kernel_scale,
    ),
    "the model's own kernel": (SMOOTH, "batch.model_kernel.process_kernel", lambda _: None),
    "logarithmic inputs": (TREES, "surrogate.transforms._LEAST_INPUT_SKEW", np.inf),
    "balance": (SCREENS, "batch.constraints._MOST_LEVELS", 0),
    "a quantile as incumbent": (GOALS, "batch.acquisition._INCUMBENT", 1),
    "a linear model's kernel": (SCREENS, "batch.surrogates.linear_kernel", lambda *_: UNUSABLE),
    "the scan": (LARGE, "batch.strategy.find_candidates", lambda problem, _: problem.sample),
    "the hot spot": (LARGE, "batch.problem.find_hot_spot", lambda *_: None),
    "noisy rows' quotas": (LARGE, "batch.constraints._NOISE_LEVELS", ()),
    "far rows": (LARGE, "batch.problem.is_past_fences", lambda *_: False),
    "closer fences for X_target": (DEPLOYMENT, "batch.outliers._TARGET_MARGIN", np.inf),
    "discount on near copies": (GOALS, "batch.constraints._NEAR_LOSS", 0),
    "Fedorov's exchange": (SCREENS, "batch.select._EXCHANGES", 0),
    "slack in learnable shares": (SOURCE, "batch.error_model._SLACK", 1e-6),
    "the clean share": (LARGE, "batch.error_model._CLEAN_SHARE", np.inf),
    "the clean quantile": (SOURCE, "batch.error_model._CLEAN_QUANTILE", 1),
    "less discount with few labels": (TREES, "batch.error_model._LABELS_FOR_EACH_POWER", 1e-9),
    "floor on the noise": (NOISE, "batch.acquisition.error._MEDIAN_SQUARE", np.inf),
}


def replay(data: Path, suite: str, part: str | None, seed: int, repeat: int) -> pd.DataFrame:
    """Return one seed's log errors, with a part switched off or none."""
    _, name, value = PARTS.get(part, [None] * 3)
    with patch(f"emcm_plugin.{name}", value) if part else nullcontext():
        return pd.DataFrame({"log": RUNS[suite](data, seed + repeat)})


def main() -> None:
    """Run the chosen ablations, and print their table."""
    parser = study_parser(__doc__, "results/ablation")
    parser.set_defaults(seed=2029, repeats=4)
    parser.add_argument("--parts", nargs="+", choices=list(PARTS), default=list(PARTS))
    args = parser.parse_args()

    def logs(suite: str, part: str | None) -> pd.Series:
        run = partial(
            run_each, partial(replay, args.data, suite, part, args.seed), args.repeats, args.jobs
        )
        return resumable(args.out, "run", (suite, part, args.seed, args.repeats), run)["log"]

    table = {}
    for part in args.parts:
        gaps = logs(suite := PARTS[part][0], part) - logs(suite, None)
        table[part] = suite, np.exp(gaps.mean()), gaps.sem()
    columns = ["suite", "off over on", "standard error"]
    print(markdown(pd.DataFrame.from_dict(table, "index", columns=columns).rename_axis("part")))


if __name__ == "__main__":
    main()
