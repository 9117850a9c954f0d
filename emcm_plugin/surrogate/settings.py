"""Choose the labels' scale, the inputs' scales and the kernel, by their marginal likelihood."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from emcm_plugin._typing import Floats
from emcm_plugin.surrogate.censoring import sites_for
from emcm_plugin.surrogate.kernels import DefaultKernel
from emcm_plugin.surrogate.log_inputs import OTHER_KNEES, LogScales
from emcm_plugin.surrogate.observations import Observations
from emcm_plugin.surrogate.process import Process
from emcm_plugin.surrogate.transforms import Curve, OutputTransform, candidate_curves
from emcm_plugin.surrogate.tuning import TUNING_ROWS, Hyperparameters

_MOST_DRAWS = 11
_DRAWN_LABELS = 1100  # the most kernels times labels
_CENSORED_ROUNDS = 3  # a limit's site depends on the kernel, so the two are fitted in turn
_MOST_TRIED_COLUMNS = 8  # whose knees are chosen, which bounds the time

Curves: TypeAlias = Sequence[tuple[Curve | None, float]]  # each with a penalty for its parameters


class Settings(NamedTuple):
    """A curve for the labels, and the kernel's most probable hyperparameters on its scale.

    Attributes
    ----------
    loss : float
        The negative log posterior. It is in the labels' unit, so that curves can be compared.
    """

    curve: Curve | None
    posterior: Hyperparameters
    theta: Floats
    loss: float

    @property
    def kernel(self) -> DefaultKernel:
        """The most probable kernel."""
        return self.posterior.kernel(self.theta)

    def draw(self, n_labels: int, rng: np.random.Generator) -> list[DefaultKernel]:
        """Return other likely kernels. With more labels than were tuned on, none is needed."""
        if n_labels > TUNING_ROWS:
            return []
        return self.posterior.drawn(self.theta, min(_MOST_DRAWS, _DRAWN_LABELS // n_labels), rng)


def tune(known: Observations, prior: DefaultKernel, curves: Curves | None = None) -> Settings:
    """Return the most probable settings, among some curves or else all that suit the labels."""
    sample = known.sample(TUNING_ROWS)
    if curves is None:
        curves = candidate_curves(known.typical_labels, known.sides)
    prior = replace(prior, log_scales=LogScales.for_long_tails(sample.rows.smooth))
    fits = [_most_probable(sample, prior, known.transform(curve)) for curve, _ in curves]
    losses = [fit.loss + penalty for fit, (_, penalty) in zip(fits, curves, strict=True)]
    best = fits[int(np.argmin(losses))]

    log_scales = _likeliest_log_scales(best, sample)
    if log_scales is not prior.log_scales:
        prior = replace(prior, log_scales=log_scales)
        best = _most_probable(sample, prior, known.transform(best.curve), best.theta)
    return best._replace(theta=best.posterior.restarted(best.theta))


def _most_probable(
    known: Observations,
    prior: DefaultKernel,
    transform: OutputTransform,
    theta: Floats | None = None,
) -> Settings:
    """Tune the kernel on one scale of the labels, from any given start."""
    transform = transform.at(known.levels)
    # Rounded, so that the labels' unit cannot steer the optimiser through their last bits.
    values = np.round(transform(known.labels) * 2**24) / 2**24
    kernel = prior
    for _ in range(_CENSORED_ROUNDS if known.sides.any() else 1):
        process = Process(kernel, kernel.noise)
        sites = sites_for(process, known.rows, values, known.sides, kernel.noise / known.weights)
        posterior = Hyperparameters(prior, known.rows, sites, known.weights)
        theta, loss = posterior.most_probable(theta)
        kernel = posterior.kernel(theta)
    assert theta is not None
    log_jacobian = np.log(transform.slope(known.labels)[known.sides == 0]).mean(axis=1).sum()
    return Settings(transform.curve, posterior, theta, loss - log_jacobian)


def _likeliest_log_scales(fit: Settings, known: Observations) -> LogScales | None:
    """Try other knees for each long-tailed input in turn, and keep what fits the labels best."""
    posterior = fit.posterior
    best = posterior.prior.log_scales
    if best is None:
        return None
    points = known.rows
    least_loss = posterior.negative_log_likelihood(fit.theta)
    relevance = np.asarray(fit.kernel.inverse_length_scale)[best.columns]
    positions = np.argsort(-relevance, kind="stable")[:_MOST_TRIED_COLUMNS]
    for position, knee in itertools.product(positions, OTHER_KNEES):
        scales = best.with_knee(points.smooth, position, knee)
        prior = replace(posterior.prior, log_scales=scales)
        trial = Hyperparameters(prior, points, posterior.sites, known.weights)
        loss = trial.negative_log_likelihood(fit.theta)
        if loss < least_loss - 1e-6:
            best, least_loss = scales, loss
    return best
