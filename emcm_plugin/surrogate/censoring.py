"""Learn from labels that are only limits, by expectation propagation (Minka, 2001)."""

from typing import NamedTuple

import numpy as np
from scipy import special, stats

from emcm_plugin._typing import Floats, Positions, Sides
from emcm_plugin.surrogate.process import RANK, Process
from emcm_plugin.surrogate.rows import Rows
from emcm_plugin.tables.ranking import sample_of

# Among few distinct labels, as of a rating, only a pile at one of these ends the range.
_NATURAL_LOWS = (0,)
_NATURAL_HIGHS = (0, 100)
_LEAST_OTHERS = 8
_LEAST_PILE = 3  # times as common as any value between the ends
_NEIGHBOURS = 3
_PILE_CHANCE = 0.01
_SWEEPS, _SETTLED = 30, 0.01  # the most, and the move in deviations that ends them


def limits_of(labels: Floats, low: float, high: float) -> tuple[float, float]:
    """Return the least and the most that a label can be: as declared, or where labels pile up."""
    values, counts = np.unique(labels, return_counts=True)
    if len(values) < 2:
        return low, high
    is_varied = len(values) - 2 >= _LEAST_OTHERS
    if np.isinf(low) and (is_varied or values[0] in _NATURAL_LOWS) and _is_pile(values, counts):
        low = float(values[0])
    if np.isinf(high) and (is_varied or values[-1] in _NATURAL_HIGHS):
        if _is_pile(-values[::-1], counts[::-1]):
            high = float(values[-1])
    return low, high


def _is_pile(values: Floats, counts: Positions) -> bool:
    """Tell whether the lowest of some sorted values has more ties than rounding explains."""
    if counts[0] < _LEAST_PILE * counts[1:-1].max(initial=1):
        return False
    # Rounding gives each of its steps a Poisson count, at the rate of the next few values.
    step = np.diff(values).min()
    neighbours = slice(1, 1 + _NEIGHBOURS)
    rate = counts[neighbours].sum() * step / (values[neighbours][-1] - values[0])
    return bool(stats.poisson.sf(counts[0] - 2, rate) < _PILE_CHANCE)


class Sites(NamedTuple):
    """Ordinary labels that teach a process what the limits do.

    Attributes
    ----------
    values, variances : array of shape (n_labels, n_outputs) and (n_labels,)
        The labels, and the noise that each has beyond a measurement's. Exact labels stay.
    ep_correction : float
        Expectation propagation's correction to the negative log marginal likelihood.
    """

    values: Floats
    variances: Floats
    ep_correction: float = 0.0


def sites_for(
    process: Process, rows: Rows, values: Floats, sides: Sides, noises: Floats, rank: int = RANK
) -> Sites:
    """Return the sites of labels that are on the scale of an unfitted process."""
    if not sides.any():
        return Sites(values, np.zeros(len(values)))
    some = sample_of(len(values), min(rank, RANK))
    found, fitted = _propagated(process, rows[some], values[some, 0], sides[some], noises[some])
    values, variances = values.copy(), np.zeros(len(values))
    # Past the rank, each further limit is judged by that sample alone.
    others = np.setdiff1d(np.flatnonzero(sides), some)
    for start in range(0, len(others), RANK):
        at = others[start : start + RANK]
        guess = fitted.at(rows[at])
        cavity = guess.mean[:, 0], guess.variance + noises[at]
        values[at, 0], variances[at] = _matched(*cavity, values[at, 0], sides[at])
    values[some] = found.values
    variances[some] = found.variances
    return Sites(values, variances, found.ep_correction)


def _propagated(
    process: Process, rows: Rows, limits: Floats, sides: Sides, noises: Floats
) -> tuple[Sites, Process]:
    at = np.flatnonzero(sides)
    last = np.inf
    values = limits.copy()
    variances = 1.0 * abs(sides)
    for _ in range(_SWEEPS):
        fitted = process.fit(rows, values[:, None], noises + variances)
        mean = values[at] - fitted.residuals[at, 0]
        variance = fitted.variances[at] - variances[at]
        variance = np.maximum(variance, fitted.noise)
        if not len(at) or (abs(mean - last) < _SETTLED * np.sqrt(variance)).all():
            break
        new_values, new_variances = _matched(mean, variance, limits[at], sides[at])
        # Halfway, since all sites move at once.
        precisions = (1 / variances[at] + 1 / new_variances) / 2
        values[at] = (values[at] / variances[at] + new_values / new_variances) / 2 / precisions
        variances[at] = 1 / precisions
        last = mean
    spread = variance + variances[at]
    stand_ins = ((values[at] - mean) ** 2 / spread + np.log(spread)) / 2
    truths = -special.log_ndtr(sides[at] * (mean - limits[at]) / np.sqrt(variance))
    return Sites(values[:, None], variances, float((truths - stand_ins).sum())), fitted


def _matched(mean: Floats, variance: Floats, limits: Floats, sides: Sides) -> tuple[Floats, Floats]:
    """Return the label and the noise that move a normal distribution as a limit does."""
    lead, hazard = _lead_and_hazard(mean, variance, limits, sides)
    shrinkage = np.clip(hazard * (hazard + lead), 1e-6, 1 - 1e-6)
    return mean + sides * np.sqrt(variance) * hazard / shrinkage, variance * (1 / shrinkage - 1)


def expected_values(mean: Floats, variance: Floats, values: Floats, sides: Sides) -> Floats:
    """Return the values, with each limit replaced by the mean of a normal distribution past it."""
    hazard = _lead_and_hazard(mean, variance, values, sides)[1]
    return np.where(sides, mean + sides * np.sqrt(variance) * hazard, values)


def _lead_and_hazard(
    mean: Floats, variance: Floats, limits: Floats, sides: Sides
) -> tuple[Floats, Floats]:
    lead = sides * (mean - limits) / np.sqrt(variance)
    return lead, np.sqrt(2 / np.pi) / special.erfcx(-lead / np.sqrt(2))
