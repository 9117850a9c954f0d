"""A growing batch, and all that limits its next pick: repeats, money, contexts and quotas."""

import copy
from typing import NamedTuple

import numpy as np

from emcm_plugin._typing import Floats, Mask, Positions
from emcm_plugin.batch.costs import fits, relative_prices
from emcm_plugin.batch.hot_spot import HOT_SHARE
from emcm_plugin.batch.problem import Problem
from emcm_plugin.tables.row_keys import are_among

# A candidate is picked only when none of an earlier tier is left.
NEW, LABELLED, FAILED, COPY, BARRED = range(5)

# The most of an order's money that goes outside the context: in a first design, and later.
# The rest confirms the best guesses in it, and is all that is left if the cheap rows are useless.
_FIRST_OUTSIDE = 0.35
_MOST_OUTSIDE = 0.5
# Noisy rows get at least this fraction of their share of the pool's picks, since they may have a
# pattern that no label shows yet.
_NOISY_QUOTA = 1 / 3
# Each level of discount has a quota, or the least noisy rows would take all those picks.
_NOISE_LEVELS = (1e-3, 1e-2, 1e-1)


class Quota(NamedTuple):
    """Some candidates, and the least number of picks that they get, whatever their gains."""

    members: Mask
    n_picks: int


class Batch:
    """Picks among a problem's candidates.

    Attributes
    ----------
    picks, gains : list
        The candidates so far, and the logs of their expected gains.
    log_chances, log_prices : array
        For each candidate.
    quotas : list of Quota
        Those of a hot spot and of noisy rows, if they are due any picks.
    """

    def __init__(self, problem: Problem, noise_discounts: Floats) -> None:
        pool = problem.query.pool
        candidates = problem.candidates
        self.n = problem.n
        self.picks: list[int] = []
        self.gains: list[float] = []
        feasibility, propensity = problem.chances
        self.log_chances = np.log(feasibility[candidates] * propensity[candidates])

        self.budget = problem.conditions.budget
        self.spent = 0.0
        self.costs: Floats = np.ones(len(candidates))
        if pool.costs is not None:
            self.costs = pool.costs[problem.shortlist.positions]
        self.log_prices = np.log(relative_prices(self.costs))

        self.keys = problem.rows.keys[candidates]
        self.tiers = _tiers(problem)
        # Where a batch may fall short, money is better kept than spent on repeats.
        self.may_fall_short = self.budget is not None or pool.groups is not None
        self.last_tier = COPY
        if self.may_fall_short:
            self.last_tier = NEW if (self.tiers == NEW).any() else FAILED

        self.in_context = problem.in_context
        self.spent_outside = 0.0
        # With no labels, nothing shows yet that the cheap rows are of any use.
        self.most_outside = _MOST_OUTSIDE if len(problem.labelled) > 1 else _FIRST_OUTSIDE

        # No label says what to expect of far rows, so they get at most their share, or one pick.
        self.is_far = problem.is_far[candidates]
        self.far_picks_left = max(1, round(self.n * problem.shares[problem.is_far].sum()))
        quotas = [_hot_spot_quota(problem)]
        quotas += [_noisy_quota(problem, noise_discounts < level) for level in _NOISE_LEVELS]
        self.quotas = [quota for quota in quotas if quota.n_picks]

    def eligible(self, among: Positions) -> Mask:
        """Mark those of some candidates that may be picked next."""
        tiers = self.tiers[among]
        is_open = (tiers <= self.last_tier) & fits(self.spent + self.costs[among], self.budget)
        is_open &= tiers == tiers.min(initial=BARRED, where=is_open)

        is_inside = self.in_context[among]
        if not is_inside.all() and (is_open & is_inside).any():
            costs = self.costs[among] * (1 - self.most_outside)
            is_within_share = self.spent_outside + costs <= self.most_outside * self.spent
            is_open &= is_inside | (is_within_share & bool(self.picks))

        is_far = self.is_far[among]
        if self.far_picks_left <= 0 and not is_far.all():
            if self.may_fall_short or (is_open & ~is_far).any():
                is_open &= ~is_far

        for members, n_picks in self.quotas:
            n_due = n_picks * (len(self.picks) + 1) // self.n  # spread evenly over the batch
            if members[self.picks].sum() < n_due and (is_open & members[among]).any():
                is_open &= members[among]
        return is_open

    def add(self, candidate: int, log_gain: float) -> None:
        """Pick a candidate."""
        copies = np.flatnonzero(self.keys == self.keys[candidate])
        self.tiers[copies] = np.maximum(self.tiers[copies], COPY)
        self.tiers[candidate] = BARRED
        self.spent += self.costs[candidate]
        if not self.in_context[candidate]:
            self.spent_outside += self.costs[candidate]
        self.far_picks_left -= int(self.is_far[candidate])
        self.picks.append(candidate)
        self.gains.append(log_gain + self.log_chances[candidate])

    def trial(self) -> "Batch":
        """Return a copy that may be added to."""
        trial = copy.copy(self)
        trial.picks = self.picks.copy()
        trial.gains = self.gains.copy()
        trial.tiers = self.tiers.copy()
        return trial


def _tiers(problem: Problem) -> Positions:
    keys = problem.rows.keys
    own = keys[problem.candidates]
    is_barred = are_among(own, keys[problem.pending])
    may_order = problem.query.pool.may_order
    if may_order is not None:
        is_barred |= ~may_order[problem.shortlist.positions]
    kinds = {
        BARRED: is_barred,
        FAILED: are_among(own, problem.failed),
        LABELLED: are_among(own, keys[problem.finished]),
    }
    return np.select(list(kinds.values()), list(kinds), NEW)


def _hot_spot_quota(problem: Problem) -> Quota:
    """Return the candidates in any hot spot, and the picks that bring it towards its share."""
    if problem.hot_spot is None:
        return Quota(np.zeros(len(problem.candidates), dtype=bool), 0)
    is_hot = problem.hot_spot.holds(problem.rows.smooth) & ~problem.is_far
    known = np.append(problem.labelled, problem.pending)
    n_behind = round(HOT_SHARE * (len(known) + problem.n)) - is_hot[known].sum()
    most = max(1, round(HOT_SHARE * problem.n))
    return Quota(is_hot[problem.candidates], int(np.clip(n_behind, 0, most)))


def _noisy_quota(problem: Problem, is_noisy: Mask) -> Quota:
    """Return the noisy candidates, and the picks that keep them from being starved."""
    n_picks = _NOISY_QUOTA * problem.n * problem.shares[problem.candidates][is_noisy].sum()
    # Rounded at random, or a loop of small batches would never give them one.
    return Quota(is_noisy, int(n_picks + np.random.default_rng(problem.query.tie_seed).random()))
