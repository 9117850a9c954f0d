"""Fit a surrogate in the kernel, and on the scale, in which the user's model learns."""

import logging
from dataclasses import replace

import numpy as np

from emcm_plugin._typing import Floats
from emcm_plugin._warnings import quietly
from emcm_plugin.batch.structure import OwnKernel
from emcm_plugin.models.model import Model
from emcm_plugin.surrogate.observations import Observations
from emcm_plugin.surrogate.points import Rows
from emcm_plugin.surrogate.process import sample_of
from emcm_plugin.surrogate.surrogate import Surrogate
from emcm_plugin.surrogate.transforms import Curve

_GRADIENT_NOISE = 1e-4  # of the prior variance, for a kernel that states none
_LEAST_EXPLAINED = 0.02  # of the prior variance: less, and a length scale has collapsed

logger = logging.getLogger(__name__)

_KNOTS = np.linspace(-2, 3, 1001)  # in ranges of the transformed labels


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
    process = found.process
    gaussian = found.process.at(others)
    if (gaussian.prior - gaussian.variance).sum() <= _LEAST_EXPLAINED * gaussian.prior.sum():
        logger.info("The model's kernel is not used: it links no row to another.")
        return None
    squares = process.residuals**2 / process.variances[:, None]
    is_exact = known.sides[process.basis] == 0
    return replace(found, kernel_scale=float(squares[is_exact | ~is_exact.any()].mean()) or 1.0)


def target_curve(model: Model, labels: Floats, column: int) -> Curve | None:
    """Tabulate its map for one column of all the labels, unless it is straight or mixes columns.

    The map itself may refuse some values.
    """
    if not model.target_transformers:
        return None
    inner = np.where(np.isnan(labels), np.nanmedian(labels, axis=0), labels)
    own = inner[:, column]
    try:
        with quietly():
            for transformer in model.target_transformers[::-1]:
                inner = np.asarray(transformer.transform(inner), float).reshape(len(own), -1)
            seen = inner[:, column]
            grid = np.tile(np.median(inner, axis=0), (len(_KNOTS), 1))
            grid[:, column] = seen.min() + _KNOTS * np.ptp(seen)
            outer = model.in_label_units(grid)[:, column]
    except Exception:  # the user's function may fail in any way
        return None
    if not (np.ptp(own) and np.ptp(seen)) or abs(np.corrcoef(own, seen)[0, 1]) > 1 - 1e-9:
        return None
    sign = np.sign(seen[own.argmax()] - seen[own.argmin()])
    outer = outer[:: int(sign)]
    values = sign * grid[:: int(sign), column]
    # Only the stretch around the labels on which the map keeps rising, as a root's does.
    runs = np.cumsum(~(np.diff(outer, prepend=-np.inf) > 0) | ~np.isfinite(outer))
    kept = (runs == runs[np.searchsorted(values, np.median(sign * seen))]) & np.isfinite(outer)
    found = Curve(outer[kept], values[kept], "the scale of the model's target transformer")
    is_right = kept.sum() > 2 and abs(found(own) - sign * seen).max() < 0.05 * np.ptp(seen)
    return found if is_right else None
