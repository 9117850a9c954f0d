"""Fit a copy of the user's model to a sheet, and open a query with it."""

import numpy as np
import pandas as pd

from emcm_plugin._typing import Seed
from emcm_plugin._validation import SEED_LIMIT, as_generator
from emcm_plugin.campaign.campaign import Campaign
from emcm_plugin.models.adapting import Refused, fit_adapted
from emcm_plugin.models.cloning import blank_copy, refuse_precomputed
from emcm_plugin.models.model import Model
from emcm_plugin.models.used_columns import steps_of
from emcm_plugin.pool.memory_pool import MemoryPool
from emcm_plugin.query.inputs import Query, first_rows
from emcm_plugin.sheet.cells import Column
from emcm_plugin.sheet.sheet import Sheet
from emcm_plugin.tables.containers import is_numeric, is_polars
from emcm_plugin.tables.schema import Schema
from emcm_plugin.tables.values import holds_levels


def open_query(campaign: Campaign, pool: MemoryPool, random_state: Seed) -> Query:
    """Open a query on a pool that has the sheet's columns. With too few labels, fit no model."""
    model, sheet, X = campaign.model, campaign.sheet, campaign.sheet.measured
    refuse_precomputed(model)
    estimator, y = blank_copy(model.estimator), None  # one that cannot be copied fails at once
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
    query = Query(
        [Model(estimator)],
        X if len(X) else None,
        y,
        pool,
        Schema.of(sheet.X if len(sheet.X) else pool.table),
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
    if texts and steps_of(model):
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
