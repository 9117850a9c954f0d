"""Draw a review's measured results: against their predictions, and against the goal."""

from typing import Any, NamedTuple

import numpy as np

from emcm_plugin._typing import Floats, Mask, Sides
from emcm_plugin.batch.goal import Goal
from emcm_plugin.evaluation.plotting import (
    BEST,
    FAINT,
    GOAL,
    POINT,
    label_axes,
    legend_above,
    new_figure,
)
from emcm_plugin.surrogate.transforms import spans_decades

_MOST_TARGETS = 5
_COLUMNS = 3


class Measured(NamedTuple):
    """The measured rows, in the sheet's order.

    Attributes
    ----------
    sides : array like the labels
        -1 where the truth is below the label, +1 where it is above, or else 0.
    figures : array
        Each target's predictions, lows and highs in turn.
    competes : array of bool
        Those that lie in any space or context.
    """

    targets: list[Any]
    labels: Floats
    sides: Sides
    figures: Floats
    is_best: Mask
    competes: Mask


def plot_results(measured: Measured, goal: Goal | None) -> Any:
    """Return a figure."""
    shown = (np.flatnonzero(goal.counts) if goal else range(len(measured.targets)))[:_MOST_TARGETS]
    # Each further panel has a target across, or else the order of the rows.
    across: list[int | None] = []
    if goal is not None:
        up, *others = dict.fromkeys([*goal.objectives, *np.flatnonzero(goal.counts)])
        across = [*others[:1], *([None] if len(goal.objectives) == 1 or not others else [])]
    n_panels = len(shown) + len(across)
    width = 2 if n_panels == 4 else min(n_panels, _COLUMNS)
    height = -(-n_panels // width)
    figure = new_figure(4.4 * width, 4.2 * height)
    axes = [figure.add_subplot(height, width, target + 1) for target in range(n_panels)]
    for ax, target in zip(axes, shown, strict=False):
        _plot_predictions(ax, measured, target)
    for ax, other in zip(axes[len(shown) :], across, strict=True):
        assert goal is not None
        _plot_goal(ax, measured, goal, up, other)
    for ax in axes:
        legend_above(ax)
    return figure


def _plot_predictions(ax: Any, measured: Measured, target: int) -> None:
    labels = measured.labels[:, target]
    predicted, low, high = measured.figures[3 * target : 3 * target + 3]
    ends = np.sort(labels[~np.isnan(labels)])
    if spans_decades(labels):
        ax.set(xscale="log", yscale="log", ylim=(ends[0] / 10, ends[-1] * 10))
    ax.vlines(labels, low, high, color=POINT, alpha=0.25, label="interval")
    ax.plot(labels, predicted, "o", color=POINT, markersize=4, label="prediction")
    mark_limits(ax, labels, predicted, measured.sides[:, target], is_across=True)
    ax.plot(ends, ends, color="black", linewidth=1, label="exact")
    label_axes(ax, f"Measured {measured.targets[target]}", "Predicted, out of sample")


def _plot_goal(ax: Any, measured: Measured, goal: Goal, up: int, across: int | None) -> None:
    """Draw one target against another, or against the order of the rows."""
    labels = measured.labels
    is_best = measured.is_best
    competes = measured.competes
    x = np.arange(1.0, len(labels) + 1) if across is None else labels[:, across]
    y = labels[:, up]
    meets = goal.within(labels, measured.sides) | is_best
    best = {0: "within bounds", 1: "best"}.get(len(goal.objectives), "front")
    kinds: list[tuple[Mask, str, dict[str, Any]]] = [
        (~competes, "elsewhere", {"marker": ".", "color": FAINT, "alpha": 0.5}),
        (competes & ~meets, "breaks a bound", {"marker": "x", "color": FAINT}),
        (competes & meets & ~is_best, "measured", {"marker": "o", "color": POINT, "markersize": 4}),
        (is_best, best, {"marker": "D", "color": BEST, "zorder": 3}),
    ]
    for rows, label, style in kinds:
        if rows.any():
            ax.plot(x[rows], y[rows], linestyle="", label=label, **style)
    mark_limits(ax, x, y, measured.sides[:, up])
    if across is not None:
        mark_limits(ax, x, y, measured.sides[:, across], is_across=True)

    counts = competes & meets & ~np.isnan(y)
    if across is None and len(goal.objectives) == 1 and counts.any():
        utilities = goal.assured_utilities(labels[counts], measured.sides[counts])[:, 0]
        is_record = utilities == np.maximum.accumulate(utilities)
        records = y[counts][is_record]
        steps = np.append(x[counts][is_record], x[-1]), np.append(records, records[-1])
        ax.step(*steps, where="post", color=BEST, linewidth=1, label="best so far")
    _plot_bounds(ax, labels, goal, up, across)
    names = measured.targets
    x_name = "Measured rows, in the sheet's order" if across is None else names[across]
    label_axes(ax, x_name, names[up])


def _plot_bounds(ax: Any, labels: Floats, goal: Goal, up: int, across: int | None) -> None:
    """Scale the axes, and draw a line at each value that the goal names."""
    label = "threshold" if goal.is_threshold else "goal"
    axes = [(ax.axhline, ax.set_yscale, up)]
    if across is None:
        ax.locator_params("x", integer=True)
    else:
        axes.append((ax.axvline, ax.set_xscale, across))
    for draw_line, set_scale, target in axes:
        if spans_decades(labels[:, target]):
            set_scale("log")
        for values in (goal.low, goal.high, goal.match, goal.threshold):
            if np.isfinite(values[target]):
                draw_line(values[target], color=GOAL, linestyle="--", label=label)
                label = "_repeat"  # Matplotlib leaves such labels out of the legend


def mark_limits(ax: Any, x: Floats, y: Floats, sides: Sides, is_across: bool = False) -> None:
    """Draw a triangle round each result that is only a limit, pointing to where the truth lies."""
    markers = "<>" if is_across else "v^"
    for side, marker, label in zip((-1, 1), markers, ("less than", "more than"), strict=True):
        if (sides == side).any():
            style = {"color": "black", "fillstyle": "none", "markersize": 10, "zorder": 4}
            ax.plot(x[sides == side], y[sides == side], marker, label=f"{label} shown", **style)
