"""The published score is the gradient of the loss that the model was fitted with."""

import numpy as np
import pytest
from catboost import CatBoostRegressor
from lightgbm import LGBMRegressor
from sklearn.compose import TransformedTargetRegressor
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import GammaRegressor, PoissonRegressor, Ridge, TweedieRegressor
from sklearn.metrics import mean_tweedie_deviance
from sklearn.multioutput import MultiOutputRegressor
from support import literal_change, with_ones
from xgboost import XGBRegressor

import emcm_plugin as emcm

LIGHTGBM = {"n_estimators": 8, "min_child_samples": 5, "verbose": -1}
CATBOOST = {"iterations": 8, "verbose": 0, "allow_writing_files": False}


def logged(model):
    return TransformedTargetRegressor(model, func=np.log, inverse_func=np.exp)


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
    [RandomForestRegressor(4, criterion="poisson"), LGBMRegressor(objective="huber", **LIGHTGBM)],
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
    ],
    ids=["ridge", "trees", "each target"],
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
