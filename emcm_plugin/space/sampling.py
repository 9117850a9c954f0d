"""Draw distinct, evenly spread rows of a region, without ever building a large grid."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.stats import qmc

from emcm_plugin.aliases import Floats
from emcm_plugin.arguments import SEED_LIMIT
from emcm_plugin.space.region import Region
from emcm_plugin.tables.hashing import row_hashes

_BLOCK = 2**15  # rows at a time, which bounds the memory
_PATIENCE = 2**17  # draws without a new row after which there are taken to be no more
_LISTABLE = 2**21  # rows that can be gone through in about a second
_FEWEST_PASSING = 10  # of _PATIENCE draws; with fewer, a sample would take minutes
_SOBOL_BITS = 30


def sample(region: Region, n: int, rng: np.random.Generator) -> Floats:
    """Return `n` distinct rows, or all that there are."""
    found, size = _Found(region), region.size
    tried = in_vain = 0
    if size > n:
        for shares in _sobol_blocks(len(region.axes), n, rng):
            is_new = found.add(region.quantile(shares))
            tried, in_vain = tried + len(shares), 0 if is_new else in_vain + len(shares)
            if found.count >= n or tried >= size or in_vain >= _PATIENCE:
                break
    # Chance is slow to find the last rows of a finite space, so go through them all.
    if found.count < n and size <= max(n, _LISTABLE, 16 * tried):
        drawn = found.count
        for cells in _all_blocks(region):
            found.add(cells)
        order = np.append(np.arange(drawn), drawn + rng.permutation(found.count - drawn))
        return found.cells()[order[:n]]
    return found.cells()[:n]


def distinct_rows(region: Region, cells: Floats) -> Floats:
    """Return the first copy of each row that the region allows."""
    found = _Found(region)
    found.add(cells)
    return found.cells()


def refuse_if_nearly_empty(region: Region) -> None:
    """Refuse a region from which rows could not be drawn, before anyone waits for them."""
    passed = tried = 0
    for shares in _sobol_blocks(len(region.axes), 256, np.random.default_rng(0)):
        passed, tried = passed + region.allows(region.quantile(shares)).sum(), tried + len(shares)
        if passed >= _FEWEST_PASSING:
            return
        if tried >= min(region.size, _PATIENCE):
            break
    if region.size <= _LISTABLE:
        if any(region.allows(cells).any() for cells in _all_blocks(region)):
            return
        passed, tried = 0, int(region.size)
    if region.where is None:
        raise ValueError(
            f"Next to no amounts meet the mixtures {[tuple(m.parts) for m in region.mixtures]}. "
            "Widen their parts' bounds, or give them steps that divide one another."
        )
    raise ValueError(
        f"where passes {passed} of {tried:,} rows of the space, which is too few to draw from. "
        "Check the rule and its units, or narrow the ranges towards it. State a sum as "
        "mixtures={('a', 'b'): 1.0}, and a limit on the number of ingredients as max_parts."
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
