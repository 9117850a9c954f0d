"""The result against each leading input, averaged over the others: its partial dependence."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from emcm_plugin._typing import Floats
from emcm_plugin.campaign.review.varying import Input, Varying, on_shown_scale
from emcm_plugin.surrogate.posterior import Posterior
from emcm_plugin.surrogate.transforms import spans_decades
from emcm_plugin.tables.containers import is_numeric, to_floats
from emcm_plugin.tables.values import distinct

_MOST_TARGETS, _MOST_INPUTS = 4, 4
_SLIGHT = 0.01  # of the variance. An input with less has a flat curve.
_GRID, _FEW_VALUES, _MOST_LEVELS = 24, 6, 16
_OTHERS, _DRAWS = 48, 400  # rows that the other inputs are averaged over, and joint draws


def effects(
    varying: Varying, rows: pd.DataFrame, importance: pd.DataFrame, level: float
) -> list[dict[str, Any]]:
    """Return, for a few targets, plain values that a review can pickle and draw.

    Each has its `target`, `labels`, `is_log`, the `best` among those labels, `curves` and a `map`.
    """
    campaign, rng = varying.campaign, np.random.default_rng(0)
    targets, goal = campaign.sheet.targets, campaign.goal
    shown = sorted(varying.surrogates, key=lambda at: not (goal is None or goal.counts[at]))
    others, found = _typical(rows, rng), []
    by_name = {one.name: one for one in varying.inputs}
    for at in shown[:_MOST_TARGETS]:
        own = importance[importance["target"].isin([targets[at]])]
        # The map needs two, whatever they amount to.
        ranked = own["feature"][(own["importance"] >= _SLIGHT) | (np.arange(len(own)) < 2)]
        labels, axes = varying.labels(at), list[_Axis]()
        for name in ranked:
            if len(axes) < _MOST_INPUTS and (
                axis := _Axis.of(by_name[name], rows, campaign.sheet.measured)
            ):
                axes.append(axis)
        is_best = np.isin(
            np.arange(len(labels)),
            campaign.best[:1] if goal and len(goal.objectives) == 1 else campaign.best,
        )
        dependence = _Dependence(varying, at, others)
        found.append(
            {
                "target": targets[at],
                "labels": labels[is_known := ~np.isnan(labels)],
                "is_log": varying.is_log(at),
                "best": np.flatnonzero(is_best[is_known]),
                "curves": [
                    axis.described(is_known) | dependence.curve(axis, level, rng) for axis in axes
                ],
                "map": dependence.map(*axes[:2]) if len(axes) > 1 else None,
            }
        )
    return found


def _typical(rows: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """Return a few rows. A space's first ones are evenly spread already, and a sheet's are not."""
    is_drawn = rows.index.dtype.kind == "i" and (rows.index < 0).all()
    return rows[:_OTHERS] if is_drawn else rows.iloc[rng.permutation(len(rows))[:_OTHERS]]


def _typical_labels(posterior: Posterior) -> Floats:
    """Return evenly spaced quantiles of each noiseless value, which stand in for draws."""
    noiseless = replace(posterior, noise=0 * posterior.noise)
    return np.array([noiseless.quantile(level) for level in np.linspace(0.05, 0.95, 10)])


class _Axis:
    """One input's values, and where those and the measured rows' lie on a plot."""

    def __init__(self, name: Any, values: pd.Series, measured: pd.Series, are_levels: bool) -> None:
        self.name, self.values = name, values
        self.names = (
            [f"{v:g}" if isinstance(v, float) else str(v) for v in values] if are_levels else []
        )
        if are_levels:
            places = pd.Index(values.astype(object)).get_indexer(measured.astype(object))
            self.grid, self.measured = np.arange(len(values)), np.where(places < 0, np.nan, places)
        else:
            self.grid, self.measured = to_floats(values), to_floats(measured)

    @classmethod
    def of(cls, one: Input, rows: pd.DataFrame, measured: pd.DataFrame) -> "_Axis | None":
        """Return None for what has no axis: a fingerprint, molecules or a constant."""
        if len(one.columns) > 1:
            return None
        cells, own = rows[one.name].dropna(), measured[one.name]
        codes, values = distinct(cells)
        if len(values) < 2 or not all(map(pd.api.types.is_scalar, values)):
            return None
        if is_numeric(cells) and len(values) > _FEW_VALUES:
            numbers = to_floats(cells)
            spaced = np.geomspace if spans_decades(numbers) else np.linspace
            return cls(one.name, pd.Series(spaced(numbers.min(), numbers.max(), _GRID)), own, False)
        if len(values) > _MOST_LEVELS and own.nunique() > len(own) / 2:
            return None
        levels = cells.iloc[np.unique(codes, return_index=True)[1]]
        most_measured = np.argsort([-(own == level).sum() for level in levels], kind="stable")
        levels = levels.iloc[most_measured[:_MOST_LEVELS]]
        by_text = not (is_numeric(levels) or levels.dtype == "category")
        return cls(
            one.name, levels.sort_values(key=(lambda v: v.map(str)) if by_text else None), own, True
        )

    def described(self, is_known: Any) -> dict[str, Any]:
        """Return what a plot needs."""
        is_log = not self.names and bool(np.ptp(np.diff(self.grid)) > 1e-6 * np.ptp(self.grid))
        own = {"name": self.name, "grid": self.grid, "names": self.names, "is_log": is_log}
        return own | {"measured": self.measured[is_known]}


class _Dependence:
    """One target's mean over some rows, once some of their inputs are set."""

    def __init__(self, varying: Varying, target: int, others: pd.DataFrame) -> None:
        self.varying, self.others = varying, others
        self.surrogate, self.is_log = varying.surrogates[target], varying.is_log(target)

    def curve(self, axis: _Axis, level: float, rng: np.random.Generator) -> dict[str, Floats]:
        """Return the mean and its interval along an axis."""
        posterior = self._posterior({axis.name: axis.values})
        draws = self._mean(posterior.sample(_DRAWS, rng, with_noise=False))
        low, high = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=0)
        return {"mean": np.median(draws, axis=0), "low": low, "high": high}

    def map(self, across: _Axis, up: _Axis) -> dict[str, Any]:
        """Return the mean over two axes, with NaN where they overfill a mixture."""
        region, means = self.varying.campaign.region, []
        for place in range(len(up.grid)):
            held = up.values.iloc[np.full(len(across.grid), place)]
            posterior = self._posterior({across.name: across.values, up.name: held})
            means.append(self._mean(_typical_labels(posterior)).mean(axis=0))
            for mixture in region.mixtures if region else ():
                if {across.name, up.name} <= mixture.parts.keys():
                    totals = to_floats(across.values) + to_floats(held)
                    means[-1][totals > float(mixture.total) * (1 + 1e-9)] = np.nan
        return {"grids": (across.grid, up.grid), "mean": np.array(means)}

    def _posterior(self, values: dict[Any, pd.Series]) -> Posterior:
        n_values, n = len(next(iter(values.values()))), len(self.others)
        rows = self.others.iloc[np.tile(np.arange(n), n_values)].reset_index(drop=True)
        for name, own in values.items():
            rows[name] = own.repeat(n).reset_index(drop=True)
        is_set = np.broadcast_to(rows.columns.isin(list(values)), rows.shape)
        return self.surrogate.posterior(self.varying.encoded(rows, is_set))

    def _mean(self, values: Floats) -> Floats:
        shown = on_shown_scale(values, self.is_log, self.surrogate)
        means = shown.reshape(*values.shape[:-1], -1, len(self.others)).mean(axis=-1)
        return np.asarray(np.exp(means) if self.is_log else means)
