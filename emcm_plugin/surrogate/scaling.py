"""Take the units out of dense or sparse points, unswayed by extreme values."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from emcm_plugin._typing import Matrix
from emcm_plugin.tables.encoder import column_extremes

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
