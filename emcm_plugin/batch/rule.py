"""The batch rule's steps: a problem, a criterion for it, and one greedy loop."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from emcm_plugin.aliases import FitParams, Floats, Picks, Positions
from emcm_plugin.batch.conditions import Conditions
from emcm_plugin.batch.criteria import criterion_for, spread_for
from emcm_plugin.batch.opinions import Opinion, group_outputs, guess_with_members, guess_with_trees
from emcm_plugin.batch.problem import Problem
from emcm_plugin.committee.formulas import Extent
from emcm_plugin.committee.guesser import Guesser
from emcm_plugin.extractors.features import find_super_features
from emcm_plugin.models.fit_params import member_fit_params, sample_weights
from emcm_plugin.models.learners import labels_like
from emcm_plugin.models.model import Model
from emcm_plugin.query.diagnostics import warn_if_constant, warn_if_uninformative
from emcm_plugin.query.inputs import Query
from emcm_plugin.selection.greedy import Batch, Blend, descending

_REVISITED_PICKS = 5


class Choice(NamedTuple):
    """A batch, best first, with each pick's gain for the money and its plain expected gain."""

    positions: Positions
    scores: Floats
    gains: Floats


def choose(
    query: Query,
    conditions: Conditions,
    members: Sequence[Model] = (),
    n_members: int = 40,
    n_jobs: int | None = None,
    fit_params: FitParams = None,
) -> Choice:
    """Pick a batch, from the labels or from given members, or a spread if there are neither."""
    n_labelled = 0 if query.X is None else query.X.shape[0]
    if not members and (n_labelled < 2 or query.y is None):
        return _spread(Problem(query, conditions))
    model = query.models[0]
    label_weights = sample_weights(member_fit_params(model, fit_params, n_labelled), n_labelled)
    phi = find_super_features(model, query.probe)
    problem = Problem(query, conditions)
    predictions = query.predict(problem.rows)
    labels = predictions[problem.labelled] if query.y is None else labels_like(query.y, predictions)
    if members:
        given = guess_with_members(problem, list(members))
        extent = Extent.of(predictions, float(np.abs(given - predictions).max()))
        if warn_if_uninformative(query, extent):
            return _spread(problem)
    elif warn_if_constant(query, Extent.of(predictions)):
        return _spread(problem)
    groups, criteria = group_outputs(labels, conditions.output_weights), []
    for outputs in groups:
        rows, guesser = problem.labelled[outputs.measured], None
        roles, weights = replace(problem.roles, labelled=rows), label_weights[outputs.measured]
        if members:
            guesses = given[:, :, outputs.columns]
        elif len(rows) < 2:
            criteria.append(spread_for(problem, roles))
            continue
        else:
            known = labels[outputs.measured][:, outputs.columns]
            known = np.where(np.isnan(known), predictions[rows][:, outputs.columns], known)
            guesser = Guesser(
                problem.inputs.clipped[rows], known, weights, n_members, query.rng, n_jobs
            )
            guesses = guess_with_trees(problem, guesser, outputs, known)
        own = predictions[:, outputs.columns]
        opinion = Opinion.of(guesses, own, outputs.weights, roles.mass)
        criteria.append(criterion_for(problem, roles, phi, own, opinion, guesser, weights))
    batch = _empty_batch(problem)
    batch.fill(Blend(criteria, [float(outputs.weights.sum()) for outputs in groups]), conditions.n)
    return _choice(problem, batch)


def spread(query: Query) -> Picks:
    """Pick rows that represent the pool, away from any that are labelled."""
    return _spread(Problem(query, Conditions(query.n)))[:2]


def _spread(problem: Problem) -> Choice:
    batch, roles = _empty_batch(problem), problem.roles
    batch.fill(spread_for(problem, roles), problem.conditions.n)
    # The first picks were compromises between clusters, so make each again, given the rest.
    size = len(batch.picks)
    for slot in range(min(size, _REVISITED_PICKS)):
        with batch.replacing(slot):
            rest = replace(roles, pending=np.append(roles.pending, roles.candidates[batch.picks]))
            batch.fill(spread_for(problem, rest), size)
    return _choice(problem, batch)


def _empty_batch(problem: Problem) -> Batch:
    budget = np.inf if problem.conditions.budget is None else problem.conditions.budget
    return Batch(problem.tiers, problem.chances[problem.candidates], problem.costs, budget)


def _choice(problem: Problem, batch: Batch) -> Choice:
    """Return the batch, topped up with copies if it must be full and distinct rows ran out."""
    shortlist, conditions = problem.shortlist, problem.conditions
    positions = shortlist.positions[batch.picks]
    if conditions.budget is None:
        is_spare = (
            ~np.isin(shortlist.sample, positions) & ~shortlist.is_pending[shortlist.originals]
        )
        positions = np.append(positions, shortlist.sample[is_spare])[: conditions.n]
        if len(positions) < conditions.n:
            raise ValueError(
                f"n_instances is {conditions.n}, but only {len(positions)} of the pool's rows are "
                "not in X_pending. Ask for fewer."
            )
    if not len(positions):
        raise ValueError("budget buys nothing.")
    padding = np.zeros(len(positions) - len(batch.picks))
    return Choice(
        positions, descending(np.append(batch.scores, padding)), np.append(batch.gains, padding)
    )
