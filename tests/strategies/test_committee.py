"""How members are refitted, for models as people configure them."""

import pickle
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from catboost import CatBoostRegressor
from lightgbm import LGBMRegressor
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.ensemble import (
    GradientBoostingRegressor,
    HistGradientBoostingRegressor,
    RandomForestRegressor,
)
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, PolynomialFeatures, StandardScaler
from support import USE_MODEL, literal_change, make_messy, make_rows, picks, with_ones
from xgboost import XGBRegressor

import emcm_plugin as emcm

HELD_OUT = make_rows(60, seed=1)


class Recorder(RegressorMixin, BaseEstimator):
    def fit(self, X, y, **params):
        self.seen_ = X, y, params
        return self

    def predict(self, X):
        return X[:, 0]


def votes(members, pool):
    return np.array([member.predict(pool) for member in members])


def test_members_see_resamples_with_their_own_weights():
    X = np.arange(30.0)[:, None]
    params = {"sample_weight": pd.Series(X[:, 0] + 1, index=range(30, 0, -1)), "tag": "same"}
    members = emcm.bootstrap_committee(Recorder(), X, 2 * X[:, 0], fit_params=params)
    for rows, labels, seen in (member.seen_ for member in members):
        assert len(rows) == 30 > len(np.unique(rows))
        np.testing.assert_array_equal(labels, 2 * rows[:, 0])
        np.testing.assert_array_equal(seen["sample_weight"], rows[:, 0] + 1)
        assert seen["tag"] == "same"
    assert len({member.seen_[0].tobytes() for member in members}) == 4


@pytest.mark.parametrize(
    "model",
    [
        make_pipeline(StandardScaler(), RandomForestRegressor(5)),
        LGBMRegressor(n_estimators=5, colsample_bytree=0.5),
        XGBRegressor(n_estimators=5, subsample=0.5),
    ],
)
@pytest.mark.slow
def test_same_members_for_any_n_jobs(model, data):
    X, y, pool = data
    one, two = (emcm.bootstrap_committee(model, X, y, random_state=0, n_jobs=n) for n in (1, 2))
    np.testing.assert_array_equal(votes(one, pool), votes(two, pool))


class MyPipeline(Pipeline):
    def predict(self, X):
        return np.minimum(super().predict(X), 11)


class MyRidge(Ridge):
    pass


def expanded():
    return make_pipeline(StandardScaler(), PolynomialFeatures(include_bias=False))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda: make_pipeline(expanded(), "passthrough", make_pipeline(MyRidge())),
        lambda: MyPipeline([("a", expanded()), ("b", Ridge())]),
        lambda: GridSearchCV(make_pipeline(expanded(), Ridge()), {"ridge__alpha": [1, 9]}),
        lambda: make_pipeline(expanded(), GridSearchCV(Ridge(), {"alpha": [1, 9]})),
        lambda: TransformedTargetRegressor(
            make_pipeline(expanded(), Ridge()), func=np.log, inverse_func=np.exp
        ),
    ],
)
@pytest.mark.parametrize("freeze", [False, True])
def test_wrapped_models(wrap, freeze, data):
    X, y, pool = data
    model = wrap().fit(X, y)
    scale = getattr(model, "func", np.asarray)
    model = FrozenEstimator(model) if freeze else model
    before = pickle.dumps(model)
    members = emcm.bootstrap_committee(model, X, y, random_state=0)
    phi = with_ones(expanded().fit(X).transform(pool))
    expected = literal_change(model, members, pool, phi, lambda f, y: scale(f) - scale(y))
    assert np.median(expected) > 0
    scores = emcm.expected_model_change(model, pool, X_training=X, y_training=y, random_state=0)
    np.testing.assert_allclose(scores, expected, atol=1e-12)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize("fitted", [False, True])
def test_a_search_gives_its_best_estimator(fitted, data):
    X, y, _ = data
    search = GridSearchCV(Ridge(), {"alpha": [1e6, 0.5]})
    members = emcm.bootstrap_committee(search.fit(X, y) if fitted else search, X, y)
    assert [(type(member), member.alpha) for member in members] == [(Ridge, 0.5)] * 4


def test_a_frozen_transformer_stays_frozen(data):
    X, y, pool = data
    scaler = StandardScaler().fit(pool)
    members = emcm.bootstrap_committee(make_pipeline(FrozenEstimator(scaler), Ridge()), X, y)
    np.testing.assert_array_equal(members[0][0].mean_, pool.mean(axis=0))


def test_a_model_that_only_quacks(data):
    class Plain:
        def fit(self, X, y):
            self.coef_ = np.linalg.lstsq(X, y, rcond=None)[0]

        def predict(self, X):
            return X @ self.coef_

    X, y, pool = data
    model = Plain()
    model.fit(X, y)
    expected = literal_change(
        model, emcm.bootstrap_committee(model, X, y, random_state=0), pool, pool
    )
    assert picks(emcm.emcm_linear_sampling, model, pool, X, y) == np.argsort(-expected)[:5].tolist()


def n_trees(model):
    if isinstance(model, XGBRegressor):
        return model.get_booster().num_boosted_rounds()
    if isinstance(model, LGBMRegressor):
        return model.booster_.num_trees()
    return next(
        getattr(model, n) for n in ("tree_count_", "n_estimators_", "n_iter_") if hasattr(model, n)
    )


FAST = {"learning_rate": 0.9}
SMALL_LEAVES = {**FAST, "min_child_samples": 3}
WATCH = {"eval_set": [HELD_OUT]}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("model", "params"),
    [
        (XGBRegressor(early_stopping_rounds=2, **FAST), WATCH),
        (XGBRegressor(callbacks=[xgboost.callback.EarlyStopping(rounds=2)], **FAST), WATCH),
        (LGBMRegressor(early_stopping_rounds=2, **SMALL_LEAVES), WATCH),
        (LGBMRegressor(n_iter_no_change=2, num_iterations=100, **SMALL_LEAVES), WATCH),
        (LGBMRegressor(**SMALL_LEAVES), {**WATCH, "callbacks": [lightgbm.early_stopping(2)]}),
        (CatBoostRegressor(100, early_stopping_rounds=2, use_best_model=True, **FAST), WATCH),
        (GradientBoostingRegressor(n_iter_no_change=2, verbose=1, **FAST), {}),
        (HistGradientBoostingRegressor(early_stopping=True, n_iter_no_change=2, **FAST), {}),
    ],
)
def test_early_stopping_becomes_a_fixed_size(model, params, data, capfd):
    X, y, pool = data
    model.fit(X, y, **params)
    size = model.best_iteration + 1 if isinstance(model, XGBRegressor) else n_trees(model)
    assert size < 60
    files = {path: path.stat().st_mtime_ns for path in Path().rglob("*")}
    capfd.readouterr()
    for given in (None, params):
        members = emcm.bootstrap_committee(model, X, y, n_members=2, fit_params=given)
        assert [n_trees(member) for member in members] == [size, size]
    assert capfd.readouterr() == ("", "")
    assert {path: path.stat().st_mtime_ns for path in Path().rglob("*")} == files
    phi = emcm.super_features(model, pool)
    assert phi.shape[1] == size
    assert np.ptp(model.predict(pool) - phi.sum(axis=1)) < 1e-4


@pytest.mark.parametrize("strategy", USE_MODEL)
def test_catboost_keeps_what_its_fit_was_told(strategy):
    X, y = make_messy()
    model = CatBoostRegressor(5, depth=2, ignored_features=[3], silent=True)
    X = X.astype({"cycles": float})
    model.fit(X[:80], y[:80], cat_features=["site", "solvent"])
    pool = X[80:].astype({"cycles": "Int64"})
    expected = picks(strategy, model, X[80:], X[:80], y[:80])
    assert picks(strategy, model, pool, X[:80], y[:80]) == expected
    member = emcm.bootstrap_committee(model, X, y, n_members=1)[0]
    assert member.get_cat_feature_indices() == [1, 2]
    assert member.learning_rate_ == model.learning_rate_


def test_lightgbm_keeps_its_categorical_columns(data):
    X, y, _ = data
    X = np.abs(np.round(X))
    model = make_pipeline(LGBMRegressor(n_estimators=3, verbose=-1))
    model.fit(X, y, lgbmregressor__categorical_feature=[2])
    member = emcm.bootstrap_committee(model, X, y, n_members=1)[0]
    assert member[-1].booster_.params["categorical_column"] == [2]


def test_xgboost_from_a_model_file_needs_a_committee(data):
    X, y, pool = data
    original, loaded = XGBRegressor(n_estimators=4, max_depth=2).fit(X, y), XGBRegressor()
    original.save_model("model.json")
    loaded.load_model("model.json")
    with pytest.raises(ValueError, match="load_model.*committee"):
        picks(emcm.emcm_gbdt_sampling, loaded, pool, X, y)
    members = emcm.bootstrap_committee(original, X, y, random_state=0)
    expected = picks(emcm.emcm_gbdt_sampling, original, pool, X, y)
    assert picks(emcm.emcm_gbdt_sampling, loaded, pool, None, None, committee=members) == expected


class Stateless(BaseEstimator):
    def fit(self, X, y):
        return self

    def transform(self, X):
        return X


def rare_levels():
    X = pd.DataFrame({"x": np.arange(12.0), "kind": list("aabcdefghijk")})
    columns = make_column_transformer((OneHotEncoder(), ["kind"]), remainder="passthrough")
    return make_pipeline(Stateless(), columns, Ridge()), X, np.sin(X["x"])


def nearly_empty_column():
    X, y = make_rows(12)
    X[1:, 3] = np.nan
    return HistGradientBoostingRegressor(max_iter=3, min_samples_leaf=2), X, y


def nearly_constant_labels():
    model = CatBoostRegressor(3, verbose=0, allow_writing_files=False)
    return model, make_rows(6)[0], np.eye(6)[0]


def nearly_all_zero_counts():
    model = HistGradientBoostingRegressor(loss="poisson", max_iter=3, min_samples_leaf=1)
    return model, make_rows(6)[0], np.eye(6)[0]


@pytest.mark.parametrize("strategy", USE_MODEL)
@pytest.mark.parametrize(
    "case", [rare_levels, nearly_empty_column, nearly_constant_labels, nearly_all_zero_counts]
)
@pytest.mark.filterwarnings("ignore:The committee's members all agree", "ignore:Every row")
def test_resamples_that_the_model_cannot_use(strategy, case):
    model, X, y = case()
    model.fit(X, y)
    for seed in range(3):
        assert len(set(picks(strategy, model, X, X, y, n=3, random_state=seed))) == 3


def test_members_that_predict_nan_outside_their_resample():
    x = np.linspace(0, 1, 12)
    y = x + np.sin(9 * x) / 9
    model = IsotonicRegression().fit(x, y)
    scores = emcm.committee_variance(model, np.linspace(0, 1, 50), X_training=x, y_training=y)
    assert np.isfinite(scores).all() and scores.max() > 0


def test_a_model_that_needs_every_row_still_gets_members():
    class Fussy(Recorder):
        def fit(self, X, y):
            if len(np.unique(X)) < 20:
                raise RuntimeError("too few distinct rows")
            return super().fit(X, y)

    X = np.arange(20.0)[:, None]
    members = emcm.bootstrap_committee(Fussy(), X, X[:, 0])
    assert len({member.seen_[0].tobytes() for member in members}) == 4
    with pytest.raises(ValueError, match="cannot be fitted to the labelled rows: too few"):
        emcm.bootstrap_committee(Fussy(), X[:10], X[:10, 0])


@pytest.mark.parametrize("strategy", [*USE_MODEL, emcm.greedy_sampling])
def test_text_through_a_vectoriser(strategy):
    rng = np.random.default_rng(0)
    texts = [" ".join(rng.choice(["acid", "base", "salt", "gel", "oil"], 6)) for _ in range(60)]
    y = [text.count("acid") + rng.random() for text in texts[:30]]
    model = make_pipeline(TfidfVectorizer(), Ridge()).fit(texts[:30], y)
    expected = picks(strategy, model, texts[30:], texts[:30], y)
    assert picks(strategy, model, pd.Series(texts[30:]), texts[:30], y) == expected
