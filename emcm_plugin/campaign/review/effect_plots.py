"""Draw what drives a result: the inputs' importances, and the result against the leading ones."""

from typing import Any

import numpy as np
import pandas as pd

from emcm_plugin._validation import require
from emcm_plugin.campaign.review.result_plots import mark_limits
from emcm_plugin.evaluation.plotting import (
    AS_TEXT,
    BEST,
    FAINT,
    POINT,
    label_axes,
    legend,
    new_figure,
    told_apart,
    wrapped,
)

_MOST_BARS = 12
_COLUMNS = 3


def plot_effects(importance: pd.DataFrame, effects: list[dict[str, Any]], level: float) -> Any:
    """Return a figure with a block for each target. effects.py says what each holds."""
    counts = [1 + len(own["curves"]) + bool(own["map"]) for own in effects]
    width = 2 if max(counts) == 4 else min(max(counts), _COLUMNS)
    heights = [-(-count // width) for count in counts]
    figure = new_figure(max(4.4 * width, 6), 3.5 * sum(heights) + 0.4 * len(effects) + 0.4)
    blocks = figure.subfigures(len(effects), 1, height_ratios=heights, squeeze=False)[:, 0]
    entries: dict[str, Any] = {}
    for block, own, count, height in zip(blocks, effects, counts, heights, strict=True):
        block.suptitle(f"What drives {wrapped(own['target'], 60, 1)}", weight="bold", **AS_TEXT)
        first, *others = (block.add_subplot(height, width, at + 1) for at in range(count))
        _plot_bars(first, importance[importance["target"].isin([own["target"]])])
        for ax, curve in zip(others, own["curves"], strict=False):
            _plot_curve(ax, curve, own)
            if ax is not others[0]:
                ax.sharey(others[0])
        if own["map"]:
            _plot_map(block, others[-1], own)
        for ax in others:
            entries |= dict(zip(*ax.get_legend_handles_labels()[::-1], strict=True))
    if entries:
        band = require("matplotlib.patches", extra="plot").Patch(color=POINT, alpha=0.25, lw=0)
        entries[f"{level * 100:g}% interval of the mean"] = band
        placing = {"loc": "outside lower center", "ncols": 4 if width > 2 else 2}
        legend(figure, list(entries.values()), list(entries), **placing)
    return figure


def _plot_bars(ax: Any, importance: pd.DataFrame) -> None:
    shown = importance[:_MOST_BARS]
    n_more = len(importance) - _MOST_BARS
    places = -np.arange(len(shown))
    ax.barh(places, shown["importance"], 0.7, color=POINT, alpha=0.6)
    ax.hlines(places, shown["low"], shown["high"], color="black")
    n_lines = 2 if len(shown) <= _MOST_BARS // 2 else 1
    ax.set_yticks(places, told_apart(shown["feature"], 22, n_lines), **AS_TEXT)
    margin = 0.6 + max(4 - len(shown), 0) / 2  # so that a lone bar is no block
    ax.set(xlim=0, ylim=(places[-1] - margin, margin))
    more = f"\n{n_more} more inputs have less" if n_more > 0 else ""
    ax.set_xlabel(f"Share of the variance (total Sobol index){more}")


def _plot_curve(ax: Any, curve: dict[str, Any], own: dict[str, Any]) -> None:
    grid = curve["grid"]
    x = curve["measured"]
    label = "mean over the other inputs"
    if curve["names"]:
        x = x + 0.25 * (np.arange(len(x)) * 0.618 % 1) + 0.1  # beside the interval, and apart
        ax.plot(grid, curve["mean"], "o", color=POINT, label=label)
        ax.vlines(grid, curve["low"], curve["high"], color=POINT, alpha=0.4, lw=5)
        ax.set_xlim(-0.5, len(grid) - 0.3)
    else:
        ax.plot(grid, curve["mean"], color=POINT, label=label)
        ax.fill_between(grid, curve["low"], curve["high"], color=POINT, alpha=0.2, lw=0)
    ax.plot(x, own["labels"], ".", color=FAINT, alpha=0.6, zorder=1, label="measured row")
    mark_limits(ax, x, own["labels"], own["sides"])
    _set_ticks(ax.xaxis, curve)
    if curve["is_log"]:
        ax.set_xscale("log")
    if own["is_log"]:
        ax.set_yscale("log")
    label_axes(ax, curve["name"], own["target"])


def _plot_map(block: Any, ax: Any, own: dict[str, Any]) -> None:
    across, up = own["curves"][:2]
    norm = "log" if own["is_log"] else None
    mesh = ax.pcolormesh(*own["map"]["grids"], own["map"]["mean"], shading="nearest", norm=norm)
    block.colorbar(mesh, ax=ax).set_label(wrapped(own["target"]), **AS_TEXT)
    ax.plot(across["measured"], up["measured"], ".", color="white", markeredgecolor=FAINT, mew=0.5)
    if len(best := own["best"]):
        style = {"color": BEST, "markeredgecolor": "white", "markersize": 15, "clip_on": False}
        ax.plot(across["measured"][best], up["measured"][best], "*", label="best row", **style)
    for axis, scale, curve in ((ax.xaxis, ax.set_xscale, across), (ax.yaxis, ax.set_yscale, up)):
        _set_ticks(axis, curve)
        if curve["is_log"]:
            scale("log")
    label_axes(ax, across["name"], up["name"])


def _set_ticks(axis: Any, curve: dict[str, Any]) -> None:
    if not curve["names"]:
        return
    names = told_apart(curve["names"], 18, 1)
    is_crowded = axis.axis_name == "x" and len(names) * max(map(len, names)) > 36
    slant = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if is_crowded else {}
    axis.set_ticks(curve["grid"], names, fontsize="small", **slant, **AS_TEXT)
