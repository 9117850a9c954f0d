"""Take the units out of dense or sparse points, unswayed by extreme values."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from emcm_plugin.aliases import Floats, Matrix

_TAIL = 0.05  # the share of a column, at either end, that lies outside its bulk
_FENCE = 3.0  # in widths of the bulk; about 11 standard deviations from a normal column's mean


class Unitless(NamedTuple):
    """Points whose columns each have a bulk of width one."""

    points: Matrix
    clipped: Matrix  # the same, with cells beyond the fences moved onto them
    excess: Floats  # for each row, how far it was moved


def unitless(points: Matrix) -> Unitless:
    """Scale each column by the width of its bulk. Constant columns go; sparse stays sparse."""
    n_rows = points.shape[0]
    lowest, highest = column_extremes(points, 0)
    low, high = column_extremes(points, int(_TAIL * n_rows))
    # A column that is nearly all one value has no bulk, and so no extreme cells.
    low, high = np.where(high > low, [low, high], [lowest, highest])
    varies = np.flatnonzero(high - low > 1e-12 * np.maximum(abs(low), abs(high)))
    if not len(varies):
        return Unitless(np.zeros((n_rows, 1)), np.zeros((n_rows, 1)), np.zeros(n_rows))
    points, low, width = points[:, varies], low[varies], (high - low)[varies]
    # Zeros must stay zeros, or sparse columns would fill in.
    has_zeros = np.asarray((points != 0).sum(axis=0)).ravel() < n_rows
    shift = np.where(has_zeros, 0.0, low)
    floor = np.minimum((low - shift) / width - _FENCE, 0)
    ceiling = np.maximum((low - shift) / width + 1 + _FENCE, 0)
    values, columns = stored_cells(points)
    values[...] = (values - shift[columns]) / width[columns]
    clipped = points.copy()
    stored_cells(clipped)[0][...] = np.clip(values, floor[columns], ceiling[columns])
    return Unitless(points, clipped, np.asarray(abs(points - clipped).sum(axis=1)).ravel())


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
