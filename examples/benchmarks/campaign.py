"""The campaign benchmark: simulators and molecules, starting from no labels.

There are 8 rounds on a pool of 2,000 rows, of 10 runs of a simulator or 24 molecules. Figures are
relative to random sampling, with curves as geometric means over splits. An interrupted run resumes.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from common import markdown, resumable, run_each, study_parser
from learners import make_learner
from rdkit import Chem
from rdkit.Chem.rdFingerprintGenerator import GetMorganGenerator
from rivals import kernel_lcmd, variance_reduction
from simulators import HELD_OUT_SIMULATORS, SIMULATORS
from sklearn.metrics import root_mean_squared_error

import emcm_plugin as emcm

POOL, TEST, ROUNDS = 2000, 1500, 8
SUITES = {
    "simulators": (SIMULATORS, ["gaussian", "mlp"]),
    "held-out": (HELD_OUT_SIMULATORS, ["gaussian", "mlp"]),
    "chemistry": (None, ["ridge", "forest"]),
}
RIVALS = {"lcmd": kernel_lcmd, "cohn": variance_reduction}
STRATEGIES = ["random", "maximin", *RIVALS, "batch"]

Split = Callable[[np.random.Generator], list[np.ndarray]]


def simulate(simulator: Callable[..., np.ndarray], rng: np.random.Generator) -> list[np.ndarray]:
    """Return a pool, its labels, test rows and theirs."""
    X = rng.random((POOL + TEST, len(simulator.ranges)))
    return [X[:POOL], simulator(X[:POOL]), X[POOL:], simulator(X[POOL:])]


def shuffle(X: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """Return a pool, its labels, test rows and theirs."""
    test, pool = np.split(rng.permutation(len(y)), [min(TEST, len(y) // 4)])
    return [X[pool[:POOL]].astype(float), y[pool[:POOL]], X[test].astype(float), y[test]]


def read_molecules(path: Path) -> Split:
    """Read a table whose last column is the target, after a `smiles` column or text columns."""
    table = pd.read_csv(path)
    if "smiles" in table:
        morgan = GetMorganGenerator(radius=2, fpSize=1024)
        X = np.array([morgan.GetFingerprintAsNumPy(Chem.MolFromSmiles(s)) for s in table["smiles"]])
    else:
        X = pd.get_dummies(table.iloc[:, :-1]).to_numpy(np.uint8)
    return partial(shuffle, X, table.iloc[:, -1].to_numpy(float))


def pick(
    name: str, model: Any, X: np.ndarray, y: np.ndarray, pool: np.ndarray, n: int, rng: Any
) -> np.ndarray:
    """Return one batch. Rivals that need a fitted model take a random first one."""
    if name in ("batch", "maximin"):
        strategy = emcm.emcm_batch_sampling if name == "batch" else emcm.greedy_sampling
        return strategy(model, pool, n, X_training=X, y_training=y, random_state=rng)[0]
    if name in RIVALS and len(y):
        return RIVALS[name](model, X, pool, n)
    return rng.choice(len(pool), n, replace=False)


def replay(
    learner: str, split: Split, name: str, size: int, seed: int, repeat: int
) -> pd.DataFrame:
    """Return one split's curve. Random sampling is run three times on it."""
    X, y, X_test, y_test = split(np.random.default_rng([seed, repeat]))
    records = []
    for draw in range(1, 4 if name == "random" else 2):
        rng = np.random.default_rng([seed, repeat, draw])
        model = make_learner(learner, X.shape[1], repeat)
        known, pool = np.arange(0), np.arange(len(y))
        for _ in range(ROUNDS):
            picks = pick(name, model, X[known], y[known], X[pool], size, rng)
            known, pool = np.append(known, pool[picks]), np.delete(pool, picks)
            predictions = model.fit(X[known], y[known]).predict(X_test)
            records.append((len(known), np.log(root_mean_squared_error(y_test, predictions))))
    return pd.DataFrame(records, columns=["n_labelled", "log_rmse"])


def against_random(curve: pd.Series, random: pd.Series) -> tuple[float, float, float]:
    """Return the log error over all rounds and in the last, and the share of labels needed."""
    best_so_far = np.minimum.accumulate(curve.to_numpy())
    needed = np.interp(-random.iloc[-1], -best_so_far, curve.index, right=np.inf)
    return (curve - random).mean(), (curve - random).iloc[-1], needed / curve.index[-1]


def main() -> None:
    """Run the chosen part of the benchmark, and print its tables."""
    parser = study_parser(__doc__, "results/campaign")
    parser.set_defaults(seed=2027, repeats=6)
    parser.add_argument("--suites", nargs="+", choices=list(SUITES), default=list(SUITES))
    parser.add_argument("--strategies", nargs="+", choices=STRATEGIES, default=STRATEGIES)
    parser.add_argument("--tasks", nargs="+", help="simulators or file stems; by default, all")
    args = parser.parse_args()
    for suite in args.suites:
        simulators, learners = SUITES[suite]
        found = simulators or {p.name.split(".")[0]: p for p in sorted(args.data.glob("*.csv*"))}
        tasks = {
            task: partial(simulate, source) if simulators else read_molecules(source)
            for task, source in found.items()
            if not args.tasks or task in args.tasks
        }
        if not tasks:
            parser.error(f"there are no tasks for the {suite} suite in {args.data}")
        for learner in learners:
            rows = {}
            for task, split in tasks.items():
                curves, sample = {}, split(np.random.default_rng(0))
                for name in dict.fromkeys(["random", *args.strategies]):
                    one = partial(replay, learner, split, name, 10 if simulators else 24, args.seed)
                    run = partial(run_each, one, args.repeats, args.jobs)
                    inputs = (sample[1].round(6), args.seed, args.repeats)
                    runs = resumable(args.out, f"{learner}-{task}-{name}", inputs, run)
                    curves[name] = runs.groupby("n_labelled")["log_rmse"].mean()
                    rows[name, task] = against_random(curves[name], curves["random"])
            results = pd.DataFrame(rows, ["error", "final", "labels"]).T.drop("random", level=0)
            groups = results.rename_axis(["strategy", "task"]).groupby("strategy", sort=False)
            table = np.exp(groups[["error"]].mean()).assign(labels=groups["labels"].median())
            table["worst final"] = np.exp(groups["final"].max())
            table = table.join(np.exp(results["error"]).unstack(sort=False))
            print(f"\n{suite}, {learner}\n{markdown(table.rename_axis('strategy'))}\n", flush=True)


if __name__ == "__main__":
    main()
