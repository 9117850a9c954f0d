"""The outcome of a review."""

from collections.abc import Callable
from dataclasses import dataclass, field
from html import escape
from typing import Any, TypeAlias

import pandas as pd

from emcm_plugin._pickles import FORMAT, current_state
from emcm_plugin._typing import Floats, Mask, Sides, Table
from emcm_plugin.batch.goal import Goal
from emcm_plugin.campaign.review.effect_plots import plot_effects
from emcm_plugin.campaign.review.result_plots import Measured, plot_results
from emcm_plugin.evaluation.estimate import Estimate

Effects: TypeAlias = list[dict[str, Any]]

_MOST_INPUTS = 8
_MOST_TARGETS = 4
_BAR_PIXELS = 160
_LEFT = 'style="text-align: left; vertical-align: top"'


@dataclass(eq=False, repr=False)
class Review:
    """Where a campaign stands. Print it for a summary.

    Attributes
    ----------
    predictions : DataFrame
        The sheet, with `predicted`, `low`, `high` and, with a goal or threshold, `chance`. A
        measured row is predicted by a copy of the model that did not see it.
    best : DataFrame
        The measured rows that best meet the goal, their front, or all that meet its bounds.
        Repeats are judged by their mean, and rows outside a space do not count. With no goal it is
        empty.
    promising : DataFrame or None
        With a goal, five different open rows, or settings of the space, whose expected results are
        the best, among those where measuring is likely to succeed.
    error : Estimate
        The RMSE and its interval, as `estimate_error` gives them.
    regret : tuple of (expected, low, high), or None
        With one objective, how much better than the best measured row the best reachable one is,
        in the label's unit. It is never negative. On a space, noise is left out.
    fraction : tuple of (expected, low, high), or None
        With a threshold or bounds, the fraction of `X_target`, or else of the space, or else of the
        open rows, that lies above or within. On a space, noise is left out.
    importance : DataFrame
        Has `target`, `feature`, `importance`, `low` and `high`: each input's total Sobol index,
        highest first for each target that has 10 labels. It is the share of the result's variance
        in which the input has a part, so inputs that interact add up to more than 1.
    """

    __module__ = "emcm_plugin"

    predictions: Table
    best: Table
    promising: Table | None
    error: Estimate
    regret: tuple[float, float, float] | None = field(default=None, kw_only=True)
    fraction: tuple[float, float, float] | None = field(default=None, kw_only=True)
    importance: pd.DataFrame = field(kw_only=True)
    _lines: list[tuple[str, str]] = field(kw_only=True)
    _level: float = field(kw_only=True)
    _effects: Effects | Callable[[], Effects] = field(kw_only=True)  # worked out when first needed
    _targets: list[Any] = field(kw_only=True)
    _goal: Goal | None = field(kw_only=True)
    _measured: Floats = field(kw_only=True)
    _sides: Sides = field(kw_only=True)
    _figures: Floats = field(kw_only=True)
    _is_best: Mask = field(kw_only=True)
    _competes: Mask = field(kw_only=True)

    def plot(self) -> Any:
        """Draw measured against predicted labels, and the labels against the goal or the front.

        Returns
        -------
        matplotlib.figure.Figure
            With a panel for each of up to five targets, and others for a goal or threshold. With
            one objective, the last shows the best so far. Labels over decades get a log axis,
            and a result at a limit is a triangle that points to where the truth lies.
        """
        parts = self._measured, self._sides, self._figures, self._is_best, self._competes
        return plot_results(Measured(self._targets, *parts), self._goal)

    def plot_effects(self) -> Any:
        """Draw the importances, and the result against each of the leading inputs.

        Returns
        -------
        matplotlib.figure.Figure
            For each of up to four targets: the importances; a panel for each of up to four inputs,
            with the result averaged over the others; and a map of the first two.

        Raises
        ------
        ValueError
            If there are no importances yet.
        """
        if self.importance.empty:
            raise ValueError(
                "There are no effects to draw. They need 10 measured rows whose results differ, "
                "and a review that was made by this release."
            )
        return plot_effects(self.importance, self._worked_out_effects(), self._level)

    def _worked_out_effects(self) -> Effects:
        if callable(self._effects):
            self._effects = self._effects()
        return self._effects

    def _repr_html_(self) -> str:
        return _as_html(self._lines, self.importance)

    def __repr__(self) -> str:
        return "\n".join(": ".join(filter(None, line)) for line in self._lines)

    def __getstate__(self) -> dict[str, Any]:
        goal = self._goal and vars(self._goal)
        self._worked_out_effects()
        return vars(self) | {"format": FORMAT, "error": tuple(self.error), "_goal": goal}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(current_state(state, "Review"))
        del state["format"]
        vars(self).update(state)
        self.error = Estimate(*state["error"])
        self._goal = None if state["_goal"] is None else Goal(**state["_goal"])


def _as_html(lines: list[tuple[str, str]], importance: pd.DataFrame) -> str:
    """Return a table of the headings and answers, and one of each target's leading inputs."""
    rows = [
        f"<tr><th {_LEFT}>{escape(heading)}</th><td {_LEFT}>{escape(answer)}</td></tr>"
        for heading, answer in lines
    ]
    tables = [f"<table>{''.join(rows)}</table>"]
    by_target = list(importance.groupby(importance["target"].map(str), sort=False))
    tables += [_importance_table(target, own) for target, own in by_target[:_MOST_TARGETS]]
    # These classes keep a notebook from reading dollar signs as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(tables)}</div>'


def _importance_table(target: str, importance: pd.DataFrame) -> str:
    heading = f"<tr><th {_LEFT}>Input</th><th>Share of {escape(target)}</th><th>Interval</th></tr>"
    rows = [
        f"<tr><td {_LEFT}>{escape(str(row.feature))}</td><td>{row.importance:.0%}</td>"
        f'<td>{row.low:.0%} to {row.high:.0%}</td><td><div style="background: #0072B2; '
        f'height: 0.8em; width: {_BAR_PIXELS * row.importance:.0f}px"></div></td></tr>'
        for row in importance[:_MOST_INPUTS].itertuples()
    ]
    return f"<table>{heading}{''.join(rows)}</table>"
