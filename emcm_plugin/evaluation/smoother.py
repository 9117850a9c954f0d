"""The surrogate as a linear map of labels, which outputs with one kernel can share."""

from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from emcm_plugin._typing import Floats, Positions
from emcm_plugin.surrogate.kernels import DefaultKernel
from emcm_plugin.surrogate.process import Gaussian
from emcm_plugin.surrogate.rows import Rows
from emcm_plugin.surrogate.surrogate import Surrogate
from emcm_plugin.tables.distances import squared_distances


class Kriging(NamedTuple):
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
    gaussian: Gaussian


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
        self.surrogate = surrogate = surrogate.exact
        self.known = surrogate.known.positions
        self.rows = surrogate.known.rows
        self.process = surrogate.process
        self.kernel_scale = surrogate.kernel_scale
        self.leave_out = self.process.leaving_out(folds[self.known])[0]
        self.variances = surrogate.left_out(self.process, folds[self.known]).variance[:, 0]

    def kriging(self, rows: Rows, unseen: Floats) -> Kriging:
        """Return how the labels bear on any rows."""
        gaussian = self.process.at(rows)
        weights = self.process.weights(gaussian).T
        variance = self.kernel_scale * (gaussian.variance + self.process.noise)
        return Kriging(weights, self._shares(rows, weights), variance, unseen, gaussian)

    def correlated(
        self, kriging: Kriging, rows: Positions, n: int, rng: np.random.Generator
    ) -> Floats:
        """Draw `n` sets of standard normals, correlated as these rows' labels are."""
        gaussian = kriging.gaussian[rows]
        variances, axes = linalg.eigh(gaussian.covariance(gaussian))
        # The symmetric root, since the axes' signs depend on the last bits of the points.
        root = (axes * np.sqrt(np.maximum(variances, 0) + self.process.noise)) @ axes.T
        return np.asarray(rng.normal(size=(n, len(root))) @ root / np.linalg.norm(root, axis=0))

    def _shares(self, rows: Rows, weights: Floats) -> Floats:
        """Mix squared kriging weights with nearest neighbours, which keep a smooth fit local."""
        shares = weights**2 + 1e-30
        shares /= shares.sum(axis=1, keepdims=True)
        points = rows
        kernel = self.process.kernel
        if points.bits is not None or points.described or sparse.issparse(points.smooth):
            return shares  # among many columns, a few rows are everyone's neighbours
        both = [rows, self.rows]
        if isinstance(kernel, DefaultKernel):
            squares = squared_distances(*(kernel.embed(each).stretched for each in both))
        else:
            squares = squared_distances(*(each.smooth for each in both))
        last = int(np.sqrt(len(self.known)) / 2)
        is_near = squares <= np.partition(squares, last)[:, [last]] * (1 + 1e-9)
        return np.asarray((shares + is_near / is_near.sum(axis=1, keepdims=True)) / 2)
