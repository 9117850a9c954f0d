"""A small Gaussian process that says how hard each row is to predict, whatever the user's model.

scikit-learn's holds a rows-by-rows matrix for each column while it fits, and takes no sparse rows.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize
from sklearn.utils.extmath import row_norms, safe_sparse_dot

from emcm_plugin.aliases import Floats, Matrix, Positions
from emcm_plugin.selection.distances import squared_distances

_TUNING_ROWS = 300  # bounds the time: each step of the fit costs the cube of this
MAX_LENGTHS = 64  # wider tables share one length; lengths learnt from fingerprints overfitted
_LENGTH_SPREAD = 1.2  # the prior on log lengths; 1 to 1.5 did alike on the design tables
# The logs of the signal, noise, trend and inverse length, for standardised labels and points.
_START = np.array([0, -2, -1, -0.7])
_BOUNDS = [(-5, 5), (-12, 1), (-6, 3), (-4, 3)]


class Belief(NamedTuple):
    """What the process expects of some rows' labels."""

    mean: Floats
    deviation: Floats  # noise included
    shares: Floats  # by row and labelled row: how much the one resembles the other, summing to 1


class Reference:
    """A Matern 3/2 kernel with a length for each column, plus a linear trend and noise.

    Points may be sparse only if they have more than `MAX_LENGTHS` columns.
    """

    def __init__(self, points: Matrix, labels: Floats, rng: np.random.Generator) -> None:
        self.centre, self.scale = labels.mean(), labels.std() or 1.0
        # Sparse points cannot be centred, so their products are, in `_trend`.
        self.origin = np.asarray(points.mean(axis=0)).ravel()
        self.radius = np.sqrt(self._from_origin(points).mean()) or 1.0
        self.points, targets = points, (labels - self.centre) / self.scale
        some = at_most(_TUNING_ROWS, len(labels), rng)
        self._tune(points[some], targets[some])
        self.inverse = linalg.inv(self._kernel(points, points) + self.noise * np.eye(len(labels)))
        self.dual = self.inverse @ targets

    def believe(self, points: Matrix) -> Belief:
        """Return the belief about unlabelled rows."""
        cross = self._kernel(points, self.points)
        weights = cross @ self.inverse
        reach = self._from_origin(points) / self.radius**2
        left = np.maximum(self.signal + self.slope * reach + 1 - (weights * cross).sum(axis=1), 0)
        return Belief(
            self.centre + self.scale * cross @ self.dual,
            self.scale * np.sqrt(left + self.noise),
            self._shares(points, weights),
        )

    def held_out(self, folds: Positions) -> tuple[Floats, Floats]:
        """Return each labelled row's residual and deviation when its fold is left out."""
        residuals, variances = np.empty((2, len(folds)))
        for fold in np.unique(folds):
            rows = np.flatnonzero(folds == fold)
            covariance = linalg.inv(self.inverse[np.ix_(rows, rows)])
            residuals[rows], variances[rows] = covariance @ self.dual[rows], covariance.diagonal()
        return self.scale * residuals, self.scale * np.sqrt(variances)

    def surprises(self, points: Matrix, n: int, rng: np.random.Generator) -> Floats:
        """Draw `n` times how the labels of `points` might together depart from their means."""
        cross = self._kernel(points, self.points)
        covariance = self._kernel(points, points) - cross @ self.inverse @ cross.T
        variances, axes = linalg.eigh(covariance)
        # The symmetric root, since the axes' signs depend on the last bits of the points.
        root = (axes * np.sqrt(np.maximum(variances, 0) + self.noise)) @ axes.T
        return self.scale * rng.normal(size=(n, len(root))) @ root

    def _shares(self, points: Matrix, weights: Floats) -> Floats:
        """Mix squared kriging weights with nearest neighbours, which keep a smooth fit local."""
        shares = weights**2 / (weights**2).sum(axis=1, keepdims=True)
        if points.shape[1] > MAX_LENGTHS:  # there, a few rows are everyone's neighbours
            return shares
        squares = squared_distances(points * self.stretch, self.points * self.stretch)
        last = int(np.sqrt(len(self.dual)) / 2)  # twice as many did alike on the design tables
        is_near = squares <= np.partition(squares, last)[:, [last]] * (1 + 1e-9)
        return (shares + is_near / is_near.sum(axis=1, keepdims=True)) / 2

    def _from_origin(self, points: Matrix) -> Floats:
        squares = row_norms(points, squared=True) - 2 * points @ self.origin
        return np.maximum(squares + self.origin @ self.origin, 0)

    def _kernel(self, A: Matrix, B: Matrix) -> Floats:
        stretch = self.stretch / self.radius
        smooth = _matern(squared_distances(A * stretch, B * stretch))[0]
        return self.signal * smooth + self.slope * self._trend(A, B) + 1

    def _trend(self, A: Matrix, B: Matrix) -> Floats:
        products = safe_sparse_dot(A, B.T, dense_output=True) + self.origin @ self.origin
        return (products - (A @ self.origin)[:, None] - B @ self.origin) / self.radius**2

    def _tune(self, points: Matrix, targets: Floats) -> None:
        """Set the kernel to its most probable settings."""
        n_lengths = points.shape[1] if points.shape[1] <= MAX_LENGTHS else 0
        trend, identity = self._trend(points, points), np.eye(len(targets))
        unit = (points - self.origin if n_lengths else points) / self.radius
        plain = squared_distances(unit, unit)

        def loss(logs: Floats) -> tuple[float, Floats]:
            own, (signal, noise, slope, stretch) = logs[4:], np.exp(logs[:4])
            stretched = unit * (stretch * np.exp(own)) if n_lengths else None
            squares = squared_distances(stretched, stretched) if n_lengths else plain * stretch**2
            smooth, decay = _matern(squares)
            factor = linalg.cho_factor(signal * smooth + slope * trend + 1 + noise * identity)
            inverse = linalg.cho_solve(factor, identity)
            dual = inverse @ targets
            slack = (inverse - np.outer(dual, dual)) / 2
            pull, drift = -3 * signal * slack * decay, logs[3] - _START[3]
            gradient = [
                signal * (slack * smooth).sum(),
                noise * slack.trace(),
                slope * (slack * trend).sum(),
                (pull * squares).sum() + drift,
            ]
            if stretched is not None:
                each = pull.sum(axis=1) @ stretched**2 - (pull @ stretched * stretched).sum(axis=0)
                gradient += list(2 * each + own / _LENGTH_SPREAD**2)
            misfit = targets @ dual + own @ own / _LENGTH_SPREAD**2 + drift**2
            return misfit / 2 + np.log(factor[0].diagonal()).sum(), np.array(gradient)

        logs = optimize.minimize(
            loss,
            np.append(_START, np.zeros(n_lengths)),
            jac=True,
            method="L-BFGS-B",
            bounds=_BOUNDS + [(-5, 5)] * n_lengths,
            options={"maxiter": 30, "ftol": 1e-5},
        ).x
        self.signal, self.noise, self.slope, stretch = np.exp(logs[:4])
        self.stretch = stretch * np.exp(logs[4:]) if n_lengths else stretch


def at_most(limit: int, n: int, rng: np.random.Generator) -> Positions:
    """Return all `n` positions, or a sorted sample if there are more than `limit`."""
    return np.arange(n) if n <= limit else np.sort(rng.choice(n, limit, replace=False))


def _matern(squares: Floats) -> tuple[Floats, Floats]:
    """Return the kernel at these squared distances, and its exponential factor."""
    reach = np.sqrt(3 * squares)
    decay = np.exp(-reach)
    return (1 + reach) * decay, decay
