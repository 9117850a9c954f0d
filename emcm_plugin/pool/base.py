"""What every pool offers, and the loop over one table's blocks."""

import math
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Generic, TypeVar

import joblib
import sklearn
from scipy import sparse
from threadpoolctl import threadpool_limits

from emcm_plugin._typing import Positions, Table
from emcm_plugin.tables.containers import take_rows
from emcm_plugin.tables.schema import Schema

Result = TypeVar("Result")

BLOCK_CELLS = 2**21  # a round 16 MB of float64 for the widest array made from one block
_MAX_THREADS = 8  # each thread holds a block, so this bounds memory on large machines; not tuned


@dataclass(frozen=True)
class Scan(Generic[Result]):
    """One pass over a pool.

    Attributes
    ----------
    visit : callable
        Takes a block and the position of its first row.
    merge : callable
        Joins results that are in pool order into one of the same kind.
    width : int
        The most values that `visit` holds for each row.
    threaded : bool
        Whether `visit` releases the GIL and starts no threads of its own.
    """

    visit: Callable[[Table, int], Result]
    merge: Callable[[list[Result]], Result]
    width: int = 1
    threaded: bool = False


class Pool(ABC):
    """Candidate rows. Once `schema` is set, every row handed out conforms to it."""

    n_rows: int
    is_remote = False
    schema: Schema | None = None

    @abstractmethod
    def take(self, positions: Positions) -> Table:
        """Return the rows at `positions`, in that order."""

    @abstractmethod
    def scan(self, scan: Scan[Result]) -> Result:
        """Visit every block, and return the merged result."""


def conformed(rows: Table, schema: Schema | None) -> Table:
    """Apply the schema, if there is one."""
    return rows if schema is None else schema.conform(rows)


def stored_width(X: Table) -> int:
    """Return how many values a typical row stores."""
    if sparse.issparse(X):
        return int(X.nnz // max(X.shape[0], 1)) + 1
    return max(1, math.prod(X.shape[1:]))


def scan_table(
    table: Table,
    offset: int,
    scan: Scan[Result],
    schema: Schema | None,
    advance: Callable[[int], object] | None = None,
) -> Result:
    """Run a scan over an in-memory table whose first row has position `offset`."""
    size = max(1, BLOCK_CELLS // max(scan.width, stored_width(schema.like if schema else table)))
    starts = range(0, table.shape[0], size)
    config = sklearn.get_config()

    def visit(start: int) -> Result:
        block = conformed(take_rows(table, slice(start, start + size)), schema)
        result = scan.visit(block, offset + start)
        if advance is not None:
            advance(block.shape[0])
        return result

    if len(starts) == 1:
        return visit(0)
    n_threads = _available_threads() if scan.threaded else 1
    if n_threads == 1:
        return scan.merge([visit(start) for start in starts])
    # scikit-learn's settings are local to a thread.
    with ThreadPoolExecutor(n_threads, initializer=lambda: sklearn.set_config(**config)) as threads:
        return scan.merge(list(threads.map(visit, starts)))


def sharing_cores(is_threaded: bool) -> AbstractContextManager[object]:
    """Keep libraries to one thread each, while a scan runs threads of its own."""
    # The limit belongs to the process, and only the main thread's scans start threads.
    is_main = threading.current_thread() is threading.main_thread()
    return threadpool_limits(1) if is_threaded and is_main else nullcontext()


def _available_threads() -> int:
    # Threaded joblib and Dask workers already share out the cores. Their
    # worker processes announce their share through these variables.
    if threading.current_thread() is not threading.main_thread():
        return 1
    limits = [os.environ.get(name, "") for name in ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS")]
    allowed = [max(1, int(limit)) for limit in limits if limit.isdigit()]
    return int(min(joblib.cpu_count(), _MAX_THREADS, *allowed))
