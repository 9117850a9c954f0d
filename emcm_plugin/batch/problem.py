"""All that one batch is chosen from, with each row named by its role."""

from functools import cached_property

import numpy as np

from emcm_plugin.aliases import Floats, Positions, Table
from emcm_plugin.batch.conditions import Conditions
from emcm_plugin.batch.far_rows import sort_far_rows, unexpected_codes
from emcm_plugin.batch.hot_spot import find_hot_spot
from emcm_plugin.batch.limits import check_size
from emcm_plugin.batch.odds import Odds
from emcm_plugin.batch.shortlist import Shortlist
from emcm_plugin.batch.space import Space, featurisers
from emcm_plugin.models.learners import transformed
from emcm_plugin.query.inputs import Query
from emcm_plugin.selection.roles import Roles
from emcm_plugin.tables.stacking import stack_rows

_CHANCE_POWER = 2  # on the conditions benchmark 3 was no better
_MOSTLY_CODED = 0.75  # not tuned: where this share of rows holds a code, they are the data
_LEAST_STAND_INS = 16  # not tuned


class Problem:
    """The labelled, pending, candidate and target rows, in one table.

    Attributes
    ----------
    rows, features : table
        The rows, and what a pipeline's steps make of them.
    labelled, pending, candidates, targets : array of int
        Positions in `rows`.
    inputs : Unitless
        The rows as points of `space`.
    roles : Roles
        Far rows that no label speaks for have no mass in it.
    shares : array
        Each row's mass, had those rows been given theirs.
    chances : array
        For each row, how far its label can be counted on to come, and to bear on the targets.
    """

    def __init__(self, query: Query, conditions: Conditions, n_members: int = 0) -> None:
        self.query, self.conditions = query, conditions
        self.shortlist = Shortlist(query, conditions)
        self._stack()
        self.featurisers = featurisers(query, self.rows)
        self.features = self.featurise(self.rows)
        check_size(self.features, n_members * (0 if query.y is None else query.y[0].size))
        self.space = Space(self.features, ~self.is_coded)
        self.inputs = self.space(self.features)
        self.success = self._learn_success()
        self.likeness = self._learn_likeness()
        self.hot_spot = None
        if query.y is not None and not len(self.targets):
            points = self.inputs.clipped
            self.hot_spot = find_hot_spot(points[self.labelled], query.y, points[self.candidates])
        self._weigh()

    def restack(self) -> None:
        """Take in the rows that the shortlist has gained. The space stays as it was."""
        self._stack()
        self.features = self.featurise(self.rows)
        self.inputs = self.space(self.features)
        vars(self).pop("seen", None)
        self._weigh()

    def featurise(self, rows: Table) -> Table:
        """Pass rows through the pipeline's steps."""
        with self.query.naming_rows():
            return transformed(self.featurisers, rows)

    @cached_property
    def seen(self) -> Table:
        """The rows exactly as the fitted final estimator sees them."""
        return self.query.models[0].features(self.rows)

    @property
    def tiers(self) -> Positions:
        """The order in which kinds of candidate are used up. Pending ones are never picked."""
        shortlist, is_stray = self.shortlist, self.far.is_stray[self.candidates]
        kinds = [shortlist.is_pending, shortlist.has_failed, shortlist.is_labelled, is_stray]
        tiers = np.select(kinds, [-1, 3, 2, 1])
        # Money is better kept than spent on such rows, unless the pool has no others.
        if self.conditions.budget is not None and (tiers == 0).any():
            tiers[tiers > 0] = -1
        return tiers

    @property
    def costs(self) -> Floats | None:
        """What each candidate costs."""
        costs = self.conditions.costs
        return None if costs is None else costs[self.shortlist.positions]

    def _stack(self) -> None:
        conditions = self.conditions
        parts = [self.query.X, conditions.pending, self.shortlist.rows, conditions.targets]
        ends = np.cumsum([0 if part is None else part.shape[0] for part in parts])
        self.labelled, self.pending, self.candidates, self.targets = np.split(
            np.arange(ends[-1]), ends[:-1]
        )
        self.rows = stack_rows([part for part in parts if part is not None])
        check_size(self.rows, 0)
        self.codes = unexpected_codes(self.rows, self.query.models)
        self.is_coded = np.zeros(ends[-1], dtype=bool)
        for code in self.codes:
            self.is_coded[code.rows] = True
        self.is_coded &= self.is_coded.mean() < _MOSTLY_CODED

    def _learn_success(self) -> Odds | None:
        if self.conditions.failed is None:
            return None
        failures = self.space(self.featurise(self.conditions.failed)).clipped
        # With no successes yet, failures still show where they are commoner than in the pool.
        stand_ins = self.candidates[: max(failures.shape[0], _LEAST_STAND_INS)]
        others = self.labelled if len(self.labelled) > 1 else stand_ins
        return Odds(self.inputs.clipped[others], failures, self.query.rng)

    def _learn_likeness(self) -> Odds | None:
        if not len(self.targets):
            return None
        points = self.inputs.clipped
        return Odds(points[self.targets], points[self.candidates], self.query.rng)

    def _weigh(self) -> None:
        n_rows = self.rows.shape[0]
        self.far = sort_far_rows(self.inputs, self.is_coded, np.append(self.labelled, self.targets))
        self.chances: Floats = np.ones(n_rows)
        if self.success is not None:
            self.chances = self.success(self.inputs.clipped) ** _CHANCE_POWER
        counts, copies = np.ones((2, n_rows))
        counts[self.candidates] = self.shortlist.counts
        copies[self.candidates] = self.shortlist.copies
        worth = self.chances.copy()
        if self.likeness is not None:
            # A few targets leave gaps, so the rows that are like them get as much weight again.
            likeness = self.likeness(self.inputs.clipped)
            self.chances = self.chances * likeness
            worth *= likeness**2
            worth[self.targets] = 0
            worth *= len(self.targets) / (worth @ counts)
            worth[self.targets] = 1
        self.shares = worth * counts / (worth @ counts)
        worth[self.far.is_stray | self.far.is_rationed] = 0
        worth /= (worth @ counts) or 1
        self.roles = Roles(
            self.labelled, self.pending, self.candidates, worth * counts, worth * copies
        )
