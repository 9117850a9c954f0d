"""Integrated variance reduction (Cohn, 1996): `sum_u w(u) C(u, x)^2 / (C(x, x) + noise)`."""

import copy

import numpy as np

from emcm_plugin._typing import Floats, Positions
from emcm_plugin.batch.acquisition.base import NOTHING
from emcm_plugin.batch.acquisition.integration import IntegrationPoints
from emcm_plugin.surrogate.inference import JointNormal, LatentProcess, appended
from emcm_plugin.surrogate.rows import Rows

_PICKS_BETWEEN_SUMS = 32  # updating a sum of squares cancels digits, so it is redone this often
_ROWS_AHEAD = 16  # candidates whose covariances are worked out together


class VarianceReduction:
    """The share of the population's error that each candidate's label removes.

    A row's error is taken to fall in step with its variance. The sum runs over a sample of
    integration points, drawn by their error.

    Parameters
    ----------
    before : JointNormal
        Of the population, given the labels alone.
    """

    def __init__(
        self,
        process: LatentProcess,
        before: JointNormal,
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
        self.products: Floats = np.empty((0, len(rows)))  # (left * weights) @ cross
        self.ahead: dict[int, tuple[Floats, Floats]] = {}
        self._apply_updates()

    def logs(self) -> Floats:
        """Return the log of each gain."""
        variance = self.candidates.variance
        gains = (self.squares + self.own_weights * variance**2) / (variance + self.noise)
        return np.log(np.maximum(gains, np.exp(NOTHING)))

    def add(self, candidate: int) -> None:
        """Condition on a candidate."""
        if candidate not in self.ahead:
            self._look_ahead(candidate)
        covariance, product = self.ahead[candidate]
        deviation = np.sqrt(self.candidates.variance[candidate] + self.noise)
        earlier = self._right[:, candidate]
        column = (self.cross[:, candidate] - earlier @ self.left) / deviation
        product = (product - earlier @ self.products) / deviation
        weighted = self.weights * column
        overlap = product - (self.left @ weighted) @ self._right
        update = self.candidates.condition(candidate, covariance)
        self.squares += update * (update * (weighted @ column) - 2 * overlap)
        self.left = appended(self.left, column)
        self.products = appended(self.products, product)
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
        part.products = self.products[:, candidates].copy()
        part.ahead = {}
        return part

    @property
    def _right(self) -> Floats:
        updates = self.candidates.updates
        return updates[len(updates) - len(self.left) :]

    def _look_ahead(self, candidate: int) -> None:
        """Work out what `add` needs for a candidate, and for those with the next lower gains.

        They are likely to be picked soon, and a few take little longer than one, since the time
        goes into reading the same two matrices.
        """
        some = np.array([candidate])
        if len(self.candidates.updates) >= _PICKS_BETWEEN_SUMS:  # a short batch would not use them
            logs = self.logs()
            shortfalls = np.where(logs <= logs[candidate], logs[candidate] - logs, np.inf)
            shortfalls[list(self.ahead)] = np.inf
            some = np.union1d(some, np.argsort(shortfalls)[:_ROWS_AHEAD])
        covariances = self.candidates[some].covariance(self.candidates)
        products = (self.cross[:, some].T * self.weights) @ self.cross
        self.ahead.update(zip(some.tolist(), zip(covariances, products, strict=True), strict=True))

    def _apply_updates(self) -> None:
        self.squares = np.zeros(self.cross.shape[1])
        for start in range(0, len(self.cross), 32):  # a block that stays in the processor's cache
            at = slice(start, start + 32)
            if len(self.left):
                self.cross[at] -= self.left[:, at].T @ self._right
            self.squares += self.weights[at] @ self.cross[at] ** 2
        self.left = self.left[:0].copy()
        self.products = self.products[:0].copy()
        self.ahead = {}
