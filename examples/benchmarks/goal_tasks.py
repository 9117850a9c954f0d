"""The tables of the goals benchmark, and the figure by which each kind of goal is judged."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from simulators import SIMULATORS
from sklearn.preprocessing import minmax_scale

from emcm_plugin.evaluation.hypervolume import hypervolume

POOL = 2000
# Each table's path, and the direction in which each of its last columns is good.
TABLES = {
    "barrel": ("laboratory/barrel.csv", [1]),
    "catalysts": ("laboratory/catalysts.csv", [-1]),
    "blends": ("laboratory/blends.csv", [-1]),
    "dyes": ("laboratory/dyes.csv", [1, -1, 1]),
    "arylation": ("laboratory/arylation.csv", [1]),
    "buchwald": ("chemistry/buchwald.csv", [1]),
    "concrete": ("concrete.csv", [1]),
    "docking": ("chemistry/docking.csv.gz", [-1]),
}
SUITES = {
    "best": list(TABLES),
    "window": ["concrete", "barrel", "catalysts"],
    "limits": ["dyes"],
    "front": ["dyes"],
    "threshold": list(SIMULATORS),
}


class Task(NamedTuple):
    """A pool, its labels, the arguments that state the goal, and the figures of some rounds."""

    X: np.ndarray
    y: np.ndarray
    arguments: dict[str, Any]
    judge: Callable[[list[np.ndarray], Any], dict[str, float]]


@cache
def read(data: Path, name: str) -> tuple[pd.DataFrame, np.ndarray]:
    """Return a table's inputs and results, with repeats averaged, and higher always better."""
    path, signs = TABLES[name]
    table = pd.read_csv(data / path)
    inputs = list(table.columns[: -len(signs)])
    table = table.groupby(inputs, sort=False, as_index=False).mean()
    return table[inputs], table.drop(columns=inputs).to_numpy() * signs


def encode(rows: pd.DataFrame) -> np.ndarray:
    """Return Morgan fingerprints, or else one-hot text and columns in [0, 1]."""
    if "smiles" not in rows:
        return minmax_scale(pd.get_dummies(rows).to_numpy(float))
    from rdkit import Chem
    from rdkit.Chem.rdFingerprintGenerator import GetMorganGenerator

    morgan = GetMorganGenerator(radius=2, fpSize=1024)
    return np.array([morgan.GetFingerprintAsNumPy(Chem.MolFromSmiles(s)) for s in rows["smiles"]])


def top_share(y: np.ndarray, known: np.ndarray) -> float:
    """Return the share of the top 2% of rows that are known."""
    is_top = y >= np.quantile(y, 0.98)
    return float(is_top[known].sum() / is_top.sum())


def make_task(data: Path, suite: str, name: str, rng: np.random.Generator) -> Task:
    """Draw one pool."""
    if suite == "threshold":
        return _threshold_task(name, rng)
    rows, Y = read(data, name)
    some = rng.permutation(len(Y))[:POOL]
    X, Y, y = encode(rows.iloc[some]), Y[some], Y[some, -1]
    if suite == "best":

        def judge(rounds: list[np.ndarray], model: Any) -> dict[str, float]:
            ranks = [1 + (y > y[known].max()).sum() for known in rounds[2:]]
            return {"found": top_share(y, rounds[-1]), "log rank": np.log(ranks).mean()}

        return Task(X, y, {"goal": "max"}, judge)
    if suite == "front":
        scaled = (Y - np.median(Y, axis=0)) / (Y.max(axis=0) - np.median(Y, axis=0))

        def share(rounds: list[np.ndarray], model: Any) -> dict[str, float]:
            found, whole = (hypervolume(part, [0, 0, 0]) for part in (scaled[rounds[-1]], scaled))
            return {"hypervolume": found / whole}

        return Task(X, Y, {"goal": ["max"] * 3}, share)
    if suite == "window":
        low, high = np.quantile(y, [0.9, 0.93])
        goal, is_good = (low, high), (low <= y) & (y <= high)
    else:
        worst = pd.DataFrame(Y).rank(pct=True).min(axis=1)
        lows = np.quantile(Y, worst.quantile(0.98), axis=0)
        y, goal, is_good = Y, [(low, None) for low in lows], (Y >= lows).all(axis=1)
    return Task(
        X, y, {"goal": goal}, lambda rounds, _: {"found": is_good[rounds[-1]].sum() / is_good.sum()}
    )


def _threshold_task(name: str, rng: np.random.Generator) -> Task:
    X = rng.random((POOL + 1500, len(SIMULATORS[name].ranges)))
    y = SIMULATORS[name](X)
    limit = np.quantile(y, 0.8)

    def judge(rounds: list[np.ndarray], model: Any) -> dict[str, float]:
        is_wrong = (model.predict(X[POOL:]) > limit) != (y[POOL:] > limit)
        return {"log wrong side": np.log(max(is_wrong.mean(), 1 / len(is_wrong)))}

    return Task(X[:POOL], y[:POOL], {"threshold": limit}, judge)
