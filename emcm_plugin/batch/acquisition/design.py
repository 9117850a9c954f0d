"""A space-filling design, for when the labels say nothing yet."""

import copy

import numpy as np
from scipy import sparse

from emcm_plugin._typing import Floats, Matrix, Positions
from emcm_plugin.batch.acquisition.base import NOTHING, Acquisition, Gains
from emcm_plugin.batch.acquisition.variance import IntegrationPoints, VarianceReduction
from emcm_plugin.batch.error_model import ROUGH_MEMBERS, ErrorModel
from emcm_plugin.surrogate.inference import LatentProcess
from emcm_plugin.surrogate.kernels import DefaultKernel
from emcm_plugin.surrogate.rows import Rows
from emcm_plugin.tables.distances import Centres, squared_distances
from emcm_plugin.tables.encoder import column_extremes
from emcm_plugin.tables.stacking import stack_points

_POINTS_AT_ONCE = 32  # keeps the temporary array in the processor's cache


class Design(Acquisition):
    """Coverage, or variance reduction among fingerprints, weighted by any members' errors.

    Parameters
    ----------
    prior, labelled : DefaultKernel and Rows
    reason : str
        Why the labels say nothing, for the log.
    errors : ErrorModel or None
        Of a committee that the user gave.
    """

    def __init__(
        self,
        prior: DefaultKernel,
        labelled: Rows,
        reason: str,
        errors: ErrorModel | None = None,
        is_balanced: bool = True,
    ) -> None:
        self.prior = prior
        self.labelled = labelled
        self.reason = reason
        self.errors = errors
        self.is_balanced = is_balanced
        if errors is not None:
            self.needs = frozenset(["guesses"])
            self.width = ROUGH_MEMBERS * len(errors.outputs.weights)

    def start(self, rows: Rows, pending: Rows, population: Rows) -> Gains:
        """Return how much closer each row brings the population to a known row."""
        weights = None
        if self.errors is not None:
            weights = self.errors.squared_errors(population).sum(axis=1)
            weights[population.is_far] = np.median(weights)
        if self.prior.has_fingerprints:
            latent = LatentProcess(self.prior, self.prior.noise).condition(self.labelled)
            before = latent.at(population)
            points = IntegrationPoints(population, before.variance if weights is None else weights)
            return VarianceReduction(latent, before, points, rows, pending, np.zeros(len(rows)))

        points = IntegrationPoints(
            population, np.ones(len(population)) if weights is None else weights
        )
        # Scaled by its range, a column that separates clusters outweighs one of noise.
        low, high = column_extremes(population.smooth[~population.is_far], 0)
        scales = sparse.diags(1 / np.where(high > low, high - low, 1))
        return Coverage(
            rows.smooth @ scales,
            population.smooth[points.positions] @ scales,
            stack_points([self.labelled.smooth, pending.smooth]) @ scales,
            points.own_weights(rows),
            points.weights,
        )

    def rough_gains(self, rows: Rows) -> Floats:
        """Return the members' spread. Without them, a uniform sample of the pool will do."""
        return self.errors.rough_gains(rows) if self.errors else np.zeros(len(rows))

    def __str__(self) -> str:
        text = f"a space-filling design, since {self.reason}"
        if self.prior.has_fingerprints:
            text += f" (kernel: {self.prior.name})"
        return f"{text}; balanced in every factor" if self.is_balanced else text


class Coverage:
    """Greedy facility location: the fall in the points' weighted squared gaps to a known row.

    Parameters
    ----------
    candidates, points, known : arrays or sparse matrices with the same columns
    own_weights, weights : array of shape (n_candidates,) and (n_points,)
    """

    def __init__(
        self,
        candidates: Matrix,
        points: Matrix,
        known: Matrix,
        own_weights: Floats,
        weights: Floats,
    ) -> None:
        self.candidates = Centres(candidates)
        self.own_weights = own_weights
        self.weights = weights
        self.squares = self.candidates.squared_distances(points)
        # With nothing known, every row is as far off as any can be.
        self.gaps = np.nan_to_num(_gaps_to(known, candidates), posinf=self.squares.max())
        self.point_gaps = np.nan_to_num(_gaps_to(known, points), posinf=self.squares.max())
        self.falls = self._falls(np.arange(len(weights)))

    def logs(self) -> Floats:
        """Return the log of each gain."""
        return np.log(np.maximum(self.falls + self.own_weights * self.gaps, np.exp(NOTHING)))

    def add(self, candidate: int) -> None:
        """Take it that this candidate will be labelled."""
        to_pick = self.candidates.squared_distances(self.candidates.points[[candidate]])[0]
        self.gaps = np.minimum(self.gaps, to_pick)
        # Only the points that it is nearest to change, and they are ever fewer.
        closer = np.flatnonzero(self.squares[:, candidate] < self.point_gaps)
        self.falls -= self._falls(closer)
        self.point_gaps[closer] = self.squares[closer, candidate]
        self.falls += self._falls(closer)

    def among(self, candidates: Positions) -> Gains:
        """Return an independent copy for some of the candidates."""
        part = copy.copy(self)
        part.candidates = Centres(self.candidates.points[candidates])
        for name in ("own_weights", "gaps", "falls"):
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
