"""The chance that a row's label does what a goal or a threshold asks."""

from collections.abc import Mapping

import numpy as np
from scipy import stats

from emcm_plugin.aliases import Floats, Mask
from emcm_plugin.assessment.errors import TAILS, Predictive
from emcm_plugin.goals.goal import Goal

_DRAWS = 256
_CAUTION = 1.25  # on the scale: the rows that get the highest chances are also the most flattered


def chances(goal: Goal, best: Floats, labels: Mapping[int, Predictive]) -> Floats:
    """Return each row's chance, given the `best` measured labels, of shape (n_best, n_targets)."""
    labels = _cautious(labels)
    low, high, objectives = goal.low.copy(), goal.high.copy(), goal.objectives
    low = np.where(np.isnan(goal.threshold), low, goal.threshold)
    if len(objectives) == 1 and len(best):
        at, utility = objectives[0], goal.utilities(best).max()
        if goal.sign[at]:
            low[at], high[at] = np.sort(goal.sign[at] * np.array([utility, np.inf]))
        else:
            low[at], high[at] = goal.match[at] + utility, goal.match[at] - utility
    found = np.prod([part.below(high[at]) - part.below(low[at]) for at, part in labels.items()], 0)
    if len(objectives) < 2 or not len(best):
        return np.asarray(found)
    unit = stats.qmc.Sobol(len(objectives), scramble=False).random(_DRAWS) + 0.5 / _DRAWS
    drawn, joins = np.zeros((len(found), len(low))), np.zeros(len(found))
    for steps in stats.t.ppf(unit, TAILS):
        for at, step in zip(objectives, steps, strict=True):
            drawn[:, at] = labels[at].warp.inverse(labels[at].centre + labels[at].scale * step)
        joins += _improves(goal, best, drawn)
    return np.asarray(found * joins / _DRAWS)


def chance_of_any(
    goal: Goal,
    best: Floats,
    labels: Mapping[int, Predictive],
    normals: Mapping[int, Floats],
    rng: np.random.Generator,
) -> float:
    """Return the chance that some row does it, from each target's correlated `normals`."""
    n_draws, n_rows = next(iter(normals.values())).shape
    drawn = np.zeros((n_draws, n_rows, len(goal.sign)))
    for at, part in _cautious(labels).items():
        steps = normals[at] / np.sqrt(rng.chisquare(TAILS, (n_draws, 1)) / TAILS)
        drawn[..., at] = part.warp.inverse(part.centre + part.scale * steps)
    flat = drawn.reshape(n_draws * n_rows, -1)
    succeeds = goal.within(flat) & _improves(goal, best, flat)
    return float(succeeds.reshape(n_draws, n_rows).any(axis=1).mean())


def _cautious(labels: Mapping[int, Predictive]) -> dict[int, Predictive]:
    return {at: part._replace(scale=_CAUTION * part.scale) for at, part in labels.items()}


def _improves(goal: Goal, best: Floats, labels: Floats) -> Mask:
    """Mark the labels that none of the best is as good as in every objective."""
    utilities, improves = goal.utilities(labels), np.ones(len(labels), dtype=bool)
    for row in goal.utilities(best) if len(goal.objectives) else ():
        improves &= (utilities > row).any(axis=1)
    return improves
