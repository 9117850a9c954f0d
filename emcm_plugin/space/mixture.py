"""Parts that add up to a total, each within its bounds and on its steps."""

import math
from collections.abc import Hashable, Mapping
from fractions import Fraction
from typing import Any

import numpy as np

from emcm_plugin._typing import Floats
from emcm_plugin.space.axis import Interval
from emcm_plugin.space.decimals import on_grid
from emcm_plugin.space.mixture_amounts import (
    Amounts,
    Part,
    amounts_of,
    balanced,
    tightened,
    unit_for,
)
from emcm_plugin.space.mixture_lattice import Lattice, Run

_TABLE_CELLS = 2**21  # 16 MB of exact counts for one mixture
_COARSE_CELLS = 2**11  # past that, amounts are counted in this many cells, and spread inside them
_TYPED_ERROR = 5e-3  # of parts with no step, which people round before they weigh them out
_SWAP_CHANCE = 0.2  # a round number, not tuned: most neighbours should keep their ingredients


class ImpossibleMixture(ValueError):
    """No amounts of the parts make up the total."""


class Mixture:
    """One mixture. Methods return a column for each part, with NaN in rows that did not work out.

    Attributes
    ----------
    size : float
        The number of recipes, or infinity if they are too finely spaced to count.
    """

    def __init__(
        self, parts: Mapping[Hashable, Part], total: Fraction, max_parts: int | None
    ) -> None:
        self.parts = dict(parts)
        self.total = total
        self.max_parts = max_parts
        self.unit = unit_for(list(parts.values()), total)
        self.whole = int(total / self.unit)
        if self.whole * len(parts) >= 2**62:
            raise self._refusal("its steps have too many digits. Round them to 12 or fewer")
        self.amounts = self._feasible([amounts_of(p, total, self.unit) for p in parts.values()])
        self.low = np.array([part.low for part in self.amounts])
        self.high = np.array([part.high for part in self.amounts])
        self.limit = len(parts) if max_parts is None else min(max_parts, len(parts))
        self.is_optional = (self.low == 0) & (self.limit < len(parts))
        slots = self.limit - int((self.low > 0).sum()) if self.limit < len(parts) else 0
        if slots < 0:
            raise self._refusal(
                f"{self.limit - slots} parts must be above zero, but max_parts is {max_parts}. "
                "Raise it, or let more parts start at 0"
            )
        slack = self.whole - int(self.low.sum())
        cell, is_exact = _cell_size(self.amounts, slack, _TABLE_CELLS // len(parts) // (slots + 1))
        pieces = list(map(_pieces, self.amounts, self.is_optional))
        self.pieces = [np.array([piece[:3] for piece in some]).T for some in pieces]
        runs = [
            [_run(piece, part.low, cell, bool(is_optional)) for piece in some]
            for some, part, is_optional in zip(pieces, self.amounts, self.is_optional, strict=True)
        ]
        self.lattice = Lattice(runs, round(slack / cell), slots)
        if not self.lattice.size:
            rules = "steps" if self.limit == len(parts) else f"steps and max_parts={max_parts}"
            raise self._refusal(
                f"no amounts add up to it with these bounds and {rules}. Steps count from each "
                "part's low end: give ends and steps that fit the total, or loosen them"
            )
        self.size = round(self.lattice.size) if is_exact else math.inf

    def quantile(self, shares: Floats) -> Floats:
        """Map evenly spread shares, one for each part, onto evenly spread recipes."""
        chosen, places, spare = self.lattice.draw(shares)
        amounts = np.empty(chosen.shape, dtype=np.int64)
        for part, runs in enumerate(self.lattice.runs):
            low, high, step = self.pieces[part][:, chosen[:, part]]
            count = (high - low) // step + 1
            length = np.asarray(runs.length)[chosen[:, part]]
            inside = np.minimum((places[:, part] + spare[:, part]) * (count / length), count - 1)
            amounts[:, part] = low + step * np.where(count == length, places[:, part], inside // 1)
        if self.size == math.inf:
            usable = (amounts > 0) | ~self.is_optional
            amounts = balanced(amounts.astype(float), self.amounts, self.whole, usable)
        return self._values(amounts)

    def at(self, index: Any) -> Floats:
        """Return recipes by their number, if there are finitely many."""
        return self.quantile(((index + 0.5) / self.size)[:, None])

    def moved(self, values: Floats, shifts: Floats, rng: np.random.Generator) -> Floats:
        """Return recipes near any `values`, moved by shares of each range."""
        wanted = np.clip(values / float(self.unit), self.low, self.high)
        steps = np.array([part.spacing for part in self.amounts])
        # Noise of half a step lets a smaller shift sometimes make one.
        noise = (shifts != 0) * steps * (rng.random(shifts.shape) - 0.5)
        usable = np.ones(shifts.shape, dtype=bool)
        if self.is_optional.any():
            rows = np.flatnonzero(rng.random(len(wanted)) < _SWAP_CHANCE)
            lots = rng.random((len(rows), len(steps))) * self.is_optional
            is_used = wanted[rows] > 0
            old = (lots * is_used).argmax(axis=1)
            new = (lots * ~is_used).argmax(axis=1)
            wanted[rows, old], wanted[rows, new] = wanted[rows, new], wanted[rows, old]
            # The largest parts stay, and any places left go to unused ones at random.
            claims = np.where(self.is_optional, wanted + rng.random(wanted.shape) / 2, np.inf)
            usable = claims >= np.sort(claims, axis=1)[:, [-self.limit]]
        wanted += shifts * (self.high - self.low) + noise
        return self._values(balanced(wanted, self.amounts, self.whole, usable))

    def holds(self, values: Floats) -> Any:
        """Tell which rows of allowed amounts make up the total with few enough parts."""
        is_smooth = [isinstance(part, Interval) for part in self.parts.values()]
        error = _TYPED_ERROR * values[:, is_smooth].sum(axis=1) + 1e-11 * float(self.total)
        adds_up = np.abs(values.sum(axis=1) - float(self.total)) <= error
        return adds_up & ((values > 0).sum(axis=1) <= self.limit)

    def _values(self, amounts: Any) -> Floats:
        values = np.array(on_grid(Fraction(0), self.unit, amounts), order="F")
        for place, part in enumerate(self.parts.values()):
            values[:, place] = part.nearest(values[:, place])
        values[(amounts.sum(axis=1) != self.whole) | ((amounts > 0).sum(axis=1) > self.limit)] = (
            np.nan
        )
        return values

    def _feasible(self, amounts: list[Amounts]) -> list[Amounts]:
        least = sum(part.low for part in amounts)
        most = sum(sorted((part.high for part in amounts), reverse=True)[: self.max_parts])
        if least > self.whole:
            raise self._refusal(
                f"its parts' lowest amounts already add up to {float(least * self.unit):.12g}. "
                "Lower them, or raise the total"
            )
        if most < self.whole:
            limit = "" if self.max_parts is None else f" with max_parts={self.max_parts}"
            raise self._refusal(
                f"its parts' highest amounts add up to only {float(most * self.unit):.12g}{limit}. "
                "Raise them, or lower the total"
            )
        kept = tightened(amounts, self.whole)
        if kept is None:
            raise self._refusal(
                "no amounts on its parts' steps add up to it. Steps count from each part's low "
                "end: give ends and steps that fit the total, or leave one part without a step"
            )
        return kept

    def _refusal(self, reason: str) -> ImpossibleMixture:
        return ImpossibleMixture(
            f"The mixture {tuple(self.parts)} cannot total {float(self.total):.12g}: {reason}."
        )


def _cell_size(parts: list[Amounts], slack: int, most_cells: int) -> tuple[Fraction, bool]:
    """Return the width of the lattice's cells, and whether every amount has one to itself."""
    exact = math.gcd(slack, *(part.spacing for part in parts)) or 1
    if slack // exact <= most_cells:
        return Fraction(exact), True
    # Coarse steps still fall on cells, so that only the fine parts are approximate.
    coarse = 0
    for spacing in sorted((part.spacing for part in parts), reverse=True):
        if math.gcd(coarse, spacing) * _COARSE_CELLS >= slack:
            coarse = math.gcd(coarse, spacing)
    coarse = coarse or slack
    return Fraction(coarse, coarse * _COARSE_CELLS // slack), False


def _pieces(part: Amounts, is_optional: bool) -> list[Amounts]:
    """Split a part's amounts into evenly spaced pieces, with zero apart if it saves a slot."""
    if part.listed:
        return [Amounts(amount, amount, 1) for amount in part.listed]
    if is_optional and part.high > 0:
        return [Amounts(0, 0, 1), part._replace(low=part.step)]
    return [part]


def _run(piece: Amounts, origin: int, cell: Fraction, is_optional: bool) -> Run:
    first = round((piece.low - origin) / cell)
    slots = int(is_optional and piece.low > 0)
    count = (piece.high - piece.low) // piece.step + 1
    stride = piece.step / cell
    if count == 1 or stride.denominator == 1:
        return Run(first, int(stride) if count > 1 else 1, count, 1.0, slots)
    length = math.ceil((piece.high - piece.low) / cell) + 1
    return Run(first, 1, length, count / length, slots)
