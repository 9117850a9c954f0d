"""Draw learning curves."""

from itertools import cycle
from typing import Any

import pandas as pd
from scipy import stats

from emcm_plugin.optional import require

# Okabe and Ito's colours, less the yellow that vanishes on white. Markers differ too.
_COLOURS = ("#000000", "#E69F00", "#0072B2", "#009E73", "#D55E00", "#CC79A7", "#56B4E9")
_MARKERS = "os^Dv*PX"


def plot_curves(curves: pd.DataFrame, ax: Any) -> Any:
    """Draw mean RMSE against labels for each strategy, and return the axes."""
    if ax is None:
        ax = require("matplotlib.pyplot", extra="plot").subplots(layout="constrained")[1]
    groups = curves.groupby("strategy", sort=False)
    for (name, rows), colour, marker in zip(groups, cycle(_COLOURS), cycle(_MARKERS)):
        errors = rows.groupby("n_labeled")["rmse"]
        mean, n_repeats = errors.mean(), rows["repeat"].nunique()
        ax.plot(mean.index, mean, color=colour, marker=marker, markersize=4, label=str(name))
        if n_repeats > 1:
            half = stats.t.ppf(0.975, n_repeats - 1) * errors.sem()
            ax.fill_between(mean.index, mean - half, mean + half, color=colour, alpha=0.12, lw=0)
    ax.set_xlabel("Labelled rows")
    ax.set_ylabel("Test RMSE")
    ax.legend(frameon=False)
    return ax
