"""Fit the batch rule to a campaign, and refine its picks within any space."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from emcm_plugin.aliases import Floats, Seed, Table
from emcm_plugin.arguments import as_generator, check_count
from emcm_plugin.batch.rule import Rule
from emcm_plugin.campaign.campaign import Campaign
from emcm_plugin.campaign.fitting import as_pool_rows, as_queried, joined, open_query
from emcm_plugin.campaign.new_rows import NewRows
from emcm_plugin.fitting.fitter import STACKING_FOLDS
from emcm_plugin.query.conditions import read_conditions
from emcm_plugin.query.costs import most_affordable, read_costs
from emcm_plugin.tables.containers import take_rows

_REFINEMENTS, _BEST_LABELS = 2, 3


@dataclass(frozen=True)
class Ordering:
    """A fitted rule, and its candidates, whose index is a position in the sheet or beyond it."""

    campaign: Campaign
    rule: Rule
    candidates: pd.DataFrame

    @classmethod
    def fit(
        cls,
        campaign: Campaign,
        n: int,
        random_state: Seed,
        n_jobs: int | None,
        *,
        n_groups: Any = None,
        cost: Any = None,
        budget: Any = None,
        X_target: Table | None = None,
        n_folds: int = STACKING_FOLDS,
    ) -> "Ordering":
        """Fit the model and the rule. The arguments but `n_folds` are those of `plan_batch`."""
        sheet, goal, new = campaign.sheet, campaign.goal, None
        if n_groups is not None and not campaign.group:
            raise ValueError("n_groups was given without group. Name the column of the groups.")
        pool, targets = sheet.candidates, sheet.read_alike(X_target, "X_target")
        if campaign.space is not None:
            count = 1 if n_groups is None else check_count(n_groups, "n_groups")
            new = NewRows(campaign, n, count, as_generator(random_state))
            pool = joined(pool, new.spread())
            if len(sheet.candidates) and targets is None and (not goal or goal.is_threshold):
                targets = new.spread(in_groups=False)
        _check_enough_open(campaign, len(pool), 1 if budget is not None or campaign.group else n)
        query = open_query(campaign.model, sheet, pool, random_state)
        conditions = read_conditions(
            query,
            pool,
            n,
            X_pending=as_queried(query, sheet.pending),
            X_failed=as_queried(query, sheet.failed),
            X_target=as_queried(query, targets),
            costs=_costs(campaign, cost, pool),
            budget=budget,
            output_weights=campaign.output_weights,
            target_names=sheet.targets,
            goal=goal,
            readings=campaign.readings,
            in_space=campaign.in_space,
            groups=campaign.groups_of(pool)[0] if campaign.group else None,
            n_groups=n_groups,
            place=campaign.place,
        )
        ordering = cls(campaign, Rule.fit(query, conditions, n_jobs=n_jobs, n_folds=n_folds), pool)
        # A first order needs no refinement: it only has to be spread.
        if new is None or not query.is_fitted:
            return ordering
        for _ in range(_REFINEMENTS):
            ordering = ordering._refined(new, cost, n)
        return ordering

    def _refined(self, new: NewRows, cost: Any, n: int) -> "Ordering":
        """Add rows around a trial batch, and around the best labels."""
        campaign, rule, problem = self.campaign, self.rule, self.rule.problem
        picks, goal, sheet = np.array(rule.fill().picks, dtype=int), campaign.goal, campaign.sheet
        centres = self.candidates.iloc[problem.shortlist.positions[picks]]
        if goal is not None and len(goal.objectives):
            centres = joined(centres, sheet.measured.iloc[campaign.best[:_BEST_LABELS]])
        if not len(rows := new.near(centres)):
            return self
        candidates, conditions, query = (
            joined(self.candidates, rows),
            problem.conditions,
            problem.query,
        )
        if conditions.costs is not None and (more := _costs(campaign, cost, rows)) is not None:
            costs = np.append(conditions.costs, more)
            if conditions.budget is not None:
                n = most_affordable(costs, conditions.budget, min(n, len(costs)))
            conditions = replace(conditions, costs=costs, n=n)
        if conditions.groups is not None:
            conditions = replace(conditions, groups=campaign.groups_of(candidates)[0])
        shortlist = problem.shortlist.beside(
            np.arange(len(self.candidates), len(candidates)),
            as_pool_rows(query, rows),
        )
        return Ordering(
            campaign, replace(rule, problem=problem.on(shortlist, conditions)), candidates
        )


def _costs(campaign: Campaign, cost: Any, rows: pd.DataFrame) -> Floats | None:
    if cost is None:
        return None
    if not callable(cost):
        name = campaign.columns.find(cost, "cost")[0]
        return campaign.sheet.costs if campaign.space is None else rows[name].to_numpy(float)
    if campaign.space is None:
        rows = take_rows(campaign.table, rows.index.to_numpy())
    else:
        rows = campaign.in_space_terms(rows)
    return read_costs(cost, rows, len(rows))


def _check_enough_open(campaign: Campaign, n_open: int, n: int) -> None:
    if n <= n_open:
        return
    if campaign.space is not None:
        raise ValueError(
            f"n_instances is {n}, but the space has only {n_open} rows. Ask for fewer."
        )
    advice = "Ask for fewer, add candidates, or describe ranges with a SearchSpace."
    if np.isnan(campaign.sheet.labels).any():
        advice += " A target that is known in advance closes no row if output_weights gives it 0."
    raise ValueError(
        f"n_instances is {n}, but {n_open} rows of the table have neither a result nor a status. "
        f"{advice}"
    )
