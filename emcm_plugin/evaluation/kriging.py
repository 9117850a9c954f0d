"""How the labels of a Gaussian process bear on other rows. Outputs with one kernel share this."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from emcm_plugin._typing import Floats, Positions
from emcm_plugin.surrogate.gaussian_process import GaussianProcess
from emcm_plugin.surrogate.inference import JointNormal
from emcm_plugin.surrogate.kernels import DefaultKernel
from emcm_plugin.surrogate.posterior import correlated
from emcm_plugin.surrogate.rows import Rows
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
    joint: JointNormal


def krige(process: GaussianProcess, rows: Rows, unseen: Floats) -> Kriging:
    """Return how the labels of an exact process bear on any rows."""
    latent = process.latent
    joint = latent.at(rows)
    weights = latent.weights(joint).T
    variance = process.kernel_scale * (joint.variance + latent.noise)
    return Kriging(weights, _shares(process, rows, weights), variance, unseen, joint)


def correlated_normals(
    kriging: Kriging, rows: Positions, n: int, rng: np.random.Generator
) -> Floats:
    """Draw `n` sets of standard normals, correlated as these rows' labels are."""
    joint = kriging.joint[rows]
    covariance = joint.covariance(joint) + joint.noise * np.eye(len(rows))
    deviations = np.sqrt(covariance.diagonal())
    return np.asarray(correlated(rng.normal(size=(n, len(rows))), covariance) / deviations)


def _shares(process: GaussianProcess, rows: Rows, weights: Floats) -> Floats:
    """Mix squared kriging weights with nearest neighbours, which keep a smooth fit local."""
    shares = weights**2 + 1e-30
    shares /= shares.sum(axis=1, keepdims=True)
    kernel = process.latent.kernel
    if rows.bits is not None or rows.described or sparse.issparse(rows.smooth):
        return shares  # among many columns, a few rows are everyone's neighbours
    both = [rows, process.observed.rows]
    if isinstance(kernel, DefaultKernel):
        squares = squared_distances(*(kernel.embed(each).stretched for each in both))
    else:
        squares = squared_distances(*(each.smooth for each in both))
    last = int(np.sqrt(len(process.observed)) / 2)
    is_near = squares <= np.partition(squares, last)[:, [last]] * (1 + 1e-9)
    return np.asarray((shares + is_near / is_near.sum(axis=1, keepdims=True)) / 2)
