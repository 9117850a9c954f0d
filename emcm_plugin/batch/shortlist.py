"""Draw the distinct candidate rows that a batch is chosen from."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from emcm_plugin.aliases import Floats, Positions, Table
from emcm_plugin.batch.conditions import Conditions
from emcm_plugin.pool.base import Scan
from emcm_plugin.query.inputs import Query
from emcm_plugin.selection.greedy import relative_prices
from emcm_plugin.selection.roles import Mask
from emcm_plugin.selection.witnesses import priorities
from emcm_plugin.tables.cells import row_hashes
from emcm_plugin.tables.containers import take_rows
from emcm_plugin.tables.stacking import stack_rows

SHORTLIST_ROWS = 4096  # not tuned: a query on this many takes about a third of a second

_Hashes = NDArray[np.uint64]


class Shortlist:
    """The pool's distinct rows in random order, or those of a sample if it is large.

    Attributes
    ----------
    sample : array of int
        The positions that were drawn, copies included.
    positions, rows : array and table
        The candidates. Of several copies, the cheapest stands for all.
    originals : array of int
        For each position in `sample`, the candidate that it is, or is a copy of.
    weights : array
        For each position in `sample`, how many pool rows it stands for.
    copies : array
        How many copies of each candidate were drawn.
    is_labelled, is_pending, has_failed : array of bool
        Marks candidates that are copies of such rows.
    """

    def __init__(self, query: Query, conditions: Conditions) -> None:
        self._pool, self._costs, n = query.pool, conditions.costs, conditions.n
        size = min(self._pool.n_rows, max(SHORTLIST_ROWS, 2 * n))
        self._size = size
        self._tried = [
            np.empty(0, np.uint64) if rows is None else row_hashes(rows)
            for rows in (query.X, conditions.pending, conditions.failed)
        ]
        self.sample: Positions = query.rng.choice(self._pool.n_rows, size, replace=False)
        self.weights = np.full(size, self._pool.n_rows / size)
        self.is_whole_pool = size == self._pool.n_rows
        self._read(self._pool.take(self.sample))
        if self.is_whole_pool:
            return
        if (~(self.is_labelled | self.is_pending | self.has_failed)).sum() < n:
            search = _FindDistinct(n + sum(map(len, self._tried)))
            self.extend(self._pool.scan(Scan(search.visit, search.merge))[0])
        if self._costs is not None and np.ptp(self._costs):
            self.extend(_bargains(self._costs, conditions.budget, size // 2, int(self.sample[0])))

    def extend(self, positions: Positions) -> None:
        """Add rows that stand only for themselves."""
        positions = positions[~np.isin(positions, self.sample)]
        if len(positions):
            self.sample = np.append(self.sample, positions)
            self.weights = np.append(self.weights, np.ones(len(positions)))
            self._read(stack_rows([self.sampled_rows, self._pool.take(positions)]))

    def merge(self, positions: Positions, chances: Floats, chances_of_sample: Floats) -> None:
        """Add a second, independent sample, given each row's chance of being in it."""
        chances = np.append(chances_of_sample, chances[~np.isin(positions, self.sample)])
        self.extend(positions)
        is_drawn = (np.arange(len(chances)) < self._size) | np.isin(self.sample, positions)
        in_either = 1 - (1 - self._size / self._pool.n_rows) * (1 - chances)
        self.weights = np.where(is_drawn, 1 / in_either, 1)

    @property
    def counts(self) -> Floats:
        """How many pool rows each candidate stands for."""
        return np.bincount(self.originals, self.weights).astype(float)

    def _read(self, rows: Table) -> None:
        self.sampled_rows, hashes = rows, row_hashes(rows)
        costs = np.zeros(len(hashes)) if self._costs is None else self._costs[self.sample]
        by_cost = np.argsort(costs, kind="stable")
        firsts = np.sort(by_cost[np.unique(hashes[by_cost], return_index=True)[1]])
        by_hash = np.argsort(hashes[firsts])
        self.originals = by_hash[np.searchsorted(hashes[firsts], hashes, sorter=by_hash)]
        self.copies = np.bincount(self.originals).astype(float)
        self.positions, self.rows = self.sample[firsts], take_rows(rows, firsts)
        self.is_labelled, self.is_pending, self.has_failed = (
            _is_among(hashes[firsts], tried) for tried in self._tried
        )


def _is_among(hashes: _Hashes, others: _Hashes) -> Mask:
    # NumPy 2.0's default method overflows on large unsigned values.
    return np.isin(hashes, others, kind="sort")


def _bargains(costs: Floats, budget: float | None, size: int, seed: int) -> Positions:
    """Sample the affordable rows by their cheapness, since a uniform sample may hold none."""
    rows = np.flatnonzero(costs <= (np.inf if budget is None else budget))
    keys = priorities(1 / relative_prices(costs[rows]), rows, seed)
    return rows if len(rows) <= size else np.sort(rows[np.argpartition(-keys, size)[:size]])


_Distinct = tuple[Positions, _Hashes]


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
