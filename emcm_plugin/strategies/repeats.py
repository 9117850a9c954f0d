"""Put copies of labelled rows last, for strategies whose scores alone may not."""

from dataclasses import dataclass

import numpy as np

from emcm_plugin._typing import Picks, Positions, Table
from emcm_plugin.models.used_columns import input_columns
from emcm_plugin.query.diagnostics import warn_all_labelled
from emcm_plugin.query.inputs import Query
from emcm_plugin.tables.pools import Scan
from emcm_plugin.tables.row_keys import RowSet


def labelled_set(query: Query) -> RowSet | None:
    """Return the labelled rows, to be looked up by the columns that the model reads."""
    if query.X is None:
        return None
    return RowSet(
        query.X, input_columns(query.models[0] if len(query.models) == 1 else None, query.X)
    )


def labelled_last(query: Query, picks: Picks) -> Picks:
    """Swap labelled picks for unlabelled rows drawn at random.

    This suits a strategy that picks a labelled row only when it has nothing to choose by.
    """
    positions, scores = picks
    known = labelled_set(query)
    if known is None:
        return picks
    is_repeat = known.contains(query.pool.take(positions))
    if not is_repeat.any():
        return picks
    n_rows = query.pool.n_rows
    labelled = query.pool.scan(Scan(_FindLabelled(known), np.concatenate))
    if len(labelled) == n_rows:
        warn_all_labelled()
    drawn = query.rng.choice(n_rows, min(n_rows, len(labelled) + len(positions)), replace=False)
    fresh = drawn[~np.isin(drawn, np.append(labelled, positions))]
    ordered = np.concatenate([positions[~is_repeat], fresh, positions[is_repeat]])
    return ordered[: len(positions)], scores


@dataclass
class _FindLabelled:
    known: RowSet

    def __call__(self, block: Table, offset: int) -> Positions:
        return offset + np.flatnonzero(self.known.contains(block))
