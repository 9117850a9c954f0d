"""Turn mixed columns and missing cells into points that have distances."""

import numpy as np
import pandas as pd
from scipy import sparse

from emcm_plugin.aliases import Floats, Matrix, Table
from emcm_plugin.tables.cells import as_text
from emcm_plugin.tables.containers import is_numeric, to_floats, to_pandas
from emcm_plugin.tables.scaling import column_extremes, stored_cells
from emcm_plugin.tables.stacking import side_by_side

_MAX_DENSE_LEVELS = 256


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
        parts = [_one_hot(frame.iloc[:, at], levels) for at, levels in self.levels.items()]
        if sum(map(len, self.levels.values())) <= _MAX_DENSE_LEVELS:
            parts = [part.toarray() for part in parts]
        return side_by_side([points, *parts])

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
