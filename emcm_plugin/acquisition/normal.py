"""Logs of a standard normal's tails, which stay finite and ordered however far out they lie."""

import numpy as np
from scipy import special

from emcm_plugin.aliases import Floats

_LOG_ROOT_2PI = 0.5 * np.log(2 * np.pi)


def log_between(low: Floats, high: Floats) -> Floats:
    """Return the log chance of a value between `low` and `high`, or its density if they meet."""
    # Mirrored into the lower tail, where the distribution function keeps its digits.
    low, high = np.minimum(low, -high), np.minimum(high, -low)
    upper = special.log_ndtr(high)
    with np.errstate(invalid="ignore"):
        gap = np.minimum(special.log_ndtr(low) - upper, -1e-9 * (1 + abs(high)))
    return np.asarray(upper + np.log(-np.expm1(np.where(np.isneginf(low), -np.inf, gap))))


def log_improvement(z: Floats) -> Floats:
    """Return the log of `E[max(z + e, 0)]` for standard normal `e` (Ament and others, 2023)."""
    size = abs(z)
    near = np.minimum(size, 1e3)
    # The density times `1 - size * Mills' ratio`, which tends to `1 / size^2`.
    rest = np.log1p(-near * np.sqrt(np.pi / 2) * special.erfcx(near / np.sqrt(2)))
    tail = rest - 2 * np.log(np.maximum(size / 1e3, 1)) - size**2 / 2 - _LOG_ROOT_2PI
    return np.where(z > 0, np.log(size + np.exp(tail) + 1e-300), tail)
