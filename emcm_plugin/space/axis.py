"""The values that one column may take. Cells are floats here: numbers, or a category's code."""

import math
from abc import ABC, abstractmethod
from fractions import Fraction
from typing import Any

import numpy as np
import pandas as pd

from emcm_plugin._typing import Floats, Mask
from emcm_plugin.space.decimals import on_grid
from emcm_plugin.tables.matching import LevelMatcher, are_same

# How far a rig may miss a setting: a share of the axis's span, and a share of the setting itself.
# Round numbers. The second keeps a control at 0 apart from the low end of a wide range.
_SPAN_TOLERANCE = 0.01
_VALUE_TOLERANCE = 0.05
_LONE_LEVEL_SPAN = 0.2  # of its size, for a column that has one level

_SWITCH_CHANCE = 0.25  # a round number, not tuned: most neighbours should keep their level


class Axis(ABC):
    """One column of a space.

    Attributes
    ----------
    size : float
        How many values there are. It may be infinite.
    span : float
        The distance between its ends.
    """

    size: float = math.inf
    span: float = 0.0
    dtype: Any = np.float64

    @abstractmethod
    def quantile(self, shares: Floats) -> Floats:
        """Map shares from 0 to 1 onto values."""

    @abstractmethod
    def nearest(self, values: Floats) -> Floats:
        """Return the allowed value that is nearest to each of these finite ones."""

    @abstractmethod
    def moved(self, values: Floats, shifts: Floats, rng: np.random.Generator) -> Floats:
        """Move allowed values by shares of the whole axis, stopping at its ends."""

    def at(self, index: Any) -> Floats:
        """Return values by their number, on a finite axis."""
        return self.quantile((index + 0.5) / self.size)

    def read(self, column: pd.Series) -> Floats:
        """Return a user's column as cells, with NaN for what cannot be read."""
        return pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)

    def write(self, values: Floats) -> Any:
        """Return cells as a column for the user."""
        return values.astype(self.dtype)

    def matched(self, values: Floats) -> Floats:
        """Return the setting that each cell stands for, or else NaN.

        A cell may be a hair off its setting, as when a rig reports what it really did.
        """
        nearest = self.nearest(np.where(np.isfinite(values), values, 0.0))
        tolerance = np.full(len(values), _SPAN_TOLERANCE * self.span)
        np.minimum(tolerance, _VALUE_TOLERANCE * abs(nearest), out=tolerance, where=nearest != 0)
        tolerance = self._narrowed(tolerance, values, nearest)
        is_matched = are_same(values, nearest) | (abs(values - nearest) <= tolerance)
        return np.where(is_matched, nearest, np.nan)

    def can_be(self, values: Floats) -> Mask:
        """Mark those of some values on the axis that have any chance of being drawn."""
        return np.ones(len(values), dtype=bool)

    def _narrowed(self, tolerance: Floats, values: Floats, nearest: Floats) -> Floats:
        """Return each cell's tolerance, cut down to what this kind of axis allows."""
        return tolerance


def stepped_tolerance(tolerance: Floats, values: Floats, step: float) -> Floats:
    """Return tolerances under which a whole number, such as a count, is never the next step."""
    return np.where(values == np.rint(values), np.minimum(tolerance, step / 4), tolerance)


class Interval(Axis):
    """All real numbers from `low` to `high`."""

    def __init__(self, low: float, high: float) -> None:
        self.low = low
        self.high = high
        self.span = high - low

    def quantile(self, shares: Floats) -> Floats:
        return self.nearest(self.low + shares * (self.high - self.low))

    def nearest(self, values: Floats) -> Floats:
        return np.clip(values, self.low, self.high)

    def moved(self, values: Floats, shifts: Floats, rng: np.random.Generator) -> Floats:
        return self.nearest(values + shifts * (self.high - self.low))


class Ordered(Axis):
    """Finitely many numbers, each as likely as the next."""

    low: float
    high: float

    @abstractmethod
    def index(self, values: Floats) -> Any:
        """Return the number of the nearest allowed value."""

    def quantile(self, shares: Floats) -> Floats:
        return self.at(np.minimum(np.floor(shares * self.size), self.size - 1))

    def nearest(self, values: Floats) -> Floats:
        return self.at(self.index(values))

    def moved(self, values: Floats, shifts: Floats, rng: np.random.Generator) -> Floats:
        # Rounding at random lets a shift of less than a step sometimes make one.
        steps = np.floor(shifts * self.size + rng.random(len(values)))
        return self.at(np.clip(self.index(values) + steps, 0, self.size - 1))


class Grid(Ordered):
    """Evenly spaced numbers, which are never listed."""

    def __init__(self, start: Fraction, step: Fraction, size: int, dtype: Any) -> None:
        self.start = start
        self.step = step
        self.size = size
        self.dtype = dtype
        self.low = float(start)
        self.high = float(start + (size - 1) * step)
        self.span = self.high - self.low

    def _narrowed(self, tolerance: Floats, values: Floats, nearest: Floats) -> Floats:
        return stepped_tolerance(tolerance, values, float(self.step))

    def at(self, index: Any) -> Floats:
        return on_grid(self.start, self.step, index)

    def index(self, values: Floats) -> Any:
        return np.rint((np.clip(values, self.low, self.high) - self.low) / float(self.step))


class Levels(Ordered):
    """Listed numbers, which come out exactly as they were given."""

    def __init__(self, levels: Any) -> None:
        self.levels = np.unique(levels)
        self.values = self.levels.astype(float)
        self.size = len(self.levels)
        self.dtype = self.levels.dtype
        self.low = float(self.values[0])
        self.high = float(self.values[-1])
        gaps = np.pad(np.diff(self.values) if self.size > 1 else abs(self.values), 1, "edge")
        self.gaps = np.minimum(gaps[:-1], gaps[1:])
        self.span = self.high - self.low or _LONE_LEVEL_SPAN * abs(self.low)

    def _narrowed(self, tolerance: Floats, values: Floats, nearest: Floats) -> Floats:
        # Levels may span decades, so one at 0 goes by its neighbour. Whole ones may be names.
        share_of_gap = np.where(nearest == 0, _SPAN_TOLERANCE, 0.25)
        tolerance = np.minimum(tolerance, share_of_gap * self.gaps[self.index(nearest)])
        return np.where((values == np.rint(values)) & (nearest == np.rint(nearest)), 0, tolerance)

    def at(self, index: Any) -> Floats:
        return self.values[index.astype(np.intp)]

    def index(self, values: Floats) -> Any:
        return np.searchsorted(self.values[:-1] / 2 + self.values[1:] / 2, values)


class Categories(Axis):
    """Text, booleans and any other levels that are not all numbers. A cell is a level's code."""

    def __init__(self, levels: list[Any]) -> None:
        self.matcher = LevelMatcher(levels)
        self.levels = self.matcher.levels
        self.size = len(self.levels)

    def quantile(self, shares: Floats) -> Floats:
        return np.minimum(np.floor(shares * self.size), self.size - 1)

    def nearest(self, values: Floats) -> Floats:
        return values

    def moved(self, values: Floats, shifts: Floats, rng: np.random.Generator) -> Floats:
        switches = rng.random(len(values)) < _SWITCH_CHANCE
        return (
            values + switches * rng.integers(1, max(2, int(self.size)), len(values))
        ) % self.size

    def read(self, column: pd.Series) -> Floats:
        return self.matcher.codes(column)

    def write(self, values: Floats) -> Any:
        return self.levels.array.take(values.astype(np.intp))
