"""estimate_error, against errors that are known."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
from catboost import CatBoostRegressor
from lightgbm import LGBMRegressor
from modAL.models import ActiveLearner, CommitteeRegressor
from scipy import sparse
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import RandomForestRegressor
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeRegressor
from support import make_messy, make_rows, messy_pipeline, response
from xgboost import XGBRegressor

import emcm_plugin as emcm

ROWS, LABELS = make_rows(400)
X, Y, POOL = ROWS[:60], LABELS[:60], ROWS[60:]


def estimate(model, X=X, y=Y, pool=POOL, is_fitted=False, **options):
    model = model if is_fitted else model.fit(X, y)
    options = {"random_state": 0, **options}
    return emcm.estimate_error(model, pool, X_training=X, y_training=y, **options)


def rmse(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


@pytest.mark.parametrize(("metric", "truth"), [("rmse", 2), ("mae", 2 * np.sqrt(2 / np.pi))])
def test_known_noise(metric, truth):
    y = ROWS[:300, 0] + np.random.default_rng(1).normal(0, 2, 300)
    error, low, high = estimate(Ridge(), ROWS[:300], y, ROWS[300:], metric=metric)
    assert type(error) is float and error == pytest.approx(truth, rel=0.12)
    assert low < truth < high < 1.5 * low


def test_hard_labelled_rows_do_not_inflate_it():
    rng = np.random.default_rng(0)
    x = np.append(rng.uniform(0.8, 1, 70), rng.uniform(0, 0.8, 30))[:, None]
    pool = rng.uniform(size=(500, 1))
    y, truth = (v[:, 0] + rng.normal(0, np.where(v[:, 0] > 0.8, 1, 0.1)) for v in (x, pool))
    model = LinearRegression()
    error, low, high = estimate(model, x, y, pool, metric="mae")
    true = np.abs(model.predict(pool) - truth).mean()
    plain = -cross_val_score(model, x, y, scoring="neg_mean_absolute_error").mean()
    assert plain > 2 * true and error == pytest.approx(true, rel=0.25) and low < true < high
    hard, easy = (estimate(model, x, y, rows).error for rows in (0.9 + pool / 10, pool / 2))
    assert hard > 3 * easy


@pytest.mark.slow
def test_the_forecast_follows_the_model():
    tree, line = DecisionTreeRegressor(random_state=0), LinearRegression()
    now, soon, later = (estimate(tree, n_more=n) for n in (0, 20, 120))
    assert now.error > soon.error > later.error
    assert now.high / now.low < later.high / later.low
    picks = emcm.emcm_batch_sampling(tree, POOL, 120, X_training=X, y_training=Y, random_state=0)[0]
    tree.fit(np.vstack([X, POOL[picks]]), np.append(Y, LABELS[60:][picks]))
    assert later.low < rmse(tree, *make_rows(1000, seed=1)) < later.high
    # A line cannot learn these curves from any number of labels.
    assert estimate(line, n_more=120).error / estimate(line).error > 0.88 > later.error / now.error


def test_a_rehearsal_foresees_a_fall_that_has_not_begun():
    # With fewer than 40 rows it predicts a constant, so the past shows no progress at all.
    model, few = LGBMRegressor(n_estimators=30, verbose=-1, n_jobs=1), (X[:36], Y[:36])
    assert estimate(model, *few, n_more=36).error < 0.85 * estimate(model, *few).error


def test_a_forecast_for_one_row_goes_by_the_past():
    model = KNeighborsRegressor(3)
    assert estimate(model, pool=POOL[:1], n_more=60).error < estimate(model, pool=POOL[:1]).error


def test_repeated_measurements_are_left_out_together():
    rng = np.random.default_rng(0)
    samples = np.repeat(np.arange(30), 3)
    y = rng.normal(size=30)[samples] + rng.normal(0, 0.05, 90)
    rows, model = X[samples] + rng.normal(0, 1e-3, (90, 5)), KNeighborsRegressor(1)
    truth = np.sqrt(2)  # a neighbour's label is independent of one's own
    for found in (
        estimate(model, rows, y, groups=[f"s{sample}" for sample in samples]),
        estimate(model, X[samples], y),
    ):
        assert found.low < truth < found.high and found.error == pytest.approx(truth, rel=0.3)
    with pytest.warns(emcm.EmcmWarning, match="pass groups"):
        estimate(model, rows, y)


def test_steps_that_learn_from_the_labels_do_not_leak():
    rng = np.random.default_rng(0)
    noise, y = rng.normal(size=(250, 500)), rng.normal(size=250)
    model = make_pipeline(SelectKBest(f_regression, k=10), Ridge())
    found = estimate(model, noise[:50], y[:50], noise[50:])
    assert found.low < rmse(model, noise[50:], y[50:]) < found.high


@pytest.mark.parametrize("shift", [[0, 0, 0, 0, 8], [3] * 5])
def test_far_rows_warn_and_widen(shift):
    near = estimate(Ridge())
    with pytest.warns(emcm.EmcmWarning, match="of the rows of X lie far"):
        far = estimate(Ridge(), pool=POOL + shift)
    assert far.high / far.low > 2 * near.high / near.low


def test_a_column_that_never_varied_among_the_labels_is_far():
    rows, pool = np.column_stack([X, np.full(60, 20)]), np.column_stack([POOL, np.full(340, 80)])
    with pytest.warns(emcm.EmcmWarning, match="100%"):
        estimate(Ridge(), rows, pool=pool)


def test_level():
    narrow, wide = estimate(Ridge(), level=0.5), estimate(Ridge(), level=0.99)
    assert wide.low < narrow.low < narrow.error == wide.error < narrow.high < wide.high


def test_several_targets_with_their_own_units_and_gaps():
    y = np.column_stack([Y, 1000 * Y + 5])
    both = estimate(Ridge(), y=y)
    np.testing.assert_allclose(both, np.outer(estimate(Ridge()), [1, 1000]), rtol=1e-3)
    model = Ridge().fit(X, y)
    y[::3, 1] = np.nan
    gappy = estimate(model, y=y, is_fitted=True, n_more=30)
    assert gappy.error[1] / 1000 == pytest.approx(gappy.error[0], rel=0.3)
    y[9:, 1] = np.nan
    with pytest.raises(ValueError, match="There are 6 for target 1"):
        estimate(model, y=y, is_fitted=True)


@pytest.mark.slow
@pytest.mark.containers
def test_every_container_gives_the_same():
    model = Ridge(solver="lsqr", tol=1e-12)
    expected = estimate(model, n_more=20)
    for make in (np.ndarray.tolist, pd.DataFrame, pl.DataFrame, sparse.csr_matrix):
        found = estimate(model, make(X), pd.Series(Y), make(POOL), n_more=20)
        np.testing.assert_allclose(found, expected, rtol=1e-3)
    found = estimate(model, pool=da.from_array(POOL, chunks=100), n_more=20)
    np.testing.assert_allclose(found, expected)
    frame = pd.DataFrame(ROWS, columns=list("abcde"), index=[7] * 400)
    found = estimate(model, frame[:60], pool=frame.iloc[60:, ::-1], n_more=20)
    np.testing.assert_allclose(found, expected, rtol=1e-3)


def test_wide_sparse_rows():
    bits = (np.random.default_rng(0).random((300, 200)) < 0.1) * 1.0
    y, model = bits[:, :20].sum(axis=1), Ridge(solver="lsqr", tol=1e-12)
    dense, thin = (
        estimate(model, rows[:80], y[:80], rows[80:], n_more=40)
        for rows in (bits, sparse.csr_matrix(bits))
    )
    np.testing.assert_allclose(dense, thin, rtol=1e-3)


@pytest.mark.slow
@pytest.mark.containers
@pytest.mark.parametrize(
    "model",
    [
        messy_pipeline(),
        GridSearchCV(
            messy_pipeline(), {"ridge__alpha": [1, 9]}, cv=[np.split(np.arange(80), [50])]
        ),
        LGBMRegressor(n_estimators=20, min_child_samples=3, verbose=-1, n_jobs=1),
        XGBRegressor(n_estimators=10, enable_categorical=True, n_jobs=1),
        CatBoostRegressor(
            10, cat_features=["site", "solvent"], verbose=0, allow_writing_files=False
        ),
    ],
    ids=["pipeline", "search", "lightgbm", "xgboost", "catboost"],
)
def test_messy_tables_and_any_model(model, capfd):
    frame, y = make_messy()
    frame["solvent"] = pd.Categorical(["rare", *frame["solvent"][1:]])  # one fold lacks a level
    frame["cycles"] = frame["cycles"].astype(float)
    model.fit(frame[:80], y[:80])
    before = frame.copy(), model.predict(frame)
    now, later = (estimate(model, frame[:80], y[:80], frame[80:], True, n_more=n) for n in (0, 40))
    assert now.error == pytest.approx(rmse(model, frame[80:], y[80:]), rel=0.4)
    assert 0 < later.error <= now.error and capfd.readouterr() == ("", "")
    pd.testing.assert_frame_equal(frame, before[0])
    np.testing.assert_array_equal(model.predict(frame), before[1])


def test_text_that_only_the_pipeline_can_read():
    rng = np.random.default_rng(0)
    texts = pd.Series(["".join(rng.choice(list("CNO"), 20)) for _ in range(200)])
    is_noisy = texts.str.count("C") > 6
    y = texts.str.count("N") + rng.normal(0, np.where(is_noisy, 2, 0.1))
    model = make_pipeline(CountVectorizer(analyzer="char"), Ridge())
    hard, easy = (
        estimate(model, texts[:100], y[:100], texts[100:][side[100:]])
        for side in (is_noisy, ~is_noisy)
    )
    assert hard.low < 2 < hard.high and easy.error < 0.7 * hard.error


def test_learners_and_committees():
    learner = ActiveLearner(Ridge(), X_training=X, y_training=Y)
    saved, expected = pickle.dumps(learner.estimator), estimate(Ridge())
    assert emcm.estimate_error(learner, POOL, random_state=0) == expected
    committee = CommitteeRegressor([learner, learner])
    np.testing.assert_allclose(emcm.estimate_error(committee, POOL, random_state=0), expected)
    assert pickle.dumps(learner.estimator) == saved


@pytest.mark.slow
def test_the_seed_decides_and_n_jobs_does_not():
    model, state = RandomForestRegressor(3).fit(X, Y), np.random.get_state()[1].copy()
    one, two = (estimate(model, is_fitted=True, n_more=9, n_jobs=n) for n in (1, 2))
    assert one == two != estimate(model, is_fitted=True, n_more=9, random_state=1)
    np.testing.assert_array_equal(np.random.get_state()[1], state)


def test_weights_follow_their_rows():
    weights = (np.arange(60) % 9 > 0) * 1.0
    spoilt, params = np.where(weights, Y, 1e6), {"sample_weight": weights}
    model = Ridge().fit(X, spoilt, **params)
    found = estimate(model, y=spoilt, is_fitted=True, fit_params=params, n_more=5)
    assert found.low < rmse(model, POOL, LABELS[60:]) < found.high < 3


def test_labels_that_never_vary():
    with pytest.warns(emcm.EmcmWarning, match="are equal"):
        assert estimate(DummyRegressor(), y=np.ones(60), n_more=5).high == np.inf


def test_more_rows_than_the_samples_hold(monkeypatch):
    monkeypatch.setattr("emcm_plugin.batch.surrogates._PREDICTION_RANK", 150)
    monkeypatch.setattr("emcm_plugin.batch.surrogates.RANK", 150)
    pool, truth = make_rows(5000, seed=1)
    model = Ridge()
    found = estimate(model, ROWS, LABELS, pool, n_more=1)
    assert found.low < rmse(model, pool, truth) < found.high


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"X": X[:9], "y": Y[:9]}, "Too few labelled rows.*at least 10. There are 9"),
        ({"X": None, "y": None}, "pass X_training and y_training"),
        ({"groups": np.arange(60) % 2}, "Too few groups"),
        ({"groups": np.arange(59)}, "groups has shape"),
        ({"metric": "r2"}, "metric must be"),
        ({"level": 90}, "level must be"),
        ({"n_more": -1}, "n_more must be"),
        ({"pool": POOL[:, :3]}, "^X has 3 columns"),
        ({"pool": POOL[:0]}, "^X is empty"),
        ({"pool": POOL * np.nan}, "cannot predict X"),
        ({"model": Ridge()}, "Ridge is not fitted"),
        ({"model": KNeighborsRegressor(60).fit(X, Y)}, "cannot be fitted again to 54 rows"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        estimate(**{"model": Ridge().fit(X, Y), **options}, is_fitted=True)


@pytest.mark.parametrize("seed", range(3))
def test_labels_that_pile_up_at_an_end_do_not_inflate_the_error(seed):
    rng = np.random.default_rng(seed)
    X = rng.random((1000, 3))
    y = np.maximum(100 * X[:, 0] - 50 + rng.normal(0, 5, 1000), 0)
    model = Ridge().fit(X[:80], y[:80])
    found = emcm.estimate_error(model, X[80:], X_training=X[:80], y_training=y[:80], random_state=0)
    truth = np.sqrt(np.mean((model.predict(X[80:]) - y[80:]) ** 2))
    assert found.error == pytest.approx(truth, rel=0.25) and found.high < 1.6 * truth


def test_the_interval_allows_for_an_input_that_no_label_varies():
    rng = np.random.default_rng(0)
    rows = rng.random((340, 3))
    rows[:40, 0] = 0
    labels = rows.sum(axis=1)
    model = emcm.SurrogateRegressor(random_state=0).fit(rows[:40], labels[:40])
    with pytest.warns(emcm.EmcmWarning, match="extrapolation"):
        found = emcm.estimate_error(model, rows[40:], X_training=rows[:40], y_training=labels[:40])
    assert found.high > np.sqrt(np.mean((model.predict(rows[40:]) - labels[40:]) ** 2)) > 0.5


@pytest.mark.slow
def test_wild_labels_that_were_picked_do_not_spread_to_ordinary_rows():
    """As with visibility in weather: most labels sit at one end, and the picked ones do not."""
    rng = np.random.default_rng(0)
    rows = rng.random((6000, 4))
    is_wild = rows[:, 0] > 0.93
    y = 10 - is_wild * rng.uniform(0, 9, 6000) - 0.1 * rng.exponential(size=6000)
    picked = np.union1d(np.flatnonzero(is_wild[:4000]), np.arange(250))
    model = LGBMRegressor(min_child_samples=5, verbose=-1, n_jobs=1)
    found = estimate(model, rows[picked], y[picked], rows[4000:])
    truth = rmse(model, rows[4000:], y[4000:])
    assert found.error == pytest.approx(truth, rel=0.12)
    assert found.low < truth < found.high < 1.4 * found.low


def test_a_few_rows_at_which_the_surrogate_runs_away_do_not_decide_the_error():
    rng = np.random.default_rng(0)
    rows = rng.random((1100, 2))
    rows[-10:, 0] = 3
    y = np.exp(6 * np.minimum(rows[:, 0], 1) + rng.normal(0, 0.2, 1100))
    model = RandomForestRegressor(20, random_state=0)
    found = estimate(model, rows[:100], y[:100], rows[100:])
    assert found.error < 2 * rmse(model, rows[100:], y[100:])


def test_rows_that_repeat_an_odd_label_which_the_model_has_learnt_are_not_hard():
    rng = np.random.default_rng(0)
    rows = rng.random((600, 2))
    rows[300:400] = rows[0]
    y = rows.sum(axis=1) + rng.normal(0, 0.1, 600) + 1.0 * (rows == rows[0]).all(axis=1)
    model = KNeighborsRegressor(5, weights="distance")
    found = estimate(model, rows[:300], y[:300], rows[300:], metric="mae")
    assert found.error < 1.5 * np.abs(model.predict(rows[300:]) - y[300:]).mean()


@pytest.mark.parametrize("seed", range(4))
def test_corners_where_a_smooth_function_passes_every_label_count(seed):
    rows = np.random.default_rng(seed).random((2030, 3))
    y = response(rows)
    model = Ridge()
    found = estimate(model, rows[:30], y[:30], rows[30:])
    assert found.error == pytest.approx(rmse(model, rows[30:], y[30:]), rel=0.1)
