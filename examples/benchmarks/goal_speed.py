"""Time and memory with goals, spaces and groups, each beside a plainer case in the same run.

The part "baybe" runs only where BayBE is installed, and "dask" takes several minutes.
"""

import argparse
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from typing import Any

import goal_rivals
import numpy as np
import pandas as pd
from common import markdown
from learners import make_learner

import emcm_plugin as emcm

RNG = np.random.default_rng(0)


def bowl(X: Any) -> np.ndarray:
    return -((np.asarray(X, float) - 0.6) ** 2).sum(axis=1)


def query(pool: np.ndarray, n_labels: int, n: int = 8, n_targets: int = 1, **told: Any) -> Any:
    """Return a call of the batch rule, with a fitted forest."""
    X = RNG.random((n_labels, pool.shape[1]))
    y = bowl(X) if n_targets == 1 else np.sin(X @ RNG.normal(size=(X.shape[1], n_targets)))
    model = make_learner("forest", 1).fit(X, y)
    return partial(emcm.emcm_batch_sampling, model, pool, n, X_training=X, y_training=y, **told)


def order(n_columns: int, values: Any = (0, 1)) -> Any:
    """Return a call that orders 8 rows from a space, given 56 labels."""
    space = emcm.SearchSpace({f"x{at}": values for at in range(n_columns)})
    sheet, model = space.sample(56, 0).assign(y=bowl), make_learner("forest", 1)
    return partial(emcm.plan_batch, model, sheet, "y", 8, goal="max", space=space)


def seconds(call: Callable[[], Any]) -> float:
    """Return the best of two runs, in processor time."""
    times = []
    for _ in range(2):
        start = time.process_time()
        call()
        times.append(time.process_time() - start)
    return min(times)


def sizes(n_rows: int) -> dict[str, tuple[Any, Any]]:
    """Return each case, and the one that it is compared with."""
    large, small = RNG.random((n_rows, 20)), RNG.random((2000, 10))
    many = RNG.random((n_rows // 10, 10))
    grouped = [query(p, 64, goal="max", groups=np.arange(len(p)) // 10) for p in (many, small)]
    return {
        f"{n_rows:,} rows, against no goal": (query(large, 200, goal="max"), query(large, 200)),
        "8 objectives and 96 picks, against 1 and 8": (
            query(small, 200, 96, 8, goal=["max"] * 8),
            query(small, 200, goal="max"),
        ),
        "a space of 30 columns, against 3": (order(30), order(3)),
        "a grid of 10^12 rows, against 10^3": tuple(order(d, np.arange(10) / 10) for d in (12, 3)),
        f"{n_rows // 100:,} groups, against 200": tuple(grouped),
    }


def against_baybe() -> dict[str, tuple[Any, Any]]:
    """Return our calls and BayBE's, for 8 picks in 10 columns."""
    pool, X = RNG.random((2000, 10)).round(2), RNG.random((56, 10)).round(2)
    theirs = partial(goal_rivals.baybe, X, bowl(X))
    return {
        "2,000 rows, against BayBE": (query(pool, 56, goal="max"), partial(theirs, pool, 8)),
        "a space, against BayBE": (order(10), partial(theirs, None, 8)),
    }


def planted(n_rows: int) -> None:
    """Say whether the best of many Dask rows is found."""
    import dask.array as da

    pool = 0.9 * da.random.default_rng(0).random((n_rows, 4), chunks=(10**6, 4))
    pool[n_rows // 3] = 1
    X = RNG.random((24, 4))
    told = {"X_training": X, "y_training": X.sum(axis=1), "goal": "max"}
    model, start = make_learner("linear", 4).fit(X, X.sum(axis=1)), time.perf_counter()
    tracemalloc.start()
    found = emcm.emcm_batch_sampling(model, pool, 8, **told)[0][0] == n_rows // 3
    peak = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    print(
        f"{n_rows:,} rows: found {found}, in {time.perf_counter() - start:.0f} s and {peak:.0f} MB"
    )


def main() -> None:
    """Run one part, and print its table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", choices=["sizes", "baybe", "dask"], default="sizes")
    parser.add_argument("--rows", type=int, help="a million by default, or 100 million on Dask")
    args = parser.parse_args()
    if args.part == "dask":
        return planted(args.rows or 10**8)
    table = {}
    cases = sizes(args.rows or 10**6) if args.part == "sizes" else against_baybe()
    for name, (call, other) in cases.items():
        own = seconds(call)
        ratio = own / seconds(other)
        tracemalloc.start()
        call()
        table[name] = own, ratio, tracemalloc.get_traced_memory()[1] // 10**6
        tracemalloc.stop()
    columns = ["seconds", "over the other's", "MB"]
    print(markdown(pd.DataFrame.from_dict(table, "index", columns=columns).rename_axis("case")))


if __name__ == "__main__":
    main()
