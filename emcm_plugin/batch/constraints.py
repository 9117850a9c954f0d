"""All that limits a batch's next pick: repeats, money, contexts, quotas and penalties."""

import copy
from typing import NamedTuple

import numpy as np
from scipy import sparse

from emcm_plugin._typing import Floats, Mask, Matrix, Positions
from emcm_plugin.batch.acquisition.base import Gains
from emcm_plugin.batch.outliers import HOT_SHARE
from emcm_plugin.batch.problem import Candidates, Problem
from emcm_plugin.surrogate.rows import Rows
from emcm_plugin.tables.candidate_pool import fits, relative_prices
from emcm_plugin.tables.distances import Centres, squared_norms
from emcm_plugin.tables.encoder import cells_at, is_two_valued
from emcm_plugin.tables.row_keys import are_among
from emcm_plugin.tables.stacking import stack_points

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

_MOST_LEVELS = 16  # a column with more values is continuous, and the kernel spreads it
_NEAR = 0.03  # in widths of a column's bulk
_NEAR_LOSS = 0.9  # the share of its gain that a near copy loses
_REACH = 4  # times `_NEAR`: farther off, the loss is under a millionth
_PROJECTED_COLUMNS = 4
_ROWS_AT_ONCE = 64


class Quota(NamedTuple):
    """Some candidates, and the least number of picks that they get, whatever their gains."""

    members: Mask
    n_picks: int


class Batch:
    """A growing batch of picks among some candidates.

    Attributes
    ----------
    picks, gains : list
        The candidates so far, and the logs of their expected gains.
    log_chances, log_prices : array
        For each candidate.
    quotas : list of Quota
        Those of a hot spot and of noisy rows, if they are due any picks.
    """

    def __init__(self, problem: Problem, candidates: Candidates, noise_discounts: Floats) -> None:
        pool = candidates.pool
        self.n = pool.most_affordable(problem.budget, problem.n_instances)
        self.picks: list[int] = []
        self.gains: list[float] = []
        self.is_picked = np.zeros(len(candidates.rows), dtype=bool)
        self.log_chances = candidates.log_chances

        self.budget = problem.budget
        self.spent = 0.0
        self.costs: Floats = np.ones(len(candidates.rows))
        if pool.costs is not None:
            self.costs = pool.costs[candidates.positions]
        self.log_prices = np.log(relative_prices(self.costs))

        self.keys = candidates.rows.keys
        self.tiers = _tiers(problem, candidates)
        # Where a batch may fall short, money is better kept than spent on repeats.
        self.may_fall_short = self.budget is not None or pool.groups is not None
        self.last_tier = COPY
        if self.may_fall_short:
            self.last_tier = NEW if (self.tiers == NEW).any() else FAILED

        self.in_context = candidates.rows.in_context
        self.spent_outside = 0.0
        # With no labels, nothing shows yet that the cheap rows are of any use.
        self.most_outside = _MOST_OUTSIDE if len(problem.labelled) > 1 else _FIRST_OUTSIDE

        # No label says what to expect of far rows, so they get at most their share, or one pick.
        self.is_far = candidates.rows.is_far
        self.far_picks_left = max(1, round(self.n * candidates.far_share))
        quotas = [_hot_spot_quota(problem, candidates, self.n)]
        for level in _NOISE_LEVELS:
            quotas.append(_noisy_quota(problem, candidates, self.n, noise_discounts < level))
        self.quotas = [quota for quota in quotas if quota.n_picks]

    def eligible(self, among: Positions) -> Mask:
        """Mark those of some candidates that may be picked next."""
        tiers = self.tiers[among]
        if self.budget is not None:
            tiers[~fits(self.spent + self.costs[among], self.budget)] = BARRED
        is_open = tiers == tiers.min(initial=self.last_tier)

        if not self.in_context.all() and (is_open & self.in_context[among]).any():
            costs = self.costs[among] * (1 - self.most_outside)
            is_within_share = self.spent_outside + costs <= self.most_outside * self.spent
            is_open &= self.in_context[among] | (is_within_share & bool(self.picks))

        if self.far_picks_left <= 0 and not (is_far := self.is_far[among]).all():
            if self.may_fall_short or (is_open & ~is_far).any():
                is_open &= ~is_far
        for members, n_picks in self.quotas:
            n_due = n_picks * (len(self.picks) + 1) // self.n  # spread evenly over the batch
            is_behind = np.count_nonzero(members & self.is_picked) < n_due
            if is_behind and (is_open & members[among]).any():
                is_open &= members[among]
        return np.asarray(is_open)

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
        self.is_picked[candidate] = True
        self.gains.append(log_gain + self.log_chances[candidate])

    def trial(self) -> "Batch":
        """Return a copy that may be added to."""
        trial = copy.copy(self)
        trial.picks = self.picks.copy()
        trial.gains = self.gains.copy()
        trial.is_picked = self.is_picked.copy()
        trial.tiers = self.tiers.copy()
        return trial


def _tiers(problem: Problem, candidates: Candidates) -> Positions:
    keys = candidates.rows.keys
    is_barred = are_among(keys, problem.pending.keys)
    if candidates.pool.may_order is not None:
        is_barred |= ~candidates.pool.may_order[candidates.positions]
    kinds = {
        BARRED: is_barred,
        FAILED: are_among(keys, problem.failed.keys),
        LABELLED: are_among(keys, problem.finished.keys),
    }
    return np.select(list(kinds.values()), list(kinds), NEW).astype(np.int8)


def _hot_spot_quota(problem: Problem, candidates: Candidates, n: int) -> Quota:
    """Return the candidates in any hot spot, and the picks that bring it towards its share."""
    rows = candidates.rows
    hot_spot = problem.hot_spot
    if hot_spot is None:
        return Quota(np.zeros(len(rows), dtype=bool), 0)
    known = stack_points([problem.labelled.smooth, problem.pending.smooth])
    n_behind = round(HOT_SHARE * (known.shape[0] + n)) - hot_spot.holds(known).sum()
    most = max(1, round(HOT_SHARE * n))
    return Quota(hot_spot.holds(rows.smooth) & ~rows.is_far, int(np.clip(n_behind, 0, most)))


def _noisy_quota(problem: Problem, candidates: Candidates, n: int, is_noisy: Mask) -> Quota:
    """Return the noisy candidates, and the picks that keep them from being starved."""
    n_picks = _NOISY_QUOTA * n * candidates.shares[is_noisy].sum()
    # Rounded at random, or a loop of small batches would never give them one.
    return Quota(is_noisy, int(n_picks + np.random.default_rng(problem.query.tie_seed).random()))


class NearCopies:
    """A penalty on the near copies of picks and pending rows, whose labels are all but repeats."""

    def __init__(self, points: Matrix, pending: Matrix) -> None:
        self.points = points
        # A projection only shortens distances, so it rules out most rows at little cost.
        normals = np.random.default_rng(0).normal(size=(points.shape[1], _PROJECTED_COLUMNS))
        self.axes = np.linalg.qr(normals)[0]
        self.projected = Centres(points @ self.axes)
        self.log_factors: Floats = np.zeros(points.shape[0])
        for start in range(0, pending.shape[0], _ROWS_AT_ONCE):
            self._discount(pending[start : start + _ROWS_AT_ONCE])

    def logs(self) -> Floats:
        """Return what is added to the log of each gain."""
        return self.log_factors

    def add(self, candidate: int) -> None:
        """Take it that this candidate will be labelled."""
        self._discount(self.points[candidate : candidate + 1])

    def among(self, candidates: Positions) -> Gains:
        """Return an independent copy for some of the candidates."""
        part = copy.copy(self)
        part.points = self.points[candidates]
        part.projected = Centres(self.projected.points[candidates])
        part.log_factors = self.log_factors[candidates]
        return part

    def _discount(self, picks: Matrix) -> None:
        bounds = self.projected.squared_distances(picks @ self.axes)
        pick, near = np.divmod(np.flatnonzero(bounds < (_REACH * _NEAR) ** 2), bounds.shape[1])
        squares = squared_norms(self.points[near] - picks[pick])
        logs = np.log1p(-_NEAR_LOSS * np.exp(-squares / _NEAR**2))
        np.add.at(self.log_factors, near, logs * (squares < (_REACH * _NEAR) ** 2))


class Imbalance:
    """A penalty of one in the log gain, for each row too many at one of a candidate's levels."""

    def __init__(self, rows: Rows, known: Matrix, population: Rows) -> None:
        self.levels, taken, everyone = _levels([rows.smooth, known, population.smooth])
        self.shares = population.mass @ everyone
        counts = np.asarray(taken.sum(axis=0)).ravel()
        self.surplus = counts + 0.5 - (known.shape[0] + 1) * self.shares

    def logs(self) -> Floats:
        """Return what is added to the log of each gain."""
        excess = self.levels @ self.surplus
        return np.asarray(excess.min() - excess)

    def add(self, candidate: int) -> None:
        """Take it that this candidate will be labelled."""
        own = np.asarray(self.levels[[candidate]].sum(axis=0)).ravel()
        self.surplus = self.surplus + own - self.shares

    def among(self, candidates: Positions) -> Gains:
        """Return an independent copy for some of the candidates."""
        part = copy.copy(self)
        part.levels = self.levels[candidates]
        return part


def _levels(parts: list[Matrix]) -> list[Matrix]:
    """Return each part with a 0/1 column for every level of the factors that the last one has."""
    if sparse.issparse(parts[0]):  # wide, and so one-hot already where it has factors
        factors = np.flatnonzero(is_two_valued(parts[-1]))
        return [sparse.csr_matrix(part[:, factors] != 0, dtype=float) for part in parts]
    columns = []
    values = []
    for column, cells in enumerate(np.sort(parts[-1], axis=0).T):
        found = cells[np.append(True, np.diff(cells) > 1e-6)]
        if len(found) <= min(_MOST_LEVELS, len(cells) / 2):
            # One of two levels says it all, and a text factor's other levels have their columns.
            levels = found[1:] if len(found) == 2 else found
            columns += [column] * len(levels)
            values += list(levels)
    return [cells_at(part[:, columns], np.array(values)) for part in parts]
