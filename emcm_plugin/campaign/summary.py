"""The text of a review."""

from typing import Any, NamedTuple

import numpy as np

from emcm_plugin.aliases import Positions, Table
from emcm_plugin.campaign.campaign import Campaign
from emcm_plugin.campaign.estimate import Estimate
from emcm_plugin.model_error.cross_validation import MIN_LABELS
from emcm_plugin.tables.containers import take_rows, to_pandas

_LISTED = 12  # names or targets in one line


class Prospects(NamedTuple):
    """What unmeasured rows may still bring. `mean_chance` is over the open rows, or the space."""

    promising: Table | None = None
    regret: tuple[float, float, float] | None = None
    mean_chance: float = np.nan


def describe(
    campaign: Campaign,
    best: Positions,
    error: Estimate,
    prospects: Prospects,
    likeness: dict[str, float],
    level: float,
) -> str:
    """Say how the sheet was read, the error, the best row, and how much more there is to find."""
    sheet, goal = campaign.sheet, campaign.goal
    inside = " in the context" if sheet.knowledge.context else ""
    counts = [f"{len(rows)} {status}" for status, rows in sheet.rows.items() if len(rows)]
    reasons: dict[str, list[Any]] = {}
    for name, why in sheet.ignored.items():
        reasons.setdefault(why, []).append(name)
    ignored = [f"{_listed(names)} ({why})" for why, names in reasons.items()]
    lines = [f"Rows: {', '.join(counts) or 'none'}", f"Features: {_listed(sheet.features.inputs)}"]
    lines.append(f"Ignored columns: {'; '.join(ignored) or 'none'}")
    if likeness:
        said = [
            f"{name}: {'unknown so far' if np.isnan(r) else f'{r:.2f}'}"
            for name, r in likeness.items()
        ]
        lines.append(
            f"Likeness to the context (1 alike, 0 unrelated, -1 reversed): {_listed(said)}"
        )
    figures = np.array(error).reshape(3, -1).T
    for name, (value, low, high) in list(zip(sheet.targets, figures, strict=True))[:_LISTED]:
        found = f"{value:.3g} ({level * 100:g}% interval {low:.3g} to {high:.3g})"
        blank = f"unknown until {MIN_LABELS} rows are measured{inside}"
        lines.append(f"Error (RMSE) in {name}: {blank if np.isnan(value) else found}")
    if goal is None or goal.is_threshold:
        return "\n".join(lines)
    n_objectives, outside = len(goal.objectives), "context" if inside else "space"
    if campaign.competes is not None and (n_outside := (~campaign.competes).sum()):
        lines.append(f"Measured outside the {outside}, so not counted as best: {_rows(n_outside)}")
    if not len(best):
        inside = inside if campaign.space is None else " of the space"
        lines.append(f"Best: no measured row{inside} meets the goal yet")
    else:
        kind = ["within the bounds, such as", "", "on the front, such as"][min(n_objectives, 2)]
        count = f"{_rows(len(best))} {kind} " if kind else ""
        cells = to_pandas(take_rows(campaign.table, best[:1]))
        where = sheet.columns.name_row(best[0]).removesuffix(" of the table")
        lines.append(f"Best: {count}{where}, with {_cells(campaign, cells, sheet.targets)}")
    return "\n".join([*lines, *_outlook(campaign, bool(len(best)), prospects, level)])


def _outlook(campaign: Campaign, has_best: bool, prospects: Prospects, level: float) -> list[str]:
    """Say how much better, or how many more, the rows that are left are expected to be."""
    goal, sheet, lines = campaign.goal, campaign.sheet, []
    assert goal is not None
    if prospects.regret is not None:
        (expected, low, high), at = prospects.regret, goal.objectives[0]
        where = "unmeasured row" if campaign.space is None else "setting of the space"
        better = {1: "higher", -1: "lower", 0: f"closer to {goal.match[at]:g}"}[int(goal.sign[at])]
        lines.append(
            f"Room to improve: the best {where} is expected to bring {sheet.targets[at]} "
            f"{expected:.3g} {better} ({level * 100:g}% interval {low:.3g} to {high:.3g})"
        )
    if prospects.promising is None:
        return lines
    if prospects.regret is None:
        aim = "join the front" if len(goal.objectives) > 1 and has_best else "meet the bounds"
        n_open, count = (
            len(campaign.inside(sheet.table_of("open"))),
            f"{_percent(prospects.mean_chance)} of the space",
        )
        if campaign.space is None:
            expected = prospects.mean_chance * n_open
            count = f"{expected:.{1 if expected < 10 else 0}f} more of the {n_open} open rows"
        lines.append(f"Expected to {aim}: {count}")
    top = to_pandas(prospects.promising)
    return [
        *lines,
        f"Most promising: {_cells(campaign, top, [])} ({_percent(top['chance'].iloc[0])})",
    ]


def _rows(count: int) -> str:
    return f"{count} row" if count == 1 else f"{count} rows"


def _cells(campaign: Campaign, rows: Table, first: list[Any]) -> str:
    cells = {name: rows[name].iloc[0] for name in [*first, *campaign.sheet.features.inputs]}
    return _listed([f"{n} = {f'{v:.4g}' if isinstance(v, float) else v}" for n, v in cells.items()])


def _percent(chance: float) -> str:
    return "under 1%" if chance < 0.01 else "over 99%" if chance > 0.99 else f"{chance:.0%}"


def _listed(names: list[Any]) -> str:
    more = [f"and {len(names) - _LISTED} more"] if len(names) > _LISTED else []
    return ", ".join([*map(str, names[:_LISTED]), *more])
