"""Draw curves with confidence bands."""

from collections.abc import Mapping
from itertools import cycle
from typing import Any

import numpy as np

from emcm_plugin._typing import Floats
from emcm_plugin.evaluation.plotting import AS_TEXT, legend, new_figure

# Okabe and Ito's colours, less the yellow that vanishes on white. Markers differ too.
_COLOURS = ("#000000", "#E69F00", "#0072B2", "#009E73", "#D55E00", "#CC79A7", "#56B4E9")
_MARKERS = "os^Dv*PX"


def new_axes(count: int) -> list[Any]:
    """Return so many axes, side by side in a new figure."""
    figure = new_figure(*((5 * count, 4) if count > 1 else (6.4, 4.8)))
    return list(figure.subplots(1, count, squeeze=False)[0])


def plot_bands(bands: Mapping[Any, tuple[Floats, ...]], label: str, ax: Any) -> Any:
    """Draw each strategy's (labels, middle, low, high), and return the axes."""
    ax = new_axes(1)[0] if ax is None else ax
    for (name, band), colour, marker in zip(bands.items(), cycle(_COLOURS), cycle(_MARKERS)):
        labels, middle, low, high = band
        ax.plot(labels, middle, color=colour, marker=marker, markersize=4, label=str(name))
        if not np.isnan(low).all():
            ax.fill_between(labels, low, high, color=colour, alpha=0.12, lw=0)
    ax.set_xlabel("Labelled rows")
    ax.set_ylabel(label, **AS_TEXT)
    _legend_above_the_data(ax)
    return ax


def _legend_above_the_data(ax: Any) -> None:
    """Make room inside the axes, since a legend outside them is cut off in most layouts."""
    lines = [line for line in ax.lines if not line.get_label().startswith("_child")]
    for n_columns in (3, 2, 1):
        found = legend(
            ax, lines, [line.get_label() for line in lines], loc="upper right", ncols=n_columns
        )
        box = found.get_window_extent().transformed(ax.transAxes.inverted())
        if box.x0 >= 0:
            break
    # The margin allows for a title or a layout that later shrinks the axes.
    free = max(1 - 1.25 * (1 - box.y0), 0.3)
    scale = ax.yaxis.get_transform()
    bottom, top, highest = scale.transform([*ax.get_ylim(), ax.dataLim.y1])
    needed = bottom + (highest - bottom) / free
    if needed > top:
        ax.update_datalim([(ax.dataLim.x1, scale.inverted().transform([needed])[0])])
        ax.autoscale_view()
