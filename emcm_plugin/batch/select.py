"""Fill a batch: each pick has the most `P(success) * gain / cost`, given the earlier ones."""

import copy

import numpy as np
from scipy import sparse

from emcm_plugin._typing import Floats, Matrix, Positions
from emcm_plugin.batch.acquisition.base import Gains
from emcm_plugin.surrogate.rows import Rows
from emcm_plugin.tables.distances import Centres
from emcm_plugin.tables.encoder import cells_at, is_two_valued

_MOST_LEVELS = 16  # a column with more values is continuous, and the kernel spreads it
_NEAR = 0.03  # in widths of a column's bulk
_NEAR_LOSS = 0.9  # the share of its gain that a near copy loses
_REACH = 4  # times `_NEAR`: farther off, the loss is under a millionth
_ROWS_AT_ONCE = 64


class NearCopies:
    """A penalty on the near copies of picks and pending rows, whose labels are all but repeats."""

    def __init__(self, points: Matrix, pending: Matrix) -> None:
        self.centres = Centres(points)
        self.log_factors: Floats = np.zeros(points.shape[0])
        for start in range(0, pending.shape[0], _ROWS_AT_ONCE):
            self._discount(pending[start : start + _ROWS_AT_ONCE])

    def logs(self) -> Floats:
        """Return what is added to the log of each gain."""
        return self.log_factors

    def add(self, candidate: int) -> None:
        """Take it that this candidate will be labelled."""
        self._discount(self.centres.points[[candidate]])

    def among(self, candidates: Positions) -> Gains:
        """Return an independent copy for some of the candidates."""
        part = copy.copy(self)
        part.centres = Centres(self.centres.points[candidates])
        part.log_factors = self.log_factors[candidates]
        return part

    def _discount(self, picks: Matrix) -> None:
        squares = self.centres.squared_distances(picks)
        is_near = squares < (_REACH * _NEAR) ** 2
        logs = np.log1p(-_NEAR_LOSS * np.exp(-squares[is_near] / _NEAR**2))
        np.add.at(self.log_factors, np.nonzero(is_near)[1], logs)


class Imbalance:
    """A penalty of one in the log gain, for each row too many at one of a candidate's levels."""

    def __init__(self, rows: Rows, known: Matrix, population: Rows) -> None:
        self.levels, taken, everyone = _levels([rows.smooth, known, population.smooth])
        self.shares = population.mass @ everyone
        counts = np.asarray(taken.sum(axis=0)).ravel()
        self.surplus = counts + 0.5 - (known.shape[0] + 1) * self.shares

    def logs(self) -> Floats:
        """Return what is added to the log of each gain."""
        excess = self.levels @ self.surplus
        return np.asarray(excess.min() - excess)

    def add(self, candidate: int) -> None:
        """Take it that this candidate will be labelled."""
        own = np.asarray(self.levels[[candidate]].sum(axis=0)).ravel()
        self.surplus = self.surplus + own - self.shares

    def among(self, candidates: Positions) -> Gains:
        """Return an independent copy for some of the candidates."""
        part = copy.copy(self)
        part.levels = self.levels[candidates]
        return part


def _levels(parts: list[Matrix]) -> list[Matrix]:
    """Return each part with a 0/1 column for every level of the factors that the last one has."""
    if sparse.issparse(parts[0]):  # wide, and so one-hot already where it has factors
        factors = np.flatnonzero(is_two_valued(parts[-1]))
        return [sparse.csr_matrix(part[:, factors] != 0, dtype=float) for part in parts]
    columns = []
    values = []
    for column, cells in enumerate(np.sort(parts[-1], axis=0).T):
        found = cells[np.append(True, np.diff(cells) > 1e-6)]
        if len(found) <= min(_MOST_LEVELS, len(cells) / 2):
            # One of two levels says it all, and a text factor's other levels have their columns.
            levels = found[1:] if len(found) == 2 else found
            columns += [column] * len(levels)
            values += list(levels)
    return [cells_at(part[:, columns], np.array(values)) for part in parts]
