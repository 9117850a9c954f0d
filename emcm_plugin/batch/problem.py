"""All that one batch is chosen from, with each row named by its role."""

import numpy as np

from emcm_plugin.aliases import Floats, Positions
from emcm_plugin.batch.conditions import Conditions
from emcm_plugin.batch.odds import Odds
from emcm_plugin.batch.shortlist import Shortlist
from emcm_plugin.batch.space import Space
from emcm_plugin.query.inputs import Query
from emcm_plugin.selection.roles import Roles
from emcm_plugin.tables.stacking import stack_rows

_FEW_ROWS, _FEW_SHARE = 10, 0.02  # the larger is how many extreme rows count as a few
_POOL_SHARE = 0.02
_CHANCE_POWER = 2


class Problem:
    """The labelled, pending, candidate and target rows, in one table.

    Attributes
    ----------
    rows, features : table
        The rows, and what a fitted pipeline's last step sees of them.
    inputs : Unitless
        The rows as points of `space`.
    roles : Roles
    chances : array
        For each row, how far its label can be counted on.
    """

    def __init__(self, query: Query, conditions: Conditions) -> None:
        self.query, self.conditions = query, conditions
        self.shortlist = Shortlist(query, conditions)
        self._stack()
        self.space = Space(self.features)
        self.inputs = self.space(self.features)
        self.success = self._learn_success()
        self._weigh()

    def _stack(self) -> None:
        parts = [
            self.query.X,
            self.conditions.pending,
            self.shortlist.rows,
            self.conditions.targets,
        ]
        ends = np.cumsum([0 if part is None else part.shape[0] for part in parts])
        self.labelled, self.pending, self.candidates, self.targets = np.split(
            np.arange(ends[-1]), ends[:-1]
        )
        self.rows = stack_rows([part for part in parts if part is not None])
        self.features = self.query.features(self.rows)

    def _learn_success(self) -> Odds | None:
        if self.conditions.failed is None:
            return None
        failures = self.space(self.query.features(self.conditions.failed)).clipped
        # With no successes yet, failures still show where they are commoner than in the pool.
        others = (
            self.labelled if len(self.labelled) > 1 else self.candidates[: 4 * failures.shape[0]]
        )
        return Odds(self.inputs.clipped[others], failures, self.query.rng)

    def _weigh(self) -> None:
        excess = self.inputs.excess
        few = max(_FEW_ROWS, int(_FEW_SHARE * len(excess)))
        self.is_extreme = excess > 0
        self.is_extreme[np.argsort(-excess, kind="stable")[few:]] = False
        self.is_extreme[self.targets] = False
        self.chances: Floats = np.ones(len(excess))
        if self.success is not None:
            self.chances = self.success(self.inputs.clipped) ** _CHANCE_POWER
        counts, copies = np.ones((2, len(excess)))
        counts[self.candidates], copies[self.candidates] = (
            self.shortlist.counts,
            self.shortlist.copies,
        )
        worth = np.where(self.is_extreme, 0, self.chances)
        if len(self.targets):
            worth[self.targets] = 0
            worth *= _POOL_SHARE * len(self.targets) / ((worth @ counts) or 1)
            worth[self.targets] = 1
        total = (worth @ counts) or 1
        self.roles = Roles(
            self.labelled,
            self.pending,
            self.candidates,
            worth * counts / total,
            worth * copies / total,
        )

    @property
    def tiers(self) -> Positions:
        """The order in which kinds of candidate are used up. Pending ones are never picked."""
        shortlist = self.shortlist
        tiers = np.select(
            [
                shortlist.is_pending,
                shortlist.has_failed,
                shortlist.is_labelled,
                self.is_extreme[self.candidates],
            ],
            [-1, 3, 2, 1],
        )
        # Money is better kept than spent on such rows, unless the pool has no others.
        if self.conditions.budget is not None and (tiers == 0).any():
            tiers[tiers > 0] = -1
        return tiers

    @property
    def costs(self) -> Floats | None:
        """What each candidate costs."""
        costs = self.conditions.costs
        return None if costs is None else costs[self.shortlist.positions]
