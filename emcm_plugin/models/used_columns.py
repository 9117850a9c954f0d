"""Find out which columns a pipeline reads, by changing each in turn."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import filterfalse
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import clone
from sklearn.feature_selection import SelectorMixin
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer

from emcm_plugin._typing import Estimator, Mask, Positions, Table
from emcm_plugin._validation import is_number
from emcm_plugin._warnings import quietly
from emcm_plugin.models.model import Model, is_search
from emcm_plugin.models.parts import seed_in_place
from emcm_plugin.tables.containers import as_table, copy_of, is_polars, take_rows, to_pandas
from emcm_plugin.tables.row_keys import Hashes, row_hashes
from emcm_plugin.tables.values import distinct

# Round numbers, not tuned.
_MOST_COLUMNS = 256  # the trial table grows with the square of the width
_MOST_ROWS = 1000  # from the start of the table, and as many from the rest
_MOST_CHOICES = 16  # of a search's steps, each of which is tried out
_N_DONORS = 8  # rows in which each column is changed


def input_columns(model: Model | None, rows: Table) -> Positions | None:
    """Return the positions of the columns that a model's pipeline reads, or None for all.

    Only what the pipeline is told to drop is left out. What it learnt to ignore, as a feature
    selector does, may matter once there are more labels. None also stands for "cannot be told".
    """
    if model is not None and (variants := _searched_pipelines(model)):
        if len(variants) > _MOST_CHOICES:
            return None
        found = [input_columns(variant, rows) for variant in variants]
        used = [columns for columns in found if columns is not None]
        union = np.unique(np.concatenate(used)) if len(used) == len(found) else None
        return union if union is not None and len(union) < rows.shape[1] else None
    steps = [] if model is None else model.all_steps
    if not steps or sparse.issparse(rows) or len(rows.shape) != 2:
        return None
    if rows.shape[0] < 2 or not 1 < rows.shape[1] <= _MOST_COLUMNS:
        return None
    trial, is_read = _trial_table(rows)
    with quietly():
        with suppress(Exception):  # the steps may be unfitted, or refuse a level that is new
            is_read |= _changes_output(steps, trial, fit=False)
        if is_read.all():
            return None
        try:
            is_read |= _changes_output(_without_selectors(steps), trial, fit=True)
        except Exception:  # each library has error classes of its own
            return None
        some = take_rows(trial, slice(4 * _N_DONORS))
        for column in np.flatnonzero(~is_read).tolist():
            is_read[column] = not _is_never_looked_at(steps, some, column)
    return np.flatnonzero(is_read) if 0 < is_read.sum() < len(is_read) else None


def _searched_pipelines(model: Model) -> list[Model]:
    """Return a pipeline for each choice of steps that an unfitted search may make."""
    search = model.final
    if not is_search(search):
        return []
    grids = getattr(search, "param_grid", None) or getattr(search, "param_distributions", {})
    own_prefix = Model(search.estimator).fit_prefix
    variants = []
    for grid in grids if isinstance(grids, list) else [grids]:
        for key, values in grid.items():
            if key.startswith(own_prefix) or not isinstance(values, list | tuple):
                continue
            for value in filterfalse(is_number, values):
                with suppress(ValueError):  # the key may belong to another choice's step
                    inner = clone(search.estimator).set_params(**{key: clone(value, safe=False)})
                    variants.append(Model(make_pipeline(*model.steps, inner)))
    return variants


def _is_never_looked_at(steps: list[Estimator], rows: Table, column: int) -> bool:
    """Tell whether the steps make the same of the rows without a column, or with junk in it.

    A step may also read a column and make nothing of it yet, as an encoder does of rare levels.
    """
    if not isinstance(rows, pd.DataFrame | np.ndarray):
        rows = to_pandas(rows)
    junk = np.fromiter(({} for _ in range(len(rows))), object)
    if isinstance(rows, np.ndarray):
        spoilt = rows.astype(object)
        spoilt[:, column] = junk
        without = np.delete(rows, column, axis=1)
    else:
        spoilt = rows.copy()
        spoilt.isetitem(column, junk)
        without = rows.iloc[:, np.arange(rows.shape[1]) != column]
    usual = _output(steps, rows)
    if usual is None:
        return True
    outputs = (_output(steps, table) for table in (spoilt, without))
    return any(output is not None and np.array_equal(output, usual) for output in outputs)


def _output(steps: list[Estimator], rows: Table) -> Hashes | None:
    """Return hashes of what new copies of the steps make of `rows`, or None if they refuse them."""
    with suppress(Exception):  # each library has error classes of its own
        *_, output = _stages(_without_selectors(steps), rows, fit=True)
        return output
    return None


def _trial_table(rows: Table) -> tuple[Table, Mask]:
    """Return a table that changes each column in turn, and a mask of the constant columns.

    The table has a block of a few rows, and then a copy of that block for each column, in which
    that column's cells come from other rows: its donors.
    """
    n_rows, width = rows.shape
    if n_rows > 2 * _MOST_ROWS:
        later = np.linspace(_MOST_ROWS, n_rows - 1, _MOST_ROWS, dtype=int)
        rows = take_rows(rows, np.append(np.arange(_MOST_ROWS), later))
    block = np.arange(_N_DONORS) % rows.shape[0]
    sources = np.tile(block[:, None], (width + 1, 1, width))
    is_constant = np.zeros(width, dtype=bool)
    for position, (_, column) in enumerate(to_pandas(rows).items()):
        codes, _ = distinct(column)
        donors = np.sort(np.unique(codes, return_index=True)[1])
        is_constant[position] = len(donors) == 1
        if column.dtype.kind in "iufmM" and column.notna().any():
            # The extremes come first, since they get past any binning or clipping.
            donors = pd.unique(np.array([column.argmin(), column.argmax(), *donors[:_N_DONORS]]))
        donors = np.resize(donors, _N_DONORS)
        is_unchanged = codes[donors] == codes[block]
        sources[position + 1, :, position] = np.where(is_unchanged, np.roll(donors, 1), donors)
    return gather(rows, sources.reshape(-1, width)), is_constant


def gather(rows: Table, sources: Positions) -> Table:
    """Return a table whose cell (i, j) is that of column j in the row `sources[i, j]`."""
    if isinstance(rows, np.ndarray):
        return np.take_along_axis(rows, sources, axis=0)
    if is_polars(rows):
        return type(rows)([column.gather(sources[:, j]) for j, column in enumerate(rows)])
    columns = [column.iloc[sources[:, j]] for j, (_, column) in enumerate(rows.items())]
    table = pd.concat([column.reset_index(drop=True) for column in columns], axis=1)
    return table.set_axis(rows.columns, axis=1)


def _changes_output(steps: list[Estimator], trial: Table, fit: bool) -> Mask:
    """Mark the columns whose change in the trial table shows in the output of every step."""
    hashes = np.reshape(list(_stages(steps, trial, fit)), (len(steps), -1, _N_DONORS))
    differs = hashes[:, 1:] != hashes[:, :1]  # by step, changed column and row
    return np.asarray(differs.any(axis=2).all(axis=0))


def _stages(steps: list[Estimator], rows: Table, fit: bool) -> Iterator[Hashes]:
    """Yield the row hashes of each step's output, fitting the step first if `fit` is set."""
    output = copy_of(rows)
    y = np.sin(np.arange(rows.shape[0]))  # any labels will do
    for step in steps:
        if fit:
            step.fit(copy_of(output) if hasattr(output, "copy") else output, y)
        output = step.transform(output)
        yield row_hashes(as_table(output, "The output"))


def _without_selectors(steps: list[Estimator]) -> list[Estimator]:
    """Return unfitted copies of the steps, in which feature selectors keep everything."""
    named = [(f"step{index}", clone(step, safe=False)) for index, step in enumerate(steps)]
    copies: Any = Pipeline(named)
    selectors = [
        key for key, part in copies.get_params().items() if isinstance(part, SelectorMixin)
    ]
    copies.set_params(**{key: FunctionTransformer() for key in selectors})
    seed_in_place(copies, 0)
    return [step for _, step in copies.steps]
