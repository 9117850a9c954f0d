"""The batch rule's steps: a problem, a criterion for it, and one greedy loop."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from emcm_plugin.aliases import FitParams, Picks
from emcm_plugin.batch.criteria import criterion_for
from emcm_plugin.batch.problem import Problem
from emcm_plugin.batch.shortlist import Shortlist
from emcm_plugin.committee.formulas import Extent
from emcm_plugin.committee.guesser import Guesser
from emcm_plugin.extractors.features import find_super_features
from emcm_plugin.models.fit_params import member_fit_params, sample_weights
from emcm_plugin.models.learners import labels_like, predict_mean
from emcm_plugin.models.model import Model
from emcm_plugin.query.diagnostics import warn_if_constant, warn_if_uninformative
from emcm_plugin.query.inputs import Query
from emcm_plugin.selection.coverage import Coverage
from emcm_plugin.selection.greedy import Batch
from emcm_plugin.tables.scaling import column_extremes

_REVISITED_PICKS = 5


def choose(
    query: Query, members: list[Model], n_members: int, n_jobs: int | None, fit_params: FitParams
) -> Picks:
    """Pick the batch for a fitted model, given its labels or a committee."""
    model, n_labelled = query.models[0], 0 if query.X is None else query.X.shape[0]
    label_weights = sample_weights(member_fit_params(model, fit_params, n_labelled), n_labelled)
    phi = find_super_features(model, query.probe)
    problem = Problem(query, Shortlist(query))
    roles, predictions, guesser = problem.roles, query.predict(problem.rows), None
    if members:
        guesses = np.array([predict_mean([member], problem.rows) for member in members])
        extent = Extent.of(predictions, float(np.abs(guesses - predictions).max()))
        if warn_if_uninformative(query, extent):
            return spread(query, problem)
    elif warn_if_constant(query, Extent.of(predictions)):
        return spread(query, problem)
    else:
        labels, inputs = labels_like(query.require_labels()[1], predictions), problem.inputs.clipped
        guesser = Guesser(
            inputs[roles.labelled], labels, label_weights, n_members, query.rng, n_jobs
        )
        guesses = guesser.guess(inputs)
        guesses[:, roles.labelled] = labels
    batch = Batch(problem.shortlist.is_labelled | problem.is_extreme[roles.candidates])
    batch.fill(criterion_for(problem, phi, predictions, guesses, guesser, label_weights), query.n)
    return problem.shortlist.picks(batch)


def spread(query: Query, problem: Problem | None = None) -> Picks:
    """Pick rows that represent the pool, away from any that are labelled."""
    problem = problem or Problem(query, Shortlist(query))
    points, roles = problem.inputs.clipped, problem.roles
    # Scaled by its range, a column that separates clusters outweighs one of noise.
    low, high = column_extremes(points, 0)
    points = points @ sparse.diags(1 / np.where(high > low, high - low, 1))
    weights = problem.counts / problem.shortlist.counts.sum()
    batch = Batch(problem.shortlist.is_labelled)
    batch.fill(Coverage(points, roles, weights, favour_far=False), query.n)
    # The first picks were compromises between clusters, so make each again, given the rest.
    size = len(batch.picks)
    for slot in range(min(size, _REVISITED_PICKS)):
        with batch.replacing(slot):
            rest = replace(roles, labelled=np.append(roles.labelled, roles.candidates[batch.picks]))
            batch.fill(Coverage(points, rest, weights, favour_far=False), size)
    return problem.shortlist.picks(batch)
