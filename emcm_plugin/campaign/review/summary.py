"""The summary of a review. It leads with the answer, and ends with how the sheet was read."""

from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from emcm_plugin.batch.goal import Goal
from emcm_plugin.campaign.campaign import Campaign
from emcm_plugin.campaign.review.findings import Findings
from emcm_plugin.campaign.review.population import OPEN_ROWS
from emcm_plugin.evaluation.cross_validation import MIN_LABELS

Line: TypeAlias = tuple[str, str]  # a heading, and its answer

_LISTED = 12  # names or targets in one line
_LEADING = 4  # inputs that name a row of a sheet that has too many to list
_MATTERS = 0.01  # the least share of the variance that an input's interval must lie above


def describe(campaign: Campaign, findings: Findings, level: float) -> list[Line]:
    """Return the lines of a review."""
    summary = _Summary(campaign, findings, f"{level * 100:g}% interval")
    lines = [
        *summary.best(),
        *summary.outlook(),
        *summary.what_matters(),
        *summary.errors(),
        *summary.reading(),
    ]
    # A heading or a cell of the sheet may have line breaks of its own.
    return [(" ".join(heading.split()), " ".join(answer.split())) for heading, answer in lines]


class _Summary:
    def __init__(self, campaign: Campaign, findings: Findings, interval: str) -> None:
        self.campaign = campaign
        self.sheet = campaign.sheet
        self.goal = campaign.goal
        self.findings = findings
        self.interval = interval
        self.in_context = " in the context" if campaign.roles.context else ""

    def best(self) -> Iterator[Line]:
        """Name the best measured row, or one of several."""
        if self.goal is None or self.goal.is_threshold:
            return
        best = self.findings.best
        if not len(best):
            inside = self.in_context or (" of the space" if self.campaign.space else "")
            yield "Best", f"no measured row{inside} meets the goal yet"
            return
        results = {name: self._result(best[0], name) for name in self.sheet.targets[:_LISTED]}
        row = self._listed_row(best[0], results)
        if len(self.goal.objectives) == 1:
            yield "Best", row
        else:
            where = "on the front" if len(self.goal.objectives) else "within the bounds"
            yield "Best", f"{_rows(len(best))} {where}, such as {row}"

    def outlook(self) -> Iterator[Line]:
        """Say how much better, or how many more, the rows that are left are expected to be."""
        goal = self.goal
        findings = self.findings
        if goal is None:
            return
        if findings.regret is not None:
            yield "Room to improve", self._regret(goal, *findings.regret)
        if findings.front_share is not None:
            population = OPEN_ROWS if self.campaign.space is None else "the space"
            yield "Expected to join the front", self._share(population, findings.front_share)
        if findings.fraction is not None:
            aim = "be above the threshold" if goal.is_threshold else "meet the bounds"
            yield f"Expected to {aim}", self._share(findings.population, *findings.fraction)
        if findings.promising is not None:
            row = self._first_row(findings.promising)
            yield "Most promising", f"{row} (chance {_chance(findings.figures['chance'][0])})"

    def what_matters(self) -> Iterator[Line]:
        """Give the inputs that surely matter, and how alike the contexts are."""
        importance = self.findings.importance
        for name in self.sheet.targets[:_LISTED]:
            own = importance[importance["target"].isin([name])]
            if own.empty:
                continue
            sure = own[own["low"] > _MATTERS]
            shares = [f"{row.feature} {row.importance:.0%}" for row in sure.itertuples()]
            answer = f"{_listed(shares)} of its variance" if shares else "no input stands out yet"
            yield f"What matters to {name}", answer
        likeness = [
            f"{name}: unknown so far" if np.isnan(value) else f"{name}: {value:.2f}"
            for name, value in self.findings.likeness.items()
        ]
        if likeness:
            yield "Likeness to the context (1 alike, 0 unrelated, -1 reversed)", _listed(likeness)

    def errors(self) -> Iterator[Line]:
        """Give the model's error in each target."""
        figures = np.array(self.findings.error).reshape(3, -1).T
        for name, (error, low, high) in zip(self.sheet.targets[:_LISTED], figures, strict=False):
            if np.isnan(error):
                answer = f"unknown until {MIN_LABELS} rows are measured{self.in_context}"
            else:
                answer = f"{_number(error)} ({self.interval} {_number(low)} to {_number(high)})"
            yield f"Error (RMSE) in {name}", answer

    def reading(self) -> Iterator[Line]:
        """Say which rows and columns were used."""
        sheet = self.sheet
        counts = [f"{len(rows)} {state}" for state, rows in sheet.rows.items() if len(rows)]
        yield "Rows", ", ".join(counts) or "none"
        competes = self.campaign.competes
        if self.campaign.is_search and competes is not None and not competes.all():
            outside = "context" if self.in_context else "space"
            yield f"Measured outside the {outside}, so not counted as best", _rows(sum(~competes))
        for name, ends in self.findings.limits.items():
            sides = zip(("below", "above"), ends, strict=True)
            limits = " or ".join(f"{side} {end:g}" for side, end in sides if not np.isnan(end))
            advice = "since results pile up there. If it can, give target_range an end beyond"
            yield f"Inferred limit of {name}", f"it cannot be {limits}, {advice}"
        yield "Features", _listed(sheet.features.inputs)
        by_reason: dict[str, list[Any]] = {}
        for name, reason in sheet.features.ignored.items():
            by_reason.setdefault(reason, []).append(name)
        ignored = [f"{_listed(names)} ({reason})" for reason, names in by_reason.items()]
        yield "Ignored columns", "; ".join(ignored) or "none"

    def _regret(self, goal: Goal, expected: float, low: float, high: float) -> str:
        target = goal.objectives[0]
        where = "unmeasured row" if self.campaign.space is None else "setting of the space"
        directions = {1: "higher", -1: "lower", 0: f"closer to {goal.match[target]:g}"}
        return (
            f"the best {where} is expected to bring {self.sheet.targets[target]} "
            f"{_number(expected)} {directions[int(goal.sign[target])]} "
            f"({self.interval} {_number(low)} to {_number(high)})"
        )

    def _share(self, population: str, *shares: float) -> str:
        """Word a share of the rows that are left, and any interval."""
        if population == OPEN_ROWS:
            n_open = len(self.campaign.inside(self.sheet.table_of("open")))
            expected, *ends = (_count(share * n_open) for share in shares)
            answer = f"{expected} more of the {n_open} open rows"
        else:
            expected, *ends = map(_percentage, shares)
            answer = f"{expected} of {population}"
        return f"{answer} ({self.interval} {ends[0]} to {ends[1]})" if ends else answer

    def _result(self, row: int, name: Any) -> str:
        """Word a row's result as it was typed, or else as the mean of its repeats."""
        sheet = self.sheet
        target = sheet.targets.index(name)
        place = sheet.places[sheet.X.index.get_loc(row)]
        n_repeats = np.isfinite(sheet.results.values[sheet.places == place, target]).sum()
        cell = sheet.columns.cells[name].iloc[row]
        if n_repeats < 2 and not pd.isna(cell):
            return _cell(cell)
        side = {-1: "<", 0: "", 1: ">"}[int(sheet.censored[place, target])]
        mean = side + _cell(sheet.labels[place, target], digits=10)
        return f"{mean} (the mean of {n_repeats})" if n_repeats > 1 else mean

    def _first_row(self, rows: pd.DataFrame) -> str:
        """Name a row of the sheet, or give every input of a new setting."""
        if 0 <= rows.index[0] < len(self.campaign.table):
            return self._listed_row(rows.index[0], {})
        names = self.sheet.features.inputs
        return ", ".join(f"{name} = {_cell(rows[name].iloc[0])}" for name in names)

    def _listed_row(self, row: int, results: dict[Any, str]) -> str:
        """Name a row of the sheet by its index, any results, and its inputs."""
        columns = self.sheet.columns
        names = self.sheet.features.inputs
        if len(names) > _LISTED:
            ranked = self.findings.importance.sort_values("importance", ascending=False)
            leading = (self.findings.columns[name] for name in dict.fromkeys(ranked["feature"]))
            names = [own[0] for own in leading if len(own) == 1][:_LEADING]
        cells = {name: columns.cells[name].iloc[row] for name in names}
        texts = results | {name: _cell(cell) for name, cell in cells.items() if np.ndim(cell) == 0}
        label = columns.name_row(row).removesuffix(" of the table")
        listed = ", ".join(f"{name} = {text}" for name, text in texts.items())
        return f"{label}, with {listed}" if listed else label


def _rows(count: int) -> str:
    return f"{count} row" if count == 1 else f"{count} rows"


def _count(count: float) -> str:
    return f"{count:.1f}" if 0 < count < 10 else f"{count:.0f}"


def _percentage(share: float) -> str:
    return f"{_number(100 * share, 2)}%" if share < 0.99 else f"{share:.3%}"


def _chance(chance: float) -> str:
    if chance < 0.01:
        return "under 1%"
    return "over 99%" if chance > 0.99 else f"{chance:.0%}"


def _number(value: float, digits: int = 3) -> str:
    """Return so many significant digits, with no exponent short of a million."""
    return f"{float(f'{value:.{digits}g}'):g}"


def _cell(cell: Any, digits: int = 15) -> str:
    """Return a cell in full. A spreadsheet keeps 15 digits."""
    if isinstance(cell, float | np.floating):
        return f"{float(str(cell)):.{digits}g}"  # through text, since float32 has fewer
    return str(cell)


def _listed(names: list[Any]) -> str:
    more = [f"and {len(names) - _LISTED} more"] if len(names) > _LISTED else []
    return ", ".join([*map(str, names[:_LISTED]), *more])
