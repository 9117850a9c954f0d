"""The ranges benchmark: minimise a function over a space, in 8 rounds of 8 from no labels.

The figure is the final regret, at least 0.001, over random search's. "tpe" needs Optuna. "baybe"
runs only where it is installed, and only on plain ranges. An interrupted run resumes.
"""

import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import goal_rivals
import numpy as np
import pandas as pd
from common import markdown, resumable, run_each, study_parser
from learners import make_learner
from scipy.optimize import rosen
from simulators import branin

import emcm_plugin as emcm

BATCH = ROUNDS = 8
_HEIGHTS = np.array([1, 1.2, 3, 3.2])
_WIDTHS = [[10, 3, 17, 3.5, 1.7, 8], [0.05, 10, 17, 0.1, 8, 14], [3, 3.5, 1.7, 10, 17, 8]]
_WIDTHS += [[17, 8, 0.05, 10, 0.1, 14]]
_PEAKS = [[1312, 1696, 5569, 124, 8283, 5886], [2329, 4135, 8307, 3736, 1004, 9991]]
_PEAKS += [[2348, 1451, 3522, 2883, 3047, 6650], [4047, 8828, 8732, 5743, 1091, 381]]


def ackley(unit: np.ndarray) -> np.ndarray:
    x = 15 * unit - 5
    bowl, ripples = np.sqrt((x**2).mean(axis=1)), np.cos(2 * np.pi * x).mean(axis=1)
    return 20 + np.e - 20 * np.exp(-0.2 * bowl) - np.exp(ripples)


def hartmann(x: np.ndarray) -> np.ndarray:
    return (
        3.32237 - np.exp(-(_WIDTHS * (x[:, None] - 1e-4 * np.array(_PEAKS)) ** 2).sum(2)) @ _HEIGHTS
    )


def blend(x: np.ndarray) -> np.ndarray:
    gaps = x - [0.45, 0.25, 0.2, 0.1, 0]
    return 40 * (gaps**2 @ [1, 2, 1, 3, 1]) + 3 * np.sin(9 * (gaps[:, 0] - gaps[:, 2])) ** 2


def with_levels(x: np.ndarray) -> np.ndarray:
    """The first two columns hold codes of levels, which move the others' optimum."""
    first, second = x[:, :2].astype(int).T
    centres = 0.3 + np.outer(first, [0.1, 0.05, 0]) + np.outer(second, [0, 0.05, 0.15])
    offsets = np.array([2, 0.5, 0, 3, 1, 4])[first] + np.array([1, 0, 2, 0.6])[second]
    return offsets + 12 * ((x[:, 2:] - centres) ** 2).sum(axis=1)


class Task(NamedTuple):
    """A regret on the unit cube, after any text columns with these counts of levels."""

    regret: Callable[[np.ndarray], np.ndarray]
    n_ranges: int
    levels: tuple[int, ...] = ()
    is_mixture: bool = False

    def space(self) -> emcm.SearchSpace:
        columns = {f"t{at}": [f"L{i}" for i in range(n)] for at, n in enumerate(self.levels)}
        ranges = {f"x{at}": (0, 1) for at in range(self.n_ranges)}
        return emcm.SearchSpace(
            columns | ranges, mixtures={tuple(ranges): 1} if self.is_mixture else None
        )

    def rows(self, raw: np.ndarray) -> np.ndarray:
        """Map a rival's points to the space. Uniform ones become uniform mixtures."""
        parts = -np.log(np.clip(raw, 1e-12, 1 - 1e-12))
        return parts / parts.sum(axis=1, keepdims=True) if self.is_mixture else raw


TASKS = {
    "branin": Task(lambda x: branin(15 * x[:, 0] - 5, 15 * x[:, 1]) - 0.397887, 2),
    "rosenbrock": Task(lambda x: rosen((4.096 * x - 2.048).T), 4),
    "ackley": Task(ackley, 5),
    "hartmann": Task(hartmann, 6),
    "mixture": Task(blend, 5, is_mixture=True),
    "levels": Task(with_levels, 3, (6, 4)),
}
STANDARD = list(TASKS)[:4]


def ours(task: Task, rng: np.random.Generator) -> np.ndarray:
    """Return the regrets of one campaign."""
    space, sheet = task.space(), None
    for _ in range(ROUNDS):
        model = make_learner("forest", 1)
        with warnings.catch_warnings(action="ignore", category=emcm.EmcmWarning):  # of exhaustion
            order = emcm.plan_batch(
                model, sheet, "y", BATCH, goal="min", space=space, random_state=rng
            )
        cells = order[space.columns].map(lambda cell: cell[1:] if isinstance(cell, str) else cell)
        sheet = pd.concat([sheet, order.assign(y=task.regret(cells.to_numpy(float)))])
    return sheet["y"].to_numpy()


def tpe(task: Task, rng: np.random.Generator) -> np.ndarray:
    """Optuna's multivariate TPE, with a constant liar."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    settings = {"multivariate": True, "constant_liar": True, "n_startup_trials": BATCH}
    sampler = optuna.samplers.TPESampler(seed=int(rng.integers(2**31)), **settings)
    study = optuna.create_study(sampler=sampler)
    for _ in range(ROUNDS):
        trials = [study.ask() for _ in range(BATCH)]
        raw = [
            [trial.suggest_categorical(f"t{at}", range(n)) for at, n in enumerate(task.levels)]
            + [trial.suggest_float(f"x{at}", 0, 1) for at in range(task.n_ranges)]
            for trial in trials
        ]
        for trial, regret in zip(trials, task.regret(task.rows(np.array(raw))), strict=True):
            study.tell(trial, regret)
    return np.array([trial.value for trial in study.trials])


def baybe(task: Task, rng: np.random.Generator) -> np.ndarray:
    """BayBE's default recommender, after a random first batch."""
    X = rng.random((BATCH, task.n_ranges))
    for _ in range(ROUNDS - 1):
        X = np.vstack([X, goal_rivals.baybe(X, -task.regret(X), None, BATCH)])
    return task.regret(X)


def random(task: Task, rng: np.random.Generator) -> np.ndarray:
    """Uniform rows, in 200 campaigns, since they cost nothing."""
    n = 200 * BATCH * ROUNDS
    raw = [*(rng.integers(count, size=n) for count in task.levels), *rng.random((task.n_ranges, n))]
    return task.regret(task.rows(np.transpose(raw))).reshape(200, -1)


STRATEGIES: dict[str, Any] = {"random": random, "tpe": tpe, "space": ours, "baybe": baybe}


def replay(name: str, task: str, seed: int, repeat: int) -> pd.DataFrame:
    """Return one campaign's log regret, and its seconds for each round."""
    start = time.process_time()
    regrets = STRATEGIES[name](TASKS[task], np.random.default_rng([seed, repeat]))
    log_regret = np.log(np.maximum(regrets.min(axis=-1), 1e-3)).mean()
    return pd.DataFrame({"log": [log_regret], "seconds": (time.process_time() - start) / ROUNDS})


def main() -> None:
    """Run the chosen part of the benchmark, and print its table."""
    parser = study_parser(__doc__, "results/ranges", with_data=False)
    parser.set_defaults(seed=2029, repeats=8)
    parser.add_argument("--tasks", nargs="+", choices=list(TASKS), default=list(TASKS))
    parser.add_argument("--strategies", nargs="+", choices=STRATEGIES, default=["tpe", "space"])
    args = parser.parse_args()
    runs = {}
    for name in ["random", *args.strategies]:
        for task in [task for task in args.tasks if name != "baybe" or task in STANDARD]:
            run = partial(run_each, partial(replay, name, task, args.seed), args.repeats, args.jobs)
            runs[name, task] = resumable(args.out, f"{task}-{name}", (args.seed, args.repeats), run)
    means = pd.concat(runs, names=["strategy", "task"]).groupby(level=[0, 1], sort=False).mean()
    logs = means["log"].unstack(sort=False)
    logs = (logs - logs.loc["random"]).drop("random")
    logs.insert(0, "standard four", logs.filter(STANDARD).mean(axis=1))
    print(markdown(np.exp(logs).assign(seconds=means["seconds"].groupby(level=0).mean()), 4))


if __name__ == "__main__":
    main()
