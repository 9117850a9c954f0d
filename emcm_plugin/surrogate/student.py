"""Student's t distribution, in logs that stay finite and ordered however far out they lie."""

from functools import cache

import numpy as np
from scipy import special, stats

from emcm_plugin._typing import Floats

# SciPy's own functions are too slow for every row of a pool, so they are tabulated. Against
# arcsinh(z), both tails' logs are straight lines.
_REACH = 16
_KNOTS = 2**15 + 1


def log_between(low: Floats, high: Floats, degrees: int) -> Floats:
    """Return the log chance of a value between `low` and `high`, or a sliver of it if they meet."""
    # Mirrored into the lower tail, where the distribution function keeps its digits.
    low, high = np.minimum(low, -high), np.minimum(high, -low)
    upper = log_below(high, degrees)
    if np.isneginf(low).all():
        return upper
    gap = np.minimum(log_below(low, degrees) - upper, -1e-12)
    return np.asarray(upper + np.log(-np.expm1(gap)))


def log_below(z: Floats, degrees: int) -> Floats:
    """Return the log chance of a value below `z`."""
    return _looked_up(_tables(degrees)[0], z)


def log_improvement(z: Floats, degrees: int) -> Floats:
    """Return the log of `E[max(z + t, 0)]`."""
    return _looked_up(_tables(degrees)[1], z)


def log_density(z: Floats, degrees: int) -> Floats:
    """Return the log of the density at `z`."""
    constant = special.betaln(degrees / 2, 0.5) + np.log(degrees) / 2
    return np.asarray(-(degrees + 1) / 2 * np.log1p(z**2 / degrees) - constant)


@cache
def _tables(degrees: int) -> tuple[Floats, Floats]:
    z = np.sinh(np.linspace(-_REACH, _REACH, _KNOTS))
    below = stats.t.cdf(z, degrees)
    improvement = z * below + (degrees + z**2) / (degrees - 1) * np.exp(log_density(z, degrees))
    return np.log(below), np.log(improvement)


def _looked_up(table: Floats, z: Floats) -> Floats:
    """Interpolate, and go on in a straight line past the table's ends."""
    places = (np.arcsinh(np.clip(z, -1e150, 1e150)) + _REACH) * ((_KNOTS - 1) / (2 * _REACH))
    knots = np.clip(places, 0, _KNOTS - 2).astype(np.intp)
    return np.asarray(table[knots] + (places - knots) * (table[knots + 1] - table[knots]))
