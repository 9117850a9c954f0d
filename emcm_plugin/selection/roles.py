"""The part that each row plays in choosing a batch."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from emcm_plugin.aliases import Floats, Positions

Mask: TypeAlias = NDArray[np.bool_]


@dataclass(frozen=True)
class Roles:
    """Positions in one table of rows, and how much each row's error counts.

    Attributes
    ----------
    labelled, pending, candidates : array of int
        Rows that have a label, that will get one, and that may get one.
    mass : array
        For each row, the share that it stands for of all the rows whose error counts.
    own_mass : array
        The part of that which is the row itself and its copies, not rows left out of a sample.
    """

    labelled: Positions
    pending: Positions
    candidates: Positions
    mass: Floats
    own_mass: Floats

    @property
    def known(self) -> Positions:
        """The rows that have a label or will get one."""
        return np.concatenate([self.labelled, self.pending])

    @property
    def is_typical(self) -> Mask:
        """Marks the candidates whose own error counts."""
        return self.mass[self.candidates] > 0
