"""Find the rows that a model fails on, so that an error can name them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice

from emcm_plugin._typing import Table
from emcm_plugin.models.model import Model, RefusedRows, predict_mean
from emcm_plugin.tables.containers import take_rows

MAX_NAMED = 5  # a round number: enough to show what the rows have in common


@dataclass
class FindCulprits:
    """The two halves of a scan for the first few rows that some model refuses."""

    models: Sequence[Model]
    n_found: int = 0

    def visit(self, block: Table, offset: int) -> list[int]:
        """Return the positions of one block's first such rows."""
        found = list(islice(self._halve(block, offset), max(0, MAX_NAMED - self.n_found)))
        self.n_found += len(found)
        return found

    def merge(self, parts: list[list[int]]) -> list[int]:
        """Join several blocks' positions."""
        return list(chain(*parts))[:MAX_NAMED]

    def _halve(self, rows: Table, offset: int) -> Iterator[int]:
        try:
            predict_mean(self.models, rows)
            return
        except RefusedRows:
            middle = rows.shape[0] // 2
        if not middle:
            yield offset
            return
        yield from self._halve(take_rows(rows, slice(middle)), offset)
        yield from self._halve(take_rows(rows, slice(middle, None)), offset + middle)


def listed(positions: list[int], name: str) -> str:
    """Word the positions for the start of an error."""
    more = ", and perhaps more" if len(positions) == MAX_NAMED else ""
    noun = "position" if len(positions) == 1 else "positions"
    return f"The model fails on {name} at {noun} {', '.join(map(str, positions))}{more}."
