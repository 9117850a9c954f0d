"""Find the levels that a rule next to never lets through, as in "no catalyst, so no loading"."""

import numpy as np

from emcm_plugin._typing import Floats, Mask
from emcm_plugin.space.axis import Categories, Levels
from emcm_plugin.space.feasible_region import Region
from emcm_plugin.space.walking import FEW_VALUES

_MOST_LEVELS = 256
_RARE = 0.02  # of an even share
_TRIAL_SIZES = 256, 1024, 8192
_LEAST_EXPECTED = 16  # rows at a level, for its absence to be no accident


class ListedLevels:
    """The levels of a region's listed columns, side by side.

    Attributes
    ----------
    places, values, sizes : array of shape (n_levels,)
        Each level's column, its cell, and how many levels that column has.
    is_named : array of bool
        Whether the user wrote it out, rather than a range that holds it.
    """

    def __init__(self, region: Region) -> None:
        self.region = region
        found = []
        for place, axis in enumerate(region.axes.values()):
            is_named = isinstance(axis, Categories | Levels)
            if 1 < axis.size <= (_MOST_LEVELS if is_named else FEW_VALUES):
                values = axis.at(np.arange(int(axis.size)))
                found += [(place, value, axis.size, is_named) for value in values]
        places, self.values, self.sizes, named = np.reshape(found, (-1, 4)).T
        self.places = places.astype(np.intp)
        self.is_named = named.astype(bool)

    def held_by(self, cells: Floats) -> Mask:
        """Tell, by row and level, whether the row has the level."""
        return np.asarray(cells[:, self.places] == self.values)

    def are_rare(self) -> Mask:
        """Mark the levels that the rule leaves a tiny part of their share."""
        is_rare = np.ones(len(self.places), dtype=bool)
        rng = np.random.default_rng(0)
        for n in _TRIAL_SIZES if len(is_rare) else ():
            cells = self.region.quantile(rng.random((n, len(self.region.axes))))
            is_allowed = self.region.allows(cells)
            held = self.held_by(cells)
            # What is expected allows for a mixture, whose parts' levels are not equally likely.
            expected = held.sum(axis=0) * is_allowed.mean()
            is_rare = held[is_allowed].sum(axis=0) <= _RARE * expected
            if not is_rare.any():
                break
            if n == _TRIAL_SIZES[-1]:
                is_rare &= expected >= _LEAST_EXPECTED
        return is_rare

    def describe(self, is_marked: Mask) -> str:
        """Name the first few of the marked levels."""
        axes = list(self.region.axes.items())
        marked = np.flatnonzero(is_marked)[:10]
        return ", ".join(
            f"{axes[place][0]} = {axes[place][1].write(np.array([value])).tolist()[0]!r}"
            for place, value in zip(self.places[marked], self.values[marked], strict=True)
        )
