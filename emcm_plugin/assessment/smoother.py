"""The surrogate as a linear map of labels, which outputs with one kernel can share."""

from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from emcm_plugin.aliases import Floats, Positions
from emcm_plugin.selection.distances import squared_distances
from emcm_plugin.surrogate.kernels import DefaultKernel
from emcm_plugin.surrogate.process import Posterior
from emcm_plugin.surrogate.rows import Rows
from emcm_plugin.surrogate.surrogate import Surrogate


class Reach(NamedTuple):
    """How the labels bear on some rows.

    Attributes
    ----------
    weights, shares : array of shape (n_rows, n_known)
        Each label's weight in a row's mean, and how much the two resemble each other.
    variance : array
        Of each row's label, noise included.
    unseen : array
        The further variance of a row with a level or a blank that no label has.
    """

    weights: Floats
    shares: Floats
    variance: Floats
    unseen: Floats
    posterior: Posterior


class Smoother:
    """A surrogate, conditioned exactly on up to its rank of labels.

    Attributes
    ----------
    known : array of int
        Those labels' positions among all labelled rows.
    leave_out, variances : array of shape (n_known, n_known) and (n_known,)
        The map from labels to their residuals when their fold is left out, and their variances.
    """

    def __init__(self, surrogate: Surrogate, folds: Positions) -> None:
        process, basis = surrogate.process, surrogate.process.basis
        self.known, self.rows = surrogate.outputs.measured[basis], surrogate.rows[basis]
        if len(basis) < len(surrogate.labels):
            labels = surrogate.warp(surrogate.labels[basis])
            process = process.unfitted.fit(self.rows, labels, process.noises[basis], len(basis))
        self.process, self.amplitude = process, surrogate.amplitude
        self.leave_out, self.variances = process.precision, np.empty(len(basis))
        for fold in np.unique(folds[self.known]):
            rows = np.flatnonzero(folds[self.known] == fold)
            covariance = linalg.pinvh(self.leave_out[np.ix_(rows, rows)], rtol=1e-14)
            self.leave_out[rows] = covariance @ self.leave_out[rows]
            self.variances[rows] = self.amplitude * covariance.diagonal()

    def reach(self, rows: Rows, unseen: Floats) -> Reach:
        """Return how the labels bear on any rows."""
        posterior = self.process.posterior(rows)
        weights = self.process.weights(posterior).T
        variance = self.amplitude * (posterior.variance + self.process.noise)
        return Reach(weights, self._shares(rows, weights), variance, unseen, posterior)

    def correlated(self, reach: Reach, rows: Positions, n: int, rng: np.random.Generator) -> Floats:
        """Draw `n` sets of standard normals, correlated as these rows' labels are."""
        posterior = reach.posterior[rows]
        variances, axes = linalg.eigh(posterior.covariance(posterior))
        # The symmetric root, since the axes' signs depend on the last bits of the points.
        root = (axes * np.sqrt(np.maximum(variances, 0) + self.process.noise)) @ axes.T
        return np.asarray(rng.normal(size=(n, len(root))) @ root / np.linalg.norm(root, axis=0))

    def _shares(self, rows: Rows, weights: Floats) -> Floats:
        """Mix squared kriging weights with nearest neighbours, which keep a smooth fit local."""
        shares = weights**2 + 1e-30
        shares /= shares.sum(axis=1, keepdims=True)
        points, kernel = rows.points, self.process.kernel
        if points.bits is not None or sparse.issparse(points.smooth):
            return shares  # among many columns, a few rows are everyone's neighbours
        stretch = kernel.stretch if isinstance(kernel, DefaultKernel) else 1
        squares = squared_distances(points.smooth * stretch, self.rows.points.smooth * stretch)
        last = int(np.sqrt(len(self.known)) / 2)
        is_near = squares <= np.partition(squares, last)[:, [last]] * (1 + 1e-9)
        return np.asarray((shares + is_near / is_near.sum(axis=1, keepdims=True)) / 2)
