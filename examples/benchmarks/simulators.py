"""Textbook test functions for emulators, each taking rows of the unit cube."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy import cos, exp, log, pi, sin, sqrt


class Simulator(NamedTuple):
    """A function of one argument for each input, and the inputs' usual ranges."""

    function: Callable[..., np.ndarray]
    ranges: list[tuple[float, float]]

    def __call__(self, unit_rows: np.ndarray) -> np.ndarray:
        low, high = np.transpose(self.ranges)
        return self.function(*(low + unit_rows * (high - low)).T)


def borehole(*x: np.ndarray) -> np.ndarray:
    rw, r, tu, hu, tl, hl, length, kw = x
    drag = 1 + 2 * length * tu / (log(r / rw) * rw**2 * kw) + tu / tl
    return 2 * pi * tu * (hu - hl) / (log(r / rw) * drag)


def piston(*x: np.ndarray) -> np.ndarray:
    mass, area, v0, k, p0, ta, t0 = x
    force = p0 * area + 19.62 * mass - k * v0 / area
    volume = area / (2 * k) * (sqrt(force**2 + 4 * k * p0 * v0 * ta / t0) - force)
    return 2 * pi * sqrt(mass / (k + area**2 * p0 * v0 * ta / (t0 * volume**2)))


def wing_weight(*x: np.ndarray) -> np.ndarray:
    area, fuel, aspect, degrees, pressure, taper, thickness, load, gross, paint = x
    sweep = cos(np.radians(degrees))
    shape = (aspect / sweep**2) ** 0.6 * taper**0.04 * (100 * thickness / sweep) ** -0.3
    weight = 0.036 * area**0.758 * fuel**0.0035 * pressure**0.006 * (load * gross) ** 0.49
    return shape * weight + area * paint


def branin(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    valley = b - 5.1 * a**2 / (4 * pi**2) + 5 * a / pi - 6
    return valley**2 + 10 * (1 - 1 / (8 * pi)) * cos(a) + 10


def dette_pepelyshev(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    curved = 4 * (a - 2 + 8 * b - 8 * b**2) ** 2 + (3 - 4 * b) ** 2
    return curved + 16 * sqrt(c + 1) * (2 * c - 1) ** 2


def park(a: np.ndarray, b: np.ndarray, c: np.ndarray, d: np.ndarray) -> np.ndarray:
    return (sqrt(a**2 + (b + c**2) * d) - a) / 2 + (a + 3 * d) * exp(1 + sin(c))


_CIRCUIT = [(0, 100), (40 * pi, 560 * pi), (0, 1), (1, 11)]

SIMULATORS = {
    "borehole": Simulator(
        borehole,
        [(0.05, 0.15), (100, 50_000), (63_070, 115_600), (990, 1110), (63.1, 116), (700, 820)]
        + [(1120, 1680), (9855, 12_045)],
    ),
    "piston": Simulator(
        piston,
        [(30, 60), (0.005, 0.02), (0.002, 0.01), (1000, 5000), (90_000, 110_000), (290, 296)]
        + [(340, 360)],
    ),
    "ishigami": Simulator(
        lambda a, b, c: sin(a) + 7 * sin(b) ** 2 + 0.1 * c**4 * sin(a), [(-pi, pi)] * 3
    ),
    "gramacy_lee": Simulator(lambda a, b: a * exp(-(a**2) - b**2), [(-2, 6)] * 2),
    "friedman3": Simulator(lambda r, w, ind, c: np.arctan2(w * ind - 1 / (w * c), r), _CIRCUIT),
}

# These played no part in designing the batch rule.
HELD_OUT_SIMULATORS = {
    "wing_weight": Simulator(
        wing_weight,
        [(150, 200), (220, 300), (6, 10), (-10, 10), (16, 45), (0.5, 1), (0.08, 0.18), (2.5, 6)]
        + [(1700, 2500), (0.025, 0.08)],
    ),
    "branin": Simulator(branin, [(-5, 10), (0, 15)]),
    "dette_pepelyshev": Simulator(dette_pepelyshev, [(0, 1)] * 3),
    "park": Simulator(park, [(0, 1)] * 4),
    "friedman2": Simulator(lambda r, w, ind, c: np.hypot(r, w * ind - 1 / (w * c)), _CIRCUIT),
}
