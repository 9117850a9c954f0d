"""The outcome of a comparison, and its summary."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from emcm_plugin.aliases import Floats
from emcm_plugin.evaluation.plotting import plot_curves


@dataclass(eq=False)
class Comparison:
    """What `compare_strategies` measured.

    Attributes
    ----------
    curves : DataFrame
        Columns `strategy`, `repeat`, `round` (0 is before any query), `n_labeled` and `rmse`.
    """

    curves: pd.DataFrame

    def summary(self, baseline: str | None = None) -> pd.DataFrame:
        """Set each strategy beside a baseline.

        Parameters
        ----------
        baseline : str or None, default=None
            A strategy's name. By default, the first.

        Returns
        -------
        DataFrame
            Indexed by strategy. Below, RMSE is averaged over repeats.

            - `final_rmse`: RMSE after the last round.
            - `relative_error`: RMSE over the baseline's; the geometric mean over rounds from 1.
            - `label_share`: the share of the baseline's added labels needed to reach its final
              RMSE, interpolated between rounds. It is inf if that is never reached, and NaN if
              the baseline ends no better than it began.
            - `p_value`: a two-sided paired t-test against the baseline, on each repeat's mean
              RMSE over rounds from 1. It is NaN for the baseline, and for a single repeat.
        """
        tables = {
            name: rows.pivot(index="repeat", columns="round", values="rmse").to_numpy()
            for name, rows in self.curves.groupby("strategy", sort=False)
        }
        baseline = next(iter(tables)) if baseline is None else baseline
        if baseline not in tables:
            raise ValueError(f"baseline must be one of {list(tables)}, got {baseline!r}.")
        base, base_curve = tables[baseline], tables[baseline].mean(axis=0)
        rows = []
        with warnings.catch_warnings():
            # Equal curves, one repeat or an error of zero give NaN, as documented.
            warnings.simplefilter("ignore", RuntimeWarning)
            for name, table in tables.items():
                curve = table.mean(axis=0)
                test = stats.ttest_rel(table[:, 1:].mean(axis=1), base[:, 1:].mean(axis=1))
                share = 1.0 if name == baseline else _label_share(curve, base_curve[-1])
                rows.append(
                    (curve[-1], stats.gmean(curve[1:] / base_curve[1:]), share, test.pvalue)
                )
        columns = ["final_rmse", "relative_error", "label_share", "p_value"]
        return pd.DataFrame(rows, index=pd.Index(list(tables), name="strategy"), columns=columns)

    def plot(self, ax: Any = None) -> Any:
        """Draw each strategy's mean learning curve, with a 95% confidence band over repeats.

        Parameters
        ----------
        ax : matplotlib.axes.Axes or None, default=None
            Where to draw. By default, a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes drawn on.
        """
        return plot_curves(self.curves, ax)


def _label_share(curve: Floats, target: float) -> float:
    reached = np.flatnonzero(curve <= target)
    if not len(reached):
        return np.inf
    first = reached[0]
    if first == 0:
        return np.nan
    overshoot = (target - curve[first]) / (curve[first - 1] - curve[first])
    return float((first - overshoot) / (len(curve) - 1))
