"""Draw distinct, evenly spread rows of a region, without ever building a large grid."""

from collections.abc import Iterator
from itertools import chain

import numpy as np
import pandas as pd
from scipy.stats import qmc

from emcm_plugin._typing import Floats, Mask
from emcm_plugin._validation import SEED_LIMIT
from emcm_plugin._warnings import warn
from emcm_plugin.space import walking
from emcm_plugin.space.distribution_axis import Distributed
from emcm_plugin.space.feasible_region import Region
from emcm_plugin.space.rare_levels import ListedLevels
from emcm_plugin.tables.row_keys import row_hashes

_BLOCK = 2**15  # rows at a time, which bounds the memory
_PATIENCE = 2**17  # draws without a new row after which there are taken to be no more
_LISTABLE = 2**21  # rows that can be gone through in about a second
_RARE_PASS = 1 / 64  # below this share, and past _LISTABLE draws, walking is quicker than drawing
_CHAINS = 256
_ROWS_FOR_A_CHAIN = 8
_MOST_CHAINS = 4096
_BLOCKS_FOR_A_LEVEL = 10  # about _PATIENCE draws
_SOBOL_BITS = 30


def sample(region: Region, n: int, rng: np.random.Generator) -> Floats:
    """Return `n` distinct rows, or all that there are."""
    cells = _evenly_spread(region, n, rng)
    if region.where is None or len(cells) < n:
        return cells
    return _with_rare_levels(region, cells, rng)


def sample_by_chance(region: Region, n: int, rng: np.random.Generator) -> tuple[Floats, bool]:
    """Return up to `n` rows that are as common as in the space, and whether it has no others.

    A distribution on steps makes some rows likelier than others, so those come up several times.
    """
    if not any(isinstance(axis, Distributed) and axis.step for axis in region.axes.values()):
        cells = sample(region, n, rng)
        return cells, len(cells) < n
    blocks = []
    n_found = n_tried = 0
    for shares in _sobol_blocks(len(region.axes), n, rng):
        cells = region.quantile(shares)
        blocks.append(cells[region.allows(cells)])
        n_found += len(blocks[-1])
        n_tried += len(shares)
        if n_found >= n or n_tried >= _LISTABLE:
            break
    if not n_found:  # only a walk finds the rows that pass such a rule
        return sample(region, n, rng), False
    return np.concatenate(blocks)[:n], False


def _evenly_spread(region: Region, n: int, rng: np.random.Generator) -> Floats:
    found = _Found(region)
    size = region.size
    tried = in_vain = 0
    if size > n:
        for shares in _sobol_blocks(len(region.axes), n, rng):
            is_new = found.add(region.quantile(shares))
            tried = tried + len(shares)
            in_vain = 0 if is_new else in_vain + len(shares)
            if found.count >= n or tried >= size or in_vain >= _PATIENCE:
                break
            is_slow = (found.count + 0.1) / tried < min(_RARE_PASS, n / _LISTABLE)
            if region.where is not None and tried >= _BLOCK and is_slow:
                break
    # Chance is slow to find the last rows of a finite space, so go through them all.
    if found.count < n and size <= max(n, _LISTABLE, 16 * tried):
        drawn = found.count
        for cells in _all_blocks(region):
            found.add(cells)
        order = np.append(np.arange(drawn), drawn + rng.permutation(found.count - drawn))
        return found.cells()[order[:n]]
    if found.count < n and region.where is not None:
        starts = _starts(region, _LISTABLE // 2, _CHAINS // 4, rng)
        _walk_until(found, n, starts, np.zeros(starts.shape, dtype=bool), rng)
    return found.cells()[:n]


def _with_rare_levels(region: Region, cells: Floats, rng: np.random.Generator) -> Floats:
    """Give each rare level an even share of the rows, in place of others."""
    levels = ListedLevels(region)
    rare = np.flatnonzero(levels.are_rare())
    starts = _starts(region, _BLOCK, _BLOCK, rng) if len(rare) else cells[:0]
    has_level = levels.held_by(region.quantile(starts))[:, rare] if len(starts) else None
    if has_level is None or not has_level.any():
        return cells
    shares = has_level.any(axis=0) / levels.sizes[rare]
    n_rare = round(len(cells) * min(shares.sum(), 0.5))
    weights = has_level @ (shares / np.maximum(has_level.sum(axis=0), 1))
    chosen = rng.choice(len(starts), _CHAINS, p=weights / weights.sum())
    is_held = has_level[chosen] @ np.eye(len(region.axes), dtype=bool)[levels.places[rare]]
    found = _Found(region)
    _walk_until(found, n_rare, starts[chosen], is_held, rng)
    both = distinct_rows(region, np.vstack([found.cells()[:n_rare], cells]))
    return both[rng.permutation(len(cells))]


def _starts(region: Region, most: int, enough: int, rng: np.random.Generator) -> Floats:
    blocks = []
    for shares in walking.starts(region, most, rng):
        blocks.append(shares)
        if sum(map(len, blocks)) >= enough:
            break
    return np.concatenate(blocks)


def _walk_until(
    found: "_Found", n: int, starts: Floats, is_held: Mask, rng: np.random.Generator
) -> None:
    """Add rows until there are `n`, or the chains find no more."""
    if not len(starts) or found.count >= n:
        return
    n_chains = np.clip(n // _ROWS_FOR_A_CHAIN, _CHAINS, _MOST_CHAINS)
    chains = np.resize(rng.permutation(len(starts)), n_chains)
    for cells in walking.walk(found.region, starts[chains], is_held[chains], rng):
        if not found.add(cells) or found.count >= n:
            return


def distinct_rows(region: Region, cells: Floats) -> Floats:
    """Return the first copy of each row that the region allows."""
    found = _Found(region)
    found.add(cells)
    return found.cells()


def check_rule(region: Region) -> None:
    """Refuse a region from which no row can be drawn, and warn of levels that none has."""
    levels = ListedLevels(region)
    rng = np.random.default_rng(0)
    is_missing = levels.is_named & (region.where is not None)
    has_rows = False
    blocks = _all_blocks(region)
    if region.size > _PATIENCE:
        found = walking.starts(region, _LISTABLE // 2, rng)
        drawn = (region.quantile(shares) if len(shares) else shares for shares in found)
        blocks = chain(drawn, blocks if region.size <= _LISTABLE else ())
    for count, cells in enumerate(blocks):
        cells = cells[region.allows(cells)]
        has_rows |= len(cells) > 0
        is_missing &= ~levels.held_by(cells).any(axis=0)
        if has_rows and (not is_missing.any() or count >= _BLOCKS_FOR_A_LEVEL):
            break
    if not has_rows and region.where is None:
        raise ValueError(
            f"Next to no amounts meet the mixtures {[tuple(m.parts) for m in region.mixtures]}. "
            "Widen their parts' bounds, or give them steps that divide one another."
        )
    if not has_rows:
        raise ValueError(
            "where passes none of the rows that were tried, at the ends of the ranges or within "
            "them. Check the rule and its units, or narrow the ranges towards it. State an exact "
            "sum as mixtures={('a', 'b'): 1.0}, and give steps to a column that must equal a value."
        )
    if is_missing.any():
        warn(
            f"where passes no row that was tried with {levels.describe(is_missing)}, so none will "
            "be ordered. Check the rule, or take the level out of the space."
        )


class _Found:
    """The distinct allowed rows so far, in the order in which they came."""

    def __init__(self, region: Region) -> None:
        self.region = region
        self.blocks = [np.empty((0, len(region.axes)))]
        self.hashes = np.empty(0, dtype=np.uint64)

    @property
    def count(self) -> int:
        return len(self.hashes)

    def add(self, cells: Floats) -> bool:
        cells = cells[self.region.allows(cells)]
        hashes = np.append(self.hashes, row_hashes(cells))
        is_first = ~pd.Index(hashes).duplicated()
        self.blocks.append(cells[is_first[self.count :]])
        self.hashes = hashes[is_first]
        return len(self.blocks[-1]) > 0

    def cells(self) -> Floats:
        return np.concatenate(self.blocks)


def _sobol_blocks(width: int, n: int, rng: np.random.Generator) -> Iterator[Floats]:
    """Yield one scrambled Sobol sequence, doubling its length each time up to a block."""
    engine = qmc.Sobol(width, bits=_SOBOL_BITS, seed=int(rng.integers(SEED_LIMIT)))
    count = min(_BLOCK, 1 << (n - 1).bit_length())
    while engine.num_generated + count <= 2**_SOBOL_BITS:
        # The noise reaches the values of a very long axis that lie between Sobol's.
        yield engine.random(count) + rng.random((count, width)) * (0.999 / 2**_SOBOL_BITS)
        count = min(_BLOCK, engine.num_generated)


def _all_blocks(region: Region) -> Iterator[Floats]:
    size = int(region.size)
    for start in range(0, size, _BLOCK):
        yield region.at(np.arange(start, min(start + _BLOCK, size)))
