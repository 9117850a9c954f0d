"""Logarithmic scales for inputs that have a long tail, such as a dose or an age."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from emcm_plugin._typing import Floats, Mask, Matrix, Positions

_LEAST_SKEW = 1.0  # a round number. The labels then decide, so it only saves time.
_LEAST_VALUES = 4
_KNEES = np.geomspace(1e-3, 1, 13)  # in widths of a column's bulk


class LogScales(NamedTuple):
    """For some columns, `factor * arcsinh((x - origin) / knee)`: a logarithm that takes a zero."""

    columns: Positions
    origins: Floats
    knees: Floats
    factors: Floats

    @classmethod
    def for_long_tails(cls, smooth: Matrix) -> "LogScales | None":
        """Return the scales that make each skewed column most symmetric, and keep its variance."""
        if sparse.issparse(smooth) or len(smooth) < _LEAST_VALUES:
            return None
        n_values = (np.diff(np.sort(smooth, axis=0), axis=0) > 1e-6).sum(axis=0) + 1
        columns = np.flatnonzero(n_values >= _LEAST_VALUES)
        columns = columns[_skew(smooth[:, columns]) > _LEAST_SKEW]
        if not len(columns):
            return None
        cells = smooth[:, columns]
        origins = cells.min(axis=0)
        gaps = cells - origins
        # Ties at the lowest value would reward an ever sharper knee.
        knees = np.maximum(_KNEES[:, None], gaps.min(axis=0, where=gaps > 1e-6, initial=np.inf) / 2)
        skews = np.array([_skew(np.arcsinh(gaps / knee)) for knee in knees])
        knees = knees[abs(skews).round(6).argmin(axis=0), np.arange(len(columns))]
        factors = cells.std(axis=0) / np.arcsinh(gaps / knees).std(axis=0)
        return cls(columns, origins, knees, factors)

    def only(self, kept: Mask) -> "LogScales | None":
        """Return the scales of some of the columns."""
        if not kept.any():
            return None
        return LogScales(
            self.columns[kept], self.origins[kept], self.knees[kept], self.factors[kept]
        )

    def apply(self, smooth: Floats) -> Floats:
        """Return a copy of the points on these scales."""
        smooth = smooth.copy()
        gaps = smooth[:, self.columns] - self.origins
        smooth[:, self.columns] = self.factors * np.arcsinh(gaps / self.knees)
        return smooth


def _skew(cells: Floats) -> Floats:
    return np.asarray((((cells - cells.mean(axis=0)) / cells.std(axis=0)) ** 3).mean(axis=0))
