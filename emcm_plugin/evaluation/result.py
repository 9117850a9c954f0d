"""The outcome of a comparison, and its summary."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from emcm_plugin._typing import Floats
from emcm_plugin.evaluation.curves import new_axes, plot_bands
from emcm_plugin.evaluation.measures import KEYS, is_rmse
from emcm_plugin.evaluation.statistics import label_shares, mean_and_band, p_value

_GOAL_LABELS = {
    "found": "Share of good rows found",
    "best": "Best label so far",
    "hypervolume": "Share of the front's hypervolume",
    "wrong_side": "Share of test rows on the wrong side",
}


@dataclass(eq=False)
class Comparison:
    """What `compare_strategies` measured.

    Attributes
    ----------
    curves : DataFrame
        Columns `strategy`, `repeat`, `round` (0 is before any query), `n_labeled` and `rmse`;
        then `rmse_<target>` for each of several targets, and a column for each scorer. A goal
        adds `found`, the share of good rows that are labelled, and the `best` label so far or a
        front's share of the `hypervolume`. A threshold adds the share on the `wrong_side`.
    metric : str
        The column that the methods use by default: the goal's, the first scorer's, or `rmse`.
    perfect : dict or None
        The best value of each column for which that is known.
    """

    __module__ = "emcm_plugin"

    curves: pd.DataFrame
    metric: str = "rmse"
    perfect: dict[str, float] | None = None

    def summary(self, baseline: str | None = None, *, metric: str | None = None) -> pd.DataFrame:
        """Set each strategy beside a baseline.

        Parameters
        ----------
        baseline : str or None, default=None
            A strategy's name. By default, the first.
        metric : str or None, default=None
            The column of `curves` that gives the error. A score's error is how far it falls short
            of its best value. Several targets' errors are joined by their geometric mean.

        Returns
        -------
        DataFrame
            Indexed by strategy. Below, errors are averaged over repeats.

            - `final_rmse`: RMSE after the last round.
            - `relative_error`: error over the baseline's; the geometric mean over rounds from 1.
              It is NaN for a score that passes 1, which has no known best value.
            - `label_share`: the share of the baseline's added labels needed to reach its final
              error, interpolated between rounds. It is inf if that is never reached, and NaN if
              the baseline ends no better than it began.
            - `p_value`: a two-sided paired t-test against the baseline, on each repeat's mean
              error over rounds from 1. It is NaN for the baseline, and for a single repeat.
            - `label_share_low`, `label_share_high`: a 95% confidence interval over repeats.
            - `final_<column>`: each further column of `curves`, after the last round.
        """
        errors, has_ratio = self._errors(metric)
        baseline = _baseline(errors, baseline)
        base = errors[baseline]
        rows = []
        # Equal curves or an error of zero give NaN, as documented.
        with np.errstate(divide="ignore", invalid="ignore"):
            for name, table in errors.items():
                ratios = table.mean(axis=0)[1:] / base.mean(axis=0)[1:]
                relative = np.exp(np.log(ratios).mean()) if has_ratio else np.nan
                share, low, high = (1.0,) * 3 if name == baseline else label_shares(table, base)
                rows.append((relative, share, p_value(table, base), low, high))
        columns = "relative_error label_share p_value label_share_low label_share_high".split()
        summary = pd.DataFrame(rows, pd.Index(list(errors), name="strategy"), columns)
        for column in self._metrics:
            finals = [table.mean(axis=0)[-1] for table in self._tables(column).values()]
            summary.insert(0 if column == "rmse" else summary.shape[1], f"final_{column}", finals)
        return summary

    def plot(self, ax: Any = None, *, metric: str | None = None) -> Any:
        """Draw each strategy's mean learning curve, with a 95% confidence band over repeats.

        Parameters
        ----------
        ax : matplotlib.axes.Axes or None, default=None
            Where to draw. By default, a new figure.
        metric : str or None, default=None
            The column of `curves` to draw. With a goal, a new figure also shows the best label.

        Returns
        -------
        matplotlib.axes.Axes
            The axes drawn on.
        """
        if ax is None and metric is None and self.metric == "found" and "best" in self.curves:
            ax, beside = new_axes(2)
            self.plot(beside, metric="best")
        metric = metric or self.metric
        bands = {
            name: (self._labels(name), *mean_and_band(table))
            for name, table in self._tables(metric).items()
        }
        return plot_bands(bands, _GOAL_LABELS.get(metric, f"Test {_spelt(metric)}"), ax)

    def plot_ratio(
        self, ax: Any = None, *, baseline: str | None = None, metric: str | None = None
    ) -> Any:
        """Draw each strategy's error over the baseline's on the same split.

        The line is the geometric mean over repeats, with a 95% confidence band. Pairing takes out
        the luck of the split, so it shows a steady gain that `plot`'s overlapping bands hide.

        Parameters
        ----------
        ax : matplotlib.axes.Axes or None, default=None
            Where to draw. By default, a new figure.
        baseline, metric : str or None, default=None
            As for `summary`.

        Returns
        -------
        matplotlib.axes.Axes
            The axes drawn on.
        """
        metric = metric or self.metric
        errors, has_ratio = self._errors(metric)
        baseline = _baseline(errors, baseline)
        if not has_ratio:
            raise ValueError(
                f"The score {metric!r} passes 1, so its best value is unknown and it has no ratio. "
                "Use plot(), or a scorer that returns a negated error."
            )
        with np.errstate(divide="ignore", invalid="ignore"):
            bands = {
                name: (self._labels(name), *np.exp(mean_and_band(np.log(table / errors[baseline]))))
                for name, table in errors.items()
            }
        error = _spelt(metric) if is_rmse(metric) else f"Error in {metric}"
        return plot_bands(bands, f"{error} relative to {baseline}", ax)

    @property
    def _metrics(self) -> list[str]:
        return [name for name in self.curves.select_dtypes("number") if name not in KEYS]

    def _labels(self, strategy: str) -> Floats:
        rows = self.curves[self.curves["strategy"] == strategy]
        return rows.groupby("round")["n_labeled"].first().to_numpy()

    def _tables(self, metric: str) -> dict[str, Floats]:
        """Return each strategy's figures, by repeat and round."""
        if metric not in self._metrics:
            raise ValueError(f"metric must be one of {self._metrics}, got {metric!r}.")
        return {
            name: rows.pivot(index="repeat", columns="round", values=metric).to_numpy(float)
            for name, rows in self.curves.groupby("strategy", sort=False)
        }

    def _errors(self, metric: str | None) -> tuple[dict[str, Floats], bool]:
        """Return the figures turned so that lower is better, and whether 0 is then the best."""
        metric = metric or self.metric
        targets = [name[4:] for name in self._metrics if name.startswith("rmse_")]
        if targets and {metric + target for target in targets} <= set(self._metrics):
            parts, has_ratios = zip(*(self._errors(metric + t) for t in targets), strict=True)
            if all(has_ratios):  # so that the largest unit does not decide
                floored = {n: np.maximum([part[n] for part in parts], 1e-150) for n in parts[0]}
                return {
                    name: np.exp(np.log(each).mean(axis=0)) for name, each in floored.items()
                }, True
        tables = self._tables(metric)
        if is_rmse(metric):
            return tables, True
        if self.perfect and metric in self.perfect:
            return {name: abs(self.perfect[metric] - table) for name, table in tables.items()}, True
        highest = self.curves[metric].max()
        # A poor model's R² can be negative throughout.
        best = int(highest > 0 or metric.startswith(("r2", "d2_", "explained_variance")))
        return {name: best - table for name, table in tables.items()}, highest <= best


def _baseline(errors: dict[str, Floats], baseline: str | None) -> str:
    if baseline is not None and baseline not in errors:
        raise ValueError(f"baseline must be one of {list(errors)}, got {baseline!r}.")
    return next(iter(errors)) if baseline is None else baseline


def _spelt(metric: str) -> str:
    return metric.replace("_", " of ", 1).replace("rmse", "RMSE", 1) if is_rmse(metric) else metric
