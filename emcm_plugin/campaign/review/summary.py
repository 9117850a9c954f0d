"""The text of a review. It leads with the answer, and ends with how the sheet was read."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from emcm_plugin._typing import Positions
from emcm_plugin.campaign.campaign import Campaign
from emcm_plugin.campaign.review.prospects import Prospects
from emcm_plugin.campaign.sheet.reading import OUR_OWN
from emcm_plugin.evaluation.cross_validation import MIN_LABELS
from emcm_plugin.evaluation.estimate import Estimate

_LISTED = 12  # names or targets in one line
_LEADING = 4  # inputs that name a row of the sheet
_MATTERS = 0.01  # the least share of the variance that an input's interval must lie above


class Findings(NamedTuple):
    """What a review found.

    Attributes
    ----------
    best : array of int
        Positions in the sheet.
    fraction_of : str
        What rows the `fraction` is of.
    likeness : dict
        By the name of each other level of a context.
    """

    best: Positions
    error: Estimate
    importance: pd.DataFrame
    prospects: Prospects = Prospects()
    fraction: tuple[float, float, float] | None = None
    fraction_of: str = ""
    likeness: dict[str, float] | None = None


def describe(campaign: Campaign, findings: Findings, level: float) -> str:
    """Return the lines of a review, each a heading, a colon and an answer."""
    text = _Text(campaign, findings, f"{level * 100:g}% interval")
    parts = text.best, text.outlook, text.what_matters, text.errors, text.reading
    return "\n".join(line for part in parts for line in part())


class _Text:
    def __init__(self, campaign: Campaign, findings: Findings, interval: str) -> None:
        self.campaign, self.sheet, self.found = campaign, campaign.sheet, findings
        self.interval, self.goal = interval, campaign.goal
        self.in_context = " in the context" if campaign.parts.context else ""

    def best(self) -> list[str]:
        goal, best, sheet = self.goal, self.found.best, self.sheet
        if goal is None or goal.is_threshold:
            return []
        if not len(best):
            inside = self.in_context or (" of the space" if self.campaign.space else "")
            return [f"Best: no measured row{inside} meets the goal yet"]
        kind = ["within the bounds, such as", "", "on the front, such as"][
            min(len(goal.objectives), 2)
        ]
        count = f"{_rows(len(best))} {kind} " if kind else ""
        results = {name: sheet.columns.cells[name].iloc[best[0]] for name in sheet.targets}
        inputs = sheet.X.loc[best[:1]].astype(object).iloc[0]
        return [f"Best: {count}{self._named(inputs, results)}"]

    def outlook(self) -> list[str]:
        """Say how much better, or how many more, the rows that are left are expected to be."""
        goal, prospects, lines = self.goal, self.found.prospects, []
        if goal is None:
            return []
        if prospects.regret is not None:
            (expected, low, high), at = prospects.regret, goal.objectives[0]
            where = "unmeasured row" if self.campaign.space is None else "setting of the space"
            better = {1: "higher", -1: "lower", 0: f"closer to {goal.match[at]:g}"}[
                int(goal.sign[at])
            ]
            lines.append(
                f"Room to improve: the best {where} is expected to bring {self.sheet.targets[at]} "
                f"{_number(expected)} {better} ({self.interval} {_number(low)} to {_number(high)})"
            )
        if prospects.promising is not None and len(goal.objectives) > 1 and len(self.found.best):
            lines.append(f"Expected to join the front: {self._share(prospects.mean_chance)}")
        if self.found.fraction is not None:
            aim = "be above the threshold" if goal.is_threshold else "meet the bounds"
            lines.append(f"Expected to {aim}: {self._share(*self.found.fraction)}")
        if prospects.promising is not None and prospects.first is not None:
            chance = float(np.asarray(prospects.promising["chance"])[0])
            said = "under 1%" if chance < 0.01 else "over 99%" if chance > 0.99 else f"{chance:.0%}"
            lines.append(f"Most promising: {self._named(prospects.first, {})} (chance {said})")
        return lines

    def what_matters(self) -> list[str]:
        importance, lines = self.found.importance, []
        for name in self.sheet.targets[:_LISTED]:
            own = importance[importance["target"].isin([name])]
            sure = own[own["low"] > _MATTERS]
            shares = [f"{row.feature} {row.importance:.0%}" for row in sure.itertuples()]
            if len(own):
                said = f"{_listed(shares)} of its variance" if shares else "no input stands out yet"
                lines.append(f"What matters to {name}: {said}")
        if likeness := self.found.likeness:
            each = [
                f"{n}: {'unknown so far' if np.isnan(r) else f'{r:.2f}'}"
                for n, r in likeness.items()
            ]
            lines.append(
                f"Likeness to the context (1 alike, 0 unrelated, -1 reversed): {_listed(each)}"
            )
        return lines

    def errors(self) -> list[str]:
        figures, lines = np.array(self.found.error).reshape(3, -1).T, []
        for name, (value, low, high) in zip(self.sheet.targets[:_LISTED], figures, strict=False):
            found = f"{_number(value)} ({self.interval} {_number(low)} to {_number(high)})"
            blank = f"unknown until {MIN_LABELS} rows are measured{self.in_context}"
            lines.append(f"Error (RMSE) in {name}: {blank if np.isnan(value) else found}")
        return lines

    def reading(self) -> list[str]:
        sheet, competes = self.sheet, self.campaign.competes
        counts = [f"{len(rows)} {state}" for state, rows in sheet.rows.items() if len(rows)]
        lines = [f"Rows: {', '.join(counts) or 'none'}"]
        if self.goal and not self.goal.is_threshold and competes is not None and not competes.all():
            outside, count = "context" if self.in_context else "space", _rows((~competes).sum())
            lines.append(f"Measured outside the {outside}, so not counted as best: {count}")
        reasons: dict[str, list[Any]] = {}
        for name, why in sheet.ignored.items():
            reasons.setdefault(why, []).append(name)
        ignored = [f"{_listed(names)} ({why})" for why, names in reasons.items() if why != OUR_OWN]
        lines.append(f"Features: {_listed(sheet.features.inputs)}")
        return [*lines, f"Ignored columns: {'; '.join(ignored) or 'none'}"]

    def _share(self, *shares: float) -> str:
        """Word a share of the rows that are left, and any interval."""
        if self.found.fraction_of == "the open rows":
            n_open = len(self.campaign.inside(self.sheet.table_of("open")))
            each = [f"{share * n_open:.{1 if 0 < share * n_open < 10 else 0}f}" for share in shares]
            said = f"{each[0]} more of the {n_open} open rows"
        else:
            each = [
                f"{float(f'{100 * share:.2g}'):g}%" if share < 0.99 else f"{share:.3%}"
                for share in shares
            ]
            said = f"{each[0]} of {self.found.fraction_of}"
        return f"{said} ({self.interval} {each[1]} to {each[2]})" if len(each) > 1 else said

    def _named(self, inputs: pd.Series, results: dict[Any, Any]) -> str:
        """Name a row by its index and leading inputs, or a new setting by all its inputs."""
        columns, features = self.sheet.columns, self.sheet.features.inputs
        is_listed = 0 <= inputs.name < len(columns.frame)
        leading = self.found.importance.sort_values("importance", ascending=False, kind="stable")
        names = [name for name in dict.fromkeys(leading["feature"]) if name in features]
        if not is_listed or not len(leading) and len(features) <= _LISTED:
            names = features
        cells = results | {
            name: inputs[name] for name in (names[:_LEADING] if is_listed else names)
        }
        said = _listed(
            [f"{name} = {_cell(cell)}" for name, cell in cells.items() if np.ndim(cell) == 0]
        )
        if not is_listed:
            return said
        row = columns.name_row(inputs.name).removesuffix(" of the table")
        return f"{row}, with {said}" if said else row


def _rows(count: int) -> str:
    return f"{count} row" if count == 1 else f"{count} rows"


def _number(value: float, digits: int = 3) -> str:
    """Return so many significant digits, with no exponent short of a million."""
    return f"{float(f'{value:.{digits}g}'):g}"


def _cell(cell: Any) -> str:
    return (
        _number(float(cell), 4)
        if isinstance(cell, float | np.floating)
        else " ".join(str(cell).split())
    )


def _listed(names: list[Any]) -> str:
    more = [f"and {len(names) - _LISTED} more"] if len(names) > _LISTED else []
    return ", ".join([*map(str, names[:_LISTED]), *more])
