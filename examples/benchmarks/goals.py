"""The goals benchmark: the best rows, a window, limits, a front and a threshold.

From no labels, there are 8 rounds of 8 on up to 2,000 rows; 24 a round for docking, and 4 rounds
for a threshold. The model is a forest, or a Gaussian process for a threshold. "baybe" runs
only where it is installed. An interrupted run resumes.
"""

import time
from functools import partial
from pathlib import Path
from typing import Any

import goal_rivals
import numpy as np
import pandas as pd
from common import markdown, resumable, run_each, study_parser
from goal_tasks import SUITES, Task, make_task
from learners import make_learner

import emcm_plugin as emcm

STRATEGIES = ["random", "sorting", "max_EI", "goal"]


def pick(
    name: str, model: Any, task: Task, known: np.ndarray, pool: np.ndarray, n: int, rng: Any
) -> np.ndarray:
    """Return one batch, as positions in the pool."""
    X, y, rows = task.X[known], task.y[known], task.X[pool]
    if name == "goal":
        told = {"X_training": X, "y_training": y, "random_state": rng, **task.arguments}
        return emcm.emcm_batch_sampling(model, rows, n, **told)[0]
    if name == "random" or not len(known):
        return rng.choice(len(pool), n, replace=False)
    if name == "sorting":
        return goal_rivals.sorting(model.predict(rows), y, n, task.arguments, rng)
    return (goal_rivals.baybe if name == "baybe" else goal_rivals.modal_max_ei)(X, y, rows, n)


def replay(data: Path, suite: str, table: str, name: str, seed: int, repeat: int) -> pd.DataFrame:
    """Return one campaign's figures, and the seconds that its last query took."""
    rng = np.random.default_rng([seed, repeat])
    task, is_threshold = make_task(data, suite, table, rng), suite == "threshold"
    model = make_learner("gaussian" if is_threshold else "forest", task.X.shape[1], repeat)
    size = 24 if table == "docking" else 8
    known, pool, rounds = np.arange(0), np.arange(len(task.y)), []
    for _ in range(4 if is_threshold else 8):
        start = time.process_time()
        picks = pick(name, model, task, known, pool, size, rng)
        seconds = time.process_time() - start
        known, pool = np.append(known, pool[picks]), np.delete(pool, picks)
        rounds.append(known)
        if name in ("goal", "sorting") or is_threshold:
            model.fit(task.X[known], task.y[known])
    return pd.DataFrame([task.judge(rounds, model) | {"log seconds": np.log(seconds + 1e-4)}])


def main() -> None:
    """Run the chosen part of the benchmark, and print its tables."""
    parser = study_parser(__doc__, "results/goals")
    parser.set_defaults(seed=2029)
    parser.add_argument("--suites", nargs="+", choices=list(SUITES), default=list(SUITES))
    parser.add_argument("--tables", nargs="+", help="by default, all of each suite")
    choices = [*STRATEGIES, "baybe"]
    parser.add_argument("--strategies", nargs="+", choices=choices, default=STRATEGIES)
    args = parser.parse_args()
    for suite in args.suites:
        runs = {}
        for name in args.strategies:
            for table in SUITES[suite] if suite == "best" or name not in choices[2::2] else []:
                if table in (args.tables or [table]):
                    one = partial(replay, args.data, suite, table, name, args.seed)
                    run = partial(run_each, one, args.repeats, args.jobs)
                    title, inputs = f"{suite}-{table}-{name}", (args.seed, args.repeats)
                    runs[name, table] = resumable(args.out, title, inputs, run).set_index("repeat")
        results = pd.concat(runs, names=["strategy", "table"])
        means = results.groupby("strategy", sort=False).mean()
        by_table = results.iloc[:, 0].groupby(["strategy", "table"], sort=False).mean()
        by_table = by_table.unstack(sort=False)
        for column in means.filter(like="log "):
            means[column[4:]] = np.exp(means.pop(column))
        by_table = np.exp(by_table) if suite == "threshold" else by_table
        print(f"\n{suite}\n{markdown(means.join(by_table))}\n", flush=True)


if __name__ == "__main__":
    main()
