"""The one loop, its tiers and its quotas, on gains that are given."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import Ridge

from emcm_plugin.batch.acquisition.base import Acquisition, Sum
from emcm_plugin.batch.constraints import BARRED, LABELLED, NEW, Batch, NearCopies, Quota
from emcm_plugin.batch.problem import Problem
from emcm_plugin.batch.select import Scoring, extend
from emcm_plugin.strategies.query import Query
from emcm_plugin.surrogate.rows import Rows
from emcm_plugin.tables.candidate_pool import CandidatePool


class Fixed(Acquisition):
    def __init__(self, *gains):
        self.values, self.added = np.log(gains), []

    def logs(self):
        return self.values

    def add(self, candidate):
        self.added.append(candidate)

    def start(self, rows, pending, population):
        return self


def filled(gains, n, budget=None, **attributes):
    """Fill a batch from distinct rows, whose tiers, costs, chances or quotas are given."""
    size = len(gains.values)
    query = Query.read(Ridge(), np.arange(size)[:, None], n, random_state=0)
    problem = Problem(query, CandidatePool(query.pool), n, budget=budget)
    batch = Batch(problem, problem.sample, np.ones(size))
    vars(batch).update(attributes)
    extend(batch, Scoring(np.arange(size), [gains], []), n)
    return batch


def test_the_loop_takes_gain_times_chance_for_the_money():
    chances, costs = np.array([1, 0.1, 1, 1, 1, 1]), np.array([4.0, 1, 1, 2, 1, 1])
    gains, tiers = Fixed(8, 9, 3, 5, 0.5, 99), np.array([NEW] * 5 + [BARRED])
    told = {"tiers": tiers, "log_chances": np.log(chances), "log_prices": np.log(costs)}
    batch = filled(gains, 6, budget=5, costs=costs, **told)
    # By 3, 2.5, 2, 0.9 and 0.5 for the money; the third no longer fits.
    assert batch.picks == gains.added == [2, 3, 1, 4]
    np.testing.assert_allclose(np.exp(batch.gains), [3, 5, 0.9, 0.5])


def test_the_loop_uses_up_earlier_tiers_first():
    assert filled(Fixed(50, 1, 2), 3, tiers=np.array([LABELLED, NEW, NEW])).picks == [2, 1, 0]


@pytest.mark.parametrize(
    ("gains", "least", "most", "expected"),
    [
        ((9, 8, 7, 6, 2, 1, 3), 2, 4, [0, 6, 1, 4]),
        ((9, 8, 7, 6, 99, 98, 97), 2, 4, [4, 5, 6, 0]),
        ((9, 8, 7, 6, 99, 98, 97), 0, 1, [4, 0, 1, 2]),
    ],
)
def test_a_quota_is_served_evenly_and_not_exceeded(gains, least, most, expected):
    members = np.arange(7) >= 4
    quota = {"quotas": [Quota(members, least)], "is_far": members, "far_picks_left": most}
    assert filled(Fixed(*gains), 4, **quota).picks == expected


def test_a_loop_of_single_picks_gives_noisy_rows_a_third_of_their_share():
    def n_due(seed):
        query = Query.read(Ridge(), np.arange(10)[:, None], 1, random_state=seed)
        problem = Problem(query, CandidatePool(query.pool))
        return len(Batch(problem, problem.sample, np.repeat([0.05, 1], [6, 4])).quotas)

    assert np.mean([n_due(seed) for seed in range(150)]) == pytest.approx(0.2, abs=0.08)


def test_a_sum_measures_each_part_against_its_own_best_typical_row():
    rows = Rows(np.eye(4), keys=np.arange(4, dtype=np.uint64))
    mass, parts = np.array([1, 1, 1, 0]) / 3, [Fixed(1000, 500, 1e-9, 1e-9), Fixed(1e-12, 1, 2, 20)]
    gains = Sum(parts, np.array([1.0, 3])).start(rows, rows[:0], replace(rows, is_far=mass == 0))
    gains.add(1)
    np.testing.assert_allclose(np.exp(gains.logs() - gains.logs()[0]), [1, 2, 3, 30])
    assert [part.added for part in parts] == [[1], [1]]


def test_near_copies_of_picks_and_pending_rows_lose_nine_tenths():
    gains = NearCopies(np.array([[0], [1e-4], [0.5], [1.0]]), np.array([[1.0001]]))
    gains.add(0)
    np.testing.assert_allclose(np.exp(gains.logs()), [0.1, 0.1, 1, 0.1], rtol=1e-3)
