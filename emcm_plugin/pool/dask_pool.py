"""A pool held by Dask, of which only small results ever reach this process."""

import uuid
from typing import Any

import numpy as np
import sklearn
from tqdm.auto import tqdm

from emcm_plugin._typing import Positions, Table
from emcm_plugin._validation import is_instance, require
from emcm_plugin.pool.base import Pool, Result, Scan, conformed, scan_table
from emcm_plugin.tables.containers import as_table, take_rows
from emcm_plugin.tables.schema import Schema
from emcm_plugin.tables.stacking import stack_rows


class DaskPool(Pool):
    """The row partitions of a Dask array or DataFrame, run on the active scheduler."""

    is_remote = True

    def __init__(self, collection: Any, progress: bool) -> None:
        dask = require("dask", extra="dask")
        self.progress = progress
        if is_instance(collection, "dask.array", "Array"):
            if any(blocks > 1 for blocks in collection.numblocks[1:]):
                collection = collection.rechunk(dict.fromkeys(range(1, collection.ndim), -1))
            partitions, lengths = list(collection.to_delayed().ravel()), collection.chunks[0]
        elif is_instance(collection, "dask.dataframe", "DataFrame", "Series"):
            partitions, lengths = collection.to_delayed(), (np.nan,)
        else:
            raise TypeError(
                f"X_pool must be a Dask array or DataFrame, got {type(collection).__name__}."
            )
        if np.isnan(lengths).any():
            lengths = dask.compute(*(dask.delayed(_length)(part) for part in partitions))
        self.partitions = [part for part, n in zip(partitions, lengths, strict=True) if n]
        self.offsets = np.cumsum([0, *(int(n) for n in lengths if n)])
        self.n_rows = int(self.offsets[-1])

    def take(self, positions: Positions) -> Table:
        """Return the rows at `positions`, in that order."""
        dask = require("dask", extra="dask")
        order = np.argsort(positions)
        groups = np.split(positions[order], np.searchsorted(positions[order], self.offsets[1:-1]))
        tasks = [
            dask.delayed(_take)(partition, group - offset)
            for partition, group, offset in zip(self.partitions, groups, self.offsets, strict=False)
            if len(group)
        ]
        rows = stack_rows([conformed(part, self.schema) for part in self._compute(tasks)])
        return take_rows(rows, np.argsort(order))

    def scan(self, scan: Scan[Result]) -> Result:
        """Visit every block where it lives, and return the merged result."""
        dask = require("dask", extra="dask")
        # One node of the graph holds the models, so each worker gets them once.
        # Unlike scattered data, a node can be rebuilt after a worker dies.
        job = dask.delayed(
            _Job(scan, self.schema), name=f"emcm-models-{uuid.uuid4().hex}", traverse=False
        )
        tasks = [
            dask.delayed(_run)(job, partition, int(offset))
            for partition, offset in zip(self.partitions, self.offsets, strict=False)
        ]
        return scan.merge(self._compute(tasks))

    def _compute(self, tasks: list[Any]) -> list[Any]:
        dask = require("dask", extra="dask")
        if not self.progress:
            return list(dask.compute(*tasks))
        client = getattr(dask.base.get_scheduler(), "__self__", None)
        if not is_instance(client, "distributed", "Client"):
            with require("tqdm.dask", extra="dask").TqdmCallback(desc="Scanning the pool"):
                return list(dask.compute(*tasks))
        assert client is not None
        futures = client.compute(tasks)
        finished = require("distributed", extra="dask").as_completed(futures)
        for _ in tqdm(finished, total=len(futures), desc="Scanning the pool", unit="partition"):
            pass
        return list(client.gather(futures))


class _Job:
    """A scan with its context, in a class that Dask does not look inside."""

    def __init__(self, scan: Scan[Any], schema: Schema | None) -> None:
        self.scan, self.schema, self.config = scan, schema, sklearn.get_config()


def _run(job: _Job, partition: Any, offset: int) -> Any:
    with sklearn.config_context(**job.config):
        return scan_table(as_table(partition, "X_pool"), offset, job.scan, job.schema)


def _length(partition: Any) -> int:
    return int(partition.shape[0])


def _take(partition: Any, positions: Positions) -> Table:
    return take_rows(as_table(partition, "X_pool"), positions)
