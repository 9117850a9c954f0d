"""The published score is the gradient of the loss that the model was fitted with."""

import numpy as np
import pytest
from catboost import CatBoostRegressor
from lightgbm import LGBMRegressor
from modAL.models import ActiveLearner, CommitteeRegressor
from skactiveml.regressor import SklearnRegressor
from sklearn.compose import TransformedTargetRegressor
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import (
    BaggingRegressor,
    HistGradientBoostingRegressor,
    RandomForestRegressor,
    VotingRegressor,
)
from sklearn.linear_model import GammaRegressor, PoissonRegressor, Ridge, TweedieRegressor
from sklearn.metrics import mean_tweedie_deviance
from sklearn.multioutput import MultiOutputRegressor
from sklearn.neighbors import KNeighborsRegressor
from sklearn.preprocessing import PowerTransformer
from support import literal_change, make_rows, picks, with_ones
from xgboost import XGBRegressor

import emcm_plugin as emcm
from emcm_plugin.extractors import compiled

LIGHTGBM = {"n_estimators": 8, "min_child_samples": 5, "verbose": -1}
CATBOOST = {"iterations": 8, "verbose": 0, "allow_writing_files": False}


def logged(model):
    return TransformedTargetRegressor(model, func=np.log, inverse_func=np.exp)


def vote(member):
    return VotingRegressor([("only", member)])


def deviance_slopes(model, member, pool, power, has_log_link):
    """Half the Tweedie deviance's slope in the raw prediction, by finite differences."""
    slopes = []
    for own, guess in zip(np.float64(model.predict(pool)), member.predict(pool), strict=True):
        moved = own * np.exp([-1e-5, 1e-5]) if has_log_link else own + np.array([-1e-5, 1e-5])
        low, high = (mean_tweedie_deviance([float(guess)], [each], power=power) for each in moved)
        slopes.append((high - low) / 4e-5)
    return np.array(slopes)


@pytest.mark.parametrize(
    ("model", "power", "has_log_link"),
    [
        (PoissonRegressor(), 1, True),
        (GammaRegressor(), 2, True),
        (TweedieRegressor(power=1.3), 1.3, True),
        (TweedieRegressor(power=0, link="log"), 0, True),
        (TweedieRegressor(power=0), 0, False),
        (TweedieRegressor(power=2, link="identity"), 2, False),
        (LGBMRegressor(app="gamma", **LIGHTGBM), 2, True),
        (VotingRegressor([("a", GammaRegressor()), ("b", GammaRegressor(alpha=9))]), 2, True),
        (BaggingRegressor(TweedieRegressor(power=1.3), 3), 1.3, True),
        (SklearnRegressor(GammaRegressor()), 2, True),
        (HistGradientBoostingRegressor(loss="gamma", max_iter=8), 2, True),
        (LGBMRegressor(objective="gamma", **LIGHTGBM), 2, True),
        (LGBMRegressor(objective="tweedie", **LIGHTGBM), 1.5, True),
        (LGBMRegressor(objective="tweedie", tweedie_variance_power=1.8, **LIGHTGBM), 1.8, True),
        (XGBRegressor(objective="reg:gamma", n_estimators=8), 2, True),
        (XGBRegressor(objective="reg:tweedie", tweedie_variance_power=1.2), 1.2, True),
        (CatBoostRegressor(loss_function="Tweedie:variance_power=1.7", **CATBOOST), 1.7, True),
    ],
    ids=lambda value: type(value).__name__ if hasattr(value, "fit") else None,
)
def test_a_tweedie_loss(model, power, has_log_link, data):
    X, y, pool = data
    pool = pool[:20]
    (member,) = emcm.bootstrap_committee(model.fit(X, y), X, y, n_members=1)
    slopes = deviance_slopes(model, member, pool, power, has_log_link)
    expected = abs(slopes) * np.linalg.norm(emcm.super_features(model, pool), axis=1)
    scores = emcm.expected_model_change(model, pool, committee=[member])
    np.testing.assert_allclose(scores, expected, rtol=1e-4, atol=1e-8)


@pytest.mark.parametrize(
    "model",
    [
        RandomForestRegressor(4, criterion="poisson"),
        LGBMRegressor(objective="huber", **LIGHTGBM),
        VotingRegressor([("a", GammaRegressor()), ("b", TweedieRegressor(power=1.3))]),
        VotingRegressor([("a", logged(Ridge())), ("b", Ridge())]),
    ],
)
def test_other_losses_keep_the_plain_gap(model, data):
    X, y, pool = data
    members = emcm.bootstrap_committee(model.fit(X, y), X, y)
    expected = literal_change(model, members, pool, emcm.super_features(model, pool))
    np.testing.assert_allclose(emcm.expected_model_change(model, pool, committee=members), expected)


@pytest.mark.parametrize(
    ("wrapped", "by_hand"),
    [
        (logged(Ridge()), Ridge()),
        (logged(LGBMRegressor(**LIGHTGBM)), LGBMRegressor(**LIGHTGBM)),
        (MultiOutputRegressor(logged(Ridge())), MultiOutputRegressor(Ridge())),
        (vote(logged(Ridge())), vote(Ridge())),
    ],
    ids=["ridge", "trees", "each target", "vote"],
)
def test_a_log_target_scores_as_logs_taken_by_hand(wrapped, by_hand, data):
    X, y, pool = data
    if isinstance(wrapped, MultiOutputRegressor):
        y = np.column_stack([y, X[:, 3] ** 2])

    def scores(model, labels):
        known = {"X_training": X, "y_training": labels, "random_state": 0}
        return emcm.expected_model_change(model.fit(X, labels), pool, **known)

    np.testing.assert_allclose(scores(wrapped, np.exp(y)), scores(by_hand, y), rtol=1e-5)


def test_a_guess_that_no_label_could_be_abstains(data):
    X, y, pool = data
    model = logged(Ridge()).fit(X, y)
    members = [DummyRegressor(strategy="constant", constant=each).fit(X, y) for each in (-1, 5)]
    gaps = abs(np.log(model.predict(pool) / 5)) / 2
    expected = gaps * np.linalg.norm(with_ones(pool), axis=1)
    np.testing.assert_allclose(emcm.expected_model_change(model, pool, committee=members), expected)


def test_xgboosts_squared_log_error(data):
    X, y, pool = data
    model = XGBRegressor(objective="reg:squaredlogerror", min_child_weight=0).fit(X, y)
    members = emcm.bootstrap_committee(model, X, y, n_members=2)
    phi = emcm.super_features(model, pool)
    expected = literal_change(
        model, members, pool, phi, lambda f, y: np.log((1 + f) / (1 + y)) / (1 + f)
    )
    scores = emcm.expected_model_change(model, pool, committee=members)
    np.testing.assert_allclose(scores, expected, rtol=1e-6, atol=1e-12)


def test_a_loaded_xgboost_model_keeps_its_tweedie_power(data):
    X, y, pool = data
    model = XGBRegressor(objective="reg:tweedie", tweedie_variance_power=1.1, n_estimators=5)
    model.fit(X, y).save_model("model.json")
    loaded = XGBRegressor()
    loaded.load_model("model.json")
    member = Ridge().fit(X, y)
    slopes = deviance_slopes(model, member, pool[:9], 1.1, True)
    expected = abs(slopes) * np.linalg.norm(emcm.super_features(model, pool[:9]), axis=1)
    scores = emcm.expected_model_change(loaded, pool[:9], committee=[member])
    np.testing.assert_allclose(scores, expected, rtol=1e-4)


@pytest.mark.slow
def test_the_compiled_scorer_keeps_the_loss(data, monkeypatch):
    X, y, pool = data
    model = TweedieRegressor(power=2, link="identity").fit(X, y)
    members = [Ridge().fit(X, y)]
    monkeypatch.setattr(compiled, "MIN_ROWS", 1)
    monkeypatch.setattr(compiled, "MIN_ROWS_FOR_LINEAR", 1)
    expected = literal_change(model, members, pool, with_ones(pool), lambda f, y: (f - y) / f**2)
    np.testing.assert_allclose(emcm.expected_model_change(model, pool, committee=members), expected)


@pytest.mark.parametrize("is_wrapped", [False, True])
def test_the_gap_starts_at_an_output_that_the_inverse_folds(is_wrapped, data):
    X, y, pool = data
    y = np.maximum(y - 12, 0)[:, None]
    model = TransformedTargetRegressor(Ridge(), func=np.sqrt, inverse_func=np.square)
    model = (MultiOutputRegressor(model) if is_wrapped else model).fit(X, y)
    roots = np.ravel((model.estimators_[0] if is_wrapped else model).regressor_.predict(pool))
    assert roots.min() < 0
    member = DummyRegressor(strategy="constant", constant=4).fit(X, y)
    expected = abs(roots - 2) * np.linalg.norm(with_ones(pool), axis=1)
    np.testing.assert_allclose(
        emcm.expected_model_change(model, pool, committee=[member]), expected
    )


@pytest.mark.parametrize(
    "models",
    [
        [logged(Ridge()), Ridge(), Ridge(alpha=50)],
        [TransformedTargetRegressor(Ridge(), transformer=PowerTransformer()) for _ in range(3)],
    ],
    ids=["mixed", "shared"],
)
def test_a_committees_loss_does_not_depend_on_its_order(models, data):
    X, y, pool = data
    learners = [
        ActiveLearner(model, X_training=X[at::3], y_training=y[at::3])
        for at, model in enumerate(models)
    ]
    forwards = emcm.expected_model_change(CommitteeRegressor(learners), pool)
    backwards = emcm.expected_model_change(CommitteeRegressor(learners[::-1]), pool)
    np.testing.assert_allclose(forwards, backwards)
    guesses = np.array([learner.predict(pool) for learner in learners])
    plain = abs(guesses - guesses.mean(axis=0)).mean(axis=0) * np.linalg.norm(
        with_ones(pool), axis=1
    )
    assert np.allclose(forwards, plain) == isinstance(models[1], Ridge)


@pytest.mark.statistical
@pytest.mark.parametrize("n_targets", [1, 2, 5, 12])
@pytest.mark.parametrize("is_inside", [False, True])
def test_the_batch_rule_goes_by_a_log_target_wherever_it_is(n_targets, is_inside):
    X, y = make_rows(280)
    logs = y[:80, None] / 2 + np.sin(X[:80] @ np.random.default_rng(0).normal(size=(5, n_targets)))
    neighbours = KNeighborsRegressor(4)
    model = MultiOutputRegressor(logged(neighbours)) if is_inside else logged(neighbours)

    def batch(model, labels):
        model.fit(X[:80], labels)
        return set(picks(emcm.emcm_batch_sampling, model, X[80:], X[:80], labels, n=20))

    assert len(batch(model, np.exp(logs)) & batch(neighbours, logs)) >= 17
