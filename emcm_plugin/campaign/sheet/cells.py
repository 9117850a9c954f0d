"""Read the cells of one column as people type them."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from emcm_plugin._typing import Floats, Mask, Sides
from emcm_plugin.campaign.sheet.units import are_amounts, split_unit
from emcm_plugin.tables.values import MISSING_WORDS, distinct

_NO_NUMBER = {word.casefold() for word in MISSING_WORDS}
_MAYBE_LEVELS = ("Na", "none", "NONE")  # sodium, or an amount of 0
_LIMIT = re.compile(r"([<≤＜>≥＞])=?(.*)")
_PLAIN_NUMBER = (
    "Write a plain number, with a decimal point, no thousands separator (read_csv has decimal= and "
    "thousands= for those) and any unit in the heading"
)
_LONGEST_SHOWN = 60  # characters of a cell, in a message


def tidy(column: pd.Series) -> pd.Series:
    """Strip the spaces around text, and make cells that hold nothing else missing."""
    if column.dtype.kind != "O":
        return column
    cells = column.astype(object).to_numpy()
    cells = [(cell.strip() or None) if isinstance(cell, str) else cell for cell in cells]
    tidied = pd.Series(cells, column.index, object, column.name)
    return tidied.where(tidied.notna(), np.nan)


@dataclass(frozen=True)
class Column:
    """Tidied cells, indexed by their positions in the sheet.

    Attributes
    ----------
    name_row : callable
        Says which row of the sheet a position is, for messages.
    """

    cells: pd.Series
    name_row: Callable[[int], str]

    def refuse(self, is_wrong: Any, remedy: str) -> None:
        """Raise an error that names the first of the marked cells, if there is one."""
        if np.any(is_wrong):
            raise ValueError(f"{self.describe(is_wrong)}. {remedy}")

    def describe(self, is_marked: Any) -> str:
        """Say what the first of the marked cells holds, and where."""
        marked = self.cells[np.asarray(is_marked)]
        text = " ".join(str(marked.iloc[0]).split())
        if len(text) > _LONGEST_SHOWN:
            text = f"{text[: _LONGEST_SHOWN - 3]}..."
        holds = "is blank" if marked.isna().iloc[0] else f"holds {text!r}"
        more = f" (and {len(marked) - 1} more rows are alike)" if len(marked) > 1 else ""
        return f"Column {self.cells.name!r} {holds} in {self.name_row(marked.index[0])}{more}"

    def says(self, test: Callable[[str], Any]) -> Mask:
        """Mark the cells that hold text that passes the test."""
        if self.cells.dtype.kind != "O":
            return np.zeros(len(self.cells), dtype=bool)
        codes, values = distinct(self.cells)
        passes = [isinstance(value, str) and bool(test(value)) for value in values]
        return np.array([*passes, False])[codes]

    def holds_several(self) -> Mask:
        """Mark the cells that hold a list or an array."""
        if self.cells.dtype.kind != "O":
            return np.zeros(len(self.cells), dtype=bool)
        return np.array([pd.api.types.is_list_like(cell) for cell in self.cells], dtype=bool)

    def is_blank(self) -> Mask:
        """Mark the cells that hold nothing, or a word for no number."""
        is_word = self.says(lambda text: text.casefold() in _NO_NUMBER)
        return np.asarray(self.cells.isna().to_numpy() | is_word)

    @property
    def filled(self) -> pd.Series:
        """The cells that are not blank."""
        return self.cells[~self.is_blank()]

    @property
    def is_scalar(self) -> bool:
        """Whether the cells are text, numbers or flags, and not dates, arrays or molecules."""
        return all(isinstance(cell, str | Number | np.bool_) for cell in self.filled)

    @property
    def holds_amounts(self) -> bool:
        """Whether most cells are meant as numbers, though some may not be readable."""
        return self.is_scalar and are_amounts(self.filled.map(str).value_counts())

    @property
    def unit(self) -> str:
        """The unit that every number has, or else an empty string. A zero needs none."""
        if self.cells.dtype.kind != "O" or not self.is_scalar:
            return ""
        amounts = [split_unit(str(cell)) for cell in self.filled.unique()]
        units = {unit for number, unit in amounts if unit or _as_number(number) != 0}
        return units.pop() if len(units) == 1 else ""

    def without_unit(self) -> "Column":
        """Return the column without its unit, if it has one."""
        if not self.unit:
            return self
        numbers = self.cells.map(lambda cell: split_unit(str(cell))[0], na_action="ignore")
        return replace(self, cells=numbers)

    def loose_numbers(self) -> Floats:
        """Return the plain numbers, with NaN for all else."""
        if self.cells.dtype.kind in "biuf":
            return np.asarray(self.cells.to_numpy(float, na_value=np.nan))
        return np.array([_as_number(cell) for cell in self.cells], dtype=float)

    def numbers(self, advice: str) -> Floats:
        """Return finite numbers, with NaN for blanks. `advice` is another remedy for other text."""
        values = self.without_unit().loose_numbers()
        is_wrong = ~self.is_blank() & ~np.isfinite(values)
        self.refuse(is_wrong, f"{_PLAIN_NUMBER}, or {advice}.")
        return values

    def as_numbers(self, advice: str) -> pd.Series:
        """Return an input's cells as pandas would have read them, had they been plain numbers."""
        values = self.numbers(advice)
        self.refuse(
            self.says(lambda text: text in _MAYBE_LEVELS),
            f"Among numbers, write 0 if that means none or clear it if it is unknown, or {advice}.",
        )
        is_whole = ((values % 1 == 0) & (abs(values) < 2**53)).all()
        is_whole &= not self.says(lambda text: "." in split_unit(text)[0]).any()
        is_whole &= not any(isinstance(cell, float) for cell in self.cells)
        return pd.Series(values, self.cells.index, np.int64 if is_whole else float)

    def refuse_percentages(self) -> None:
        """Refuse percent signs in cells that will be compared with numbers from the arguments."""
        self.refuse(
            self.says(lambda text: split_unit(text)[1] == "%"),
            "A percentage such as 12% may stand for 12 or for 0.12. Write a plain number.",
        )

    def results(self) -> tuple[Floats, Sides]:
        """Return labels, and -1 for each that was typed as `<limit`, +1 as `>limit`, or else 0."""
        self.refuse_percentages()
        bare = self.without_unit()
        values = bare.loose_numbers().copy()
        sides = np.zeros(len(values), dtype=np.int8)
        for position in np.flatnonzero(bare.says(_LIMIT.fullmatch)):
            text = bare.cells.iloc[position]
            values[position] = _as_number(text[1:].lstrip("= "))
            sides[position] = -1 if text[0] in "<≤＜" else 1
        is_wrong = ~self.is_blank() & ~np.isfinite(values)
        if is_wrong.any():
            self._refuse_results(is_wrong)
        return values, sides

    def _refuse_results(self, is_wrong: Mask) -> None:
        self.refuse(
            self.holds_several(),
            "A target cell takes one number. Give each value a column, and list those in target.",
        )
        self.refuse(
            is_wrong & self.says(lambda text: not re.search(r"\d", text)),
            "A result is a number, or a limit such as <0.1. Put pending, failed or skip in a "
            "column that you name in status=. If this only means not measured, read the "
            "file with na_values= (null_values= in Polars), and the row may be ordered.",
        )
        self.refuse(
            is_wrong,
            f"{_PLAIN_NUMBER}, or a limit such as <0.1. If the run gave no result, clear the "
            "cell and set its status to failed.",
        )

    def words(self, known: tuple[str, ...]) -> NDArray[np.str_]:
        """Return one of the `known` words for each cell, or "" for a blank."""
        words = np.array([str(cell).casefold() for cell in self.cells], dtype=str)
        words[self.is_blank()] = ""
        self.refuse(~np.isin(words, [*known, ""]), f"Write {', '.join(known)}, or leave it blank.")
        return words


def _as_number(cell: Any) -> float:
    if isinstance(cell, str):
        if "_" in cell:  # Python would read 1_2, which is a name, as 12
            return np.nan
        cell = cell.replace("\N{MINUS SIGN}", "-")
    elif pd.api.types.is_list_like(cell):
        return np.nan
    try:
        return float(cell)
    except OverflowError:  # a whole number of hundreds of digits
        return np.inf
    except (TypeError, ValueError):
        return np.nan
