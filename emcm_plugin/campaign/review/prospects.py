"""What the open rows, or the rest of a space, may still bring."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from emcm_plugin._typing import Floats, Positions, Table
from emcm_plugin.campaign.campaign import joined
from emcm_plugin.campaign.predictions import Predictor
from emcm_plugin.campaign.review.regret import regret
from emcm_plugin.campaign.sheet.orders import with_columns, with_new_rows
from emcm_plugin.tables.distances import squared_distances

N_PROMISING = 5
_APART = 0.06  # in widths of the columns: settings of a space that are closer count as one
_RANKED = 4096  # a round bound on the rows among which the promising ones are sought


class Prospects(NamedTuple):
    """What unmeasured rows may still bring.

    Attributes
    ----------
    promising : table or None
    first : Series or None
        The inputs of the most promising row. Its name is its position in the sheet, or beyond.
    mean_chance : float
        Over the open rows, or the space.
    """

    promising: Table | None = None
    first: pd.Series | None = None
    regret: tuple[float, float, float] | None = None
    mean_chance: float = np.nan


def prospects(
    predictor: Predictor, numbers: dict[str, Floats], settings: pd.DataFrame | None, usage: Table
) -> Prospects:
    """Return those of the open rows, which have these `numbers`, or of a space's settings."""
    campaign, sheet = predictor.campaign, predictor.campaign.sheet
    if settings is None:
        rows = campaign.inside(sheet.table_of("open"))
        numbers = {name: values[rows.index] for name, values in numbers.items()}
    else:
        rows, numbers = settings, predictor.columns(settings)
    chance = numbers["chance"]
    room = regret(predictor, joined(rows, campaign.inside(sheet.table_of("pending"))))
    if not len(rows) or np.isnan(chance).any():
        return Prospects(regret=room)
    ranked = np.argsort(-chance, kind="stable")[:_RANKED]
    top = ranked[_apart(predictor, rows.iloc[ranked], 0 if settings is None else _APART)]
    promising = with_columns(
        *with_new_rows(campaign.table, rows.iloc[top]), {n: v[top] for n, v in numbers.items()}
    )
    if settings is not None and room is None:  # those settings crowd around the best ones
        chance = predictor.columns(usage)["chance"]
    return Prospects(
        promising, rows.iloc[top[:1]].astype(object).iloc[0], room, float(chance.mean())
    )


def _apart(predictor: Predictor, rows: pd.DataFrame, gap: float) -> Positions:
    """Return the first few rows that are other experiments than those before, and this far off."""
    read, is_left, found = predictor.encoded(rows), np.ones(len(rows), dtype=bool), list[int]()
    points = read.points.joined
    while is_left.any() and len(found) < N_PROMISING:
        found.append(first := int(is_left.argmax()))
        is_left &= read.keys != read.keys[first]
        is_left &= squared_distances(points, points[[first]])[:, 0] >= gap**2
    return np.array(found)
