"""Draw the rows of the pool that a batch is chosen from."""

from dataclasses import dataclass, replace

import numpy as np

from emcm_plugin._typing import Floats, Positions, Table
from emcm_plugin.batch.candidates import Candidates
from emcm_plugin.batch.costs import fits, relative_prices
from emcm_plugin.tables.pools import Scan
from emcm_plugin.tables.ranking import priorities
from emcm_plugin.tables.row_keys import Experiments, Hashes

SHORTLIST_ROWS = 4096  # a query on this many takes about a third of a second


@dataclass(frozen=True)
class Shortlist:
    """The whole pool in random order or, if it is large, a sample that stands for it.

    Attributes
    ----------
    positions, weights : array
        How many pool rows each stands for.
    n_uniform, share : int and float
        The first this many were drawn uniformly, and are this share of all that may be ordered.
    """

    pool: Candidates
    positions: Positions
    weights: Floats
    n_uniform: int
    share: float

    @classmethod
    def draw(
        cls, pool: Candidates, n: int, budget: float | None, rng: np.random.Generator
    ) -> "Shortlist":
        """Draw uniformly, and add affordable rows, of which such a sample may hold none."""
        allowed = pool.may_order
        costs = pool.costs
        n_rows = pool.n_rows if allowed is None else int(allowed.sum())
        # Of a large pool, a scan finds the other half.
        size = n_rows if n_rows <= max(SHORTLIST_ROWS, 2 * n) else max(SHORTLIST_ROWS // 2, 2 * n)
        positions = rng.choice(n_rows, size, replace=False)
        positions = positions if allowed is None else np.flatnonzero(allowed)[positions]
        drawn = cls(pool, positions, np.full(size, n_rows / size), size, size / n_rows)
        if not drawn.is_whole_pool and pool.in_context is not None and costs is not None:
            inside = np.flatnonzero(pool.in_context)  # cheaper rows may crowd these out
            drawn = drawn.extended(rng.choice(inside, min(len(inside), size // 4), replace=False))
        if drawn.is_whole_pool or costs is None or not np.ptp(costs):
            return drawn
        cheap = np.flatnonzero(fits(costs, budget) & (True if allowed is None else allowed))
        if len(cheap) > size // 2:
            keys = priorities(1 / relative_prices(costs[cheap]), cheap, int(positions[0]))
            cheap = np.sort(cheap[np.argpartition(-keys, size // 2)[: size // 2]])
        return drawn.extended(cheap)

    @property
    def is_whole_pool(self) -> bool:
        """Whether no row is left out."""
        return self.share == 1

    def extended(self, positions: Positions) -> "Shortlist":
        """Add rows that stand only for themselves, as do any of them that the sample had."""
        new = positions[~np.isin(positions, self.positions)]
        weights = np.where(np.isin(self.positions, positions), 1, self.weights)
        weights = np.append(weights, np.ones(len(new)))
        return replace(self, positions=np.append(self.positions, new), weights=weights)

    def with_distinct(self, experiments: Experiments, limit: int) -> "Shortlist":
        """Add the pool's first distinct rows, for when copies crowd them out of a sample."""
        search = _FindDistinct(experiments, limit)
        return self.extended(self.pool.scan(Scan(search.visit, search.merge))[0])


_Distinct = tuple[Positions, Hashes]


@dataclass
class _FindDistinct:
    experiments: Experiments
    limit: int

    def visit(self, block: Table, offset: int) -> _Distinct:
        return self.merge([(offset + np.arange(block.shape[0]), self.experiments.keys(block))])

    def merge(self, parts: list[_Distinct]) -> _Distinct:
        positions, keys = map(np.concatenate, zip(*parts, strict=True))
        firsts = np.sort(np.unique(keys, return_index=True)[1])[: self.limit]
        return positions[firsts], keys[firsts]
