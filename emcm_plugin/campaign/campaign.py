"""Read the arguments that `plan_batch` and `review_campaign` share."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from emcm_plugin._typing import Estimator, Floats, Mask, Placing, Positions, Table
from emcm_plugin._validation import check_columns
from emcm_plugin.batch.goal import Goal, read_goal, read_output_weights
from emcm_plugin.campaign.sheet.cells import Column
from emcm_plugin.campaign.sheet.columns import Columns, Hints
from emcm_plugin.campaign.sheet.reading import read_sheet
from emcm_plugin.campaign.sheet.roles import Roles
from emcm_plugin.campaign.sheet.sheet import Sheet
from emcm_plugin.campaign.spaces import (
    SheetSpace,
    fixed_columns,
    lay_over,
    space_features,
    table_or_blank,
)
from emcm_plugin.models.adapting import words_in_settings
from emcm_plugin.models.learners import models_of
from emcm_plugin.models.model import Model
from emcm_plugin.space.feasible_region import Region, contains, coordinates, has_distributions
from emcm_plugin.space.search_space import SearchSpace
from emcm_plugin.surrogate.context import read_context
from emcm_plugin.surrogate.descriptors import read_descriptors
from emcm_plugin.tables.by_row import group_codes
from emcm_plugin.tables.containers import is_frame
from emcm_plugin.tables.targets import read_ranges


@dataclass(frozen=True)
class Campaign:
    """A sheet, and what is wanted of it.

    Attributes
    ----------
    table : DataFrame
        The user's, or an empty one with the space's columns.
    cost_function : callable or None
        The argument `cost`, unless that names a column.
    ranges : list of (low, high)
        What each target can be.
    """

    model: Model
    table: Table
    sheet: Sheet
    roles: Roles
    goal: Goal | None
    space: SheetSpace | None
    cost_function: Callable[[Table], Any] | None
    output_weights: Floats | None
    ranges: list[tuple[float, float]]

    @classmethod
    def read(
        cls,
        estimator: Estimator,
        table: Table,
        target: Any,
        *,
        goal: Any,
        threshold: Any,
        space: SearchSpace | None,
        context: Any,
        descriptors: Any,
        group: Any,
        features: Any,
        status: Any,
        cost: Any,
        target_range: Any,
        n_jobs: int | None,
        explore: Any = 0.0,
        output_weights: Any = None,
        has_X_target: bool = False,
    ) -> "Campaign":
        """Check the arguments of `plan_batch` and read the sheet, before any model is fitted."""
        model, *others = models_of(estimator)
        if others:
            raise TypeError("A sheet is fitted by one estimator, not a committee. Pass one.")
        if space is not None:
            table = table_or_blank(table, space, target, status, context)
        elif is_frame(table):
            n_columns = table.shape[1] - np.size(target) if features is None else np.size(features)
            check_columns(0, len(table), int(n_columns))
        columns = Columns(table, "the table", words_in_settings(model.estimator))

        targets = columns.find(target, "target")
        wanted = read_goal(goal, threshold, explore, targets, has_X_target=has_X_target)
        ranges = read_ranges(target_range, targets)
        weights = read_output_weights(output_weights, targets, wanted)
        counting = np.ones(len(targets), dtype=bool) if weights is None else weights > 0
        if wanted is not None:
            counting = wanted.counts

        features = columns.find(features, "features")
        group = columns.find(group, "group")
        costs = [] if callable(cost) else columns.find(cost, "cost")
        context = read_context(context, columns.find_one)
        describers = read_descriptors(descriptors, columns.find_one, n_jobs)
        sheet_space = None if space is None else lay_over(space, columns, context)
        region = None if sheet_space is None else sheet_space.whole
        columns.hints = Hints(region.axes if region else {}, context, describers, group)
        if region is not None:
            context = fixed_columns(region, columns) | context
            named = {"group": group, "cost": costs, "descriptors": list(describers)}
            features = space_features(model, list(region.axes), features, context, named)
            describers = {name: each for name, each in describers.items() if name not in context}
        status = columns.find(status, "status")
        roles = Roles(targets, features, status, costs, group, context, describers)

        sheet = read_sheet(columns, model, roles, wanted, counting, ranges, region)
        if space is None:
            _check_context(sheet, context)
        price = cost if callable(cost) else None
        return cls(model, table, sheet, roles, wanted, sheet_space, price, weights, ranges)

    @property
    def is_search(self) -> bool:
        """Whether the best rows are wanted, rather than an accurate model or a threshold."""
        return self.goal is not None and not self.goal.is_threshold

    @property
    def region(self) -> Region | None:
        """What the space can make in any context, under the sheet's headings."""
        return self.space.region if self.space else None

    def inside(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Return those of some rows that lie in any context."""
        return rows[self.sheet.in_context(rows)]

    @cached_property
    def competes(self) -> Mask | None:
        """A mask of the distinct measured rows that may count as best, unless all may."""
        if self.region is not None:
            return contains(self.region, self.sheet.measured)
        if self.roles.context:
            return self.sheet.in_context(self.sheet.measured)
        return None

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

    @property
    def group_is_input(self) -> bool:
        """Whether any row that can be predicted also says what its group is."""
        return set(self.roles.group) <= set(self.sheet.features.inputs)

    def groups_of(self, *parts: pd.DataFrame) -> list[Positions]:
        """Return group codes for some rows. Those that lack the columns are the sheet's own."""
        codes = group_codes(joined(*map(self._group_cells, parts)))
        return np.split(codes, np.cumsum([len(part) for part in parts])[:-1])

    def _group_cells(self, rows: pd.DataFrame) -> pd.DataFrame:
        columns = self.sheet.columns
        if self.group_is_input:
            cells = rows[self.roles.group]
        else:
            cells = columns.features(self.roles.group, rows.index.to_numpy())
        for _, column in cells.items():
            Column(column, columns.name_row).refuse(column.isna(), "Give every row a group.")
        return cells


def _check_context(sheet: Sheet, context: dict[Any, Any]) -> None:
    if context and not sheet.in_context(sheet.X).any():
        held = {name: sheet.X[name].drop_duplicates().tolist()[:10] for name in context}
        raise ValueError(
            f"No row of the table lies in context={context!r}. It holds {held}. Check the "
            "spelling, add rows to order in that context, or describe them with a SearchSpace."
        )


def joined(*parts: pd.DataFrame) -> pd.DataFrame:
    """Stack rows. A part that has none has no say in the dtypes."""
    return pd.concat([part for part in parts if len(part)] or parts[:1])
