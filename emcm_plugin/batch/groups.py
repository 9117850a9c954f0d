"""Choose the groups that a batch comes from, by what their rows gain together."""

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from emcm_plugin._typing import Floats, Positions
from emcm_plugin.batch.constraints import NEW, Batch
from emcm_plugin.batch.greedy import Scoring, extend

_TRIALS, _LEAST_TRIALS = 64, 4  # groups that are filled on trial, in all and for each one chosen


def best_groups(batch: Batch, scoring: Scoring, groups: Positions, n_groups: int) -> Positions:
    """Return the candidates in the best groups, each chosen given those before it.

    `groups` has a code for each candidate, all of which `scoring` covers. It is used up.
    """
    batch, budget, is_chosen = batch.trial(), batch.budget, np.zeros(len(groups), dtype=bool)
    # A budget already limits what a group can buy. Without one, gains count for the money.
    log_prices = batch.log_prices if budget is None else np.zeros(len(groups))
    for n_left in range(n_groups, 0, -1):
        size = -(-(batch.n - len(batch.picks)) // n_left)
        if budget is not None:  # an even part of the money, or enough for some row
            cheapest = batch.costs.min(where=~is_chosen & (batch.tiers == NEW), initial=budget)
            batch.budget = min(budget, batch.spent + max((budget - batch.spent) / n_left, cheapest))
        is_open = ~is_chosen & (batch.tiers <= batch.last_tier)
        if not (size and is_open.any()):
            break
        worth = scoring.logs() + batch.log_chances - log_prices
        bounds = log_totals(worth[is_open], groups[is_open], size)
        best = None
        best_total = -np.inf
        for group, bound in bounds.nlargest(max(_LEAST_TRIALS, _TRIALS // n_groups)).items():
            if bound <= best_total:  # picks only discount each other
                break
            trial = batch.trial()
            start = len(batch.picks)
            extend(trial, scoring.among(np.flatnonzero(groups == group)), start + size)
            prices = log_prices[trial.picks[start:]]
            if len(prices) and (total := logsumexp(trial.gains[start:] - prices)) > best_total:
                best = trial
                best_total = total + 1e-7
        if best is None:
            break
        for pick in best.picks[len(batch.picks) :]:
            scoring.add(pick)
        batch = best
        is_chosen |= groups == groups[best.picks[-1]]
    return np.flatnonzero(is_chosen)


def log_totals(logs: Floats, groups: Positions, size: int) -> pd.Series:
    """Return, for each group, the log of the sum of its `size` highest gains."""
    order = np.argsort(-logs, kind="stable")
    best = pd.Series(logs[order], index=groups[order]).groupby(level=0, sort=False).head(size)
    highest = best.groupby(level=0, sort=False).first()
    shares = np.exp(best - highest[best.index].to_numpy())
    return highest + np.log(shares.groupby(level=0, sort=False).sum())
