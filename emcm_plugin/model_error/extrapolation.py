"""Find the rows that lie far from the labels."""

import numpy as np
from scipy import sparse

from emcm_plugin._typing import Mask, Positions
from emcm_plugin.encoding.points import Points
from emcm_plugin.encoding.unseen import cells_beyond
from emcm_plugin.selection.distances import nearest, squared_distances
from emcm_plugin.surrogate.process import RANK, sample_of
from emcm_plugin.tables.scaling import column_extremes

# Round numbers, with which rows drawn like the labels are not called far.
FAR_SHARE = 0.2  # of the rows, before they count as lying elsewhere
_FAR_GAP = 1.5  # times the 95th percentile of the gaps between labelled rows
_FAR_MARGIN = 0.25  # the least that is far, as a share of a column's labelled range


def far_rows(labelled: Points, asked: Points, groups: Positions) -> Mask:
    """Mark the asked rows that lie far from every label."""
    known, rows = labelled.joined, asked.joined
    low, high = column_extremes(known, 0)
    # By the labels' ranges, so that far rows stay far however many they are.
    scales = sparse.diags(1 / np.where(high > low, high - low, 1))
    some = sample_of(len(labelled), RANK)
    gaps = squared_distances(*[known[some] @ scales] * 2)
    gaps[groups[some, None] == groups[some]] = np.inf
    limit = _FAR_GAP**2 * np.quantile(gaps.min(axis=1), 0.95, method="higher")
    is_far = nearest([rows @ scales], [known @ scales])[1] > max(limit, _FAR_MARGIN**2)
    # Among many columns, a shift in one hardly adds to a distance.
    margin = _FAR_MARGIN * (high - low) + 1e-6
    beyond = cells_beyond(rows, low - margin, high + margin)
    is_shifted = np.asarray(beyond.mean(axis=0)).ravel() >= FAR_SHARE
    return np.asarray(is_far | (beyond @ is_shifted.astype(float) > 0))
