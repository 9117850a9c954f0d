"""Give each row a key, which its copies share in any container, dtype or spreadsheet.

`row_hashes` is exact. `Experiments` first rounds the cells as far as a saved file may have.
"""

import math
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from emcm_plugin._typing import Floats, Mask, Matrix, Positions, Table
from emcm_plugin.tables.containers import (
    is_numeric,
    number_bits,
    take_columns,
    to_floats,
    to_pandas,
)
from emcm_plugin.tables.values import as_times, distinct, spelling

Hashes: TypeAlias = NDArray[np.uint64]

_CHUNK_CELLS = 2**15  # 256 KB, a round size that stays in a core's cache
_ROUNDED_CHUNK_CELLS = 4 * _CHUNK_CELLS

# SplitMix64's constants.
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_MULTIPLIER = np.uint64(0xBF58476D1CE4E5B9)
_MISSING = number_bits(np.array([np.nan]))[0]

_FLOAT32_EPSILON = 2.0**-23
_FLOAT32_WHOLE = 2.0**24  # it holds every integer up to this
_FLOAT32_RANGE = 1e30

# Round numbers, not tuned, each as a share of a column's spread or largest value.
_TINY_STEP = 1e-4  # float32 is too coarse for a column if its steps are wider than this
_RESIDUE = 1e-14  # what arithmetic leaves in place of 0
_LOG_SCALE = 1e-9  # a column with real values below this is on a log scale, and has no residue


class RowSet:
    """A set of rows, compared by the `columns` that count, on the scales of any `reference`."""

    def __init__(
        self, rows: Table, columns: Positions | None = None, reference: Table = None
    ) -> None:
        self.experiments = Experiments(rows if reference is None else reference, columns)
        self.keys = np.unique(self.experiments.keys(rows))

    def contains(self, rows: Table) -> Mask:
        """Tell, for each of `rows`, whether it is the same experiment as one in the set."""
        keys = self.experiments.keys(rows)
        nearest_keys = self.keys.take(self.keys.searchsorted(keys), mode="clip")
        return np.asarray(nearest_keys == keys)


def are_among(keys: Hashes, others: Hashes) -> Mask:
    """Mark the keys that are among the others. NumPy 2.0's default way overflows on them."""
    return np.isin(keys, others, kind="sort")


class Experiments:
    """Tells which rows are the same experiment. It is small enough to send to a worker.

    As in `matching`, whole numbers and text are compared exactly. Other numbers are compared as
    float32, or to 14 digits in columns where that would be too coarse.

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
        numbers = _finite_numbers(self._counted(reference))
        low, high = _column_ranges(numbers)
        size = np.maximum(-low, high)
        spread = np.where(high > low, high - low, 1)

        def is_tiny(cells: Floats, columns: Any) -> Any:
            sizes = abs(cells)
            return (sizes > _RESIDUE * size[columns]) & (sizes < _LOG_SCALE * size[columns])

        self._needs_float64 = (
            (size * _FLOAT32_EPSILON > _TINY_STEP * spread)
            | (size > _FLOAT32_RANGE)
            | ((size > 0) & (size < 1 / _FLOAT32_RANGE))
        )
        self._residue = np.where(_any_by_column(numbers, is_tiny), 0, _RESIDUE * size)

    def keys(self, rows: Table) -> Hashes:
        """Return a number for each row, equal for rows that are the same experiment."""
        if self.spellers and rows.shape[0]:
            rows = to_pandas(rows).copy(deep=False)
            for position, spell in self.spellers.items():
                rows.isetitem(position, spell(rows.iloc[:, position]))
        rows = self._counted(rows)
        if sparse.issparse(rows):
            rows = sparse.csr_matrix(rows, copy=True)
            rows.sum_duplicates()
            if rows.dtype.kind == "f":
                rows.data = self._round(rows.data, rows.indices)
            return row_hashes(rows)
        if isinstance(rows, np.ndarray) and is_numeric(rows):
            return self._keys_of_floats(rows) if rows.dtype.kind == "f" else row_hashes(rows)
        rounded = {}
        for position, (_, column) in enumerate(to_pandas(rows).items()):
            rounded[position] = self._round_column(column, position)
        return row_hashes(pd.DataFrame(rounded, copy=False))

    def _counted(self, rows: Table) -> Table:
        return rows if self.columns is None else take_columns(rows, self.columns)

    def _keys_of_floats(self, rows: Floats) -> Hashes:
        width = len(self._needs_float64)
        chunk_size = max(1, _ROUNDED_CHUNK_CELLS // max(width, 1))
        keys = np.empty(len(rows), np.uint64)
        for start in range(0, len(rows), chunk_size):
            chunk = rows[start : start + chunk_size]
            rounded = self._round(chunk.reshape(len(chunk), width), slice(None))
            keys[start : start + chunk_size] = row_hashes(rounded)
        return keys

    def _round_column(self, column: pd.Series, position: int) -> Any:
        kind = column.dtype.kind
        if kind == "f":
            return self._round(to_floats(column), position)
        if kind == "O":
            codes, values = distinct(column)
            floats = [place for place, value in enumerate(values) if _is_float(value)]
            if floats:
                cells = np.fromiter([*values, None], object)
                cells[floats] = self._round(cells[floats].astype(float), position)
                return pd.Series(cells[codes], dtype=object)
        return column.reset_index(drop=True)

    def _round(self, cells: Floats, columns: Any) -> Floats:
        """Round cells as far as the columns in which they lie allow."""
        with np.errstate(over="ignore", invalid="ignore"):
            rounded: Floats = cells.astype(np.float32)
        sizes = abs(cells)
        is_fine = self._needs_float64[columns]
        if is_fine.any() or (sizes > _FLOAT32_WHOLE).any():
            is_fine = is_fine | (cells == np.rint(cells))
            rounded = rounded.astype(float)
            rounded[is_fine] = _to_14_digits(cells[is_fine].astype(float))
        rounded[sizes < self._residue[columns]] = 0
        return rounded


def _to_14_digits(cells: Floats) -> Floats:
    """Round cells in place, except whole numbers, which may be counts or timestamps."""
    with np.errstate(invalid="ignore"):
        sizes = abs(cells)
        is_inexact = (cells % 1 != 0) | (sizes >= 2.0**64)
        changes = np.isfinite(cells) & (sizes > 1e-280) & is_inexact
    powers = 14 - np.floor(np.log10(sizes[changes])).astype(int)
    lowest = powers.min(initial=0)
    # Powers in long doubles are slow, so each is worked out once.
    tens = np.longdouble(10) ** np.arange(lowest, powers.max(initial=0) + 1)
    scales = tens[powers - lowest]
    # To a spreadsheet's 15 digits first, so that a number and its saved copy round alike.
    digits = np.rint(cells[changes] * scales)
    cells[changes] = np.rint(digits / 10) * 10 / scales
    return cells


def _is_float(value: Any) -> bool:
    return isinstance(value, float | np.floating)


def _finite_numbers(rows: Table) -> Matrix:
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
        for position, (_, column) in enumerate(frame.items()):
            if column.dtype.kind in "iuf":
                numbers[:, position] = to_floats(column)
            elif column.dtype.kind == "O":
                codes, values = distinct(column)
                kept = [v if _is_float(v) or isinstance(v, int) else np.nan for v in values]
                numbers[:, position] = np.array([*kept, np.nan], dtype=float)[codes]
    if np.isinf(numbers).any():
        return np.where(np.isinf(numbers), np.nan, numbers)
    return numbers


def _column_ranges(numbers: Matrix) -> tuple[Floats, Floats]:
    """Return each column's lowest and highest number, or zeros if it has none."""
    if not numbers.shape[0]:
        return np.zeros(numbers.shape[1]), np.zeros(numbers.shape[1])
    if sparse.issparse(numbers):
        return numbers.min(axis=0).toarray().ravel(), numbers.max(axis=0).toarray().ravel()
    return np.nan_to_num(np.fmin.reduce(numbers)), np.nan_to_num(np.fmax.reduce(numbers))


def _any_by_column(numbers: Matrix, test: Callable[[Floats, Any], Any]) -> Mask:
    """Tell which columns have a number that passes `test(cells, their columns)`."""
    if sparse.issparse(numbers):
        passed = numbers.indices[test(numbers.data, numbers.indices)]
        return np.bincount(passed, minlength=numbers.shape[1]) > 0
    return np.asarray((test(numbers, slice(None)) & ~np.isnan(numbers)).any(axis=0))


def row_hashes(X: Table) -> Hashes:
    """Return a 64-bit hash of each row, equal for equal rows of tables with the same columns.

    It is the sum of the cells' hashes, in which a zero counts for nothing, so that sparse and
    dense rows agree.
    """
    if sparse.issparse(X):
        rows = sparse.csr_matrix(X, copy=True)
        rows.sum_duplicates()
        totals = np.cumsum(_scramble(number_bits(rows.data), _column_salts(rows.indices)))
        return np.diff(np.append(np.uint64(0), totals)[rows.indptr])
    hashes = np.zeros(X.shape[0], dtype=np.uint64)
    if isinstance(X, np.ndarray) and is_numeric(X):
        width = X[:1].size
        salts = _column_salts(np.arange(width))
        chunk_size = max(1, _CHUNK_CELLS // max(width, 1))
        for start in range(0, len(X), chunk_size):
            chunk = X[start : start + chunk_size]
            bits = number_bits(chunk.reshape(len(chunk), width))
            hashes[start : start + chunk_size] = np.einsum("ij->i", _scramble(bits, salts))
        return hashes
    frame = to_pandas(X)
    salts = _column_salts(np.arange(frame.shape[1]))
    for salt, (_, column) in zip(salts, frame.items(), strict=True):
        hashes += _scramble(_cell_bits(column), salt)
    return hashes


def _column_salts(columns: NDArray[Any]) -> Hashes:
    """Return an odd multiplier for each column's position."""
    return _scramble(columns.astype(np.uint64) + np.uint64(1), _GOLDEN) | np.uint64(1)


def _scramble(bits: Hashes, salts: Any) -> Hashes:
    """Mix the bits of cells in place, differently for each salt. Zeros stay zeros."""
    for factor in (salts, _MULTIPLIER):
        bits ^= bits >> np.uint64(32)
        bits *= factor
    bits ^= bits >> np.uint64(32)
    return bits


def _cell_bits(column: pd.Series) -> Hashes:
    """Return bits that depend on each cell alone, and not on the dtype that its neighbours set."""
    if isinstance(column.dtype, np.dtype) and is_numeric(column):
        return number_bits(column.to_numpy())
    if column.dtype.kind == "f":
        return number_bits(to_floats(column))
    times = as_times(column)
    if times is not None:
        seconds = times.astype(f"{times.dtype.kind}8[s]")
        nanoseconds = (times - seconds).astype("m8[ns]")
        time_bits = seconds.view(np.uint64) * _GOLDEN + nanoseconds.view(np.uint64)
        return np.where(np.isnat(times), _MISSING, time_bits)
    codes, values = distinct(column)
    is_number = np.array([isinstance(value, Real | np.bool_) for value in values], dtype=bool)
    texts = [spelling(values[place]) for place in np.flatnonzero(~is_number)]
    bits = np.full(len(values) + 1, _MISSING)  # the last is for the code -1, a missing cell
    bits[:-1][~is_number] = pd.util.hash_array(np.array(texts, dtype=object), categorize=False)
    for place in np.flatnonzero(is_number):
        bits[place] = _boxed_number_bits(values[place])
    return bits[codes]


def _boxed_number_bits(value: Any) -> np.uint64:
    """Return the bits of a number that stands among other objects."""
    number = np.array([value])
    if number.dtype != object:
        return number_bits(number)[0]
    if isinstance(value, int):  # too long for 64 bits
        return pd.util.hash_array(number.astype(str).astype(object))[0]
    return number_bits(number.astype(float))[0]


def are_taught_again(keys: Hashes, labels: Floats) -> Mask:
    """Mark the later copies of each experiment whose labels are all the same.

    They are one measurement, and would pass for proof that there is no noise.
    """
    if len(np.unique(keys)) == len(keys):
        return np.zeros(len(keys), dtype=bool)
    copies = pd.DataFrame({"key": keys, "labels": row_hashes(labels)})
    is_unanimous = copies.groupby("key")["labels"].transform("nunique") == 1
    return np.asarray(is_unanimous & copies["key"].duplicated())
