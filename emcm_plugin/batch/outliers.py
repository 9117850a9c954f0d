"""Rows that lie far from all others, and small regions whose labels are wildly unlike the rest."""

from typing import NamedTuple

import numpy as np

from emcm_plugin._typing import Floats, Mask, Matrix, Positions
from emcm_plugin.surrogate.rows import Rows
from emcm_plugin.tables.containers import to_dense
from emcm_plugin.tables.encoder import cells_beyond, column_extremes

# Round numbers, not tuned.
HOT_SHARE = 0.1  # of the labels, which a hot spot is brought up to
_WILD = 8  # median absolute deviations from the median label
_MOST_LABELS = 32  # that a box is drawn around
_FALSE_ALARMS = 0.1  # the chance that some column gathers them by accident
_TARGET_MARGIN = 0.1  # of a column's bulk
_SMALL = 0.002  # of the rows; a larger region shows in the gains


def is_past_fences(rows: Rows, evidence: Rows, has_target: bool) -> Mask:
    """Mark the rows that lie past a fence which no labelled or target row lies past.

    The encoder has moved such cells in, so a far row's distance is capped already.
    """
    is_far = np.zeros(len(rows), dtype=bool)
    for side in (-1, 1):
        is_unexplored = (side * evidence.overshoot > 0).getnnz(axis=0) == 0
        is_far |= (side * rows.overshoot > 0) @ is_unexplored
    if has_target:  # those rows say where the model is wanted, so the fences close in
        low, high = column_extremes(evidence.smooth, 0)
        is_past = cells_beyond(rows.smooth, low - _TARGET_MARGIN, high + _TARGET_MARGIN)
        is_far |= np.asarray(is_past.sum(axis=1)).ravel() > 0
    return is_far


class HotSpot(NamedTuple):
    """A box in a few columns. A surrogate would blur it, and a sample would miss it."""

    columns: Positions
    low: Floats
    high: Floats

    def holds(self, points: Matrix) -> Mask:
        """Mark the points inside."""
        cells = to_dense(points[:, self.columns])
        return np.asarray(((cells >= self.low) & (cells <= self.high)).all(axis=1))


def find_hot_spot(labelled: Matrix, labels: Floats, reference: Matrix) -> HotSpot | None:
    """Return the box least likely to hold the wildest labels by chance, if it is small."""
    wildness = np.zeros(len(labels))
    for column in labels.reshape(len(labels), -1).T:
        measured = np.flatnonzero(~np.isnan(column))
        deviations = (
            abs(column[measured] - np.median(column[measured])) if len(measured) else column[:0]
        )
        if deviations.any() and (typical := np.median(deviations)):
            wildness[measured] = np.maximum(wildness[measured], deviations / typical)
    wildest = np.argsort(-wildness, kind="stable")[: min((wildness > _WILD).sum(), _MOST_LABELS)]
    if len(wildest) < 2:
        return None
    # Zero is the commonest value of a sparse column, so a small box leaves it out.
    points = to_dense(labelled[wildest])
    columns = np.flatnonzero(points[:2].all(axis=0))
    points = points[:, columns]
    cells = to_dense(reference[:, columns])
    best = None
    best_chance = 1.0
    for count in range(2, len(wildest) + 1):
        low = points[:count].min(axis=0)
        high = points[:count].max(axis=0)
        shares = (((cells >= low) & (cells <= high)).sum(axis=0) + 1) / (len(cells) + 1)
        chances = count * shares ** (count - 1)
        tight = np.flatnonzero(chances < _FALSE_ALARMS / reference.shape[1])
        # Most of what a range of so few points falls short by, since picks favour the edges.
        margin = 0.75 * (high - low) / (count - 1)
        box = HotSpot(columns[tight], (low - margin)[tight], (high + margin)[tight])
        if chances[tight].prod() < best_chance and box.holds(reference).mean() < _SMALL:
            best = box
            best_chance = chances[tight].prod()
    return best
