"""All that one batch is chosen from, with each row named by its role."""

from functools import cached_property

import numpy as np

from emcm_plugin.aliases import Floats
from emcm_plugin.batch.shortlist import Shortlist
from emcm_plugin.query.inputs import Query
from emcm_plugin.selection.roles import Mask, Roles
from emcm_plugin.tables.coordinates import Encoder
from emcm_plugin.tables.scaling import Scaler, Unitless
from emcm_plugin.tables.stacking import stack_rows

_FEW_ROWS, _FEW_SHARE = 10, 0.02  # the larger is how many extreme rows count as a few


class Problem:
    """The labelled rows and the candidates, in one table.

    Attributes
    ----------
    rows : table
    roles : Roles
    counts : array
        How many rows of the data each row stands for.
    """

    def __init__(self, query: Query, shortlist: Shortlist) -> None:
        self.query, self.shortlist = query, shortlist
        self.rows = shortlist.rows if query.X is None else stack_rows([query.X, shortlist.rows])
        self.roles = Roles(*np.split(np.arange(self.rows.shape[0]), [-len(shortlist.positions)]))
        self.counts = np.ones(self.rows.shape[0])
        self.counts[self.roles.candidates] = shortlist.counts

    @cached_property
    def inputs(self) -> Unitless:
        """The rows as points that do not depend on the columns' units."""
        features = self.query.features(self.rows)
        points = Encoder(features)(features)
        return Scaler(points)(points)

    @cached_property
    def is_extreme(self) -> Mask:
        """Marks a few rows that lie far outside the rest."""
        excess = self.inputs.excess
        few = max(_FEW_ROWS, int(_FEW_SHARE * len(excess)))
        return np.isin(np.arange(len(excess)), np.argsort(-excess, kind="stable")[:few]) & (
            excess > 0
        )

    @cached_property
    def mass(self) -> Floats:
        """Each row's share of the data, which is zero for the extreme ones."""
        mass = np.where(self.is_extreme, 0, self.counts)
        return mass / mass.sum()
