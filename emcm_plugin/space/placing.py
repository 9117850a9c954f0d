"""Place a sheet's rows in a space: whether they lie in it, and where a model should see them."""

import pandas as pd

from emcm_plugin.space.distributions import Distributed
from emcm_plugin.space.search_space import SearchSpace, region_of


def coordinates(space: SearchSpace, rows: pd.DataFrame) -> pd.DataFrame:
    """Return `rows` with each distribution's column as its quantiles, and the rest unchanged.

    Values outside a distribution's support go on below 0 and above 1, so that they still teach.
    """
    region = region_of(space)
    placed = rows.copy()
    for name, axis in region.axes.items():
        if isinstance(axis, Distributed) and name in rows:
            placed[name] = axis.coordinates(axis.read(rows[name]))
    return placed
