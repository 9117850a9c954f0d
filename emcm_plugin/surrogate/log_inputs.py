"""Logarithmic scales for inputs that have a long tail, such as a dose or an age."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from emcm_plugin._typing import Floats, Matrix, Positions

_LEAST_SKEW = 1.0  # a round number. The labels then decide, so it only saves time.
_LEAST_VALUES = 4
# A scale is linear below its knee, and logarithmic above. Knees are in widths of a column's bulk.
_FIRST_KNEE = 0.1
OTHER_KNEES = (0.001, 0.01, 100.0)  # the last is the plain scale


class LogScales(NamedTuple):
    """For some columns, `factor * arcsinh((x - origin) / knee)`: a logarithm that takes a zero."""

    columns: Positions
    origins: Floats
    knees: Floats
    factors: Floats

    @classmethod
    def for_long_tails(cls, smooth: Matrix) -> "LogScales | None":
        """Return a gentle logarithm of each skewed column, if there is any."""
        if sparse.issparse(smooth) or len(smooth) < _LEAST_VALUES:
            return None
        n_values = (np.diff(np.sort(smooth, axis=0), axis=0) > 1e-6).sum(axis=0) + 1
        columns = np.flatnonzero(n_values >= _LEAST_VALUES)
        columns = columns[_skew(smooth[:, columns]) > _LEAST_SKEW]
        if not len(columns):
            return None
        return cls._fit(smooth, columns, np.full(len(columns), _FIRST_KNEE))

    def with_knee(self, smooth: Floats, position: int, knee: float) -> "LogScales":
        """Return these scales, with another knee for the column at one position among them."""
        knees = self.knees.copy()
        knees[position] = knee
        return self._fit(smooth, self.columns, knees)

    def apply(self, smooth: Floats) -> Floats:
        """Return a copy of the points on these scales."""
        smooth = smooth.copy()
        gaps = smooth[:, self.columns] - self.origins
        smooth[:, self.columns] = self.factors * np.arcsinh(gaps / self.knees)
        return smooth

    @classmethod
    def _fit(cls, smooth: Floats, columns: Positions, knees: Floats) -> "LogScales":
        """Return the scales that start at each column's lowest value, and keep its variance."""
        cells = smooth[:, columns]
        origins = cells.min(axis=0)
        gaps = cells - origins
        # A sharper knee would only set the lowest value apart from all the others.
        knees = np.maximum(knees, gaps.min(axis=0, where=gaps > 1e-6, initial=np.inf) / 2)
        factors = cells.std(axis=0) / np.arcsinh(gaps / knees).std(axis=0)
        return cls(columns, origins, knees, factors)


def _skew(cells: Floats) -> Floats:
    return np.asarray((((cells - cells.mean(axis=0)) / cells.std(axis=0)) ** 3).mean(axis=0))
