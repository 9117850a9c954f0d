"""Score the pool with a committee, keeping its best rows or every value."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from emcm_plugin.aliases import Floats, Picks, Positions, Table
from emcm_plugin.batch.rule import spread
from emcm_plugin.committee.formulas import Committee, Extent
from emcm_plugin.query.diagnostics import warn_if_uninformative
from emcm_plugin.query.inputs import Query
from emcm_plugin.query.members import scan_with
from emcm_plugin.selection.ranking import contenders, settled, top

Formula = Callable[[Table], tuple[Floats, Extent]]


def best_rows(query: Query, committee: Committee, formula: Formula) -> Picks:
    """Return the top rows by a formula, or a spread where it cannot tell rows apart."""
    keep = _KeepTop(formula, query.n, query.tie_seed)
    positions, scores, extent = scan_with(query, committee, keep.visit, keep.merge)
    if warn_if_uninformative(query, extent):
        return spread(query)
    return positions, settled(scores)


def all_scores(query: Query, committee: Committee, formula: Formula) -> Floats:
    """Return every row's score."""
    keep = KeepRows(formula)
    scores, extent = scan_with(query, committee, keep.visit, keep.merge)
    warn_if_uninformative(query, extent, "The scores say little.")
    return scores


_Top = tuple[Positions, Floats, Extent]


@dataclass
class _KeepTop:
    formula: Formula
    n: int
    seed: int

    def visit(self, block: Table, offset: int) -> _Top:
        scores, extent = self.formula(block)
        rows = contenders(scores, self.n)
        return self._best(offset + rows, scores[rows], extent)

    def merge(self, parts: list[_Top]) -> _Top:
        positions, scores, extents = zip(*parts, strict=True)
        return self._best(np.concatenate(positions), np.concatenate(scores), Extent.merge(extents))

    def _best(self, positions: Positions, scores: Floats, extent: Extent) -> _Top:
        best = top(scores, positions, self.n, self.seed)
        return positions[best], scores[best], extent


@dataclass
class KeepRows:
    """The two halves of a scan that keeps a formula's values, for all rows or for `wanted`."""

    formula: Formula
    wanted: Positions | None = None  # sorted

    def visit(self, block: Table, offset: int) -> tuple[Floats, Extent]:
        """Return one block's values."""
        values, extent = self.formula(block)
        if self.wanted is not None:
            first, last = np.searchsorted(self.wanted, [offset, offset + len(values)])
            values = values[self.wanted[first:last] - offset]
        return settled(values), extent

    def merge(self, parts: list[tuple[Floats, Extent]]) -> tuple[Floats, Extent]:
        """Join several blocks' values."""
        values, extents = zip(*parts, strict=True)
        return np.concatenate(values), Extent.merge(extents)
