"""Ensembles, wrappers, kernel models and networks, and every regressor of scikit-learn."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMRegressor
from modAL.models import ActiveLearner
from scipy import sparse
from skactiveml.regressor import SklearnRegressor
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.ensemble import (
    AdaBoostRegressor,
    BaggingRegressor,
    GradientBoostingRegressor,
    RandomForestRegressor,
    StackingRegressor,
    VotingRegressor,
)
from sklearn.feature_selection import RFE
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, WhiteKernel
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import RANSACRegressor, Ridge
from sklearn.metrics.pairwise import laplacian_kernel
from sklearn.multioutput import RegressorChain
from sklearn.neighbors import KNeighborsRegressor
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVR, NuSVR
from sklearn.tree import DecisionTreeRegressor
from sklearn.utils import all_estimators, get_tags
from support import Offer, make_messy, messy_pipeline, picks, with_ones

import emcm_plugin as emcm
from emcm_plugin.extractors.registry import find_extractor

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

WITHOUT_SUPER_FEATURES = {
    "DummyRegressor": "its one constant is the same for every row",
    "IsotonicRegression": "it keeps averages of its labels, and no parameters",
    "KNeighborsRegressor": "it keeps its labels, and no parameters",
    "RadiusNeighborsRegressor": "it keeps its labels, and no parameters",
}
TREE = DecisionTreeRegressor(max_depth=3, random_state=0)
PAIR = [("ridge", Ridge()), ("tree", TREE)]
ARGUMENTS = {
    "MultiOutputRegressor": [Ridge()],
    "RegressorChain": [Ridge()],
    "StackingRegressor": [PAIR],
    "VotingRegressor": [PAIR],
}
QUICK = {"n_estimators": 5, "n_components": 1, "max_subpopulation": 50, "cv": 2}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("name", "cls"), all_estimators("regressor"))
def test_every_regressor_works_or_has_a_reason(name, cls, data):
    X, y, pool = data
    model = cls(*ARGUMENTS.get(name, ()))
    model.set_params(**{key: QUICK[key] for key in QUICK.keys() & model.get_params(deep=False)})
    if "alpha" in model.get_params(deep=False) and name.endswith(("Lasso", "Net", "Lars")):
        model.set_params(alpha=0.01)
    if name == "QuantileRegressor":
        model.set_params(alpha=0)
    if name == "HistGradientBoostingRegressor":
        model.set_params(max_iter=5)
    if name == "IsotonicRegression":
        X, pool = X[:, :1], pool[:, :1]
    if not get_tags(model).target_tags.single_output:
        y = np.column_stack([y, X[:, 3] ** 2])
    model.fit(X, y)
    if name in WITHOUT_SUPER_FEATURES:
        with pytest.raises(TypeError, match="No extractor knows"):
            emcm.super_features(model, pool)
        return
    scores = emcm.expected_model_change(model, pool, X_training=X, y_training=y, n_members=2)
    assert np.isfinite(scores).all() and scores.min() >= 0 and np.ptp(scores) > 0


def finite_differences(model, parameters, pool):
    """The change in each prediction for a small step in each entry of some arrays of the model."""
    columns = []
    for array in parameters(model):
        for index in np.ndindex(array.shape):
            array[index] += 1e-4
            above = model.predict(pool)
            array[index] -= 2e-4
            columns.append((above - model.predict(pool)) / 2e-4)
            array[index] += 1e-4
    return np.column_stack(columns)


def of_svr(svr):
    return [svr._intercept_, svr._dual_coef_]


def of_network(network):
    return [network.intercepts_[-1], network.coefs_[-1]]


GRADIENTS = {
    "kernel ridge": (KernelRidge(kernel="rbf"), lambda model: [model.dual_coef_]),
    "polynomial ridge": (KernelRidge(kernel="poly", degree=2), lambda model: [model.dual_coef_]),
    "process": (
        GaussianProcessRegressor(RBF(2) + WhiteKernel(0.1), optimizer=None),
        lambda model: [model.alpha_],
    ),
    "svr": (SVR(), of_svr),
    "polynomial svr": (SVR(kernel="poly", coef0=1), of_svr),
    "sigmoid svr": (NuSVR(kernel="sigmoid", gamma=0.05), of_svr),
    "svr with a function": (SVR(kernel=laplacian_kernel), of_svr),
    **{
        name: (MLPRegressor(hidden_layer_sizes=(6, 4), activation=name, max_iter=20), of_network)
        for name in ("relu", "tanh", "logistic", "identity")
    },
}


@pytest.mark.parametrize(("model", "parameters"), GRADIENTS.values(), ids=GRADIENTS)
def test_super_features_are_the_gradient_of_the_prediction(model, parameters, data):
    X, y, pool = data
    model = clone(model).fit(X[:30], y[:30])
    expected = finite_differences(copy.deepcopy(model), parameters, pool)
    np.testing.assert_allclose(emcm.super_features(model, pool), expected, atol=1e-6)
    extractor = pickle.loads(pickle.dumps(find_extractor(model).function))
    np.testing.assert_allclose(extractor(pool), expected, atol=1e-6)


@pytest.mark.containers
@pytest.mark.parametrize(
    "model",
    [SVR(), KernelRidge(kernel="rbf"), MLPRegressor(max_iter=5), BaggingRegressor(Ridge())],
    ids=lambda model: type(model).__name__,
)
def test_sparse_rows_have_the_same_super_features(model, data):
    X, y, pool = data
    model = clone(model).fit(sparse.csr_matrix(X), y)
    found = emcm.super_features(model, sparse.csr_matrix(pool))
    np.testing.assert_allclose(found, emcm.super_features(model, pool), atol=1e-9)


def less_root(tree, X):
    return tree.predict(X) - tree.tree_.value[0, 0, 0]


def test_bagged_members_see_their_own_columns(data):
    X, y, pool = data
    model = BaggingRegressor(TREE, 4, max_features=3, random_state=0).fit(X, y)
    members = zip(model.estimators_, model.estimators_features_, strict=True)
    expected = np.column_stack([less_root(tree, pool[:, at]) / 4 for tree, at in members])
    np.testing.assert_allclose(emcm.super_features(model, pool), expected)


def test_adaboost_weighs_its_members(data):
    X, y, pool = data
    model = AdaBoostRegressor(n_estimators=6, random_state=0).fit(X, y)
    outputs = np.column_stack([less_root(tree, pool) for tree in model.estimators_])
    shares = model.estimator_weights_ / model.estimator_weights_.sum()
    np.testing.assert_allclose(emcm.super_features(model, pool), outputs * shares)


def test_a_vote_weighs_the_members_that_are_not_dropped(data):
    X, y, pool = data
    model = VotingRegressor([("gone", "drop"), *PAIR], weights=[5, 1, 3]).fit(X, y)
    ridge, tree = model.estimators_
    expected = np.column_stack(
        [(pool - pool.mean(axis=0)) @ ridge.coef_ / 4, less_root(tree, pool) * 3 / 4]
    )
    np.testing.assert_allclose(emcm.super_features(model, pool), expected)


MEMBERS = [
    ("scaled", make_pipeline(StandardScaler(), Ridge())),
    ("forest", RandomForestRegressor(3, min_samples_leaf=5, random_state=0)),
    ("boosted", LGBMRegressor(n_estimators=4, min_child_samples=5, verbose=-1)),
    ("neighbours", KNeighborsRegressor()),
    ("process", GaussianProcessRegressor(optimizer=None, normalize_y=True)),
    ("bagged", BaggingRegressor(Ridge(), 3, random_state=0)),
]


@pytest.mark.parametrize(
    "model",
    [
        VotingRegressor(MEMBERS),
        StackingRegressor(MEMBERS, Ridge(), cv=2),
        StackingRegressor(MEMBERS[::3], Ridge(), cv=2, passthrough=True),
    ],
    ids=["voting", "stacking", "passthrough"],
)
def test_members_add_up_whatever_the_labels_offset(model, data):
    X, y, pool = data
    phi = emcm.super_features(clone(model).fit(X, y), pool)
    shifted = clone(model).fit(X, y + 1000)
    shifted_phi = emcm.super_features(shifted, pool)
    np.testing.assert_allclose(shifted_phi, phi, atol=1e-3)
    assert np.ptp(shifted.predict(pool) - shifted_phi.sum(axis=1)) < 1e-8


def test_a_members_intercept_is_its_mean_on_the_labelled_rows_if_they_are_known(data):
    X, y, pool = data
    learner = ActiveLearner(VotingRegressor(PAIR[:1]), X_training=X, y_training=y)
    expected = learner.predict(pool) - y.mean()
    np.testing.assert_allclose(emcm.super_features(learner, pool)[:, 0], expected)
    np.testing.assert_allclose(emcm.super_features(learner, pool[:1])[:, 0], expected[:1])


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_member_with_a_log_link_is_in_the_labels_unit_unless_all_have_it(is_shared, data):
    X, y, pool = data
    member = LGBMRegressor(n_estimators=4, objective="gamma", verbose=-1)
    model = VotingRegressor([("gamma", member), ("other", member if is_shared else Ridge())])
    learner = ActiveLearner(model, X_training=X, y_training=y)
    outputs, typical = (model.estimators_[0].predict(at, raw_score=is_shared) for at in (pool, X))
    expected = (outputs - typical.mean()) / 2
    np.testing.assert_allclose(emcm.super_features(learner, pool)[:, 0], expected, atol=1e-12)


def test_a_column_of_years_leaves_a_log_target_members_feature_small(data):
    X, y, pool = data
    X, pool = (np.column_stack([2020 - rows[:, 0], rows[:, 1:]]) for rows in (X, pool))
    logged = TransformedTargetRegressor(Ridge(), func=np.log, inverse_func=np.exp)
    model = VotingRegressor([("logged", logged), ("tree", TREE)]).fit(X, y)
    outputs = model.estimators_[0].predict(pool)
    np.testing.assert_allclose(
        emcm.super_features(model, pool)[:, 0], (outputs - outputs.mean()) / 2
    )


@pytest.mark.parametrize("member", [RANSACRegressor(random_state=0), SklearnRegressor(Ridge())])
def test_any_member_loses_its_intercept(member, data):
    X, y, pool = data
    plain, shifted = (VotingRegressor([("only", member)]).fit(X, y + by) for by in (0, 1000))
    phi = emcm.super_features(plain, pool)
    np.testing.assert_allclose(emcm.super_features(shifted, pool), phi, atol=1e-6)


def test_a_stack_has_the_slopes_of_a_final_pipeline(data):
    X, y, pool = data
    stack = StackingRegressor(PAIR, make_pipeline(StandardScaler(), Ridge()), cv=2).fit(X, y)
    scaler, ridge = stack.final_estimator_
    expected = less_root(stack.estimators_[1], pool) * ridge.coef_[1] / scaler.scale_[1]
    np.testing.assert_allclose(emcm.super_features(stack, pool)[:, 1], expected)


def test_a_stack_whose_final_estimator_refuses_made_up_rows_weighs_its_members_equally(data):
    X, y, pool = data
    X, pool = (np.column_stack([rows[:, 0] > 0, rows[:, 1:]]) for rows in (X, pool))
    encoding = make_column_transformer((OneHotEncoder(), [2]), remainder="passthrough")
    stack = StackingRegressor(PAIR, make_pipeline(encoding, Ridge()), cv=2, passthrough=True)
    expected = emcm.super_features(VotingRegressor(PAIR).fit(X, y), pool)
    np.testing.assert_allclose(emcm.super_features(stack.fit(X, y), pool), expected)


def test_feature_elimination_has_the_super_features_of_the_columns_that_it_keeps(data):
    X, y, pool = data
    model = RFE(Ridge(), n_features_to_select=2).fit(X, y)
    np.testing.assert_allclose(emcm.super_features(model, pool), with_ones(pool[:, model.support_]))


def test_a_stack_under_trees_weighs_its_members_equally(data):
    X, y, pool = data
    stack = StackingRegressor(PAIR, TREE, cv=2).fit(X, y)
    expected = emcm.super_features(VotingRegressor(PAIR).fit(X, y), pool)
    np.testing.assert_allclose(emcm.super_features(stack, pool), expected)


def test_members_may_be_pipelines_on_a_messy_frame():
    X, y = make_messy()
    model = VotingRegressor([("ridge", messy_pipeline()), ("tree", messy_pipeline(TREE))])
    model.fit(X[:80], y[:80])
    assert len(set(picks(emcm.emcm_gbdt_sampling, model, X[80:], X[:80], y[:80]))) == 5


def test_each_bagged_output_moves_only_with_its_own_target(data):
    X, y, pool = data
    Y = np.column_stack([y, 10 * X[:, 3] ** 2])
    model = BaggingRegressor(TREE, 3, random_state=0).fit(X, Y)
    (member,) = emcm.bootstrap_committee(model, X, Y, n_members=1)
    phi = emcm.super_features(model, pool).reshape(len(pool), 3, 2)
    gradient = (model.predict(pool) - member.predict(pool))[:, None] * phi
    scores = emcm.expected_model_change(model, pool, committee=[member])
    np.testing.assert_allclose(scores, np.linalg.norm(gradient, axis=(1, 2)))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("wrap", [RANSACRegressor, SklearnRegressor])
def test_a_thin_wrapper_has_the_super_features_of_the_model_inside(wrap, data):
    X, y, pool = data
    model = wrap(GradientBoostingRegressor(n_estimators=5), random_state=0)
    if wrap is RANSACRegressor:
        model.set_params(min_samples=40, max_trials=3)
    model.fit(pd.DataFrame(X, columns=list("abcde")), y)
    expected = np.column_stack(
        [0.1 * tree.predict(pool) for (tree,) in model.estimator_.estimators_]
    )
    found = emcm.super_features(model, pd.DataFrame(pool, columns=list("abcde")))
    np.testing.assert_allclose(found, expected)


class Squaring(RegressorMixin, BaseEstimator):
    def fit(self, X, y):
        self.estimator_ = Ridge().fit(X**2, y)
        return self

    def predict(self, X):
        return self.estimator_.predict(X**2)


class Splines(RegressorMixin, BaseEstimator):
    def fit(self, X, y):
        self.coef_ = np.linalg.lstsq(np.hstack([X, abs(X)]), y)[0]
        return self

    def predict(self, X):
        return np.hstack([X, abs(X)]) @ self.coef_


@pytest.mark.parametrize("model", [Squaring(), Splines()])
def test_a_model_that_changes_its_rows_is_not_taken_for_a_linear_one(model, data, register):
    X, y, pool = data
    with pytest.raises(TypeError, match=f"No extractor knows .* {type(model).__name__}"):
        emcm.super_features(model.fit(X, y), pool)
    assert len(set(picks(emcm.emcm_batch_sampling, model, pool, X, y))) == 5
    register(Offer(np.abs))
    np.testing.assert_allclose(emcm.super_features(model, pool), abs(pool))


def test_each_link_of_a_chain_sees_the_predictions_before_it(data):
    X, y, pool = data
    model = RegressorChain(Ridge(), order=[1, 0]).fit(X, np.column_stack([y, X[:, 3] ** 2]))
    expected = np.column_stack([with_ones(pool), model.predict(pool)[:, 1], with_ones(pool)])
    np.testing.assert_allclose(emcm.super_features(model, pool), expected)
