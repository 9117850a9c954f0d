"""A growing batch, and all that limits its next pick: repeats, money and quotas."""

import copy
from typing import NamedTuple

import numpy as np

from emcm_plugin._typing import Mask, Positions
from emcm_plugin.batch.costs import fits, relative_prices
from emcm_plugin.batch.hot_spot import SHARE, HotSpot
from emcm_plugin.batch.problem import Problem
from emcm_plugin.tables.row_keys import are_among

# A candidate is picked only when none of an earlier tier is left.
NEW, LONE_OUTLIER, LABELLED, FAILED, COPY, BARRED = range(6)
# The most of an order's money that goes outside the context: in a first design, and later.
# The rest confirms the best guesses in it, and is all that is left if the cheap rows are useless.
_FIRST_OUTSIDE = 0.35
_MOST_OUTSIDE = 0.5


class Quota(NamedTuple):
    """Some candidates, and the least and the most picks that go to them."""

    members: Mask
    least: int
    most: int


class Batch:
    """Picks among a problem's candidates.

    Attributes
    ----------
    picks, gains : list
        The candidates so far, and the logs of their expected gains.
    log_chances, log_prices : array
        For each candidate.
    """

    def __init__(self, problem: Problem, hot_spot: HotSpot | None) -> None:
        conditions = problem.conditions
        pool = problem.query.pool
        at = problem.candidates
        self.n = problem.n
        self.budget = conditions.budget
        self.spent = 0.0
        self.keys = problem.rows.keys[at]
        self.tiers = _tiers(problem)
        self.quotas = _quotas(problem, hot_spot)
        costs = pool.costs
        self.costs = np.ones(len(at)) if costs is None else costs[problem.shortlist.positions]
        self.log_prices = np.log(relative_prices(self.costs))
        feasibility, propensity = problem.chances
        self.log_chances = np.log(feasibility[at] * propensity[at])
        # Where a batch may fall short, money is better kept than spent on repeats.
        self.may_fall_short = conditions.budget is not None or pool.groups is not None
        self.last_tier = COPY
        if self.may_fall_short:
            self.last_tier = NEW if (self.tiers == NEW).any() else FAILED
        self.in_context = problem.in_context
        self.spent_outside = 0.0
        # With no labels, nothing shows yet that the cheap rows are of any use.
        self.most_outside = _MOST_OUTSIDE if len(problem.labelled) > 1 else _FIRST_OUTSIDE
        self.picks: list[int] = []
        self.gains: list[float] = []

    def eligible(self, among: Positions) -> Mask:
        """Mark those of some candidates that may be picked next."""
        tiers = self.tiers[among]
        is_open = (tiers <= self.last_tier) & fits(self.spent + self.costs[among], self.budget)
        is_open &= tiers == tiers.min(initial=BARRED, where=is_open)
        if not (inside := self.in_context[among]).all() and (is_open & inside).any():
            costs = self.costs[among] * (1 - self.most_outside)
            is_within = self.spent_outside + costs <= self.most_outside * self.spent
            is_open &= inside | (is_within & bool(self.picks))
        for members, least, most in self.quotas:
            served = members[self.picks].sum()
            is_member = members[among]
            if served >= most and (self.may_fall_short or (is_open & ~is_member).any()):
                is_open &= ~is_member | is_member.all()
            elif served < least * (len(self.picks) + 1) // self.n and (is_open & is_member).any():
                is_open &= is_member
        return is_open

    def add(self, candidate: int, log_gain: float) -> None:
        """Pick a candidate."""
        copies = np.flatnonzero(self.keys == self.keys[candidate])
        self.tiers[copies] = np.maximum(self.tiers[copies], COPY)
        self.tiers[candidate] = BARRED
        self.spent += self.costs[candidate]
        self.spent_outside += 0 if self.in_context[candidate] else self.costs[candidate]
        self.picks.append(candidate)
        self.gains.append(log_gain + self.log_chances[candidate])

    def trial(self) -> "Batch":
        """Return a copy that may be added to."""
        trial = copy.copy(self)
        trial.picks = [*self.picks]
        trial.gains = [*self.gains]
        trial.tiers = self.tiers.copy()
        return trial


def _tiers(problem: Problem) -> Positions:
    keys = problem.rows.keys
    at = problem.candidates
    allowed = problem.query.pool.may_order
    is_barred = False if allowed is None else ~allowed[problem.shortlist.positions]
    kinds = {
        BARRED: are_among(keys[at], keys[problem.pending]) | is_barred,
        FAILED: are_among(keys[at], problem.failed),
        LABELLED: are_among(keys[at], keys[problem.finished]),
        LONE_OUTLIER: problem.outliers.is_lone[at] & (not problem.conditions.is_search),
    }
    return np.select(list(kinds.values()), list(kinds), NEW)


def _quotas(problem: Problem, hot_spot: HotSpot | None) -> list[Quota]:
    """Give their share to rows whose gains cannot be trusted, and so would get none or all."""
    n = problem.n
    at = problem.candidates
    outliers = problem.outliers
    known = np.append(problem.labelled, problem.pending)

    def owed(members: Mask, share: float) -> int:
        behind = int(share * (len(known) + n) + 0.5) - members[known].sum()
        return int(np.clip(behind, 0, max(1, int(share * n + 0.5))))

    quotas = []
    is_far = outliers.is_outlier
    if problem.conditions.is_search:  # the best row may well be an outlier
        quotas.append(Quota(is_far[at], 0, max(1, round(n * problem.shares[is_far].sum()))))
    else:
        is_far = is_far & ~outliers.is_lone
        quotas.append(Quota(is_far[at], *[owed(is_far, problem.shares[is_far].sum())] * 2))
    if hot_spot is not None:
        is_hot = hot_spot.holds(problem.rows.points.smooth) & ~is_far
        quotas.append(Quota(is_hot[at], owed(is_hot, SHARE), n))
    return [quota for quota in quotas if quota.members.any()]
