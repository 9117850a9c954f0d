"""Integrated variance reduction (Cohn, 1996): `sum_u w(u) C(u, x)^2 / (C(x, x) + noise)`."""

import copy

import numpy as np

from emcm_plugin._typing import Floats, Positions
from emcm_plugin.batch.acquisition.base import NOTHING, Acquisition, Gains
from emcm_plugin.surrogate.gaussian_process import GaussianProcess
from emcm_plugin.surrogate.inference import JointNormal, LatentProcess, appended
from emcm_plugin.surrogate.posterior import Posterior
from emcm_plugin.surrogate.rows import Rows
from emcm_plugin.tables.ranking import drawn_by_weight

INTEGRATION_POINTS = 512  # 16 MB of float64 against a shortlist of 4,096
_PICKS_BETWEEN_SUMS = 32  # updating a sum of squares cancels digits, so it is redone this often
_ROWS_AHEAD = 16  # candidates whose covariances are worked out together
# In deviations of the labels: how far from the threshold a candidate still counts as beside it.
# A sure surrogate would learn as much from remote rows, which holds only if its kernel is right.
_BESIDE = 0.3


class IntegrationPoints:
    """Rows of the population, drawn by their mass times their `errors`.

    A candidate's effect is summed over these, so that no matrix is pool by pool.

    Attributes
    ----------
    positions : array of int
    weights : array
        The share of all the error that each stands for.
    """

    def __init__(self, population: Rows, errors: Floats) -> None:
        self.population = population
        errors = errors / (population.mass @ errors or 1)
        self.positions, self.weights = drawn_by_weight(population.mass * errors, INTEGRATION_POINTS)
        self._own_weights = population.own_mass * errors
        self._own_weights[self.positions] -= self.weights

    def own_weights(self, rows: Rows) -> Floats:
        """Return what the sum lacks of each row's effect on itself.

        A point stands for many rows, but for itself only once.
        """
        at = self.population.find(rows)
        return np.where(at >= 0, self._own_weights[at], 0)


class VarianceReduction:
    """The share of the population's error that each candidate's label removes.

    A row's error is taken to fall in step with its variance. The sum runs over a sample of
    integration points, drawn by their error.

    Parameters
    ----------
    before : JointNormal
        Of the population, given the labels alone.
    log_factors : array of shape (n_rows,) or None
        What is added to the log of each candidate's gain.
    """

    def __init__(
        self,
        process: LatentProcess,
        before: JointNormal,
        integration: IntegrationPoints,
        rows: Rows,
        pending: Rows,
        log_factors: Floats | None = None,
    ) -> None:
        self.log_factors = np.zeros(len(rows)) if log_factors is None else log_factors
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
            at_points = process.at(population[points])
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
        return np.asarray(np.log(np.maximum(gains, np.exp(NOTHING))) + self.log_factors)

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
        part.log_factors = self.log_factors[candidates]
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


class Threshold(Acquisition):
    """The fall in the share of the population that is on the wrong side of a value."""

    def __init__(self, process: GaussianProcess, value: float) -> None:
        self.process = process
        self.value = value
        self.needs = process.needs
        self.width = len(process.latent.basis)

    def start(self, rows: Rows, pending: Rows, population: Rows) -> Gains:
        """Return the variance that each row removes where the side is in doubt."""
        posterior = self.process.posterior(population)
        logs = self._log_doubt(posterior)
        doubts = np.exp(np.minimum(logs - logs[~population.is_far].max(), 0))
        points = IntegrationPoints(population, doubts)
        at = population.find(rows)
        own = posterior[at] if (at >= 0).all() else self.process.posterior(rows)
        log_factors = self._log_doubt(own, _BESIDE)
        latent = self.process.latent
        return VarianceReduction(latent, posterior.joint, points, rows, pending, log_factors)

    def rough_gains(self, rows: Rows) -> Floats:
        """Return how far each row's own side is in doubt."""
        return self._log_doubt(self.process.rough.posterior(rows))

    def _log_doubt(self, posterior: Posterior, margin: float = 0) -> Floats:
        """Return the log of a weight that falls with the deviations from the threshold."""
        lead = posterior.mean - posterior.transform(np.array([self.value]))
        return np.asarray(-(lead**2) / (posterior.variance + margin**2) / 2)

    def __str__(self) -> str:
        return "integrated variance reduction, weighted by the chance of the wrong side"
