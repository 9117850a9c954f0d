"""The outcome of a review, and its text."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from emcm_plugin.aliases import Floats, Mask, Positions, Table
from emcm_plugin.assessment.assess import MIN_LABELS
from emcm_plugin.campaign.campaign import Campaign
from emcm_plugin.campaign.estimate import Estimate
from emcm_plugin.campaign.plotting import plot_review
from emcm_plugin.goals.goal import Goal
from emcm_plugin.tables.containers import take_rows, to_pandas

_LISTED = 12  # names or targets in one line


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
        Repeats are judged by their mean. With no goal it is empty.
    promising : DataFrame or None
        With a goal, the five open rows, or settings of the space, with the highest `chance`.
    error : Estimate
        The RMSE and its interval, as `estimate_error` gives them.
    """

    predictions: Table
    best: Table
    promising: Table | None
    error: Estimate
    _text: str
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


def describe(
    campaign: Campaign,
    best: Positions,
    error: Estimate,
    chance: float,
    level: float,
    promising: Table | None,
) -> str:
    """Say how the sheet was read, the error, the best row, and whether more may beat it."""
    sheet, goal = campaign.sheet, campaign.goal
    counts = [f"{len(rows)} {status}" for status, rows in sheet.rows.items() if len(rows)]
    reasons: dict[str, list[Any]] = {}
    for name, why in sheet.ignored.items():
        reasons.setdefault(why, []).append(name)
    ignored = [f"{_listed(names)} ({why})" for why, names in reasons.items()]
    lines = [f"Rows: {', '.join(counts) or 'none'}", f"Features: {_listed(sheet.features.inputs)}"]
    lines.append(f"Ignored columns: {'; '.join(ignored) or 'none'}")
    figures = np.array(error).reshape(3, -1).T
    for name, (value, low, high) in list(zip(sheet.targets, figures, strict=True))[:_LISTED]:
        found = f"{value:.3g} ({level * 100:g}% interval {low:.3g} to {high:.3g})"
        blank = f"unknown until {MIN_LABELS} rows are measured"
        lines.append(f"Error (RMSE) in {name}: {blank if np.isnan(value) else found}")
    if goal is None or goal.is_threshold:
        return "\n".join(lines)
    n_objectives = len(goal.objectives)
    if not len(best):
        lines.append("Best: no measured row meets the goal yet")
    else:
        kind = ["within the bounds, such as", "", "on the front, such as"][min(n_objectives, 2)]
        count = f"{len(best)} row{'s' * (len(best) > 1)} {kind} " * bool(kind)
        cells = to_pandas(take_rows(campaign.table, best[:1]))
        where = campaign.columns.name_row(best[0]).removesuffix(" of the table")
        lines.append(f"Best: {count}{where}, with {_cells(campaign, cells, sheet.targets)}")
    if promising is not None:
        rows = "open row" if campaign.space is None else "setting of the space"
        aim = ["meets the bounds", "beats it", "joins the front"][
            min(n_objectives, 2) * bool(len(best))
        ]
        lines.append(f"Chance that any {rows} {aim}: {_percent(chance)}")
        top = to_pandas(promising)
        settings = _cells(campaign, top, [])
        lines.append(f"Most promising: {settings} ({_percent(top['chance'].iloc[0])})")
    return "\n".join(lines)


def _cells(campaign: Campaign, rows: Table, first: list[Any]) -> str:
    cells = {name: rows[name].iloc[0] for name in [*first, *campaign.sheet.features.inputs]}
    return _listed([f"{n} = {f'{v:.4g}' if isinstance(v, float) else v}" for n, v in cells.items()])


def _percent(chance: float) -> str:
    return "under 1%" if chance < 0.01 else "over 99%" if chance > 0.99 else f"{chance:.0%}"


def _listed(names: list[Any]) -> str:
    more = [f"and {len(names) - _LISTED} more"] * (len(names) > _LISTED)
    return ", ".join([*map(str, names[:_LISTED]), *more])
