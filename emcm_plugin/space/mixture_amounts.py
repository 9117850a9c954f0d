"""A mixture's parts as whole numbers of one tiny unit, in which sums are exact."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from emcm_plugin._typing import Floats
from emcm_plugin.space.axis import Grid, Interval, Levels
from emcm_plugin.space.decimals import as_meant, common_unit

Part: TypeAlias = Interval | Grid | Levels

_DIGITS = 12  # of the total, for parts with no step: a spreadsheet keeps 15


class Amounts(NamedTuple):
    """What one part may be: `low` to `high` in steps or, if they are uneven, only `listed`."""

    low: int
    high: int
    step: int
    listed: tuple[int, ...] = ()

    def within(self, low: int, high: int) -> "Amounts | None":
        """Return those from `low` to `high`, or None if there are none."""
        if self.listed:
            return _listing([amount for amount in self.listed if low <= amount <= high])
        low = self.low + max(0, -((self.low - low) // self.step)) * self.step
        high = self.low + (min(high, self.high) - self.low) // self.step * self.step
        return Amounts(low, high, self.step if low < high else 1) if low <= high else None

    def nearest(self, amounts: Any) -> Any:
        """Return the allowed amounts that are nearest to these."""
        if self.listed:
            listed = np.array(self.listed)
            return listed[np.searchsorted((listed[:-1] + listed[1:]) // 2, amounts)]
        above = np.minimum(np.maximum(amounts, self.low), self.high) - self.low
        return self.low + (above + self.step // 2) // self.step * self.step

    @property
    def spacing(self) -> int:
        """The unit of all differences between the amounts, or 0 if there is only one."""
        return self.step if self.low < self.high else 0


def unit_for(parts: Sequence[Part], total: Fraction) -> Fraction:
    """Return a unit in which the total, the steps and the levels are whole numbers."""
    numbers = [total]
    for part in parts:
        if isinstance(part, Grid):
            numbers += [part.start, part.step]
        elif isinstance(part, Levels):
            numbers += _levels_of(part, total)
        else:
            numbers.append(_last_digit(total))
    return common_unit(numbers)


def amounts_of(part: Part, total: Fraction, unit: Fraction) -> Amounts:
    """Return what a part may be, in units."""
    if isinstance(part, Grid):
        low = int(part.start / unit)
        step = int(part.step / unit)
        return Amounts(low, low + (int(part.size) - 1) * step, step)
    if isinstance(part, Interval):
        # Rounded outwards, so that three thirds still make a whole.
        low = math.floor(as_meant(part.low) / unit)
        high = math.ceil(as_meant(part.high) / unit)
        return Amounts(low, high, 1)
    amounts = _listing(sorted({int(level / unit) for level in _levels_of(part, total)}))
    assert amounts is not None
    return amounts


def tightened(parts: list[Amounts], total: int) -> list[Amounts] | None:
    """Drop amounts that the other parts cannot complete. Return None if that leaves a part none."""
    parts = list(parts)
    for place, part in enumerate(parts):
        others = parts[:place] + parts[place + 1 :]
        least = sum(other.low for other in others)
        most = sum(other.high for other in others)
        spacing = math.gcd(*(other.spacing for other in others))
        # A balance such as water, beside parts in steps, can only move in those steps.
        if not part.listed and spacing > part.step and spacing % part.step == 0:
            low = part.low + (total - least - part.low) % spacing
            if (low - part.low) % part.step:
                return None
            part = Amounts(low, part.high, spacing)
        kept = part.within(total - most, total - least)
        if kept is None:
            return None
        parts[place] = kept
    return parts


def balanced(wanted: Floats, parts: Sequence[Amounts], total: int, usable: Any) -> Any:
    """Return allowed amounts near those wanted, with only `usable` parts above their lowest.

    Nearly all rows add up to `total`. The caller drops those that do not.
    """
    low = np.array([part.low for part in parts], dtype=float)
    high = np.where(usable, [float(part.high) for part in parts], low)
    amounts = np.clip(wanted, low, high)
    # Parts on a bound stay there if they can, so that edges and corners are reached.
    for spares_bounds in (True, False):
        short = total - amounts.sum(axis=1, keepdims=True)
        below = amounts - low
        above = high - amounts
        room = np.where(short > 0, above, below) * (not spares_bounds or (below > 0) & (above > 0))
        amounts += room * np.clip(short / np.maximum(room.sum(axis=1, keepdims=True), 1), -1, 1)
    whole = np.asfortranarray(np.rint(amounts), dtype=np.int64)
    for place, part in enumerate(parts):
        whole[:, place] = part.nearest(whole[:, place])
    short = total - whole.sum(axis=1)
    for spares_bounds in (True, False):
        for place in sorted(range(len(parts)), key=lambda place: -parts[place].step):
            part = parts[place]
            rows = np.flatnonzero(short)
            now = whole[rows, place]
            is_inside = (now > part.low) & (now < part.high)
            may_move = usable[rows, place] & (is_inside | (not spares_bounds))
            whole[rows, place] = part.nearest(now + may_move * short[rows])
            short[rows] -= whole[rows, place] - now
    return whole


def _last_digit(total: Fraction) -> Fraction:
    return Fraction(10) ** (math.floor(math.log10(total)) - _DIGITS)


def _levels_of(part: Levels, total: Fraction) -> list[Fraction]:
    """Read levels as they were meant, without the noise of the arithmetic that made them."""
    digit = _last_digit(total)
    levels = [as_meant(level) for level in part.levels]
    return [n if (n / total).denominator <= 1000 else round(n / digit) * digit for n in levels]


def _listing(amounts: list[int]) -> Amounts | None:
    if not amounts:
        return None
    step = math.gcd(*(amount - amounts[0] for amount in amounts)) or 1
    is_even = amounts[-1] - amounts[0] == step * (len(amounts) - 1)
    return Amounts(amounts[0], amounts[-1], step, () if is_even else tuple(amounts))
