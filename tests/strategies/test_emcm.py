"""Equations 14 and 18, against a literal loop."""

from functools import partial

import numpy as np
import pytest
from modAL.models import ActiveLearner, CommitteeRegressor
from modAL.utils.combination import make_linear_combination
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.multioutput import MultiOutputRegressor
from sklearn.tree import DecisionTreeRegressor
from support import Offer, learner_for, literal_change, picks, with_ones

import emcm_plugin as emcm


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


def test_super_features_that_are_all_zero_are_reported(register, data):
    X, y, pool = data
    register(Offer(np.zeros_like))
    model = Ridge().fit(X, y)
    with pytest.warns(emcm.EmcmWarning, match="scores 0.*plugin Offer"):
        found = picks(emcm.emcm_linear_sampling, model, pool, X, y)
    assert found == picks(emcm.greedy_sampling, model, pool, X, y)
    with pytest.warns(emcm.EmcmWarning, match="scores 0"):
        emcm.expected_model_change(model, pool, X_training=X, y_training=y)
