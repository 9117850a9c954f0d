"""The fraction of some rows that lies above a threshold or within bounds, however rare that is.

Every row's chance is summed. Joint draws on the rows most in doubt then say how far off that sum
may be, each standing for as many rows as it was unlikely to be chosen.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from emcm_plugin._typing import Floats
from emcm_plugin.batch.acquisition.chances import for_screening, log_feasible
from emcm_plugin.batch.acquisition.integration import drawn_by_weight
from emcm_plugin.batch.goal import Goal
from emcm_plugin.campaign.predictions import Predictor
from emcm_plugin.space.proposals import draw
from emcm_plugin.surrogate.points import Rows
from emcm_plugin.surrogate.posterior import Posterior
from emcm_plugin.tables.pools import Pool

_FIRST_ROWS, _MOST_ROWS, _GROWTH = 2**13, 2**19, 8  # the most holds 50 rows of a 1 in 10,000
_ENOUGH = 400  # rows on the rarer side, which a sample then counts to within 5%
_BLOCK, _JOINT_ROWS, _DRAWS = 2**13, 1024, 1000


def fraction(
    predictor: Predictor, listed: Pool | None, is_own: bool
) -> tuple[float, float, float] | None:
    """Return its mean and interval over listed rows, or else over the space.

    `is_own` says whether those rows are the sheet's, of which some results may be known.
    """
    goal, rng = predictor.goal and _as_bounds(predictor.goal), predictor.query.rng
    if goal is None or not len(goal.bounded) or listed is not None and not listed.n_rows:
        return None
    if not set(goal.bounded) <= set(predictor.at_level(0, False)):
        return None
    chances = _Chances(
        predictor, goal, with_noise=listed is not None, is_own=is_own and listed is not None
    )
    n = _FIRST_ROWS
    while True:
        rows, is_all = _some_rows(predictor, listed, n)
        each = chances.quickly(rows)
        if is_all or n >= _MOST_ROWS or min(each.sum(), (1 - each).sum()) >= _ENOUGH:
            break
        n *= _GROWTH
    doubts = np.sqrt(each * (1 - each)) + 1e-6
    chosen, weights = drawn_by_weight(doubts, _JOINT_ROWS)
    meets = chances.draws(rows.iloc[chosen], rng)
    counts = np.clip(each.sum() + (meets - each[chosen]) @ (weights / doubts[chosen]), 0, len(rows))
    expected = float(counts.mean() / len(rows))
    # A sample of the rows has a scatter of its own.
    shares = counts / len(rows) if is_all else rng.beta(counts + 0.5, len(rows) - counts + 0.5)
    low, high = np.quantile(shares, [(1 - predictor.level) / 2, (1 + predictor.level) / 2])
    return expected, min(float(low), expected), max(float(high), expected)


def _as_bounds(goal: Goal) -> Goal:
    low = np.where(np.isnan(goal.threshold), goal.low, np.nextafter(goal.threshold, np.inf))
    return replace(goal, low=low, threshold=np.full(len(low), np.nan))


def _some_rows(predictor: Predictor, listed: Pool | None, n: int) -> tuple[pd.DataFrame, bool]:
    """Return up to `n` rows, and whether those are all that there are."""
    query, region = predictor.query, predictor.campaign.region
    if listed is not None:
        positions = query.rng.choice(listed.n_rows, min(n, listed.n_rows), replace=False)
        return query.schema.conform(listed.take(positions), "X_target"), n >= listed.n_rows
    assert region is not None
    rows = draw(region, n, query.rng)
    return query.schema.conform(rows, "the space"), len(rows) < n


class _Chances:
    """Asks the surrogates whether rows lie within a goal's bounds."""

    def __init__(self, predictor: Predictor, goal: Goal, *, with_noise: bool, is_own: bool) -> None:
        self.predictor, self.goal, self.with_noise, self.is_own = (
            predictor,
            goal,
            with_noise,
            is_own,
        )
        self.surrogates = {at: predictor.at_level(0, False)[at] for at in goal.bounded}

    def quickly(self, rows: pd.DataFrame) -> Floats:
        """Return each row's chance, in the most probable kernel alone."""
        quick, needs, _ = for_screening(self.surrogates)
        reader, found = self.predictor.fitter.reader.only(needs), []
        for start in range(0, len(rows), _BLOCK):
            block = rows.iloc[start : start + _BLOCK]
            read = self._with_known(block, reader(block))
            posteriors = {at: self._as_asked(part.posterior(read)) for at, part in quick.items()}
            found.append(np.exp(log_feasible(self.goal, posteriors)))
        return np.concatenate(found)

    def draws(self, rows: pd.DataFrame, rng: np.random.Generator) -> Floats:
        """Return, by joint draw and row, 1 where it lies within the bounds."""
        read = self._with_known(rows, self.predictor.fitter.reader(rows))
        meets = np.ones((_DRAWS, len(rows)))
        for at, part in self.surrogates.items():
            labels = part.posterior(read).sample(_DRAWS, rng, with_noise=self.with_noise)
            meets *= (labels >= self.goal.low[at]) & (labels <= self.goal.high[at])
        return meets

    def _with_known(self, rows: pd.DataFrame, read: Rows) -> Rows:
        return (
            replace(read, results=self.predictor.campaign.sheet.known_of(rows))
            if self.is_own
            else read
        )

    def _as_asked(self, posterior: Posterior) -> Posterior:
        return posterior if self.with_noise else replace(posterior, noise=0 * posterior.noise)
