"""Fit the batch rule to a campaign."""

from typing import Any

import numpy as np

from emcm_plugin._typing import Seed, Table
from emcm_plugin._validation import as_generator
from emcm_plugin.batch.rule import Rule
from emcm_plugin.campaign.campaign import Campaign
from emcm_plugin.campaign.candidates import across_space, open_candidates
from emcm_plugin.campaign.fitting import open_query
from emcm_plugin.fitting.fitter import STACKING_FOLDS
from emcm_plugin.query.by_row import read_n_groups
from emcm_plugin.query.conditions import DEPLOYMENT_ROWS, Conditions, read_rows
from emcm_plugin.query.costs import read_budget


def fit_rule(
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
) -> Rule:
    """Fit the model and the rule. The arguments but `n_folds` are those of `plan_batch`."""
    sheet, goal, rng = campaign.sheet, campaign.goal, as_generator(random_state)
    _check_labelled_enough(campaign)
    n_groups = read_n_groups(n_groups, bool(campaign.group), "group")
    deployment = sheet.read_alike(X_target, "X_target")
    pool = open_candidates(campaign, n, rng, n_groups, cost, budget)
    budget = read_budget(budget, pool.costs)
    if campaign.region is not None and len(sheet.rows["open"]) and deployment is None:
        deployment = across_space(campaign, rng) if not goal or goal.is_threshold else None
    query = open_query(campaign, pool, random_state)
    pending, failed = sheet.table_of("pending"), sheet.table_of("failed")
    conditions = Conditions(
        n,
        goal,
        pending=pending if len(pending) else None,
        failed=failed if len(failed) else None,
        deployment=read_rows(query, deployment, "X_target", DEPLOYMENT_ROWS),
        budget=budget,
        n_groups=n_groups,
        output_weights=campaign.output_weights,
        readings=campaign.readings,
        pending_results=sheet.known_of(pending),
        competes=campaign.competes,
        is_finished=sheet.is_finished,
        place=campaign.place,
    )
    return Rule.fit(query, conditions, n_jobs=n_jobs, n_folds=n_folds)


def _check_labelled_enough(campaign: Campaign) -> None:
    """Refuse to cut the error of a target that has no model, while others have one."""
    counts, weights = (~np.isnan(campaign.sheet.labels)).sum(axis=0), campaign.output_weights
    is_short = (counts < 2) & (True if weights is None else weights > 0)
    if campaign.goal is None and is_short.any() and counts.max() > 1:
        at = is_short.argmax()
        raise ValueError(
            f"Target {campaign.sheet.targets[at]!r} is measured in {counts[at]} rows, and a model "
            "needs 2. Leave it out of target until it has them."
        )
