"""Place a sheet's rows in a space: whether they lie in it, and where a model should see them."""

import numpy as np
import pandas as pd

from emcm_plugin.aliases import Mask
from emcm_plugin.space.distributions import Distributed
from emcm_plugin.space.mixtures import Mixture
from emcm_plugin.space.region import Region


def contains(region: Region, rows: pd.DataFrame) -> Mask:
    """Mark the rows that the space allows, to within the rounding of a saved sheet."""
    cells = region.matched(rows)
    for places, factor in region.factors():
        if isinstance(factor, Mixture):
            cells[~factor.holds(cells[:, places])] = np.nan
    return region.allows(cells)


def has_distributions(region: Region) -> bool:
    """Tell whether `coordinates` changes any column."""
    return any(isinstance(axis, Distributed) for axis in region.axes.values())


def coordinates(region: Region, rows: pd.DataFrame) -> pd.DataFrame:
    """Return `rows` with each distribution's column as its quantiles, and the rest unchanged.

    Values outside a distribution's support go on below 0 and above 1, so that they still teach.
    """
    placed = rows.copy()
    for name, axis in region.axes.items():
        if isinstance(axis, Distributed) and name in rows:
            placed[name] = axis.coordinates(axis.read(rows[name]))
    return placed
