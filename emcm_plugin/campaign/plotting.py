"""Draw a review."""

from typing import Any

import numpy as np

from emcm_plugin.aliases import Floats, Mask
from emcm_plugin.goals.goal import Goal
from emcm_plugin.optional import require

_MOST_TARGETS, _COLUMNS = 5, 3
_POINT, _BEST, _GOAL = "#0072B2", "#D55E00", "#009E73"  # Okabe and Ito's


def plot_review(
    targets: list[Any], goal: Goal | None, measured: Floats, figures: Floats, is_best: Mask
) -> Any:
    """Return a figure. `figures` has each target's predictions, lows and highs in turn."""
    shown = (np.flatnonzero(goal.counts) if goal else range(len(targets)))[:_MOST_TARGETS]
    n_panels = len(shown) + bool(goal)
    width = 2 if n_panels == 4 else min(n_panels, _COLUMNS)
    height = -(-n_panels // width)
    pyplot = require("matplotlib.pyplot", extra="plot")
    figure = pyplot.figure(figsize=(4.4 * width, 4 * height), layout="constrained")
    axes = [figure.add_subplot(height, width, at + 1) for at in range(n_panels)]
    for ax, at in zip(axes, shown, strict=False):
        predicted, low, high = figures[3 * at : 3 * at + 3]
        ax.vlines(measured[:, at], low, high, color=_POINT, alpha=0.25, label="interval")
        ax.plot(measured[:, at], predicted, "o", color=_POINT, markersize=4, label="prediction")
        ends = np.sort(measured[~np.isnan(measured[:, at]), at])
        ax.plot(ends, ends, color="black", linewidth=1, label="exact")
        ax.set(xlabel=f"Measured {targets[at]}", ylabel="Predicted, out of sample")
        ax.legend(frameon=False)
    if goal is not None:
        _plot_goal(axes[-1], targets, goal, measured, is_best)
    return figure


def _plot_goal(ax: Any, targets: list[Any], goal: Goal, measured: Floats, is_best: Mask) -> None:
    """Draw two targets against each other, objectives first, or one in the sheet's order."""
    up, *others = dict.fromkeys([*goal.objectives, *np.flatnonzero(goal.counts)])
    x = measured[:, others[0]] if others else np.arange(1, len(measured) + 1)
    y, meets = measured[:, up], goal.within(measured) | is_best
    kinds: list[tuple[Mask, str, dict[str, Any]]] = [
        (~meets, "breaks a bound", {"marker": "x", "color": "grey"}),
        (meets & ~is_best, "measured", {"marker": "o", "color": _POINT, "markersize": 4}),
        (is_best, "front" if len(goal.objectives) > 1 else "best", {"marker": "D", "color": _BEST}),
    ]
    for rows, label, style in kinds:
        if rows.any():
            ax.plot(x[rows], y[rows], linestyle="", label=label, **style)
    label = "threshold" if goal.is_threshold else "goal"
    for draw, at in zip((ax.axhline, ax.axvline), [up, *others], strict=False):
        for value in (goal.low[at], goal.high[at], goal.match[at], goal.threshold[at]):
            if np.isfinite(value):
                draw(value, color=_GOAL, linestyle="--", label=label)
                label = "_repeat"
    ax.set(xlabel=str(targets[others[0]]) if others else "Measured row", ylabel=str(targets[up]))
    if ax.get_legend_handles_labels()[0]:
        ax.legend(framealpha=0.6)
