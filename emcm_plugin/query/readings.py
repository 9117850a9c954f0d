"""What a sheet says of its labels, beyond their values."""

from typing import NamedTuple

from emcm_plugin._typing import Floats, Sides


class Readings(NamedTuple):
    """Each is None where nothing is known.

    Attributes
    ----------
    censored : array like the labels
        -1 where the truth is below the label, +1 where it is above, or else 0.
    ranges : list of (low, high)
        What each target can be.
    scatter : array of shape (n_targets,)
        The variance that a single measurement has, beyond that of the labels.
    """

    censored: Sides | None = None
    ranges: list[tuple[float, float]] | None = None
    scatter: Floats | None = None
