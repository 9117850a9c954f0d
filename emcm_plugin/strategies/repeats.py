"""Put copies of labelled rows last, for strategies whose scores alone may not."""

from functools import partial

import numpy as np

from emcm_plugin._typing import Picks, Positions, Table
from emcm_plugin._warnings import warn
from emcm_plugin.strategies.query import Query
from emcm_plugin.tables.pools import Scan
from emcm_plugin.tables.row_keys import RowSet


def labelled_last(query: Query, picks: Picks) -> Picks:
    """Swap labelled picks for unlabelled rows drawn at random.

    This suits a strategy that picks a labelled row only when it has nothing to choose by.
    """
    positions, scores = picks
    labelled_set = query.labelled_set()
    if labelled_set is None:
        return picks
    is_repeat = labelled_set.contains(query.pool.take(positions))
    if not is_repeat.any():
        return picks
    n_rows = query.pool.n_rows
    labelled = query.pool.scan(Scan(partial(_positions_in, labelled_set), np.concatenate))
    if len(labelled) == n_rows:
        warn_all_labelled()
    # Enough that, with every labelled and picked row among them, the swaps are still covered.
    n_drawn = min(n_rows, len(labelled) + len(positions))
    drawn = query.rng.choice(n_rows, n_drawn, replace=False)
    fresh = drawn[~np.isin(drawn, np.append(labelled, positions))]
    ordered = np.concatenate([positions[~is_repeat], fresh, positions[is_repeat]])
    return ordered[: len(positions)], scores


def _positions_in(rows: RowSet, block: Table, offset: int) -> Positions:
    return offset + np.flatnonzero(rows.contains(block))


def warn_all_labelled() -> None:
    """Warn that the pool holds nothing new."""
    warn(
        "Every row of the pool is already labelled, so the picks repeat labelled rows. "
        "Pass a pool that has unlabelled rows."
    )
