"""Guess where the user's model errs, and how much of that error is noise.

Extra-trees see the steps and the uneven roughness that a stationary kernel misses. They are the
committee of the paper's Equation 14, unless the user gave one.
"""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg
from sklearn import config_context
from sklearn.tree import DecisionTreeRegressor, ExtraTreeRegressor
from sklearn.utils.parallel import Parallel, delayed

from emcm_plugin._typing import Floats, Mask, Matrix, Positions
from emcm_plugin._validation import SEED_LIMIT
from emcm_plugin.surrogate.outputs import Outputs
from emcm_plugin.surrogate.rows import Rows
from emcm_plugin.surrogate.transforms import Curve
from emcm_plugin.tables.containers import to_dense
from emcm_plugin.tables.ranking import sample_of

_PENALTY = 0.01  # it only keeps the trend finite with more columns than labels
_IN_BAG = 0.75  # the share of the labels that a tree is fitted to
_LEAF = 2
_COARSE_NODES = 8  # a coarse guess is the mean of an eighth of the labels or more
# Round bounds on the time.
_MOST_ROWS = 4096
_MOST_COLUMNS = 256
_MAX_DEPTH = 48
ROUGH_MEMBERS = 8  # they are half of a scan's time

# Of the regions that noise is measured in.
_N_TREES = 8
_DEPTH = 4
_LEAST_LABELS = 15  # in a region, or else a 25th of them all
_MOST_REGIONS = 25
_SLACK = 0.05  # keeps shares that are all near 0 from being told apart
# Few labels cannot tell a rough region from a noisy one, so the discount's power grows with them.
_LABELS_FOR_EACH_POWER = 100
_MOST_POWER = 4
# A share counts as free of noise once it reaches this quantile of the rows' shares, or this value.
_CLEAN_QUANTILE = 0.75
_CLEAN_SHARE = 0.35


class ErrorModel:
    """A committee's guesses of some outputs, on the scale of the model's loss.

    Until `fit`, the members are those whose `guesses` the rows carry.

    Parameters
    ----------
    outputs : Outputs
    curve : Curve or None
        From the labels to the scale of the model's loss.
    population : Rows
        The rows that show what is typical.
    """

    def __init__(self, outputs: Outputs, curve: Curve | None, population: Rows) -> None:
        self.outputs = outputs
        self.curve = curve
        self.population = population
        self.trees: ExtraTrees | None = None
        self.learnable: LearnableShare | None = None

    def fit(
        self,
        rows: Rows,
        labels: Floats,
        weights: Floats,
        n_trees: int,
        rng: np.random.Generator,
        n_jobs: int | None,
    ) -> None:
        """Grow our own members on the outputs' labelled rows, and find the noisy regions."""
        points = rows.coordinates
        self.trees = ExtraTrees(points, self.on_scale(labels), weights, n_trees, rng, n_jobs)
        self.learnable = LearnableShare(self.trees, self.population.coordinates, rng)

    def on_scale(self, labels: Floats) -> Floats:
        """Return labels on the scale of the model's loss."""
        return labels if self.curve is None else self.curve(labels)

    def predictions(self, rows: Rows) -> Floats:
        """Return the model's `f(x)`, by row and output."""
        return self.on_scale(self.outputs.of(rows.predictions))

    def guesses(self, rows: Rows, n_members: int | None = None) -> Floats:
        """Return the members' `y_k(x)`, by row, member and output."""
        if self.trees is None:
            return self.on_scale(self.outputs.of(rows.guesses[:, :n_members]))
        return self.trees.guess(rows.coordinates, n_members)

    def gaps(self, rows: Rows) -> Floats:
        """Return `y_k(x) - f(x)`, by row, member and output."""
        return self.guesses(rows) - self.predictions(rows)[:, None]

    def squared_errors(self, rows: Rows) -> Floats:
        """Return, by row and output, the squared error that the members expect of the model."""
        gaps = self.gaps(rows)
        # A single member is noisier than a label, so its variance counts half.
        return np.asarray(gaps.mean(axis=1) ** 2 + gaps.var(axis=1) / 2)

    def discount(self, rows: Rows) -> Floats:
        """Return a factor for each row, which is below 1 where the error is mostly noise."""
        if self.learnable is None:
            return np.ones(len(rows))
        return self.learnable.discount(rows.coordinates)

    def scales(self, typical: Floats) -> Floats:
        """Return what turns each output's typical error into its weight."""
        return np.asarray(self.outputs.weights / np.where(typical > 0, typical, np.inf))

    def rough_gains(self, rows: Rows) -> Floats:
        """Return the log of a few members' spread, which needs no prediction by the model."""
        spread = self._spread(rows) @ self._spread_scales
        return np.log(np.clip(spread, 1e-12, 1e12) * self.discount(rows))

    @cached_property
    def _spread_scales(self) -> Floats:
        return self.scales(self.population.mass @ self._spread(self.population))

    def _spread(self, rows: Rows) -> Floats:
        return np.asarray(self.guesses(rows, ROUGH_MEMBERS).var(axis=1))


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
        targets = _snapped((labels - self.centre) / self.scale)
        self.columns = _telling_columns(points, targets)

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
        trend = _snapped(narrow @ self.slopes - self.origin @ self.slopes)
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


class LearnableShare:
    """By region, the share of the coarse trees' out-of-bag error that the fine trees remove.

    Where finer splits do not help, the error is noise. Shallow trees mark out the regions, by the
    size of the errors in them.
    """

    def __init__(self, trees: ExtraTrees, typical: Matrix, rng: np.random.Generator) -> None:
        self.trees = trees
        self.regions = []
        cells, fine, coarse = trees.out_of_bag
        leaf = max(_LEAST_LABELS, len(fine) // _MOST_REGIONS)
        if len(fine) < 2 * leaf or not fine.any():
            return
        logs = np.round(np.log(fine / fine.mean() + 0.01), 4)[:, None]
        for seed in rng.integers(SEED_LIMIT, size=_N_TREES).tolist():
            tree = DecisionTreeRegressor(
                max_depth=_DEPTH, min_samples_leaf=leaf, max_features=0.7, random_state=seed
            )
            rows = rng.integers(len(fine), size=len(fine))
            splits = tree.fit(cells[rows], logs[rows], check_input=False).tree_
            leaves = splits.apply(cells)
            counts = np.maximum(np.bincount(leaves, minlength=splits.node_count), 1)
            means = [
                np.bincount(leaves, each, splits.node_count) / counts for each in (fine, coarse)
            ]
            self.regions.append((splits, np.column_stack(means)))
        self.power = min(len(fine) / _LABELS_FOR_EACH_POWER, _MOST_POWER)
        quantile = float(np.quantile(self._shares(typical), _CLEAN_QUANTILE))
        self.clean_share = min(quantile, _CLEAN_SHARE)

    def discount(self, points: Matrix) -> Floats:
        """Return a factor for each point: 1 where the share is a clean region's, and else less."""
        if not self.regions:
            return np.ones(points.shape[0])
        return np.minimum(self._shares(points) / self.clean_share, 1) ** self.power

    def _shares(self, points: Matrix) -> Floats:
        cells, _ = self.trees.with_trend(points)
        fine, coarse = np.sum([means[tree.apply(cells)] for tree, means in self.regions], axis=0).T
        return np.asarray(np.maximum(1 - fine / (coarse + 1e-100), 0) + _SLACK)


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


def _telling_columns(points: Matrix, targets: Floats) -> Positions:
    """Return all columns or, of a wide table, those that vary most with the labels."""
    if points.shape[1] <= _MOST_COLUMNS:
        return np.arange(points.shape[1])
    strength = _snapped(abs(points.T @ (targets - targets.mean(axis=0))).sum(axis=1))
    return np.sort(np.argsort(-strength, kind="stable")[:_MOST_COLUMNS])


def _snapped(values: Floats) -> Floats:
    """Round, so that the last bits cannot decide between equally good splits."""
    return np.round(values * 2**16) / 2**16
