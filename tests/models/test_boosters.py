"""A Booster from a library's own `train` function stands for its estimator."""

import pickle

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from support import STRATEGIES, lab_sheet, make_messy, make_rows, picks

import emcm_plugin as emcm

ROWS, LABELS = make_rows(200)
X, y, POOL = ROWS[:80], LABELS[:80], ROWS[80:]
KNOWN = {"X_training": X, "y_training": y, "random_state": 0}


def lightgbm_pair(X=X, y=y, **settings):
    settings = {"min_child_samples": 4, "num_leaves": 5, "verbose": -1, "n_jobs": 1} | settings
    booster = lightgbm.train(settings, lightgbm.Dataset(X, y), 6)
    return booster, lightgbm.LGBMRegressor(n_estimators=6, **settings).fit(X, y)


def xgboost_pair(X=X, y=y, **settings):
    settings = {"learning_rate": 0.4, "n_jobs": 1} | settings
    booster = xgboost.train(settings, xgboost.DMatrix(X, y, enable_categorical=True), 6)
    is_frame = isinstance(X, pd.DataFrame)
    estimator = xgboost.XGBRegressor(n_estimators=6, enable_categorical=is_frame, **settings)
    return booster, estimator.fit(X, y)


PAIRS = pytest.mark.parametrize("pair", [lightgbm_pair, xgboost_pair])


@pytest.mark.filterwarnings("ignore:.*dart")
@pytest.mark.parametrize(
    ("pair", "settings"),
    [
        (lightgbm_pair, {"objective": "tweedie", "tweedie_variance_power": 1.2, "max_bin": 9}),
        (lightgbm_pair, {"subsample": 0.6, "subsample_freq": 1, "colsample_bytree": 0.6}),
        (lightgbm_pair, {"colsample_bytree": 0.5, "random_state": 7, "reg_lambda": 3}),
        (lightgbm_pair, {"monotone_constraints": [-1, 0, 0, 0, 0], "boosting_type": "dart"}),
        (lightgbm_pair, {"interaction_constraints": [[0], [1, 2]]}),
        (xgboost_pair, {"max_depth": 2, "reg_lambda": 4, "base_score": 3.0}),
        (xgboost_pair, {"objective": "reg:tweedie", "tweedie_variance_power": 1.2}),
        (xgboost_pair, {"objective": "reg:quantileerror", "quantile_alpha": 0.8}),
        (xgboost_pair, {"subsample": 0.6, "random_state": 7, "num_parallel_tree": 2}),
        (xgboost_pair, {"monotone_constraints": "(-1,0,0,0,0)", "tree_method": "exact"}),
        (xgboost_pair, {"interaction_constraints": "[[0], [1, 2]]"}),
        (xgboost_pair, {"booster": "dart", "rate_drop": 0.5}),
    ],
)
def test_members_have_the_settings_that_trained_it(pair, settings, capfd):
    booster, estimator = pair(**settings)
    before = pickle.dumps(booster)
    capfd.readouterr()
    found, expected = (emcm.expected_model_change(m, POOL, **KNOWN) for m in (booster, estimator))
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-6)
    assert capfd.readouterr() == ("", "") and pickle.dumps(booster) == before


@PAIRS
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_every_strategy_picks_as_for_the_estimator(pair, strategy):
    booster, estimator = pair()
    assert picks(strategy, booster, POOL, X, y) == picks(strategy, estimator, POOL, X, y)


@PAIRS
@pytest.mark.containers
def test_a_frame_with_categories(pair):
    rows, labels = make_messy()
    rows = rows[["dose mg", "site"]].set_axis(["dose", "site"], axis=1)
    known = {"X_training": rows[:120], "y_training": labels[:120], "random_state": 0}
    models = pair(rows[:120], labels[:120])
    found, expected = (emcm.expected_model_change(m, rows[120:], **known) for m in models)
    np.testing.assert_allclose(found, expected, rtol=1e-4)


@PAIRS
@pytest.mark.slow
def test_estimates_sheets_comparisons_and_streams(pair):
    def results(model):
        sheet, _ = lab_sheet()
        sizes = {"n_rounds": 1, "n_repeats": 2, "progress": False, "random_state": 0}
        comparison = emcm.compare_strategies(model, ROWS, LABELS, {"q": emcm.qbc_sampling}, **sizes)
        sampler = emcm.StreamSampler(model, 0.2, random_state=0)
        return [
            *emcm.estimate_error(model, POOL, **KNOWN),
            *comparison.curves["rmse"],
            *sampler.query(POOL, X_training=X, y_training=y),
            *emcm.plan_batch(model, sheet, "y", 4, random_state=0)["predicted"],
        ]

    booster, estimator = pair()
    np.testing.assert_allclose(results(booster), results(estimator), rtol=1e-4)


def test_a_booster_that_stopped_early_gives_members_of_that_size():
    settings = {"learning_rate": 0.9, "min_child_samples": 3, "verbose": -1}
    watched = lightgbm.Dataset(POOL, LABELS[80:])
    stopping = [lightgbm.early_stopping(2, verbose=False)]
    booster = lightgbm.train(settings, lightgbm.Dataset(X, y), 99, [watched], callbacks=stopping)
    member = emcm.bootstrap_committee(booster, X, y)[0]
    assert member.booster_.num_trees() == booster.best_iteration < 50
    watch = {"evals": [(xgboost.DMatrix(POOL, LABELS[80:]), "test")], "verbose_eval": False}
    booster = xgboost.train(
        {"eta": 0.9}, xgboost.DMatrix(X, y), 99, early_stopping_rounds=2, **watch
    )
    member = emcm.bootstrap_committee(booster, X, y)[0]
    assert member.get_booster().num_boosted_rounds() == booster.best_iteration + 1 < 50


def test_lightgbms_file_keeps_the_settings():
    booster, estimator = lightgbm_pair()
    loaded = lightgbm.Booster(model_str=booster.model_to_string())
    assert picks(emcm.qbc_sampling, loaded, POOL, X, y) == picks(
        emcm.qbc_sampling, estimator, POOL, X, y
    )


def loaded_xgboost():
    booster, estimator = xgboost_pair(max_depth=2)
    return xgboost.Booster(model_file=booster.save_raw()), estimator


def linear_xgboost():
    return xgboost_pair(booster="gblinear", updater="coord_descent", reg_lambda=0.1)


def lightgbm_with_a_function():
    settings = {"objective": lambda f, rows: (f - rows.get_label(), np.ones(len(f))), "verbose": -1}
    estimator = lightgbm.LGBMRegressor(n_estimators=6, boost_from_average=False, verbose=-1)
    return lightgbm.train(settings, lightgbm.Dataset(X, y), 6), estimator.fit(X, y)


@pytest.mark.parametrize("pair", [loaded_xgboost, linear_xgboost, lightgbm_with_a_function])
def test_a_booster_without_its_settings_serves_whatever_needs_no_refit(pair):
    booster, estimator = pair()
    with pytest.raises(ValueError, match="cannot be refitted.*committee.*emcm_batch_sampling"):
        picks(emcm.qbc_sampling, booster, POOL, X, y)
    members = {"committee": [booster, lightgbm_pair()[0]]}
    for strategy, options in ((emcm.emcm_gbdt_sampling, members), (emcm.emcm_batch_sampling, {})):
        expected = picks(strategy, estimator, POOL, X, y, **options)
        assert picks(strategy, booster, POOL, X, y, **options) == expected
    assert len(picks(emcm.emcm_batch_sampling, booster, POOL, X, y, goal="max")) == 5


def test_a_booster_of_classes_is_refused():
    classes = (y > 10).astype(int)
    settings = {"objective": "multi:softmax", "num_class": 2}
    for booster in (
        lightgbm.train({"objective": "binary", "verbose": -1}, lightgbm.Dataset(X, classes), 1),
        xgboost.train(settings, xgboost.DMatrix(X, classes), 1),
    ):
        with pytest.raises(TypeError, match="classifier"):
            emcm.random_sampling(booster, POOL)
