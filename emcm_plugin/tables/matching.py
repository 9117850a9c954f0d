"""The one rule by which a cell matches a value, whatever a saved file made of either.

Whole numbers match exactly, and so does text. Other numbers may have lost the digits that a
spreadsheet or float32 drops. `row_keys` hashes whole rows by the same rule.
"""

from collections.abc import Iterable
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from emcm_plugin._typing import Floats, Mask
from emcm_plugin._validation import is_number
from emcm_plugin.tables.containers import is_numeric, to_floats
from emcm_plugin.tables.names import loose_spelling
from emcm_plugin.tables.values import MISSING_WORDS, distinct

SPREADSHEET_ERROR = 1e-14  # relative: a spreadsheet keeps 15 digits


def are_same(cells: Any, values: Any) -> Mask:
    """Tell, number by number, whether the cells are the values."""
    cells = np.asarray(cells, dtype=float)
    values = np.asarray(values, dtype=float)
    with np.errstate(over="ignore", invalid="ignore"):
        is_whole_cell = cells == np.rint(cells)
        is_whole_value = values == np.rint(values)
        is_saved = np.isclose(cells, values, rtol=SPREADSHEET_ERROR, atol=0)
        is_narrowed = (cells == values.astype(np.float32)) | (values == cells.astype(np.float32))
    return np.asarray(
        (cells == values)
        | (is_saved & ~(is_whole_cell & is_whole_value))
        | (is_narrowed & ~is_whole_cell & ~is_whole_value)
    )


def holds_value(column: pd.Series, value: Any) -> Mask:
    """Mark the cells of a column that are this value."""
    if is_numeric(column) and is_number(value):
        if column.dtype.kind in "iu" and isinstance(value, Integral):  # too long for floats
            return np.asarray((column == value).fillna(False), dtype=bool)
        return are_same(to_floats(column), float(value))
    return np.asarray(LevelMatcher([value]).codes(column) == 0)


class LevelMatcher:
    """Finds the level that a cell holds. A level's code is its position among the distinct ones."""

    def __init__(self, levels: Iterable[Any]) -> None:
        self.levels = pd.Series(list(dict.fromkeys(levels)))
        self._codes = {level: code for code, level in enumerate(self.levels)}

    def codes(self, column: pd.Series) -> Floats:
        """Return each cell's code, or NaN if it matches no level or several."""
        places, cells = distinct(column)
        # A blank cell has the place -1, and so gets the last entry.
        matches = [self.matches(cell) for cell in [*cells, ""]]
        codes = [found[0] if len(found) == 1 else np.nan for found in matches]
        return np.array(codes, dtype=float)[places]

    def matches(self, cell: Any) -> list[int]:
        """Return the codes of the levels that a cell may have been before it was saved."""
        if pd.api.types.is_hashable(cell) and cell in self._codes:
            return [self._codes[cell]]
        codes = self._codes_by_saved_spelling.get(_saved_spelling(cell), [])
        if not isinstance(cell, str) or _as_number(cell) is None:
            return codes
        # A file may turn "1.10" into the number 1.1, but never into the text "1.1".
        levels = {code: self.levels[code] for code in codes}
        return [
            code
            for code, level in levels.items()
            if not isinstance(level, str) or level.strip() == cell.strip()
        ]

    def loose_matches(self, cell: Any) -> list[int]:
        """Return the `matches` or, if there are none, the levels that people would type so."""
        codes = self.matches(cell)
        if codes or not isinstance(cell, str):
            return codes
        # A column of whole numbers gains a ".0" once it has a blank.
        return self._codes_by_loose_spelling.get(loose_spelling(cell).removesuffix(".0"), [])

    @cached_property
    def _codes_by_saved_spelling(self) -> dict[str, list[int]]:
        codes: dict[str, list[int]] = {}
        for code, level in enumerate(self.levels):
            codes.setdefault(_saved_spelling(level), []).append(code)
        return codes

    @cached_property
    def _codes_by_loose_spelling(self) -> dict[str, list[int]]:
        codes: dict[str, list[int]] = {}
        for code, level in enumerate(self.levels):
            if isinstance(level, str) and level.strip():
                codes.setdefault(loose_spelling(level), []).append(code)
        return codes


def _saved_spelling(cell: Any) -> str:
    """Spell a cell as a saved file may give it back: 1 for "01", and a blank for "None"."""
    text = str(cell).strip().removesuffix(" 00:00:00")
    if text in MISSING_WORDS:
        return ""
    if text.lower() in ("true", "false"):
        return text.lower()
    number = _as_number(text)
    if number is None:
        return text
    if text.lstrip("+-").isdecimal():  # a barcode may be too long for a float
        return str(int(text))
    return str(int(number)) if number.is_integer() else f"{number:.14g}"


def _as_number(text: str) -> float | None:
    text = text.strip()
    try:
        return float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        return None
