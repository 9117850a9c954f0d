"""Tell which rows are the same experiment, even after a trip through a spreadsheet."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from emcm_plugin._typing import Floats, Positions, Table
from emcm_plugin.tables.containers import is_numeric, take_columns, to_floats, to_pandas
from emcm_plugin.tables.hashing import Hashes, row_hashes
from emcm_plugin.tables.values import distinct

_CHUNK_CELLS = 2**17
_FLOAT32_STEP, _FLOAT32_WHOLE, _FLOAT32_RANGE = 2.0**-23, 2.0**24, 1e30
# Round numbers, not tuned, each as a share of a column's spread or largest value.
_TINY_STEP = 1e-4
_RESIDUE = 1e-14  # what arithmetic leaves in place of 0
_LADDER = 1e-9  # a column with real values below this is on a log scale, and has no residue


class Experiments:
    """The one notion of "the same experiment". It is small enough to send to a worker.

    Numbers are compared as float32, or to 14 digits in columns where that would be too coarse.

    Parameters
    ----------
    reference : table
        Rows that show each column's size and spread. The more varied, the better.
    columns : positions or None
        The columns that count. By default, all.
    spellers : mapping, optional
        By position, a function that gives one spelling for each thing that a column's cells name.
    """

    def __init__(
        self,
        reference: Table,
        columns: Positions | None = None,
        spellers: Mapping[int, Callable[[pd.Series], Any]] | None = None,
    ) -> None:
        self.columns = columns
        self.spellers = spellers or {}
        numbers = _numbers(self.inputs(reference))
        low, high = _extremes(numbers)
        size = np.maximum(-low, high)
        spread = np.where(high > low, high - low, 1)
        has_fractions = _any_by_column(numbers, lambda cells, _: cells != np.rint(cells))
        self._is_large = size >= _FLOAT32_WHOLE
        self._is_fine = (
            (size * _FLOAT32_STEP > _TINY_STEP * spread)
            | (self._is_large & ~has_fractions)
            | (size > _FLOAT32_RANGE)
            | ((size > 0) & (size < 1 / _FLOAT32_RANGE))
        )
        is_ladder = _any_by_column(
            numbers, lambda c, at: (abs(c) > _RESIDUE * size[at]) & (abs(c) < _LADDER * size[at])
        )
        self._residue = np.where(is_ladder, 0, _RESIDUE * size)

    def inputs(self, rows: Table) -> Table:
        """Return the columns that count, in the same container."""
        return rows if self.columns is None else take_columns(rows, self.columns)

    def keys(self, rows: Table) -> Hashes:
        """Return a number for each row, equal for rows that are the same experiment."""
        if self.spellers and rows.shape[0]:
            rows = to_pandas(rows).copy(deep=False)
            for at, spell in self.spellers.items():
                rows.isetitem(at, spell(rows.iloc[:, at]))
        rows = self.inputs(rows)
        if sparse.issparse(rows):
            rows = sparse.csr_matrix(rows, copy=True)
            rows.sum_duplicates()
            if rows.dtype.kind == "f":
                rows.data = self._rounded(rows.data, rows.indices)
            return row_hashes(rows)
        if isinstance(rows, np.ndarray) and is_numeric(rows):
            if rows.dtype.kind == "f":
                return self._array_keys(rows)
            if not self._would_round(rows, slice(None)):
                return row_hashes(rows)
        columns = {at: self._column(c, at) for at, (_, c) in enumerate(to_pandas(rows).items())}
        return row_hashes(pd.DataFrame(columns, copy=False))

    def _array_keys(self, rows: Floats) -> Hashes:
        width = len(self._is_fine)
        keys, size = np.empty(len(rows), np.uint64), max(1, _CHUNK_CELLS // max(width, 1))
        for start in range(0, len(rows), size):
            chunk = rows[start : start + size]
            rounded = self._rounded(chunk.reshape(len(chunk), width), slice(None))
            keys[start : start + size] = row_hashes(rounded)
        return keys

    def _column(self, column: pd.Series, at: int) -> Any:
        kind = column.dtype.kind
        if kind == "f" or (kind in "iu" and self._would_round(to_floats(column), at)):
            return self._rounded(to_floats(column), at)
        if kind == "O":
            codes, values = distinct(column)
            places = [place for place, value in enumerate(values) if _is_float(value)]
            if places:
                cells = np.fromiter([*values, None], object)
                cells[places] = self._rounded(cells[places].astype(float), at)
                return pd.Series(cells[codes], dtype=object)
        return column.reset_index(drop=True)

    def _would_round(self, whole: NDArray[Any], at: Any) -> bool:
        """Tell whether these integers would change if they were held as floats."""
        is_rounded = self._is_large[at] & ~self._is_fine[at]
        return bool(is_rounded.any() and (abs(whole) > _FLOAT32_WHOLE).any())

    def _rounded(self, cells: Floats, at: Any) -> Floats:
        """Round cells that lie in the columns `at`."""
        with np.errstate(over="ignore", invalid="ignore"):
            rounded: Floats = cells.astype(np.float32)
        sizes, is_fine = abs(cells), self._is_fine[at]
        if is_fine.any():
            rounded, is_fine = rounded.astype(float), np.broadcast_to(is_fine, cells.shape)
            rounded[is_fine] = _to_14_digits(cells[is_fine].astype(float))
        rounded[sizes < self._residue[at]] = 0
        return rounded


class RowSet:
    """Rows that others are looked up in, by the `columns` that count, and like any `reference`."""

    def __init__(
        self, rows: Table, columns: Positions | None = None, reference: Table = None
    ) -> None:
        self.experiments = Experiments(rows if reference is None else reference, columns)
        self.keys = np.unique(self.experiments.keys(rows))

    def holds(self, rows: Table) -> NDArray[np.bool_]:
        """Tell, for each of `rows`, whether it is the same experiment as one in the set."""
        keys = self.experiments.keys(rows)
        return np.asarray(self.keys.take(self.keys.searchsorted(keys), mode="clip") == keys)


def are_among(keys: Hashes, others: Hashes) -> NDArray[np.bool_]:
    """Mark the keys that are among the others. NumPy 2.0's default way overflows on them."""
    return np.isin(keys, others, kind="sort")


def _to_14_digits(cells: Floats) -> Floats:
    """Round in place all but whole numbers, which may be counts or timestamps."""
    with np.errstate(invalid="ignore"):
        sizes = abs(cells)
        changes = np.isfinite(cells) & (sizes > 1e-280) & ((cells % 1 != 0) | (sizes >= 2.0**64))
    powers = 14 - np.floor(np.log10(sizes[changes])).astype(int)
    least = powers.min(initial=0)
    scales = (np.longdouble(10) ** np.arange(least, powers.max(initial=0) + 1))[powers - least]
    # To a spreadsheet's 15 digits first, so that a number and its saved copy round alike.
    cells[changes] = np.rint(np.rint(cells[changes] * scales) / 10) * 10 / scales
    return cells


def _is_float(value: Any) -> bool:
    return isinstance(value, float | np.floating)


def _numbers(rows: Table) -> Any:
    """Return a table's finite numbers, with NaN for its other cells, or 0 if it is sparse."""
    if sparse.issparse(rows):
        cells = sparse.csr_matrix(rows, dtype=float, copy=True)
        cells.data[~np.isfinite(cells.data)] = 0
        return cells
    if is_numeric(rows):
        numbers = to_floats(rows).reshape(rows.shape[0], math.prod(rows.shape[1:]))
    else:
        frame = to_pandas(rows)
        numbers = np.full(frame.shape, np.nan)
        for at, (_, column) in enumerate(frame.items()):
            if column.dtype.kind in "iuf":
                numbers[:, at] = to_floats(column)
            elif column.dtype.kind == "O":
                codes, values = distinct(column)
                kept = [v if _is_float(v) or isinstance(v, int) else np.nan for v in values]
                numbers[:, at] = np.array([*kept, np.nan], dtype=float)[codes]
    return np.where(np.isinf(numbers), np.nan, numbers) if np.isinf(numbers).any() else numbers


def _extremes(numbers: Any) -> tuple[Floats, Floats]:
    if not numbers.shape[0]:
        return np.zeros(numbers.shape[1]), np.zeros(numbers.shape[1])
    if sparse.issparse(numbers):
        return numbers.min(axis=0).toarray().ravel(), numbers.max(axis=0).toarray().ravel()
    return np.nan_to_num(np.fmin.reduce(numbers)), np.nan_to_num(np.fmax.reduce(numbers))


def _any_by_column(numbers: Any, test: Any) -> NDArray[np.bool_]:
    """Tell which columns have a number that passes `test(cells, their columns)`."""
    if sparse.issparse(numbers):
        passed = numbers.indices[test(numbers.data, numbers.indices)]
        return np.bincount(passed, minlength=numbers.shape[1]) > 0
    return np.asarray((test(numbers, slice(None)) & ~np.isnan(numbers)).any(axis=0))
