"""The columns that an order and a review give each row: a prediction, an interval and a chance."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd
from scipy import linalg, special, stats

from emcm_plugin._typing import Floats, Positions
from emcm_plugin.batch.goal import Goal, log_better, log_feasible
from emcm_plugin.batch.problem import Problem
from emcm_plugin.campaign.dependence import target_correlation
from emcm_plugin.campaign.predictor import ROWS_AT_ONCE, Predictor
from emcm_plugin.campaign.sheet.orders import prediction_columns
from emcm_plugin.evaluation.cross_validation import MIN_LABELS
from emcm_plugin.surrogate.posterior import Posterior
from emcm_plugin.surrogate.rows import Rows

_DRAWS = 512
_MARGIN = 0.2  # of the spread, by which an interval reaches past the model's own prediction


def prediction_figures(predictor: Predictor, rows: pd.DataFrame) -> dict[str, Floats]:
    """Return the columns by name, for rows of the sheet or the space."""
    campaign = predictor.campaign
    names = prediction_columns(campaign.sheet.targets, bool(campaign.goal))
    figures = np.full((len(names), len(rows)), np.nan)
    if predictor.query.is_fitted:
        for positions, encoded, in_new_groups in alike_blocks(predictor, rows):
            own = _figures(predictor, rows.iloc[positions], encoded, in_new_groups)
            figures[:, positions] = own
    return dict(zip(names, figures, strict=True))


def alike_blocks(
    predictor: Predictor, rows: pd.DataFrame
) -> Iterator[tuple[Positions, Rows, bool]]:
    """Yield blocks that share their surrogates: positions, encoding, and whether groups are new."""
    is_new = predictor.in_new_groups(rows)
    for start in range(0, len(rows), ROWS_AT_ONCE):
        block = slice(start, start + ROWS_AT_ONCE)
        encoded = predictor.encode(rows.iloc[block])
        levels = encoded.levels
        if levels is None:
            levels = np.zeros(len(encoded), dtype=int)
        for in_new_groups, level in sorted({*zip(is_new[block], levels, strict=True)}):
            alike = np.flatnonzero((is_new[block] == in_new_groups) & (levels == level))
            yield start + alike, encoded[alike], bool(in_new_groups)


def _figures(predictor: Predictor, rows: pd.DataFrame, encoded: Rows, is_new: bool) -> Floats:
    """Return each target's prediction, low and high in turn, and then any chance."""
    campaign = predictor.campaign
    sheet = campaign.sheet
    goal = predictor.goal

    # A row's own label is left out of its prediction.
    places = np.append(sheet.places, -1)[sheet.X.index.get_indexer(rows.index)]
    has_label = (places >= 0)[:, None] & ~np.isnan(sheet.labels[places]) & np.isnan(encoded.results)
    predicted = encoded.predictions.copy()
    if has_label.any():
        predicted[has_label] = _held_out(predictor.problem)[places][has_label]
    predicted[:, sheet.n_labels < 2] = np.nan

    low, high = np.full((2, *predicted.shape), np.nan)
    counting = {}
    is_surrogate = bool(predictor.surrogates.structure.processes)
    for target, posterior in predictor.posteriors(encoded, is_new):
        if has_label[:, target].any():
            own = np.where(has_label[:, target], places, -1)
            posterior = predictor.processes[target].without_own_labels(posterior, own)
        # `fit` takes only numbers, so the user's SurrogateRegressor learns of limits here.
        if is_surrogate and sheet.censored[:, target].any():
            predicted[:, target] = posterior.moments()[0]
        low[:, target], high[:, target] = _interval(
            posterior, predicted[:, target], predictor.level
        )
        if goal is not None and goal.counts[target]:
            counting[target] = posterior
    predicted = predicted.clip(*np.transpose(campaign.ranges))

    by_target = np.where(np.isnan(encoded.results), [predicted, low, high], encoded.results)
    figures = by_target.transpose(2, 0, 1).reshape(-1, len(rows))
    if goal is None:
        return figures
    chances = np.full(len(rows), np.nan)
    in_context = sheet.in_context(rows)
    if len(counting) == goal.counts.sum() and in_context.any():
        front = goal.assured_utilities(sheet.labels, sheet.censored)[campaign.best]
        correlation = target_correlation(predictor, list(counting))
        chances = _chances(goal.with_thresholds_as_bounds(), front, counting, correlation)
    return np.vstack([figures, np.where(in_context, chances, np.nan)])


def _interval(posterior: Posterior, predicted: Floats, level: float) -> Floats:
    """Return the central interval, stretched to hold the model's prediction if it can be."""
    transform = posterior.transform
    centre = transform.of_guesses(predicted)
    margin = _MARGIN * posterior.spread
    lows = [posterior.quantile((1 - level) / 2), transform.inverse(centre - margin), predicted]
    highs = [posterior.quantile((1 + level) / 2), transform.inverse(centre + margin), predicted]
    return np.clip([np.min(lows, axis=0), np.max(highs, axis=0)], transform.low, transform.high)


def _held_out(problem: Problem) -> Floats:
    try:
        return problem.held_out()[1]
    except ValueError:
        if len(problem.labelled) >= MIN_LABELS:
            raise
        return np.full(problem.labels.shape, np.nan)  # the model needs more rows


def _chances(
    goal: Goal, front: Floats, posteriors: Mapping[int, Posterior], correlation: Floats
) -> Floats:
    """Return the chance of meeting the bounds, and beating the `front` of the best utilities."""
    objectives = goal.objectives if len(front) else np.arange(0)
    if len(objectives) > 1 or np.triu(correlation, 1).any():
        return _share_of_draws(goal, front, posteriors, correlation)
    logs = log_feasible(goal, posteriors)
    for target in objectives.tolist():
        logs += log_better(goal, target, posteriors[target], front.max(axis=0))[:, 0]
    return np.exp(logs)


def _share_of_draws(
    goal: Goal, front: Floats, posteriors: Mapping[int, Posterior], correlation: Floats
) -> Floats:
    """Return those chances by quasi-Monte Carlo, with a Gaussian copula between the targets."""
    uniform = stats.qmc.Sobol(len(posteriors), scramble=False).random(_DRAWS) + 0.5 / _DRAWS
    n_rows = len(next(iter(posteriors.values())).mean)
    labels = np.zeros((n_rows, len(goal.sign)))
    successes = np.zeros(n_rows)
    for levels in special.ndtr(special.ndtri(uniform) @ linalg.cholesky(correlation)):
        for (target, posterior), level in zip(posteriors.items(), levels, strict=True):
            labels[:, target] = posterior.quantile(level)
        succeeds = goal.within(labels)
        if len(goal.objectives):
            is_ahead = np.any(goal.utilities(labels)[:, None] > front, axis=2)
            succeeds &= np.all(is_ahead, axis=1)
        successes += succeeds
    return successes / _DRAWS
