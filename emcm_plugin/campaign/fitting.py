"""Fit a copy of the user's model to a sheet, and open a query with it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OneHotEncoder

from emcm_plugin.aliases import Estimator, Seed
from emcm_plugin.arguments import SEED_LIMIT, as_generator
from emcm_plugin.models.cloning import blank_copy, refuse_precomputed
from emcm_plugin.models.cross_fitting import fit_copy
from emcm_plugin.models.fit_params import member_fit_params
from emcm_plugin.models.model import Model
from emcm_plugin.models.quiet import quietly
from emcm_plugin.models.settings import may_use_positions, words_in_settings
from emcm_plugin.models.used_columns import steps_of
from emcm_plugin.pool.base import conformed
from emcm_plugin.query.inputs import Query
from emcm_plugin.sheet.cells import Column
from emcm_plugin.sheet.sheet import Sheet
from emcm_plugin.tables.containers import is_numeric

_MOST_LEVELS = 256  # a round number, not tuned: past it, only measured levels get a column


def open_query(model: Model, sheet: Sheet, pool: pd.DataFrame, random_state: Seed) -> Query:
    """Fit a copy of the model, if there are labels enough, and open a query on `pool`.

    `pool` has the columns of `sheet.X`. With too few labels the model stays unfitted. Pass any
    further rows through `as_queried`.
    """
    X, counts = sheet.measured, (~np.isnan(sheet.labels)).sum(axis=0)
    refuse_precomputed(model)
    blank_copy(model.estimator)  # a model that cannot be copied should fail in the first week
    if counts.min() < 2 <= counts.max():
        raise ValueError(
            f"Target {sheet.targets[counts.argmin()]!r} is measured in {counts.min()} rows, and a "
            "model needs 2. Leave it out of target until it has them."
        )
    if counts.min() < 2:
        inputs = sheet.features.inputs
        return Query(blank_copy(model.estimator), pool[inputs], 1, X[inputs], None, random_state)
    y = sheet.labels[:, 0] if len(sheet.targets) == 1 else sheet.labels
    seed = int(as_generator(random_state).integers(SEED_LIMIT))
    failures = []
    for blank, fit_params, both in _ways_to_fit(model, sheet, joined(X, pool)):
        try:
            fitted = fit_copy(blank, both.iloc[: len(X)], y, seed, **fit_params)
            break
        except MemoryError:
            raise
        except Exception as error:  # each library has error classes of its own
            failures.append(error)
    else:
        said = " With its text encoded: ".join(dict.fromkeys([str(failures[0]), str(failures[-1])]))
        raise ValueError(
            f"{model.name} cannot be fitted to the {len(X)} measured rows."
            f"{_suspects(model, sheet, X)} It said: {said}"
        ) from failures[-1]
    X, rows = both.iloc[: len(X)], both.iloc[len(X) :]
    query = Query(fitted, rows, 1, X, y, random_state, with_gaps=True)
    try:
        query.check_rows()
    except ValueError as error:
        raise ValueError(
            f"{model.name} cannot predict the open rows.{_suspects(model, sheet, pool)} "
            f"It said: {error.__cause__ or error}"
        ) from error
    return query


def joined(first: pd.DataFrame, second: pd.DataFrame) -> pd.DataFrame:
    """Stack rows in the first's column order. A part with no rows has no say in the dtypes."""
    parts = [first, second[first.columns]]
    return pd.concat([part for part in parts if len(part)] or parts[:1])


def as_queried(query: Query, rows: Any) -> Any:
    """Return rows that have the columns of `sheet.X` in the form that the query takes."""
    if not isinstance(rows, pd.DataFrame):
        return rows
    rows = rows[list(query.probe.columns)]
    for name, dtype in query.probe.dtypes.items():
        if dtype == "category" and "" in dtype.categories:
            rows = rows.copy()
            rows[name] = rows[name].astype(object).fillna("")
    return rows


def as_pool_rows(query: Query, rows: pd.DataFrame) -> pd.DataFrame:
    """Return such rows exactly as the query's pool would hand them out."""
    return conformed(as_queried(query, rows), query.pool.schema)


def _ways_to_fit(
    model: Model, sheet: Sheet, rows: pd.DataFrame
) -> Iterator[tuple[Estimator, dict[str, Any], pd.DataFrame]]:
    """Yield a blank model, its arguments and the rows for it: first as they are, then encoded."""
    texts, fit_params = _texts(sheet, rows), _fit_params(model, sheet)
    if model.steps:
        yield blank_copy(model.estimator), fit_params, rows
    else:
        # The boosters take text only as categories, and CatBoost takes no blank among them.
        yield blank_copy(model.estimator), fit_params, rows.astype(dict.fromkeys(texts, "category"))
    if steps_of(model):
        spoken_for = words_in_settings(model.estimator)
        texts = [] if may_use_positions(model) else [n for n in texts if n not in spoken_for]
    if not texts:
        return
    spelt = rows.copy()
    for name in texts:
        levels = rows[name].astype(object)
        is_text = pd.api.types.infer_dtype(levels) == "string"
        spelt[name] = (levels.fillna("") if is_text else levels).astype("category")
    if not model.steps and rows[texts].isna().any(axis=None):
        yield blank_copy(model.estimator), fit_params, spelt
    levels = [spelt[name].drop_duplicates().sort_values().tolist() for name in texts]
    encoder = OneHotEncoder(
        categories=levels if max(map(len, levels)) <= _MOST_LEVELS else "auto",
        handle_unknown="ignore",
        sparse_output=False,
    )
    encode = ColumnTransformer(
        [("levels", encoder, [list(rows).index(name) for name in texts])],
        remainder="passthrough",
        verbose_feature_names_out=False,
    ).set_output(transform="pandas")
    yield Pipeline([("encode", encode), ("model", blank_copy(model.estimator))]), {}, spelt


def _texts(sheet: Sheet, rows: pd.DataFrame) -> list[Any]:
    names = [name for name in sheet.features.inputs if rows[name].dtype.kind == "O"]
    return [n for n in names if pd.api.types.infer_dtype(rows[n]) in ("string", "categorical")]


def _fit_params(model: Model, sheet: Sheet) -> dict[str, Any]:
    """Return the arguments that the model was fitted with, for the columns that it gets now."""
    with quietly():
        fit_params = member_fit_params(model, {}, len(sheet.measured))
    if model.steps or model.names is None:
        return fit_params
    # Boosters record these as positions, and LightGBM turns spaces in names into underscores.
    now = {str(name).replace(" ", "_"): at for at, name in enumerate(sheet.features.names)}
    moved = [now.get(name.replace(" ", "_")) for name in model.names]
    if len(moved) == len(now) and None in moved:  # the headings are only spelt otherwise
        return fit_params
    return {
        key: [moved[at] for at in value if moved[at] is not None]
        if isinstance(value, list) and all(isinstance(at, int | np.integer) for at in value)
        else value
        for key, value in fit_params.items()
    }


def _suspects(model: Model, sheet: Sheet, X: pd.DataFrame) -> str:
    """Say what in these rows a model is likely to have refused."""
    X = X[sheet.features.inputs]
    texts = _texts(sheet, X)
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
    blanks = np.argwhere(X.drop(columns=texts).isna())
    if len(blanks):
        advice += (
            f" Column {X.columns.drop(texts)[blanks[0, 1]]!r} is blank in the row at position "
            f"{X.index[blanks[0, 0]]}: leave it out with features= if it is no input, or else "
            "fill it in or impute it in a pipeline."
        )
    return advice
