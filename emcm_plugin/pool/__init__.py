"""The candidate rows, read in blocks."""

from typing import Any

from emcm_plugin.pool.base import Pool
from emcm_plugin.pool.dask_pool import DaskPool
from emcm_plugin.pool.memory_pool import MemoryPool
from emcm_plugin.tables.containers import as_table, is_dask

__all__ = ["Pool", "open_pool"]


def open_pool(X_pool: Any, progress: bool = False) -> Pool:
    """Wrap any supported container, without copying dense rows."""
    if is_dask(X_pool):
        return DaskPool(X_pool, progress)
    return MemoryPool(as_table(X_pool, "X_pool"), progress)
