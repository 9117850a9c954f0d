"""Refuse numbers such as -999 and 1e10, which programs write when they have no value."""

import numpy as np
import pandas as pd

from emcm_plugin._typing import Floats
from emcm_plugin.campaign.sheet.cells import Column
from emcm_plugin.campaign.sheet.columns import Columns
from emcm_plugin.models.model import Model, missing_codes
from emcm_plugin.tables.sentinels import find_sentinels, is_nines

# Round numbers, not tuned.
_LEAST_VARIED = 8  # distinct results, before a -1 among them is suspect
_MOST_CODES = 3
# How many times larger than the other results a code is: a power of ten, and any other.
_ROUND_GAP = 1e3
_ANY_GAP = 1e6


def check_failure_codes(column: Column, labels: Floats, declared: tuple[float, float]) -> None:
    """Refuse results that lie far from the others, on a side that `target_range` leaves open."""
    known = labels[np.isfinite(labels)]
    if not len(known):
        return
    low, high = declared
    is_unbounded = np.where(labels < np.median(known), np.isinf(low), np.isinf(high))
    column.refuse(
        np.isin(labels, _failure_codes(known)) & is_unbounded,
        "That is far from the other results. If it is a code for a failed run, clear the cell and "
        "write failed in a column that you name in status=. If it means more or less than can be "
        "measured, write that limit, as in >100. If it is a real result, pass a target_range "
        "that has an end beyond it.",
    )


def _failure_codes(labels: Floats) -> list[float]:
    codes = [sentinel.value for sentinel in find_sentinels(labels[:, None])]
    values, counts = np.unique(labels, return_counts=True)
    if len(values) > _LEAST_VARIED and values[0] == -1 and values[1] >= 0 and counts[0] > 1:
        codes.append(-1.0)

    sizes = np.unique(abs(values[values != 0]))
    with np.errstate(over="ignore"):
        gaps = sizes[1:] / sizes[:-1]
    sizes = sizes[1:]
    is_round = np.log10(sizes) % 1 == 0
    is_far = (gaps > np.where(is_round, _ROUND_GAP, _ANY_GAP)) & (sizes > _ROUND_GAP)
    # Only the largest few can be codes: results may well span many decades.
    is_far[: max(len(gaps) - _MOST_CODES, 1)] = False
    if is_far.any():
        codes.extend(values[abs(values) >= sizes[is_far][0]])
    return codes


def check_missing_codes(columns: Columns, X: pd.DataFrame, model: Model) -> None:
    """Refuse an input such as -999 that lies far from the others, unless the model expects it."""
    for sentinel in find_sentinels(X, None, missing_codes([model])):
        value = np.array([sentinel.value])
        axis = columns.hints.axes.get(sentinel.column)
        is_setting = axis is not None and not np.isnan(axis.matched(value)).any()
        if is_nines(value).all() and not is_setting:
            columns.read(sentinel.column, X.index.to_numpy()).refuse(
                np.isin(np.arange(len(X)), sentinel.rows),
                "That looks like a code for a missing value. Clear the cell, or give the code to "
                "your model's imputer as missing_values=. If it is a real value, give the column "
                "another unit or origin.",
            )
