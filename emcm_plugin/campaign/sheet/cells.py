"""Read the cells of one column as people type them."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from emcm_plugin._typing import Floats, Mask
from emcm_plugin._warnings import warn
from emcm_plugin.tables.values import MISSING_WORDS, distinct

_NO_NUMBER = {word.casefold() for word in MISSING_WORDS}
# Meant as a number, whether or not it can be read as one: 1,5 or <0.1 or 12% or $3.
_NUMBER_LIKE = re.compile(r"[<>=~≤≥≈$€£¥(+\-'\s]*[.,]?\d[\d.,'’\s]*([eE][+-]?\d+)?[%$€£)*\-\s]*")
_LIMIT = re.compile(r"([<≤＜>≥＞])=?(.*)")
_PLAIN_NUMBER = (
    "Write a plain number, with a decimal point and no unit or thousands separator "
    "(read_csv has decimal= and thousands= for those)"
)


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

    def warn(self, is_doubtful: Any, remedy: str) -> None:
        """Warn of the first of the marked cells, if there is one."""
        if np.any(is_doubtful):
            warn(f"{self.describe(is_doubtful)}. {remedy}")

    def describe(self, is_marked: Any) -> str:
        """Say what the first of the marked cells holds, and where."""
        marked = self.cells[np.asarray(is_marked)]
        text = " ".join(str(marked.iloc[0]).split())
        text = text if len(text) <= 60 else f"{text[:57]}..."
        holds = "is blank" if marked.isna().iloc[0] else f"holds {text!r}"
        more = f" (and {len(marked) - 1} more rows are alike)" if len(marked) > 1 else ""
        return f"Column {self.cells.name!r} {holds} in {self.name_row(marked.index[0])}{more}"

    def says(self, test: Callable[[str], Any]) -> Mask:
        """Tell which cells hold text that passes the test."""
        if self.cells.dtype.kind != "O":
            return np.zeros(len(self.cells), dtype=bool)
        codes, values = distinct(self.cells)
        return np.array([*(isinstance(v, str) and bool(test(v)) for v in values), False])[codes]

    def holds_several(self) -> Mask:
        """Tell which cells hold a list or an array."""
        if self.cells.dtype.kind != "O":
            return np.zeros(len(self.cells), dtype=bool)
        return np.array([pd.api.types.is_list_like(cell) for cell in self.cells], dtype=bool)

    def is_blank(self) -> Mask:
        """Tell which cells hold nothing, or a word for no number."""
        is_word = self.says(lambda text: text.casefold() in _NO_NUMBER)
        return np.asarray(self.cells.isna().to_numpy() | is_word)

    def numbers(self, advice: str) -> Floats:
        """Return finite numbers, with NaN for blanks."""
        values = self.loose_numbers()
        self.refuse(~self.is_blank() & ~np.isfinite(values), f"{_PLAIN_NUMBER}, or {advice}.")
        return values

    def loose_numbers(self) -> Floats:
        """Return the numbers, with NaN for all else."""
        if self.cells.dtype.kind in "biuf":
            return np.asarray(self.cells.to_numpy(float, na_value=np.nan))
        return np.array([_number(cell) for cell in self.cells], dtype=float)

    def results(self) -> tuple[Floats, NDArray[np.int8]]:
        """Return labels, and -1 for each that was typed as `<limit`, +1 as `>limit`, or else 0."""
        values, sides = self.loose_numbers().copy(), np.zeros(len(self.cells), dtype=np.int8)
        for at in np.flatnonzero(self.says(_LIMIT.fullmatch)):
            text = self.cells.iloc[at]
            values[at], sides[at] = _number(text[1:].lstrip("= ")), -1 if text[0] in "<≤＜" else 1
        is_wrong = ~self.is_blank() & ~np.isfinite(values)
        if is_wrong.any():
            self.refuse(
                self.holds_several(),
                "A target cell takes one number. Give each value a column, and list those in "
                "target.",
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
        return values, sides

    def words(self, known: tuple[str, ...]) -> NDArray[np.str_]:
        """Return one of the `known` words for each cell, or "" for a blank."""
        words = np.array([str(cell).casefold() for cell in self.cells], dtype=str)
        words[self.is_blank()] = ""
        self.refuse(~np.isin(words, [*known, ""]), f"Write {', '.join(known)}, or leave it blank.")
        return words

    def as_input(self, own: pd.Series) -> pd.Series:
        """Return the user's `own` cells, of which these are tidied, changed only as they need.

        Numbers and flags that are held as text are read, and text loses the spaces around it.
        """
        if own.dtype == "category":
            levels = tidy(own.dtype.categories.to_series()).dropna().unique().tolist()
            is_tidy = levels == own.dtype.categories.tolist()
            return (
                own
                if is_tidy
                else self.cells.astype(pd.CategoricalDtype(levels, own.dtype.ordered))
            )
        filled = self.cells[~self.is_blank()]
        if not all(isinstance(cell, str | Number | np.bool_) for cell in filled):
            return own  # dates, arrays or molecules, for the pipeline to read
        counts = filled.map(str).value_counts()
        words = [text.casefold() for text in counts.index]
        if words and set(words) <= {"true", "false"}:
            flags = (filled.map(str).str.casefold() == "true").reindex(self.cells.index)
            return flags.astype(float if flags.hasnans else bool)
        is_number = [bool(not np.isnan(_number(w)) or _NUMBER_LIKE.fullmatch(w)) for w in words]
        # Only among numbers do words such as "Na" and "none" stand for a blank.
        if self.cells.isna().all() or words and counts[is_number].sum() >= len(filled) / 2:
            return self.as_numbers(
                "give the column the category dtype if it holds levels, or leave it out with "
                "features="
            )
        is_changed = own.notna() & (own.astype(object).where(own.notna(), "") != self.cells)
        return own.mask(is_changed, self.cells) if is_changed.any() else own

    def as_numbers(self, advice: str) -> pd.Series:
        """Return the cells as pandas would have read them, had they been typed as numbers."""
        values = self.numbers(advice)
        is_whole = ((values % 1 == 0) & (abs(values) < 2**53)).all()
        is_whole &= not self.says(lambda text: "." in text).any()
        is_whole &= not any(isinstance(cell, float) for cell in self.cells)
        return pd.Series(values, self.cells.index, np.int64 if is_whole else float)


def _number(cell: Any) -> float:
    if isinstance(cell, str):
        # Python would read 1_2, which is a name, as 12.
        cell = "" if "_" in cell else cell.replace("\N{MINUS SIGN}", "-")
    elif pd.api.types.is_list_like(cell):
        return np.nan
    try:
        return float(cell)
    except (TypeError, ValueError):
        return np.nan
