"""How much better than the best measured row the best reachable one is."""

import numpy as np
import pandas as pd

from emcm_plugin._typing import Floats, Positions
from emcm_plugin.batch.acquisition.chances import log_feasible
from emcm_plugin.campaign.campaign import joined
from emcm_plugin.campaign.predictions import Predictor
from emcm_plugin.surrogate.posterior import Posterior

_JOINT_ROWS, _DRAWS = 2048, 500  # round bounds on memory
_HOPEFUL = 0.999  # rows are kept for the joint draws by this quantile of their utility
_LEAST_FEASIBLE = 1e-3  # a row that is less likely to meet the bounds is kept last


def regret(predictor: Predictor, rows: pd.DataFrame) -> tuple[float, float, float] | None:
    """Return its mean and interval over some unmeasured rows, if there is one objective."""
    campaign, goal, sheet = predictor.campaign, predictor.goal, predictor.campaign.sheet
    if goal is None or len(goal.objectives) != 1 or not len(campaign.best):
        return None
    if not set(np.flatnonzero(goal.counts)) <= set(predictor.at_level(0, False)):
        return None
    best, in_space = campaign.best[:1], campaign.region is not None
    if in_space:  # without noise, another measured row may be the better one
        rows = joined(sheet.measured[campaign.competes], rows)
    is_new = bool(len(rows)) and predictor.in_new_groups(rows).mean() >= 0.5
    rows = joined(sheet.measured.iloc[best], rows.iloc[_hopeful(predictor, rows, is_new)])
    labels = np.zeros((_DRAWS, len(rows), len(sheet.targets)))
    for at, posterior in _counting(predictor, rows, is_new).items():
        labels[..., at] = posterior.sample(_DRAWS, predictor.query.rng, with_noise=not in_space)
    flat = labels.reshape(-1, labels.shape[2])
    utilities = goal.utilities(flat).reshape(_DRAWS, -1)
    reached = np.where(goal.within(flat).reshape(_DRAWS, -1), utilities, -np.inf)[:, 1:]
    measured = goal.assured_utilities(sheet.labels, sheet.censored)[best].item()
    baseline: Floats | float = utilities[:, 0]
    if not in_space:  # the label stands, unless it is only a limit
        is_limit = sheet.censored[best, goal.objectives].item()
        baseline = np.maximum(baseline, measured) if is_limit else measured
    gains = np.maximum(reached.max(axis=1, initial=-np.inf) - baseline, 0)
    low, high = np.quantile(gains, [(1 - predictor.level) / 2, (1 + predictor.level) / 2])
    expected = float(gains.mean())  # which a lopsided distribution may have outside its quantiles
    return expected, min(float(low), expected), max(float(high), expected)


def _counting(predictor: Predictor, rows: pd.DataFrame, is_new: bool) -> dict[int, Posterior]:
    assert predictor.goal is not None
    posteriors = predictor.posteriors(rows, predictor.encoded(rows), is_new)
    return {at: part for at, part in posteriors if predictor.goal.counts[at]}


def _hopeful(predictor: Predictor, rows: pd.DataFrame, is_new: bool) -> Positions:
    """Return the rows that may turn out best. By chance, near copies would crowd out the rest."""
    goal = predictor.goal
    assert goal is not None
    if len(rows) <= _JOINT_ROWS:
        return np.arange(len(rows))
    target, hopes = goal.objectives[0], []
    for start in range(0, len(rows), _JOINT_ROWS):
        posteriors = _counting(predictor, rows.iloc[start : start + _JOINT_ROWS], is_new)
        low, high = (posteriors[target].quantile(level) for level in (1 - _HOPEFUL, _HOPEFUL))
        if goal.sign[target]:
            hope = high if goal.sign[target] > 0 else -low
        else:  # the fewest deviations from the match
            hope = -abs(posteriors[target].quantile(0.5) - goal.match[target]) / (
                high - low + 1e-300
            )
        is_likely = log_feasible(goal, posteriors) > np.log(_LEAST_FEASIBLE)
        hopes.append(np.where(is_likely, hope, -np.inf))
    return np.argsort(-np.concatenate(hopes), kind="stable")[:_JOINT_ROWS]
