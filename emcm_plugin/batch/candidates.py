"""A pool, with what the batch rule knows of each of its rows."""

import numpy as np

from emcm_plugin._typing import Floats, Mask, Positions, Table
from emcm_plugin.tables.pools import MemoryPool, Pool, Result, Scan


class Candidates(Pool):
    """The rows of a `source` pool, and the terms on which each may be picked.

    Attributes
    ----------
    costs, groups, results, in_context : array or None
        For each row: its price, a code from 0 for its group, the results that are known in
        advance, with NaN for the rest, and whether it lies in the context.
    is_described : bool
        Whether its rows are drawn from a space, and can be refined.
    """

    is_described = False

    def __init__(self, source: Pool) -> None:
        self.source = source
        self.n_rows = source.n_rows
        self.is_remote = source.is_remote
        self.costs: Floats | None = None
        self.groups: Positions | None = None
        self.results: Floats | None = None
        self.in_context: Mask | None = None

    @property
    def table(self) -> Table:
        """All the rows of a pool in memory."""
        assert isinstance(self.source, MemoryPool)
        return self.source.take(slice(None))

    @property
    def may_order(self) -> Mask | None:
        """With a context, a mask of the rows in it, and of others that cost less than most."""
        if self.in_context is None or self.costs is None or not self.in_context.any():
            return self.in_context
        return np.asarray(self.in_context | (self.costs < np.median(self.costs[self.in_context])))

    def take(self, positions: Positions) -> Table:
        """Return the rows at `positions`, in that order."""
        return self.source.take(positions)

    def scan(self, scan: Scan[Result]) -> Result:
        """Visit every block, and return the merged result."""
        return self.source.scan(scan)

    def refine(self, centres: Table) -> Positions:
        """Add rows near some that look good, and return their positions. A list has no more."""
        return np.arange(0)
