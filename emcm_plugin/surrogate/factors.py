"""Encode the columns that have a kernel of their own: described ones, and a context."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse, special, stats

from emcm_plugin._typing import Floats, Mask, Positions, Table
from emcm_plugin.surrogate.descriptors import Describer
from emcm_plugin.surrogate.knowledge import Knowledge
from emcm_plugin.surrogate.rows import Described, Rows
from emcm_plugin.tables.containers import column_at, is_numeric, to_floats
from emcm_plugin.tables.matching import holds_value
from emcm_plugin.tables.row_keys import Hashes, row_hashes
from emcm_plugin.tables.stacking import side_by_side

_MOST_LEVELS = 8  # a context of more numbers than this is a condition that varies smoothly


class Factors:
    """Adds those columns to the points of the others.

    Attributes
    ----------
    columns : array of int
        Their positions in the rows.
    conditions : dict
        By position, the width of each context column that varies smoothly. These are the last
        smooth coordinates, and 0 in the context.
    level_columns, other_levels : list, and DataFrame
        The other context columns' positions, and the values of each level after the wanted one.
    """

    def __init__(self, knowledge: Knowledge, reference: Table, n_labelled: int) -> None:
        self.knowledge = knowledge
        self.columns: Positions = np.array(
            [*knowledge.context, *knowledge.describers], dtype=np.intp
        )
        self.scales = {
            at: _NormalScores(describer, column_at(reference, at))
            for at, describer in knowledge.describers.items()
        }
        self.conditions: dict[int, float] = {}
        for at in knowledge.context:
            column = column_at(reference, at)
            if is_numeric(column) and column.nunique() > _MOST_LEVELS and not column.hasnans:
                self.conditions[at] = float(np.ptp(to_floats(column)))
        self.level_columns = [at for at in knowledge.context if at not in self.conditions]
        self.other_levels = pd.DataFrame()
        if self.level_columns:
            cells, is_wanted = self._level_cells(reference)
            others = cells[:n_labelled][~is_wanted[:n_labelled]]
            self.other_levels = others[~pd.Index(row_hashes(others)).duplicated()]

    @property
    def n_levels(self) -> int:
        """How many codes there are: the wanted level, the labelled others, and all the rest."""
        return len(self.other_levels) + 2

    def __call__(self, rows: Table, points: Rows) -> Rows:
        """Return the points of some rows' other columns, with these added."""
        if not self.knowledge:
            return points
        described = tuple(scale(column_at(rows, at)) for at, scale in self.scales.items())
        points = replace(points, described=described)
        if self.level_columns:
            cells, is_wanted = self._level_cells(rows)
            codes = pd.Index(row_hashes(self.other_levels)).get_indexer(row_hashes(cells)) + 1
            codes = np.select([is_wanted, codes == 0], [0, self.n_levels - 1], codes)
            points = replace(points, levels=codes, settings=_settings(points))
        gaps = []
        for at, width in self.conditions.items():
            column = column_at(rows, at)
            value = self.knowledge.context[at]
            gap = np.nan_to_num(to_floats(column) - float(value)) / width
            gaps.append(np.where(holds_value(column, value), 0, gap)[:, None])
        return replace(points, smooth=side_by_side([points.smooth, *gaps])) if gaps else points

    def in_context(self, points: Rows) -> Mask:
        """Mark the points that lie in the context."""
        gaps = abs(points.smooth) @ self._is_condition(points)
        return np.asarray((gaps == 0) & (True if points.levels is None else points.levels == 0))

    def moved_in(self, points: Rows) -> Rows:
        """Return the same settings in the context."""
        if self.conditions:
            kept = sparse.diags(1 - self._is_condition(points))
            points = replace(points, smooth=points.smooth @ kept)
        return points if points.levels is None else replace(points, levels=0 * points.levels)

    def _is_condition(self, points: Rows) -> Floats:
        width = points.smooth.shape[1]
        return np.asarray(np.arange(width) >= width - len(self.conditions), dtype=float)

    def _level_cells(self, rows: Table) -> tuple[pd.DataFrame, Mask]:
        columns = {at: column_at(rows, at).reset_index(drop=True) for at in self.level_columns}
        marks = [holds_value(column, self.knowledge.context[at]) for at, column in columns.items()]
        return pd.DataFrame(columns), np.all(marks, axis=0)


def _settings(points: Rows) -> Hashes:
    """Return a number for each point, which the same settings have in every context."""
    return row_hashes(points.coordinates.astype(np.float32))


class _NormalScores:
    """Puts one column's descriptors on the scale of their ranks, where no unit or outlier rules."""

    def __init__(self, describer: Describer, reference: pd.Series) -> None:
        self.describer = describer
        values = (
            reference.drop_duplicates() if describer.levels is None else pd.Series(describer.levels)
        )
        self.knots: dict[int, tuple[Floats, Floats]] = {}
        for at, column in enumerate(describer(values).numbers.T.astype(float)):
            column = column[~np.isnan(column)]
            known, firsts = np.unique(column, return_index=True)
            if len(known) > 1:
                scores = special.ndtri((stats.rankdata(column)[firsts] - 0.5) / len(column))
                # A value beyond all these lies a little farther out, and no more.
                ends = known[[0, -1]] + np.ptp(known) * np.array([-0.5, 0.5])
                outer = scores[[0, -1]] + [-1, 1]
                self.knots[at] = np.r_[ends[0], known, ends[1]], np.r_[outer[0], scores, outer[1]]

    def __call__(self, cells: pd.Series) -> Described:
        found = self.describer(cells)
        scores = np.zeros((len(cells), len(self.knots)))
        for place, (at, knots) in enumerate(self.knots.items()):
            scores[:, place] = np.nan_to_num(np.interp(found.numbers[:, at], *knots))
        scores /= np.sqrt(max(len(self.knots), 1))
        names = row_hashes(pd.DataFrame({0: found.names}))
        return Described(abs(found.counts.astype(float)).sqrt(), scores, names)
