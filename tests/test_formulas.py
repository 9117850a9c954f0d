"""Each published rule against a literal loop."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from modAL.models import ActiveLearner, CommitteeRegressor
from modAL.utils.combination import make_linear_combination
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.multioutput import MultiOutputRegressor
from sklearn.tree import DecisionTreeRegressor
from support import learner_for, literal_change, make_rows, picks, with_ones

import emcm_plugin as emcm
from emcm_plugin.strategies import farthest


def stage_outputs(model, X):
    return np.column_stack([0.1 * tree.predict(X) for tree in model.estimators_[:, 0]])


@pytest.mark.parametrize(
    ("strategy", "model", "phi"),
    [
        (emcm.emcm_linear_sampling, LinearRegression(), lambda _, X: with_ones(X)),
        (emcm.emcm_linear_sampling, LinearRegression(fit_intercept=False), lambda _, X: X),
        (emcm.emcm_gbdt_sampling, GradientBoostingRegressor(n_estimators=12), stage_outputs),
    ],
)
def test_equations_14_and_18(strategy, model, phi, data):
    X, y, pool = data
    members = emcm.bootstrap_committee(model.fit(X, y), X, y, random_state=0)
    assert len(members) == 4
    expected = literal_change(model, members, pool, phi(model, pool))
    np.testing.assert_allclose(emcm.expected_model_change(model, pool, committee=members), expected)
    positions, scores = strategy(model, pool, 9, X_training=X, y_training=y, random_state=0)
    assert positions.tolist() == np.argsort(-expected)[:9].tolist()
    np.testing.assert_allclose(scores, expected[positions])


def test_several_linear_targets_use_the_whole_gradient(data):
    X, y, pool = data
    Y = np.column_stack([y, 10 * X[:, 3] ** 2])
    for model in (Ridge().fit(X, Y), MultiOutputRegressor(Ridge()).fit(X, Y)):
        members = emcm.bootstrap_committee(model, X, Y)
        np.testing.assert_allclose(
            emcm.expected_model_change(model, pool, committee=members),
            literal_change(model, members, pool, with_ones(pool)),
        )


def test_each_tree_moves_only_with_its_own_target(data):
    X, y, pool = data
    Y = np.column_stack([y, 10 * X[:, 3] ** 2])
    model = MultiOutputRegressor(GradientBoostingRegressor(n_estimators=4)).fit(X, Y)
    (member,) = emcm.bootstrap_committee(model, X, Y, n_members=1)
    gaps = model.predict(pool) - member.predict(pool)
    gradient = np.hstack([gaps[:, [t]] * stage_outputs(model.estimators_[t], pool) for t in (0, 1)])
    np.testing.assert_allclose(
        emcm.expected_model_change(model, pool, committee=[member]),
        np.linalg.norm(gradient, axis=1),
    )


def test_qbc_is_the_variance_of_the_same_committee(data):
    X, y, pool = data
    model = Ridge().fit(X, y)
    members = emcm.bootstrap_committee(model, X, y, random_state=0)
    expected = np.var([member.predict(pool) for member in members], axis=0)
    np.testing.assert_allclose(emcm.committee_variance(model, pool, committee=members), expected)
    assert picks(emcm.qbc_sampling, model, pool, X, y) == np.argsort(-expected)[:5].tolist()


def test_a_committee_regressor_is_its_own_committee(data):
    X, y, pool = data
    learners = [ActiveLearner(Ridge(), X_training=X[k::3], y_training=y[k::3]) for k in range(3)]
    committee = CommitteeRegressor(learners)
    expected = literal_change(committee, learners, pool, with_ones(pool))
    np.testing.assert_allclose(emcm.expected_model_change(committee, pool), expected)
    variance = committee.predict(pool, return_std=True)[1] ** 2
    np.testing.assert_allclose(emcm.committee_variance(committee, pool), variance)
    np.testing.assert_allclose(
        emcm.committee_variance(Ridge().fit(X, y), pool, committee=committee), variance
    )


def test_measures_combine_in_modal(data):
    X, y, pool = data
    learner = learner_for(Ridge(), emcm.qbc_sampling, X, y)
    measures = emcm.expected_model_change, emcm.committee_variance
    combined = make_linear_combination(*measures, weights=[1, 3])(learner, pool, random_state=0)
    change, variance = (measure(learner, pool, random_state=0) for measure in measures)
    np.testing.assert_allclose(combined, change + 3 * variance)


def test_ties_follow_the_seed_and_not_the_row_order(data):
    X, y, pool = data
    model = DecisionTreeRegressor(max_depth=2).fit(X, y)
    members, copies = emcm.bootstrap_committee(model, X, y), np.repeat(pool[:1], 500, axis=0)
    query = partial(picks, emcm.qbc_sampling, model, copies, X, y, committee=members)
    assert query(random_state=1) == query(random_state=1) != query(random_state=2)
    assert max(query()) > 50


def literal_farthest(pool, X, n, predictions=None, y=None):
    centres, chosen = [(X[j], None if y is None else y[j]) for j in range(len(X))], []
    for _ in range(n):
        scores = [
            min(
                np.linalg.norm(row - x) * (1 if y is None else abs(predictions[i] - label))
                for x, label in centres
            )
            for i, row in enumerate(pool)
        ]
        chosen.append(int(np.argmax(scores)))
        centres.append((pool[chosen[-1]], None if y is None else predictions[chosen[-1]]))
    return chosen


@pytest.mark.parametrize("leaders_per_pick", [1, 4])
@pytest.mark.parametrize("offset", [0, 1e8])
def test_greedy_and_igs(monkeypatch, leaders_per_pick, offset):
    monkeypatch.setattr(farthest, "MIN_LEADERS", 1)
    monkeypatch.setattr(farthest, "LEADERS_PER_PICK", leaders_per_pick)
    rows, labels = make_rows(150, 3)
    X, y, pool = rows[:8] + offset, labels[:8], rows[8:] + offset
    model = Ridge().fit(X, y)
    assert picks(emcm.greedy_sampling, model, pool, X, y, n=12) == literal_farthest(pool, X, 12)
    expected = literal_farthest(pool, X, 12, model.predict(pool), y)
    assert picks(emcm.igs_sampling, model, pool, X, y, n=12) == expected


def test_greedy_on_a_grid():
    grid = np.arange(11.0)[:, None]
    positions, scores = emcm.greedy_sampling(Ridge(), grid, 2, X_training=[[0.0]])
    assert (positions.tolist(), scores.tolist()) == ([10, 5], [10, 5])
    assert emcm.greedy_sampling(Ridge(), [[0.0], [4], [5], [12]], 3)[0].tolist() == [2, 3, 0]


def test_greedy_distances_between_mixed_rows():
    labelled = pd.DataFrame({"x": [0.0], "kind": ["a"], "day": pd.to_datetime(["2020-01-01"])})
    pool = pd.DataFrame(
        {
            "x": [np.nan, 0.0, 0.0],
            "kind": ["a", "b", "a"],
            "day": pd.to_datetime(["2020-01-01", "2020-01-01", "2020-01-04"]),
        }
    )
    positions, scores = emcm.greedy_sampling(None, pool, 3, X_training=labelled)
    assert positions.tolist() == [2, 1, 0]
    np.testing.assert_allclose(scores, [3, np.sqrt(2), 0])


def test_lcmd(data):
    X, y, pool = data
    X, y = X[:15], y[:15]
    model = Ridge().fit(X, y)
    members = emcm.bootstrap_committee(model, X, y, n_members=10, random_state=0)

    def coordinates(rows):
        votes = np.column_stack([member.predict(rows) for member in members])
        return votes - votes.mean(axis=1, keepdims=True)

    points, centres, expected = coordinates(pool), list(coordinates(X)), []
    for _ in range(10):
        squares = np.array([[np.sum((p - c) ** 2) for c in centres] for p in points])
        owner, gap = squares.argmin(axis=1), squares.min(axis=1)
        largest = max(range(len(centres)), key=lambda c, o=owner, g=gap: g[o == c].sum())
        expected.append(int(np.argmax(gap * (owner == largest))))
        centres.append(points[expected[-1]])
    assert picks(emcm.lcmd_sampling, model, pool, X, y, n=10) == expected


def test_random_sampling_is_uniform():
    draws = [emcm.random_sampling(None, np.eye(5), 2, random_state=s)[0] for s in range(500)]
    assert np.abs(np.bincount(np.ravel(draws)) - 200).max() < 45  # four standard deviations
