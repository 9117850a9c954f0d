"""What every built-in extractor promises, against each library's own predictions."""

import pickle

import numpy as np
import pandas as pd
import pytest
from catboost import CatBoostRegressor
from lightgbm import LGBMRegressor
from scipy import sparse
from sklearn.base import clone
from sklearn.cross_decomposition import PLSRegression
from sklearn.ensemble import (
    ExtraTreesRegressor,
    GradientBoostingRegressor,
    HistGradientBoostingRegressor,
    RandomForestRegressor,
)
from sklearn.linear_model import Lasso, LinearRegression, PoissonRegressor, SGDRegressor
from sklearn.svm import SVR
from sklearn.tree import DecisionTreeRegressor
from support import XGBOOST_CUTS_LEVELS, literal_change, make_messy, make_rows, picks, with_ones
from xgboost import XGBRegressor, XGBRFRegressor

import emcm_plugin as emcm
from emcm_plugin.extractors.registry import find_extractor


def gb(**settings):
    return GradientBoostingRegressor(n_estimators=8, random_state=0, **settings)


def hist(**settings):
    return HistGradientBoostingRegressor(max_iter=8, min_samples_leaf=3, **settings)


def xgb(**settings):
    return XGBRegressor(**{"n_estimators": 8, "max_depth": 3, **settings})


def lgb(**settings):
    return LGBMRegressor(**{"n_estimators": 8, "min_child_samples": 5, "verbose": -1, **settings})


def cat(**settings):
    return CatBoostRegressor(8, depth=3, verbose=0, allow_writing_files=False, **settings)


def squared_error(y, raw):
    return raw - y, np.ones_like(y)


BAGGED = {"subsample": 0.7, "subsample_freq": 1}
PLAIN = {
    "gb": gb(),
    "hist": hist(),
    "forest": RandomForestRegressor(8, max_depth=3, min_samples_leaf=5, random_state=0),
    "extra": ExtraTreesRegressor(8, max_depth=3, min_samples_leaf=5, random_state=0),
    "xgb": xgb(),
    "lgb": lgb(),
    "lgb dart": lgb(boosting_type="dart", drop_rate=0.5, skip_drop=0),
    "lgb rf": lgb(boosting_type="rf", **BAGGED),
    "lgb bagged": lgb(**BAGGED),
    "lgb l1": lgb(objective="l1"),
    "cat": cat(),
}
TREES = {
    **PLAIN,
    "gb huber": gb(loss="huber"),
    "gb zero": gb(init="zero"),
    "hist poisson": hist(loss="poisson"),
    "tree": DecisionTreeRegressor(max_depth=4),
    "xgb one tree": xgb(n_estimators=1),
    "xgb exact": xgb(tree_method="exact", gamma=3),
    "xgb absolute": xgb(objective="reg:absoluteerror"),
    "xgb poisson": xgb(objective="count:poisson"),
    "xgb gamma": xgb(objective="reg:gamma"),
    "xgb tweedie": xgb(objective="reg:tweedie"),
    "xgb callable": xgb(objective=squared_error),
    "xgb dart": xgb(booster="dart", rate_drop=0.5),
    "xgb parallel": xgb(num_parallel_tree=2, subsample=0.7),
    "xgb rf": XGBRFRegressor(n_estimators=8, max_depth=3),
    "lgb goss": lgb(data_sample_strategy="goss"),
    "lgb linear": lgb(linear_tree=True),
    "lgb poisson": lgb(objective="poisson"),
    "lgb sqrt": lgb(reg_sqrt=True),
    "lgb callable": lgb(objective=squared_error),
    "lgb from zero": lgb(boost_from_average=False),
    "cat lossguide": cat(grow_policy="Lossguide"),
    "cat depthwise": cat(grow_policy="Depthwise"),
    "cat poisson": cat(loss_function="Poisson"),
}


def raw_prediction(model, X):
    if isinstance(model, XGBRegressor):
        return model.predict(X, output_margin=True)
    if isinstance(model, LGBMRegressor):
        return model.predict(X, raw_score=model.boosting_type != "rf")
    if isinstance(model, CatBoostRegressor):
        return model.predict(X, prediction_type="RawFormulaVal")
    return np.log(model.predict(X)) if getattr(model, "loss", "") == "poisson" else model.predict(X)


def assert_adds_up(model, X, reference=None):
    raw = raw_prediction(model, X if reference is None else reference)
    phi = emcm.super_features(model, X)
    assert np.ptp(raw) > 0.01
    assert np.ptp(raw - phi.sum(axis=1)) < 2e-5
    return phi


@pytest.mark.parametrize("name", TREES)
def test_contract(name, data):
    X, y, pool = data
    model = clone(TREES[name]).fit(X, y)
    phi = assert_adds_up(model, pool)
    assert phi.shape[1] == {"tree": 1, "xgb one tree": 1, "xgb parallel": 16}.get(name, 8)
    np.testing.assert_allclose(emcm.super_features(model, pool[:1]), phi[:1])
    np.testing.assert_allclose(emcm.super_features(model, pool.tolist()), phi)
    extractor = pickle.loads(pickle.dumps(find_extractor(model)[1]))
    np.testing.assert_allclose(extractor(pool), phi)
    members = emcm.bootstrap_committee(model, X, y, n_members=2, random_state=0)
    power = {"xgb gamma": 2, "xgb tweedie": 1.5}.get(name, 1)
    np.testing.assert_allclose(
        emcm.expected_model_change(model, pool, committee=members),
        literal_change(model, members, pool, phi, lambda f, y: (f - y) / f ** (power - 1)),
    )


@pytest.mark.parametrize("name", PLAIN)
def test_the_intercept_is_left_out(name, data):
    X, y, pool = data
    y = np.round(y * 64) / 64  # exact in float32 after the shift too
    low, high = (clone(PLAIN[name]).fit(X, y + shift) for shift in (0, 1000))
    np.testing.assert_allclose(emcm.super_features(low, X), emcm.super_features(high, X), atol=2e-3)


def test_lightgbm_first_tree_is_the_plain_tree(data):
    X, y, pool = data
    model = lgb().fit(X, y)
    first = model.predict(pool, num_iteration=1) - y.mean()
    np.testing.assert_allclose(emcm.super_features(model, pool)[:, 0], first, atol=1e-6)
    model = lgb(boost_from_average=False).fit(X, y)
    first = model.predict(pool, num_iteration=1)
    np.testing.assert_allclose(emcm.super_features(model, pool)[:, 0], first)


@pytest.mark.parametrize("model", [LinearRegression(), gb(min_samples_leaf=8), xgb(), lgb()])
def test_shifting_the_labels_changes_no_pick(model, data):
    X, y, pool = data
    low, high = (
        picks(emcm.emcm_gbdt_sampling, clone(model).fit(X, y + shift), pool, X, y + shift, n=3)
        for shift in (0, 1000)
    )
    assert low == high


@pytest.mark.parametrize(
    "model",
    [
        Lasso(0.01),
        SGDRegressor(),
        PoissonRegressor(),
        PLSRegression(),
        SVR(kernel="linear"),
        XGBRegressor(booster="gblinear", n_estimators=5),
    ],
)
def test_linear_models(model, data):
    X, y, pool = data
    np.testing.assert_array_equal(emcm.super_features(model.fit(X, y), pool), with_ones(pool))


def test_sparse_rows_give_sparse_linear_features(data):
    X, y, pool = data
    phi = emcm.super_features(Lasso().fit(X, y), sparse.csc_array(pool))
    np.testing.assert_array_equal(phi.toarray(), with_ones(pool))


def test_an_initial_estimator_is_part_of_the_intercept(data):
    X, y, pool = data
    model = gb(init=LinearRegression()).fit(X, y)
    expected = model.predict(pool) - model.init_.predict(pool.astype(np.float32))
    np.testing.assert_allclose(emcm.super_features(model, pool).sum(axis=1), expected, atol=1e-9)


@pytest.mark.parametrize("name", ["hist", "forest", "tree", "xgb", "lgb", "cat"])
@pytest.mark.parametrize("in_training", [False, True])
def test_missing_values(name, in_training):
    X, y = make_rows(200)
    holed = np.where(np.random.default_rng(0).random(X.shape) < 0.2, np.nan, X)
    assert_adds_up(clone(TREES[name]).fit(holed if in_training else X, y), holed)


@pytest.mark.parametrize("model", [xgb(missing=0.0), lgb(zero_as_missing=True), gb(), xgb(), cat()])
def test_zeros_and_sparse_rows(model):
    X, y = make_rows(200)
    X = np.round(X)
    assert_adds_up(clone(model).fit(X, y), X)
    assert_adds_up(clone(model).fit(sparse.csr_matrix(X), y), sparse.csr_matrix(X))


def test_xgboost_trained_on_dense_rows_reads_sparse_zeros_as_zeros():
    X, y = make_rows(200)
    X = np.round(X)
    model = xgb().fit(X, y)
    query = {"X_training": X, "y_training": y, "random_state": 0}
    np.testing.assert_array_equal(
        emcm.expected_model_change(model, sparse.csr_matrix(X), **query),
        emcm.expected_model_change(model, X, **query),
    )


def test_xgboost_takes_infinity_and_large_labels(data):
    X, y, pool = data
    pool[3, 0] = np.inf
    assert_adds_up(xgb().fit(X, y), pool)
    assert emcm.super_features(xgb(n_estimators=100).fit(X, y + 1e6), X).shape == (80, 100)


def test_lightgbm_reads_large_integers_exactly():
    X = 2**30 + np.arange(100)[:, None]
    assert_adds_up(lgb().fit(X.astype(float), np.arange(100.0)), X, reference=X.astype(float))


@pytest.mark.parametrize(
    "model",
    [
        xgb(),
        xgb(multi_strategy="multi_output_tree"),
        cat(loss_function="MultiRMSE"),
        PLAIN["forest"],
    ],
)
def test_several_targets(model, data):
    X, y, pool = data
    model = clone(model).fit(X, np.column_stack([y, X[:, 3] ** 2]))
    sums = emcm.super_features(model, pool).reshape(len(pool), 8, 2).sum(axis=1)
    assert np.ptp(model.predict(pool) - sums, axis=0).max() < 2e-5


CATEGORICAL = [
    hist(categorical_features=["site"]),
    xgb(enable_categorical=True),
    lgb(min_data_per_group=3, cat_smooth=1),
    cat(cat_features=("site",)),
]


@pytest.mark.parametrize("model", CATEGORICAL)
def test_native_categories_in_any_order(model):
    X, y = make_messy()
    X = X[["dose mg", "stirred", "site"]]
    model = clone(model).fit(X, y)
    other = X.assign(site=X["site"].cat.reorder_categories(["south", "north", "east"]))
    assert_adds_up(model, other[["site", "dose mg", "stirred"]], reference=X)


@pytest.mark.parametrize(
    ("levels", "unseen"), [(["b", "d", "f"], "c"), ([2, 4, 6], 3), (["é", "zü", "ñ"], "a")]
)
def test_xgboost_reads_an_unseen_level_as_missing(levels, unseen):
    X = pd.DataFrame({"kind": pd.Categorical(levels * 20, categories=levels)})
    y = np.tile([0.0, 10, 3], 20) + make_rows(60)[0][:, 0]
    model = xgb(enable_categorical=True).fit(X, y)
    members = emcm.bootstrap_committee(model, X, y)
    pool = pd.DataFrame({"kind": pd.Categorical([unseen, *levels[::-1]])})
    clean = pd.DataFrame({"kind": pd.Categorical([None, *levels[::-1]], categories=levels)})
    np.testing.assert_allclose(
        emcm.committee_variance(model, pool, committee=members, X_training=X),
        np.var([member.predict(clean).astype(float) for member in members], axis=0),
    )
    if unseen == "a" and XGBOOST_CUTS_LEVELS:
        with pytest.raises(ValueError, match="non-ASCII"):
            emcm.super_features(model, pool)
    else:
        assert_adds_up(model, pool, reference=clean)


def test_a_library_that_changes_cannot_mislead(monkeypatch, data):
    X, y, pool = data
    model, stock = xgb().fit(X, y), XGBRegressor.apply
    monkeypatch.setattr(XGBRegressor, "apply", lambda self, X: stock(self, X)[::-1])
    with pytest.raises(ValueError, match="XGBRegressor do not add up"):
        picks(emcm.emcm_gbdt_sampling, model, pool, X, y)
