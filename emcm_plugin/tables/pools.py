"""A pool of candidate rows, in memory or on Dask, which is read one block at a time."""

import os
import threading
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import joblib
import numpy as np
import sklearn.utils
from pandas.api.types import is_scalar
from tqdm.auto import tqdm

from emcm_plugin._typing import Positions, Table
from emcm_plugin._validation import is_instance, require
from emcm_plugin._warnings import restoring_state
from emcm_plugin.tables.containers import (
    as_table,
    evenly_spaced,
    is_dask,
    is_numeric,
    stored_width,
    take_rows,
    to_pandas,
)
from emcm_plugin.tables.row_keys import Experiments
from emcm_plugin.tables.schema import Schema
from emcm_plugin.tables.stacking import stack_rows

Result = TypeVar("Result")

BLOCK_CELLS = 2**21  # a round 16 MB of float64 for the widest array made from one block
MIN_BLOCK_ROWS = 1024  # however wide a model is, since fewer rows cost more calls than they save
_MAX_THREADS = 8  # each thread holds a block, so this bounds memory on large machines; not tuned
_FINGERPRINT_ROWS = 64  # of a partition; a round number, and a shuffle moves nearly all of them
_PROGRESS_TEXT = "Scanning the pool"

_fingerprints: ContextVar[dict[int, dict[int, bytes]]] = ContextVar("fingerprints")


@dataclass(frozen=True)
class Scan(Generic[Result]):
    """One pass over a pool, as a map and a reduce.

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


def open_pool(X: Any, name: str = "X_pool", progress: bool = False) -> Pool:
    """Wrap any supported container, without copying dense rows. Errors call it `name`."""
    if is_dask(X):
        return DaskPool(X, name, progress)
    return MemoryPool(as_table(X, name), progress)


@contextmanager
def holding_row_order() -> Iterator[None]:
    """Hold all the pools that the block opens on one Dask collection to one order of rows."""
    token = _fingerprints.set({})
    try:
        yield
    finally:
        _fingerprints.reset(token)


class MemoryPool(Pool):
    """A pool that this process holds: an array, memory map, frame or sparse matrix."""

    def __init__(self, table: Table, progress: bool = False) -> None:
        self.table = table
        self.progress = progress
        self.n_rows = table.shape[0]

    def take(self, positions: Positions | slice) -> Table:
        """Return the rows at `positions`, in that order."""
        return _conform(take_rows(self.table, positions), self.schema)

    def scan(self, scan: Scan[Result]) -> Result:
        """Visit every block, and return the merged result."""
        if not self.progress:
            return _scan_table(self.table, 0, scan, self.schema)
        with tqdm(total=self.n_rows, desc=_PROGRESS_TEXT, unit="row") as bar:
            return _scan_table(self.table, 0, scan, self.schema, bar.update)


class DaskPool(Pool):
    """The row partitions of a Dask array or DataFrame. Only small results reach this process."""

    is_remote = True

    def __init__(self, collection: Any, name: str, progress: bool) -> None:
        dask = require("dask", extra="dask")
        # By partition, what its rows looked like when they were first computed.
        self.fingerprints: dict[int, bytes] = _fingerprints.get({}).setdefault(id(collection), {})
        self.name = name
        if is_instance(collection, "dask.array", "Array"):
            if any(n_blocks > 1 for n_blocks in collection.numblocks[1:]):
                whole_rows = dict.fromkeys(range(1, collection.ndim), -1)
                collection = collection.rechunk(whole_rows)
            partitions = list(collection.to_delayed().ravel())
            lengths = collection.chunks[0]
        elif is_instance(collection, "dask.dataframe", "DataFrame", "Series"):
            partitions = collection.to_delayed()
            lengths = (np.nan,)
        else:
            raise TypeError(
                f"{name} must be a Dask array or DataFrame, got {type(collection).__name__}."
            )
        if np.isnan(lengths).any():
            lengths = dask.compute(*(dask.delayed(_count_rows)(part) for part in partitions))
        self.progress = progress
        self.partitions = [part for part, n_rows in zip(partitions, lengths, strict=True) if n_rows]
        self.offsets = np.cumsum([0, *(int(n_rows) for n_rows in lengths if n_rows)])
        self.n_rows = int(self.offsets[-1])

    def take(self, positions: Positions) -> Table:
        """Return the rows at `positions`, in that order."""
        dask = require("dask", extra="dask")
        order = np.argsort(positions)
        ascending = positions[order]
        by_partition = np.split(ascending, np.searchsorted(ascending, self.offsets[1:-1]))
        tasks = {}
        for index, wanted in enumerate(by_partition):
            if len(wanted):
                within = wanted - self.offsets[index]
                tasks[index] = dask.delayed(_take_from_partition)(self.partitions[index], within)
        rows = stack_rows([_conform(part, self.schema) for part in self._in_same_order(tasks)])
        return take_rows(rows, np.argsort(order))

    def scan(self, scan: Scan[Result]) -> Result:
        """Visit every block where it lives, and return the merged result."""
        dask = require("dask", extra="dask")
        # One node of the graph holds the models, so each worker gets them once.
        # Unlike scattered data, a node can be rebuilt after a worker dies.
        key = f"emcm-models-{uuid.uuid4().hex}"
        job = dask.delayed(_DaskJob(scan, self.schema), name=key, traverse=False)
        tasks = {
            index: dask.delayed(_scan_partition)(job, partition, int(self.offsets[index]))
            for index, partition in enumerate(self.partitions)
        }
        return scan.merge(self._in_same_order(tasks))

    def _in_same_order(self, tasks: dict[int, Any]) -> list[Any]:
        """Return the results of some partitions' tasks, unless their rows have moved."""
        fingerprints, results = zip(*self._compute(list(tasks.values())), strict=True)
        for index, fingerprint in zip(tasks, fingerprints, strict=True):
            if self.fingerprints.setdefault(index, fingerprint) != fingerprint:
                raise ValueError(
                    f"The rows of {self.name} change, or change their order, each time that Dask "
                    "computes them, as after a shuffle or a merge. A position would not name a "
                    "row. Call .persist() on it first, or save it to Parquet and read that."
                )
        return list(results)

    def _compute(self, tasks: list[Any]) -> list[Any]:
        """Run tasks on the active scheduler, with the kind of progress bar that it can feed."""
        dask = require("dask", extra="dask")
        if not self.progress:
            return list(dask.compute(*tasks))
        client: Any = getattr(dask.base.get_scheduler(), "__self__", None)
        if not is_instance(client, "distributed", "Client"):
            with require("tqdm.dask", extra="dask").TqdmCallback(desc=_PROGRESS_TEXT):
                return list(dask.compute(*tasks))
        futures = client.compute(tasks)
        finished = require("distributed", extra="dask").as_completed(futures)
        for _ in tqdm(finished, total=len(futures), desc=_PROGRESS_TEXT, unit="partition"):
            pass
        return list(client.gather(futures))


class _DaskJob:
    """A scan and all that it needs on a worker. Dask would look inside a tuple or a dataclass."""

    def __init__(self, scan: Scan[Any], schema: Schema | None) -> None:
        self.scan = scan
        self.schema = schema
        self.sklearn_config = sklearn.get_config()


def _scan_partition(job: _DaskJob, partition: Any, offset: int) -> tuple[bytes, Any]:
    table = as_table(partition, "X_pool")
    with sklearn.config_context(**job.sklearn_config):
        return _fingerprint(table), _scan_table(table, offset, job.scan, job.schema)


def _take_from_partition(partition: Any, positions: Positions) -> tuple[bytes, Table]:
    table = as_table(partition, "X_pool")
    return _fingerprint(table), take_rows(table, positions)


def _fingerprint(table: Table) -> bytes:
    """Return the keys of some evenly spaced rows, which rounding in another pass leaves alike."""
    rows = take_rows(table, evenly_spaced(table.shape[0], _FINGERPRINT_ROWS))
    if not is_numeric(rows):  # other objects than plain values are new ones in every pass
        rows = to_pandas(rows).astype(object).map(lambda cell: cell if is_scalar(cell) else None)
    return Experiments(rows).keys(rows).tobytes()


def _count_rows(partition: Any) -> int:
    return int(partition.shape[0])


def _conform(rows: Table, schema: Schema | None) -> Table:
    return rows if schema is None else schema.conform(rows)


def _scan_table(
    table: Table,
    offset: int,
    scan: Scan[Result],
    schema: Schema | None,
    report_progress: Callable[[int], object] | None = None,
) -> Result:
    """Run a scan over a table in memory, whose first row has the position `offset`."""
    row_width = stored_width(table if schema is None else schema.template)
    block_size = max(1, BLOCK_CELLS // max(scan.width, row_width))
    starts = range(0, table.shape[0], block_size)

    def visit(start: int) -> Result:
        with restoring_state():  # this may be a thread of ours, or of Dask's
            block = _conform(take_rows(table, slice(start, start + block_size)), schema)
            result = scan.visit(block, offset + start)
        if report_progress is not None:
            report_progress(block.shape[0])
        return result

    if len(starts) == 1:
        return visit(0)
    n_threads = _available_threads() if scan.threaded else 1
    if n_threads == 1:
        return scan.merge([visit(start) for start in starts])
    config = sklearn.get_config()  # scikit-learn's settings are local to a thread
    with ThreadPoolExecutor(n_threads, initializer=lambda: sklearn.set_config(**config)) as threads:
        return scan.merge(list(threads.map(visit, starts)))


def _available_threads() -> int:
    # Threaded joblib and Dask workers already share out the cores. Their
    # worker processes announce their share through these variables.
    if threading.current_thread() is not threading.main_thread():
        return 1
    limits = [os.environ.get(name, "") for name in ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS")]
    allowed = [max(1, int(limit)) for limit in limits if limit.isdigit()]
    return int(min(joblib.cpu_count(), _MAX_THREADS, *allowed))
