"""Count the ways in which whole numbers can add up to a total, and draw one evenly.

A table for each part holds, for every remainder and number of parts still allowed, in how many
ways the later parts can complete it. Each part is then drawn from its exact conditional
distribution, so nothing is rejected and no part is favoured, however tight the bounds.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from emcm_plugin._typing import Floats, Positions

_BELOW_ONE = 1 - 2.0**-53


class Run(NamedTuple):
    """The values `first + j * stride` for `j < length`, each of which uses `slots` of the limit."""

    # Numbers, or arrays of them for many runs at once.
    first: Any
    stride: Any
    length: Any
    weight: Any
    slots: Any


class Lattice:
    """The ways to take one value from the runs of each part, with a given sum.

    The runs of one part that are longer than 1 share a stride.
    """

    def __init__(self, parts: Sequence[Sequence[Run]], total: int, slots: int) -> None:
        self.total = total
        self.slots = slots
        self.runs = [Run(*map(np.array, zip(*runs, strict=True))) for runs in parts]
        self.strides = [max(run.stride for run in runs) for runs in parts]
        tops = [max(run.first + (run.length - 1) * run.stride for run in runs) for runs in parts]
        ways = np.zeros((slots + 1, total + 1))
        ways[:, 0] = 1
        self.tables: list[Floats] = []
        exponent = 0
        for part in reversed(range(len(parts))):
            self.tables.insert(0, _running_sums(ways, self.strides[part]))
            ways = np.zeros_like(ways)
            free, remainder = np.ogrid[: slots + 1, : total + 1]
            for run in parts[part]:
                ways += run.weight * self._ends(part - len(parts), run, free, remainder)[1]
            # Remainders that cannot occur would swamp the sums of those that can.
            ways[:, : max(0, total - sum(tops[:part]))] = 0
            shift = math.frexp(ways.max())[1]
            ways = np.ldexp(ways, -shift)
            exponent = exponent + shift
        count = float(ways[slots, total])
        self.size = math.ldexp(count, min(exponent, 1000))

    def draw(self, shares: Floats) -> tuple[Positions, Positions, Floats]:
        """Turn a share for each part into its run, its place in it, and the share left over.

        With one column, each part uses what the last left over, which numbers the points in order.
        """
        n_rows = len(shares)
        shape = (len(shares), len(self.runs))
        chosen = np.zeros(shape, dtype=np.int64)
        places = np.zeros(shape, dtype=np.int64)
        spare = np.zeros(shape)
        free = np.full(n_rows, self.slots)
        remainder = np.full(n_rows, self.total)
        for part, runs in enumerate(self.runs):
            share = shares[:, part] if part < shares.shape[1] else spare[:, part - 1]
            if len(runs.first) > 1:
                stacked = Run(*(np.asarray(field)[:, None] for field in runs))
                masses = stacked.weight * self._ends(part, stacked, free, remainder)[1]
                chosen[:, part], share = _choose(masses, share)
            run = Run(*(np.asarray(field)[chosen[:, part]] for field in runs))
            places[:, part], spare[:, part] = self._place(part, run, free, remainder, share)
            free = free - run.slots
            remainder = remainder - run.first - places[:, part] * run.stride
        return chosen, places, spare

    def _sums(self, part: int, free: Any, remainder: Any) -> Floats:
        """Look up running sums. The table's first row and column are zeros, for what is short."""
        table = self.tables[part]
        return table.take(np.maximum(free + 1, 0) * table.shape[1] + np.maximum(remainder + 1, 0))

    def _ends(self, part: int, run: Run, free: Any, remainder: Any) -> tuple[Floats, Floats]:
        """Return the running sum at a run's start, and the ways that the whole run leaves."""
        free = free - run.slots
        start = remainder - run.first
        top = self._sums(part, free, start)
        return top, top - self._sums(part, free, start - run.length * self.strides[part])

    def _place(
        self, part: int, run: Run, free: Any, remainder: Any, share: Floats
    ) -> tuple[Positions, Floats]:
        """Bisect a run for the value at which its ways pass `share` of their sum."""
        top, mass = self._ends(part, run, free, remainder)
        wanted = np.maximum(top - share * mass, np.nextafter(top - mass, np.inf))
        free = free - run.slots
        start = remainder - run.first
        stride = self.strides[part]
        row = np.maximum(free + 1, 0) * self.tables[part].shape[1]
        table = self.tables[part]
        column = start + 1
        for power in reversed(range((int(np.max(run.length, initial=1)) - 1).bit_length())):
            further = table.take(row + np.maximum(column - (stride << power), 0)) >= wanted
            column = column - further * (stride << power)
        here, beyond = (self._sums(part, free, column - 1 - back) for back in (0, stride))
        return (start + 1 - column) // stride, _share_of(here - wanted, here - beyond)


def _running_sums(ways: Floats, stride: int) -> Floats:
    """Return `ways[r] + ways[r - stride] + ...` in each row, after a row and a column of zeros."""
    n_rows, width = ways.shape
    stride = min(stride, width)
    folded = np.pad(ways, ((0, 0), (0, -width % stride))).reshape(n_rows, -1, stride)
    return np.pad(folded.cumsum(axis=1).reshape(n_rows, -1)[:, :width], ((1, 0), (1, 0)))


def _choose(masses: Floats, share: Floats) -> tuple[Positions, Floats]:
    """Pick a row of each column in proportion to its mass. Return what is left of `share` too."""
    sums = masses.cumsum(axis=0)
    wanted = np.minimum(share * sums[-1], np.nextafter(sums[-1], 0))
    chosen = (sums[:-1] <= wanted).sum(axis=0)
    picked = chosen, np.arange(len(share))
    return chosen, _share_of(wanted - sums[picked] + masses[picked], masses[picked])


def _share_of(part: Floats, whole: Floats) -> Floats:
    return np.clip(part / np.where(whole > 0, whole, np.inf), 0, _BELOW_ONE)
