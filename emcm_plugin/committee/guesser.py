"""Guess the unknown labels with another model family.

A bootstrap of the user's model sees its variance but shares its bias. Extra-trees do not.
"""

from typing import Any

import numpy as np
from joblib import Parallel, delayed
from scipy import sparse
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.tree import ExtraTreeRegressor

from emcm_plugin.aliases import Floats, Matrix, Positions
from emcm_plugin.arguments import SEED_LIMIT
from emcm_plugin.tables.stacking import side_by_side

_PENALTY = 0.01  # not tuned: it only keeps the trend finite with more columns than labels
# Round numbers, not tuned, that keep the time in step with the number of labels.
_MAX_EXACT, _ROWS_FOR_A_TREE, _MAX_DEPTH = 512, 4096, 48
_LEAF = 2  # leaves of one row did no better on the label benchmark
_MAX_COLUMNS = 256  # tried at a split, and kept as coordinates; this bounds time on wide tables


class Guesser:
    """Trees fitted to the labelled rows.

    Half of them fit what a linear trend leaves over, so they can extrapolate.
    """

    def __init__(
        self,
        inputs: Matrix,
        labels: Floats,
        weights: Floats,
        n_trees: int,
        rng: np.random.Generator,
        n_jobs: int | None,
    ) -> None:
        self.centre = labels.mean(axis=0)
        spread = labels.std(axis=0)
        self.scale = np.where(spread > 0, spread, 1)
        targets = _snapped((labels - self.centre) / self.scale)
        seen = np.flatnonzero(np.asarray(abs(inputs).sum(axis=0)).ravel())
        self.columns = seen if len(seen) else np.arange(inputs.shape[1])
        inputs, row_weights = inputs[:, self.columns], np.maximum(weights, 1e-6)
        # RidgeCV solves sparse and dense rows alike, and exactly, but in cubic time.
        is_small = min(inputs.shape) <= _MAX_EXACT
        ridge = RidgeCV([_PENALTY]) if is_small else Ridge(_PENALTY, solver="lsqr", max_iter=50)
        ridge.fit(inputs, targets, row_weights)
        self.slopes, self.intercepts = ridge.coef_.reshape(labels.shape[1], -1).T, ridge.intercept_
        # A column with fewer values than a leaf needs, such as an ID, can make no split.
        self.splittable = np.flatnonzero(np.asarray((inputs != 0).sum(axis=0)).ravel() >= _LEAF)
        narrow, trend = self._with_trend(inputs)
        training = narrow.tocsc().sorted_indices() if sparse.issparse(narrow) else narrow

        def grow(offset: Floats, seed: int) -> Any:
            # Single trees, because a forest spends longer setting one up than fitting it.
            member = ExtraTreeRegressor(
                min_samples_leaf=_LEAF,
                max_depth=_MAX_DEPTH,
                max_features=min(narrow.shape[1], _MAX_COLUMNS),
                random_state=seed,
            )
            drawn = weights
            if weights.astype(bool).sum() > _ROWS_FOR_A_TREE:
                keys = np.random.default_rng(seed).random(len(weights)) * (weights > 0)
                drawn = weights * (keys >= np.sort(keys)[-_ROWS_FOR_A_TREE])
            return member.fit(training, targets - offset, drawn, check_input=False).tree_

        seeds = rng.integers(SEED_LIMIT, size=n_trees).tolist()
        self.trees = Parallel(n_jobs, require="sharedmem")(
            delayed(grow)(trend * (index % 2), seed) for index, seed in enumerate(seeds)
        )

    def guess(self, inputs: Matrix, n_trees: int | None = None) -> Floats:
        """Return the guesses of all trees, or of the first few, by tree, row and target."""
        narrow, trend = self._with_trend(_some_columns(inputs, self.columns))
        guesses = [
            trend * (index % 2) + tree.value[:, :, 0].take(tree.apply(narrow), axis=0)
            for index, tree in enumerate(self.trees[:n_trees])
        ]
        return self.centre + self.scale * np.array(guesses)

    def by_importance(self, inputs: Matrix) -> Floats:
        """Return the most important columns, each with a variance equal to its importance."""
        importance = np.sum([tree.compute_feature_importances() for tree in self.trees], axis=0)
        kept = np.argsort(-importance, kind="stable")[:_MAX_COLUMNS]
        columns = self._with_trend(_some_columns(inputs, self.columns))[0][:, kept].astype(float)
        columns = columns @ np.eye(len(kept)) if sparse.issparse(columns) else columns
        spread = columns.std(axis=0)
        return columns * np.sqrt(np.maximum(importance[kept], 0)) / np.where(spread > 0, spread, 1)

    def _with_trend(self, inputs: Matrix) -> tuple[Matrix, Floats]:
        """Return what the trees split on, which ends with the trend, and the trend itself."""
        trend = _snapped(inputs @ self.slopes + self.intercepts)
        parts = [_some_columns(inputs, self.splittable), trend]
        return side_by_side([part.astype(np.float32) for part in parts]), trend


def _some_columns(points: Matrix, columns: Positions) -> Matrix:
    return points if len(columns) == points.shape[1] else points[:, columns]


def _snapped(values: Floats) -> Floats:
    """Round, so that the last bits cannot decide between equally good splits."""
    return np.round(values * 2**16) / 2**16
