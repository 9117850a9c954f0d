"""Largest cluster, maximum distance (Holzmüller and others, arXiv:2203.09410)."""

import numpy as np

from emcm_plugin.aliases import Matrix
from emcm_plugin.selection.distances import nearest
from emcm_plugin.selection.ranking import Batch, settled


def split_largest_clusters(points: Matrix, centres: Matrix, batch: Batch, n: int) -> None:
    """Add `n` picks, each the farthest row of the cluster with the most squared distance."""
    if centres.shape[0]:
        cluster, squares = nearest([points], [centres])
    else:
        # The paper starts from the largest norm, which is the distance to the origin.
        cluster, squares = nearest([points], [np.zeros((1, points.shape[1]))])
    for count in range(n):
        sizes = np.bincount(cluster, weights=squares * batch.eligible)
        in_largest = cluster == settled(sizes.astype(float)).argmax()
        pick = batch.add_best(np.where(in_largest, squares, 0.0))
        to_pick = nearest([points], [points[[pick]]])[1]
        moves = (to_pick < squares) | (centres.shape[0] + count == 0)
        cluster[moves], squares[moves] = centres.shape[0] + count, to_pick[moves]
