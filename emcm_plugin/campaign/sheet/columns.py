"""Find a frame's columns by name, and read them alike whichever library made the frame."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from emcm_plugin._typing import Positions, Table
from emcm_plugin.campaign.sheet.cells import Column, tidy
from emcm_plugin.space.axis import Axis, Categories
from emcm_plugin.tables.containers import is_frame, is_polars, to_pandas
from emcm_plugin.tables.names import Names, loose_spelling
from emcm_plugin.tables.values import MISSING_WORDS, as_native, distinct, holds_levels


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


def as_levels(column: Column, own: pd.Series, axis: Categories) -> pd.Series:
    """Return the user's `own` cells, each as the level that it stands for, if there is one."""
    places, cells = distinct(own)
    meanings = [axis.matcher.matches(cell) for cell in [*cells, ""]]
    is_ambiguous = np.array([len(codes) > 1 for codes in meanings])[places]
    if is_ambiguous.any():
        levels = axis.levels[meanings[places[is_ambiguous][0]]].tolist()
        column.refuse(
            is_ambiguous,
            f"That may be any of the space's levels {levels}. Read the file with dtype=str and "
            "keep_default_na=False, or rename the levels.",
        )
    codes = np.array([found[0] if found else -1 for found in meanings])[places]
    _warn_of_near_levels(column, axis, codes < 0)
    levels = axis.levels.astype(object).to_numpy()[codes]
    others = column.cells
    if pd.api.types.infer_dtype(axis.levels) == "string":
        others = others.map(str, na_action="ignore")
    read = pd.Series(
        np.where(codes < 0, others.to_numpy(object), levels), own.index, object, own.name
    )
    if len(own) and [*map(repr, read.dropna())] == [*map(repr, own.dropna().astype(object))]:
        if axis.levels.dtype != object or own.dtype.kind in "OU":
            return own
    if own.dtype == "category":
        return read.astype("category")
    is_alike = (codes >= 0).all() or pd.api.types.infer_dtype(axis.levels) == "string"
    return read.astype(axis.levels.dtype) if is_alike else read


def _warn_of_near_levels(column: Column, axis: Categories, is_unmatched: np.ndarray) -> None:
    spelt = {loose_spelling(level): level for level in axis.levels if isinstance(level, str)}
    is_near = is_unmatched & column.says(lambda text: loose_spelling(text) in spelt)
    if is_near.any():
        level = spelt[loose_spelling(column.cells[is_near].iloc[0])]
        column.warn(
            is_near,
            f"It differs from the space's {level!r} only in case, spaces or the like, but is read "
            "as another level. Spell them alike if they are the same.",
        )
