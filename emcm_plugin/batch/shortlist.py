"""Draw the distinct candidate rows that a batch is chosen from."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from emcm_plugin.aliases import Picks, Positions, Table
from emcm_plugin.pool.base import Scan
from emcm_plugin.query.inputs import Query
from emcm_plugin.selection.greedy import Batch, descending
from emcm_plugin.tables.cells import row_hashes
from emcm_plugin.tables.containers import take_rows

SHORTLIST_ROWS = 4096


class Shortlist:
    """The pool's distinct rows in random order, or those of a uniform sample if it is large.

    Attributes
    ----------
    positions, rows : array and table
        The candidates.
    counts : array
        How many of the sampled rows each stands for.
    is_labelled : array of bool
        Marks copies of labelled rows.
    """

    def __init__(self, query: Query) -> None:
        self.query, pool = query, query.pool
        size = min(pool.n_rows, max(SHORTLIST_ROWS, 2 * query.n))
        self.sample: Positions = query.rng.choice(pool.n_rows, size, replace=False)
        self.known = np.empty(0, np.uint64) if query.X is None else row_hashes(query.X)
        self._read_sample()
        if (~self.is_labelled).sum() < query.n and size < pool.n_rows:
            search = _FindDistinct(query.n + len(self.known))
            found = pool.scan(Scan(search.visit, search.merge))[0]
            self.sample = np.append(self.sample, np.setdiff1d(found, self.sample))
            self._read_sample()

    def _read_sample(self) -> None:
        rows = self.query.pool.take(self.sample)
        hashes = row_hashes(rows)
        _, firsts, counts = np.unique(hashes, return_index=True, return_counts=True)
        order = np.argsort(firsts)
        firsts, self.counts = firsts[order], counts[order].astype(np.float64)
        self.positions, self.rows = self.sample[firsts], take_rows(rows, firsts)
        # NumPy 2.0's default method overflows on large unsigned values.
        self.is_labelled = np.isin(hashes[firsts], self.known, kind="sort")

    def picks(self, batch: Batch) -> Picks:
        """Return the batch, topped up with copies if the distinct rows ran out."""
        picked = self.positions[batch.picks]
        copies = self.sample[~np.isin(self.sample, picked)][: self.query.n - len(picked)]
        gains = np.append(batch.gains, np.zeros(len(copies)))
        return np.concatenate([picked, copies]), descending(gains)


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
