"""Read the arguments that `plan_batch` and `review_campaign` share."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from emcm_plugin.aliases import Estimator, Mask, Placing, Positions, Table
from emcm_plugin.encoding.experiments import Experiments
from emcm_plugin.goals.forms import read_ranges
from emcm_plugin.goals.goal import Goal, read_goal
from emcm_plugin.models.learners import models_of
from emcm_plugin.models.model import Model
from emcm_plugin.models.settings import words_in_settings
from emcm_plugin.query.limits import check_columns
from emcm_plugin.query.readings import Readings
from emcm_plugin.sheet.columns import Columns, match_name
from emcm_plugin.sheet.orders import FOR_EACH_ROW, prediction_columns
from emcm_plugin.sheet.sheet import Sheet, read_sheet
from emcm_plugin.space.placing import contains, coordinates, has_distributions
from emcm_plugin.space.search_space import SearchSpace
from emcm_plugin.tables.containers import is_frame, is_polars


@dataclass(frozen=True)
class Campaign:
    """A sheet, and what is wanted of it.

    Attributes
    ----------
    table : DataFrame
        The user's, or an empty one with the space's columns.
    spelling : dict
        The sheet's name for each of the space's columns.
    status, group : list
        The columns that those arguments name.
    ranges : list of (low, high)
        What each target can be.
    """

    model: Model
    table: Table
    columns: Columns
    sheet: Sheet
    goal: Goal | None
    space: SearchSpace | None
    spelling: dict[Any, Any]
    status: list[Any]
    group: list[Any]
    output_weights: Any
    ranges: list[tuple[float, float]]

    @classmethod
    def read(
        cls,
        estimator: Estimator,
        table: Table,
        target: Any,
        *,
        aim: tuple[Any, Any, Any],
        space: SearchSpace | None,
        group: Any,
        features: Any,
        status: Any,
        has_X_target: bool,
        target_range: Any,
        cost: Any = None,
        output_weights: Any = None,
    ) -> "Campaign":
        """Check all, before any fit. `aim` is the goal, the threshold and `explore`."""
        model, *others = models_of(estimator)
        if others:
            raise TypeError("A sheet is fitted by one estimator, not a committee. Pass one.")
        levels = words_in_settings(model.estimator)
        if space is not None:
            table = _or_blank(table, space, target, status)
        if is_frame(table) and space is None:
            n_columns = table.shape[1] - np.size(target) if features is None else np.size(features)
            check_columns(0, len(table), int(n_columns))
        columns = Columns(table, "the table", levels)
        targets = columns.find(target, "target")
        goal = read_goal(*aim, targets, has_X_target=has_X_target)
        ranges = read_ranges(target_range, targets)
        output_weights, counting = _weights_by_target(output_weights, targets)
        spelling = {} if space is None else _spelling(columns, space, features)
        sheet = read_sheet(
            columns,
            model,
            targets,
            features=list(spelling.values()) or features,
            status=status,
            cost=None if callable(cost) else cost,
            ranges=ranges,
            counting=goal.counts if goal else counting,
            added=[*prediction_columns(targets), *FOR_EACH_ROW, *["chance"] * bool(goal)],
        )
        status, group = columns.find(status, "status"), columns.find(group, "group")
        for argument, names in (
            ("group", group),
            ("cost", [] if callable(cost) else columns.find(cost, "cost")),
        ):
            if spelling and not set(names) <= set(spelling.values()):
                advice = ", or give a function of rows" * (argument == "cost")
                raise ValueError(
                    f"{argument} names {names}, but new rows have only the space's columns, "
                    f"{list(spelling)}. Name one of those{advice}."
                )
        return cls(
            model,
            table,
            columns,
            sheet,
            goal,
            space,
            spelling,
            status,
            group,
            output_weights,
            ranges,
        )

    @property
    def readings(self) -> Readings:
        """What the sheet says of its labels, beyond their values."""
        return Readings(self.sheet.censored, self.ranges, self.sheet.scatter)

    @cached_property
    def in_space(self) -> Mask | None:
        """With a space, a mask of the distinct measured rows that lie in it."""
        return (
            None
            if self.space is None
            else contains(self.space, self.in_space_terms(self.sheet.measured))
        )

    @cached_property
    def best(self) -> Positions:
        """The distinct measured rows that best meet the goal, among those in any space."""
        sheet = self.sheet
        if self.goal is None:
            return np.arange(0)
        at = (
            np.arange(len(sheet.labels)) if self.in_space is None else np.flatnonzero(self.in_space)
        )
        return at[self.goal.best(sheet.labels[at], sheet.censored[at])]

    @property
    def place(self) -> Placing:
        """What shows the surrogate a distribution's column as its quantiles, if there is one."""
        space = self.space
        if space is None or not has_distributions(space):
            return None
        return lambda rows: coordinates(space, self.in_space_terms(rows))

    def in_space_terms(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Return rows with their columns spelt as the space spells them."""
        return rows.rename(columns={spelt: name for name, spelt in self.spelling.items()})

    def groups_of(self, *parts: pd.DataFrame) -> list[Positions]:
        """Return group codes for rows of the sheet, by their index, and for new ones."""
        cells = [self._group_cells(rows) for rows in parts]
        everyone = pd.concat([part for part in cells if len(part)] or cells)
        codes = pd.factorize(Experiments(everyone).keys(everyone))[0]
        return np.split(codes, np.cumsum([len(part) for part in cells])[:-1])

    def _group_cells(self, rows: pd.DataFrame) -> pd.DataFrame:
        at = rows.index.to_numpy(int)
        for name in self.group:
            column = self.columns.read(name, at[at < len(self.columns.frame)])
            column.refuse(column.cells.isna().to_numpy(), "Give every row a group.")
        return rows[self.group] if self.space else self.columns.features(self.group, at)


def _or_blank(table: Table, space: Any, target: Any, status: Any) -> Table:
    """Return the table or, if it has no rows, one that has every column that is named."""
    if not isinstance(space, SearchSpace):
        raise TypeError(
            f"space must be a SearchSpace, got {type(space).__name__}. Describe ranges as in "
            "SearchSpace({'celsius': (60, 180), 'solvent': ['water', 'DMSO']})."
        )
    if table is not None and not (is_frame(table) and not len(table)):
        return table
    own = [] if table is None else list(table.columns)
    named = [*space.columns, *(target if isinstance(target, list | tuple) else [target]), status]
    names = own + [n for n in named if n is not None and match_name(n, own) is None]
    if is_polars(table):
        return type(table)({name: [] for name in names})
    return pd.DataFrame({name: np.empty(0) for name in names})


def _spelling(columns: Columns, space: SearchSpace, features: Any) -> dict[Any, Any]:
    found = dict(zip(space.columns, columns.find(space.columns, "space"), strict=True))
    if differ := set(columns.find(features, "features") or found.values()) ^ set(found.values()):
        raise ValueError(
            f"features and the space differ in {sorted(differ, key=str)}. The space's columns are "
            "the model's inputs: add that column to it, or leave out features."
        )
    return found


def _weights_by_target(weights: Any, targets: list[Any]) -> tuple[Any, Mask | None]:
    """Spell the weights' names as the targets are spelt, and tell which targets count.

    Weights that make no sense are passed on, for `read_conditions` to refuse.
    """
    values = weights
    if isinstance(weights, Mapping | pd.Series):
        by_target = {match_name(name, targets): value for name, value in weights.items()}
        values = list(dict(weights).values())
        if len(weights) == len(targets) and set(by_target) == set(targets):
            weights, values = by_target, [by_target[name] for name in targets]
    if not np.iterable(values) or len(values := list(values)) != len(targets):
        return weights, None
    counting = np.array([not (np.ndim(value) == 0 and value == 0) for value in values])
    return weights, counting if counting.any() else None
