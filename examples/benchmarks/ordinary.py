"""The ordinary-designs benchmark: mixed-factor screens, uneven noise and skewed labels.

Screens start from no labels, with 4 rounds of 12. The others start from 20, with 3 rounds of 20.
Figures are the batch rule's test error over random sampling's, which is run three times on each
split. An interrupted run resumes.
"""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from common import markdown, resumable, run_each, study_parser
from ordinary_tasks import SUITES
from sklearn.base import clone
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import RandomForestRegressor
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern, WhiteKernel
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import emcm_plugin as emcm

LEARNERS = {
    "ridge": Ridge(),
    "forest": RandomForestRegressor(20, random_state=0),
    "gaussian": GaussianProcessRegressor(
        1.0 * Matern(2, nu=2.5) + WhiteKernel(0.1), normalize_y=True
    ),
}


def log_errors(model: Any, X: pd.DataFrame, y: np.ndarray, start: int, draw: int) -> np.ndarray:
    """Return the log RMSE and MAE over the rounds. Draw 0 is the batch rule, and others random."""
    known, pool, test = np.split(np.arange(len(y)), [start, min(620, 2 * len(y) // 3)])
    rng, size, logs = np.random.default_rng(draw), start or 12, []
    for _ in range(3 if start else 4):
        if draw:
            picks = rng.choice(len(pool), size, replace=False)
        else:
            if len(known) == start > 0:
                model.fit(X.iloc[known], y[known])
            told = {"X_training": X.iloc[known], "y_training": y[known], "random_state": rng}
            picks = emcm.emcm_batch_sampling(model, X.iloc[pool], size, **told)[0]
        known, pool = np.append(known, pool[picks]), np.delete(pool, picks)
        errors = model.fit(X.iloc[known], y[known]).predict(X.iloc[test]) - y[test]
        logs.append([np.log(np.mean(errors**2)) / 2, np.log(abs(errors).mean())])
    return np.mean(logs, axis=0)


def replay(learner: str, suite: str, task: str, seed: int, repeat: int) -> pd.DataFrame:
    """Return one split's log ratios."""
    rng = np.random.default_rng([seed, repeat])
    X, y = SUITES[suite][task](rng)
    order, start = rng.permutation(len(y)), 0 if suite == "screens" else 20
    levels = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    texts = make_column_selector(dtype_exclude="number")
    encode = make_column_transformer((levels, texts), remainder=StandardScaler())
    model = make_pipeline(encode, LEARNERS[learner])
    ours, *random = (log_errors(clone(model), X.iloc[order], y[order], start, d) for d in range(4))
    return pd.DataFrame([ours - np.mean(random, axis=0)], columns=["RMSE", "MAE"])


def main() -> None:
    """Run the chosen part of the benchmark, and print its table."""
    parser = study_parser(__doc__, "results/ordinary", with_data=False)
    parser.set_defaults(seed=2029, repeats=16)
    parser.add_argument("--suites", nargs="+", choices=list(SUITES), default=list(SUITES))
    parser.add_argument("--learners", nargs="+", choices=list(LEARNERS), default=list(LEARNERS))
    args = parser.parse_args()
    runs = {}
    for suite in args.suites:
        for task in SUITES[suite]:
            for learner in args.learners:
                one = partial(replay, learner, suite, task, args.seed)
                run, inputs = (
                    partial(run_each, one, args.repeats, args.jobs),
                    (args.seed, args.repeats),
                )
                found = resumable(args.out, f"{learner}-{task}", inputs, run)
                runs[suite, task, learner] = found.set_index("repeat")
    logs = pd.concat(runs, names=["suite", "task", "learner"])
    by_task = logs.groupby(["task", "learner"], sort=False)
    table = np.exp(by_task.mean()).unstack(sort=False)
    table.columns = [f"{learner} {metric}" for metric, learner in table.columns]
    print(
        markdown(
            table.assign(**{"standard error": by_task.sem().groupby("task").max().max(axis=1)})
        )
    )
    print(f"\n{markdown(np.exp(logs.groupby('suite', sort=False).mean()))}")


if __name__ == "__main__":
    main()
