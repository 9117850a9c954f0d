"""Reach the rows that few random ones resemble: start at the ends of ranges, and walk from there.

A row is held as shares, one from 0 to 1 for each column. Shares that are evenly spread give rows
that are, so one random walk serves ranges, levels, distributions and mixtures.
"""

from collections.abc import Iterator

import numpy as np

from emcm_plugin._typing import Floats, Mask, Positions
from emcm_plugin.space.axis import Categories
from emcm_plugin.space.feasible_region import Region

FEW_VALUES = 16  # a column of numbers with no more is a choice among levels
_FIRST_BLOCK = 256
_LARGEST_BLOCK = 2**15
_RELEASES, _BURN_IN, _THINNING = 3, 300, 10  # twelve parts of a sum settle in about 200 steps


def starts(region: Region, most: int, rng: np.random.Generator) -> Iterator[Floats]:
    """Yield those that pass of `most` draws, in which any number of cells lie at an end."""
    is_ordered = np.array([not isinstance(axis, Categories) for axis in region.axes.values()])
    tried = 0
    while tried < most:
        n = min(max(tried, _FIRST_BLOCK), _LARGEST_BLOCK)
        shares, lots, sides = rng.random((3, n, len(is_ordered)))
        # Each row has chances of its own, which are 0 or 1 for many, so that corners come up.
        at_end = rng.uniform(-0.3, 1.2, (n, 1))
        at_top = rng.uniform(-1, 2, (n, 1))
        shares = np.where(is_ordered & (lots < at_end), sides < at_top, shares)
        tried += n
        yield shares[_passes(region, shares)]


def walk(
    region: Region, shares: Floats, is_held: Mask, rng: np.random.Generator
) -> Iterator[Floats]:
    """Yield, without end, the rows that chains reach from `shares`, whose held cells stay."""
    shares = shares.copy()
    # Each in an order of its own, since of two parts at 0 the rule may let either leave.
    for columns in np.tile(np.argsort(rng.random(shares.shape)), _RELEASES).T:
        _leave_ends(region, shares, columns, rng)
    n_steps = _BURN_IN
    while True:
        for _ in range(n_steps):
            _step(region, shares, is_held, rng)
        n_steps = _THINNING
        yield region.quantile(shares)


def _leave_ends(
    region: Region, shares: Floats, columns: Positions, rng: np.random.Generator
) -> None:
    """Move one cell of each row off its end, in place, except where the rule needs it there."""
    rows = np.flatnonzero(_is_at_end(shares[np.arange(len(shares)), columns]))
    moved = shares[rows]
    cells = (np.arange(len(rows)), columns[rows])
    moved[cells] = abs(moved[cells] - rng.uniform(0, 1e-3, len(rows)))
    is_allowed = _passes(region, moved)
    shares[rows[is_allowed]] = moved[is_allowed]


def _step(region: Region, shares: Floats, is_held: Mask, rng: np.random.Generator) -> None:
    """Take one Metropolis step, in place.

    Half the chains move one column. The others move by the gap between two chains, which follows
    the shape of what the rule allows (ter Braak, 2006).
    """
    n, width = shares.shape
    is_at_end = _is_at_end(shares)
    sizes = 10 ** rng.uniform(-2, 0, (n, 1))
    is_chosen = np.arange(width) == rng.integers(width, size=(n, 1))
    alone = is_chosen * sizes * rng.normal(size=(n, 1))
    together = ~is_at_end * np.sqrt(sizes) * np.subtract(*shares[rng.integers(n, size=(2, n))])
    shifts = np.where(rng.random((n, 1)) < 0.5, alone, together)
    # A row that needs a loading of 0 keeps its levels, or it would leave and never come back.
    axes = region.axes.values()
    is_choice = np.array([isinstance(axis, Categories) or axis.size <= FEW_VALUES for axis in axes])
    shifts[is_held | (is_choice & is_at_end.any(axis=1, keepdims=True))] = 0
    moved = shares + shifts
    rows = np.flatnonzero(((moved >= 0) & (moved <= 1)).all(axis=1) & shifts.any(axis=1))
    rows = rows[_passes(region, moved[rows])]
    shares[rows] = moved[rows]


def _is_at_end(shares: Floats) -> Mask:
    return np.asarray((shares == 0) | (shares == 1))


def _passes(region: Region, shares: Floats) -> Mask:
    return region.allows(region.quantile(shares)) if len(shares) else np.zeros(0, dtype=bool)
