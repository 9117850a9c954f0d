"""Turn mixed columns and missing cells into points that have distances."""

import math
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from emcm_plugin._typing import Floats, Mask, Matrix, Positions, Table
from emcm_plugin.tables.containers import is_numeric, to_floats, to_pandas
from emcm_plugin.tables.stacking import side_by_side
from emcm_plugin.tables.values import KINDS_OF_NUMBER, as_text, as_times, cell_numbers

_MAX_DENSE_LEVELS = 256  # a round number, not tuned: it only decides between dense and sparse
LARGEST = 1e150  # float64 ends at 1.8e308, so millions of squares of this still add up
_TAIL = 0.05  # the share of a column, at either end, that lies outside its bulk
FENCE = 3.0  # in widths of the bulk; about 11 standard deviations from a normal column's mean


class CellEncoder:
    """Map rows to finite float64 points, as learnt from some reference rows.

    Numbers keep their units, dates become days, arrays in cells are unpacked, and other columns
    are one-hot encoded. A missing number becomes the reference mean, and an infinite one the
    reference extreme on its side.

    Attributes
    ----------
    sources : array of int
        For each coordinate, the position of the column that it came from.
    """

    def __init__(self, reference: Table) -> None:
        self.levels: dict[int, pd.Index] = {}
        self.widths: dict[int, int] = {}
        if not is_numeric(reference):
            for position, (_, column) in enumerate(to_pandas(reference).items()):
                values = column_numbers(column)
                if values is None:
                    self.levels[position] = pd.Index(np.unique(as_text(column)), dtype=object)
                elif values.ndim > 1:
                    self.widths[position] = values.shape[1]
        self.means, self.lows, self.highs = _finite_summary(self._numbers(reference))
        self.sources: Positions = np.arange(len(self.means))
        if self.levels or self.widths:
            n_columns = to_pandas(reference).shape[1]
            numeric = [position for position in range(n_columns) if position not in self.levels]
            counts = [self.widths.get(position, 1) for position in numeric]
            counts += [len(levels) for levels in self.levels.values()]
            self.sources = np.repeat([*numeric, *self.levels], counts)

    def __call__(self, X: Table) -> Matrix:
        """Return one point for each row."""
        points = self._numbers(X).copy()
        values, columns = stored_cells(points)
        if not np.isfinite(values).all():
            for flags, fill in (
                (np.isnan(values), self.means),
                (np.isposinf(values), self.highs),
                (np.isneginf(values), self.lows),
            ):
                values[flags] = fill[columns[flags]]
        if not self.levels:
            return points
        frame = to_pandas(X)
        parts = []
        for column, levels in self.levels.items():
            codes = levels.get_indexer(as_text(frame.iloc[:, column]))
            parts.append(one_hot(codes, len(levels)))
        if sum(map(len, self.levels.values())) <= _MAX_DENSE_LEVELS:
            parts = [part.toarray() for part in parts]
        return side_by_side([points, *parts])

    def _numbers(self, X: Table) -> Matrix:
        numbers = self._cells(X)
        _refuse_enormous(numbers)
        return numbers

    def _cells(self, X: Table) -> Matrix:
        if is_numeric(X):
            numbers = to_floats(X)
            if sparse.issparse(numbers):
                return numbers
            if not (self.levels or self.widths):
                return numbers.reshape(len(numbers), math.prod(numbers.shape[1:]))
        frame = to_pandas(X)
        parts: list[Floats] = [np.empty((len(frame), 0))]
        for position, (name, column) in enumerate(frame.items()):
            if position in self.levels:
                continue
            values = column_numbers(column)
            width = self.widths.get(position, 1)
            if column.isna().all():
                values = np.full((len(frame), width), np.nan)
            if values is None or values.size != len(frame) * width:
                raise ValueError(
                    f"Column {name!r} mixes text and numbers, or arrays of different lengths. "
                    "Give it one kind of cell, with NaN for missing values."
                )
            parts.append(values.reshape(len(frame), width))
        return np.hstack(parts)


class Scaler:
    """Scale each column by the width of its bulk in some reference points.

    Constant columns go, and sparse points stay sparse.
    """

    def __init__(self, reference: Matrix) -> None:
        n_rows = reference.shape[0]
        lowest, highest = column_extremes(reference, 0)
        low, high = column_extremes(reference, int(_TAIL * n_rows))
        # A column that is nearly all one value has no bulk, and so no extreme cells.
        low, high = np.where(high > low, [low, high], [lowest, highest])
        self.varies = np.flatnonzero(high - low > 1e-12 * np.maximum(abs(low), abs(high)))
        low, self.width = low[self.varies], (high - low)[self.varies]
        # Zeros must stay zeros, or sparse columns would fill in.
        has_zeros = np.asarray((reference != 0).sum(axis=0)).ravel()[self.varies] < n_rows
        self.shift = np.where(has_zeros, 0.0, low)
        self.floor = np.minimum((low - self.shift) / self.width - FENCE, 0)
        self.ceiling = np.maximum((low - self.shift) / self.width + 1 + FENCE, 0)

    def __call__(self, points: Matrix) -> tuple[Matrix, Matrix]:
        """Return the scaled points, and the same with far cells moved onto the fences."""
        if not len(self.varies):
            zeros = np.zeros((points.shape[0], 1))
            return zeros, zeros
        if sparse.issparse(points):
            points = points[:, self.varies]
            points.data = (points.data - self.shift[points.indices]) / self.width[points.indices]
            clipped = points.copy()
            clipped.data = points.data.clip(
                self.floor[points.indices], self.ceiling[points.indices]
            )
        else:
            points = points if len(self.varies) == points.shape[1] else points[:, self.varies]
            points = points - self.shift
            points /= self.width
            clipped = points.clip(self.floor, self.ceiling)
        return points, clipped


def _refuse_enormous(numbers: Matrix) -> None:
    values, _ = stored_cells(numbers)
    enormous = values[(values > LARGEST) | (values < -LARGEST)]
    if np.isfinite(enormous).any():
        raise ValueError(
            f"A cell holds {enormous[np.isfinite(enormous)][0]:.3g}, which is too large to measure "
            "distances with. If it stands for a missing value, replace it with NaN. Otherwise "
            "rescale its column or take its logarithm."
        )


def column_numbers(column: pd.Series) -> Floats | None:
    """Return a number for each cell, a row of them for arrays of one length, or else None."""
    times = as_times(column)
    if times is not None:
        zero = np.zeros((), times.dtype)
        return np.asarray((times - zero) / np.timedelta64(1, "D"))
    if is_numeric(column):
        return to_floats(column)
    kind = pd.api.types.infer_dtype(column.dropna())
    if kind in (*KINDS_OF_NUMBER, "empty"):
        return to_floats(column)
    if kind in ("string", "categorical"):
        return None
    return _unpack_arrays(column)


def _unpack_arrays(column: pd.Series) -> Floats | None:
    arrays: list[Any] = []
    for cell in column.dropna().tolist():
        arrays.append(cell_numbers(cell))
        if arrays[-1] is None or np.shape(arrays[-1]) != np.shape(arrays[0]):
            return None
    if not arrays:
        return None
    numbers = np.full((len(column), np.size(arrays[0])), np.nan)
    numbers[column.notna().to_numpy()] = np.reshape(arrays, (len(arrays), -1))
    return numbers


def one_hot(codes: Positions, n_levels: int) -> Matrix:
    """Return a sparse 0/1 column for each level. A code of -1 is no level."""
    rows = np.flatnonzero(codes >= 0)
    shape = (len(codes), n_levels)
    return sparse.csr_matrix((np.ones(len(rows)), (rows, codes[rows])), shape=shape)


def _finite_summary(numbers: Matrix) -> tuple[Floats, Floats, Floats]:
    """Return each column's mean, minimum and maximum over its finite cells."""
    numbers = numbers.copy()
    values, columns = stored_cells(numbers)
    flags = ~np.isfinite(values)
    values[flags] = 0
    counts = numbers.shape[0] - np.bincount(columns[flags], minlength=numbers.shape[1])
    means = np.asarray(numbers.sum(axis=0)).ravel() / np.maximum(counts, 1)
    values[flags] = means[columns[flags]]
    return means, *column_extremes(numbers, 0)


def stored_cells(points: Matrix) -> tuple[Floats, Matrix]:
    """Return a writable view of the stored values, and the column of each."""
    if sparse.issparse(points):
        return points.data, points.indices
    return points, np.broadcast_to(np.arange(points.shape[1]), points.shape)


def column_extremes(points: Matrix, skip: int) -> tuple[Floats, Floats]:
    """Return each column's lowest and highest value after leaving out `skip` at either end."""
    n_rows = points.shape[0]
    if not sparse.issparse(points):
        ordered = np.partition(points, [skip, n_rows - 1 - skip], axis=0)
        return ordered[skip], ordered[n_rows - 1 - skip]
    values, columns = stored_cells(points)
    ordered = np.append(values[np.lexsort((values, columns))], 0.0)
    stored = np.bincount(columns, minlength=points.shape[1])
    negative = np.bincount(columns[values < 0], minlength=points.shape[1])
    starts = np.cumsum(stored) - stored
    absent = n_rows - stored

    def at_rank(rank: int) -> Floats:
        # In sorted order the absent zeros follow the negative values.
        among_stored = np.where(rank < negative, rank, rank - absent)
        is_absent = (rank >= negative) & (rank < negative + absent)
        return ordered[np.where(is_absent, -1, starts + among_stored)]

    return at_rank(skip), at_rank(n_rows - 1 - skip)


def cells_beyond(points: Matrix, low: Matrix, high: Matrix) -> Matrix:
    """Mark the stored cells that lie outside their column's ends."""
    marks = points.copy()
    values, columns = stored_cells(marks)
    values[...] = (values < low[columns]) | (values > high[columns])
    return marks


def cells_at(points: Matrix, values: Floats) -> Matrix:
    """Mark the stored cells that have their column's value, to within rounding."""
    marks = points.copy()
    cells, columns = stored_cells(marks)
    cells[...] = abs(cells - values[columns]) <= 1e-6
    return marks


def is_two_valued(points: Matrix) -> Mask:
    """Mark the columns that have at most two values, as a flag or a one-hot level does."""
    low, high = column_extremes(points, 0)
    margin = np.minimum(1e-6, (high - low) / 2)
    between = points.copy()
    cells, columns = stored_cells(between)
    cells[...] = (cells > (low + margin)[columns]) & (cells < (high - margin)[columns])
    has_between = np.asarray(between.sum(axis=0)).ravel() > 0
    if sparse.issparse(points):
        has_between |= (points.getnnz(axis=0) < points.shape[0]) & (low < 0) & (high > 0)
    return ~has_between
