"""Find a frame's columns by name, and read them alike whichever library made the frame."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from emcm_plugin._typing import Positions, Table
from emcm_plugin.sheet.cells import Column, tidy
from emcm_plugin.sheet.levels import as_levels
from emcm_plugin.space.axis import Axis, Categories
from emcm_plugin.tables.containers import is_frame, is_polars, to_pandas
from emcm_plugin.tables.names import Names
from emcm_plugin.tables.values import MISSING_WORDS, as_native, holds_levels


class Columns:
    """A frame whose columns are found by name and read cell by cell.

    Parameters
    ----------
    name : str
        What messages call the frame.
    levels : collection of str
        Words that are known to be levels, though pandas would read them as missing or as numbers.

    Attributes
    ----------
    own, cells : dict
        Each column as the user holds it, and tidied. Both are indexed by position.
    axes : dict
        A space's axes, which say how their columns are read.
    """

    def __init__(self, table: Table, name: str, levels: Collection[str] = ()) -> None:
        if not is_frame(table):
            advice = "Read a file with pandas.read_csv or read_excel first."
            if isinstance(table, Mapping):
                advice = "Wrap columns in pandas.DataFrame, or describe ranges with SearchSpace."
            raise TypeError(
                f"{name} must be a pandas or Polars DataFrame in memory, got "
                f"{type(table).__name__}. {advice}"
            )
        self.name, self.frame = name, to_pandas(table)
        if self.frame.columns.has_duplicates:
            repeated = self.frame.columns[self.frame.columns.duplicated()][0]
            raise ValueError(f"{name} has two columns named {repeated!r}. Rename one.")
        self.levels, self.axes = levels, dict[Any, Axis]()
        self.own = {key: column.reset_index(drop=True) for key, column in self.frame.items()}
        # pandas' own reader would have made these words blank, and Polars' does not.
        missing = MISSING_WORDS.difference(levels) if is_polars(table) else frozenset()
        self.unblanked = dict(self.own)
        for key, column in self.own.items() if missing else ():
            if column.dtype != "category" and pd.api.types.infer_dtype(column) == "string":
                self.own[key] = column.mask(column.isin(missing))
        self.cells = {key: tidy(_unwrapped(column)) for key, column in self.own.items()}
        self._names = Names(self.cells)

    def find(self, wanted: Any, argument: str) -> list[Any]:
        """Return the columns that an argument names, allowing for their case and stray spaces."""
        if wanted is None:
            return []
        is_one = isinstance(wanted, str) or not np.iterable(wanted)
        is_one = is_one or (isinstance(wanted, tuple) and wanted in self.cells)
        found = [self.find_one(name, argument) for name in ([wanted] if is_one else wanted)]
        if not found:
            raise ValueError(f"{argument} is empty. Name at least one column.")
        return found

    def find_one(self, name: Any, argument: str) -> Any:
        """Return the one column that an argument names."""
        found = self._names.find(name)
        if found is None:
            raise ValueError(
                f"{argument} names {name!r}, which is not a column of {self.name}. "
                f"Its columns are {list(self.cells)[:30]}. If those look wrong, check the "
                "separator and the header row that the file was read with."
            )
        return found

    def filled(self, names: Iterable[Any]) -> Positions:
        """Return the rows that have something in any of these columns."""
        is_filled = np.zeros(len(self.frame), dtype=bool)
        for name in names:
            is_filled |= self.cells[name].notna().to_numpy()
        return np.flatnonzero(is_filled)

    def read(self, name: Any, rows: Positions | None = None) -> Column:
        """Return a column's cells, or some of them."""
        cells = self.cells[name]
        return Column(cells if rows is None else cells.iloc[rows], self.name_row)

    def features(self, names: list[Any], rows: Positions, unread: Collection[Any] = ()) -> Table:
        """Return these rows and columns, untouched unless they must be read to be of use.

        The `unread` columns may hold anything.
        """
        found = {}
        for name in names:
            try:
                found[name] = self._feature(name, rows)
            except ValueError:
                if name not in unread:
                    raise
                found[name] = self.own[name].iloc[rows]
        return pd.DataFrame(found)

    def _feature(self, name: Any, rows: Positions) -> pd.Series:
        own, axis = self.own[name], self.axes.get(name)
        if isinstance(axis, Categories):
            return as_levels(self.read(name, rows), self.unblanked[name].iloc[rows], axis)
        if not holds_levels(own):
            return own.iloc[rows]
        column = self.read(name, rows)
        if axis is not None:
            return column.as_numbers("give the space that level")
        if self.levels and own.dropna().isin(self.levels).all():  # the model spells them so
            return own.iloc[rows]
        return column.as_input(own.iloc[rows])

    def name_row(self, position: int) -> str:
        """Say which row a position is, as the user would."""
        if not 0 <= position < len(self.frame):
            return "a row of the space"
        label = self.frame.index[position : position + 1].tolist()[0]
        where = "" if self.frame.index.is_unique else f" (position {position})"
        return f"row {label!r}{where} of {self.name}"


def _unwrapped(column: pd.Series) -> pd.Series:
    return as_native(column) if isinstance(column.dtype, pd.ArrowDtype) else column
