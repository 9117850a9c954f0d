"""Choose a surrogate's output transform and default kernels, by how they explain the labels."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from emcm_plugin.surrogate.censoring import sites_for
from emcm_plugin.surrogate.kernels import DefaultKernel
from emcm_plugin.surrogate.observations import Observations
from emcm_plugin.surrogate.process import Process
from emcm_plugin.surrogate.transforms import Curve, OutputTransform, candidate_curves
from emcm_plugin.surrogate.tuning import TUNING_ROWS, Hyperparameters

_DRAWS, _DRAWN_LABELS = 11, 1100  # the most kernels, and the most of those times the labels
_CENSORED_ROUNDS = 3  # a limit's site depends on the kernel, so the two are fitted in turn


class Settings(NamedTuple):
    """A curve, the most probable kernel on its scale, and a way to draw other kernels."""

    curve: Curve | None
    kernel: DefaultKernel
    draw: Callable[[np.random.Generator], list[DefaultKernel]]


def tuned(known: Observations, prior: DefaultKernel, curve: Curve | None = None) -> Settings:
    """Return the most probable settings, on the scale of any given curve."""
    some = known.sample(TUNING_ROWS)
    fits = []
    curves = [(curve, 0.0)] if curve else candidate_curves(known.typical_labels, known.sides)
    for candidate, penalty in curves:
        posterior, theta, loss = _most_probable(some, prior, known.transform(candidate))
        fits.append((loss + penalty, candidate, posterior, theta))
    _, curve, posterior, theta = min(fits, key=lambda fit: fit[0])
    theta = posterior.restarted(theta)
    # With more labels than were tuned on, the kernel is no longer flattered by its own.
    n_draws = min(_DRAWS, _DRAWN_LABELS // len(known)) * (len(known) <= TUNING_ROWS)
    return Settings(curve, posterior.kernel(theta), partial(posterior.drawn, theta, n_draws))


def _most_probable(
    known: Observations, prior: DefaultKernel, transform: OutputTransform
) -> tuple[Hyperparameters, np.ndarray, float]:
    """Tune the kernel on one scale. The loss is in the labels' unit, so scales compare."""
    # Rounded, so that the labels' unit cannot steer the optimiser through their last bits.
    transform = transform.at(known.levels)
    values = np.round(transform(known.labels) * 2**24) / 2**24
    kernel = prior
    theta = None
    for _ in range(_CENSORED_ROUNDS if known.sides.any() else 1):
        process = Process(kernel, kernel.noise)
        noises = kernel.noise / known.weights
        sites = sites_for(process, known.rows, values, known.sides, noises)
        posterior = Hyperparameters(prior, known.rows.points, sites, known.weights)
        theta, loss = posterior.most_probable(theta)
        kernel = posterior.kernel(theta)
    assert theta is not None
    slopes = transform.slope(known.labels)[known.sides == 0]
    return posterior, theta, loss - np.log(slopes).mean(axis=1).sum()
