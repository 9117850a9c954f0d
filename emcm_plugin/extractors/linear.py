"""Super features of linear models: phi = [1, x]."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from emcm_plugin._typing import Estimator, Matrix, Table
from emcm_plugin.extractors.hooks import hookimpl
from emcm_plugin.models.libraries import is_xgboost
from emcm_plugin.tables.containers import to_floats
from emcm_plugin.tables.stacking import side_by_side


@dataclass(frozen=True)
class LinearFeatures:
    """The gradient of a linear prediction with respect to its coefficients."""

    has_intercept: bool
    nan_is_zero: bool = False

    def __call__(self, X: Table) -> Matrix:
        """Return phi, which is sparse if `X` is."""
        x = to_floats(X)
        x = x if x.ndim == 2 else x.reshape(len(x), -1)
        if self.nan_is_zero:
            x = x.copy()
            values = x.data if sparse.issparse(x) else x
            values[np.isnan(values)] = 0
        return side_by_side([np.ones((x.shape[0], int(self.has_intercept))), x])


@hookimpl
def emcm_feature_extractor(estimator: Estimator) -> LinearFeatures | None:
    """Serve any model that has one coefficient for each column and target."""
    coefficients = getattr(estimator, "coef_", None)
    if coefficients is None:
        return None
    if is_xgboost(estimator):
        return LinearFeatures(has_intercept=True, nan_is_zero=True)
    n_columns = getattr(estimator, "n_features_in_", None)
    if n_columns is not None and n_columns not in np.shape(coefficients):
        return None
    if hasattr(estimator, "fit_intercept"):
        return LinearFeatures(bool(estimator.fit_intercept))
    return LinearFeatures(bool(np.any(getattr(estimator, "intercept_", 0))))
