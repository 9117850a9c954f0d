"""Find the default kernel's most probable hyperparameters."""

from dataclasses import replace

import numpy as np
from scipy import linalg, optimize

from emcm_plugin.aliases import Floats
from emcm_plugin.selection.distances import dot_products
from emcm_plugin.surrogate.coordinates import NARROW, Points
from emcm_plugin.surrogate.kernels import DefaultKernel, tanimoto
from emcm_plugin.surrogate.rows import Rows

TUNING_ROWS = 200  # bounds the time: each step costs the cube of this
_STEPS = 40


def prior_kernel(points: Points) -> DefaultKernel:
    """Return the kernel that is likeliest before any label."""
    has_bits, length = points.bits is not None, 0.5 * np.sqrt(points.smooth.shape[1])
    return DefaultKernel(1.0, 0.2 if has_bits else 0.05, 1 / length, has_bits)


def tuned(
    prior: DefaultKernel, points: Points, labels: Floats, weights: Floats
) -> tuple[DefaultKernel, float]:
    """Return the kernel that best explains standardised labels, and its negative log posterior.

    Every hyperparameter has a log-normal prior around that of `prior`. The columns' length scales
    also share a factor, which is all that a wide table has.
    """
    n_rows, n_outputs = labels.shape
    n_lengths = points.smooth.shape[1] if points.smooth.shape[1] <= NARROW else 0
    start = prior.embed(Rows(points))
    shared = 1.0 if points.bits is None else tanimoto(points.bits, points.bits)
    centres = np.append(
        np.log(np.array([prior.signal, prior.noise, prior.stretch])), np.zeros(n_lengths)
    )
    # Of the signal, the noise, the shared stretch, and each column's own.
    spreads = np.array([2, 2, 0.7, *[1] * n_lengths])
    plain = start.norms[:, None] + start.norms - 2 * dot_products(start.stretched, start.stretched)

    def loss(steps: Floats) -> tuple[float, Floats]:
        logs = steps * spreads
        signal, noise = np.exp(centres[:2] + logs[:2])
        if n_lengths:
            stretched = start.stretched * np.exp(logs[2] + logs[3:])
            norms = (stretched**2).sum(axis=1)
            squares = norms[:, None] + norms - 2 * stretched @ stretched.T
        else:
            squares = plain * np.exp(2 * logs[2])
        reach = np.sqrt(5 * np.maximum(squares, 0))
        decay = signal * shared * np.exp(-reach)
        falling = (1 + reach) * decay
        smooth = falling + reach * reach / 3 * decay
        covariance = smooth + 1
        covariance.flat[:: n_rows + 1] += noise / weights
        root, failed = linalg.lapack.dpotrf(covariance, lower=True)
        if failed:
            return 1e12, np.zeros(len(steps))
        inverse = linalg.lapack.dtrtri(root, lower=True)[0]
        inverse = inverse.T @ inverse
        dual = inverse @ labels
        slack = (inverse - dual @ dual.T / n_outputs) / 2
        pull = -5 / 3 * slack * falling
        gradient = [
            np.vdot(slack, smooth),
            noise * (slack.diagonal() / weights).sum(),
            np.vdot(pull, squares),
        ]
        if n_lengths:
            each = pull.sum(axis=1) @ stretched**2 - (pull @ stretched * stretched).sum(axis=0)
            gradient += list(2 * each)
        misfit = np.vdot(labels, dual) / n_outputs + steps @ steps
        return misfit / 2 + np.log(root.diagonal()).sum(), np.array(gradient) * spreads + steps

    bounds = [(-3, 4), (-6, 2), *[(-4, 4)] * (1 + n_lengths)]
    options = {"maxiter": _STEPS, "maxfun": 2 * _STEPS, "ftol": 1e-4}
    found = optimize.minimize(
        loss, np.zeros(len(centres)), jac=True, method="L-BFGS-B", bounds=bounds, options=options
    )
    # Rounded, so that the last bits of the rows cannot move a pick.
    values = np.exp(centres + np.round(found.x * spreads, 2))
    stretch = values[2] * values[3:] if n_lengths else values[2]
    return replace(prior, signal=values[0], noise=values[1], stretch=stretch), found.fun
