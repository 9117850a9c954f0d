"""Find the rows that have something that no label has."""

import math

import numpy as np
from scipy import sparse

from emcm_plugin._typing import Mask, Matrix, Positions, Table
from emcm_plugin.surrogate.rows import Rows
from emcm_plugin.tables.containers import is_numeric, to_floats, to_pandas
from emcm_plugin.tables.encoder import cells_beyond, column_extremes, stored_cells


class LabelledLevels:
    """The levels, settings and blanks that the labelled rows have."""

    def __init__(self, inputs: Table, points: Rows) -> None:
        self.has_blanks = _blanks(inputs).any(axis=0)
        low, high = column_extremes(points.smooth, 0)
        is_low, is_high = (_are(points.smooth, ends) for ends in (low, high))
        n_low, n_high = (np.asarray(part.sum(axis=0)).ravel() for part in (is_low, is_high))
        is_dense = not sparse.issparse(points.smooth)
        # With three values or more, the surrogate can follow a column's trend.
        self.columns = np.flatnonzero(
            (low == high) | (n_low + n_high == len(points)) | ~np.bool_(is_dense)
        )
        self.low = low[self.columns]
        self.high = high[self.columns]
        self.has_level = sparse.csr_matrix(is_high[:, self.columns])

    def novelty(self, groups: Positions) -> float:
        """Return the share of labelled rows with a level that only their group has.

        Leaving out groups allows for so many.
        """
        members = sparse.csr_matrix((np.ones(len(groups)), (groups, np.arange(len(groups)))))
        n_groups = np.asarray(((members @ self.has_level) > 0).sum(axis=0)).ravel()
        return float(np.mean(self.has_level @ (n_groups == 1) > 0))

    def variance(self, groups: Positions) -> float:
        """Return what such a row's standardised label may have beyond that allowance.

        A new level is taken to move a label as far as all else does.
        """
        return max(1 - 2 * self.novelty(groups), 0.0)

    def lacks(self, inputs: Table, points: Rows) -> Mask:
        """Mark the rows that have something else."""
        margin = (self.high - self.low) / 2 + 1e-6
        beyond = cells_beyond(points.smooth[:, self.columns], self.low - margin, self.high + margin)
        is_new = np.asarray(beyond.sum(axis=1)).ravel() > 0
        return np.asarray(is_new | _blanks(inputs)[:, ~self.has_blanks].any(axis=1))


def _are(points: Matrix, levels: Matrix) -> Matrix:
    marks = points.copy()
    values, columns = stored_cells(marks)
    values[...] = abs(values - levels[columns]) <= 1e-6
    return marks


def _blanks(inputs: Table) -> Mask:
    if sparse.issparse(inputs):
        return np.asarray(np.isnan(inputs @ np.ones((inputs.shape[1], 1))))
    if is_numeric(inputs):
        return np.isnan(to_floats(inputs)).reshape(inputs.shape[0], math.prod(inputs.shape[1:]))
    return np.asarray(to_pandas(inputs).isna())
