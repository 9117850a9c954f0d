"""Read what only a learner's query has to be told: members, a context and descriptors."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from emcm_plugin._typing import Estimator, Mask, Table
from emcm_plugin._validation import SEED_LIMIT
from emcm_plugin._warnings import warn
from emcm_plugin.models.adapting import fit_adapted
from emcm_plugin.models.model import Model
from emcm_plugin.strategies.committee import given_members
from emcm_plugin.strategies.query import Query
from emcm_plugin.surrogate.context import in_context, read_context
from emcm_plugin.surrogate.descriptors import Describer, Undescribed, check_apart, read_descriptors
from emcm_plugin.tables.containers import column_at, evenly_spaced, is_polars, to_pandas
from emcm_plugin.tables.names import column_finder
from emcm_plugin.tables.pools import MemoryPool, Pool, Scan

_REMEMBERED_ON_WORKERS = 100_000  # values: a few blocks' worth, since Dask's pools have no end


def read_members(query: Query, committee: Any, has_goal: bool) -> Sequence[Model]:
    """Return the members that the user gave, which without labels may be a committee's learners."""
    members = [] if committee is None else given_members(query, committee)
    if not (members or query.has_labels) and query.is_fitted and len(query.models) > 1:
        members = query.models
    if members or query.has_labels:
        query.require_fitted()
    elif query.is_fitted and query.n_labelled != 1:
        outcome = "Going by its predictions" if has_goal else "Returning rows spread over the pool"
        warn(
            f"The model is fitted, but its labelled rows are unknown. {outcome}. Pass X_training "
            "and y_training for better picks."
        )
    return members


def target_names(query: Query, regressor: Estimator, y_training: Any) -> Sequence[Any] | None:
    """Return the names or positions of the targets, or None if there are no labels."""
    if query.y is None:
        return None
    labels: Any = getattr(regressor, "y_training", None) if y_training is None else y_training
    if hasattr(labels, "columns"):
        return list(labels.columns)
    name = getattr(labels, "name", None)
    return list(range(query.n_targets)) if name is None else [name]


def read_known_columns(
    query: Query, context: Any, descriptors: Any, n_jobs: int | None
) -> tuple[dict[int, Any], dict[int, Describer]]:
    """Return the context's values and the describers, by column position."""
    if context is None and descriptors is None:
        return {}, {}
    find = column_finder(query.probe)
    wanted = read_context(context, find)
    describers = read_descriptors(descriptors, find, n_jobs)
    check_apart(wanted, describers)
    return wanted, describers


def rows_in_context(query: Query, wanted: dict[int, Any], context: Any) -> Mask | None:
    """Mark the pool's rows that have the `wanted` values, which were read from `context`."""
    if not wanted:
        return None
    marks = query.pool.scan(Scan(partial(_in_context, wanted), np.concatenate))
    if not marks.any():
        raise ValueError(
            f"No row of X_pool lies in context={dict(context)!r}. Check the value's spelling, "
            "and give the pool rows that have it."
        )
    return marks


def with_descriptors(query: Query, describers: dict[int, Describer]) -> Query:
    """Describe a pool in memory at one go, and fit a copy of a model that could not be fitted."""
    pool = query.pool
    for column, describer in describers.items():
        if pool.is_remote:
            describer.most = _REMEMBERED_ON_WORKERS
        if describer.needs_fitting:
            labelled = [] if query.X is None else [column_at(query.X, column)]
            describer.fit(*labelled, column_at(_rows_to_describe(pool), column))
        if not pool.is_remote:
            describer.names(column_at(_rows_to_describe(pool), column))
    if query.is_fitted or len(query.models) != 1 or not (describers and query.has_labels):
        return query

    X, y = query.require_labels()
    frame = to_pandas(X)
    probe = to_pandas(query.probe)
    seed = int(query.rng.integers(SEED_LIMIT))
    by_name = {frame.columns[column]: each for column, each in describers.items()}
    fitted = fit_adapted(query.models[0], frame, y, probe, seed, is_polars(X), by_name)
    schema = pool.schema = replace(query.schema, as_pandas=True)
    models = [Model(fitted)]
    return replace(query, models=models, X=frame, probe=probe, schema=schema, is_fitted=True)


def _rows_to_describe(pool: Pool) -> Table:
    """Return a pool's rows or, on Dask, an even sample of as many as a worker remembers."""
    if isinstance(pool, MemoryPool):
        return pool.take(slice(None))
    return pool.take(evenly_spaced(pool.n_rows, _REMEMBERED_ON_WORKERS))


@contextmanager
def naming_undescribed(query: Query, describers: dict[int, Describer]) -> Iterator[None]:
    """Add its position to the refusal of a value that has no descriptors."""
    try:
        yield
    except ValueError as error:
        cause: BaseException | None = error
        while cause is not None and not isinstance(cause, Undescribed):
            cause = cause.__cause__
        if cause is None:
            raise
        columns = {describer.name: column for column, describer in describers.items()}
        holds = partial(_holds, columns[cause.describer.name], cause.values[0])
        name = "X_training"
        marks = np.zeros(0, dtype=bool) if query.X is None else holds(query.X, 0)
        if not marks.any():
            marks = query.pool.scan(Scan(holds, np.concatenate))
            name = query.pool_name
        where = f"At position {marks.argmax()} of {name}: " if marks.any() else ""
        raise ValueError(f"{where}{cause}") from error


def _in_context(context: dict[int, Any], block: Table, offset: int) -> Mask:
    return in_context(block, context)


def _holds(column: int, value: Any, block: Table, offset: int) -> Mask:
    cells = column_at(block, column)
    return np.asarray(cells.isna() if value is None else cells.isin([value]))
