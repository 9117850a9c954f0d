"""Super features of XGBoost's trees, read from the booster's JSON."""

import json
import sys
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, special

from emcm_plugin._typing import Estimator, Floats, Table
from emcm_plugin.extractors.hooks import hookimpl
from emcm_plugin.extractors.trees import CellHandling, Forest, Tree, TreeFeatures, category_columns
from emcm_plugin.models.libraries import is_xgboost

_LOG_LINKS = ("count:poisson", "reg:gamma", "reg:tweedie", "survival:cox", "survival:aft")
_LOGIT_LINKS = ("reg:logistic", "binary:logistic")
_LARGEST = float(np.finfo(np.float32).max)


@hookimpl
def emcm_feature_extractor(estimator: Estimator) -> TreeFeatures | None:
    """Serve XGBoost's tree boosters. The linear plugin serves gblinear."""
    if is_xgboost(estimator) and estimator.booster != "gblinear":
        return XGBoostFeatures(estimator)
    return None


class XGBoostFeatures(TreeFeatures):
    """gbtree, dart and forest mode, with one tree for each target or with vector leaves."""

    rounding = 2e-7  # about two steps of float32, in which XGBoost sums

    def __init__(self, estimator: Estimator) -> None:
        learner = json.loads(estimator.get_booster().save_raw("json"))["learner"]
        booster = learner["gradient_booster"]
        model = booster.get("gbtree", booster)["model"]
        # Early stopping leaves the surplus trees in the booster.
        self.trees = model["trees"]
        if hasattr(estimator, "best_iteration"):
            self.trees = self.trees[: model["iteration_indptr"][estimator.best_iteration + 1]]
        # Newer versions let any tree booster drop trees, and keep the weights with the model.
        dropout = booster.get("weight_drop") or model.get("weight_drop")
        self.is_dart = bool(dropout)
        weights = dropout or [1.0] * len(self.trees)
        self.marker = np.float32(np.nan if estimator.missing is None else estimator.missing)
        tables = [w * _leaf_values(tree) for w, tree in zip(weights, self.trees, strict=False)]
        targets = model["tree_info"][: len(tables)] if tables[0].ndim == 1 else None
        super().__init__(estimator, tables, targets)
        self.base = _base_margin(learner)

    def leaves(self, X: Table) -> Floats:
        return np.asarray(self.estimator.apply(_without_infinity(X, float(self.marker))))

    def raw(self, X: Table) -> Floats:
        stock = sys.modules["xgboost"].XGBModel
        return np.asarray(stock.predict(self.estimator, X, output_margin=True))

    def intercept(self, X: Table) -> Floats:
        return self.base

    def forest(self) -> Forest | None:
        if self.is_dart or self.targets.any():
            return None
        missing = None if np.isnan(self.marker) else float(self.marker)
        cell_handling = CellHandling(as_float32=True, missing=missing, absent=np.nan)
        trees = [_splits(tree) for tree in self.trees]
        return Forest(trees, cell_handling, float(self.base[0]), sums_in_float32=True)

    def levels(self, X: Table) -> dict[int, pd.Index]:
        # `Model.features` has given each such column the training levels.
        return {at: X.dtypes.iloc[at].categories for at in category_columns(X)}


def _splits(tree: dict[str, Any]) -> Tree:
    conditions = np.array(tree["split_conditions"], dtype=np.float32)
    values = conditions.astype(np.float64)
    splits = Tree(
        np.array(tree["split_indices"]),
        # XGBoost goes left when x < t, in float32.
        np.nextafter(conditions, np.float32(-np.inf)).astype(np.float64),
        np.array(tree["left_children"]),
        np.array(tree["right_children"]),
        np.array(tree["default_left"], dtype=bool),
        values,
        values,
    )
    if not tree["categories_nodes"]:
        return splits
    on_levels = np.array(tree["categories_nodes"])
    nodes = np.repeat(on_levels, tree["categories_sizes"])
    return splits.with_level_splits(on_levels, nodes, np.array(tree["categories"]), go_left=False)


def _leaf_values(tree: dict[str, Any]) -> Floats:
    n_targets = int(tree["tree_param"]["size_leaf_vector"])
    if n_targets <= 1:
        return np.array(tree["split_conditions"], dtype=np.float32).astype(np.float64)
    # At a leaf, the right child's slot holds the row of its weights.
    rows = np.where(np.array(tree["left_children"]) < 0, tree["right_children"], 0)
    return np.array(tree["leaf_weights"], dtype=np.float64).reshape(-1, n_targets)[rows]


def _base_margin(learner: dict[str, Any]) -> Floats:
    """Return the intercept of the raw prediction. XGBoost stores it before the link function."""
    stored = json.loads(learner["learner_model_param"]["base_score"])
    score = np.array(stored, dtype=np.float32, ndmin=1).astype(np.float64)
    objective = learner["objective"]["name"]
    if objective in _LOG_LINKS:
        return np.log(score)
    if objective == "reg:expectileerror":
        # Each expectile is the one before plus the softplus of its margin.
        gaps = np.diff(score)
        return np.append(score[0], gaps + np.log(-np.expm1(-gaps)))
    return np.asarray(special.logit(score)) if objective in _LOGIT_LINKS else score


def _without_infinity(X: Table, marker: float) -> Table:
    """Return `X` with infinities clipped. XGBoost's `predict` takes them, but not its `apply`."""
    if isinstance(X, pd.DataFrame):
        floats = np.flatnonzero([dtype.kind == "f" for dtype in X.dtypes])
        cells = X.iloc[:, floats].to_numpy(float, na_value=np.nan)
        X = X.copy(deep=False)
        for position in floats[(abs(cells) > _LARGEST).any(axis=0)]:
            X.isetitem(position, _without_infinity(X.iloc[:, position].to_numpy(float), marker))
        return X
    if sparse.issparse(X):
        return sparse.csr_matrix((_without_infinity(X.data, marker), X.indices, X.indptr), X.shape)
    with np.errstate(over="ignore"):
        X = np.asarray(X).astype(np.float32)
    return np.where(X == marker, np.float32(np.nan), np.clip(X, -_LARGEST, _LARGEST))
