"""The chance that a row's label does what a goal or a threshold asks."""

from collections.abc import Mapping

import numpy as np
from scipy import stats

from emcm_plugin._typing import Floats
from emcm_plugin.acquisition.chances import log_better, log_feasible
from emcm_plugin.batch.goal import Goal
from emcm_plugin.surrogate.posterior import Posterior

_DRAWS = 256


def chances(goal: Goal, best: Floats, posteriors: Mapping[int, Posterior]) -> Floats:
    """Return each row's chance, given the utilities of the `best` measured rows."""
    logs, objectives = log_feasible(goal, posteriors), goal.objectives
    for at in np.flatnonzero(~np.isnan(goal.threshold)).tolist():
        logs += posteriors[at].log_between(np.nextafter(goal.threshold[at], np.inf), np.inf)[:, 0]
    if len(objectives) == 1 and len(best):
        logs += log_better(goal, objectives[0], posteriors[objectives[0]], best.max(axis=0))[:, 0]
    if len(objectives) < 2 or not len(best):
        return np.exp(logs)
    return np.exp(logs) * _joins_front(goal, best, posteriors)


def _joins_front(goal: Goal, front: Floats, posteriors: Mapping[int, Posterior]) -> Floats:
    """Return the chance that no row of the front is as good in every objective."""
    n_rows = len(posteriors[goal.objectives[0]].mean)
    drawn, joins = np.zeros((n_rows, len(goal.sign))), np.zeros(n_rows)
    unit = stats.qmc.Sobol(len(goal.objectives), scramble=False).random(_DRAWS) + 0.5 / _DRAWS
    for levels in unit:
        for at, level in zip(goal.objectives, levels, strict=True):
            drawn[:, at] = posteriors[at].quantile(level)
        joins += np.all(np.any(goal.utilities(drawn)[:, None] > front, axis=2), axis=1)
    return joins / _DRAWS
