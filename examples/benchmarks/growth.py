"""How the batch rule's time and memory grow with ten times the labels, targets or batch."""

import argparse
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from common import markdown
from learners import make_learner
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.datasets import make_friedman1
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import SVR

import emcm_plugin as emcm

Rows = Callable[[int], tuple[Any, np.ndarray]]


def dense(n: int) -> tuple[Any, np.ndarray]:
    """Return Friedman 1 on 20 columns."""
    return make_friedman1(n, 20, noise=1, random_state=0)


def wide(n: int, n_columns: int = 20_000, n_set: int = 10) -> tuple[Any, np.ndarray]:
    """Return sparse rows of counts."""
    rng = np.random.default_rng(0)
    cells = np.repeat(np.arange(n), n_set), rng.integers(n_columns, size=n_set * n)
    X = sparse.csr_matrix((np.ones(n_set * n), cells), shape=(n, n_columns))
    return X, X @ rng.normal(size=n_columns)


def with_ids(n: int) -> tuple[Any, np.ndarray]:
    """Return a frame with a text column that differs in every row."""
    X, y = make_friedman1(n, 5, noise=1, random_state=0)
    return pd.DataFrame(X, columns=list("abcde")).assign(id=[f"s{i}" for i in range(n)]), y


def measure(
    model: Any, rows: Rows, pool: int, labels: int, targets: int = 1, batch: int = 50
) -> list[float]:
    """Return one query's seconds, and its peak allocation in MB."""
    X, y = rows(labels + max(pool, 4 * batch))
    y = y[:labels] if targets == 1 else np.sin(np.outer(y[:labels], np.arange(1, targets + 1) / 50))
    model.fit(X[:labels], y)
    labelled = {"X_training": X[:labels], "y_training": y, "random_state": 0}
    query = partial(emcm.emcm_batch_sampling, model, X[labels:], batch, **labelled)
    start = time.perf_counter()
    query()
    seconds = time.perf_counter() - start
    tracemalloc.start()
    query()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return [seconds, peak / 1e6]


def main() -> None:
    """Measure each case at a tenth of its size, and at its size."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="a factor on every size")
    scale = parser.parse_args().scale
    trees = make_learner("lightgbm", 20)
    one_hot = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["id"]), remainder="passthrough"
    )
    cases = {
        "LightGBM": (trees, dense, "labels", 20_000),
        "SVR": (SVR(), dense, "labels", 20_000),
        "ridge, 20,000 sparse columns": (Ridge(), wide, "labels", 20_000),
        "ridge, 1,024 counts": (Ridge(), partial(wide, n_columns=1024, n_set=40), "labels", 20_000),
        "ridge, an ID column": (make_pipeline(one_hot, Ridge()), with_ids, "labels", 20_000),
        "ridge": (Ridge(), dense, "targets", 50),
        "nearest neighbours": (KNeighborsRegressor(), dense, "targets", 50),
        "LightGBM, small batches": (trees, dense, "batch", 1000),
        "LightGBM, large batches": (trees, dense, "batch", 10_000),
        "SVR, batches": (SVR(), dense, "batch", 1000),
    }
    table = {}
    for name, (model, rows, grown, size) in cases.items():
        tenth = max(1 if grown == "targets" else 4, round(scale * size / 10))
        small, large = (
            measure(model, rows, round(4000 * scale), **{"labels": 200, grown: n})
            for n in (tenth, 10 * tenth)
        )
        ratios = np.divide(large, small)
        table[name] = (f"{10 * tenth:,} {grown}", large[0], ratios[0], round(large[1]), ratios[1])
    columns = ["size", "seconds", "over a tenth's", "MB", "over a tenth's"]
    print(markdown(pd.DataFrame.from_dict(table, "index", columns=columns).rename_axis("case")))


if __name__ == "__main__":
    main()
