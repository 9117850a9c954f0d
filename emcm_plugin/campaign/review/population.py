"""The rows over which a review takes its error, fraction and importances."""

from typing import NamedTuple

import pandas as pd

from emcm_plugin._typing import Table
from emcm_plugin.campaign.campaign import joined
from emcm_plugin.campaign.predictor import Predictor
from emcm_plugin.evaluation.interval import ESTIMATED_ROWS
from emcm_plugin.tables.pools import MemoryPool, Pool, open_pool
from emcm_plugin.tables.ranking import sample_of

OPEN_ROWS = "the open rows"


class ReviewedRows(NamedTuple):
    """`X_target`, or else the space, or else the sheet's own rows.

    Attributes
    ----------
    name : str
        What the summary calls them.
    listed : Pool or None
        All that a fraction counts, unless they are the space's.
    sample, varied : DataFrame
        Some on which the error counts, and some among which the inputs vary.
    is_in_sheet : bool
        Whether their index holds positions in the sheet.
    """

    name: str
    listed: Pool | None
    sample: pd.DataFrame
    varied: pd.DataFrame
    is_in_sheet: bool = False


def reviewed_rows(predictor: Predictor, X_target: Table | None) -> ReviewedRows:
    """Return the rows that the arguments ask about."""
    campaign = predictor.campaign
    sheet = campaign.sheet
    if X_target is not None:
        pool = open_pool(sheet.read_alike(X_target, "X_target"))
        if not pool.n_rows:
            raise ValueError("X_target is empty. Give it at least one row, or leave it out.")
        rows = pool.take(sample_of(pool.n_rows, ESTIMATED_ROWS))
        rows = predictor.query.schema.conform(rows, "X_target")
        return ReviewedRows("X_target", pool, rows, rows)
    if campaign.space is not None:
        rows = predictor.space_sample
        return ReviewedRows("the space", None, _measurable(predictor, rows), rows)

    all_rows = campaign.inside(sheet.X)
    open_rows = campaign.inside(sheet.table_of("open"))
    rows = joined(open_rows, campaign.inside(sheet.table_of("pending")))
    if not len(rows):
        rows = all_rows
    sample = _measurable(predictor, rows.iloc[sample_of(len(rows), ESTIMATED_ROWS)])
    return ReviewedRows(OPEN_ROWS, MemoryPool(open_rows), sample, all_rows, is_in_sheet=True)


def _measurable(predictor: Predictor, rows: pd.DataFrame) -> pd.DataFrame:
    """Return the rows that are likely to give a label, and so an error, or else all."""
    reachable = predictor.reachable(rows)
    return reachable if len(reachable) else rows
