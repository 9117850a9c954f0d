"""A query of the batch rule, which may have a context and descriptors."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from emcm_plugin._typing import Mask, Positions, Table
from emcm_plugin._validation import SEED_LIMIT
from emcm_plugin.batch.candidates import Candidates
from emcm_plugin.models.adapting import fit_adapted
from emcm_plugin.models.model import Model
from emcm_plugin.strategies.query import Query
from emcm_plugin.surrogate.context import in_context, read_context
from emcm_plugin.surrogate.descriptors import Describer, Undescribed, check_apart, read_descriptors
from emcm_plugin.tables.containers import column_at, evenly_spaced, is_polars, to_pandas
from emcm_plugin.tables.names import column_finder
from emcm_plugin.tables.pools import Scan

_REMEMBERED_ON_WORKERS = 100_000  # values: a few blocks' worth, since Dask's pools have no end


@dataclass
class BatchQuery(Query):
    """A query, with what only the batch rule is told.

    Attributes
    ----------
    used_columns : array of int or None
        The columns that the model reads, if that is known already.
    context, describers : dict
        By column position.
    """

    pool: Candidates
    used_columns: Positions | None = None
    context: dict[int, Any] = field(default_factory=dict)
    describers: dict[int, Describer] = field(default_factory=dict)

    @classmethod
    def from_query(cls, query: Query) -> "BatchQuery":
        """Return a query that knows nothing more yet."""
        attributes: dict[str, Any] = vars(query) | {"pool": Candidates(query.pool)}
        return cls(**attributes)


def with_descriptors(
    query: BatchQuery, context: Any, descriptors: Any, n_jobs: int | None
) -> BatchQuery:
    """Return the query with its context and descriptors read."""
    find = column_finder(query.probe)
    pool = query.pool
    wanted = read_context(context, find)
    describers = read_descriptors(descriptors, find, n_jobs)
    check_apart(wanted, describers)
    if wanted:
        pool.in_context = pool.scan(Scan(_InContext(wanted), np.concatenate))
        if not pool.in_context.any():
            raise ValueError(
                f"No row of X_pool lies in context={dict(context)!r}. Check the value's spelling, "
                "and give the pool rows that have it."
            )
    for describer in describers.values() if pool.is_remote else ():
        describer.most = _REMEMBERED_ON_WORKERS
    query = replace(query, context=wanted, describers=describers)
    with naming_undescribed(query):
        return _with_fitted_model(query)


def _with_fitted_model(query: BatchQuery) -> BatchQuery:
    """Describe a pool in memory at one go, and fit a copy of a model that could not be fitted."""
    describers = query.describers
    pool = query.pool
    for at, describer in describers.items():
        if describer.needs_fitting:
            labelled = [] if query.X is None else [column_at(query.X, at)]
            describer.fit(*labelled, column_at(_rows_to_describe(pool), at))
        if not pool.is_remote:
            describer.names(column_at(pool.table, at))
    if (
        query.is_fitted
        or len(query.models) != 1
        or not describers
        or query.y is None
        or len(query.y) < 2
    ):
        return query
    X = to_pandas(query.X)
    probe = to_pandas(query.probe)
    seed = int(query.rng.integers(SEED_LIMIT))
    by_name = {X.columns[at]: d for at, d in describers.items()}
    fitted = fit_adapted(query.models[0], X, query.y, probe, seed, is_polars(query.X), by_name)
    schema = pool.source.schema = replace(query.schema, as_pandas=True)
    return replace(query, models=[Model(fitted)], X=X, probe=probe, schema=schema, is_fitted=True)


def _rows_to_describe(pool: Candidates) -> Table:
    """Return a pool's rows or, on Dask, an even sample of as many as a worker remembers."""
    if not pool.is_remote:
        return pool.table
    return pool.take(evenly_spaced(pool.n_rows, _REMEMBERED_ON_WORKERS))


@contextmanager
def naming_undescribed(query: BatchQuery) -> Iterator[None]:
    """Add its position to the refusal of a value that has no descriptors."""
    try:
        yield
    except ValueError as error:
        cause: BaseException | None = error
        while cause is not None and not isinstance(cause, Undescribed):
            cause = cause.__cause__
        if cause is None:
            raise
        at = next(at for at, d in query.describers.items() if d.name == cause.describer.name)
        holds = _Holds(at, cause.values[0])
        name = "X_training"
        marks = np.zeros(0, dtype=bool) if query.X is None else holds(query.X, 0)
        if not marks.any():
            marks = query.pool.scan(Scan(holds, np.concatenate))
            name = query.pool_name
        where = f"At position {marks.argmax()} of {name}: " if marks.any() else ""
        raise ValueError(f"{where}{cause}") from error


@dataclass
class _InContext:
    context: dict[int, Any]

    def __call__(self, block: Table, offset: int) -> Mask:
        return in_context(block, self.context)


@dataclass
class _Holds:
    column: int
    value: Any

    def __call__(self, block: Table, offset: int) -> Mask:
        cells = column_at(block, self.column)
        return np.asarray(cells.isna() if self.value is None else cells.isin([self.value]))
