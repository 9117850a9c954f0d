"""Super features of CatBoost's trees."""

import sys

import numpy as np

from emcm_plugin._typing import Estimator, Floats, Positions, Table
from emcm_plugin.extractors.hooks import hookimpl
from emcm_plugin.extractors.trees import TreeFeatures
from emcm_plugin.models.libraries import is_catboost

_ROWS_FOR_THREADS = 256  # for fewer, starting the threads takes longer than the work


@hookimpl
def emcm_feature_extractor(estimator: Estimator) -> TreeFeatures | None:
    """Serve CatBoost's models."""
    return CatBoostFeatures(estimator) if is_catboost(estimator) else None


class CatBoostFeatures(TreeFeatures):
    """Every grow policy, with or without categorical columns."""

    def __init__(self, estimator: Estimator) -> None:
        scale, bias = estimator.get_scale_and_bias()
        counts = estimator.get_tree_leaf_counts().astype(np.intp)
        values = scale * estimator.get_leaf_values().reshape(counts.sum(), -1)
        super().__init__(estimator, np.split(values, np.cumsum(counts)[:-1]))
        self.bias = np.asarray(bias, dtype=np.float64)

    def leaves(self, X: Table) -> Positions:
        n_threads = 1 if X.shape[0] < _ROWS_FOR_THREADS else -1
        return np.asarray(self.estimator.calc_leaf_indexes(X, thread_count=n_threads))

    def raw(self, X: Table) -> Floats:
        stock = sys.modules["catboost"].CatBoost
        return np.asarray(stock.predict(self.estimator, X, prediction_type="RawFormulaVal"))

    def intercept(self, X: Table) -> Floats:
        return self.bias
