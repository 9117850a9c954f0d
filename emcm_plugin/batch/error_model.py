"""Guess where the user's model errs, and how much of that error is noise.

Extra-trees are the committee of the paper's Equation 14, unless the user gave one.
"""

from functools import cached_property
from typing import Any

import numpy as np
from sklearn.tree import DecisionTreeRegressor

from emcm_plugin._typing import Floats
from emcm_plugin._validation import SEED_LIMIT
from emcm_plugin.batch.surrogates import Outputs
from emcm_plugin.batch.trees import ExtraTrees, OutOfBag
from emcm_plugin.surrogate.rows import Rows
from emcm_plugin.tables.labels import Curve

ROUGH_MEMBERS = 8  # they are half of a scan's time

# Of the regions that noise is measured in.
_N_TREES = 8
_DEPTH = 4
_LEAST_LABELS = 15  # in a region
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
        # Shallow trees, each with the mean fine and coarse errors in its leaves.
        self.regions: list[tuple[Any, Floats]] = []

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
        self._find_regions(self.trees.out_of_bag, rng)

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
        if not self.regions:
            return np.ones(len(rows))
        return np.minimum(self._learnable_shares(rows) / self._clean_share, 1) ** self._power

    def scales(self, typical: Floats) -> Floats:
        """Return what turns each output's typical error into its weight."""
        return np.asarray(self.outputs.weights / np.where(typical > 0, typical, np.inf))

    def rough_gains(self, rows: Rows) -> Floats:
        """Return the log of a few members' spread, which needs no prediction by the model."""
        spread = self._spread(rows) @ self._spread_scales
        return np.log(np.clip(spread, 1e-12, 1e12) * self.discount(rows))

    def _find_regions(self, out_of_bag: OutOfBag, rng: np.random.Generator) -> None:
        """Mark out regions by the size of their out-of-bag errors, if there are labels enough."""
        cells, fine, coarse = out_of_bag
        if len(fine) < 2 * _LEAST_LABELS or not fine.any():
            return
        logs = np.round(np.log(fine / fine.mean() + 0.01), 4)[:, None]
        for seed in rng.integers(SEED_LIMIT, size=_N_TREES).tolist():
            tree = DecisionTreeRegressor(
                max_depth=_DEPTH,
                min_samples_leaf=_LEAST_LABELS,
                max_features=0.7,
                random_state=seed,
            )
            bag = rng.integers(len(fine), size=len(fine))
            splits = tree.fit(cells[bag], logs[bag], check_input=False).tree_
            leaves = splits.apply(cells)
            counts = np.maximum(np.bincount(leaves, minlength=splits.node_count), 1)
            sums = [np.bincount(leaves, errors, splits.node_count) for errors in (fine, coarse)]
            self.regions.append((splits, np.column_stack(sums) / counts[:, None]))
        self._power = min(len(fine) / _LABELS_FOR_EACH_POWER, _MOST_POWER)
        quantile = float(np.quantile(self._learnable_shares(self.population), _CLEAN_QUANTILE))
        self._clean_share = min(quantile, _CLEAN_SHARE)

    def _learnable_shares(self, rows: Rows) -> Floats:
        """Return the share of the coarse trees' error that the fine ones remove, around each row.

        Where finer splits do not help, the error is noise.
        """
        assert self.trees is not None
        cells, _ = self.trees.with_trend(rows.coordinates)
        fine, coarse = np.sum([means[tree.apply(cells)] for tree, means in self.regions], axis=0).T
        return np.asarray(np.maximum(1 - fine / (coarse + 1e-100), 0) + _SLACK)

    @cached_property
    def _spread_scales(self) -> Floats:
        return self.scales(self.population.mass @ self._spread(self.population))

    def _spread(self, rows: Rows) -> Floats:
        return np.asarray(self.guesses(rows, ROUGH_MEMBERS).var(axis=1))
