"""Hand rows to a final estimator in a form that it cannot misread."""

import numpy as np
import pandas as pd
from scipy import sparse

from emcm_plugin._typing import Estimator, Table
from emcm_plugin.models.libraries import (
    has_stock_predict,
    is_booster,
    is_lightgbm,
    is_plain_linear,
    quirks_of,
)
from emcm_plugin.tables.containers import (
    as_rows,
    is_frame,
    is_numeric,
    is_polars,
    to_floats,
    to_pandas,
)
from emcm_plugin.tables.schema import match_columns


def recorded_names(estimator: Estimator) -> list[str] | None:
    """Return the column names that a fitted estimator recorded, if they were real names."""
    quirks = quirks_of(estimator)
    names = getattr(estimator, quirks.names_attribute, None)
    if names is None:
        return None
    if all(name == quirks.invented_name.format(at) for at, name in enumerate(names)):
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
        self.takes_arrays = is_booster(estimator) or has_stock_predict(estimator, "sklearn")
        self.recode = quirks_of(estimator).recoder(estimator)

    def __call__(self, X: Table) -> Table:
        """Return `X` as the estimator should read it."""
        if isinstance(X, list) and self.takes_arrays and is_numeric(rows := as_rows(X, len(X))):
            X = rows
        if sparse.issparse(X):
            X = sparse.csr_matrix(X)
        if self.names is not None and is_frame(X):
            X = match_columns(X, self.names, "the model's input")
        X = widened(self.estimator, X)
        return self.recode(X) if self.recode and isinstance(X, pd.DataFrame) else X
