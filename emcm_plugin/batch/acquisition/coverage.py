"""Greedy facility location: bring every row close to a labelled or picked one."""

import copy
from collections.abc import Callable

import numpy as np
from sklearn.utils.extmath import row_norms

from emcm_plugin._typing import Floats, Matrix, Positions
from emcm_plugin.batch.acquisition.base import NOTHING, Gains
from emcm_plugin.batch.acquisition.integration import IntegrationPoints
from emcm_plugin.surrogate.rows import Rows
from emcm_plugin.tables.distances import dot_products, squared_distances
from emcm_plugin.tables.stacking import stack_points

_POINTS_AT_ONCE = 32  # keeps the temporary array in the processor's cache


class Covering:
    """Scores rows by their coverage of the population.

    Parameters
    ----------
    place : callable
        Gives the points of any rows.
    labelled : array or sparse matrix
        The points of the labelled rows.
    """

    def __init__(
        self, place: Callable[[Rows], Matrix], labelled: Matrix, integration: IntegrationPoints
    ) -> None:
        self.place = place
        self.labelled = labelled
        self.integration = integration
        self.points = place(integration.population.rows[integration.positions])

    def __call__(self, rows: Rows, pending: Rows) -> Gains:
        known = self.labelled
        if len(pending):
            known = stack_points([known, self.place(pending)])
        own_weights = self.integration.own_weights(rows)
        return Coverage(self.place(rows), self.points, known, own_weights, self.integration.weights)


class Coverage:
    """The fall in the points' weighted sum of gaps: their squared distances to a known row."""

    def __init__(
        self,
        candidates: Matrix,
        points: Matrix,
        known: Matrix,
        own_weights: Floats,
        weights: Floats,
    ) -> None:
        self.candidates = candidates
        self.norms = row_norms(candidates, squared=True)
        self.own_weights = own_weights
        self.weights = weights
        self.squares = squared_distances(points, candidates)
        # With nothing known, every row is as far off as any can be.
        self.gaps = np.nan_to_num(_gaps_to(known, candidates), posinf=self.squares.max())
        self.point_gaps = np.nan_to_num(_gaps_to(known, points), posinf=self.squares.max())
        self.falls = self._falls(np.arange(len(weights)))

    def logs(self) -> Floats:
        """Return the log of each gain."""
        return np.log(np.maximum(self.falls + self.own_weights * self.gaps, np.exp(NOTHING)))

    def add(self, candidate: int) -> None:
        """Take it that this candidate will be labelled."""
        products = dot_products(self.candidates, self.candidates[[candidate]])[:, 0]
        self.gaps = np.clip(self.norms + self.norms[candidate] - 2 * products, 0, self.gaps)
        # Only the points that it is nearest to change, and they are ever fewer.
        closer = np.flatnonzero(self.squares[:, candidate] < self.point_gaps)
        self.falls -= self._falls(closer)
        self.point_gaps[closer] = self.squares[closer, candidate]
        self.falls += self._falls(closer)

    def among(self, candidates: Positions) -> Gains:
        """Return an independent copy for some of the candidates."""
        part = copy.copy(self)
        for name in ("candidates", "norms", "own_weights", "gaps", "falls"):
            setattr(part, name, getattr(self, name)[candidates])
        part.squares = self.squares[:, candidates]
        part.point_gaps = self.point_gaps.copy()
        return part

    def _falls(self, points: Positions) -> Floats:
        total = np.zeros(len(self.gaps))
        for start in range(0, len(points), _POINTS_AT_ONCE):
            at = points[start : start + _POINTS_AT_ONCE]
            total += self.weights[at] @ np.maximum(self.point_gaps[at, None] - self.squares[at], 0)
        return total


def _gaps_to(known: Matrix, points: Matrix) -> Floats:
    """Return each point's squared distance to the nearest known one, or infinity."""
    gaps = np.full(points.shape[0], np.inf)
    size = max(256, 2**20 // len(gaps))
    for start in range(0, known.shape[0], size):
        gaps = np.minimum(gaps, squared_distances(points, known[start : start + size]).min(axis=1))
    return gaps
