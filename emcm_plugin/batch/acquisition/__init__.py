"""Acquisition functions say what a row's label is worth. This module chooses one for a problem."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from emcm_plugin._typing import Floats, Mask, Sides
from emcm_plugin._validation import check_size
from emcm_plugin.batch.acquisition.base import Acquisition, Sum
from emcm_plugin.batch.acquisition.context import AcrossContexts, with_offsets_known
from emcm_plugin.batch.acquisition.design import Design
from emcm_plugin.batch.acquisition.error import ErrorReduction
from emcm_plugin.batch.acquisition.improvement import Improvement
from emcm_plugin.batch.acquisition.least_squares import LeastSquares
from emcm_plugin.batch.acquisition.variance import Threshold
from emcm_plugin.batch.error_model import ErrorModel
from emcm_plugin.batch.goal import Goal, log_feasible
from emcm_plugin.batch.problem import Problem
from emcm_plugin.batch.surrogates import Outputs, Surrogates, group_outputs, varies
from emcm_plugin.models.loss import loss_curve
from emcm_plugin.strategies.selection import (
    PredictionSummary,
    warn_if_constant,
    warn_if_uninformative,
)
from emcm_plugin.surrogate.gaussian_process import GaussianProcess
from emcm_plugin.surrogate.posterior import Posterior
from emcm_plugin.tables.candidate_pool import fits

_INCUMBENT = 0.9  # the quantile to improve on: unlike the best label, it is no stroke of luck

logger = logging.getLogger(__name__)


def make_acquisition(problem: Problem, surrogates: Surrogates) -> Acquisition:
    """Return the acquisition function of a problem, and fit the surrogates that it needs."""
    n_guesses = (len(problem.members) or problem.n_members) * min(problem.query.n_targets, 8)
    check_size(len(problem.labelled) + len(problem.sample.rows), n_guesses, "guesses")
    acquisition: Acquisition
    if not problem.has_model:
        acquisition = Design(surrogates.prior, problem.labelled, "there are under two labels")
    elif problem.goal is not None:
        acquisition = _for_goal(problem, surrogates, problem.goal)
        if problem.goal.explore:
            acquisition.exploring = _for_error(problem, surrogates)
    elif not problem.context and _is_uninformative(problem):
        acquisition = Design(surrogates.prior, problem.labelled, "the model tells no rows apart")
    else:
        acquisition = _for_error(problem, surrogates)
    logger.info("Acquisition function: %s.", acquisition)
    return acquisition


def _is_uninformative(problem: Problem) -> bool:
    """Warn and return True if the model is constant, or the user's members all agree."""
    rows = problem.sample.rows
    if rows.guesses is None:
        return warn_if_constant(problem.query, PredictionSummary.from_predictions(rows.predictions))
    widest = float(abs(rows.guesses - rows.predictions[:, None]).max())
    summary = PredictionSummary.from_predictions(rows.predictions, widest)
    return warn_if_uninformative(problem.query, summary)


def _for_error(problem: Problem, surrogates: Surrogates) -> Acquisition:
    """Return the acquisition function that cuts the model's error in every output that counts."""
    weights = problem.output_weights
    if weights is None and problem.goal is not None:
        weights = problem.goal.counts.astype(float)
    curve_of = partial(loss_curve, problem.query.loss, problem.labels)
    has_several_kernels = len(problem.structure.kernels) > 1
    groups = group_outputs(problem.labels, weights, curve_of, apart=has_several_kernels)
    parts = []
    with problem.query.progress_bar("Fitting the surrogate", len(groups), "target") as advance:
        for outputs in groups:
            parts.append(_for_outputs(problem, surrogates, outputs))
            advance(1)
    if len(parts) == 1:
        return parts[0]
    return Sum(parts, np.array([outputs.weights.sum() for outputs in groups]))


def _for_outputs(problem: Problem, surrogates: Surrogates, outputs: Outputs) -> Acquisition:
    population = surrogates.population
    labelled = problem.labelled[outputs.measured]
    if len(labelled) < 2:
        members = ErrorModel(outputs, None, population) if problem.members else None
        reason = "there are under two labels"
        return Design(surrogates.prior, labelled, reason, members, is_balanced=False)

    curve = None
    if len(outputs.columns) == 1:
        curve = loss_curve(problem.query.loss, problem.labels, outputs.columns[0])
    errors = ErrorModel(outputs, curve, population)
    labels = outputs.labels(problem.labels)
    weights = problem.weights[outputs.measured]
    if not problem.members:
        errors.fit(labelled, labels, weights, problem.n_members, problem.query.rng, problem.n_jobs)
    design = problem.structure.design
    if design is not None and not problem.context:
        if exact := LeastSquares.of(design, errors, labelled, labels, weights, population):
            return exact
    return ErrorReduction(surrogates.for_error(outputs, curve), errors, problem.is_large)


def _for_goal(problem: Problem, surrogates: Surrogates, goal: Goal) -> Acquisition:
    """Return the acquisition function of a goal or a threshold."""
    goal = goal.for_outputs(problem.labels.shape[1])
    targets = np.flatnonzero(goal.counts).tolist()
    processes = {}
    with problem.query.progress_bar("Fitting the surrogate", len(targets), "target") as advance:
        for target in targets:
            if process := surrogates.of_target(target):
                processes[target] = process
            advance(1)
    population = surrogates.population
    labels, censored, competes = problem.labels, problem.censored, problem.competes
    has_labels = any(len(process.observed) for process in processes.values())
    if not has_labels:  # the model's predictions are what there is to improve on
        labels, censored, competes = population.predictions, None, None
    if reason := _why_blind(problem, goal, processes, labels, censored):
        return Design(surrogates.prior, problem.labelled, reason)

    goal = goal.only(list(processes))  # no other target tells rows apart
    posteriors = {at: process.rough.posterior(population) for at, process in processes.items()}
    expected = np.full((len(population), labels.shape[1]), np.nan)
    for at, posterior in posteriors.items():
        expected[:, at] = posterior.quantile(0.5)
    if has_labels and problem.context:
        in_context = problem.labelled.in_context
        competes = in_context if competes is None else competes
        labels = np.where(in_context[:, None], labels, np.nan)
        # Other contexts' labels may be on any scale, so what is expected here stands in for them.
        if np.isnan(labels[:, list(processes)]).any(axis=1).all():
            labels, censored, competes = expected, None, None

    utilities = goal.assured_utilities(labels, censored)
    is_good = goal.within(labels, censored) & np.isfinite(utilities).all(axis=1)
    goal = _within_reach(goal.for_limits(labels, censored), processes, expected)
    if goal.is_threshold:
        parts = [
            Threshold(process, goal.threshold[at], problem.is_large)
            for at, process in processes.items()
        ]
        return parts[0] if len(parts) == 1 else Sum(parts, np.ones(len(parts)))

    has_competitor = competes is not None and bool((is_good & competes).any())
    if competes is not None and has_competitor:
        is_good &= competes
    # A space has endless near copies of a good row, so only the very best counts there.
    wants_one = problem.pool.is_from_space and bool(goal.sign.any())
    incumbent = np.nan
    if len(goal.objectives) == 1 and is_good.any():
        objective = processes[goal.objectives[0]]
        if wants_one and has_competitor and len(objective.observed):
            incumbent = _best_measured(goal, objective, is_good)
        else:
            typical = np.quantile(utilities[is_good], _INCUMBENT, method="lower")
            incumbent = min(float(typical), _reached_by_batch(problem, goal, posteriors, expected))
    improvement = Improvement(goal, processes, utilities[is_good], incumbent, wants_one)
    context = problem.encoder.context
    if context is None:
        return improvement
    latents = [with_offsets_known(process, problem.sample.rows) for process in processes.values()]
    return AcrossContexts(improvement, latents, context)


def _why_blind(
    problem: Problem,
    goal: Goal,
    processes: Mapping[int, GaussianProcess],
    labels: Floats,
    censored: Sides | None,
) -> str | None:
    """Say why the labels cannot steer a search yet, or return None if they can."""
    if not processes:
        return "no two labels differ yet"
    if len(goal.objectives) and not set(goal.objectives) & set(processes):
        if np.isnan(problem.labels[:, goal.objectives]).all():
            return "what is to be improved has no labels yet"
    for target in goal.bounded:
        own = labels[~np.isnan(labels[:, target]), target]
        if len(own) and not varies(own) and not goal.only([target]).within(labels, censored).any():
            return "a bound is broken by labels that are all equal"
    return None


def _reached_by_batch(
    problem: Problem, goal: Goal, posteriors: Mapping[int, Posterior], expected: Floats
) -> float:
    """Return the utility that a whole batch of likely rows in the context is expected to reach."""
    sample = problem.sample
    n_picks = problem.batch_size
    costs = problem.pool.costs
    if costs is not None and problem.budget is not None and not sample.rows.in_context.all():
        cheapest = np.sort(costs[sample.positions[sample.rows.in_context]])[:n_picks]
        n_picks = max(1, int(fits(np.cumsum(cheapest), problem.budget).sum()))
    chances = log_feasible(goal, posteriors)
    likely = goal.utilities(expected)[chances >= chances.max() - np.log(2), 0]
    return float(np.sort(likely)[-n_picks:][0])


def _best_measured(goal: Goal, process: GaussianProcess, is_good: Mask) -> float:
    """Return the highest utility among some labelled rows, with their noise taken out."""
    observed = process.observed
    rows = observed.rows[np.flatnonzero(is_good[observed.positions])]
    means = process.transform.inverse(process.latent.truncated(0).at(rows).mean)
    return float((goal.sign[goal.objectives] * means).max())


def _within_reach(goal: Goal, processes: dict[int, GaussianProcess], expected: Floats) -> Goal:
    """Move a bound or threshold that lies beyond every expected label onto the nearest one.

    Far out, the likeliest rows would be the least known ones, in whatever direction.
    """
    low = goal.low.copy()
    high = goal.high.copy()
    threshold = goal.threshold.copy()
    for at in set(processes) - set(goal.objectives):
        observed = processes[at].observed
        labels = observed.typical_labels[
            slice(None) if observed.levels is None else observed.levels == 0
        ]
        reached = np.append(expected[:, at], labels)
        least = reached.min()
        most = reached.max()
        low[at] = min(low[at], most)
        high[at] = max(high[at], least)
        threshold[at] = np.clip(threshold[at], least, most)
    return replace(goal, low=low, high=high, threshold=threshold)
