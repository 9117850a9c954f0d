"""Integrated variance reduction (Cohn, 1996): `sum_u w(u) C(u, x)^2 / (C(x, x) + noise)`."""

import copy
from dataclasses import replace

import numpy as np
from scipy import linalg

from emcm_plugin._typing import Floats, Positions
from emcm_plugin.batch.acquisition.base import NOTHING, Acquisition, Gains
from emcm_plugin.surrogate.gaussian_process import GaussianProcess
from emcm_plugin.surrogate.inference import JointNormal, LatentProcess, appended
from emcm_plugin.surrogate.posterior import Posterior
from emcm_plugin.surrogate.rows import Rows
from emcm_plugin.tables.ranking import drawn_by_weight, sample_of

INTEGRATION_POINTS = 512  # 16 MB of float64 against a shortlist of 4,096
_CELL_ROWS = 256  # the most; half as many err 0.4% more, in the same time
_LANDMARKS = 32  # rows by whose kernel values the cells are formed
_PICKS_BETWEEN_SUMS = 32  # updating a sum of squares cancels digits, so it is redone this often
# In deviations of the labels: how far from the threshold a candidate still counts as beside it.
# A sure surrogate would learn as much from remote rows, which holds only if its kernel is right.
_BESIDE = 0.3


def variance_reduction(
    latent: LatentProcess,
    before: JointNormal,
    population: Rows,
    errors: Floats,
    rows: Rows,
    pending: Rows,
    is_local: bool,
    log_factors: Floats,
) -> Gains:
    """Return the share of the population's error that each candidate's label removes.

    A row's error is taken to fall in step with its variance.

    Parameters
    ----------
    before, errors : JointNormal, and array of shape (n_population,)
        The population's distribution given the labels alone, and its rows' errors.
    rows, pending : Rows
        The candidates, and rows that will be labelled in any case.
    is_local : bool
        Whether the batch is so large that a pick need only change the gains around it.
    log_factors : array of shape (n_rows,)
        What is added to the log of each candidate's gain.
    """
    if is_local:
        return LocalReduction(latent, before, population, errors, rows, pending, log_factors)
    points = IntegrationPoints(population, errors)
    return VarianceReduction(latent, before, points, rows, pending, log_factors)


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
    """The gains of a small batch. The sum runs over a sample of the population."""

    def __init__(
        self,
        process: LatentProcess,
        before: JointNormal,
        integration: IntegrationPoints,
        rows: Rows,
        pending: Rows,
        log_factors: Floats,
    ) -> None:
        self.log_factors = log_factors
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
        self._apply_updates()

    def logs(self) -> Floats:
        """Return the log of each gain."""
        variance = self.candidates.variance
        gains = (self.squares + self.own_weights * variance**2) / (variance + self.noise)
        return np.asarray(np.log(np.maximum(gains, np.exp(NOTHING))) + self.log_factors)

    def add(self, candidate: int) -> None:
        """Condition on a candidate."""
        product = (self.cross[:, candidate] * self.weights) @ self.cross
        deviation = np.sqrt(self.candidates.variance[candidate] + self.noise)
        earlier = self._right[:, candidate]
        column = (self.cross[:, candidate] - earlier @ self.left) / deviation
        product = (product - earlier @ self.products) / deviation
        weighted = self.weights * column
        overlap = product - (self.left @ weighted) @ self._right
        update = self.candidates.condition(candidate)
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
        self.products = self.products[:0].copy()


class LocalReduction:
    """The gains of a large batch, as in a partially independent conditional (Snelson, 2007).

    The rows are split into cells of similar ones, and the covariance between cells is left out. The
    sum then runs over every row of a candidate's cell, and a pick changes no other cell.
    """

    def __init__(
        self,
        latent: LatentProcess,
        before: JointNormal,
        population: Rows,
        errors: Floats,
        rows: Rows,
        pending: Rows,
        log_factors: Floats,
    ) -> None:
        # The cells hold the population, and then any candidates that are not in it.
        self.places = population.find(rows)
        outside = np.flatnonzero(self.places < 0)
        self.places[outside] = len(population) + np.arange(len(outside))
        joint = before
        if len(outside) or len(pending):
            everyone = replace(population, is_far=None, mass=None, own_mass=None)
            joint = latent.condition(pending).at(everyone.followed_by(rows[outside]))
        errors = errors / (population.mass @ errors or 1)
        errors /= before.variance + 1e-12 * before.prior + 1e-300
        self.weights = np.pad(population.mass * errors, (0, len(outside)))
        # A row stands for many others, but for itself only once.
        self.own_weights = np.pad(population.own_mass * errors, (0, len(outside))) - self.weights
        self.noise = latent.noise
        self.log_factors = log_factors

        self.cells = _cells(joint)
        self.covariances = []
        self.cell_of = np.empty(len(self.weights), dtype=np.intp)
        self.all_logs = np.empty(len(self.weights))
        for cell, members in enumerate(self.cells):
            part = joint[members]
            self.covariances.append(part.covariance(part))
            self.cell_of[members] = cell
            self._score(cell)

    def logs(self) -> Floats:
        """Return the log of each gain."""
        return np.asarray(self.all_logs[self.places] + self.log_factors)

    def add(self, candidate: int) -> None:
        """Condition a candidate's cell on it."""
        place = self.places[candidate]
        cell = self.cell_of[place]
        covariance = self.covariances[cell]
        row = self.cells[cell].searchsorted(place)
        update = covariance[row] / np.sqrt(max(covariance[row, row], 0) + self.noise)
        # A new array, since copies of these gains share the old one.
        self.covariances[cell] = linalg.blas.dger(-1, update, update, a=covariance.T).T
        self._score(cell)

    def among(self, candidates: Positions) -> "LocalReduction":
        """Return an independent copy for some of the candidates."""
        part = copy.copy(self)
        part.places = self.places[candidates]
        part.log_factors = self.log_factors[candidates]
        part.covariances = self.covariances.copy()
        part.all_logs = self.all_logs.copy()
        return part

    def _score(self, cell: int) -> None:
        members = self.cells[cell]
        covariance = self.covariances[cell]
        variance = np.maximum(covariance.diagonal(), 0)
        squares = self.weights[members] @ covariance**2 + self.own_weights[members] * variance**2
        self.all_logs[members] = np.log(
            np.maximum(squares / (variance + self.noise), np.exp(NOTHING))
        )


def _cells(joint: JointNormal) -> list[Positions]:
    """Halve some rows again and again, along the first principal axis of their kernel values."""
    n_rows = len(joint.prior)
    landmarks = joint[sample_of(n_rows, _LANDMARKS)]
    values = joint.kernel.between(landmarks.embedded, joint.embedded).T
    cells: list[Positions] = []
    waiting = [np.arange(n_rows)]
    while waiting:
        members = waiting.pop()
        if len(members) <= _CELL_ROWS:
            cells.append(np.sort(members))
            continue
        centred = values[members] - values[members].mean(axis=0)
        axis = np.linalg.eigh(centred.T @ centred)[1][:, -1]
        order = np.argsort(centred @ axis, kind="stable")
        waiting += np.array_split(members[order], 2)
    return cells


class Threshold(Acquisition):
    """The fall in the share of the population that is on the wrong side of a value."""

    def __init__(self, process: GaussianProcess, value: float, is_local: bool) -> None:
        self.is_local = is_local
        self.process = process
        self.value = value
        self.needs = process.needs
        self.width = len(process.latent.basis)

    def start(self, rows: Rows, pending: Rows, population: Rows) -> Gains:
        """Return the variance that each row removes where the side is in doubt."""
        posterior = self.process.posterior(population)
        logs = self._log_doubt(posterior)
        doubts = np.exp(np.minimum(logs - logs[~population.is_far].max(), 0))
        at = population.find(rows)
        own = posterior[at] if (at >= 0).all() else self.process.posterior(rows)
        log_factors = self._log_doubt(own, _BESIDE)
        latent = self.process.latent
        return variance_reduction(
            latent, posterior.joint, population, doubts, rows, pending, self.is_local, log_factors
        )

    def rough_gains(self, rows: Rows) -> Floats:
        """Return how far each row's own side is in doubt."""
        return self._log_doubt(self.process.rough.posterior(rows))

    def _log_doubt(self, posterior: Posterior, margin: float = 0) -> Floats:
        """Return the log of a weight that falls with the deviations from the threshold."""
        lead = posterior.mean - posterior.transform(np.array([self.value]))
        return np.asarray(-(lead**2) / (posterior.variance + margin**2) / 2)

    def __str__(self) -> str:
        return "integrated variance reduction, weighted by the chance of the wrong side"
