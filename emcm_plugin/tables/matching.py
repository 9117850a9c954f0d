"""Match cells to the values that they stand for, whatever a saved file made of them."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from emcm_plugin._typing import Floats, Mask
from emcm_plugin._validation import is_number
from emcm_plugin.tables.containers import is_numeric, to_floats
from emcm_plugin.tables.values import MISSING_WORDS, distinct

FLOAT32_ERROR = 2e-7  # relative; what a cell loses in single precision, with a margin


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
        return self._codes_by_saved_spelling.get(_saved_spelling(cell), [])

    @cached_property
    def _codes_by_saved_spelling(self) -> dict[str, list[int]]:
        codes: dict[str, list[int]] = {}
        for code, level in enumerate(self.levels):
            codes.setdefault(_saved_spelling(level), []).append(code)
        return codes


def holds_value(column: pd.Series, value: Any) -> Mask:
    """Mark the cells that are this value, whatever a saved file made of it."""
    if is_numeric(column) and is_number(value):
        return np.asarray(np.isclose(to_floats(column), float(value), rtol=FLOAT32_ERROR, atol=0))
    return np.asarray(LevelMatcher([value]).codes(column) == 0)


def _saved_spelling(cell: Any) -> str:
    """Spell a cell as a saved file may give it back: 1.0 for "01", and NaN for "None"."""
    text = str(cell).strip().removesuffix(" 00:00:00")
    if text in MISSING_WORDS:
        return ""
    if text.lower() in ("true", "false"):
        return text.lower()
    try:
        number = float(text[:-1]) / 100 if text.endswith("%") else float(text)
        return f"{number:.14g}"
    except ValueError:
        return text
