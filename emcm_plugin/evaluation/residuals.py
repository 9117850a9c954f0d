"""Weigh cross-validated residuals, so that they stand for other rows.

A row's difficulty says how large its residual is likely to be. Trees find which labelled rows are
like each other row, and the ratio of losses to difficulties among those scales its own difficulty.
This is the ratio estimator of survey sampling, made local.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.preprocessing import normalize

from emcm_plugin._typing import Floats, Matrix, Positions
from emcm_plugin.tables.containers import to_dense
from emcm_plugin.tables.ranking import sample_of, snapped, telling_columns

_TREES = 32
_LEAF = 3  # labels; larger leaves spread a wild label's loss over ordinary rows
_MOST_FITTED = 4096  # labels that choose the splits, which bounds the time
_LEAST_DIFFICULTY = 0.01  # of the mean


class Predicted(NamedTuple):
    """Some rows, as the model and the surrogate see them without their labels.

    Attributes
    ----------
    coordinates : matrix of shape (n_rows, n_coordinates)
    predictions, gaps, deviations : array of shape (n_rows,)
        In the labels' unit: the model's predictions, how far the surrogate's are from them, and
        the surrogate's standard deviations.
    """

    coordinates: Matrix
    predictions: Floats
    gaps: Floats
    deviations: Floats

    @property
    def difficulties(self) -> Floats:
        """The model's root mean squared error at each row, if the surrogate is right."""
        return np.hypot(self.gaps, self.deviations)

    def cells(self, columns: Positions, centre: float, unit: float) -> Floats:
        """Return the extra-trees' input matrix, clipped to the range of float32."""
        outputs = np.column_stack([self.predictions - centre, self.gaps, self.deviations]) / unit
        return np.hstack([to_dense(self.coordinates[:, columns]), outputs]).clip(-1e30, 1e30)


def weighted_error(
    labelled: Predicted, residuals: Floats, groups: Positions, asked: Predicted, power: int
) -> tuple[float, float]:
    """Return the MAE (power 1) or RMSE (power 2) on the asked rows, and its log's variance.

    The variance is the sampling variance, with each group of labelled rows as one draw.
    """
    unit = float(labelled.difficulties.mean())
    losses = abs(residuals / unit) ** power
    expected, asked_expected = (
        (rows.difficulties / unit + _LEAST_DIFFICULTY) ** power for rows in (labelled, asked)
    )
    columns = telling_columns(labelled.coordinates, np.sqrt(losses)[:, None])
    # By the labelled rows alone, so that the same labels always grow the same trees.
    spreads = to_dense(labelled.coordinates[:, columns]).std(axis=0)
    columns = columns[np.argsort(snapped(spreads), kind="stable")]
    centre = float(labelled.predictions.mean())
    cells, asked_cells = (rows.cells(columns, centre, unit) for rows in (labelled, asked))

    some = sample_of(len(losses), _MOST_FITTED)
    forest = ExtraTreesRegressor(_TREES, min_samples_leaf=_LEAF, random_state=0)
    forest.fit(cells[some], snapped(losses / expected)[some], snapped(expected)[some] + 1e-9)
    leaves = _leaves(forest, cells)
    asked_leaves = _leaves(forest, asked_cells)
    leaf_means = normalize(leaves.T, norm="l1")

    # Each asked row shares out its difficulty among the labelled rows in its leaves.
    scales = asked_expected / (asked_leaves @ (leaf_means @ expected))
    weights = leaf_means.T @ (asked_leaves.T @ scales) / len(scales)
    mean_loss = weights @ losses
    if not mean_loss:
        return 0.0, 0.0
    influences = weights * (losses / mean_loss - expected / (weights @ expected))
    variance = (np.bincount(groups, influences) ** 2).sum() / power**2
    return unit * float(mean_loss) ** (1 / power), float(variance)


def _leaves(forest: ExtraTreesRegressor, cells: Floats) -> sparse.csr_matrix:
    """Return, by row and node of any tree, 1 where the row ends there."""
    starts = np.cumsum([0, *(tree.tree_.node_count for tree in forest.estimators_)])
    nodes = (forest.apply(cells) + starts[:-1]).ravel()
    rows = np.repeat(np.arange(len(cells)), _TREES)
    return sparse.csr_matrix((np.ones(len(nodes)), (rows, nodes)), (len(cells), starts[-1]))
