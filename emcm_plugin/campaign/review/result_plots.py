"""Draw a review's measured results: against their predictions, and against the goal."""

from typing import Any, NamedTuple

import numpy as np

from emcm_plugin._typing import Floats, Mask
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

_MOST_TARGETS, _COLUMNS = 5, 3


class Measured(NamedTuple):
    """The measured rows, in the sheet's order.

    Attributes
    ----------
    figures : array
        Each target's predictions, lows and highs in turn.
    competes : array of bool
        Those that lie in any space or context.
    """

    targets: list[Any]
    labels: Floats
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
    axes = [figure.add_subplot(height, width, at + 1) for at in range(n_panels)]
    for ax, at in zip(axes, shown, strict=False):
        _plot_predictions(ax, measured, at)
    for ax, other in zip(axes[len(shown) :], across, strict=True):
        assert goal is not None
        _plot_goal(ax, measured, goal, up, other)
    for ax in axes:
        legend_above(ax)
    return figure


def _plot_predictions(ax: Any, measured: Measured, at: int) -> None:
    labels, (predicted, low, high) = measured.labels[:, at], measured.figures[3 * at : 3 * at + 3]
    ends = np.sort(labels[~np.isnan(labels)])
    if spans_decades(labels):
        ax.set(xscale="log", yscale="log", ylim=(ends[0] / 10, ends[-1] * 10))
    ax.vlines(labels, low, high, color=POINT, alpha=0.25, label="interval")
    ax.plot(labels, predicted, "o", color=POINT, markersize=4, label="prediction")
    ax.plot(ends, ends, color="black", linewidth=1, label="exact")
    label_axes(ax, f"Measured {measured.targets[at]}", "Predicted, out of sample")


def _plot_goal(ax: Any, measured: Measured, goal: Goal, up: int, across: int | None) -> None:
    labels, is_best, competes = measured.labels, measured.is_best, measured.competes
    x = np.arange(1.0, len(labels) + 1) if across is None else labels[:, across]
    y, meets = labels[:, up], goal.within(labels) | is_best
    best = (
        "front" if len(goal.objectives) > 1 else "best" if len(goal.objectives) else "within bounds"
    )
    kinds: list[tuple[Mask, str, dict[str, Any]]] = [
        (~competes, "elsewhere", {"marker": ".", "color": FAINT, "alpha": 0.5}),
        (competes & ~meets, "breaks a bound", {"marker": "x", "color": FAINT}),
        (competes & meets & ~is_best, "measured", {"marker": "o", "color": POINT, "markersize": 4}),
        (is_best, best, {"marker": "D", "color": BEST, "zorder": 3}),
    ]
    for rows, label, style in kinds:
        if rows.any():
            ax.plot(x[rows], y[rows], linestyle="", label=label, **style)
    counts = competes & meets & ~np.isnan(y)
    if across is None and len(goal.objectives) == 1 and counts.any():
        utilities = goal.utilities(labels[counts])[:, 0]
        is_record = utilities == np.maximum.accumulate(utilities)
        steps = (
            np.append(x[counts][is_record], x[-1]),
            y[counts][is_record][[*range(is_record.sum()), -1]],
        )
        ax.step(*steps, where="post", color=BEST, linewidth=1, label="best so far")
    label = "threshold" if goal.is_threshold else "goal"
    for draw, scale, at in ((ax.axhline, ax.set_yscale, up), (ax.axvline, ax.set_xscale, across)):
        if at is None:
            ax.locator_params("x", integer=True)
            continue
        if spans_decades(labels[:, at]):
            scale("log")
        for value in (goal.low[at], goal.high[at], goal.match[at], goal.threshold[at]):
            if np.isfinite(value):
                draw(value, color=GOAL, linestyle="--", label=label)
                label = "_repeat"
    names = measured.targets
    label_axes(
        ax, "Measured rows, in the sheet's order" if across is None else names[across], names[up]
    )
