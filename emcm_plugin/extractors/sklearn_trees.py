"""Super features of scikit-learn's trees, forests and boosted trees."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import (
    ExtraTreesRegressor,
    GradientBoostingRegressor,
    HistGradientBoostingRegressor,
    RandomForestRegressor,
)
from sklearn.tree import DecisionTreeRegressor
from sklearn.utils import get_tags
from sklearn.utils.validation import validate_data

from emcm_plugin._typing import Estimator, Floats, Matrix, Positions, Table
from emcm_plugin.extractors.hooks import hookimpl
from emcm_plugin.extractors.trees import CellHandling, Forest, Tree, TreeFeatures, set_bits


@hookimpl
def emcm_feature_extractor(estimator: Estimator) -> TreeFeatures | None:
    """Serve scikit-learn's tree regressors."""
    if isinstance(estimator, GradientBoostingRegressor):
        return BoostingFeatures(estimator)
    if isinstance(estimator, HistGradientBoostingRegressor):
        return HistogramFeatures(estimator)
    if isinstance(estimator, RandomForestRegressor | ExtraTreesRegressor | DecisionTreeRegressor):
        return AveragedFeatures(estimator)
    return None


class _CartFeatures(TreeFeatures):
    """Models built from `sklearn.tree` trees."""

    def __init__(self, estimator: Estimator, trees: list[Any], tables: list[Floats]) -> None:
        super().__init__(estimator, tables)
        self.trees = trees
        self.is_categorical = getattr(estimator, "is_categorical_", None) is not None
        self.cell_handling = CellHandling(
            as_float32=True, takes_nan=get_tags(estimator).input_tags.allow_nan
        )

    def read(self, X: Table) -> Matrix:
        # GradientBoostingRegressor.apply skips the checks that its predict makes.
        return validate_data(
            self.estimator,
            X,
            reset=False,
            dtype=np.float32,
            order="C",
            accept_sparse="csr",
            ensure_all_finite="allow-nan" if self.cell_handling.takes_nan else True,
        )

    def leaves(self, X: Table) -> Positions:
        rows = self.read(X)
        return np.array([tree.apply(rows) for tree in self.trees]).T

    def splits(self, scale: float) -> list[Tree]:
        return [
            Tree(
                tree.feature,
                tree.threshold,
                tree.children_left,
                tree.children_right,
                tree.missing_go_to_left.astype(bool),
                scale * tree.value[:, 0, 0],
                self.values[start : start + tree.node_count, 0],
            )
            for tree, start in zip(self.trees, self.starts, strict=True)
        ]


class BoostingFeatures(_CartFeatures):
    """GradientBoostingRegressor, whose leaves do not include the learning rate."""

    def __init__(self, estimator: Estimator) -> None:
        trees = [stage.tree_ for stage in estimator.estimators_[:, 0]]
        tables = [estimator.learning_rate * tree.value[:, 0, 0] for tree in trees]
        super().__init__(estimator, trees, tables)

    def raw(self, X: Table) -> Floats:
        return np.asarray(GradientBoostingRegressor.predict(self.estimator, X))

    def intercept(self, X: Table) -> Floats | float:
        start = self.estimator.init_
        return 0.0 if isinstance(start, str) else start.predict(self.read(X)).reshape(-1, 1)

    def forest(self) -> Forest | None:
        start = self.estimator.init_
        if self.is_categorical or not isinstance(start, str | DummyRegressor):
            return None
        constant = 0.0 if isinstance(start, str) else float(np.ravel(start.constant_)[0])
        return Forest(self.splits(self.estimator.learning_rate), self.cell_handling, constant)


class AveragedFeatures(_CartFeatures):
    """Forests and single trees, where each root's value is the intercept."""

    def __init__(self, estimator: Estimator) -> None:
        trees = [member.tree_ for member in getattr(estimator, "estimators_", [estimator])]
        tables = [(tree.value[:, :, 0] - tree.value[0, :, 0]) / len(trees) for tree in trees]
        super().__init__(estimator, trees, tables)
        self.stock = next(
            cls
            for cls in (RandomForestRegressor, ExtraTreesRegressor, DecisionTreeRegressor)
            if isinstance(estimator, cls)
        )

    def leaves(self, X: Table) -> Positions:
        if self.is_categorical:  # only the library knows how it codes the levels
            return np.asarray(self.stock.apply(self.estimator, X))
        return super().leaves(X)

    def raw(self, X: Table) -> Floats:
        return np.asarray(self.stock.predict(self.estimator, X))

    def intercept(self, X: Table) -> Floats:
        return np.asarray(np.mean([tree.value[0, :, 0] for tree in self.trees], axis=0))

    def forest(self) -> Forest | None:
        if self.estimator.n_outputs_ > 1 or self.is_categorical:
            return None
        return Forest(self.splits(1.0), self.cell_handling, divisor=len(self.trees))


class HistogramFeatures(TreeFeatures):
    """HistGradientBoostingRegressor, which has no public way to its trees."""

    def __init__(self, estimator: Estimator) -> None:
        self.predictors = [stage[0] for stage in estimator._predictors]
        super().__init__(estimator, [predictor.nodes["value"] for predictor in self.predictors])

    def leaves(self, X: Table) -> Positions:
        # This moves categorical columns to the front and recodes them, as the trees expect.
        rows = self.estimator._preprocess_X(X.toarray() if sparse.issparse(X) else X, reset=False)
        known, columns = self.estimator._bin_mapper.make_known_categories_bitsets()
        found = []
        for predictor in self.predictors:
            # The library's own walk returns leaf values, so store each node's index as its value.
            nodes = predictor.nodes.copy()
            nodes["value"] = np.arange(len(nodes))
            walker = type(predictor)(
                nodes, predictor.binned_left_cat_bitsets, predictor.raw_left_cat_bitsets
            )
            found.append(walker.predict(rows, known, columns, 1))
        return np.array(found, dtype=np.intp).T

    def raw(self, X: Table) -> Floats:
        return np.asarray(self.estimator._raw_predict(X.toarray() if sparse.issparse(X) else X))

    def intercept(self, X: Table) -> float:
        return float(self.estimator._baseline_prediction.item())

    def forest(self) -> Forest | None:
        is_coded = self.estimator.is_categorical_
        columns = np.arange(self.estimator.n_features_in_)
        if is_coded is not None:
            # The encoder tells None from NaN, and pandas' look-ups do not.
            if any(None in levels.tolist() for levels in self._encoder.categories_):
                return None
            columns = np.argsort(~is_coded, kind="stable")  # the trees have those first
        trees = [_histogram_splits(predictor, columns) for predictor in self.predictors]
        return Forest(trees, CellHandling(), self.intercept(None))

    def levels(self, X: Table) -> dict[int, pd.Index]:
        if self.estimator.is_categorical_ is None:
            return {}
        columns = np.flatnonzero(self.estimator.is_categorical_).tolist()
        levels = (pd.Index(values).dropna() for values in self._encoder.categories_)
        return dict(zip(columns, levels, strict=True))

    @property
    def _encoder(self) -> Any:
        return self.estimator._preprocessor.named_transformers_["encoder"]


def _histogram_splits(predictor: Any, columns: Positions) -> Tree:
    nodes = predictor.nodes
    splits = Tree(
        columns[nodes["feature_idx"]],
        nodes["num_threshold"],
        np.where(nodes["is_leaf"], -1, nodes["left"].astype(np.intp)),
        nodes["right"].astype(np.intp),
        nodes["missing_go_to_left"].astype(bool),
        nodes["value"],
        nodes["value"],
    )
    on_levels = np.flatnonzero(nodes["is_categorical"].astype(bool) & (splits.left >= 0))
    if not len(on_levels):
        return splits
    words = predictor.raw_left_cat_bitsets[nodes["bitset_idx"][on_levels]]
    sets, codes = np.divmod(set_bits(words.ravel()), 32 * words.shape[1])
    return splits.with_level_splits(on_levels, on_levels[sets], codes, go_left=True)
