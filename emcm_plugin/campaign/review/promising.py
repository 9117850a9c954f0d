"""The open rows, or new settings of a space, whose expected results are the best."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from emcm_plugin._typing import Floats, Positions
from emcm_plugin.batch.goal import Goal, log_feasible
from emcm_plugin.campaign.predictions import alike_blocks
from emcm_plugin.campaign.predictor import Predictor
from emcm_plugin.surrogate.posterior import Posterior
from emcm_plugin.surrogate.rows import Rows
from emcm_plugin.tables.distances import squared_distances

N_PROMISING = 5
_APART = 0.06  # in widths of the columns: settings of a space that are closer count as one
_RANKED = 4096  # a round bound on the rows among which the promising ones are sought
_LEVELS = (np.arange(32) + 0.5) / 32  # the quantiles over which a utility is averaged


def promising_rows(predictor: Predictor, rows: pd.DataFrame) -> pd.DataFrame:
    """Return the best few of some unmeasured rows, or none if the labels cannot say yet."""
    goal = predictor.goal
    assert goal is not None
    targets = np.flatnonzero(goal.counts).tolist()
    if not len(rows) or not set(targets) <= set(predictor.at_level()):
        return rows[:0]

    log_chances = np.zeros(len(rows))
    utilities = np.zeros((len(rows), len(goal.objectives)))
    for positions, encoded, in_new_groups in alike_blocks(predictor, rows):
        posteriors = dict(predictor.posteriors(encoded, in_new_groups, targets))
        log_chances[positions] = log_feasible(goal, posteriors)
        utilities[positions] = _expected_utilities(goal, posteriors)

    # Rows that are half as likely as any to meet the bounds go by their result, and then the rest.
    is_likely = log_chances >= log_chances.max() - np.log(2)
    leads = np.where(is_likely, _leads(predictor, goal, utilities), -np.inf)
    ranked = rows.iloc[np.lexsort([-log_chances, -leads])[:_RANKED]]
    gap = 0 if predictor.campaign.space is None else _APART
    return ranked.iloc[_first_apart(predictor.encode(ranked), gap)]


def _expected_utilities(goal: Goal, posteriors: Mapping[int, Posterior]) -> Floats:
    n_rows = len(next(iter(posteriors.values())).mean)
    labels = np.zeros((len(_LEVELS), n_rows, len(goal.sign)))
    for target in goal.objectives:
        labels[..., target] = [posteriors[target].quantile(level) for level in _LEVELS]
    return np.asarray(np.mean([goal.utilities(each) for each in labels], axis=0))


def _leads(predictor: Predictor, goal: Goal, utilities: Floats) -> Floats:
    """Return how far each row lies beyond the front: the additive epsilon indicator."""
    if len(goal.objectives) < 2:
        return np.asarray(utilities.sum(axis=1))
    campaign = predictor.campaign
    labels = campaign.sheet.labels
    scales = np.nanstd(labels[:, goal.objectives], axis=0)
    if not len(campaign.best):
        return np.asarray((utilities / scales).sum(axis=1))
    leads = np.full(len(utilities), np.inf)
    for best in goal.utilities(labels[campaign.best]):
        leads = np.minimum(leads, ((utilities - best) / scales).max(axis=1))
    return leads


def _first_apart(rows: Rows, gap: float) -> Positions:
    """Return the first few rows that are other experiments than those before, and this far off."""
    points = rows.coordinates
    is_left = np.ones(len(rows), dtype=bool)
    chosen: list[int] = []
    while is_left.any() and len(chosen) < N_PROMISING:
        first = int(is_left.argmax())
        chosen.append(first)
        is_left &= rows.keys != rows.keys[first]
        is_left &= squared_distances(points, points[[first]])[:, 0] >= gap**2
    return np.array(chosen)
