"""A learner after a teach or a query that stops, and the process after any query."""

import pickle
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from catboost import CatBoostRegressor
from lightgbm import LGBMRegressor
from modAL.models import ActiveLearner, BayesianOptimizer, CommitteeRegressor
from scipy import sparse
from sklearn.linear_model import Ridge, SGDRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import NEED_LABELS, USE_MODEL, picks

import emcm_plugin as emcm
from emcm_plugin._warnings import quietly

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


@pytest.mark.parametrize("strategy", USE_MODEL)
def test_rows_taught_with_only_new_are_reported(strategy, data):
    X, y, pool = data
    learner = ActiveLearner(Ridge(), strategy, X[:40], y[:40])
    learner.teach(X[40:], y[40:], only_new=True)
    with pytest.warns(emcm.EmcmWarning, match="only_new.*X_training") as caught:
        pickle.loads(pickle.dumps(learner)).query(pool)
    assert caught[0].filename == __file__
    learner.query(pool, X_training=X, y_training=y)
    learner.fit(X, y).query(pool)


def test_arguments_that_modal_forgets_are_reported(data):
    X, y, pool = data
    learner = ActiveLearner(SGDRegressor(), emcm.qbc_sampling, X[:40], y[:40])
    for arguments in ({"sample_weight": np.ones(80)}, {"intercept_init": np.ones(1)}):
        learner.fit(X, y, **arguments)
        with pytest.warns(emcm.EmcmWarning, match=f"{next(iter(arguments))}.*fit_params"):
            learner.query(pool)
        learner.query(pool, fit_params={})
    learner.teach(X[:1], y[:1])
    learner.query(pool)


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


def test_quiet_threads_that_overlap_silence_only_themselves():
    entered, may_leave = [[threading.Event() for _ in "ab"] for _ in "ab"]

    def work(turn):
        with quietly():
            entered[turn].set()
            assert may_leave[turn].wait(60)
            warnings.warn("from a resample", stacklevel=1)

    with warnings.catch_warnings(record=True) as caught, ThreadPoolExecutor(2) as threads:
        warnings.simplefilter("always")
        before, jobs = list(warnings.filters), []
        for turn in (0, 1):
            jobs.append(threads.submit(work, turn))
            assert entered[turn].wait(60)
        warnings.warn("the user's own", stacklevel=1)
        for turn in (0, 1):  # the first in is the first out
            may_leave[turn].set()
            jobs[turn].result()
        assert warnings.filters == before
    assert [str(warning.message) for warning in caught] == ["the user's own"]


@pytest.mark.parametrize("strategy", [emcm.emcm_gbdt_sampling, emcm.emcm_batch_sampling])
@pytest.mark.parametrize("level", [None, -1, 0, 1, 2])
@pytest.mark.parametrize("in_thread", [False, True])
def test_lightgbm_logs_as_much_after_a_query(strategy, level, in_thread, data, capfd):
    X, y, pool = data

    def log_of_a_fit(**settings):
        capfd.readouterr()
        LGBMRegressor(n_estimators=1, n_jobs=1, **settings).fit(X, y)
        said = capfd.readouterr().out
        return [word for word in ("[Warning]", "[Info]", "[Debug]") if word in said]

    def run():
        assert len(log_of_a_fit(verbose=1)) == 2
        model = LGBMRegressor(n_estimators=3, **({} if level is None else {"verbose": level}))
        model.fit(X, y)
        before = log_of_a_fit()
        assert len(before) == (2 if level is None else level + 1)
        picks(strategy, model, pool, X, y)
        assert level == 2 or not capfd.readouterr().out
        assert log_of_a_fit() == before

    with ThreadPoolExecutor(1) as threads:
        threads.submit(run).result() if in_thread else run()


def test_a_resamples_warnings_are_no_errors_and_change_no_pick(data):
    X, y, pool = data

    class Fussy(Ridge):
        def fit(self, X, y):
            if len(np.unique(y)) < len(y):
                warnings.warn("repeated rows", stacklevel=1)
            return super().fit(X, y)

    expected = picks(emcm.qbc_sampling, Ridge().fit(X, y), pool, X, y)
    with warnings.catch_warnings(action="error"):
        assert picks(emcm.qbc_sampling, Fussy().fit(X, y), pool, X, y) == expected


@pytest.mark.parametrize("strategy", NEED_LABELS)
def test_overlapping_queries_undo_what_their_models_do_to_the_filters(strategy, data):
    X, y, pool = data
    entered, may_leave = [[threading.Event() for _ in "ab"] for _ in "ab"]

    class Careless(Ridge):
        def predict(self, X):
            if (turn := vars(self).pop("turn", None)) is not None:
                with warnings.catch_warnings():
                    warnings.filterwarnings("ignore", f"turn {turn}")
                    entered[turn].set()
                    assert may_leave[turn].wait(60)
            return super().predict(X)

    before, jobs = list(warnings.filters), []
    with ThreadPoolExecutor(2) as threads:
        for turn in (0, 1):
            model = Careless().fit(X, y)
            model.turn = turn
            jobs.append(threads.submit(picks, strategy, model, pool, X, y))
            assert entered[turn].wait(60)
        for turn in (0, 1):
            may_leave[turn].set()
            jobs[turn].result()
    assert warnings.filters == before
