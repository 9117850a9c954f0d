"""Fit a copy of the user's model to a campaign, and state it as the batch rule's problem."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from emcm_plugin._typing import Estimator, Floats, Seed, Table
from emcm_plugin._validation import SEED_LIMIT, as_generator
from emcm_plugin.batch.problem import TARGET_ROWS, Problem
from emcm_plugin.campaign.campaign import Campaign
from emcm_plugin.campaign.orderable import across_space
from emcm_plugin.campaign.sheet.cells import Column
from emcm_plugin.campaign.sheet.sheet import Sheet
from emcm_plugin.models.adapting import Refused, fit_adapted
from emcm_plugin.models.copying import unfitted_copy
from emcm_plugin.models.model import Model
from emcm_plugin.models.refitting import refuse_precomputed
from emcm_plugin.strategies.query import Query, first_rows
from emcm_plugin.tables.candidate_pool import CandidatePool, read_budget
from emcm_plugin.tables.containers import is_numeric, is_polars
from emcm_plugin.tables.schema import Schema
from emcm_plugin.tables.values import holds_levels


def state_problem(
    campaign: Campaign,
    pool: CandidatePool,
    n: int,
    random_state: Seed,
    *,
    n_groups: int = 1,
    budget: Any = None,
    X_target: Table | None = None,
    n_jobs: int | None = None,
    is_review: bool = False,
) -> Problem:
    """Return the problem of ordering up to `n` rows. An order and a review both start from it."""
    sheet = campaign.sheet
    budget = read_budget(budget, pool.costs)
    deployment = sheet.read_alike(X_target, "X_target")
    # Open rows may crowd into a corner of the space, all of which counts.
    has_open_rows = campaign.space is not None and len(sheet.rows["open"]) > 0
    if deployment is None and has_open_rows and not campaign.is_search:
        deployment = across_space(campaign, as_generator(random_state))
    query = _open_query(campaign, pool, random_state)
    deployment = query.read_rows(deployment, "X_target", TARGET_ROWS)
    sampling_rng = query.rng
    if is_review:  # its folds are to be those of estimate_error
        query = replace(query, rng=as_generator(random_state))
    pending = sheet.table_of("pending")
    failed = sheet.table_of("failed")
    return Problem(
        query,
        pool,
        n,
        goal=campaign.goal,
        output_weights=campaign.output_weights,
        budget=budget,
        n_groups=n_groups,
        X_pending=pending if len(pending) else None,
        X_failed=failed if len(failed) else None,
        X_target=deployment,
        context=sheet.context,
        describers=sheet.describers,
        is_for_estimate=is_review,
        n_jobs=n_jobs,
        used_columns=sheet.features.used,
        place=campaign.place,
        censored=sheet.censored,
        ranges=campaign.ranges,
        scatter=sheet.scatter,
        pending_results=sheet.known_of(pending),
        competes=campaign.competes,
        is_finished=sheet.is_finished,
        sampling_rng=sampling_rng,
    )


def _open_query(campaign: Campaign, pool: CandidatePool, random_state: Seed) -> Query:
    """Open a query on a pool that has the sheet's columns. With too few labels, fit no model."""
    model = campaign.model
    sheet = campaign.sheet
    refuse_precomputed(model)
    estimator = unfitted_copy(model.estimator)  # one that cannot be copied fails at once
    y = None
    if sheet.n_labels.max() > 1:
        y = sheet.labels[:, 0] if len(sheet.targets) == 1 else sheet.labels
        estimator = _fitted_copy(campaign, y, pool.table, random_state)
    query = Query(
        [Model(estimator)],
        sheet.measured if len(sheet.measured) else None,
        y,
        pool.source,
        Schema.from_rows(sheet.X if len(sheet.X) else pool.table),
        first_rows(pool.source),
        is_fitted=y is not None,
        rng=as_generator(random_state),
    )
    try:
        query.check_rows()
    except ValueError as error:
        raise ValueError(
            f"{model.name} cannot predict the open rows.{_suspects(model, sheet, pool.table)} "
            f"It said: {error.__cause__ or error}"
        ) from error
    n_outputs = query.predict(query.probe).shape[1] if query.is_fitted else len(sheet.targets)
    if n_outputs != len(sheet.targets):
        raise ValueError(
            f"{model.name} predicts {n_outputs} values for each row. A sheet needs one for each "
            "target, and gets intervals of its own."
        )
    return query


def _fitted_copy(campaign: Campaign, y: Floats, pool: Table, random_state: Seed) -> Estimator:
    model = campaign.model
    sheet = campaign.sheet
    X = sheet.measured
    seed = int(as_generator(random_state).integers(SEED_LIMIT))
    try:
        return fit_adapted(
            model,
            X,
            y,
            pool,
            seed,
            is_polars(campaign.table),
            campaign.roles.describers,
            sheet.features.hidden,
        )
    except Refused as error:
        raise ValueError(
            f"{model.name} cannot be fitted to the {len(X)} measured rows."
            f"{_suspects(model, sheet, X)}{error}"
        ) from error.__cause__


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
