"""Levels with no order, such as solvents. A cell is a level's position in the list."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from emcm_plugin.aliases import Floats
from emcm_plugin.space.axes import Axis
from emcm_plugin.tables.values import MISSING_WORDS, distinct

_SWITCH_CHANCE = 0.25  # a round number, not tuned: most neighbours should keep their level


class Categories(Axis):
    """Text, booleans and any other levels that are not all numbers."""

    def __init__(self, levels: list[Any]) -> None:
        self.levels = pd.Series(list(dict.fromkeys(levels)))
        self.size = len(self.levels)
        self.codes = {level: code for code, level in enumerate(self.levels)}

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
        found = [self.meanings(cell) for cell in [*cells, ""]]
        return np.array([codes[0] if len(codes) == 1 else np.nan for codes in found], float)[places]

    def write(self, values: Floats) -> Any:
        return self.levels.array.take(values.astype(np.intp))

    def meanings(self, cell: Any) -> list[int]:
        """Return the codes of the levels that a cell may have been before it was saved."""
        if pd.api.types.is_hashable(cell) and cell in self.codes:
            return [self.codes[cell]]
        return self._by_saved_spelling.get(_once_saved(cell), [])

    @cached_property
    def _by_saved_spelling(self) -> dict[str, list[int]]:
        codes: dict[str, list[int]] = {}
        for code, level in enumerate(self.levels):
            codes.setdefault(_once_saved(level), []).append(code)
        return codes


def _once_saved(cell: Any) -> str:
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
