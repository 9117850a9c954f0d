"""Find out which columns a pipeline reads, by changing each in turn."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.feature_selection import SelectorMixin
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer

from emcm_plugin._typing import Estimator, Positions, Table
from emcm_plugin._warnings import quietly
from emcm_plugin.models.model import Model, is_search
from emcm_plugin.models.parts import seed_in_place
from emcm_plugin.tables.cells import distinct
from emcm_plugin.tables.containers import as_table, copy_of, is_polars, take_rows, to_pandas
from emcm_plugin.tables.row_keys import Hashes, row_hashes

# Round numbers, not tuned. The trial table grows with the square of the width.
_MOST_COLUMNS, _MOST_ROWS, _N_DONORS = 256, 1000, 8


def input_columns(model: Model | None, rows: Table) -> Positions | None:
    """Return the positions of the columns that a model's pipeline reads, or None for all.

    Only what the pipeline is told to drop is left out. What it learnt to ignore, as a feature
    selector does, may matter once there are more labels. None also stands for "cannot be told".
    """
    steps = [] if model is None else steps_of(model)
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


def steps_of(model: Model) -> list[Estimator]:
    """Return a model's steps, with those inside a search or other wrapper that is still closed."""
    core = model.core
    inner = core.regressor if isinstance(core, TransformedTargetRegressor) else None
    if is_search(core) or isinstance(core, MultiOutputRegressor):
        inner = core.estimator
    return model.steps if inner is None else [*model.steps, *steps_of(Model(inner))]


def _is_never_looked_at(steps: list[Estimator], rows: Table, column: int) -> bool:
    """Tell whether the steps make the same of the rows without a column, or with junk in it.

    A step may also read a column and make nothing of it yet, as an encoder does of rare levels.
    """
    if not isinstance(rows, pd.DataFrame | np.ndarray):
        rows = to_pandas(rows)
    junk = np.fromiter(({} for _ in range(len(rows))), object)
    if isinstance(rows, np.ndarray):
        spoilt, without = rows.astype(object), np.delete(rows, column, axis=1)
        spoilt[:, column] = junk
    else:
        spoilt, without = rows.copy(), rows.iloc[:, np.arange(rows.shape[1]) != column]
        spoilt.isetitem(column, junk)
    outputs = (_output(steps, table) for table in (rows, spoilt, without))
    usual = next(outputs)
    return usual is None or any(o is not None and np.array_equal(o, usual) for o in outputs)


def _output(steps: list[Estimator], rows: Table) -> Hashes | None:
    """Return hashes of what new copies of the steps make of `rows`, or None if they refuse them."""
    with suppress(Exception):  # each library has error classes of its own
        *_, output = _stages(_without_selectors(steps), rows, fit=True)
        return output
    return None


def _trial_table(rows: Table) -> tuple[Table, NDArray[np.bool_]]:
    """Return a few rows, then a copy for each column with it changed; and the constant columns."""
    n_rows, width = rows.shape
    if n_rows > 2 * _MOST_ROWS:
        later = np.linspace(_MOST_ROWS, n_rows - 1, _MOST_ROWS, dtype=int)
        rows = take_rows(rows, np.append(np.arange(_MOST_ROWS), later))
    base = np.arange(_N_DONORS) % rows.shape[0]
    sources = np.tile(base[:, None], (width + 1, 1, width))
    is_constant = np.zeros(width, dtype=bool)
    for at, (_, column) in enumerate(to_pandas(rows).items()):
        codes = distinct(column)[0]
        firsts = np.sort(np.unique(codes, return_index=True)[1])
        is_constant[at] = len(firsts) == 1
        if column.dtype.kind in "iufmM" and column.notna().any():
            firsts = pd.unique(np.array([column.argmin(), column.argmax(), *firsts[:_N_DONORS]]))
        donors = np.resize(firsts, _N_DONORS)
        sources[at + 1, :, at] = np.where(codes[donors] == codes[base], np.roll(donors, 1), donors)
    return gather(rows, sources.reshape(-1, width)), is_constant


def gather(rows: Table, sources: Positions) -> Table:
    """Return a table whose cells each come from their own row."""
    if isinstance(rows, np.ndarray):
        return np.take_along_axis(rows, sources, axis=0)
    if is_polars(rows):
        return type(rows)([column.gather(sources[:, at]) for at, column in enumerate(rows)])
    columns = [c.iloc[sources[:, at]] for at, (_, c) in enumerate(rows.items())]
    table = pd.concat([column.reset_index(drop=True) for column in columns], axis=1)
    return table.set_axis(rows.columns, axis=1)


def _changes_output(steps: list[Estimator], trial: Table, fit: bool) -> NDArray[np.bool_]:
    """Tell which columns get through every step."""
    stages = np.reshape(list(_stages(steps, trial, fit)), (len(steps), -1, _N_DONORS))
    return np.asarray((stages[:, 1:] != stages[:, :1]).any(axis=2).all(axis=0))


def _stages(steps: list[Estimator], rows: Table, fit: bool) -> Iterator[Hashes]:
    output, y = copy_of(rows), np.sin(np.arange(rows.shape[0]))
    for step in steps:
        if fit:
            step.fit(copy_of(output) if hasattr(output, "copy") else output, y)
        output = step.transform(output)
        yield row_hashes(as_table(output, "The output"))


def _without_selectors(steps: list[Estimator]) -> list[Estimator]:
    """Return unfitted copies of the steps, in which feature selectors keep everything."""
    copies: Any = Pipeline([(f"step{at}", clone(s, safe=False)) for at, s in enumerate(steps)])
    selectors = [
        key for key, part in copies.get_params().items() if isinstance(part, SelectorMixin)
    ]
    copies.set_params(**{key: FunctionTransformer() for key in selectors})
    seed_in_place(copies, 0)
    return [step for _, step in copies.steps]
