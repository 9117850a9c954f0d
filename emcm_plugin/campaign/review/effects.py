"""The result against each leading input, averaged over the others: its partial dependence."""

import itertools
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from emcm_plugin._typing import Floats, Mask
from emcm_plugin.campaign.review.inputs import Input
from emcm_plugin.campaign.review.varying import Varying, on_shown_scale
from emcm_plugin.surrogate.posterior import Posterior
from emcm_plugin.surrogate.transforms import spans_decades
from emcm_plugin.tables.containers import is_numeric, to_floats
from emcm_plugin.tables.values import distinct

_MOST_TARGETS = 4
_MOST_INPUTS = 4
_SLIGHT = 0.01  # of the variance. An input with less has a flat curve.
_GRID_POINTS = 24
_FEW_VALUES = 6  # numbers with no more are drawn as levels
_MOST_LEVELS = 16
_AVERAGED_ROWS = 48
_DRAWS = 400


def effects(varying: Varying, importance: pd.DataFrame, level: float) -> list[dict[str, Any]]:
    """Return, for a few targets, plain values that a review can pickle and draw.

    Each has its `target`, `labels`, their `sides` if they are limits, `is_log`, the `best` among
    those labels, `curves` and a `map`.
    """
    campaign = varying.campaign
    sheet = campaign.sheet
    goal = campaign.goal
    rng = np.random.default_rng(0)
    others = _typical(varying.rows, rng)
    best = campaign.best[:1] if goal and len(goal.objectives) == 1 else campaign.best
    is_best = np.isin(np.arange(len(sheet.labels)), best)
    # The targets that the goal is about come first.
    targets = sorted(varying.processes, key=lambda each: bool(goal and not goal.counts[each]))

    blocks = []
    for target in targets[:_MOST_TARGETS]:
        name = sheet.targets[target]
        axes = _leading_axes(varying, importance[importance["target"].isin([name])])
        labels = varying.labels(target)
        is_known = ~np.isnan(labels)
        dependence = _Dependence(varying, target, others)
        curves = [axis.described(is_known) | dependence.curve(axis, level, rng) for axis in axes]
        blocks.append(
            {
                "target": name,
                "labels": labels[is_known],
                "sides": sheet.censored[is_known, target],
                "is_log": varying.is_log(target),
                "best": np.flatnonzero(is_best[is_known]),
                "curves": curves,
                "map": dependence.map(*axes[:2]) if len(axes) > 1 else None,
            }
        )
    return blocks


def _typical(rows: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """Return a few rows. A space's first ones are evenly spread already, and a sheet's are not."""
    if rows.index.dtype.kind == "i" and (rows.index < 0).all():
        return rows.iloc[:_AVERAGED_ROWS]
    return rows.iloc[rng.permutation(len(rows))[:_AVERAGED_ROWS]]


def _leading_axes(varying: Varying, importance: pd.DataFrame) -> list["_Axis"]:
    """Return the axes of one target's leading inputs. The map needs two, however slight."""
    by_name = {one.name: one for one in varying.inputs}
    is_shown = (importance["importance"] >= _SLIGHT) | (np.arange(len(importance)) < 2)
    axes = (_Axis.of(by_name[name], varying) for name in importance["feature"][is_shown])
    return list(itertools.islice(filter(None, axes), _MOST_INPUTS))


class _Axis:
    """One input's values, and where those and the measured rows' lie on a plot.

    Attributes
    ----------
    cells : DataFrame
        The input's columns at each point of the grid. The first gives the axis its name.
    """

    def __init__(self, cells: pd.DataFrame, measured: pd.Series, are_levels: bool) -> None:
        self.cells = cells
        self.name = cells.columns[0]
        values = cells[self.name]
        if are_levels:
            self.names = [f"{v:g}" if isinstance(v, float) else str(v) for v in values]
            places = pd.Index(values.astype(object)).get_indexer(measured.astype(object))
            self.grid = np.arange(len(values))
            self.measured = np.where(places < 0, np.nan, places)
        else:
            self.names = []
            self.grid = to_floats(values)
            self.measured = to_floats(measured)

    @classmethod
    def of(cls, one: Input, varying: Varying) -> "_Axis | None":
        """Return None for what has no axis: a fingerprint, molecules or a constant."""
        if one.is_fingerprint:
            return None
        name = one.columns[0]
        cells = varying.rows[one.columns].dropna()
        measured = varying.campaign.sheet.measured[name]
        codes, values = distinct(cells[name])
        if len(values) < 2 or not all(map(pd.api.types.is_scalar, values)):
            return None
        if is_numeric(cells[name]) and len(values) > _FEW_VALUES:
            return cls(_on_grid(cells, name), measured, are_levels=False)
        if len(values) > _MOST_LEVELS and measured.nunique() > len(measured) / 2:
            return None

        levels = cells.iloc[np.unique(codes, return_index=True)[1]]
        counts = np.array([(measured == level).sum() for level in levels[name]])
        levels = levels.iloc[np.argsort(-counts, kind="stable")[:_MOST_LEVELS]]
        has_order = is_numeric(levels[name]) or levels[name].dtype == "category"
        levels = levels.sort_values([name], key=None if has_order else lambda text: text.map(str))
        return cls(levels, measured, are_levels=True)

    def described(self, is_known: Mask) -> dict[str, Any]:
        """Return what a plot needs."""
        is_uneven = np.ptp(np.diff(self.grid)) > 1e-6 * np.ptp(self.grid)
        return {
            "name": self.name,
            "grid": self.grid,
            "names": self.names,
            "is_log": bool(is_uneven),
            "measured": self.measured[is_known],
        }


def _on_grid(cells: pd.DataFrame, name: Any) -> pd.DataFrame:
    """Return one column on an even grid, with any near copies of it following."""
    cells = cells.astype(float).sort_values([name])
    numbers = cells[name].to_numpy()
    spaced = np.geomspace if spans_decades(numbers) else np.linspace
    grid = spaced(numbers[0], numbers[-1], _GRID_POINTS)
    return pd.DataFrame({each: np.interp(grid, numbers, cells[each]) for each in cells})


class _Dependence:
    """One target's mean over some rows, once some of their inputs are set."""

    def __init__(self, varying: Varying, target: int, others: pd.DataFrame) -> None:
        self.varying = varying
        self.others = others
        self.surrogate = varying.processes[target]
        self.is_log = varying.is_log(target)

    def curve(self, axis: _Axis, level: float, rng: np.random.Generator) -> dict[str, Floats]:
        """Return the mean and its interval along an axis."""
        posterior, is_allowed = self._posterior(axis.cells)
        draws = self._mean(posterior.sample(_DRAWS, rng, with_noise=False), is_allowed)
        low, median, high = np.quantile(draws, [(1 - level) / 2, 0.5, (1 + level) / 2], axis=0)
        return {"mean": median, "low": low, "high": high}

    def map(self, across: _Axis, up: _Axis) -> dict[str, Any]:
        """Return the mean over two axes."""
        means = []
        for position in range(len(up.grid)):
            held = up.cells.iloc[np.full(len(across.grid), position)]
            cells = pd.concat([across.cells, held.set_axis(across.cells.index)], axis=1)
            posterior, is_allowed = self._posterior(cells)
            # Evenly spaced quantiles of each noiseless value stand in for draws.
            noiseless = replace(posterior, noise=0 * posterior.noise)
            values = np.array([noiseless.quantile(level) for level in np.linspace(0.05, 0.95, 10)])
            means.append(self._mean(values, is_allowed).mean(axis=0))
        return {"grids": (across.grid, up.grid), "mean": np.array(means)}

    def _posterior(self, cells: pd.DataFrame) -> tuple[Posterior, Mask]:
        """Return the belief about the rows at each of some settings, and which rows can be made."""
        n_others = len(self.others)
        rows = self.others.iloc[np.tile(np.arange(n_others), len(cells))].reset_index(drop=True)
        for name, values in cells.items():
            rows[name] = values.repeat(n_others).reset_index(drop=True)
        rows = self.varying.rebalanced(rows, list(cells))
        is_allowed = self.varying.allows(rows).reshape(len(cells), n_others)
        return self.surrogate.posterior(self.varying.encode(rows)), is_allowed

    def _mean(self, values: Floats, is_allowed: Mask) -> Floats:
        """Return, by draw and setting, the mean over the allowed rows, or NaN if there are none."""
        shown = on_shown_scale(values, self.is_log, self.surrogate).reshape(-1, *is_allowed.shape)
        counts = np.where(is_allowed.any(axis=1), is_allowed.sum(axis=1), np.nan)
        means = (shown * is_allowed).sum(axis=2) / counts
        return np.asarray(np.exp(means) if self.is_log else means)
