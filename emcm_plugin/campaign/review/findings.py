"""The figures that a review works out, before they are worded or drawn."""

from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from emcm_plugin._typing import Floats, Positions
from emcm_plugin.evaluation.estimate import Estimate

Figure: TypeAlias = tuple[float, float, float]  # the expected value, and its interval


@dataclass
class Findings:
    """What a review found. Each is None or empty until there are labels enough.

    Attributes
    ----------
    best : array of int
        Positions in the sheet.
    promising : DataFrame or None
        The inputs of the promising rows, indexed by their positions in the sheet, or beyond it.
    figures : dict
        Their predictions, intervals and chances.
    front_share : float or None
        The mean chance of joining the front.
    population : str
        What rows that share and the `fraction` are of.
    columns : dict
        The columns of each input in `importance`.
    likeness : dict
        By the name of each other level of a context.
    limits : dict
        By target, the ends of its range that were not given, but inferred from tied results.
    """

    best: Positions
    error: Estimate
    importance: pd.DataFrame
    promising: pd.DataFrame | None = None
    figures: dict[str, Floats] = field(default_factory=dict)
    regret: Figure | None = None
    fraction: Figure | None = None
    front_share: float | None = None
    population: str = ""
    columns: dict[Any, list[Any]] = field(default_factory=dict)
    likeness: dict[str, float] = field(default_factory=dict)
    limits: dict[Any, tuple[float, float]] = field(default_factory=dict)


def summarised(expected: float, draws: Floats, level: float) -> Figure:
    """Return a mean and the central interval of draws, stretched to hold a lopsided mean."""
    low, high = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2])
    return float(expected), float(min(low, expected)), float(max(high, expected))
