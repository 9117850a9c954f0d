"""Extra-trees, which see the steps and the uneven roughness that a stationary kernel misses."""

from typing import Any

import numpy as np
from joblib import Parallel, delayed
from scipy import linalg
from sklearn.tree import ExtraTreeRegressor

from emcm_plugin._typing import Floats, Matrix, Positions
from emcm_plugin._validation import SEED_LIMIT
from emcm_plugin.tables.containers import to_dense

_PENALTY = 0.01  # it only keeps the trend finite with more columns than labels
_ROWS_FOR_A_TREE, _MAX_DEPTH, _MAX_COLUMNS = 4096, 48, 256  # round bounds on the time
_LEAF = 2


class Trees:
    """Randomised trees. Half of them fit what a linear trend leaves over, so they extrapolate."""

    def __init__(
        self,
        points: Matrix,
        labels: Floats,
        weights: Floats,
        n_trees: int,
        rng: np.random.Generator,
        n_jobs: int | None = None,
    ) -> None:
        self.centre = np.average(labels, axis=0, weights=weights)
        spread = labels.std(axis=0)
        self.scale = np.where(spread > 0, spread, 1)
        targets = _snapped((labels - self.centre) / self.scale)
        self.columns = _telling_columns(points, targets)
        narrow = self._narrow(points)
        self.origin = np.average(narrow, axis=0, weights=weights)
        weighted = (narrow - self.origin).T * weights
        gram = weighted @ (narrow - self.origin) + _PENALTY * np.eye(len(weighted))
        self.slopes = linalg.solve(gram, weighted @ targets, assume_a="pos")
        training, trend = self._with_trend(points)

        def grow(offset: Floats, seed: int) -> Any:
            # Single trees, because a forest spends longer setting one up than fitting it.
            tree = ExtraTreeRegressor(
                min_samples_leaf=_LEAF, max_depth=_MAX_DEPTH, max_features=None, random_state=seed
            )
            rows: Positions | slice = slice(None)
            if len(weights) > _ROWS_FOR_A_TREE:
                rows = np.random.default_rng(seed).choice(len(weights), _ROWS_FOR_A_TREE, False)
            left = (targets - offset)[rows]
            return tree.fit(training[rows], left, weights[rows], check_input=False).tree_

        seeds = rng.integers(SEED_LIMIT, size=n_trees).tolist()
        self.trees = Parallel(n_jobs, require="sharedmem")(
            delayed(grow)(trend * (index % 2), seed) for index, seed in enumerate(seeds)
        )
        importance = np.mean([tree.compute_feature_importances() for tree in self.trees], axis=0)
        spread = training.std(axis=0, dtype=float)
        self._stretch = np.sqrt(np.maximum(importance, 0)) / np.where(spread > 0, spread, 1)

    def guess(self, points: Matrix, n_trees: int | None = None) -> Floats:
        """Return the guesses of all trees, or of the first few, by row, tree and output."""
        narrow, trend = self._with_trend(points)
        guesses = [
            trend * (index % 2) + tree.value[:, :, 0].take(tree.apply(narrow), axis=0)
            for index, tree in enumerate(self.trees[:n_trees])
        ]
        return (self.centre + self.scale * np.array(guesses)).swapaxes(0, 1)

    def by_importance(self, points: Matrix) -> Floats:
        """Return what the trees split on, each column with its importance as its variance."""
        return np.asarray(self._with_trend(points)[0] * self._stretch)

    def _narrow(self, points: Matrix) -> Floats:
        points = points if len(self.columns) == points.shape[1] else points[:, self.columns]
        return to_dense(points)

    def _with_trend(self, points: Matrix) -> tuple[Floats, Floats]:
        """Return what the trees split on, which ends with the trend, and the trend itself."""
        narrow = self._narrow(points)
        trend = _snapped(narrow @ self.slopes - self.origin @ self.slopes)
        return np.concatenate([narrow, trend], axis=1, dtype=np.float32), trend


def _telling_columns(points: Matrix, targets: Floats) -> Positions:
    """Return all columns or, of a wide table, those that vary most with the labels."""
    if points.shape[1] <= _MAX_COLUMNS:
        return np.arange(points.shape[1])
    strength = _snapped(abs(points.T @ (targets - targets.mean(axis=0))).sum(axis=1))
    return np.sort(np.argsort(-strength, kind="stable")[:_MAX_COLUMNS])


def _snapped(values: Floats) -> Floats:
    """Round, so that the last bits cannot decide between equally good splits."""
    return np.round(values * 2**16) / 2**16
