"""Levels with no order, such as solvents. A cell is a level's position in the list."""

from typing import Any

import numpy as np
import pandas as pd

from emcm_plugin.aliases import Floats
from emcm_plugin.space.axes import Axis
from emcm_plugin.tables.values import distinct

_SWITCH_CHANCE = 0.25  # a round number, not tuned: most neighbours should keep their level
_READ_AS_BLANK = {"", "none", "na", "n/a", "#n/a", "<na>", "null", "nan"}


class Categories(Axis):
    """Text, booleans and any other levels that are not all numbers."""

    def __init__(self, levels: list[Any]) -> None:
        self.levels = pd.Series(list(dict.fromkeys(levels)))
        self.size = len(self.levels)
        self.codes = {level: code for code, level in enumerate(self.levels)}
        saved = [_once_saved(level) for level in self.levels]
        is_ambiguous = pd.Series(saved, dtype=object).duplicated(keep=False)
        self.saved_codes = {key: code for code, key in enumerate(saved) if not is_ambiguous[code]}

    def quantile(self, shares: Floats) -> Floats:
        return np.minimum(np.floor(shares * self.size), self.size - 1)

    def nearest(self, values: Floats) -> Floats:
        return values

    def gap(self, allowed: Floats) -> Any:
        return 1.0

    def moved(self, values: Floats, shifts: Floats, rng: np.random.Generator) -> Floats:
        switches = rng.random(len(values)) < _SWITCH_CHANCE
        return (
            values + switches * rng.integers(1, max(2, int(self.size)), len(values))
        ) % self.size

    def read(self, column: pd.Series) -> Floats:
        places, cells = distinct(column)
        return np.array([*map(self._code, cells), self._code("")], dtype=float)[places]

    def write(self, values: Floats) -> Any:
        return self.levels.array.take(values.astype(np.intp))

    def _code(self, cell: Any) -> float:
        if pd.api.types.is_hashable(cell) and cell in self.codes:
            return self.codes[cell]
        return self.saved_codes.get(_once_saved(cell), np.nan)


def _once_saved(cell: Any) -> str:
    """Spell a cell so that it matches what a CSV reader makes of it: 1.0 of "01", NaN of "None"."""
    text = str(cell).strip().removesuffix(" 00:00:00")
    if text.lower() in _READ_AS_BLANK:
        return ""
    if text.lower() in ("true", "false"):
        return text.lower()
    try:
        return f"{float(text):.14g}"
    except ValueError:
        return text
