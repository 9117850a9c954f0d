"""Find the rows that lie far from the labels, or have something that no label has."""

import numpy as np
from scipy import sparse

from emcm_plugin.aliases import Mask, Matrix, Positions, Table
from emcm_plugin.selection.distances import nearest, squared_distances
from emcm_plugin.surrogate.coordinates import Points
from emcm_plugin.surrogate.process import RANK, sample_of
from emcm_plugin.tables.containers import is_numeric, to_floats, to_pandas
from emcm_plugin.tables.scaling import column_extremes, stored_cells

# Round numbers, with which rows drawn like the labels are not called far.
FAR_SHARE = 0.2  # of the rows, before they count as lying elsewhere
_FAR_GAP = 1.5  # times the 95th percentile of the gaps between labelled rows
_FAR_MARGIN = 0.25  # the least that is far, as a share of a column's labelled range


class Seen:
    """The levels, settings and blanks that the labelled rows have.

    Attributes
    ----------
    novelty : float
        The share of labelled rows with a level that only their group has. Cross-validation
        allows for so many.
    """

    def __init__(self, inputs: Table, points: Points, groups: Positions) -> None:
        self.has_blanks = _blanks(inputs).any(axis=0)
        low, high = column_extremes(points.smooth, 0)
        is_low, is_high = (_are(points.smooth, ends) for ends in (low, high))
        n_low, n_high = (np.asarray(part.sum(axis=0)).ravel() for part in (is_low, is_high))
        is_dense = not sparse.issparse(points.smooth)
        # With three values or more, the surrogate can follow a column's trend.
        self.columns = np.flatnonzero(
            (low == high) | (n_low + n_high == len(points)) | ~np.bool_(is_dense)
        )
        self.low, self.high = low[self.columns], high[self.columns]
        members = sparse.csr_matrix((np.ones(len(groups)), (groups, np.arange(len(groups)))))
        n_groups = np.asarray(((members @ is_high) > 0).sum(axis=0)).ravel()
        alone = self.columns[n_groups[self.columns] == 1]
        self.novelty = float(np.mean(np.asarray(is_high[:, alone].sum(axis=1)) > 0))

    def lacks(self, inputs: Table, points: Points) -> Mask:
        """Mark the rows that have something else."""
        margin = (self.high - self.low) / 2 + 1e-6
        beyond = _beyond(points.smooth[:, self.columns], self.low - margin, self.high + margin)
        is_new = np.asarray(beyond.sum(axis=1)).ravel() > 0
        return np.asarray(is_new | _blanks(inputs)[:, ~self.has_blanks].any(axis=1))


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
    beyond = _beyond(rows, low - margin, high + margin)
    is_shifted = np.asarray(beyond.mean(axis=0)).ravel() >= FAR_SHARE
    return np.asarray(is_far | (beyond @ is_shifted.astype(float) > 0))


def _beyond(points: Matrix, low: Matrix, high: Matrix) -> Matrix:
    marks = points.copy()
    values, columns = stored_cells(marks)
    values[...] = (values < low[columns]) | (values > high[columns])
    return marks


def _are(points: Matrix, levels: Matrix) -> Matrix:
    marks = points.copy()
    values, columns = stored_cells(marks)
    values[...] = abs(values - levels[columns]) <= 1e-6
    return marks


def _blanks(inputs: Table) -> Mask:
    if sparse.issparse(inputs):
        return np.asarray(np.isnan(inputs @ np.ones((inputs.shape[1], 1))))
    if is_numeric(inputs):
        return np.isnan(to_floats(inputs)).reshape(inputs.shape[0], -1)
    return np.asarray(to_pandas(inputs).isna())
