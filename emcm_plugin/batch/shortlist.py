"""Draw the distinct candidate rows that a batch is chosen from."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from emcm_plugin.aliases import Floats, Picks, Positions, Table
from emcm_plugin.pool.base import Scan
from emcm_plugin.query.inputs import Query
from emcm_plugin.selection.coverage import cover
from emcm_plugin.selection.ranking import Batch
from emcm_plugin.tables.cells import row_hashes
from emcm_plugin.tables.containers import take_rows
from emcm_plugin.tables.coordinates import Encoder
from emcm_plugin.tables.scaling import Unitless, column_extremes, unitless
from emcm_plugin.tables.stacking import stack_rows

SHORTLIST_ROWS = 4096
_REVISITED_PICKS = 5


class Shortlist:
    """The pool's distinct rows in random order, or those of a uniform sample if it is large.

    Attributes
    ----------
    rows : table
        The labelled rows, of which there are `n_labelled`, and then the candidates.
    counts : array
        How many of the sampled rows each candidate stands for.
    batch : Batch
        Empty at first. Copies of labelled rows come last.
    n : int
        How many candidates to pick.
    """

    def __init__(self, query: Query) -> None:
        self.query, pool = query, query.pool
        size = min(pool.n_rows, max(SHORTLIST_ROWS, 2 * query.n))
        self.sample: Positions = query.rng.choice(pool.n_rows, size, replace=False)
        self.n_labelled = 0 if query.X is None else query.X.shape[0]
        self._read_sample()
        if (~self.batch.deferred).sum() < query.n and size < pool.n_rows:
            search = _FindDistinct(query.n + self.n_labelled)
            found = pool.scan(Scan(search.visit, search.merge))[0]
            self.sample = np.append(self.sample, np.setdiff1d(found, self.sample))
            self._read_sample()
        self.n = min(query.n, len(self.positions))

    def _read_sample(self) -> None:
        query, start = self.query, self.n_labelled
        rows = query.pool.take(self.sample)
        rows = stack_rows([query.X, rows]) if start else rows
        hashes = row_hashes(rows)
        _, firsts, counts = np.unique(hashes[start:], return_index=True, return_counts=True)
        order = np.argsort(firsts)
        firsts, self.counts = firsts[order], counts[order].astype(np.float64)
        self.positions = self.sample[firsts]
        self.rows = take_rows(rows, np.concatenate([np.arange(start), start + firsts]))
        # NumPy 2.0's default method overflows on large unsigned values.
        self.batch = Batch(np.isin(hashes[start + firsts], hashes[:start], kind="sort"))

    @cached_property
    def inputs(self) -> Unitless:
        """`rows` as points that do not depend on the columns' units."""
        features = self.query.features(self.rows)
        return unitless(Encoder(features)(features))

    def picks(self) -> Picks:
        """Return the batch, topped up with copies if the distinct rows ran out."""
        picked = self.positions[self.batch.picks]
        copies = self.sample[~np.isin(self.sample, picked)][: self.query.n - len(picked)]
        gains = np.append(self.batch.gains, np.zeros(len(copies)))
        return np.concatenate([picked, copies]), descending(gains)


def descending(gains: Floats) -> Floats:
    """Cap each pick's gain by the earlier ones', so that scores follow the order of the batch."""
    return np.minimum.accumulate(np.maximum(gains, 0))


def spread(query: Query, shortlist: Shortlist | None = None) -> Picks:
    """Pick rows that represent the pool, away from any that are labelled."""
    shortlist = shortlist or Shortlist(query)
    points, start = shortlist.inputs.clipped, shortlist.n_labelled
    # Scaled by its range, a column that separates clusters outweighs one of noise.
    low, high = column_extremes(points, 0)
    points = points @ sparse.diags(1 / np.where(high > low, high - low, 1))
    weights = shortlist.counts / shortlist.counts.sum()
    batch = shortlist.batch
    cover(points[start:], points[:start], weights, batch, shortlist.n, favour_far=False)
    # The first picks were compromises between clusters, so make each again, given the rest.
    for slot in range(min(shortlist.n, _REVISITED_PICKS)):
        with batch.replacing(slot):
            centres = points[[*range(start), *(start + pick for pick in batch.picks)]]
            cover(points[start:], centres, weights, batch, 1, favour_far=False)
    return shortlist.picks()


_Distinct = tuple[Positions, NDArray[np.uint64]]


@dataclass
class _FindDistinct:
    """Find the pool's first distinct rows, for when copies crowd them out of a sample."""

    limit: int

    def visit(self, block: Table, offset: int) -> _Distinct:
        return self.merge([(offset + np.arange(block.shape[0]), row_hashes(block))])

    def merge(self, parts: list[_Distinct]) -> _Distinct:
        positions, hashes = map(np.concatenate, zip(*parts, strict=True))
        firsts = np.sort(np.unique(hashes, return_index=True)[1])[: self.limit]
        return positions[firsts], hashes[firsts]
