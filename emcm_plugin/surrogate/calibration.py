"""Fit the posterior's centre, scale and tails to the labels that were left out."""

from typing import NamedTuple

import numpy as np
from scipy import special

from emcm_plugin._typing import Floats, Positions, Sides
from emcm_plugin.surrogate import student
from emcm_plugin.surrogate.inference import LatentProcess, expected_values
from emcm_plugin.tables.ranking import sample_of

_DEGREES = (3, 4, 6, 10, 20, 40)
_LOG_SCALES = np.arange(-240, 61) * 0.04
_SCALE_SPREAD = 0.5  # of the prior on the scale's log, which counts while labels are few
_LEAST_SLOPE = 0.1  # keeps the rows' order
_JUDGED_LABELS = 512  # bounds the time
LEAST_AT_A_LEVEL = 4  # labels, before a context's offset and scale are known well enough
_LEAST_FOR_A_SLOPE = 10  # with fewer, leaving a label out moves its level's offset against it


class Marginals(NamedTuple):
    """Some rows' means and variances."""

    mean: Floats
    variance: Floats

    def blended(self, guesses: Floats, weight: float) -> "Marginals":
        """Return the moments of a mixture in which another model's guesses have this weight."""
        gaps = guesses - self.mean
        return Marginals(self.mean + weight * gaps, self.variance + weight * (1 - weight) * gaps**2)


class Calibration(NamedTuple):
    """Corrections fitted to leave-one-out residuals. The defaults change nothing.

    Attributes
    ----------
    stacking_weight : float
        That of another model's guesses in the mean, from 0 to 1.
    variance_scale : float
        What the variances are multiplied by.
    degrees : int
        Of freedom, for the tails.
    left_out : Marginals or None
        For each label in the process's basis, before `variance_scale`, noise included.
    misses : array or None
        How far each such label was missed, over the mean miss.
    slope : float
        What the means are multiplied by. In pure noise, none of their pattern comes true.
    """

    stacking_weight: float = 0.0
    variance_scale: float = 1.0
    degrees: int = _DEGREES[-1]
    left_out: Marginals | None = None
    misses: Floats | None = None
    slope: float = 1.0

    def for_groups(self, n_groups: int) -> "Calibration":
        """Allow for the labels being only so many independent draws.

        The variance grows as Akaike's final prediction error does, for the weight and the slope.
        """
        factor = (n_groups + 2) / max(n_groups - 2, 1)
        degrees = max(d for d in _DEGREES if d <= max(min(self.degrees, n_groups - 1), _DEGREES[0]))
        return self._replace(variance_scale=self.variance_scale * factor, degrees=degrees)


def pooled(members: list[Marginals], values: Floats, sides: Sides) -> Marginals:
    """Average several kernels' left-out predictions, as if no label had helped to draw them.

    A kernel counts for less where it foretold the label (Gelfand, Dey and Chang, 1992).
    """
    means, variances = np.array(members).swapaxes(0, 1)
    weights = special.softmax(normal_misfits(Marginals(means, variances), values, sides), axis=0)
    mean = (weights * means).sum(axis=0)
    return Marginals(mean, (weights * (variances + (means - mean) ** 2)).sum(axis=0))


def normal_misfits(left_out: Marginals, values: Floats, sides: Sides) -> Floats:
    """Return each label's negative log density or, for a limit, its negative log chance."""
    errors = (values - left_out.mean) / np.sqrt(left_out.variance)
    exact = (errors**2 + np.log(left_out.variance)) / 2
    return np.where(sides, -special.log_ndtr(-sides * errors), exact)


def stacking_weight(left_out: Marginals, values: Floats, guesses: Floats) -> tuple[float, float]:
    """Return the weight of held-out guesses in the blend that best fits, and its standard error."""
    gaps = guesses - left_out.mean
    errors = values - left_out.mean
    precision = float(np.sum(gaps**2 / left_out.variance)) or 1.0
    weight = float(np.sum(gaps * errors / left_out.variance)) / precision
    scatter = np.mean((errors - weight * gaps) ** 2 / left_out.variance)
    return weight, float(np.sqrt(scatter / precision))


def fit_calibration(
    latent: LatentProcess,
    left_out: Marginals,
    values: Floats,
    sides: Sides,
    guesses: Floats | None,
    in_context: Positions | None = None,
) -> Calibration:
    """Return the likeliest calibration, given any other model's held-out guesses.

    Other contexts may be easier to foretell, or pure noise, so only the labels `in_context` count
    once there are enough.
    """
    weight = 0.0
    likely = expected_values(*left_out, values, sides)
    if guesses is not None:
        weight, error = stacking_weight(left_out, likely, guesses)
        # Subtract one standard error from the weight.
        weight = float(np.clip(round(weight - error, 6), 0, 1))
        left_out = left_out.blended(guesses, weight)
    judged: Positions = np.arange(len(values))
    if in_context is not None and len(in_context) >= LEAST_AT_A_LEVEL:
        judged = in_context
    slope = 1.0
    if in_context is None or len(in_context) >= _LEAST_FOR_A_SLOPE:
        slope = _slope(Marginals(left_out.mean[judged], left_out.variance[judged]), likely[judged])
    left_out = left_out._replace(mean=slope * left_out.mean)
    deviations = np.sqrt(left_out.variance)
    some = judged[sample_of(len(judged), _JUDGED_LABELS)]
    misses = abs(likely - left_out.mean) / deviations
    typical = misses[sides == 0].mean() if misses[sides == 0].any() else 1.0
    # A limit that was foreseen says nothing of how rough its surroundings are.
    misses = np.maximum(misses / typical, sides != 0)
    errors = ((values - left_out.mean) / deviations)[some]
    errors /= np.sqrt(widening(latent.nearby_left_out(some, misses)))
    scale, degrees = _scale_and_tails(errors, sides[some])
    return Calibration(weight, scale**2, degrees, left_out, misses, slope)


def widening(nearby_misses: Floats) -> Floats:
    """Return a factor on the variance. A few neighbours can widen it, but not narrow it."""
    return np.maximum(nearby_misses, 1)


def _slope(left_out: Marginals, values: Floats) -> float:
    """Return how much of a predicted departure from the labels' mean comes true, up to all."""
    scale = np.mean((values - left_out.mean) ** 2 / left_out.variance) + 1e-100
    pull = left_out.mean / left_out.variance / scale
    slope = (pull @ values + 1) / (pull @ left_out.mean + 1)  # its prior is normal, 1 +/- 1
    return float(np.clip(np.round(slope, 6), _LEAST_SLOPE, 1))


def _scale_and_tails(errors: Floats, sides: Sides) -> tuple[float, int]:
    """Fit a t distribution to standardised errors."""
    scaled = errors / np.exp(_LOG_SCALES)[:, None]
    is_exact = sides == 0
    prior = -((_LOG_SCALES / _SCALE_SPREAD) ** 2) / 2 - is_exact.sum() * _LOG_SCALES
    # A scale that few labels set is itself in doubt, which fattens the tails.
    choices = [d for d in _DEGREES if d < max(is_exact.sum(), _DEGREES[0] + 1)]
    logs = [
        prior
        + student.log_density(scaled[:, is_exact], degrees).sum(axis=1)
        + student.log_below((-sides * scaled)[:, ~is_exact], degrees).sum(axis=1)
        for degrees in choices
    ]
    choice, scale = divmod(int(np.argmax(logs)), len(_LOG_SCALES))
    return float(np.exp(_LOG_SCALES[scale])), choices[choice]
