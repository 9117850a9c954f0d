"""Extra-trees, which see the steps and the uneven roughness that a stationary kernel misses.

They guess labels, and learn where one kind of row is likelier than another.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.tree import ExtraTreeRegressor
from sklearn.utils.parallel import Parallel, delayed

from emcm_plugin._typing import Floats, Mask, Matrix, Positions
from emcm_plugin._validation import SEED_LIMIT
from emcm_plugin.surrogate.rows import Rows
from emcm_plugin.tables.containers import to_dense
from emcm_plugin.tables.ranking import sample_of, snapped, telling_columns
from emcm_plugin.tables.stacking import stack_points

_PENALTY = 0.01  # it only keeps the trend finite with more columns than labels
_IN_BAG = 0.75  # the share of the labels that a tree is fitted to
_LEAF = 2
_COARSE_NODES = 8  # a coarse guess is the mean of an eighth of the labels or more
# Round bounds on the time.
_MOST_ROWS = 4096
_MAX_DEPTH = 48
_FOLDS = 4
_PROPENSITY_TREES = 16
_MOST_EXAMPLES = 2048  # of each kind


class OutOfBag(NamedTuple):
    """Some labelled rows, and their squared errors by the trees that did not see them.

    The errors are in variances of the labels, and averaged over the outputs.

    Attributes
    ----------
    cells : array
        What the trees split on.
    fine, coarse : array
        By the whole trees, and by their first few splits alone.
    """

    cells: Floats
    fine: Floats
    coarse: Floats


class ExtraTrees:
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
        targets = snapped((labels - self.centre) / self.scale)
        self.columns = telling_columns(points, targets)

        narrow = self._narrow(points)
        self.origin = np.average(narrow, axis=0, weights=weights)
        weighted = (narrow - self.origin).T * weights
        gram = weighted @ (narrow - self.origin) + _PENALTY * np.eye(len(weighted))
        self.slopes = linalg.solve(gram, weighted @ targets, assume_a="pos")
        cells, trend = self.with_trend(points)
        is_weighted = bool((weights != 1).any())

        def grow(index: int, bag: Positions, seed: int) -> Any:
            # Single trees, because a forest spends longer setting one up than fitting it.
            tree = ExtraTreeRegressor(
                min_samples_leaf=_LEAF, max_depth=_MAX_DEPTH, max_features=None, random_state=seed
            )
            left_over = targets[bag] - trend[bag] * (index % 2)
            # On a small table, checking the settings and the weights takes longer than the fit.
            own_weights = weights[bag] if is_weighted else None
            with config_context(skip_parameter_validation=True):
                return tree.fit(cells[bag], left_over, own_weights, check_input=False).tree_

        size = min(math.ceil(_IN_BAG * len(labels)), _MOST_ROWS)
        bags = [rng.choice(len(labels), size, replace=False) for _ in range(n_trees)]
        seeds = rng.integers(SEED_LIMIT, size=n_trees).tolist()
        self.trees = Parallel(n_jobs, require="sharedmem")(
            delayed(grow)(index, bags[index], seeds[index]) for index in range(n_trees)
        )
        judged = sample_of(len(labels), _MOST_ROWS)
        is_out = np.array([~np.isin(judged, bag) for bag in bags])
        self.out_of_bag = self._out_of_bag(cells[judged], trend[judged], targets[judged], is_out)

    def guess(self, points: Matrix, n_trees: int | None = None) -> Floats:
        """Return the guesses of all trees, or of the first few, by row, tree and output."""
        cells, trend = self.with_trend(points)
        guesses = [
            trend * (index % 2) + tree.value[:, :, 0].take(tree.apply(cells), axis=0)
            for index, tree in enumerate(self.trees[:n_trees])
        ]
        return (self.centre + self.scale * np.array(guesses)).swapaxes(0, 1)

    def with_trend(self, points: Matrix) -> tuple[Floats, Floats]:
        """Return what the trees split on, which ends with the trend, and the trend itself."""
        narrow = self._narrow(points)
        trend = snapped(narrow @ self.slopes - self.origin @ self.slopes)
        return np.concatenate([narrow, trend], axis=1, dtype=np.float32), trend

    def _narrow(self, points: Matrix) -> Floats:
        if len(self.columns) < points.shape[1]:
            points = points[:, self.columns]
        return to_dense(points)

    def _out_of_bag(self, cells: Floats, trend: Floats, targets: Floats, is_out: Mask) -> OutOfBag:
        fine = np.zeros_like(targets)
        coarse = np.zeros_like(targets)
        for index, (tree, rows) in enumerate(zip(self.trees, is_out, strict=True)):
            leaves = tree.apply(cells[rows])
            values = tree.value[:, :, 0]
            errors = trend[rows] * (index % 2) - targets[rows]
            fine[rows] += errors + values[leaves]
            coarse[rows] += errors + values[_coarse_ancestors(tree)[leaves]]
        counts = is_out.sum(axis=0)
        rows = counts > 0
        squares = [((each[rows] / counts[rows, None]) ** 2).mean(axis=1) for each in (fine, coarse)]
        return OutOfBag(cells[rows], *squares)


def _coarse_ancestors(tree: Any) -> Positions:
    """Return, for each node of a tree, the deepest large one on its way from the root."""
    nodes = np.arange(tree.node_count)
    splits = nodes[tree.children_left > 0]
    parents = np.zeros_like(nodes)
    parents[tree.children_left[splits]] = splits
    parents[tree.children_right[splits]] = splits
    is_large = tree.n_node_samples >= max(tree.n_node_samples[0] / _COARSE_NODES, _COARSE_NODES)
    ancestors = np.where(is_large, nodes, parents)
    for _ in range(_MAX_DEPTH.bit_length()):  # each pass doubles the distance covered
        ancestors = ancestors[ancestors]
    return ancestors


class Propensity:
    """The chance that a row is of the first kind, from examples of both.

    Trees guess it, and their record on held-out examples decides how far they are believed. So
    examples that follow no pattern, a single one included, give every row the same chance.
    """

    def __init__(self, first: Rows, second: Rows, rng: np.random.Generator) -> None:
        kinds = [
            kind[rng.permutation(len(kind))[:_MOST_EXAMPLES]].coordinates
            for kind in (first, second)
        ]
        counts = [kind.shape[0] for kind in kinds]
        self.share = counts[0] / sum(counts)
        self.classifier = None
        if min(counts) < 2:
            return
        points = stack_points(kinds)
        is_first = np.repeat([1, 0], counts)
        votes = _Votes(int(rng.integers(SEED_LIMIT)))
        classifier = CalibratedClassifierCV(votes, cv=min(_FOLDS, *counts), ensemble=False)
        # With no pattern, the calibration is as likely to turn the votes upside down.
        if classifier.fit(points, is_first).predict_proba(kinds[0])[:, 1].mean() > self.share:
            self.classifier = classifier

    def __call__(self, points: Rows) -> Floats:
        """Return one chance for each point."""
        if self.classifier is None:
            return np.full(len(points), self.share)
        return np.maximum(self.classifier.predict_proba(points.coordinates)[:, 1], 1e-12)


def chances_at(
    rows: Rows, feasibility: Propensity | None, target_propensity: Propensity | None
) -> tuple[Floats, Floats]:
    """Return how far each row's label can be counted on to come, and to bear on `X_target`."""
    ones = np.ones(len(rows))
    # Squared, since a failure also wastes the place of another row.
    return (
        feasibility(rows) ** 2 if feasibility else ones,
        target_propensity(rows) if target_propensity else ones,
    )


class _Votes(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """The trees as a classifier. Their trend follows an oblique boundary."""

    def __init__(self, seed: int = 0) -> None:
        self.seed = seed

    def fit(self, points: Matrix, y: Floats) -> "_Votes":
        self.classes_ = np.array([0, 1])
        rng = np.random.default_rng(self.seed)
        self.trees_ = ExtraTrees(
            points, y[:, None].astype(float), np.ones(len(y)), _PROPENSITY_TREES, rng
        )
        return self

    def decision_function(self, points: Matrix) -> Floats:
        return np.clip(self.trees_.guess(points).mean(axis=1)[:, 0], 0, 1) - 0.5

    def predict(self, points: Matrix) -> Floats:
        return (self.decision_function(points) > 0).astype(float)
