"""The part that each row plays in choosing a batch."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from emcm_plugin.aliases import Positions

Mask: TypeAlias = NDArray[np.bool_]


@dataclass(frozen=True)
class Roles:
    """Positions in one table of rows.

    Attributes
    ----------
    labelled : array of int
        Rows that have a label.
    candidates : array of int
        Rows that may get one, in random order.
    """

    labelled: Positions
    candidates: Positions
