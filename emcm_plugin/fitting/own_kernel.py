"""Fit a surrogate in the kernel in which the user's model learns."""

import logging
from dataclasses import replace

import numpy as np

from emcm_plugin._typing import Floats
from emcm_plugin.fitting.structure import OwnKernel
from emcm_plugin.surrogate.observations import Observations
from emcm_plugin.surrogate.points import Rows
from emcm_plugin.surrogate.process import sample_of
from emcm_plugin.surrogate.surrogate import Surrogate
from emcm_plugin.surrogate.transforms import Curve

_GRADIENT_NOISE = 1e-4  # of the prior variance, for a kernel that states none
_LEAST_EXPLAINED = 0.02  # of the prior variance: less, and a length scale has collapsed

logger = logging.getLogger(__name__)


def in_own_kernel(
    kernel: OwnKernel,
    noises: Floats | float | None,
    known: Observations,
    curve: Curve | None,
    others: Rows,
    rank: int,
) -> Surrogate | None:
    """Return the surrogate, unless the kernel is invalid, or links the labels to no `others`.

    `noises` has the variance of every label, or of each, if the model says.
    """
    others = others[sample_of(len(others), 128)]
    if noises is None:
        prior = kernel.diagonal(kernel.embed(others), len(others))
        noises = _GRADIENT_NOISE * float(np.median(prior))
    noises = np.maximum(noises, 1e-100)
    noise = float(np.median(noises))
    known = replace(known, weights=known.weights * noise / noises)
    try:
        found = Surrogate.fit(known, known.transform(curve), kernel, noise, rank)
    except np.linalg.LinAlgError:
        logger.info("The model's kernel is not used: it is not positive definite.")
        return None
    process, gaussian = found.process, found.process.at(others)
    if (gaussian.prior - gaussian.variance).sum() <= _LEAST_EXPLAINED * gaussian.prior.sum():
        logger.info("The model's kernel is not used: it links no row to another.")
        return None
    squares = process.residuals**2 / process.variances[:, None]
    is_exact = known.sides[process.basis] == 0
    return replace(found, kernel_scale=float(squares[is_exact | ~is_exact.any()].mean()) or 1.0)
