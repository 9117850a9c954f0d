"""Copies of the user's model must be that model, and must not see held-out labels."""

import numpy as np
import pandas as pd
import pytest
from catboost import CatBoostRegressor
from lightgbm import LGBMRegressor
from sklearn import config_context
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, LeaveOneGroupOut
from sklearn.multioutput import RegressorChain
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler, TargetEncoder
from sklearn.svm import SVR
from support import lab_sheet, make_rows
from xgboost import XGBRegressor

import emcm_plugin as emcm

X, Y = make_rows(60)
POOL = make_rows(100, seed=1)[0]


def estimate(model, X=X, y=Y, pool=POOL, **told):
    return emcm.estimate_error(model, pool, X_training=X, y_training=y, random_state=0, **told)


def noise_with_lots():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"lot": rng.integers(60, size=220).astype(str), "site": "main"})
    rows.loc[:19, "site"] = list("ABCDEFGHIJKLMNOPQRST")  # every fold lacks some
    steps = (TargetEncoder(target_type="continuous"), ["lot"]), (OneHotEncoder(), ["site"])
    return make_pipeline(make_column_transformer(*steps), Ridge()), rows, rng.normal(size=120)


@pytest.mark.slow
def test_kept_steps_forget_the_labels():
    model, rows, y = noise_with_lots()
    seen = []

    class Spy(Ridge):
        def predict(self, X):
            seen.append(X[:, [0]].toarray().ravel())
            return super().predict(X)

    model.steps[-1] = ("spy", Spy())
    model.fit(rows[:120], y)
    whole = model[0].transform(rows[:120])[:, [0]].toarray().ravel()
    estimate(model, rows[:120], y, rows[120:])
    folds = [values for values in seen if 10 <= len(values) <= 14]
    assert len(folds) == 10 and not any(np.isin(values, whole).all() for values in folds)


@pytest.mark.slow
def test_the_seed_reaches_a_step_that_shuffles():
    model, rows, y = noise_with_lots()
    sheet, orders = rows.assign(y=pd.Series(y))[20:], []
    for seed in range(2):
        np.random.seed(seed)
        orders.append(emcm.plan_batch(model, sheet.drop_duplicates(), "y", 3, random_state=0))
    pd.testing.assert_frame_equal(*orders)


def test_a_process_alpha_stays_with_its_rows():
    is_junk = np.arange(60) % 3 == 0
    y = X[:, 0] + 100 * is_junk
    model = GaussianProcessRegressor(RBF(5), alpha=np.where(is_junk, 1e8, 1e-3), optimizer=None)
    for member in emcm.bootstrap_committee(model.fit(X, y), X, y, random_state=0):
        assert np.median(abs(member.predict(POOL) - POOL[:, 0])) < 0.3
    assert estimate(model, y=y).error > 0


def test_weights_under_an_alias():
    weights = (np.arange(60) > 9) * 1.0
    y = np.where(weights, Y, 1e4)
    with config_context(enable_metadata_routing=True):
        model = make_pipeline(Ridge().set_fit_request(sample_weight="trust"))
        assert estimate(model.fit(X, y, trust=weights), y=y, fit_params={"trust": weights}).high < 3


def test_a_searchs_groups_stay_with_the_search():
    told = {"groups": np.arange(60) % 3}
    search = GridSearchCV(Ridge(), {"alpha": [1, 1e6]}, cv=LeaveOneGroupOut()).fit(X, Y, **told)
    assert estimate(search, fit_params=told) == pytest.approx(estimate(search.best_estimator_))
    assert estimate(search) == pytest.approx(estimate(search.best_estimator_))


def pure_noise():
    """Return labelled rows, their labels and a pool, on which no model's RMSE can be under 1."""
    rng = np.random.default_rng(2)
    labels = rng.normal(size=40)
    return rng.normal(size=(40, 200)), labels / labels.std(), rng.normal(size=(300, 200))


def test_a_selector_is_refitted_even_if_columns_are_picked_by_position():
    rows, y, pool = pure_noise()
    final = HistGradientBoostingRegressor(max_iter=20, min_samples_leaf=3, monotonic_cst=[0] * 10)
    model = make_pipeline(SelectKBest(f_regression), final).fit(rows, y)
    assert estimate(model, rows, y, pool).error > 1


@pytest.mark.slow
@pytest.mark.parametrize("is_in_pipeline", [False, True])
def test_each_fold_searches_again(is_in_pipeline):
    rows, y, pool = pure_noise()
    one_column = make_pipeline(FunctionTransformer(np.take), KNeighborsRegressor())
    choices = [{"indices": [column], "axis": 1} for column in range(200)]
    search = GridSearchCV(one_column, {"functiontransformer__kw_args": choices}, cv=3)
    model = (make_pipeline(StandardScaler(), search) if is_in_pipeline else search).fit(rows, y)
    winner = estimate(search.best_estimator_.fit(rows, y), rows, y, pool).error
    assert winner < 1 < estimate(model, rows, y, pool).error


def test_a_gblinear_model_is_not_cut():
    model = XGBRegressor(booster="gblinear", n_estimators=50, early_stopping_rounds=4, n_jobs=1)
    model.fit(X, Y, eval_set=[(X, Y * 0)], verbose=False)
    member = emcm.bootstrap_committee(model, X, Y, n_members=1)[0]
    assert member.n_estimators == model.best_iteration + 5


def test_a_precomputed_kernel_is_refused_by_name():
    gram = X @ X.T
    with pytest.raises(ValueError, match="precomputed"):
        emcm.bootstrap_committee(SVR(kernel="precomputed"), gram, Y)


def test_a_sheet_keeps_lightgbms_categories():
    codes = np.arange(200) % 10
    rows, y = pd.DataFrame({"x": np.arange(200.0), "code": codes}), np.sin(7.0 * codes)
    settings = {"min_child_samples": 2, "min_data_per_group": 2, "cat_smooth": 1, "verbose": -1}
    model = LGBMRegressor(n_estimators=3, num_leaves=2, n_jobs=1, **settings)
    model.fit(rows[:150], y[:150], categorical_feature=["code"])
    order = emcm.plan_batch(model, rows.assign(y=pd.Series(y[:150])), "y", 6)
    np.testing.assert_allclose(order["predicted"], model.predict(order[["x", "code"]]))


@pytest.mark.parametrize(
    "model", [CatBoostRegressor(5, thread_count=1), RegressorChain(Ridge(), order=[1, 0])]
)
def test_a_copy_for_each_target(model):
    sheet = lab_sheet(9)[0].assign(z=lambda sheet: 100 + sheet["y"][: 9 - hasattr(model, "order")])
    order = emcm.plan_batch(model, sheet, ["y", "z"], 2)
    assert order["predicted_y"].max() < 20 and order["predicted_z"].min() > 90
