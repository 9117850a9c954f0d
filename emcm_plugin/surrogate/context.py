"""A context: the values of some columns at which results are wanted."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from emcm_plugin._typing import Mask, Positions, Table
from emcm_plugin.surrogate.rows import Rows
from emcm_plugin.tables.containers import column_at, is_numeric, to_floats
from emcm_plugin.tables.matching import holds_value
from emcm_plugin.tables.row_keys import row_hashes
from emcm_plugin.tables.stacking import side_by_side

_MOST_LEVELS = 8  # a context of more numbers than this is a condition that varies smoothly


def read_context(context: Any, find: Callable[[Any, str], Any]) -> dict[Any, Any]:
    """Return the value of each column that is named, by what `find` makes of its name."""
    if context is None:
        return {}
    if not isinstance(context, Mapping | pd.Series):
        raise TypeError(
            "context must be a dict from a column to the value at which results are wanted, as in "
            f'{{"substrate": "new"}}, got {context!r}.'
        )
    for name, value in context.items():
        if pd.api.types.is_list_like(value) or pd.isna(value):
            raise ValueError(f"context[{name!r}] must be one value, got {value!r}.")
    return {find(name, "context"): value for name, value in context.items()}


def in_context(table: Table, context: Mapping[int, Any]) -> Mask:
    """Mark the rows that have all the context's values, which are by column position."""
    marks = np.ones(table.shape[0], dtype=bool)
    for column, value in context.items():
        marks &= holds_value(column_at(table, column), value)
    return marks


class ContextEncoder:
    """Encodes a context's columns: those that vary smoothly as gaps, and the others as one level.

    Parameters
    ----------
    context : mapping
        The wanted value of each column, by position.
    reference : table
        Rows of which the first `n_labelled` are labelled.

    Attributes
    ----------
    widths : dict
        By position, the range of each column that varies smoothly. Their gaps to the wanted value
        are the last smooth coordinates.
    other_levels : DataFrame
        The values of the other columns in each labelled level but the wanted one.
    """

    def __init__(self, context: Mapping[int, Any], reference: Table, n_labelled: int) -> None:
        self.context = context
        self.widths: dict[int, float] = {}
        for column in context:
            cells = column_at(reference, column)
            if is_numeric(cells) and cells.nunique() > _MOST_LEVELS and not cells.hasnans:
                self.widths[column] = float(np.ptp(to_floats(cells)))
        self.wanted_level = {at: value for at, value in context.items() if at not in self.widths}
        self.other_levels = pd.DataFrame()
        if self.wanted_level:
            is_other = ~in_context(reference, self.wanted_level)[:n_labelled]
            others = self._level_cells(reference)[:n_labelled][is_other]
            self.other_levels = others[~pd.Index(row_hashes(others)).duplicated()]

    @property
    def n_levels(self) -> int:
        """How many codes there are: the wanted level, the labelled others, and all the rest."""
        return len(self.other_levels) + 2

    def add_to(self, rows: Rows, table: Table) -> Rows:
        """Return the encoding of a table's other columns, with the context's added."""
        rows = replace(rows, in_context=in_context(table, self.context))
        if self.wanted_level:
            settings = row_hashes(rows.coordinates.astype(np.float32))
            rows = replace(rows, levels=self._levels(table), settings=settings)
        if not self.widths:
            return rows
        gaps = []
        for column, width in self.widths.items():
            cells = column_at(table, column)
            wanted = self.context[column]
            gap = np.nan_to_num(to_floats(cells) - float(wanted)) / width
            gaps.append(np.where(holds_value(cells, wanted), 0, gap)[:, None])
        return replace(rows, smooth=side_by_side([rows.smooth, *gaps]))

    def moved_in(self, rows: Rows) -> Rows:
        """Return rows with the same settings, in the context."""
        if self.widths:
            is_kept = np.ones(rows.smooth.shape[1])
            is_kept[-len(self.widths) :] = 0
            rows = replace(rows, smooth=rows.smooth @ sparse.diags(is_kept))
        if self.wanted_level:
            rows = replace(rows, levels=np.zeros_like(rows.levels))
        return rows

    def _levels(self, table: Table) -> Positions:
        known = pd.Index(row_hashes(self.other_levels))
        codes = known.get_indexer(row_hashes(self._level_cells(table))) + 1
        codes[codes == 0] = self.n_levels - 1
        codes[in_context(table, self.wanted_level)] = 0
        return np.asarray(codes)

    def _level_cells(self, table: Table) -> pd.DataFrame:
        columns = {at: column_at(table, at).reset_index(drop=True) for at in self.wanted_level}
        return pd.DataFrame(columns)
