"""Read the arguments that `plan_batch` and `review_campaign` share."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from emcm_plugin.aliases import Estimator, Floats, Mask, Placing, Positions, Table
from emcm_plugin.encoding.groups import group_codes
from emcm_plugin.goals.forms import read_ranges
from emcm_plugin.goals.goal import Goal, read_goal
from emcm_plugin.limits import check_columns
from emcm_plugin.models.learners import models_of
from emcm_plugin.models.model import Model
from emcm_plugin.models.settings import words_in_settings
from emcm_plugin.query.conditions import read_output_weights
from emcm_plugin.query.readings import Readings
from emcm_plugin.sheet.cells import Column
from emcm_plugin.sheet.columns import Columns
from emcm_plugin.sheet.orders import FOR_EACH_ROW, prediction_columns
from emcm_plugin.sheet.sheet import Parts, Sheet, read_sheet
from emcm_plugin.space.placing import contains, coordinates, has_distributions
from emcm_plugin.space.region import Region
from emcm_plugin.space.search_space import SearchSpace, region_of
from emcm_plugin.tables.containers import is_frame, is_polars
from emcm_plugin.tables.names import Names


@dataclass(frozen=True)
class Campaign:
    """A sheet, and what is wanted of it.

    Attributes
    ----------
    table : DataFrame
        The user's, or an empty one with the space's columns.
    space, region : SearchSpace and Region, or None
        The user's, and the same under the sheet's headings.
    group : list
        The columns that this argument names.
    ranges : list of (low, high)
        What each target can be.
    """

    model: Model
    table: Table
    sheet: Sheet
    parts: Parts
    goal: Goal | None
    space: SearchSpace | None
    region: Region | None
    group: list[Any]
    output_weights: Floats | None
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
        if space is not None:
            table = _or_blank(table, space, target, status)
        elif is_frame(table):
            n_columns = table.shape[1] - np.size(target) if features is None else np.size(features)
            check_columns(0, len(table), int(n_columns))
        columns = Columns(table, "the table", words_in_settings(model.estimator))
        targets = columns.find(target, "target")
        goal = read_goal(*aim, targets, has_X_target=has_X_target)
        ranges = read_ranges(target_range, targets)
        weights = read_output_weights(output_weights, targets, goal)
        named, group, region = (
            columns.find(features, "features"),
            columns.find(group, "group"),
            None,
        )
        costs = [] if callable(cost) else columns.find(cost, "cost")
        if space is not None:
            headings = columns.find(space.columns, "space")
            region = region_of(space).renamed(dict(zip(space.columns, headings, strict=True)))
            _check_against_space(headings, named, group, costs)
            columns.axes, named = dict(region.axes), named or _in_fitted_order(model, headings)
        parts = Parts(targets, named, columns.find(status, "status"), costs)
        counting = np.ones(len(targets), dtype=bool) if weights is None else weights > 0
        added = [*prediction_columns(targets, bool(goal)), *FOR_EACH_ROW]
        sheet = read_sheet(
            columns, model, parts, goal, goal.counts if goal else counting, ranges, added
        )
        return cls(model, table, sheet, parts, goal, space, region, group, weights, ranges)

    @property
    def readings(self) -> Readings:
        """What the sheet says of its labels, beyond their values."""
        return Readings(self.sheet.censored, self.ranges, self.sheet.scatter)

    @cached_property
    def competes(self) -> Mask | None:
        """A mask of the distinct measured rows that may count as best, unless all may."""
        return None if self.region is None else contains(self.region, self.sheet.measured)

    @cached_property
    def best(self) -> Positions:
        """The distinct measured rows that best meet the goal."""
        if self.goal is None:
            return np.arange(0)
        return self.goal.best(self.sheet.labels, self.sheet.censored, self.competes)

    @property
    def place(self) -> Placing:
        """What shows the surrogate a distribution's column as its quantiles, if there is one."""
        if self.region is None or not has_distributions(self.region):
            return None
        return partial(coordinates, self.region)

    def groups_of(self, *parts: pd.DataFrame) -> list[Positions]:
        """Return group codes for some rows. Those that lack the columns are the sheet's own."""
        codes = group_codes(joined(*map(self._group_cells, parts)))
        return np.split(codes, np.cumsum([len(part) for part in parts])[:-1])

    def _group_cells(self, rows: pd.DataFrame) -> pd.DataFrame:
        columns = self.sheet.columns
        is_own = set(self.group) <= set(self.sheet.features.inputs)
        cells = rows[self.group] if is_own else columns.features(self.group, rows.index.to_numpy())
        for _, column in cells.items():
            Column(column, columns.name_row).refuse(column.isna(), "Give every row a group.")
        return cells


def joined(*parts: pd.DataFrame) -> pd.DataFrame:
    """Stack rows. A part that has none has no say in the dtypes."""
    return pd.concat([part for part in parts if len(part)] or parts[:1])


def _or_blank(table: Table, space: Any, target: Any, status: Any) -> Table:
    """Return the table or, if it has no rows, one that has every column that is named."""
    if not isinstance(space, SearchSpace):
        raise TypeError(
            f"space must be a SearchSpace, got {type(space).__name__}. Describe ranges as in "
            "SearchSpace({'celsius': (60, 180), 'solvent': ['water', 'DMSO']})."
        )
    if table is not None and not (is_frame(table) and not len(table)):
        return table
    own = Names([] if table is None else table.columns)
    named = [*space.columns, *(target if isinstance(target, list | tuple) else [target]), status]
    names = own.names + [name for name in named if name is not None and not own.places(name)]
    if is_polars(table):
        return type(table)({name: [] for name in names})
    return pd.DataFrame({name: np.empty(0) for name in names})


def _check_against_space(
    headings: list[Any], features: list[Any], group: list[Any], cost: list[Any]
) -> None:
    if differ := set(features or headings) ^ set(headings):
        raise ValueError(
            f"features and the space differ in {sorted(differ, key=str)}. The space's columns are "
            "the model's inputs: add that column to it, or leave out features."
        )
    for argument, names, other in (
        ("group", group, ""),
        ("cost", cost, ", or give a function of rows"),
    ):
        if not set(names) <= set(headings):
            raise ValueError(
                f"{argument} names {names}, but new rows have only the space's columns, "
                f"{headings}. Name one of those{other}."
            )


def _in_fitted_order(model: Model, headings: list[Any]) -> list[Any]:
    found = list(map(Names(headings).find, model.names or []))
    return found if len(found) == len(headings) and set(found) == set(headings) else headings
