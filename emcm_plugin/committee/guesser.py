"""Guess the unknown labels with another model family.

A bootstrap of the user's model sees its variance but shares its bias. Extra-trees do not.
"""

from typing import Any

import numpy as np
from joblib import Parallel, delayed
from scipy import sparse
from sklearn.linear_model import RidgeCV
from sklearn.tree import ExtraTreeRegressor

from emcm_plugin.aliases import Floats, Matrix
from emcm_plugin.arguments import SEED_LIMIT
from emcm_plugin.tables.stacking import side_by_side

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
        # Unlike Ridge, RidgeCV solves sparse and dense rows alike, and exactly.
        self.ridge = RidgeCV([0.01]).fit(
            inputs[:, self.columns], targets, np.maximum(weights, 1e-6)
        )
        inputs, trend = self._with_trend(inputs)
        narrow = inputs.astype(np.float32)
        training = narrow.tocsc().sorted_indices() if sparse.issparse(narrow) else narrow

        def grow(offset: Floats, seed: int) -> Any:
            # Single trees, because a forest spends longer setting one up than fitting it.
            member = ExtraTreeRegressor(
                min_samples_leaf=2,
                max_features=min(inputs.shape[1], _MAX_COLUMNS),
                random_state=seed,
            )
            return member.fit(training, targets - offset, weights, check_input=False).tree_

        seeds = rng.integers(SEED_LIMIT, size=n_trees).tolist()
        self.trees = Parallel(n_jobs, prefer="threads")(
            delayed(grow)(trend * (index % 2), seed) for index, seed in enumerate(seeds)
        )

    def guess(self, inputs: Matrix) -> Floats:
        """Return guesses by member, row and target."""
        inputs, trend = self._with_trend(inputs)
        narrow = inputs.astype(np.float32)
        guesses = [
            trend * (index % 2) + tree.value[tree.apply(narrow), :, 0]
            for index, tree in enumerate(self.trees)
        ]
        return self.centre + self.scale * np.array(guesses)

    def by_importance(self, inputs: Matrix) -> Floats:
        """Return the most important columns, each with a variance equal to its importance."""
        importance = np.sum([tree.compute_feature_importances() for tree in self.trees], axis=0)
        kept = np.argsort(-importance, kind="stable")[:_MAX_COLUMNS]
        columns = self._with_trend(inputs)[0][:, kept]
        columns = columns @ np.eye(len(kept)) if sparse.issparse(columns) else columns
        spread = columns.std(axis=0)
        return columns * np.sqrt(np.maximum(importance[kept], 0)) / np.where(spread > 0, spread, 1)

    def _with_trend(self, inputs: Matrix) -> tuple[Matrix, Floats]:
        inputs = inputs[:, self.columns]
        trend = _snapped(self.ridge.predict(inputs).reshape(inputs.shape[0], -1))
        return side_by_side([inputs, trend]), trend


def _snapped(values: Floats) -> Floats:
    """Round, so that the last bits cannot decide between equally good splits."""
    return np.round(values * 2**16) / 2**16
