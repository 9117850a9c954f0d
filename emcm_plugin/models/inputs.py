"""Hand rows to a final estimator in a form that it cannot misread."""

import json
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from emcm_plugin.aliases import Estimator, Table
from emcm_plugin.models.libraries import (
    is_booster,
    is_catboost,
    is_lightgbm,
    is_plain_linear,
    is_xgboost,
)
from emcm_plugin.tables.containers import is_frame, is_numeric, is_polars, to_floats, to_pandas
from emcm_plugin.tables.schema import match_columns


def recorded_names(estimator: Estimator) -> list[str] | None:
    """Return the column names that a fitted estimator recorded, if they were real names."""
    attribute = "feature_names_" if is_catboost(estimator) else "feature_names_in_"
    names = getattr(estimator, attribute, None)
    if names is None:
        return None
    invented = "{}" if is_catboost(estimator) else "Column_{}"
    if all(name == invented.format(position) for position, name in enumerate(names)):
        return None
    return list(names)


def widened(estimator: Estimator, X: Table) -> Table:
    """Undo the container and dtype choices that would change what `estimator` computes."""
    if is_booster(estimator) and is_frame(X):
        # Polars categories crash LightGBM and CatBoost, and CatBoost cannot read pd.NA.
        X = to_pandas(X) if is_polars(X) else X
        nullable = {
            label: float
            for label, dtype in X.dtypes.items()
            if not isinstance(dtype, np.dtype) and dtype.kind in "biuf" and X[label].hasnans
        }
        return X.astype(nullable) if nullable else X
    # LightGBM rounds integer arrays to float32, and linear models compute in the input's dtype.
    if not (is_lightgbm(estimator) or is_plain_linear(estimator)):
        return X
    if is_frame(X):
        return to_pandas(X).astype(np.float64) if is_numeric(X) else X
    return to_floats(X) if isinstance(X, np.ndarray) or sparse.issparse(X) else X


class Reader:
    """Prepare blocks for one fitted final estimator."""

    def __init__(self, estimator: Estimator) -> None:
        self.estimator = estimator
        # LightGBM accepts columns in any order, and predicts nonsense.
        self.names = recorded_names(estimator) if is_booster(estimator) else None
        self.stored_levels = _xgboost_levels(estimator) if is_xgboost(estimator) else {}

    def __call__(self, X: Table) -> Table:
        """Return `X` as the estimator should read it."""
        if sparse.issparse(X):
            X = sparse.csr_matrix(X)
        if self.names is not None and is_frame(X):
            X = match_columns(X, self.names, "the model's input")
        X = widened(self.estimator, X)
        if self.stored_levels and isinstance(X, pd.DataFrame):
            X = X.copy(deep=False)
            for position, stored in self.stored_levels.items():
                X.isetitem(position, _recode(X.iloc[:, position], stored))
        return X


def _xgboost_levels(estimator: Estimator) -> dict[int, dict[str, Any]]:
    if not estimator.__sklearn_is_fitted__():
        return {}
    booster = estimator.get_booster()
    if "c" not in (booster.feature_types or ()):
        return {}
    trees = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]
    columns = trees.get("gbtree", trees)["model"].get("cats", {}).get("enc", [])
    return {position: stored for position, stored in enumerate(columns) if stored["values"]}


def _recode(column: pd.Series, stored: dict[str, Any]) -> pd.Categorical:
    """Use exactly the training levels: XGBoost takes an unseen one for its neighbour."""
    values = pd.Categorical(column)
    if "offsets" not in stored:
        return values.set_categories(stored["values"])
    text, offsets = bytes(byte % 256 for byte in stored["values"]), stored["offsets"]
    if text.isascii():
        bounds = zip(offsets, offsets[1:], strict=False)
        levels = [text[start:stop].decode() for start, stop in bounds]
        # XGBoost keeps as many bytes as there were characters, which can cut off the non-ASCII.
        if all(str(level).isascii() for level in values.categories[: len(levels)]):
            return values.set_categories(levels)
    levels = list(values.categories[: len(offsets) - 1])
    lengths = [len(str(level)) for level in levels]
    if lengths != list(np.diff(offsets)) or not "".join(levels).encode().startswith(text):
        raise ValueError(
            f"XGBoost does not keep the non-ASCII levels of column {column.name!r}. Pass "
            "X_training, or give the pool's column the training categories in their order."
        )
    return values.set_categories(levels)
