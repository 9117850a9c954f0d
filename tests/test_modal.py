"""The repairs to modAL."""

import threading

import modAL.utils.data
import numpy as np
import pandas as pd
import polars as pl
import pytest
from catboost import CatBoostRegressor
from lightgbm import LGBMRegressor
from modAL.models import ActiveLearner, BayesianOptimizer, CommitteeRegressor
from scipy import sparse
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import Ridge, SGDRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import learner_for, make_messy, messy_pipeline, run_python

import emcm_plugin as emcm


def test_fit_and_both_kinds_of_teach(data):
    X, y, _ = data
    learner = ActiveLearner(Ridge()).fit(X[:40], y[:40])
    learner.teach(X[40:], y[40:])
    np.testing.assert_allclose(learner.estimator.coef_, Ridge().fit(X, y).coef_)
    learner.teach(X[:9], y[:9], only_new=True)
    np.testing.assert_allclose(learner.estimator.coef_, Ridge().fit(X[:9], y[:9]).coef_)


@pytest.mark.parametrize("wrap", [np.asarray, pd.DataFrame])
def test_nan_is_still_refused_unless_allowed(wrap):
    learner, rows = ActiveLearner(DummyRegressor()), wrap([[np.nan, 1.0]])
    with pytest.raises(ValueError, match="NaN"):
        learner.teach(rows, [1.0])
    learner.force_all_finite = False
    learner.teach(rows, [1.0])
    assert learner.y_training == [1.0]


@pytest.mark.parametrize("new_labels", [[9.0], np.array([9.0]), pd.Series([9.0], index=[7])])
@pytest.mark.parametrize("dtype", ["category", object])
def test_teaching_keeps_categories_and_matches_columns(new_labels, dtype):
    X = pd.DataFrame({"kind": pd.Categorical(["b", "a"], ["b", "a"]), "on": [True, False]})
    learner = ActiveLearner(LGBMRegressor(verbose=-1), X_training=X, y_training=pd.Series([1, 2]))
    new = {"on": pd.array([True], "boolean"), "kind": pd.Series(["c"], dtype=dtype)}
    learner.teach(pd.DataFrame(new), new_labels)
    assert learner.X_training["on"].dtype == bool
    assert learner.X_training["kind"].cat.categories.tolist() == ["b", "a", "c"]
    assert learner.X_training.to_numpy().tolist() == [["b", True], ["a", False], ["c", True]]
    assert learner.y_training.tolist() == [1, 2, 9]
    assert X["kind"].cat.categories.tolist() == ["b", "a"]


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas])
def test_teaching_messy_frames_keeps_their_dtypes(convert):
    X, y = make_messy()
    learner = learner_for(messy_pipeline(), emcm.qbc_sampling, convert(X[:60]), pl.Series(y[:60]))
    positions, rows = learner.query(convert(X[60:]), n_instances=4)
    learner.teach(rows, y[60:].iloc[positions])
    assert learner.X_training.equals(convert(X.iloc[[*range(60), *(60 + positions)]]))


def test_mixed_lists_keep_their_numbers():
    learner = learner_for(DummyRegressor(), emcm.random_sampling, [[1.5, "a"]], [1])
    learner.teach(learner.query([[2.5, "b"]])[1], [2])
    assert learner.X_training == [[1.5, "a"], [2.5, "b"]]


@pytest.mark.parametrize("as_committee", [False, True])
@pytest.mark.parametrize(
    ("rows", "labels"),
    [
        (pd.DataFrame({"a": [1.0], "b": [2.0]}), np.ones((1, 2))),
        (pd.DataFrame({"a": [1.0], "z": [2.0]}), np.ones((1, 1))),
        (np.ones((1, 3)), np.ones((1, 1))),
        (np.ones((2, 2)), np.ones((1, 1))),
    ],
)
def test_a_refused_teach_changes_nothing(rows, labels, as_committee):
    X, y = pd.DataFrame(np.eye(3, 2), columns=["a", "b"]), np.ones((3, 1))
    learner = ActiveLearner(Ridge(), X_training=X, y_training=y)
    with pytest.raises(ValueError):
        (CommitteeRegressor([learner]) if as_committee else learner).teach(rows, labels)
    assert learner.X_training is X and learner.y_training is y


def test_query_returns_rows_of_a_frame_with_numbered_columns():
    pool = pd.DataFrame(np.arange(9).reshape(3, 3), index=[2, 2, 0])
    learner = ActiveLearner(Ridge(), lambda learner, X: (np.array([2, 0]), None))
    assert learner.query(pool)[1].to_numpy().tolist() == [[6, 7, 8], [0, 1, 2]]


@pytest.mark.slow
def test_a_modal_without_the_faults_is_left_alone():
    script = """
import pandas as pd
from modAL.models import base, learners
learners.check_X_y = lambda *args, **kwargs: None
learners.data_vstack = pd.concat
base.retrieve_rows = lambda X, rows: X.iloc[rows]
teacher = learners.ActiveLearner
parts = lambda: [learners.check_X_y, learners.data_vstack, base.retrieve_rows, teacher.teach]
before = parts()
import emcm_plugin
print(parts() == before)
"""
    assert run_python("-c", script).strip() == "True"


def test_an_optimizer_takes_several_targets():
    rows = np.random.default_rng(0).random((60, 2))
    optimizer = BayesianOptimizer(Ridge(1e-6), emcm.emcm_batch_sampling, rows[:12], rows[:12])
    optimizer.teach(rows[12:14], rows[12:14])
    picked = optimizer.query(rows[14:], goal=["max", None], random_state=0)[1]
    assert picked[0, 0] == rows[14:, 0].max() and optimizer.get_max() == (None, -np.inf)


POISON = 1234.0


class Interrupted(SGDRegressor):
    """Changes its weights in place, and only then stops, if it sees the poisoned label."""

    def fit(self, X, y):
        self.partial_fit(X, y)
        if POISON in np.asarray(y):
            raise KeyboardInterrupt
        return self


def state(learner, pool):
    best = getattr(learner, "y_max", None)
    return len(learner.X_training), len(learner.y_training), best, learner.predict(pool).tolist()


@pytest.mark.parametrize("kind", [ActiveLearner, BayesianOptimizer])
@pytest.mark.parametrize("how", ["teach", "only_new", "fit"])
@pytest.mark.parametrize("can_be_copied", [True, False])
def test_an_interrupted_teach_changes_nothing(kind, how, can_be_copied, data):
    X, y, pool = data
    model = make_pipeline(StandardScaler(), Interrupted())
    model[-1].lock = None if can_be_copied else threading.Lock()
    learner = kind(model, X_training=X, y_training=y)
    before = state(learner, pool)
    with pytest.raises(KeyboardInterrupt):
        options = {"only_new": True} if how == "only_new" else {}
        (learner.fit if how == "fit" else learner.teach)(9 + pool[:2], [1, POISON], **options)
    assert state(learner, pool) == before and learner.estimator is model


def test_a_committee_takes_back_what_its_first_learners_learnt(data):
    X, y, pool = data
    models = [CatBoostRegressor(3, verbose=0, allow_writing_files=False), Ridge(), Interrupted()]
    learners = [ActiveLearner(model, X_training=X, y_training=y) for model in models]
    before = [state(learner, pool) for learner in learners]
    with pytest.raises(KeyboardInterrupt):
        CommitteeRegressor(learners).teach(pool[:1], [POISON])
    assert [state(learner, pool) for learner in learners] == before


@pytest.mark.parametrize("as_committee", [False, True])
@pytest.mark.parametrize("error", [KeyboardInterrupt, ValueError])
def test_a_query_stops_at_its_first_failure(as_committee, error, data):
    failures = [error]

    def strategy(learner, pool):
        if failures:
            raise failures.pop()
        return np.array([0]), None

    learner = ActiveLearner(Ridge(), strategy)
    with pytest.raises(error):
        (CommitteeRegressor([learner], strategy) if as_committee else learner).query(data[2])


def test_a_strategy_may_still_return_positions_alone(data):
    learner = ActiveLearner(Ridge(), lambda learner, pool, n: np.arange(n))
    with pytest.warns(UserWarning, match="return_metrics"):
        positions, rows, metrics = learner.query(data[2], 3, return_metrics=True)
    assert (positions.tolist(), rows.tolist(), metrics) == ([0, 1, 2], data[2][:3].tolist(), None)


def test_the_optimizer_reads_labels_by_position():
    X = pd.DataFrame({"x": [10.0, 20, 30]}, index=[2, 0, 1])
    optimizer = BayesianOptimizer(Ridge(), X_training=X, y_training=pd.Series([5, 1, 2], X.index))
    assert (optimizer.X_max["x"], optimizer.y_max) == (10, 5)
    optimizer.teach(X[1:], pd.Series([8, 3], [1, 0]))
    assert (optimizer.X_max["x"], optimizer.y_max) == (20, 8)


SHAPES = [np.array, list, pd.Series, pd.DataFrame, np.vstack]


@pytest.mark.parametrize("stored", SHAPES)
@pytest.mark.parametrize("new", SHAPES)
def test_flat_and_column_labels_mix(stored, new):
    learner = ActiveLearner(Ridge(), X_training=np.eye(2), y_training=stored([1.0, 2]))
    learner.teach(np.ones((1, 2)), new([3.0]))
    assert np.ravel(learner.y_training).tolist() == [1, 2, 3]
    assert np.ndim(learner.y_training) == np.ndim(stored([1.0]))


def test_teach_takes_unmeasured_targets_only_if_the_model_does(data):
    X, y, pool = data
    Y = np.column_stack([y, -y])
    tolerant = CatBoostRegressor(
        2, loss_function="MultiRMSEWithMissingValues", verbose=0, allow_writing_files=False
    )
    learners = [ActiveLearner(model, X_training=X, y_training=Y) for model in (tolerant, Ridge())]
    learners[0].teach(pool[:1], [[np.nan, 1.0]])
    with pytest.raises(ValueError, match="NaN"):
        learners[1].teach(pool[:1], [[np.nan, 1.0]])
    for labels in ([[np.nan, np.nan]], [None], pd.Series([np.nan])):
        with pytest.raises(ValueError, match="X_pending.*X_failed"):
            learners[0].teach(pool[:1], labels)
    assert [len(learner.y_training) for learner in learners] == [81, 80]


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize("layout", ["bsr", "coo", "csc", "csr", "dia", "dok", "lil"])
@pytest.mark.parametrize("kind", ["array", "matrix"])
def test_a_loop_in_every_sparse_format(layout, kind, data):
    X, y, pool = data
    convert = getattr(sparse, f"{layout}_{kind}")
    for labelled in (X, convert(X)):
        learner = ActiveLearner(Ridge(), emcm.qbc_sampling, labelled, y)
        positions, rows = learner.query(convert(pool), n_instances=2)
        learner.teach(rows, np.ones(2))
        assert sparse.issparse(learner.X_training) == sparse.issparse(labelled)
        stored = sparse.csr_matrix(learner.X_training).toarray()
        np.testing.assert_array_equal(stored, np.vstack([X, pool[positions]]))


def test_one_row_of_a_frame_is_appended_as_a_row():
    frame, _ = make_messy(9)
    stacked = modAL.utils.data.data_vstack((frame, frame.iloc[2]))
    pd.testing.assert_frame_equal(stacked, frame.iloc[[*range(9), 2]])


@pytest.mark.parametrize("wrap", [np.array, np.ndarray.tolist, pd.DataFrame, sparse.csr_matrix])
def test_teaching_nan_names_the_remedy(wrap, data):
    X, y, pool = data
    learner = ActiveLearner(Ridge(), X_training=wrap(X), y_training=y)
    with pytest.raises(ValueError, match="force_all_finite = False"):
        learner.teach(wrap(np.full((1, 5), np.nan)), y[:1])


@pytest.mark.parametrize("wrap", [np.array, list])
def test_two_positions_alone_are_not_a_position_and_its_score(wrap, data):
    learner = ActiveLearner(Ridge(), lambda learner, pool: wrap([7, 3]))
    np.testing.assert_array_equal(learner.query(data[2])[1], data[2][[7, 3]])


def test_a_committees_second_argument_is_a_count_unless_it_is_a_boolean(data):
    X, y, pool = data
    learners = [ActiveLearner(Ridge(), X_training=X[at::3], y_training=y[at::3]) for at in range(3)]
    committee = CommitteeRegressor(learners, emcm.qbc_sampling)
    assert [len(part) for part in committee.query(pool, 5)] == [5, 5]
    assert [len(part) for part in committee.query(pool, 1)] == [1, 1]
    assert [len(part) for part in committee.query(pool, True, 4)] == [4, 4, 4]


@pytest.mark.parametrize("n_targets", [1, 3])
def test_a_committee_predicts_any_number_of_targets(n_targets, data):
    X, _, pool = data
    Y = X[:, :n_targets] ** 3
    learners = [ActiveLearner(Ridge(), X_training=X[at::2], y_training=Y[at::2]) for at in (0, 1)]
    first, second = (np.squeeze(learner.predict(pool)) for learner in learners)
    mean, spread = CommitteeRegressor(learners).predict(pool, return_std=True)
    np.testing.assert_allclose(mean, (first + second) / 2)
    np.testing.assert_allclose(spread, abs(first - second) / 2)


class Keeping(DummyRegressor):
    def fit(self, X, y, sample_weight):
        self.seen_ = [np.ravel(part) for part in (X, y, sample_weight)]
        return self


@pytest.mark.parametrize("wrap", [np.array, pd.DataFrame, np.ndarray.tolist])
@pytest.mark.parametrize("only_new", [False, True])
def test_a_bootstrap_keeps_labels_and_weights_with_their_rows(wrap, only_new):
    values = np.arange(1.0, 31)
    labels = pd.Series(values, index=np.random.default_rng(0).permutation(30))
    learner = ActiveLearner(Keeping())
    learner.teach(wrap(values[:, None]), labels, True, only_new, sample_weight=labels)
    rows, seen_labels, weights = learner.estimator.seen_
    assert rows.tolist() == seen_labels.tolist() == weights.tolist()
    assert len(set(rows)) < len(rows) == 30


@pytest.mark.parametrize("wrap", [lambda model: model, make_pipeline])
@pytest.mark.parametrize("fails_first", [False, True])
def test_a_taught_catboost_model_predicts_as_a_new_one_would(wrap, fails_first):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"a": rng.random(400), "sku": rng.integers(0, 60, 400).astype(str)})
    y = X.a + rng.normal(size=60)[X.sku.astype(int)]

    def make():
        quiet = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
        return wrap(CatBoostRegressor(15, depth=3, cat_features=["sku"], **quiet))

    learner = ActiveLearner(make(), X_training=X[:50], y_training=y[:50])
    if fails_first:
        before = learner.predict(X)
        with pytest.raises(Exception, match="equal"):
            learner.fit(X, np.ones(400))
        np.testing.assert_array_equal(learner.predict(X), before)
    learner.teach(X[50:], y[50:])
    np.testing.assert_allclose(learner.predict(X), make().fit(X, y).predict(X))


def test_catboost_may_be_taught_from_where_it_stands(data):
    X, y, _ = data
    model = CatBoostRegressor(3, verbose=0, allow_writing_files=False)
    ActiveLearner(model, X_training=X[:40], y_training=y[:40]).teach(
        X[40:], y[40:], init_model=model
    )
    assert model.tree_count_ == 6
