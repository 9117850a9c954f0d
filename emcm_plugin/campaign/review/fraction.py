"""The fraction of some rows that lies above a threshold or within bounds, however rare that is.

Every row's chance is summed. Joint draws on the rows most in doubt then say how far off that sum
may be, each standing for as many rows as it was unlikely to be chosen.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from sklearn.utils import gen_batches

from emcm_plugin._typing import Floats, Mask, Table
from emcm_plugin.batch.goal import Goal, log_feasible
from emcm_plugin.campaign.dependence import draw_labels
from emcm_plugin.campaign.predictor import Predictor
from emcm_plugin.campaign.review.findings import Figure, summarised
from emcm_plugin.space.sampling import sample_by_chance
from emcm_plugin.surrogate.rows import Rows
from emcm_plugin.tables.pools import Pool
from emcm_plugin.tables.ranking import drawn_by_weight

# The sample grows until it has enough rows on the rarer side to count them to within 5%.
_FIRST_ROWS = 2**13
_MOST_ROWS = 2**19  # holds 50 rows of a 1 in 10,000
_GROWTH = 8
_ENOUGH = 400

_JOINT_ROWS = 1024
_DRAWS = 1000


def fraction(predictor: Predictor, listed: Pool | None, are_own: bool) -> Figure | None:
    """Return the fraction of some listed rows, or else of the space.

    `are_own` says whether the rows are the sheet's, of which some results may be known.
    """
    if predictor.goal is None or (listed is not None and not listed.n_rows):
        return None
    goal = predictor.goal.with_thresholds_as_bounds()
    if not len(goal.bounded) or not set(goal.bounded) <= set(predictor.at_level()):
        return None
    judge = _Judge(predictor, goal, with_noise=listed is not None, are_own=are_own)

    n_rows = _FIRST_ROWS
    while True:
        rows, is_all = _some_rows(predictor, listed, n_rows)
        chances = judge.rough_chances(rows)
        if is_all or n_rows >= _MOST_ROWS or min(chances.sum(), (1 - chances).sum()) >= _ENOUGH:
            break
        n_rows *= _GROWTH

    # The rough chances are a control variate, which the draws correct.
    doubts = np.sqrt(chances * (1 - chances)) + 1e-6
    chosen, weights = drawn_by_weight(doubts, _JOINT_ROWS)
    corrections = (judge.draws(rows.iloc[chosen]) - chances[chosen]) @ (weights / doubts[chosen])
    counts = np.clip(chances.sum() + corrections, 0, len(rows))
    shares = counts / len(rows)
    if not is_all:  # a sample of the rows has a scatter of its own
        shares = predictor.query.rng.beta(counts + 0.5, len(rows) - counts + 0.5)
    return summarised(counts.mean() / len(rows), shares, predictor.level)


def _some_rows(predictor: Predictor, listed: Pool | None, n: int) -> tuple[pd.DataFrame, bool]:
    """Return up to `n` rows, and whether those are all that there are."""
    query = predictor.query
    if listed is not None:
        positions = query.rng.choice(listed.n_rows, min(n, listed.n_rows), replace=False)
        return query.schema.conform(listed.take(positions), "X_target"), n >= listed.n_rows
    region = predictor.campaign.region
    assert region is not None
    cells, is_all = sample_by_chance(region, n, query.rng)
    return query.schema.conform(region.write(cells), "the space"), is_all


@dataclass(frozen=True)
class _Judge:
    """Asks the surrogates whether rows lie within a goal's bounds."""

    predictor: Predictor
    goal: Goal
    with_noise: bool
    are_own: bool

    def rough_chances(self, rows: pd.DataFrame) -> Floats:
        """Return each row's chance, in the most probable kernel alone."""
        processes = self.predictor.at_level(0, self._in_new_groups(rows))
        rough = {target: processes[target].rough for target in self.goal.bounded}
        needs = frozenset[str]().union(*(each.needs for each in rough.values()))
        encode = self.predictor.problem.encoding(needs)
        chances = []
        for block in gen_batches(len(rows), _FIRST_ROWS):
            encoded = self._encode(encode, rows.iloc[block])
            posteriors = {target: each.posterior(encoded) for target, each in rough.items()}
            if not self.with_noise:
                posteriors = {
                    t: replace(each, noise=0 * each.noise) for t, each in posteriors.items()
                }
            chances.append(np.exp(log_feasible(self.goal, posteriors)) * self._can_count(encoded))
        return np.concatenate(chances)

    def draws(self, rows: pd.DataFrame) -> Floats:
        """Return, by joint draw and row, 1 where it lies within the bounds."""
        predictor = self.predictor
        campaign = predictor.campaign
        encoded = self._encode(predictor.problem.encode, rows)
        targets = self.goal.bounded.tolist()
        posteriors = dict(predictor.posteriors(encoded, self._in_new_groups(rows), targets))
        groups = None
        if campaign.roles.group and (self.are_own or campaign.group_is_input):
            groups = campaign.groups_of(rows)[0]
        labels = draw_labels(
            predictor, posteriors, _DRAWS, with_noise=self.with_noise, groups=groups
        )
        is_within = ((labels >= self.goal.low) & (labels <= self.goal.high)).all(axis=2)
        return np.asarray(is_within & self._can_count(encoded), dtype=float)

    def _in_new_groups(self, rows: pd.DataFrame) -> bool:
        return self.predictor.mostly_in_new_groups(rows, are_own=self.are_own)

    def _encode(self, encode: Callable[[Table], Rows], rows: pd.DataFrame) -> Rows:
        results = self.predictor.campaign.sheet.known_of(rows) if self.are_own else None
        return replace(encode(rows), results=results)

    def _can_count(self, rows: Rows) -> Mask:
        """Mark the rows that can be found within bounds. A threshold asks about all of them."""
        if self.predictor.campaign.is_search:
            return self.predictor.likely_to_succeed(rows)
        return np.ones(len(rows), dtype=bool)
