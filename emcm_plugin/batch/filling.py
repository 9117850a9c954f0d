"""Run the greedy loop on a problem, and turn its picks into positions in the pool."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from emcm_plugin.aliases import Floats, Positions
from emcm_plugin.batch import hot_spot
from emcm_plugin.batch.criteria import Recipe, spread_recipe
from emcm_plugin.batch.far_rows import warn_of_codes
from emcm_plugin.batch.problem import Problem
from emcm_plugin.query.diagnostics import warn_all_labelled
from emcm_plugin.selection.greedy import Batch, Criterion, descending
from emcm_plugin.selection.rationing import Rationed
from emcm_plugin.selection.roles import Mask

_STAGE = 2048  # not tuned: larger batches go in stages, so that time grows in step with them
_REVISITED_PICKS = 5  # not tuned: enough for a handful of clusters


class Choice(NamedTuple):
    """A batch, best first, with each pick's gain for the money and its plain expected gain."""

    positions: Positions
    scores: Floats
    gains: Floats


def fill(problem: Problem, recipe: Recipe, *, revisit: bool = False) -> Choice:
    """Pick the batch. With `revisit`, make its first picks again, given the rest."""
    n, budget = problem.conditions.n, problem.conditions.budget
    chances = problem.chances[problem.candidates]
    batch = Batch(problem.tiers, chances, problem.costs, np.inf if budget is None else budget)
    while (start := len(batch.picks)) < n and batch.eligible.any():
        among = np.flatnonzero(batch.is_open)
        if n > _STAGE:
            among = np.roll(np.flatnonzero(batch.eligible), -start)[: 2 * _STAGE]
        size = min(n - start, _STAGE)
        batch.fill(_criterion(problem, recipe, batch, among, size), start + size, among)
        if len(batch.picks) == start:
            break
    # The first picks were compromises between clusters. Under a budget they also set the rest.
    is_rationed, size = problem.far.is_rationed[problem.candidates], len(batch.picks)
    for slot in range(min(size, _REVISITED_PICKS) if revisit and n <= _STAGE else 0):
        if budget is None and not is_rationed[batch.picks[slot]]:
            with batch.replacing(slot):
                among = np.flatnonzero(batch.is_open & ~is_rationed)
                batch.fill(_criterion(problem, recipe, batch, among, 1), size, among)
    return _choice(problem, batch)


def _criterion(
    problem: Problem, recipe: Recipe, batch: Batch, among: Positions, n: int
) -> Criterion:
    """Build the criterion for `n` more picks among some candidates."""
    pending = np.append(problem.pending, problem.candidates[batch.picks])
    roles = replace(problem.roles, pending=pending, candidates=problem.candidates[among])
    criterion, is_far = recipe(roles), problem.far.is_rationed
    if len(group := np.flatnonzero(is_far[roles.candidates])):
        shares = problem.shares * is_far
        far = replace(roles, candidates=roles.candidates[group], mass=shares, own_mass=shares)
        quota = _quota(shares.sum(), is_far[roles.known], n)
        criterion = Rationed(criterion, group, quota, n, spread_recipe(problem)(far))
    if problem.hot_spot is not None:
        is_hot = problem.hot_spot.holds(problem.inputs.clipped) & ~is_far
        if len(group := np.flatnonzero(is_hot[roles.candidates] & batch.eligible[among])):
            quota = min(_quota(hot_spot.SHARE, is_hot[roles.known], n), len(group))
            criterion = Rationed(criterion, group, quota, n)
    return criterion


def _quota(share: float, is_served: Mask, n: int) -> int:
    """Return how many of `n` picks bring a group towards its share of the known rows."""
    owed = int(share * (len(is_served) + n) + 0.5) - is_served.sum()
    return int(np.clip(owed, 0, max(1, int(share * n + 0.5))))


def _choice(problem: Problem, batch: Batch) -> Choice:
    """Return the batch, topped up with copies if it must be full and distinct rows ran out."""
    shortlist, conditions = problem.shortlist, problem.conditions
    positions = shortlist.positions[batch.picks]
    if conditions.budget is None:
        is_spare = ~shortlist.is_pending[shortlist.originals] & ~np.isin(
            shortlist.sample, positions
        )
        positions = np.append(positions, shortlist.sample[is_spare])[: conditions.n]
        if len(positions) < conditions.n:
            raise ValueError(
                f"n_instances is {conditions.n}, but only {len(positions)} of the pool's rows are "
                "not in X_pending. Ask for fewer."
            )
    if not len(positions):
        raise ValueError(
            f"budget is {conditions.budget:g}, which buys nothing new: the rows that it covers are "
            "labelled, in X_pending or X_failed, or far outside the rest. Raise it."
        )
    warn_of_codes(problem.codes)
    if shortlist.is_labelled.all():
        warn_all_labelled()
    padding = np.zeros(len(positions) - len(batch.picks))
    scores, gains = np.append(batch.scores, padding), np.append(batch.gains, padding)
    return Choice(positions, descending(scores), gains)
