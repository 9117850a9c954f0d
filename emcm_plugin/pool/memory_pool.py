"""A pool held by this process: an array, memory map, frame or sparse matrix."""

from tqdm.auto import tqdm

from emcm_plugin._typing import Positions, Table
from emcm_plugin.pool.base import Pool, Result, Scan, conformed, scan_table
from emcm_plugin.tables.containers import take_rows


class MemoryPool(Pool):
    """Rows that can be sliced directly."""

    def __init__(self, table: Table, progress: bool = False) -> None:
        self.table = table
        self.progress = progress
        self.n_rows = table.shape[0]

    def take(self, positions: Positions | slice) -> Table:
        """Return the rows at `positions`, in that order."""
        return conformed(take_rows(self.table, positions), self.schema)

    def scan(self, scan: Scan[Result]) -> Result:
        """Visit every block, and return the merged result."""
        if not self.progress:
            return scan_table(self.table, 0, scan, self.schema)
        with tqdm(total=self.n_rows, desc="Scanning the pool", unit="row") as bar:
            return scan_table(self.table, 0, scan, self.schema, bar.update)
