"""Tell the error that more labels will remove from noise, which they will not."""

import numpy as np
from sklearn.tree import DecisionTreeRegressor

from emcm_plugin._typing import Floats, Matrix
from emcm_plugin._validation import SEED_LIMIT
from emcm_plugin.batch.extra_trees import ExtraTrees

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
