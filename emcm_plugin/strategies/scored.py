"""Score the pool with a committee, keeping its best rows or every value."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from emcm_plugin._typing import Floats, Picks, Positions, Table
from emcm_plugin.query.diagnostics import warn_all_labelled, warn_if_uninformative
from emcm_plugin.query.inputs import Query
from emcm_plugin.query.members import scan_with
from emcm_plugin.strategies.farthest import spread
from emcm_plugin.strategies.formulas import Committee, Extent
from emcm_plugin.strategies.repeats import labelled_set
from emcm_plugin.tables.containers import take_rows
from emcm_plugin.tables.ranking import contenders, round_scores, top_indices
from emcm_plugin.tables.row_keys import RowSet

Formula = Callable[[Table], tuple[Floats, Extent]]

_FINITE = 1e308


def best_rows(query: Query, committee: Committee, formula: Formula) -> Picks:
    """Return the top rows by a formula, labelled ones last, or a spread if it tells none apart."""
    known = labelled_set(query)
    keep = _KeepTop(formula, query.n, query.tie_seed, known)
    best = scan_with(query, committee, keep.visit, keep.merge)
    if warn_if_uninformative(query, best.extent):
        return spread(query)
    if best.is_labelled.all():
        warn_all_labelled()
    return best.positions, np.minimum.accumulate(round_scores(best.scores))


def all_scores(query: Query, committee: Committee, formula: Formula) -> Floats:
    """Return every row's score."""
    keep = KeepRows(formula)
    scores, extent = scan_with(query, committee, keep.visit, keep.merge)
    warn_if_uninformative(query, extent, "The scores say little.")
    return scores


def _evaluated(formula: Formula, block: Table, offset: int, limit: float) -> tuple[Floats, Extent]:
    """Apply a formula, refusing values that would overflow or already have."""
    with np.errstate(over="ignore", invalid="ignore"):
        values, extent = formula(block)
    if not max(values.max(), -values.min()) <= limit:
        row = offset + np.argwhere(~(np.abs(values) <= limit))[0, 0]
        raise ValueError(
            f"The pool row at position {row} has cells or predictions too large to score. Replace "
            "a code for a missing value with NaN, or rescale the column or take its logarithm."
        )
    return values, extent


class _Top(NamedTuple):
    positions: Positions
    scores: Floats
    is_labelled: NDArray[np.bool_]
    extent: Extent


@dataclass
class _KeepTop:
    formula: Formula
    n: int
    seed: int
    known: RowSet | None

    def visit(self, block: Table, offset: int) -> _Top:
        scores, extent = _evaluated(self.formula, block, offset, _FINITE)
        # Only contenders are looked up, in a widening field until enough of them are unlabelled.
        field = self.n
        while True:
            rows = contenders(scores, field)
            is_labelled = np.zeros(len(rows), dtype=bool)
            if self.known is not None:
                is_labelled = self.known.contains(take_rows(block, rows))
            if (~is_labelled).sum() >= self.n or len(rows) == len(scores):
                return self._best(_Top(offset + rows, scores[rows], is_labelled, extent))
            field = 4 * len(rows)

    def merge(self, parts: list[_Top]) -> _Top:
        positions, scores, flags, extents = zip(*parts, strict=True)
        joined = np.concatenate(positions), np.concatenate(scores), np.concatenate(flags)
        return self._best(_Top(*joined, Extent.merge(extents)))

    def _best(self, found: _Top) -> _Top:
        positions, scores, is_labelled, extent = found
        groups = np.flatnonzero(~is_labelled), np.flatnonzero(is_labelled)
        ranked = [
            rows[top_indices(scores[rows], positions[rows], self.n, self.seed)] for rows in groups
        ]
        best = np.concatenate(ranked)[: self.n]
        return _Top(positions[best], scores[best], is_labelled[best], extent)


@dataclass
class KeepRows:
    """The two halves of a scan that keeps a formula's values, for all rows or for `wanted`."""

    formula: Formula
    wanted: Positions | None = None  # sorted
    limit: float = _FINITE

    def visit(self, block: Table, offset: int) -> tuple[Floats, Extent]:
        """Return one block's values."""
        values, extent = _evaluated(self.formula, block, offset, self.limit)
        if self.wanted is not None:
            first, last = np.searchsorted(self.wanted, [offset, offset + len(values)])
            values = values[self.wanted[first:last] - offset]
        return round_scores(values), extent

    def merge(self, parts: list[tuple[Floats, Extent]]) -> tuple[Floats, Extent]:
        """Join several blocks' values."""
        values, extents = zip(*parts, strict=True)
        return np.concatenate(values), Extent.merge(extents)
