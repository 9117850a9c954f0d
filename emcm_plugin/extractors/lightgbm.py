"""Super features of LightGBM's trees, read from the booster's text."""

import re
import sys
from typing import Any

import numpy as np
import pandas as pd

from emcm_plugin._typing import Estimator, Floats, Positions, Table
from emcm_plugin.extractors.hooks import hookimpl
from emcm_plugin.extractors.trees import (
    CellHandling,
    Forest,
    Tree,
    TreeFeatures,
    category_columns,
    set_bits,
)
from emcm_plugin.models.libraries import is_lightgbm

# The bits of a split's decision_type.
_CATEGORICAL = 1
_DEFAULT_LEFT = 2
_ZERO_IS_MISSING = 4
_NAN_IS_MISSING = 8

_FIELD = re.compile(r"\n(\w+)=(.*)")
_ZERO_BAND = float(np.float32(1e-35))  # LightGBM reads smaller magnitudes as zero


@hookimpl
def emcm_feature_extractor(estimator: Estimator) -> TreeFeatures | None:
    """Serve LightGBM's estimators."""
    return LightGBMFeatures(estimator) if is_lightgbm(estimator) else None


class LightGBMFeatures(TreeFeatures):
    """gbdt, goss, dart and rf, with constant or linear leaves."""

    def __init__(self, estimator: Estimator) -> None:
        # The text is several times quicker to get than dump_model(), and has all the digits.
        text, _, settings = estimator.booster_.model_to_string().partition("\nend of trees")
        header, *sections = text.split("\nTree=")
        self.trees = [dict(_FIELD.findall(section)) for section in sections]
        self.has_linear_leaves = any(tree.get("is_linear") == "1" for tree in self.trees)
        is_averaged = "\naverage_output" in header
        self.divisor = len(self.trees) if is_averaged else 1
        # The starting score is folded into the first tree, which then reports no shrinkage. A
        # forest has it in every tree, and dart relearns it whenever it drops the first.
        starts_from_average = "[boost_from_average: 1]" in settings and "\nobjective=" in header
        n_folded = int(starts_from_average and self.trees[0]["shrinkage"] == "1")
        if is_averaged or "[boosting: dart]" in settings:
            n_folded = len(self.trees)
        self.folded = np.zeros(len(self.trees))
        self.folded[:n_folded] = [_root_value(tree) for tree in self.trees[:n_folded]]
        tables = [
            (_field(tree, "leaf_value") - folded) / self.divisor
            for tree, folded in zip(self.trees, self.folded, strict=True)
        ]
        super().__init__(estimator, tables)

    def __call__(self, X: Table) -> Floats:
        if not self.has_linear_leaves:
            return super().__call__(X)
        outputs = [
            self._predict(X, raw_score=True, start_iteration=index, num_iteration=1)
            for index in range(len(self.trees))
        ]
        return np.asarray((np.column_stack(outputs) - self.folded) / self.divisor)

    def _predict(self, X: Table, **options: Any) -> Any:
        return sys.modules["lightgbm"].LGBMModel.predict(self.estimator, X, **options)

    def leaves(self, X: Table) -> Positions:
        return np.asarray(self._predict(X, pred_leaf=True))

    def raw(self, X: Table) -> Floats:
        # In rf mode the raw score is the sum, although the prediction is the average.
        return np.asarray(self._predict(X, raw_score=True) / self.divisor)

    def intercept(self, X: Table) -> float:
        return float(self.folded.sum() / self.divisor)

    def forest(self) -> Forest | None:
        decision_types = [_field(tree, "decision_type", np.intp) for tree in self.trees]
        used = np.bitwise_or.reduce(np.concatenate(decision_types))
        # Zeros are made missing in every column or in none.
        mixes_missing = used & _ZERO_IS_MISSING and used & (_NAN_IS_MISSING | _CATEGORICAL)
        if self.has_linear_leaves or mixes_missing:
            return None
        trees = [
            _splits(tree, decision_type, self.values[start : start + len(decision_type) + 1, 0])
            for tree, decision_type, start in zip(
                self.trees, decision_types, self.starts, strict=True
            )
        ]
        cell_handling = CellHandling(
            zero_band=_ZERO_BAND,
            missing=0.0 if used & _ZERO_IS_MISSING else None,
            rounds_towards_zero=True,
        )
        return Forest(trees, cell_handling, divisor=self.divisor)

    def levels(self, X: Table) -> dict[int, pd.Index]:
        stored = self.estimator.booster_.pandas_categorical or []
        return dict(zip(category_columns(X), map(pd.Index, stored), strict=False))


def _field(tree: dict[str, str], name: str, dtype: type = np.float64) -> Any:
    return np.array(tree[name].split(), dtype=dtype)


def _root_value(tree: dict[str, str]) -> float:
    """Return the weighted mean of the leaves, which for squared error is the starting score."""
    values = _field(tree, "leaf_value")
    weights = _field(tree, "leaf_weight") if len(values) > 1 else None
    return float(np.average(values, weights=weights))


def _splits(tree: dict[str, str], decision_type: Positions, phi: Floats) -> Tree:
    """Return a tree with its leaves numbered after its splits. LightGBM writes them as ~leaf."""
    n_splits = len(decision_type)
    threshold = _field(tree, "threshold")
    left, right = (_field(tree, name, np.intp) for name in ("left_child", "right_child"))
    # A split that knows no missing values reads NaN as zero.
    nan_goes_left = np.where(
        decision_type & (_ZERO_IS_MISSING | _NAN_IS_MISSING),
        decision_type & _DEFAULT_LEFT > 0,
        threshold >= 0,
    )
    no_split = np.full(n_splits + 1, -1)
    no_value = np.zeros(n_splits)
    splits = Tree(
        np.concatenate([_field(tree, "split_feature", np.intp), no_split]),
        np.concatenate([threshold, no_split]),
        np.concatenate([np.where(left < 0, n_splits + ~left, left), no_split]),
        np.concatenate([np.where(right < 0, n_splits + ~right, right), no_split]),
        np.concatenate([nan_goes_left, no_split > 0]),
        np.concatenate([no_value, _field(tree, "leaf_value")]),
        np.concatenate([no_value, phi]),
    )
    on_levels = np.flatnonzero(decision_type & _CATEGORICAL)
    if not len(on_levels):
        return splits
    # Such a split's threshold is the number of its bit set. NaN goes with the unlisted codes.
    starts = 32 * _field(tree, "cat_boundaries", np.intp)
    bits = set_bits(_field(tree, "cat_threshold", np.uint32))
    sets = starts.searchsorted(bits, side="right") - 1
    nodes = on_levels[np.argsort(threshold[on_levels])][sets]
    splits.nan_goes_left[on_levels] = False
    return splits.with_level_splits(on_levels, nodes, bits - starts[sets], go_left=True)
