"""How much better than the best measured row the best reachable one is."""

import numpy as np
import pandas as pd
from sklearn.utils import gen_batches

from emcm_plugin._typing import Positions
from emcm_plugin.batch.goal import Goal, log_feasible
from emcm_plugin.campaign.campaign import joined
from emcm_plugin.campaign.dependence import draw_labels
from emcm_plugin.campaign.predictor import Predictor
from emcm_plugin.campaign.review.findings import Figure, summarised
from emcm_plugin.surrogate.posterior import Posterior

# Round bounds on memory.
_JOINT_ROWS = 2048
_DRAWS = 500

_HOPEFUL = 0.999  # rows are kept for the joint draws by this quantile of their utility
_LEAST_FEASIBLE = 1e-3  # a row that is less likely to meet the bounds is kept last


def regret(predictor: Predictor, rows: pd.DataFrame) -> Figure | None:
    """Return the regret over some unmeasured rows, if there is one objective."""
    campaign = predictor.campaign
    sheet = campaign.sheet
    goal = predictor.goal
    if goal is None or len(goal.objectives) != 1 or not len(campaign.best):
        return None
    if not set(np.flatnonzero(goal.counts)) <= set(predictor.at_level()):
        return None
    with_noise = campaign.space is None
    if not with_noise:  # another measured row may then be the better one
        rows = joined(sheet.measured[campaign.competes], rows)
    is_new = predictor.mostly_in_new_groups(rows)

    # The first row of each draw is the best measured one.
    best = campaign.best[0]
    rows = joined(sheet.measured.iloc[[best]], rows.iloc[_hopeful(predictor, goal, rows, is_new)])
    groups = campaign.groups_of(rows)[0] if campaign.roles.group else None
    posteriors = _posteriors(predictor, goal, rows, is_new)
    labels = draw_labels(predictor, posteriors, _DRAWS, with_noise=with_noise, groups=groups)
    labels = labels.reshape(-1, len(sheet.targets))
    utilities = goal.utilities(labels).reshape(_DRAWS, -1)
    is_feasible = goal.within(labels).reshape(_DRAWS, -1)
    reached = utilities[:, 1:].max(axis=1, initial=-np.inf, where=is_feasible[:, 1:])

    objective = goal.objectives[0]
    measured = goal.assured_utilities(sheet.labels, sheet.censored)[best, 0]
    if not with_noise:
        baseline = utilities[:, 0]
    elif sheet.censored[best, objective]:
        baseline = np.maximum(utilities[:, 0], measured)
    else:
        baseline = np.full(_DRAWS, measured)
    # No improvement on the measured result can take it past the end of its range.
    sign = goal.sign[objective]
    room = max(sign * end for end in campaign.ranges[objective]) - measured if sign else np.inf
    gains = np.maximum(np.minimum(reached - baseline, room), 0)
    return summarised(gains.mean(), gains, predictor.level)


def _posteriors(
    predictor: Predictor, goal: Goal, rows: pd.DataFrame, is_new: bool
) -> dict[int, Posterior]:
    targets = np.flatnonzero(goal.counts).tolist()
    return dict(predictor.posteriors(predictor.encode(rows), is_new, targets))


def _hopeful(predictor: Predictor, goal: Goal, rows: pd.DataFrame, is_new: bool) -> Positions:
    """Return the rows that may turn out best. By chance, near copies would crowd out the rest."""
    if len(rows) <= _JOINT_ROWS:
        return np.arange(len(rows))
    target = goal.objectives[0]
    hopes = []
    for block in gen_batches(len(rows), _JOINT_ROWS):
        posteriors = _posteriors(predictor, goal, rows.iloc[block], is_new)
        low = posteriors[target].quantile(1 - _HOPEFUL)
        high = posteriors[target].quantile(_HOPEFUL)
        if goal.sign[target]:
            hope = high if goal.sign[target] > 0 else -low
        else:  # the fewest deviations from the match
            distance = abs(posteriors[target].quantile(0.5) - goal.match[target])
            hope = -distance / (high - low + 1e-300)
        is_possible = log_feasible(goal, posteriors) > np.log(_LEAST_FEASIBLE)
        hopes.append(np.where(is_possible, hope, -np.inf))
    return np.argsort(-np.concatenate(hopes), kind="stable")[:_JOINT_ROWS]
