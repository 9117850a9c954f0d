"""The one loop: each pick has the most `P(success) * gain / cost`, given the earlier ones."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from scipy import special
from scipy.special import logsumexp

from emcm_plugin._typing import Advance, Floats, Positions
from emcm_plugin.batch.acquisition.base import Acquisition, Gains
from emcm_plugin.batch.constraints import NEW, Batch, Imbalance, NearCopies
from emcm_plugin.batch.problem import Candidates, Problem
from emcm_plugin.strategies.query import no_progress
from emcm_plugin.tables.ranking import non_increasing
from emcm_plugin.tables.sentinels import warn_of_sentinels
from emcm_plugin.tables.stacking import stack_points

# Larger batches go in stages, so that time grows in step with them.
_STAGE = 1024
_LOCAL_STAGE = 16_384
_EXCHANGES = 5  # enough for a handful of clusters
# Groups that are filled on trial: in all, and at least for each one that is chosen.
_TRIALS = 64
_LEAST_TRIALS = 4


class Choice(NamedTuple):
    """A batch, best first.

    Attributes
    ----------
    picks : array of int
        Positions among the candidates.
    scores, shares : array
        Each one's gain for the money, and its share of the gain.
    """

    picks: Positions
    scores: Floats
    shares: Floats


class Scoring(NamedTuple):
    """Some candidates, and the terms that add up to the logs of their gains.

    Attributes
    ----------
    terms, exploring : list of Gains
        Those of the acquisition function, and any that rank the `explore` share of the picks.
    """

    candidates: Positions
    terms: list[Gains]
    exploring: list[Gains]
    explore: float = 0.0

    def logs(self) -> Floats:
        """Return the log of each gain."""
        return np.asarray(sum(term.logs() for term in self.terms))

    def add(self, position: int) -> None:
        """Take it that the candidate at this position will be labelled."""
        for term in (*self.terms, *self.exploring):
            term.add(position)

    def among(self, some: Positions) -> "Scoring":
        """Return an independent copy for some positions in `candidates`."""
        terms = [term.among(some) for term in self.terms]
        exploring = [term.among(some) for term in self.exploring]
        return Scoring(self.candidates[some], terms, exploring, self.explore)


# Scores some candidates, given a batch's picks so far.
Score: TypeAlias = Callable[[Batch, Positions], Scoring]


def select(acquisition: Acquisition, problem: Problem, candidates: Candidates) -> Choice:
    """Pick the batch, and say if it is not what was asked for."""
    batch = fill_batch(acquisition, problem, candidates)
    _check_size(problem, batch)
    warn_of_sentinels(candidates.sentinels)
    picks = np.array(batch.picks)
    gains = np.array(batch.gains)
    if acquisition.exploring or batch.quotas:  # such picks would cap the scores of all after them
        order = np.argsort(batch.log_prices[picks] - gains, kind="stable")
        picks = picks[order]
        gains = gains[order]
    scores = non_increasing(np.exp(gains - batch.log_prices[picks]))
    return Choice(picks, scores, special.softmax(gains))


def fill_batch(acquisition: Acquisition, problem: Problem, candidates: Candidates) -> Batch:
    """Return a batch that is as full as the candidates allow."""
    score = partial(_score, acquisition, problem, candidates)
    empty = Batch(problem, candidates, acquisition.noise_discounts(candidates.rows))
    batch = empty.trial()
    among: Positions = np.arange(len(candidates.rows))
    groups = candidates.pool.groups
    if groups is not None and problem.n_groups < batch.n:
        scoring = score(batch, among)
        among = _best_groups(batch, scoring, groups[candidates.positions], problem.n_groups)

    size = _LOCAL_STAGE if acquisition.is_local else _STAGE
    with problem.query.progress_bar("Picking", batch.n, "row") as advance:
        while (start := len(batch.picks)) < batch.n and (eligible := batch.eligible(among)).any():
            stage = among
            if batch.n > size:
                stage = np.roll(among[eligible], -start)[: 2 * size]
            extend(batch, score(batch, stage), min(batch.n, start + size), advance)
    # Under a budget, the first picks have also decided what was left for the rest.
    if acquisition.is_balanced and not batch.may_fall_short:
        return _exchanged(empty, batch, score, among)
    return batch


def extend(batch: Batch, scoring: Scoring, n: int, advance: Advance = no_progress) -> None:
    """Pick among the scored candidates until the batch has `n`, or none is eligible."""
    among = scoring.candidates
    worth = (batch.log_chances - batch.log_prices)[among]
    while (size := len(batch.picks)) < n and (eligible := batch.eligible(among)).any():
        ranks = logs = scoring.logs()
        if int(scoring.explore * (size + 1) + 0.499) > int(scoring.explore * size + 0.499):
            ranks = np.asarray(sum(term.logs() for term in scoring.exploring))
        ranks = np.where(eligible, ranks + worth, -np.inf)
        # Ties, to within rounding, go to the first. The candidates are in random order.
        pick = int(np.argmax(eligible & (ranks >= ranks.max() - 1e-7)))
        batch.add(int(among[pick]), float(logs[pick]))
        scoring.add(pick)
        advance(1)


def _score(
    acquisition: Acquisition,
    problem: Problem,
    candidates: Candidates,
    batch: Batch,
    among: Positions,
) -> Scoring:
    """Return the gains of some candidates, given the pending rows and the batch so far."""
    rows = candidates.rows[among]
    pending = problem.pending.followed_by(candidates.rows[np.array(batch.picks, dtype=np.intp)])

    def terms(criterion: Acquisition) -> list[Gains]:
        found = [criterion.start(rows, pending, candidates.population)]
        if criterion.is_balanced:
            known = stack_points([problem.labelled.smooth, pending.smooth])
            found.append(Imbalance(rows, known, candidates.population))
        return [*found, NearCopies(rows.coordinates, pending.coordinates)]

    if problem.goal is None or acquisition.exploring is None:
        return Scoring(among, terms(acquisition), [])
    return Scoring(among, terms(acquisition), terms(acquisition.exploring), problem.goal.explore)


def _exchanged(empty: Batch, batch: Batch, score: Score, among: Positions) -> Batch:
    """Make the first picks again, each given all the others, as in Fedorov's exchange.

    The first picks of a design are compromises between clusters that later ones go on to serve.
    """
    picks = [*batch.picks]
    if len(picks) > _STAGE:
        return batch
    for slot in range(min(len(picks), _EXCHANGES)):
        others = empty.trial()
        for pick in picks[:slot] + picks[slot + 1 :]:
            others.add(pick, 0.0)
        extend(others, score(others, among), len(picks))
        if len(others.picks) == len(picks):
            picks[slot] = others.picks[-1]
    final = empty.trial()
    scoring = score(final, np.array(picks))
    for position, pick in enumerate(picks):
        final.add(pick, float(scoring.logs()[position]))
        scoring.add(position)
    return final


def _best_groups(batch: Batch, scoring: Scoring, groups: Positions, n_groups: int) -> Positions:
    """Return the candidates in the best groups, each chosen given those before it.

    `groups` has a code for each candidate, all of which `scoring` covers. It is used up.
    """
    batch = batch.trial()
    budget = batch.budget
    is_chosen = np.zeros(len(groups), dtype=bool)
    # A budget already limits what a group can buy. Without one, gains count for the money.
    log_prices = batch.log_prices if budget is None else np.zeros(len(groups))
    for n_left in range(n_groups, 0, -1):
        size = math.ceil((batch.n - len(batch.picks)) / n_left)
        if budget is not None:  # an even part of the money, or enough for some row
            cheapest = batch.costs.min(where=~is_chosen & (batch.tiers == NEW), initial=budget)
            batch.budget = min(budget, batch.spent + max((budget - batch.spent) / n_left, cheapest))
        is_open = ~is_chosen & (batch.tiers <= batch.last_tier)
        if not (size and is_open.any()):
            break
        worth = scoring.logs() + batch.log_chances - log_prices
        bounds = log_totals(worth[is_open], groups[is_open], size)
        best = None
        best_total = -np.inf
        for group, bound in bounds.nlargest(max(_LEAST_TRIALS, _TRIALS // n_groups)).items():
            if bound <= best_total:  # picks only discount each other
                break
            trial = batch.trial()
            start = len(batch.picks)
            extend(trial, scoring.among(np.flatnonzero(groups == group)), start + size)
            prices = log_prices[trial.picks[start:]]
            if len(prices) and (total := logsumexp(trial.gains[start:] - prices)) > best_total:
                best = trial
                best_total = total + 1e-7
        if best is None:
            break
        for pick in best.picks[len(batch.picks) :]:
            scoring.add(pick)
        batch = best
        is_chosen |= groups == groups[best.picks[-1]]
    return np.flatnonzero(is_chosen)


def log_totals(logs: Floats, groups: Positions, size: int) -> pd.Series:
    """Return, for each group, the log of the sum of its `size` highest gains."""
    order = np.argsort(-logs, kind="stable")
    best = pd.Series(logs[order], index=groups[order]).groupby(level=0, sort=False).head(size)
    highest = best.groupby(level=0, sort=False).first()
    shares = np.exp(best - highest[best.index].to_numpy())
    return highest + np.log(shares.groupby(level=0, sort=False).sum())


def _check_size(problem: Problem, batch: Batch) -> None:
    """Refuse a batch that is empty or, with no reason, short."""
    size = len(batch.picks)
    if problem.budget is not None and not size:
        raise ValueError(
            f"budget is {problem.budget:g}, which buys nothing new: the rows that it covers are "
            "labelled, in X_pending or X_failed, or far outside the rest. Raise it."
        )
    if size < (1 if batch.may_fall_short else batch.n):
        where = ", and in the context" if problem.context else ""
        raise ValueError(
            f"n_instances is {batch.n}, but only {size} of the pool's rows are not in "
            f"X_pending{where}. Ask for fewer."
        )
