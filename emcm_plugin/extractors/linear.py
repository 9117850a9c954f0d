"""Super features of linear models: phi = [1, x]."""

import math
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
    """The gradient of a linear prediction with respect to coefficients of some `shape`."""

    shape: tuple[int, ...]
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

    def matches(self, X: Table) -> bool:
        """Tell whether there is a coefficient for each column. A spline model's are a basis's."""
        return math.prod(X.shape[1:]) in (*self.shape, math.prod(self.shape))


@hookimpl
def emcm_feature_extractor(estimator: Estimator) -> LinearFeatures | None:
    """Serve any model that has coefficients."""
    coefficients = getattr(estimator, "coef_", None)
    if coefficients is None:
        return None
    shape = np.shape(coefficients)
    if is_xgboost(estimator):
        return LinearFeatures(shape, has_intercept=True, nan_is_zero=True)
    if hasattr(estimator, "fit_intercept"):
        return LinearFeatures(shape, bool(estimator.fit_intercept))
    return LinearFeatures(shape, bool(np.any(getattr(estimator, "intercept_", 0))))
