"""Build the acquisition function of a goal or a threshold, at a level that candidates can reach."""

from dataclasses import replace

import numpy as np

from emcm_plugin._typing import Floats, Mask
from emcm_plugin.batch.acquisition.base import Acquisition, Sum
from emcm_plugin.batch.acquisition.context import AcrossContexts, with_offsets_known
from emcm_plugin.batch.acquisition.improvement import Improvement
from emcm_plugin.batch.acquisition.variance import Threshold
from emcm_plugin.batch.fitter import Fitter, varies
from emcm_plugin.batch.for_error import design
from emcm_plugin.batch.goal import Goal, log_feasible
from emcm_plugin.batch.problem import Problem
from emcm_plugin.surrogate.gaussian_process import GaussianProcess

_INCUMBENT = 0.9  # the quantile to improve on: unlike the best label, it is no stroke of luck


def for_goal(problem: Problem, fitter: Fitter, goal: Goal) -> Acquisition:
    """Return the acquisition function of a goal or a threshold."""
    goal = goal.for_outputs(fitter.labels.shape[1])
    conditions = problem.conditions
    targets = np.flatnonzero(goal.counts).tolist()
    fitted = {at: found for at in targets if (found := fitter.of_target(at))}
    if not fitted:
        return design(fitter, "no two labels differ yet")
    if len(goal.objectives) and not set(goal.objectives) & set(fitted):
        if np.isnan(fitter.labels[:, goal.objectives]).all():
            return design(fitter, "what is to be improved has no labels yet")
    # With no labels, the model's predictions are what there is to improve on.
    has_labels = any(len(part.observed) for part in fitted.values())
    labels = fitter.labels if has_labels else fitter.others.predictions
    censored = fitter.readings.censored if has_labels else None
    for at in goal.bounded:
        own = labels[~np.isnan(labels[:, at]), at]
        if len(own) and not varies(own) and not goal.only([at]).within(labels, censored).any():
            return design(fitter, "a bound is broken by labels that are all equal")
    goal = goal.only(list(fitted))  # no other target tells rows apart
    posteriors = {at: part.rough.posterior(fitter.others) for at, part in fitted.items()}
    expected = np.full((len(fitter.others), labels.shape[1]), np.nan)
    for at, posterior in posteriors.items():
        expected[:, at] = posterior.quantile(0.5)
    competes = conditions.competes if has_labels else None
    if has_labels and problem.query.context:
        in_context = fitter.rows.in_context
        competes = in_context if competes is None else competes
        # Other contexts' labels may be on any scale, so what is expected here stands in for them.
        if not (in_context & ~np.isnan(labels[:, list(fitted)]).any(axis=1)).any():
            labels = expected
            censored = None
            competes = None
        else:
            labels = np.where(in_context[:, None], labels, np.nan)
    utilities = goal.assured_utilities(labels, censored)
    is_good = goal.within(labels, censored) & np.isfinite(utilities).all(axis=1)
    goal = _within_reach(goal.for_limits(labels, censored), fitted, expected)
    if goal.is_threshold:
        parts = [Threshold(part, goal.threshold[at]) for at, part in fitted.items()]
        return parts[0] if len(parts) == 1 else Sum(parts, np.ones(len(parts)))
    is_inside = competes is not None and bool((is_good & competes).any())
    if competes is not None and is_inside:
        is_good &= competes
    # A space has endless near copies of a good row, so only the very best counts there.
    wants_one = problem.query.pool.is_described and bool(goal.sign.any())
    incumbent = np.nan
    if (
        len(goal.objectives) == 1
        and wants_one
        and is_inside
        and len(fitted[goal.objectives[0]].observed)
    ):
        incumbent = _best_measured(goal, fitted[goal.objectives[0]], is_good)
    elif len(goal.objectives) == 1 and is_good.any():
        chances = log_feasible(goal, posteriors)
        likely = goal.utilities(expected)[chances >= chances.max() - np.log(2), 0]
        reachable = np.sort(likely)[-problem.n_in_context :][0]  # by a whole batch
        incumbent = float(
            min(np.quantile(utilities[is_good], _INCUMBENT, method="lower"), reachable)
        )
    improvement = Improvement(goal, fitted, utilities[is_good], incumbent, wants_one)
    if fitter.encoder.context is None:
        return improvement
    processes = [
        with_offsets_known(part, problem.rows[problem.candidates]) for part in fitted.values()
    ]
    return AcrossContexts(improvement, processes, fitter.encoder.context)


def _best_measured(goal: Goal, surrogate: GaussianProcess, is_good: Mask) -> float:
    """Return the highest utility among some labelled rows, with their noise taken out."""
    known = surrogate.observed
    rows = known.rows[np.flatnonzero(is_good[known.positions])]
    means = surrogate.transform.inverse(surrogate.latent.truncated(0).at(rows).mean)
    return float((goal.sign[goal.objectives] * means).max())


def _within_reach(goal: Goal, fitted: dict[int, GaussianProcess], expected: Floats) -> Goal:
    """Move a bound or threshold that lies beyond every expected label onto the nearest one.

    Far out, the likeliest rows would be the least known ones, in whatever direction.
    """
    low = goal.low.copy()
    high = goal.high.copy()
    threshold = goal.threshold.copy()
    for at in set(fitted) - set(goal.objectives):
        known = fitted[at].observed
        labels = known.typical_labels[slice(None) if known.levels is None else known.levels == 0]
        reached = np.append(expected[:, at], labels)
        least = reached.min()
        most = reached.max()
        low[at] = min(low[at], most)
        high[at] = max(high[at], least)
        threshold[at] = np.clip(threshold[at], least, most)
    return replace(goal, low=low, high=high, threshold=threshold)
