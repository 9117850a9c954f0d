"""Place labelled and unlabelled rows in one space, and find those far from every label."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from emcm_plugin.aliases import Matrix, Positions, Table
from emcm_plugin.campaign.reference import MAX_LENGTHS
from emcm_plugin.query.inputs import Query
from emcm_plugin.selection.distances import nearest, squared_distances
from emcm_plugin.tables.containers import is_numeric, to_pandas
from emcm_plugin.tables.coordinates import Encoder
from emcm_plugin.tables.scaling import Scaler, column_extremes, stored_cells
from emcm_plugin.tables.stacking import side_by_side, stack_rows

# Round numbers, with which rows drawn like the labels were not called far on the design tables.
FAR_SHARE = 0.2  # of the rows, before they count as lying elsewhere
_FAR_GAP = 1.5  # times the 95th percentile of the gaps between labelled rows
_FAR_MARGIN = 0.25  # the least that is far, in widths of a column's labelled bulk


class Points(NamedTuple):
    """Rows without their units. Extreme cells are moved in, and narrow points are dense."""

    labelled: Matrix
    asked: Matrix

    @classmethod
    def of(cls, both: Table, n_labelled: int) -> "Points":
        """Scale by the labelled rows, which come first, so that far rows stay far."""
        raw = Encoder(both)(both)
        own = Scaler(raw[:n_labelled])
        parts = [own(raw).clipped]
        unseen = raw[:, np.setdiff1d(np.arange(raw.shape[1]), own.varies)]
        if unseen.shape[1] and len((other := Scaler(unseen)).varies):
            parts.append(other(unseen).clipped)
        points = side_by_side(parts)
        if sparse.issparse(points) and points.shape[1] <= MAX_LENGTHS:
            points = points.toarray()
        return cls(points[:n_labelled], points[n_labelled:])

    def nearest_labelled(self) -> Positions:
        """Return the labelled row that is nearest to each asked one."""
        return nearest([self.asked], [self.labelled])[0]

    def far(self, some: Positions, groups: Positions) -> NDArray[np.bool_]:
        """Mark the asked rows that lie far from every label, judging gaps by `some` labels."""
        among = self.labelled[some]
        gaps = squared_distances(among, among)
        gaps[groups[some, None] == groups[some]] = np.inf
        usual = np.quantile(gaps.min(axis=1), 0.95, method="higher")
        limit = max(_FAR_GAP**2 * usual, _FAR_MARGIN**2)
        is_far: NDArray[np.bool_] = nearest([self.asked], [self.labelled])[1] > limit
        # Among many columns, a shift in one hardly adds to a distance.
        low, high = column_extremes(self.labelled, 0)
        beyond = self.asked.copy()
        values, columns = stored_cells(beyond)
        values[...] = (values < low[columns] - _FAR_MARGIN) | (values > high[columns] + _FAR_MARGIN)
        is_shifted = np.asarray(beyond.mean(axis=0)).ravel() >= FAR_SHARE
        return is_far | (beyond @ is_shifted.astype(float) > 0)


def place(query: Query, rows: Table) -> tuple[Points, Points]:
    """Return the rows as the final estimator sees them, and as the reference process should.

    A pipeline's steps may have learnt from the labels, which would leak into the process's
    held-out residuals. So it gets the raw columns, unless only the steps can read them.
    """
    both = stack_rows([query.X, rows])
    n_labelled = both.shape[0] - rows.shape[0]
    seen = Points.of(query.features(both), n_labelled)
    is_raw = query.is_fitted and query.models[0].steps and not _has_free_text(both)
    return seen, Points.of(both, n_labelled) if is_raw else seen


def _has_free_text(rows: Table) -> bool:
    if is_numeric(rows):
        return False
    texts = to_pandas(rows).select_dtypes(exclude=["number", "bool", "datetime", "timedelta"])
    return any(pd.unique(cells.map(str)).size > len(texts) / 2 for _, cells in texts.items())
