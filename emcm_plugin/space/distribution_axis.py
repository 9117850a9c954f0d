"""A column that is spread, moved and modelled in the quantiles of a SciPy distribution."""

import math
from fractions import Fraction
from typing import Any

import numpy as np
from scipy import stats

from emcm_plugin._typing import Floats, Mask
from emcm_plugin.space.axis import Axis, stepped_tolerance
from emcm_plugin.space.decimals import as_meant, on_grid

# Round numbers, not tuned. Where the support has no end, these quantiles stand in for one.
_LAST_DRAWN = 1e-9
_LAST_MOVED_TO = 1e-3  # an optimiser that is drawn to the edge stops at three deviations
_MOST_TERMS = 10**6
_EDGE = 0.1  # the share at each end whose width is the yardstick for values beyond it


def is_distribution(value: Any) -> bool:
    """Tell whether `value` is one of SciPy's distributions, of the older kind or the newer."""
    return hasattr(value, "cdf") and (hasattr(value, "ppf") or hasattr(value, "icdf"))


def is_discrete(distribution: Any) -> bool:
    """Tell by its class, since the newer kind's `pmf` recurses for ever once it is transformed."""
    bases = [base.__name__ for base in type(distribution).__mro__]
    is_older_kind = isinstance(getattr(distribution, "dist", distribution), stats.rv_discrete)
    return is_older_kind or "DiscreteDistribution" in bases


def has_endless_sum(distribution: Any) -> bool:
    """Tell whether SciPy would add up over a million terms to reach a discrete tail's end."""
    family = getattr(distribution, "dist", None)
    if not isinstance(family, stats.rv_discrete) or type(family)._cdf is not stats.rv_discrete._cdf:
        return False
    low, high = distribution.support()
    if np.ndim(low) or not high - low > _MOST_TERMS:
        return False
    return bool(distribution.cdf(low + _MOST_TERMS) < 1 - _LAST_DRAWN)


def inverse_cdf(distribution: Any, shares: Any) -> Floats:
    """Return a distribution's quantiles."""
    inverse = distribution.ppf if hasattr(distribution, "ppf") else distribution.icdf
    return np.asarray(inverse(shares), dtype=float)


def _as_typed(end: float) -> Fraction:
    """Return an end of a support as it was meant. SciPy widens a float32 one, and so blurs it."""
    with np.errstate(over="ignore"):
        narrow = np.float32(end)
    return as_meant(narrow if float(narrow) == end and end % 1 else end)


class Distributed(Axis):
    """A distribution's support or, with a step, the multiples of it that lie there."""

    def __init__(self, distribution: Any, step: Fraction | None, dtype: Any) -> None:
        self.distribution = distribution
        self.step = step
        self.dtype = dtype
        self.low, self.high = map(float, distribution.support())
        self.is_open = np.isinf([self.low, self.high])
        if step is not None:
            self.first = -math.inf if self.is_open[0] else math.ceil(_as_typed(self.low) / step)
            self.last = math.inf if self.is_open[1] else math.floor(_as_typed(self.high) / step)
            self.size = self.last - self.first + 1
        tails = inverse_cdf(distribution, np.array([_LAST_DRAWN, 1 - _LAST_DRAWN]))
        self.ends = np.where(self.is_open, tails, [self.low, self.high])
        self.span = float(np.ptp(self.ends))
        widths = np.abs(inverse_cdf(distribution, np.array([_EDGE, 1 - _EDGE])) - self.ends)
        self.edge_widths = np.where(widths > 0, widths, 1.0)

    def quantile(self, shares: Floats) -> Floats:
        return self._within(shares, _LAST_DRAWN)

    def at(self, index: Any) -> Floats:
        assert self.step is not None
        return on_grid(Fraction(0), self.step, self.first + index)

    def nearest(self, values: Floats) -> Floats:
        if self.step is None:
            return np.clip(values, self.low, self.high)
        index = np.clip(np.rint(values / float(self.step)), float(self.first), float(self.last))
        return on_grid(Fraction(0), self.step, index)

    def can_be(self, values: Floats) -> Mask:
        if self.step is None:  # then only quantiles are drawn
            return super().can_be(values)
        # SciPy's support gives only the outer ends, and not the gaps of a mixture.
        below, above = self._shares_around(values)
        return np.asarray((above > below) | (values <= self.ends[0]) | (values >= self.ends[1]))

    def _shares_around(self, values: Floats) -> tuple[Floats, Floats]:
        """Return the distribution's shares below and up to the step around each value."""
        assert self.step is not None
        cdf = self.distribution.cdf
        if is_discrete(self.distribution):
            return cdf(values - 1), cdf(values)
        half = float(self.step) / 2
        return cdf(values - half), cdf(values + half)

    def _narrowed(self, tolerance: Floats, values: Floats, nearest: Floats) -> Floats:
        if self.step is None:
            return tolerance
        return stepped_tolerance(tolerance, values, float(self.step))

    def moved(self, values: Floats, shifts: Floats, rng: np.random.Generator) -> Floats:
        if self.step is None:
            shares = self.distribution.cdf(values)
        else:  # start anywhere in the step, so that small shifts can leave it
            shares = rng.uniform(*self._shares_around(values))
        return self._within(shares + shifts, _LAST_MOVED_TO)

    def coordinates(self, values: Floats) -> Floats:
        """Return the share of the distribution below each value, still rising past its ends.

        An endless tail would be squeezed into nothing, so it gets normal scores instead.
        """
        inside = np.clip(values, *self.ends)
        widths = np.where(values < inside, *self.edge_widths)
        # The logarithm keeps a far measurement from dwarfing the space itself.
        doublings = np.log2(np.abs(values - inside) + widths) - np.log2(widths)
        shares = self.distribution.cdf(inside)
        if self.is_open.any():
            first, last = np.where(self.is_open, _LAST_DRAWN, _EDGE)
            shares = stats.norm.ppf(first + shares * (1 - first - last))
        return shares + _EDGE * np.sign(values - inside) * doublings

    def _within(self, shares: Floats, tail: float) -> Floats:
        shares = np.clip(shares, tail * self.is_open[0], 1 - tail * self.is_open[1])
        return self.nearest(inverse_cdf(self.distribution, shares))
