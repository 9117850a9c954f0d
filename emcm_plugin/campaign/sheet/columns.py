"""Find a frame's columns by name, and read them alike whichever library made the frame."""

import copy
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from emcm_plugin._typing import Positions, Table
from emcm_plugin.campaign.sheet.cells import Column, tidy
from emcm_plugin.campaign.sheet.levels import as_space_levels, spelt_alike, tidied_categories
from emcm_plugin.space.axis import Axis, Categories
from emcm_plugin.tables.containers import is_frame, is_polars, to_pandas
from emcm_plugin.tables.names import Names
from emcm_plugin.tables.values import MISSING_WORDS, as_native, holds_levels

_IF_LEVELS = "give the column the category dtype if it holds levels, or leave it out with features="


@dataclass(frozen=True)
class Hints:
    """What the arguments say about how some columns are to be read.

    Attributes
    ----------
    axes, context : dict
        A space's axes, and a context's values, by column.
    described, group : collection
        The columns that have descriptors, and those that name groups.
    texts : collection
        The columns that another table holds as levels, though these cells may all be numbers.
    """

    axes: Mapping[Any, Axis] = field(default_factory=dict)
    context: Mapping[Any, Any] = field(default_factory=dict)
    described: Collection[Any] = ()
    group: Collection[Any] = ()
    texts: Collection[Any] = ()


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
    unblanked, own, cells : dict
        Each column as the user holds it, with words such as "NA" blank, and tidied too. All are
        indexed by position.
    hints : Hints
    """

    def __init__(self, table: Table, name: str, levels: Collection[str] = ()) -> None:
        _check_is_frame(table, name)
        self.name = name
        self.levels = levels
        self.hints = Hints()
        self.frame = to_pandas(table)
        if self.frame.columns.has_duplicates:
            repeated = self.frame.columns[self.frame.columns.duplicated()][0]
            raise ValueError(f"{name} has two columns named {repeated!r}. Rename one.")
        self.unblanked = {key: column.reset_index(drop=True) for key, column in self.frame.items()}
        self.own = dict(self.unblanked)
        if is_polars(table):  # pandas' reader makes these words blank, and Polars' does not
            missing = MISSING_WORDS.difference(levels)
            for key, column in self.unblanked.items():
                if column.dtype != "category" and pd.api.types.infer_dtype(column) == "string":
                    self.own[key] = column.mask(column.isin(missing))
        self.cells = {key: tidy(_without_arrow(column)) for key, column in self.own.items()}
        self._names = Names(self.cells)

    def find(self, wanted: Any, argument: str) -> list[Any]:
        """Return the columns that an argument names, allowing for their case and stray spaces."""
        if wanted is None:
            return []
        is_heading = isinstance(wanted, tuple) and wanted in self.cells
        if is_heading or isinstance(wanted, str) or not np.iterable(wanted):
            wanted = [wanted]
        found = [self.find_one(name, argument) for name in wanted]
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

    def with_headings(self, names: list[Any]) -> "Columns":
        """Return only some inputs' columns, under these spellings of their names."""
        found = dict(zip(names, self.find(names, "features"), strict=True))
        other = copy.copy(self)
        other.unblanked = {name: self.unblanked[own] for name, own in found.items()}
        other.own = {name: self.own[own] for name, own in found.items()}
        other.cells = {name: self.cells[own] for name, own in found.items()}
        return other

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

    def name_row(self, position: int) -> str:
        """Say which row a position is, as the user would."""
        if not 0 <= position < len(self.frame):
            return "a row of the space"
        label = self.frame.index[position : position + 1].tolist()[0]
        where = "" if self.frame.index.is_unique else f" (position {position})"
        return f"row {label!r}{where} of {self.name}"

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
        axis = self.hints.axes.get(name)
        column = self.read(name, rows)
        own = self.own[name].iloc[rows]
        if isinstance(axis, Categories):
            return as_space_levels(column, self.unblanked[name].iloc[rows], axis)
        if own.dtype == object and "integer" in pd.api.types.infer_dtype(own):
            is_endless = np.isinf(column.loose_numbers()) & ~column.says(bool)
            column.refuse(is_endless, "That is too large to model. Give the column another unit.")
        if not holds_levels(self.own[name]):
            is_boxed = own.dtype == object and "float" in pd.api.types.infer_dtype(own)
            return as_native(own) if is_boxed else own
        if axis is not None:
            column.refuse_percentages()
            return column.as_numbers("give the space that level")
        if self.levels and self.own[name].dropna().isin(self.levels).all():
            return own  # the model spells them so
        if own.dtype == "category":
            return tidied_categories(column, own)
        if not column.is_scalar:
            return own  # dates, arrays or molecules, for the pipeline to read
        return self._from_text(name, column, own)

    def _from_text(self, name: Any, column: Column, own: pd.Series) -> pd.Series:
        """Return text as flags, as numbers, or as levels that have one spelling each."""
        if name in self.hints.described:
            return _in_dtype_of(own, column.cells)
        wanted = self.hints.context.get(name)
        if isinstance(wanted, str):
            return _in_dtype_of(own, spelt_alike(column, [wanted]))

        words = column.filled.map(str).str.casefold() if len(column.filled) else column.filled
        if len(words) and words.isin(["true", "false"]).all():
            flags = (words == "true").reindex(column.cells.index)
            return flags.astype(float if flags.hasnans else bool)
        if (column.holds_amounts and name not in self.hints.texts) or column.cells.isna().all():
            numbers = column.as_numbers(_IF_LEVELS)
            # Plates "1.1" and "1.10" are two groups.
            if name not in self.hints.group or numbers.nunique() == words.nunique():
                return numbers
        return _in_dtype_of(own, spelt_alike(column, self.levels))


def _check_is_frame(table: Table, name: str) -> None:
    if is_frame(table):
        return
    advice = "Read a file with pandas.read_csv or read_excel first."
    if isinstance(table, Mapping):
        advice = "Wrap columns in pandas.DataFrame, or describe ranges with SearchSpace."
    raise TypeError(
        f"{name} must be a pandas or Polars DataFrame in memory, got "
        f"{type(table).__name__}. {advice}"
    )


def _without_arrow(column: pd.Series) -> pd.Series:
    return as_native(column) if isinstance(column.dtype, pd.ArrowDtype) else column


def _in_dtype_of(own: pd.Series, cells: pd.Series) -> pd.Series:
    """Return the user's column, with only those cells replaced that differ."""
    is_changed = own.notna() & (own.astype(object).where(own.notna(), "") != cells)
    return own.mask(is_changed, cells) if is_changed.any() else own
