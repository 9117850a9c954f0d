"""Properties that hold for any data."""

from unittest import mock

import joblib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.linear_model import Ridge
from support import STRATEGIES, make_rows, peak_memory, picks, seeded

import emcm_plugin as emcm
from emcm_plugin.tables import pools

pytestmark = pytest.mark.statistical
MODELS = [Ridge(), GradientBoostingRegressor(n_estimators=3, random_state=0)]


@st.composite
def problems(draw):
    """A fitted model, its rows and labels, and a coarse pool that is full of ties."""
    seed, n_labelled = draw(st.integers(0, 999)), draw(st.integers(8, 30))
    X, y = make_rows(n_labelled, 3, seed)
    pool = np.round(make_rows(draw(st.integers(1, 40)), 3, seed + 1)[0])
    return draw(st.sampled_from(MODELS)).fit(X, y), pool, X, y


@pytest.mark.slow
@pytest.mark.parametrize("strategy", STRATEGIES)
@seeded
@given(problems(), st.floats(0, 1), st.integers(1, 60))
def test_distinct_picks_unchanged_inputs_and_any_block_size(strategy, problem, share, cells):
    n, before = max(1, int(share * len(problem[1]))), joblib.hash(problem)
    expected = picks(strategy, *problem, n=n)
    assert len(set(expected) & set(range(len(problem[1])))) == n
    with mock.patch.object(pools, "BLOCK_CELLS", cells):
        assert picks(strategy, *problem, n=n) == expected
    assert joblib.hash(problem) == before


@pytest.mark.parametrize("measure", [emcm.expected_model_change, emcm.committee_variance])
@seeded
@given(problems(), st.randoms())
def test_scores_follow_a_permutation(measure, problem, random):
    model, pool, X, y = problem
    order = random.sample(range(len(pool)), len(pool))
    scores, shuffled = (
        measure(model, rows, X_training=X, y_training=y, random_state=0)
        for rows in (pool, pool[order])
    )
    np.testing.assert_allclose(shuffled, scores[order])


@pytest.mark.slow
def test_memory_does_not_grow_with_rows_times_trees(monkeypatch):
    monkeypatch.setattr(pools, "BLOCK_CELLS", 100_000)
    X, y = make_rows(20_040, 3)
    model = GradientBoostingRegressor(n_estimators=200, max_depth=1).fit(X[:40], y[:40])
    members = emcm.bootstrap_committee(model, X[:40], y[:40], n_members=1)
    with peak_memory() as peak:
        emcm.emcm_gbdt_sampling(model, X[40:], committee=members)
    assert peak[0] < 8e6  # all the super features would take 32 MB
