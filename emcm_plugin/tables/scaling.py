"""Take the units out of dense or sparse points, unswayed by extreme values."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from emcm_plugin._typing import Floats, Matrix

_TAIL = 0.05  # the share of a column, at either end, that lies outside its bulk
FENCE = 3.0  # in widths of the bulk; about 11 standard deviations from a normal column's mean


class Unitless(NamedTuple):
    """Points whose columns each have a bulk of width one."""

    points: Matrix
    clipped: Matrix  # the same, with cells beyond the fences moved onto them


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

    def __call__(self, points: Matrix) -> Unitless:
        """Return the points without their units."""
        if not len(self.varies):
            zeros = np.zeros((points.shape[0], 1))
            return Unitless(zeros, zeros)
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
        return Unitless(points, clipped)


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
    starts, absent = np.cumsum(stored) - stored, n_rows - stored

    def at_rank(rank: int) -> Floats:
        # In sorted order the absent zeros follow the negative values.
        among_stored = np.where(rank < negative, rank, rank - absent)
        is_absent = (rank >= negative) & (rank < negative + absent)
        return ordered[np.where(is_absent, -1, starts + among_stored)]

    return at_rank(skip), at_rank(n_rows - 1 - skip)
