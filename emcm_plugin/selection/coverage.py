"""Greedy facility location: bring every row close to a labelled or picked one."""

import numpy as np
from scipy import sparse

from emcm_plugin.aliases import Floats, Matrix, Positions
from emcm_plugin.selection.distances import nearest, squared_distances
from emcm_plugin.selection.ranking import Batch

MAX_WITNESSES = 1024
_WITNESSES_AT_ONCE = 128


def cover(
    points: Matrix, centres: Matrix, weights: Floats, batch: Batch, n: int, *, favour_far: bool
) -> None:
    """Add `n` picks, each lowering most the weighted sum of squared distances to a centre.

    The sum runs over the leading points, the witnesses, so they must be in random order. With
    `favour_far`, that saving is multiplied by the candidate's own term in the sum.
    """
    n_witnesses = min(points.shape[0], MAX_WITNESSES)
    reach = squared_distances(points[:n_witnesses], points)
    np.fill_diagonal(reach, 0)
    has_centres = centres.shape[0] > 0
    gaps = nearest([points], [centres])[1] if has_centres else np.full(len(weights), reach.max())
    is_witness = np.arange(len(gaps)) < n_witnesses

    def saved(witnesses: Positions) -> Floats:
        total = np.zeros(len(gaps))
        for rows in np.array_split(witnesses, len(witnesses) // _WITNESSES_AT_ONCE + 1):
            total += weights[rows] @ np.maximum(gaps[rows, None] - reach[rows], 0)
        return total

    savings = saved(np.arange(n_witnesses))
    for _ in range(n):
        own = weights * gaps
        # A witness stands for several rows, but a candidate covers itself just once.
        gains = np.maximum(savings - own * is_witness, 0) + own * is_witness.mean()
        pick = batch.add_best(np.sqrt(gains * own) if favour_far else gains)
        to_pick = nearest([points], [points[[pick]]])[1]
        closer = np.flatnonzero((to_pick < gaps) & is_witness)
        savings -= saved(closer)
        gaps = np.minimum(gaps, to_pick)
        savings += saved(closer)


def balanced(points: Matrix, n_centres: int, mass: Floats) -> Matrix:
    """Scale points so that the mean squared distance to the leading ones, the centres, is one."""
    centres = points[: max(n_centres, 1)]
    typical = mass @ nearest([points], [centres])[1]
    if not sparse.issparse(points):
        points = points - centres.mean(axis=0)
    return points / np.sqrt(typical) if typical > 0 else points * 0
