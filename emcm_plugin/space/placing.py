"""Place a sheet's rows in a space: whether they lie in it, and where a model should see them."""

import numpy as np
import pandas as pd

from emcm_plugin.aliases import Mask
from emcm_plugin.space.distributions import Distributed
from emcm_plugin.space.mixtures import Mixture
from emcm_plugin.space.search_space import SearchSpace, region_of


def contains(space: SearchSpace, rows: pd.DataFrame) -> Mask:
    """Mark the rows that the space allows, to within the rounding of a saved sheet."""
    region = region_of(space)
    columns = zip(region.axes.values(), region.read(rows).T, strict=True)
    cells = np.column_stack([axis.matched(column) for axis, column in columns])
    for places, factor in region.factors():
        if isinstance(factor, Mixture):
            cells[~factor.holds(cells[:, places])] = np.nan
    return region.allows(cells)


def has_distributions(space: SearchSpace) -> bool:
    """Tell whether `coordinates` changes any column."""
    return any(isinstance(axis, Distributed) for axis in region_of(space).axes.values())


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
