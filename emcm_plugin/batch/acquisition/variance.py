"""Integrated variance reduction (Cohn, 1996): `sum_u w(u) C(u, x)^2 / (C(x, x) + noise)`."""

import copy

import numpy as np

from emcm_plugin._typing import Floats, Positions
from emcm_plugin.batch.acquisition.base import NOTHING
from emcm_plugin.batch.acquisition.integration import IntegrationPoints
from emcm_plugin.surrogate.points import Rows
from emcm_plugin.surrogate.process import Gaussian, Process, appended

_PICKS_BETWEEN_SUMS = 32  # updating a sum of squares cancels digits, so it is redone this often


class VarianceReduction:
    """The share of the population's error that each candidate's label removes.

    A row's error is taken to fall in step with its variance. The sum runs over a sample of
    integration points, drawn by their error.

    Parameters
    ----------
    before : Gaussian
        Of the population, given the labels alone.
    """

    def __init__(
        self,
        process: Process,
        before: Gaussian,
        integration: IntegrationPoints,
        rows: Rows,
        pending: Rows,
    ) -> None:
        population = integration.population
        points = integration.positions
        at = population.find(rows)
        known = before.variance + 1e-12 * before.prior + 1e-300
        self.noise = process.noise
        self.weights = integration.weights / known[points]
        self.own_weights = integration.own_weights(rows) / known[at]
        if (at >= 0).all() and not len(pending):
            self.candidates = before[at]
            at_points = before[points]
        else:
            process = process.condition(pending)
            self.candidates = process.at(rows)
            at_points = process.at(population.rows[points])
        self.cross = at_points.covariance(self.candidates)
        # Each pick takes the outer product of a row of `left` and one of `right` off `cross`.
        self.left: Floats = np.empty((0, len(points)))
        self._apply_updates()

    def logs(self) -> Floats:
        """Return the log of each gain."""
        variance = self.candidates.variance
        gains = (self.squares + self.own_weights * variance**2) / (variance + self.noise)
        return np.log(np.maximum(gains, np.exp(NOTHING)))

    def add(self, candidate: int) -> None:
        """Condition on a candidate."""
        column = self.cross[:, candidate] - self._right[:, candidate] @ self.left
        column /= np.sqrt(self.candidates.variance[candidate] + self.noise)
        weighted = self.weights * column
        overlap = weighted @ self.cross - (self.left @ weighted) @ self._right
        update = self.candidates.condition(candidate)
        self.squares += update * (update * (weighted @ column) - 2 * overlap)
        self.left = appended(self.left, column)
        if len(self.left) == _PICKS_BETWEEN_SUMS:
            self._apply_updates()

    def among(self, candidates: Positions) -> "VarianceReduction":
        """Return an independent copy for some of the candidates."""
        part = copy.copy(self)
        part.candidates = self.candidates[candidates]
        part.cross = self.cross[:, candidates]
        part.own_weights = self.own_weights[candidates]
        part.squares = self.squares[candidates]
        part.left = self.left.copy()
        return part

    @property
    def _right(self) -> Floats:
        updates = self.candidates.updates
        return updates[len(updates) - len(self.left) :]

    def _apply_updates(self) -> None:
        self.squares = np.zeros(self.cross.shape[1])
        for start in range(0, len(self.cross), 32):  # a block that stays in the processor's cache
            at = slice(start, start + 32)
            if len(self.left):
                self.cross[at] -= self.left[:, at].T @ self._right
            self.squares += self.weights[at] @ self.cross[at] ** 2
        self.left = self.left[:0].copy()
