"""Read the cells of one column as people type them."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from emcm_plugin.aliases import Floats

Mask = NDArray[np.bool_]

# pandas reads these as missing and Polars as text, and both must give the same order.
_NO_VALUE = {"na", "n/a", "#n/a", "nan", "null", "none", "<na>"}
# Meant as a number, whether or not it can be read as one: 1,5 or <0.1 or 12% or $3.
_NUMBER_LIKE = re.compile(r"[<>=~≤≥≈$€£¥(+\-'\s]*[.,]?\d[\d.,'’\s]*([eE][+-]?\d+)?[%$€£)*\-\s]*")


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
        """Name the first of the marked cells, if there is one."""
        wrong = self.cells[np.asarray(is_wrong)]
        if wrong.empty:
            return
        cell = wrong.iloc[0]
        holds = "is blank" if pd.isna(cell) else f"holds {str(cell)!r}"
        more = f" (and {len(wrong) - 1} more rows are alike)" if len(wrong) > 1 else ""
        raise ValueError(
            f"Column {self.cells.name!r} {holds} in {self.name_row(wrong.index[0])}{more}. {remedy}"
        )

    def numbers(self, advice: str) -> Floats:
        """Return finite numbers, with NaN for blanks."""
        if self.cells.dtype.kind in "biuf":
            values, is_blank = self.cells.to_numpy(float, na_value=np.nan), self.cells.isna()
        else:
            values, is_blank = np.array([_number(cell) for cell in self.cells]), self._is_blank()
        self.refuse(
            ~is_blank & ~np.isfinite(values),
            "Write a plain number, with a decimal point and no unit or thousands separator "
            f"(read_csv has decimal= and thousands= for those), or {advice}.",
        )
        return values

    def words(self, known: tuple[str, ...]) -> NDArray[np.str_]:
        """Return one of the `known` words for each cell, or "" for a blank."""
        words = np.array([str(cell).casefold() for cell in self.cells], dtype=str)
        words[self._is_blank()] = ""
        self.refuse(~np.isin(words, [*known, ""]), f"Write {', '.join(known)}, or leave it blank.")
        return words

    def feature(self, dtype: Any) -> pd.Series:
        """Return the cells in one dtype for what they mean, given the `dtype` that they had."""
        if isinstance(dtype, pd.CategoricalDtype):
            levels = tidy(dtype.categories.to_series()).dropna().unique().tolist()
            return self.cells.astype(pd.CategoricalDtype(levels, dtype.ordered))
        if self.cells.dtype.kind in "mM":
            return self.cells
        if self.cells.dtype.kind == "b":
            return self.cells.astype(float if self.cells.hasnans else bool)
        if self.cells.dtype.kind == "O":
            filled = self.cells[~self._is_blank()]
            if not all(isinstance(cell, str | Number | np.bool_) for cell in filled):
                return self.cells  # dates, arrays or molecules, for the pipeline to read
            texts = filled.map(str)
            if len(texts) and texts.str.casefold().isin(["true", "false"]).all():
                flags = (texts.str.casefold() == "true").reindex(self.cells.index)
                return flags.astype(float if flags.hasnans else bool)
            is_number = [not np.isnan(_number(t)) or _NUMBER_LIKE.fullmatch(t) for t in texts]
            if sum(map(bool, is_number)) < len(texts) / 2:
                return self.cells.map(str, na_action="ignore")
        values = self.numbers("give the column the category dtype if it holds names")
        # Blank rows turn whole numbers into floats, which CatBoost refuses as categories.
        is_whole = ((values % 1 == 0) & (abs(values) < 2**53)).all()
        return pd.Series(values, self.cells.index, np.int64 if is_whole else float)

    def _is_blank(self) -> Mask:
        words = [isinstance(cell, str) and cell.casefold() in _NO_VALUE for cell in self.cells]
        return self.cells.isna().to_numpy() | np.array(words, dtype=bool)


def _number(cell: Any) -> float:
    if isinstance(cell, str):
        # Python would read 1_2, which is a name, as 12.
        cell = "" if "_" in cell else cell.replace("\N{MINUS SIGN}", "-")
    try:
        return float(cell)
    except (TypeError, ValueError):
        return np.nan
