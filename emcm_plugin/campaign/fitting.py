"""Fit a copy of the user's model, and then the batch rule, to a campaign."""

from typing import Any

import numpy as np
import pandas as pd

from emcm_plugin._typing import Seed, Table
from emcm_plugin._validation import SEED_LIMIT, as_generator
from emcm_plugin.batch.adapting import Refused, fit_adapted
from emcm_plugin.batch.batch_query import BatchQuery
from emcm_plugin.batch.by_row import read_n_groups
from emcm_plugin.batch.candidates import Candidates
from emcm_plugin.batch.conditions import DEPLOYMENT_ROWS, Conditions, read_rows
from emcm_plugin.batch.costs import read_budget
from emcm_plugin.batch.fitter import STACKING_FOLDS
from emcm_plugin.batch.rule import Rule
from emcm_plugin.campaign.campaign import Campaign
from emcm_plugin.campaign.orderable import across_space, open_candidates
from emcm_plugin.campaign.sheet.cells import Column
from emcm_plugin.campaign.sheet.sheet import Sheet
from emcm_plugin.models.model import Model
from emcm_plugin.models.refitting import refuse_precomputed, unfitted_copy
from emcm_plugin.strategies.query import first_rows
from emcm_plugin.tables.containers import is_numeric, is_polars
from emcm_plugin.tables.schema import Schema
from emcm_plugin.tables.values import holds_levels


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


def open_query(campaign: Campaign, pool: Candidates, random_state: Seed) -> BatchQuery:
    """Open a query on a pool that has the sheet's columns. With too few labels, fit no model."""
    model, sheet, X = campaign.model, campaign.sheet, campaign.sheet.measured
    refuse_precomputed(model)
    estimator, y = unfitted_copy(model.estimator), None  # one that cannot be copied fails at once
    if (~np.isnan(sheet.labels)).sum(axis=0).max() > 1:
        y = sheet.labels[:, 0] if len(sheet.targets) == 1 else sheet.labels
        seed = int(as_generator(random_state).integers(SEED_LIMIT))
        describers = {X.columns[at]: found for at, found in sheet.knowledge.describers.items()}
        try:
            estimator = fit_adapted(
                model,
                X,
                y,
                pool.table,
                seed,
                is_polars(campaign.table),
                describers,
                sheet.features.hidden,
            )
        except Refused as error:
            raise ValueError(
                f"{model.name} cannot be fitted to the {len(X)} measured rows."
                f"{_suspects(model, sheet, X)}{error}"
            ) from error.__cause__
    query = BatchQuery(
        [Model(estimator)],
        X if len(X) else None,
        y,
        pool,
        Schema.from_rows(sheet.X if len(sheet.X) else pool.table),
        first_rows(pool),
        is_fitted=y is not None,
        rng=as_generator(random_state),
        used_columns=sheet.features.used,
        knowledge=sheet.knowledge,
    )
    try:
        query.check_rows()
    except ValueError as error:
        raise ValueError(
            f"{model.name} cannot predict the open rows.{_suspects(model, sheet, pool.table)} "
            f"It said: {error.__cause__ or error}"
        ) from error
    return query


def _suspects(model: Model, sheet: Sheet, X: pd.DataFrame) -> str:
    """Say what in these rows a model is likely to have refused."""
    X = X[sheet.features.inputs].infer_objects()
    texts = [name for name in X if holds_levels(X[name])]
    others = [name for name in X if not is_numeric(X[name]) and name not in texts]
    advice = ""
    if texts and model.all_steps:
        advice += (
            f" The pipeline must encode {texts[:10]}, with values that no measured row has. "
            "Leave names and notes out with features=."
        )
    if others:
        advice += (
            f" Columns {others[:10]} are not numbers: leave them out with features=, or convert "
            "them in a pipeline."
        )
    for name in others[:10]:
        column = Column(X[name], "the row at position {}".format)
        if (is_array := column.holds_several()).any():
            advice += f" {column.describe(is_array)}: give each value a column of its own."
    numbers = X.drop(columns=[*texts, *others])
    for fault, marks in (("blank", numbers.isna()), ("infinite", numbers.isin([np.inf, -np.inf]))):
        for row, column in np.argwhere(marks)[:1]:
            advice += (
                f" Column {numbers.columns[column]!r} is {fault} in the row at position "
                f"{X.index[row]}: leave it out with features= if it is no input, or else fill it "
                "in or impute it in a pipeline."
            )
    return advice
