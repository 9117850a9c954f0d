"""The outcome of a review."""

from dataclasses import dataclass, field
from typing import Any

from emcm_plugin.aliases import Floats, Mask, Table
from emcm_plugin.campaign.estimate import Estimate
from emcm_plugin.campaign.plotting import plot_review
from emcm_plugin.goals.goal import Goal
from emcm_plugin.pickles import FORMAT, check_format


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
        With a goal, the five open rows, or settings of the space, with the highest `chance`.
    error : Estimate
        The RMSE and its interval, as `estimate_error` gives them.
    regret : tuple of (expected, low, high), or None
        With one objective, how much better than the best measured row the best reachable one is,
        in the label's unit. It is never negative. On a space, noise is left out.
    """

    predictions: Table
    best: Table
    promising: Table | None
    error: Estimate
    _text: str
    regret: tuple[float, float, float] | None = field(default=None, kw_only=True)
    _targets: list[Any] = field(kw_only=True)
    _goal: Goal | None = field(kw_only=True)
    _measured: Floats = field(kw_only=True)
    _figures: Floats = field(kw_only=True)
    _is_best: Mask = field(kw_only=True)

    def plot(self) -> Any:
        """Draw measured against predicted labels, and the labels against the goal or the front.

        Returns
        -------
        matplotlib.figure.Figure
            With a panel for each of up to five targets, and one for a goal or threshold.
        """
        return plot_review(self._targets, self._goal, self._measured, self._figures, self._is_best)

    def __repr__(self) -> str:
        return self._text

    def __getstate__(self) -> dict[str, Any]:
        goal = self._goal and vars(self._goal)
        return vars(self) | {"format": FORMAT, "error": tuple(self.error), "_goal": goal}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Before there were formats, it held an Estimate and a Goal, and no regret.
        vars(self).update({"regret": None} | state)
        if vars(self).pop("format", None):
            check_format(state, "Review")
            self.error, self._goal = (
                Estimate(*state["error"]),
                state["_goal"] and Goal(**state["_goal"]),
            )
