"""Make up rows that show whether a loop reads cells as the library does."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from emcm_plugin._typing import Table
from emcm_plugin.extractors.trees import Forest
from emcm_plugin.tables.containers import is_frame, to_floats

# Round numbers, not tuned. A shallow tree has far fewer leaves than there are rows.
_ROWS, _MARKED_SHARE = 512, 0.2


def trial_rows(forests: Sequence[Forest], features: Table) -> Table:
    """Return `features` and copies of them, with thresholds and missing markers in every column.

    A pool's first rows seldom hold these, yet they are where libraries differ.
    """
    real, rng = to_floats(features), np.random.default_rng(0)
    rows = real[np.arange(_ROWS) % len(real)]
    reading = forests[0].reading
    markers = [0.0, *([np.nan] if reading.takes_nan else [])]
    if reading.missing is not None and np.isfinite(reading.missing):  # no loop takes infinity
        markers.append(reading.missing)
    trees = [tree for forest in forests for tree in forest.trees]
    is_split = np.concatenate([tree.left for tree in trees]) >= 0
    columns = np.concatenate([tree.feature for tree in trees])[is_split]
    thresholds = np.concatenate([tree.threshold for tree in trees])[is_split]
    is_usable = np.abs(thresholds) < np.finfo(np.float32).max
    for column in np.unique(columns):
        cuts = thresholds[is_usable & (columns == column)]
        above = np.nextafter(cuts.astype(np.float32), np.float32(np.inf))
        cells = rng.choice(np.concatenate([cuts, above, real[:, column]]), _ROWS)
        is_marked = rng.random(_ROWS) < _MARKED_SHARE
        rows[:, column] = np.where(is_marked, rng.choice(markers, _ROWS), cells)
    rows = np.vstack([real, rows])
    return pd.DataFrame(rows, columns=features.columns) if is_frame(features) else rows
