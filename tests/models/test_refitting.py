"""A member is the user's model refitted: the same columns, settings and aliases, repeatably."""

import json
import pickle
import threading
from copy import deepcopy

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
import xgboost
from catboost import CatBoost, CatBoostRegressor
from lightgbm import LGBMRegressor
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor, VotingRegressor
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.linear_model import ElasticNetCV, Ridge
from sklearn.model_selection import GridSearchCV, KFold, RepeatedKFold, ShuffleSplit
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeRegressor, ExtraTreeRegressor
from support import make_rows, picks
from xgboost import XGBRegressor

import emcm_plugin as emcm

QUIET = {"verbose": 0, "allow_writing_files": False}


def lgb(**settings):
    return LGBMRegressor(**{"n_estimators": 5, "min_child_samples": 2, "verbose": -1, **settings})


def batches():
    """Encoded, `batch` takes columns 0 to 5 and `oven` is 6. Resamples miss some batches."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers(3, size=(70, 5)), columns=["oven", "p", "q", "r", "s"])
    X["batch"] = list("abcd") + ["e", "f"] * 33
    encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    columns = make_column_transformer((encoder, ["batch"]), remainder="passthrough")
    return X, np.array([4.0, -4, 1])[X["oven"]] + X["p"].to_numpy(), columns


@pytest.mark.filterwarnings("ignore:.*categorical_feature")
@pytest.mark.parametrize(
    ("last", "arguments"),
    [
        (lgb(), {"lgbmregressor__categorical_feature": [6]}),
        (lgb(cat_column=[6]), {}),
        (lgb(interaction_constraints=[[6]]), {}),
        (HistGradientBoostingRegressor(max_iter=2, categorical_features=[6]), {}),
        (XGBRegressor(n_estimators=2, monotone_constraints="(0,0,0,0,0,0,1)"), {}),
        (CatBoostRegressor(2, ignored_features=[6], **QUIET), {}),
    ],
)
@pytest.mark.parametrize("given", ["all rows", "fewer rows", "unfitted"])
def test_positions_keep_their_column_behind_an_encoder(last, arguments, given):
    X, y, columns = batches()
    model = make_pipeline(columns, deepcopy(last))
    if given != "unfitted":
        model, arguments = deepcopy(model.fit(X, y, **arguments)), None
    rows = slice(2 if given == "fewer rows" else 0, None)
    members = emcm.bootstrap_committee(
        model, X[rows], y[rows], random_state=0, fit_params=arguments
    )
    for member in members:
        np.testing.assert_array_equal(member[0].transform(X)[:, 6], X["oven"])


def test_a_copied_lightgbm_still_tells_its_categorical_columns():
    X, y, _ = batches()
    X = X.iloc[:, :5].to_numpy()
    model = deepcopy(lgb().fit(X, y, categorical_feature=[0]))
    assert emcm.bootstrap_committee(model, X, y)[0].booster_.params["categorical_column"] == [0]


def test_a_selector_cannot_swap_a_constrained_column():
    X, y = make_rows(30, 12)
    last = HistGradientBoostingRegressor(max_iter=2, monotonic_cst=[1, 0, 0, -1])
    model = make_pipeline(SelectKBest(f_regression, k=4), last).fit(X, y)
    for member in emcm.bootstrap_committee(model, X, y, random_state=0):
        np.testing.assert_array_equal(member[0].transform(X), model[0].transform(X))


def test_steps_are_refitted_when_no_setting_names_a_column():
    X, y, columns = batches()
    members = emcm.bootstrap_committee(
        make_pipeline(columns, lgb()).fit(X, y), X, y, random_state=0
    )
    assert min(member[-1].n_features_in_ for member in members) < 11


class Floored(MultiOutputRegressor):
    def predict(self, X):
        return np.maximum(super().predict(X), 0)


@pytest.mark.parametrize("wrap", [lambda m: m, lambda m: TransformedTargetRegressor(m)])
def test_each_target_keeps_its_own_settings(wrap, data):
    X, _, pool = data
    Y = np.column_stack([X[:, 0] > 0, X[:, 1]]).astype(float)
    search = GridSearchCV(DecisionTreeRegressor(random_state=0), {"max_depth": [1, 5]})
    for member in emcm.bootstrap_committee(wrap(Floored(search)).fit(X, Y), X, Y):
        inner = getattr(member, "regressor_", member)
        assert [tree.max_depth for tree in inner.estimators_] == [1, 5]
        assert member.predict(pool).min() == 0


def test_arguments_of_a_multi_output_fit_are_read_back():
    X, y, _ = batches()
    X, Y = X.iloc[:, :5].to_numpy(), np.column_stack([y, -y])
    model = MultiOutputRegressor(lgb()).fit(X, Y, categorical_feature=[0])
    for inner in emcm.bootstrap_committee(model, X, Y)[0].estimators_:
        assert inner.booster_.params["categorical_column"] == [0]


@pytest.mark.parametrize("name", ["loss_function", "objective"])
def test_catboost_losses_under_either_name(name, data):
    X, y, _ = data
    with pytest.raises(ValueError, match="RMSEWithUncertainty"):
        emcm.bootstrap_committee(CatBoostRegressor(**{name: "RMSEWithUncertainty"}), X, y)
    with pytest.raises(TypeError, match="classifier"):
        emcm.bootstrap_committee(CatBoost({name: "Logloss"}), X, y)
    model = CatBoost({name: "MAE", "iterations": 3, **QUIET}).fit(X, y)
    assert emcm.bootstrap_committee(model, X, y)[0].get_all_params()["loss_function"] == "MAE"


@pytest.mark.parametrize("score", [-7.0, [-7.0]])
def test_xgboost_keeps_a_base_score_that_was_chosen(score, data):
    X, y, pool = data
    model = XGBRegressor(base_score=score, booster="gbtree", learning_rate=0, max_depth=1)
    member = emcm.bootstrap_committee(model.fit(X, y), X, y, n_members=1)[0]
    np.testing.assert_allclose(member.predict(pool), -7)


def test_xgboost_relearns_a_base_score_that_was_loaded(data):
    X, y, pool = data
    model = XGBRegressor(n_estimators=1, learning_rate=0)
    deepcopy(model).fit(X, y).save_model("model.json")
    model.load_model("model.json")
    member = emcm.bootstrap_committee(model, X, y + 100, n_members=1)[0]
    np.testing.assert_allclose(member.predict(pool), y.mean() + 100, atol=2)


@pytest.mark.parametrize("alias", ["n_jobs", "num_threads", "nthread"])
def test_parallel_members_take_one_thread_under_any_alias(alias, data):
    X, y, _ = data
    seen = []

    class Watch(xgboost.callback.TrainingCallback):
        def after_training(self, model):
            seen.append(int(json.loads(model.save_config())["learner"]["generic_param"]["nthread"]))
            return model

    watch = {"callbacks": [lambda env: seen.append(env.params["num_threads"])]}
    with joblib.parallel_config(backend="threading"):
        members = emcm.bootstrap_committee(lgb(**{alias: 2}), X, y, n_jobs=2, fit_params=watch)
        if alias != "num_threads":
            model = XGBRegressor(n_estimators=1, callbacks=[Watch()], **{alias: 2})
            emcm.bootstrap_committee(model, X, y, n_jobs=2)
    assert set(seen) == {1} and members[0].get_params()[alias] == 2


class Jittered(RegressorMixin, BaseEstimator):
    def __init__(self, rng):
        self.rng = rng

    def fit(self, X, y):
        self.shift_ = self.rng.random()
        return self

    def predict(self, X):
        return X[:, 0] * self.shift_


def sampled_xgb(rng):
    return XGBRegressor(n_estimators=3, subsample=0.5, random_state=rng)


@pytest.mark.parametrize(
    "make",
    [
        lambda: sampled_xgb(np.random.default_rng()),
        lambda: VotingRegressor([("x", sampled_xgb(np.random.RandomState())), ("r", Ridge())]),
        lambda: lgb(colsample_bytree=0.4, random_state=np.random.RandomState()),
        lambda: ExtraTreeRegressor(random_state=np.random.RandomState()),
        lambda: Jittered(np.random.default_rng()),
        lambda: ElasticNetCV(cv=ShuffleSplit(2)),
        lambda: ElasticNetCV(cv=RepeatedKFold(n_splits=2, n_repeats=1)),
        lambda: ElasticNetCV(cv=KFold(2, shuffle=True, random_state=np.random.RandomState())),
    ],
)
def test_hidden_randomness_follows_random_state(make, data):
    X, y, pool = data
    y = y + np.random.default_rng(0).normal(0, 3, len(y))
    options = {"X_training": X, "y_training": y, "random_state": 0}
    model = make().fit(X, y)
    first = emcm.committee_variance(model, pool, **options)
    assert first.max() > 0
    np.testing.assert_array_equal(emcm.committee_variance(model, pool, **options), first)
    np.testing.assert_array_equal(emcm.committee_variance(make().fit(X, y), pool, **options), first)


@pytest.mark.parametrize("make", [sampled_xgb, lambda rng: lgb(random_state=rng)])
def test_the_users_generator_is_not_drawn_from(make, data):
    X, y, pool = data
    rng = np.random.RandomState(0)
    model = make_pipeline(StandardScaler(), make(rng)).fit(X, y)
    before = pickle.dumps(rng)
    picks(emcm.emcm_gbdt_sampling, model, pool, X, y)
    assert pickle.dumps(rng) == before


def test_metadata_routing():
    X, y, columns = batches()
    weights = (X["oven"] != 1).to_numpy(float)
    with sklearn.config_context(enable_metadata_routing=True):
        last = lgb().set_fit_request(categorical_feature=True, sample_weight=True)
        model = make_pipeline(columns, last).fit(X, y, categorical_feature=[6])
        member = emcm.bootstrap_committee(model, X, y, fit_params={"sample_weight": weights})[0]
        assert member[-1].booster_.params["categorical_column"] == [6]
        assert member.predict(X).min() > 0  # the rows with negative labels had no weight
        # Here LightGBM finds the categories itself, so nobody has requested the argument.
        frame = X.astype({"batch": "category"})
        model = make_pipeline(FunctionTransformer(), lgb()).fit(frame, y)
        member = emcm.bootstrap_committee(model, frame, y)[0]
        assert member[-1].booster_.params["categorical_column"] == [5]


class Connected(Ridge):
    def __init__(self, connection=None):
        super().__init__()
        self.connection = connection


@pytest.mark.parametrize("n_jobs", [None, 2])
def test_a_model_that_cannot_be_copied_needs_a_committee(n_jobs, data):
    X, y, pool = data
    model, *members = (Connected(threading.Lock()).fit(X[k:], y[k:]) for k in (0, 20, 40))
    with pytest.raises(TypeError, match="Connected cannot be copied.*committee"):
        picks(emcm.qbc_sampling, model, pool, X, y, n_jobs=n_jobs)
    gaps = np.abs(members[0].predict(pool) - members[1].predict(pool))
    assert picks(emcm.qbc_sampling, model, pool, X, y, 1, committee=members) == [gaps.argmax()]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_the_multiprocessing_backend(data):
    X, y, pool = data
    problem = (emcm.qbc_sampling, Ridge().fit(X, y), pool, X, y)
    local = TransformedTargetRegressor(Ridge(), func=lambda y: -y, inverse_func=lambda y: -y)
    with joblib.parallel_config(backend="multiprocessing"):
        assert picks(*problem, n_jobs=2) == picks(*problem)
        with pytest.raises(ValueError, match="cannot be sent.*loky"):
            emcm.bootstrap_committee(local, X, y, n_jobs=2)
