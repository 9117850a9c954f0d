"""Find a frame's columns by name, and read them alike whichever library made the frame."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from emcm_plugin.aliases import Positions, Table
from emcm_plugin.sheet.cells import Column, tidy
from emcm_plugin.tables.containers import is_frame, is_polars, to_pandas
from emcm_plugin.tables.names import plain
from emcm_plugin.tables.values import MISSING_WORDS


class Columns:
    """A frame whose columns are found by name and read cell by cell.

    Parameters
    ----------
    name : str
        What messages call the frame.
    levels : collection of str
        Words that are known to be levels, though pandas would read them as missing.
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
        missing = MISSING_WORDS.difference(levels) if is_polars(table) else frozenset()
        native = {key: _native(column, missing) for key, column in self.frame.items()}
        self.dtypes = {key: column.dtype for key, column in native.items()}
        self.cells = {key: tidy(column) for key, column in native.items()}

    def find(self, wanted: Any, argument: str) -> list[Any]:
        """Return the columns that an argument names, allowing for their case and stray spaces."""
        if wanted is None:
            return []
        is_one = isinstance(wanted, str) or not np.iterable(wanted)
        is_one = is_one or (isinstance(wanted, tuple) and wanted in self.cells)
        found = [self._find(name, argument) for name in ([wanted] if is_one else wanted)]
        if not found:
            raise ValueError(f"{argument} is empty. Name at least one column.")
        return found

    def _find(self, name: Any, argument: str) -> Any:
        if isinstance(name, str) and name in self.cells:
            return name
        found = match_name(name, self.cells)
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
        """Return these rows and columns, each column in a dtype that suits its cells.

        The `unread` columns may hold anything.
        """
        found = {}
        for name in names:
            column = self.read(name, rows)
            try:
                found[name] = column.feature(self.dtypes[name])
            except ValueError:
                if name not in unread:
                    raise
                found[name] = column.cells.map(str, na_action="ignore")
        return pd.DataFrame(found)

    def name_row(self, position: int) -> str:
        """Say which row a position is, as the user would."""
        label = self.frame.index[position : position + 1].tolist()[0]
        where = "" if self.frame.index.is_unique else f" (position {position})"
        return f"row {label!r}{where} of {self.name}"


def match_name(name: Any, names: Iterable[Any]) -> Any:
    """Return the one of `names` that `name` means, whatever its case and spaces, or None."""
    alike = [key for key in names if plain(key) == plain(name)]
    if name in alike:
        return name
    return alike[0] if len(alike) == 1 else None


def _native(column: pd.Series, missing: frozenset[str]) -> pd.Series:
    """Return a column as pandas' own reader would have made it, indexed by position."""
    column = column.reset_index(drop=True)
    if isinstance(column.dtype, pd.ArrowDtype):
        return column.array.__arrow_array__().to_pandas(date_as_object=False).rename(column.name)
    if missing and column.dtype != "category" and pd.api.types.infer_dtype(column) == "string":
        return column.mask(column.isin(missing))
    return column
