"""What every strategy promises."""

import pickle
import re
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from lightgbm import LGBMRegressor
from modAL.models import ActiveLearner, CommitteeRegressor
from scipy import sparse
from sklearn.ensemble import GradientBoostingRegressor, HistGradientBoostingRegressor
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import (
    LIGHTGBM_FITS_POLARS,
    NEED_LABELS,
    STRATEGIES,
    USE_MODEL,
    learner_for,
    make_messy,
    make_rows,
    messy_pipeline,
    peak_memory,
    picks,
    run_python,
)
from xgboost import XGBRegressor

import emcm_plugin as emcm

every_strategy = pytest.mark.parametrize("strategy", STRATEGIES)


def read_only(X):
    X = X.copy()
    X.flags.writeable = False
    return X


def named(X):
    return pd.DataFrame(X, columns=list("abcde"), index=np.arange(len(X))[::-1] % 7)


CONTAINERS = {
    "float32": lambda X: X.astype(np.float32),
    "int16": lambda X: X.astype(np.int16),
    "object": lambda X: X.astype(object),
    "fortran": np.asfortranarray,
    "read-only": read_only,
    "list": lambda X: X.tolist(),
    "pandas": named,
    "numbered": pd.DataFrame,
    "nullable": lambda X: named(X).astype("Int64"),
    "polars": lambda X: pl.DataFrame(X, schema=list("abcde"), orient="row"),
    "csr": sparse.csr_matrix,
    "coo": sparse.coo_array,
    "lil": sparse.lil_matrix,
}


@every_strategy
@pytest.mark.parametrize("n", [1, 2, 7, 120])
def test_returns_distinct_positions_best_first(strategy, n, data):
    X, y, pool = data
    positions, scores = strategy(learner_for(Ridge(), strategy, X, y), pool, n)
    assert positions.shape == scores.shape == (n,)
    assert positions.dtype.kind == "i"
    assert len(set(positions) & set(range(len(pool)))) == n
    assert np.isfinite(scores).all() and (np.diff(scores) <= 0).all()


@every_strategy
def test_learner_and_bare_estimator_agree(strategy, data):
    X, y, pool = data
    learner = learner_for(GradientBoostingRegressor(n_estimators=10), strategy, X, y)
    positions, rows = learner.query(pool, n_instances=5, random_state=0)
    assert positions.tolist() == picks(strategy, learner.estimator, pool, X, y)
    np.testing.assert_array_equal(rows, pool[positions])


@every_strategy
def test_every_kind_of_seed_repeats(strategy, data):
    X, y, pool = data
    model = Ridge().fit(X, y)

    def globally(seed):
        np.random.seed(seed)

    for make in (int, np.random.RandomState, np.random.default_rng, globally):
        first = picks(strategy, model, pool, X, y, random_state=make(3))
        assert first == picks(strategy, model, pool, X, y, random_state=make(3))


@every_strategy
def test_changes_prints_and_writes_nothing(strategy, data, capfd):
    X, y, pool = data
    model = make_pipeline(StandardScaler(copy=False), Ridge(copy_X=False)).fit(X.copy(), y)
    before = joblib.hash((model, X, y, pool, np.random.get_state()))
    picks(strategy, model, pool, X, y)
    assert joblib.hash((model, X, y, pool, np.random.get_state())) == before
    assert capfd.readouterr() == ("", "")
    assert not list(Path().iterdir())


@every_strategy
def test_progress_bar_on_request(strategy, data, capsys):
    X, y, pool = data
    picks(strategy, Ridge().fit(X, y), pool, X, y, progress=True)
    shown = capsys.readouterr().err
    assert "100%" in shown
    name = strategy.__name__.partition("_sampling")[0]
    assert bool(re.search("Fitting the .*: 100%", shown)) == name.startswith(
        ("emcm", "qbc", "lcmd")
    )
    assert ("Picking: 100%" in shown) == (name in ("emcm_batch", "lcmd", "igs", "greedy"))


@every_strategy
def test_same_picks_in_every_container(strategy):
    X, y = make_rows(160)
    X = np.round(4 * X)

    def query(labelled, pool):
        model = LGBMRegressor(n_estimators=8, min_child_samples=3, verbose=-1)
        return picks(strategy, model.fit(labelled, y[:60]), pool, labelled, y[:60])

    expected = query(X[:60], X[60:])
    own_fit_objects = ["int16", "lil", "coo"] + ([] if LIGHTGBM_FITS_POLARS else ["polars"])
    for container, convert in CONTAINERS.items():
        assert query(X[:60], convert(X[60:])) == expected, container
        if container not in own_fit_objects:
            assert query(convert(X[:60]), convert(X[60:])) == expected, container
    assert query(named(X[:60]), named(X[60:]).to_numpy()) == expected


@every_strategy
@pytest.mark.parametrize("convert", [list, pd.Series, pl.Series, pd.DataFrame, np.vstack])
def test_same_picks_for_every_kind_of_labels(strategy, convert, data):
    X, y, pool = data
    model = Ridge().fit(X, y)
    assert picks(strategy, model, pool, X, convert(y)) == picks(strategy, model, pool, X, y)


@every_strategy
@pytest.mark.parametrize("columns", [list("abcde"), ["a b", "c", "d", "e", "f"], range(5)])
@pytest.mark.parametrize("model", [Ridge(), LGBMRegressor(n_estimators=5, verbose=-1)])
def test_columns_are_matched_by_name(strategy, columns, model, data):
    X, y, pool = data
    X, pool = pd.DataFrame(X, columns=columns), pd.DataFrame(pool, columns=columns)
    expected = picks(strategy, model.fit(X, y), pool, X, y)
    assert picks(strategy, model, pool.iloc[:, ::-1], X, y) == expected
    if hasattr(model, "feature_names_in_"):
        assert picks(strategy, model, pool, X.iloc[:, ::-1], y) == expected


@every_strategy
def test_messy_frame_in_pandas_and_polars(strategy):
    X, y = make_messy()
    labelled, pool = X[:70], X[70:]
    model = messy_pipeline().fit(labelled, y[:70])
    expected = picks(strategy, model, pool, labelled, y[:70])
    retyped = pool.astype({"site": object, "solvent": "category", "cycles": "Float64"})
    assert picks(strategy, model, retyped, labelled, y[:70]) == expected
    assert picks(strategy, model, pl.from_pandas(pool), labelled, y[:70]) == expected
    labelled = pl.from_pandas(labelled)
    model = messy_pipeline().fit(labelled, y[:70])
    assert picks(strategy, model, pl.from_pandas(pool), labelled, y[:70]) == expected
    assert picks(strategy, model, pool, labelled, y[:70]) == expected


@every_strategy
@pytest.mark.parametrize("container", ["fortran", "list", "pandas", "numbered", "polars", "csr"])
def test_query_and_teach_loop(strategy, container):
    X, y = make_rows(120)
    convert, pool = CONTAINERS[container], np.arange(30, 120)
    learner, taught = learner_for(Ridge(), strategy, convert(X[:30]), y[:30]), list(range(30))
    for _ in range(3):
        positions, rows = learner.query(convert(X[pool]), n_instances=2)
        learner.teach(rows, y[pool[positions]])
        taught += pool[positions].tolist()
        pool = np.delete(pool, positions)
    assert len(set(taught)) == 36
    expected = Ridge().fit(X[taught], y[taught]).coef_
    np.testing.assert_allclose(learner.estimator.coef_, expected, atol=2e-3)


@every_strategy
@pytest.mark.parametrize(
    "model", [XGBRegressor(n_estimators=5), HistGradientBoostingRegressor(max_iter=5)]
)
def test_missing_cells_where_the_model_takes_them(strategy, model):
    X, y = make_rows(200)
    X[np.random.default_rng(0).random(X.shape) < 0.2] = np.nan
    frame = named(X).astype("Float64")
    expected = picks(strategy, model.fit(X[:80], y[:80]), X[80:], X[:80], y[:80])
    assert picks(strategy, model, frame[80:], X[:80], y[:80]) == expected


@every_strategy
@pytest.mark.parametrize("model", [Ridge(), XGBRegressor(n_estimators=5)])
def test_several_targets(strategy, model, data):
    X, y, pool = data
    Y = np.column_stack([y, X[:, 3] ** 2])
    assert len(set(picks(strategy, model.fit(X, Y), pool, X, Y))) == 5


@every_strategy
def test_committee_regressor_as_the_learner(strategy, data):
    X, y, pool = data
    learners = [ActiveLearner(Ridge(), X_training=X[k::3], y_training=y[k::3]) for k in range(3)]
    committee = CommitteeRegressor(learners, strategy)
    positions, rows = committee.query(pool, n_instances=4)
    committee.teach(rows, np.ones(4))
    assert len(set(positions)) == 4
    assert [len(learner.y_training) for learner in learners] == [31, 31, 30]


@every_strategy
def test_wide_sparse_rows_are_never_made_dense(strategy):
    rng = np.random.default_rng(0)
    cells = (np.repeat(np.arange(400), 20), rng.integers(0, 200_000, 8000))
    X = sparse.csr_matrix((rng.random(8000), cells), shape=(400, 200_000))
    X = sparse.hstack([X, rng.normal(size=(400, 3))], format="csr")
    y = X[:, -1].toarray().ravel() + rng.normal(0, 0.1, 400)
    model = Ridge().fit(X[:30], y[:30])
    with peak_memory() as peak:
        picks(strategy, model, X[30:], X[:30], y[:30])
    assert peak[0] < 150e6  # the dense pool would take 592 MB


@pytest.mark.parametrize("strategy", USE_MODEL)
@pytest.mark.parametrize("model", [LGBMRegressor(verbose=-1), HistGradientBoostingRegressor()])
def test_constant_model_warns_and_spreads(strategy, model):
    X, y = make_rows(20, 3)
    pool = np.repeat([[30.0, 0, 0], [0, 30, 0], [0, 0, 30]], 40, axis=0) + make_rows(120, 3, 1)[0]
    with pytest.warns(UserWarning, match="constant"):
        positions = picks(strategy, model.fit(X, y), pool, X, y, n=3)
    assert sorted(position // 40 for position in positions) == [0, 1, 2]


@pytest.mark.parametrize("strategy", NEED_LABELS)
def test_a_constant_model_gets_the_farthest_rows_first(strategy):
    X, y = np.array([[0.0], [1.0], [2.0]]), np.array([1.0, 2.0, 4.0])
    pool = np.array([[3.0], [12.0], [1.0], [6.5], [-2.0], [11.0]])
    with pytest.warns(emcm.EmcmWarning, match="constant"):
        positions = picks(strategy, LGBMRegressor(verbose=-1).fit(X, y), pool, X, y, n=3)
    assert positions == [1, 3, 4]  # at distances of 10, 4.5 and 2


@pytest.mark.parametrize("strategy", [s for s in NEED_LABELS if s is not emcm.igs_sampling])
def test_agreeing_members_warn_and_spread(strategy):
    X, pool = np.linspace(0, 1, 20)[:, None], np.linspace(1, 10, 100)[:, None]
    with pytest.warns(UserWarning, match="all agree"):
        positions = picks(strategy, LinearRegression().fit(X, 3 * X[:, 0]), pool, X, 3 * X[:, 0])
    assert np.diff(sorted(positions)).min() > 5


@pytest.mark.parametrize("strategy", USE_MODEL)
def test_a_pool_of_one_row_is_no_constant_model(strategy, data):
    X, y, pool = data
    assert picks(strategy, Ridge().fit(X, y), pool[:1], X, y, n=1) == [0]


@every_strategy
def test_no_labels_yet(strategy, data):
    learner = ActiveLearner(Ridge(), strategy)
    if strategy in NEED_LABELS:
        with pytest.raises(ValueError, match="not fitted.*labelled rows.*greedy_sampling"):
            learner.query(data[2], n_instances=3)
    else:
        assert len(set(learner.query(make_messy()[0], n_instances=3)[0])) == 3


@pytest.mark.slow
def test_pickled_learners_resume_in_a_new_process(data):
    X, y, pool = data
    model = LGBMRegressor(n_estimators=5, min_child_samples=3, verbose=-1)
    learners = [learner_for(model, strategy, X, y) for strategy in STRATEGIES]
    Path("saved").write_bytes(pickle.dumps((learners, pool)))
    script = """
import pickle
learners, pool = pickle.load(open("saved", "rb"))
print([learner.query(pool, n_instances=3, random_state=1)[0].tolist() for learner in learners])
learners[0].teach(pool[:1], [1.0])
"""
    expected = [one.query(pool, n_instances=3, random_state=1)[0].tolist() for one in learners]
    assert run_python("-c", script).strip() == str(expected)
