"""What emcm_batch_sampling promises beyond the shared contract."""

import joblib
import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMRegressor
from modAL.models import ActiveLearner, CommitteeRegressor
from scipy import sparse
from sklearn.base import clone
from sklearn.ensemble import RandomForestRegressor
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.linear_model import LinearRegression, PoissonRegressor, Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR
from support import Offer, make_rows, peak_memory, picks

import emcm_plugin as emcm
from emcm_plugin.tables import candidate_pool

pytestmark = pytest.mark.statistical
batch = emcm.emcm_batch_sampling
TREES = LGBMRegressor(n_estimators=20, min_child_samples=3, verbose=-1)
SCALE_FREE = [LinearRegression(), TREES, make_pipeline(StandardScaler(), SVR())]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "model",
    [
        *SCALE_FREE,
        PoissonRegressor(),
        GaussianProcessRegressor(alpha=0.1, normalize_y=True),
        KNeighborsRegressor(),
        MLPRegressor(hidden_layer_sizes=[8], solver="lbfgs", random_state=0),
        RandomForestRegressor(10, random_state=0),
    ],
)
def test_any_model_looks_where_it_has_no_labels(model):
    X, y = make_rows(400)
    seen = np.flatnonzero(X[:, 0] < 0)[:50]
    pool = np.delete(X, seen, axis=0)
    chosen = picks(batch, model.fit(X[seen], y[seen]), pool, X[seen], y[seen], n=20)
    assert (pool[chosen, 0] > 0).mean() >= 0.7


@pytest.mark.slow
def test_it_beats_random_sampling_on_a_rare_steep_region():
    X = np.random.default_rng(0).random((600, 3))
    y = np.exp(8 * X[:, 0] * X[:, 1])
    strategies = {"random": emcm.random_sampling, "batch": batch}
    result = emcm.compare_strategies(
        TREES, X, y, strategies, n_rounds=3, n_repeats=4, random_state=0, progress=False
    )
    assert result.summary().loc["batch", "relative_error"] < 0.9


@pytest.mark.parametrize("model", SCALE_FREE)
@pytest.mark.parametrize("convert", [np.asarray, pd.DataFrame])
def test_copies_come_last(model, convert, data):
    X, y, pool = data
    rows = np.vstack([np.repeat(pool[:12], 5, axis=0), X[:3]])
    X = convert(X)
    chosen = picks(batch, clone(model).fit(X, y), convert(rows), X, y, n=17)
    assert sorted(position // 5 for position in chosen[:12]) == list(range(12))
    assert sorted(chosen[12:15]) == [60, 61, 62]
    assert len(set(chosen)) == 17


@pytest.mark.containers
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_matrix])
def test_distinct_rows_outside_the_shortlist_are_found(convert, data, monkeypatch):
    monkeypatch.setattr(candidate_pool, "SHORTLIST_ROWS", 20)
    X, y, pool = data
    rows = convert(np.vstack([np.repeat(pool[:1], 5000, axis=0), pool[1:4]]))
    assert sorted(picks(batch, Ridge().fit(X, y), rows, convert(X), y, n=4))[1:] == [
        5000,
        5001,
        5002,
    ]


@pytest.mark.parametrize("model", SCALE_FREE)
def test_units_do_not_matter(model, data):
    X, y, pool = data
    expected = picks(batch, clone(model).fit(X, y), pool, X, y, n=10)
    units = np.array([0.01, 1, 100, 7, 0.5])
    X, pool = X * units, pool * units
    y = y * 4 if model is TREES else y + 1000  # an offset changes LightGBM's own float32 fit
    assert picks(batch, clone(model).fit(X, y), pool, X, y, n=10) == expected


@pytest.mark.parametrize("model", SCALE_FREE)
@pytest.mark.parametrize("factor", [30, 1e9])
def test_rows_of_extreme_leverage_get_one_pick_at_most(model, factor, data):
    X, y, pool = data
    pool[:4] *= factor
    chosen = picks(batch, clone(model).fit(X, y), pool, X, y, n=30)
    assert sum(position < 4 for position in chosen) <= 1


@pytest.mark.parametrize("n_columns", [60, 700])
def test_more_columns_than_labels(n_columns):
    X, y = make_rows(120, n_columns)
    pool = np.vstack([X[:20] + 1e-3, X[20:]])
    assert min(picks(batch, LinearRegression().fit(X[:20], y[:20]), pool, X[:20], y[:20])) >= 20


@pytest.mark.parametrize("sizes", [(40, 40, 40), (150, 60, 40), (3000, 2000, 1000)])
@pytest.mark.parametrize("centres", [[[0, 0], [10, 0], [0, 10]], [[0, 0], [15, 0], [30, 0]]])
def test_with_no_labels_each_cluster_gives_a_typical_row(sizes, centres):
    cluster = np.repeat([0, 1, 2], sizes)
    noise = np.random.default_rng(0).normal(size=(len(cluster), 2))
    pool = (np.array(centres)[cluster] + noise) * [1, 1000]
    positions, _ = ActiveLearner(Ridge(), batch).query(pool, n_instances=3, random_state=0)
    assert sorted(cluster[positions]) == [0, 1, 2]


def test_with_no_labels_a_large_cluster_does_not_take_a_small_ones_row():
    cluster = np.repeat([0, 1, 2], [500, 50, 10])
    pool = np.random.default_rng(0).normal(10 * cluster, 0.7)[:, None]
    positions, _ = batch(Ridge(), pool, 3, random_state=0)
    np.testing.assert_allclose(np.sort(pool[positions, 0]), [0, 10, 20], atol=0.7)


def test_a_loop_from_nothing_one_row_at_a_time():
    X, y = make_rows(30)
    learner = ActiveLearner(LinearRegression(), batch)
    for _ in range(5):
        positions, rows = learner.query(X, random_state=0)
        learner.teach(rows, y[positions])
    assert len(np.unique(learner.y_training)) == 5


def test_a_model_trained_elsewhere(data):
    X, y, pool = data
    model = Ridge().fit(X, y)
    members = emcm.bootstrap_committee(model, X, y)
    assert len(set(picks(batch, model, pool, None, None, committee=members))) == 5
    with pytest.warns(UserWarning, match="Pass X_training"):
        batch(model, pool)
    with pytest.warns(UserWarning, match="all agree"):
        batch(model, pool, committee=[model, model])


def test_a_committee_that_stores_no_labels_guides_the_batch():
    X = make_rows(300, 3)[0]
    bumps = [X[:, 0] + size * (X[:, 1] > 1) for size in (-3, 0, 3)]
    learners = [ActiveLearner(KNeighborsRegressor(1).fit(X, y)) for y in bumps]
    positions, _ = CommitteeRegressor(learners, batch).query(X, n_instances=4, random_state=0)
    assert (X[positions, 1] > 1).all()


def test_a_pool_that_is_all_labelled_gets_a_warning(data):
    X, y, _ = data
    with pytest.warns(emcm.EmcmWarning, match="already labelled"):
        picks(batch, Ridge().fit(X, y), X, X, y)


def test_plugins_and_weights_count_but_n_jobs_does_not(data, register):
    X, y, pool = data
    problem = (batch, SVR().fit(X, y), pool, X, y, 15)
    expected = picks(*problem)
    with joblib.parallel_config(backend="multiprocessing"):
        assert picks(*problem, n_jobs=2) == expected
    assert picks(*problem, fit_params={"sample_weight": X[:, 0] > 0}) != expected
    register(Offer(lambda rows: rows[:, 3:]))
    assert picks(*problem) != expected


@pytest.mark.slow
def test_no_pool_by_pool_matrix(monkeypatch):
    monkeypatch.setattr(candidate_pool, "SHORTLIST_ROWS", 10**6)
    X, y = make_rows(10_000)
    with peak_memory() as peak:
        picks(batch, SVR().fit(X[:50], y[:50]), X, X[:50], y[:50])
    assert peak[0] < 200e6  # such a matrix would take 800 MB


def test_huge_labels_of_a_linear_model_are_refused(data):
    X, y, pool = data
    with pytest.raises(ValueError, match="too large to model"):
        picks(emcm.emcm_batch_sampling, Ridge().fit(X, 1e160 * y), pool, X, 1e160 * y)
