"""Candidate rows for a planner: spread over a space, or near the most promising ones."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from emcm_plugin._typing import Floats
from emcm_plugin.space import sampling
from emcm_plugin.space.feasible_region import Region
from emcm_plugin.space.mixture import ImpossibleMixture, Mixture

_STEP_SIZES = 0.002, 0.3
_REDRAWS = 6  # of two levels, nearly every row then has the other
_MOVED_COLUMNS = 6  # a round number, not tuned: moving many at once seldom improves a good row


def draw(
    region: Region,
    n: int,
    rng: np.random.Generator,
    fixed: Mapping[Any, Any] | None = None,
) -> pd.DataFrame:
    """Return `n` distinct, evenly spread rows, or all that there are.

    `fixed` holds columns at values that the space allows. If a mixture or `where` rules those
    out, there are no rows.
    """
    try:
        region = region.holding(fixed)
    except ImpossibleMixture:
        return _no_rows(region)
    return region.write(sampling.sample(region, n, rng))


def around(
    region: Region,
    centres: pd.DataFrame,
    n: int,
    rng: np.random.Generator,
    fixed: Mapping[Any, Any] | None = None,
) -> pd.DataFrame:
    """Return up to `n` distinct rows of the space near `centres`, which may lie outside it.

    Each row moves one centre by a step size that is log-uniform between `_STEP_SIZES`, as a share
    of each range. A row may equal its centre. `fixed` is as in `draw`.
    """
    try:
        region = region.holding(fixed)
    except ImpossibleMixture:
        return _no_rows(region)
    if not len(centres):
        return _no_rows(region)
    if fixed:
        centres = centres.copy()
        for name, value in fixed.items():
            centres[name] = value
    cells = _brought_inside(region, region.read(centres), rng)
    cells = np.asfortranarray(cells[np.arange(n) % len(cells)])
    shifts = _shifts(region, n, rng)
    for places, factor in region.factors():
        rows = slice(None) if isinstance(factor, Mixture) else np.flatnonzero(shifts[:, places])
        cells[rows, places] = factor.moved(cells[rows, places], shifts[rows, places], rng)
    return region.write(sampling.distinct_rows(region, cells))


def redrawn(
    whole: Region, part: Region, rows: pd.DataFrame, rng: np.random.Generator
) -> pd.DataFrame:
    """Return the same settings, with other values in the columns that `part` of a region holds."""
    own = whole.read(rows)
    cells = own.copy()
    for place, (name, axis) in enumerate(whole.axes.items()):
        for _ in range(_REDRAWS if axis is not part.axes[name] else 0):
            is_same = cells[:, place] == own[:, place]
            cells[is_same, place] = axis.quantile(rng.random(is_same.sum()))
    return whole.write(sampling.distinct_rows(whole, cells[(cells != own).any(axis=1)]))


def nearest_rows(region: Region, rows: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """Return rows with each cell on its axis. They need not meet any mixture or rule."""
    return region.write(_brought_inside(region, region.read(rows), rng))


def _no_rows(region: Region) -> pd.DataFrame:
    return region.write(np.empty((0, len(region.axes))))


def _brought_inside(region: Region, cells: Floats, rng: np.random.Generator) -> Floats:
    """Put each cell on its axis. A blank, or a level that is no longer offered, is drawn anew."""
    for column, axis in zip(cells.T, region.axes.values(), strict=True):
        is_unknown = ~np.isfinite(column)
        if is_unknown.any():
            column[is_unknown] = axis.quantile(rng.random(is_unknown.sum()))
        column[:] = axis.nearest(column)
    return cells


def _shifts(region: Region, n: int, rng: np.random.Generator) -> Floats:
    """Return normal shifts, at one step size for each row, and zero in the columns that stay."""
    varies = np.array([axis.size > 1 for axis in region.axes.values()])
    sizes = np.exp(rng.uniform(math.log(_STEP_SIZES[0]), math.log(_STEP_SIZES[1]), n))
    shifts = rng.standard_normal((len(varies), n)) * sizes * varies[:, None]
    if varies.sum() > _MOVED_COLUMNS:
        lots = np.where(varies[:, None], rng.random(shifts.shape), 1.0)
        shifts *= lots <= np.maximum(_MOVED_COLUMNS / varies.sum(), lots.min(axis=0))
    return shifts.T
