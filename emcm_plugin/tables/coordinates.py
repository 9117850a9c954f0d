"""Turn mixed columns and missing cells into points that have distances."""

import numpy as np
import pandas as pd
from scipy import sparse

from emcm_plugin.aliases import Floats, Matrix, Table
from emcm_plugin.tables.cells import as_text
from emcm_plugin.tables.containers import is_numeric, to_floats, to_pandas

_MAX_DENSE_LEVELS = 256
_TAIL = 0.01


class Encoder:
    """Map rows to finite float64 points, as learnt from some reference rows.

    Numbers keep their units, dates become days, and other columns are one-hot encoded. A missing
    number becomes the reference mean, and an infinite one the reference extreme on its side.
    """

    def __init__(self, reference: Table) -> None:
        self.levels: dict[int, pd.Index] = {}
        if not is_numeric(reference):
            for position, (_, column) in enumerate(to_pandas(reference).items()):
                if _as_numbers(column) is None:
                    self.levels[position] = pd.Index(np.unique(as_text(column)), dtype=object)
        self.means, self.lows, self.highs = _finite_summary(self._numbers(reference))

    def __call__(self, X: Table) -> Matrix:
        """Return one point for each row."""
        points = self._numbers(X).copy()
        values, columns = _cells(points)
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
        parts = [_one_hot(frame.iloc[:, at], levels) for at, levels in self.levels.items()]
        if sum(map(len, self.levels.values())) > _MAX_DENSE_LEVELS:
            return sparse.hstack([sparse.csr_matrix(points), *parts], format="csr")
        return np.hstack([points, *(part.toarray() for part in parts)])

    def _numbers(self, X: Table) -> Matrix:
        if is_numeric(X):
            numbers = to_floats(X)
            if sparse.issparse(numbers):
                return numbers
            if not self.levels:
                return numbers.reshape(len(numbers), -1)
        frame = to_pandas(X)
        positions = [at for at in range(frame.shape[1]) if at not in self.levels]
        numbers = np.empty((len(frame), len(positions)))
        for target, position in enumerate(positions):
            values = _as_numbers(frame.iloc[:, position])
            if values is None:
                raise ValueError(
                    f"Column {frame.columns[position]!r} mixes text and numbers. "
                    "Give it one dtype, with NaN for missing values."
                )
            numbers[:, target] = values
        return numbers


def _as_numbers(column: pd.Series) -> Floats | None:
    if column.dtype.kind in "mM":
        origin = pd.Timestamp(0, tz=column.dt.tz) if column.dtype.kind == "M" else pd.Timedelta(0)
        return to_floats((column - origin) / pd.Timedelta(days=1))
    kinds = ("integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty")
    if is_numeric(column) or pd.api.types.infer_dtype(column.dropna()) in kinds:
        return to_floats(column)
    return None


def _one_hot(column: pd.Series, levels: pd.Index) -> Matrix:
    codes = levels.get_indexer(as_text(column))
    rows = np.flatnonzero(codes >= 0)
    shape = (len(column), len(levels))
    return sparse.csr_matrix((np.ones(len(rows)), (rows, codes[rows])), shape=shape)


def _cells(points: Matrix) -> tuple[Floats, Matrix]:
    """Return a writable view of the stored values, and the column of each."""
    if sparse.issparse(points):
        return points.data, points.indices
    return points, np.broadcast_to(np.arange(points.shape[1]), points.shape)


def _finite_summary(numbers: Matrix) -> tuple[Floats, Floats, Floats]:
    """Return each column's mean, minimum and maximum over its finite cells."""
    numbers = numbers.copy()
    values, columns = _cells(numbers)
    flags = ~np.isfinite(values)
    values[flags] = 0
    counts = numbers.shape[0] - np.bincount(columns[flags], minlength=numbers.shape[1])
    means = np.asarray(numbers.sum(axis=0)).ravel() / np.maximum(counts, 1)
    values[flags] = means[columns[flags]]
    return means, *_extremes(numbers, 0)


def _extremes(points: Matrix, skip: int) -> tuple[Floats, Floats]:
    """Return each column's lowest and highest value after leaving out `skip` at either end."""
    n_rows = points.shape[0]
    if not sparse.issparse(points):
        ordered = np.partition(points, [skip, n_rows - 1 - skip], axis=0)
        return ordered[skip], ordered[n_rows - 1 - skip]
    values, columns = _cells(points)
    ordered = np.append(values[np.lexsort((values, columns))], 0.0)
    stored = np.bincount(columns, minlength=points.shape[1])
    negative = np.bincount(columns[values < 0], minlength=points.shape[1])
    starts, absent = np.cumsum(stored) - stored, n_rows - stored

    def at_rank(rank: int) -> Floats:
        # In sorted order the absent zeros follow the negative values.
        among_stored = np.where(rank < negative, rank, rank - absent)
        is_absent = (rank >= negative) & (rank < negative + absent)
        return ordered[np.where(is_absent, -1, starts + among_stored)]

    return at_rank(skip), at_rank(n_rows - 1 - skip)


def unitless(points: Matrix) -> Matrix:
    """Scale each column so that all but its most extreme 1% at either end spans one unit.

    Constant columns are dropped, and sparse points stay sparse.
    """
    lowest, highest = _extremes(points, 0)
    low, high = _extremes(points, int(_TAIL * points.shape[0]))
    span = np.where(high > low, high - low, highest - lowest)
    varies = span > 1e-12 * np.maximum(abs(low), abs(high))
    if not varies.any():
        return np.zeros((points.shape[0], 1))
    # A column that holds zeros cannot be shifted without filling them in.
    has_zeros = np.asarray((points != 0).sum(axis=0)).ravel() < points.shape[0]
    shift, span = np.where(has_zeros, 0.0, low)[varies], span[varies]
    points = points[:, np.flatnonzero(varies)]
    values, columns = _cells(points)
    values[...] = (values - shift[columns]) / span[columns]
    return points
