"""Guess the unknown labels with another model family.

A bootstrap of the user's model sees its variance but shares its bias. Extra-trees do not.
"""

from typing import NamedTuple

import numpy as np
from joblib import Parallel, delayed
from scipy import sparse
from sklearn.linear_model import RidgeCV
from sklearn.tree import ExtraTreeRegressor

from emcm_plugin.aliases import Floats, Matrix
from emcm_plugin.arguments import SEED_LIMIT
from emcm_plugin.tables.stacking import side_by_side

_MAX_COLUMNS = 256  # tried at a split, and kept as coordinates; this bounds time on wide tables


class Opinion(NamedTuple):
    """What a committee makes of every row."""

    guesses: Floats  # by member, row and target
    points: Floats | None  # the inputs, each scaled by how much it matters to the label


def guess_labels(
    inputs: Matrix,
    labels: Floats,
    weights: Floats,
    n_trees: int,
    rng: np.random.Generator,
    n_jobs: int | None,
) -> Opinion:
    """Fit trees to the leading rows of `inputs`, which have `labels`, and guess every row.

    Half of the trees fit what a linear trend leaves over, so they can extrapolate.
    """
    known = slice(len(labels))
    centre = labels.mean(axis=0)
    scale = float((labels - centre).std()) or 1.0
    targets = _snapped((labels - centre) / scale)
    seen = np.flatnonzero(np.asarray(abs(inputs[known]).sum(axis=0)).ravel())
    inputs = inputs[:, seen] if len(seen) else inputs
    # Unlike Ridge, RidgeCV solves sparse and dense rows alike, and exactly.
    ridge = RidgeCV([0.01]).fit(inputs[known], targets, np.maximum(weights, 1e-6))
    trend = _snapped(ridge.predict(inputs).reshape(inputs.shape[0], -1))
    inputs = side_by_side([inputs, trend])
    narrow = inputs.astype(np.float32)
    training = narrow[known].tocsc().sorted_indices() if sparse.issparse(narrow) else narrow[known]

    def grow(offset: Floats, seed: int) -> tuple[Floats, Floats]:
        # Single trees, because a forest spends longer setting one up than fitting it.
        member = ExtraTreeRegressor(
            min_samples_leaf=2,
            max_features=min(inputs.shape[1], _MAX_COLUMNS),
            random_state=seed,
        )
        tree = member.fit(training, targets - offset[known], weights, check_input=False).tree_
        return offset + tree.value[tree.apply(narrow), :, 0], tree.compute_feature_importances()

    seeds = rng.integers(SEED_LIMIT, size=n_trees).tolist()
    guesses, importances = zip(
        *Parallel(n_jobs, prefer="threads")(
            delayed(grow)(trend * (index % 2), seed) for index, seed in enumerate(seeds)
        ),
        strict=True,
    )
    in_label_units = centre + scale * np.array(guesses)
    in_label_units[:, known] = labels
    return Opinion(in_label_units, _by_importance(inputs, np.sum(importances, axis=0)))


def _snapped(values: Floats) -> Floats:
    """Round, so that the last bits cannot decide between equally good splits."""
    return np.round(values * 2**16) / 2**16


def _by_importance(inputs: Matrix, importance: Floats) -> Floats:
    """Return the most important columns, each with a variance equal to its importance."""
    kept = np.argsort(-importance, kind="stable")[:_MAX_COLUMNS]
    columns = inputs[:, kept]
    columns = columns @ np.eye(len(kept)) if sparse.issparse(columns) else columns
    spread = columns.std(axis=0)
    return columns * np.sqrt(np.maximum(importance[kept], 0)) / np.where(spread > 0, spread, 1)
