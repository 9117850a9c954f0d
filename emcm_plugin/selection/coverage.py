"""Greedy facility location: bring every row close to a labelled or picked one."""

import numpy as np
from numpy.typing import NDArray

from emcm_plugin.aliases import Floats, Matrix
from emcm_plugin.selection.distances import nearest, squared_distances
from emcm_plugin.selection.ranking import Batch

MAX_WITNESSES = 1024


def cover(points: Matrix, centres: Matrix, weights: Floats, batch: Batch, n: int) -> None:
    """Add `n` picks, each lowering most the weighted sum of distances to the nearest centre.

    The sum runs over the leading points, the witnesses, so they must be in random order.
    """
    n_witnesses = min(points.shape[0], MAX_WITNESSES)
    reach = np.sqrt(squared_distances(points[:n_witnesses], points))
    np.fill_diagonal(reach, 0)
    if centres.shape[0]:
        gaps = np.sqrt(nearest([points], [centres])[1])
    else:
        gaps = np.full(points.shape[0], reach.max())
    # A candidate that is no witness still covers itself.
    own_weight = np.where(np.arange(len(gaps)) < n_witnesses, 0.0, weights)

    def saved(witnesses: NDArray[np.bool_]) -> Floats:
        rows = np.flatnonzero(witnesses)
        return np.asarray(weights[rows] @ np.maximum(gaps[rows, None] - reach[rows], 0))

    gains = saved(np.ones(n_witnesses, dtype=bool))
    for _ in range(n):
        pick = batch.add_best(gains + own_weight * gaps)
        to_pick = np.sqrt(nearest([points], [points[[pick]]])[1])
        closer = (to_pick < gaps)[:n_witnesses]
        gains -= saved(closer)
        gaps = np.minimum(gaps, to_pick)
        gains += saved(closer)
