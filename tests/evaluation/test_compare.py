"""compare_strategies and its result."""

import sys

import matplotlib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from catboost import CatBoostRegressor
from lightgbm import LGBMRegressor
from modAL.disagreement import max_std_sampling
from modAL.models import ActiveLearner, CommitteeRegressor
from scipy import sparse, stats
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import BayesianRidge, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import SVR
from support import Offer, make_messy, make_rows, messy_pipeline

import emcm_plugin as emcm
from emcm_plugin.evaluation.result import Comparison

matplotlib.use("Agg")

X, Y = make_rows(100)
OURS = {"random": emcm.random_sampling, "batch": emcm.emcm_batch_sampling}


def compare(model, strategies, X=X, y=Y, **options):
    defaults = {"n_rounds": 2, "n_repeats": 2, "random_state": 0, "progress": False}
    return emcm.compare_strategies(model, X, y, strategies, **{**defaults, **options})


def unseeded(learner, pool, n_instances=1):
    return np.random.choice(len(pool), n_instances, replace=False)


@pytest.mark.slow
def test_the_papers_protocol_by_default(capsys):
    seen = []

    def spy(learner, pool, n_instances):
        seen.append((learner.X_training, learner.y_training, pool))
        return np.arange(n_instances), None

    curves = emcm.compare_strategies(Ridge(), X, Y, {"a": spy, "b": spy}).curves
    assert "20/20" in capsys.readouterr().err
    assert list(curves) == ["strategy", "repeat", "round", "n_labeled", "rmse"]
    assert curves["n_labeled"].tolist() == list(range(10, 41, 3)) * 20
    np.testing.assert_array_equal(curves["rmse"][:110], curves["rmse"][110:])
    assert curves[curves["round"] == 0]["rmse"].nunique() == 10
    rows, labels, pool = seen[4]
    is_test = ~np.isin(X[:, 0], np.concatenate([rows[:, 0], pool[:, 0]]))
    assert (len(rows), len(pool), is_test.sum()) == (22, 58, 20)
    errors = Ridge().fit(rows, labels).predict(X[is_test]) - Y[is_test]
    assert curves["rmse"][4] == pytest.approx(np.sqrt(np.mean(errors**2)))


@pytest.mark.slow
def test_same_result_for_any_n_jobs_with_a_run_time_plugin(register):
    register(Offer(np.square))
    strategies = {"emcm": emcm.emcm_gbdt_sampling, "own": unseeded}
    state = np.random.get_state()[1].copy()
    for model in (SVR(), RandomForestRegressor(3)):
        one, two = (compare(model, strategies, n_jobs=n).curves for n in (1, 2))
        pd.testing.assert_frame_equal(one, two)
    np.testing.assert_array_equal(np.random.get_state()[1], state)


def test_any_modal_style_strategy(capsys):
    strategies = {
        "modAL's": max_std_sampling,
        "two bare positions": unseeded,
        "one at a time": lambda learner, pool: int(np.argmax(pool[:, 0])),
    }
    curves = compare(BayesianRidge(), strategies, initial_size=12, batch_size=2).curves
    assert curves["n_labeled"].tolist() == [12, 14, 16] * 6
    assert capsys.readouterr() == ("", "")


@pytest.mark.slow
@pytest.mark.containers
def test_same_curves_for_every_container():
    expected = compare(Ridge(solver="lsqr", tol=1e-12), OURS).curves
    for rows in (X.tolist(), pd.DataFrame(X), pl.DataFrame(X), sparse.coo_matrix(X)):
        found = compare(Ridge(solver="lsqr", tol=1e-12), OURS, rows, pd.Series(Y)).curves
        pd.testing.assert_frame_equal(found, expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        messy_pipeline(),
        LGBMRegressor(n_estimators=5, min_child_samples=3),
        CatBoostRegressor(5, cat_features=["site", "solvent"]),
        FrozenEstimator(messy_pipeline().fit(*make_messy())),
        CommitteeRegressor([ActiveLearner(messy_pipeline(Ridge(alpha))) for alpha in (1, 9)]),
    ],
    ids=["pipeline", "lightgbm", "catboost", "frozen", "committee"],
)
def test_messy_tables_and_any_model(model):
    frame, y = make_messy()
    curves = compare(model, OURS, frame.astype({"solvent": "category"}), y).curves
    assert curves.groupby(["strategy", "repeat"])["rmse"].nunique().tolist() == [3] * 4


def test_weights_follow_their_rows():
    spoilt, weights = np.where(np.arange(100) % 9, Y, 1e6), (np.arange(100) % 9 > 0) * 1.0

    def spy(learner, pool, n_instances, fit_params):
        np.testing.assert_array_equal(fit_params["sample_weight"], learner.y_training < 1e6)
        assert np.abs(learner.predict(pool)).max() < 100
        return np.arange(n_instances)

    compare(Ridge(), {"spy": spy}, y=spoilt, fit_params={"sample_weight": weights})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_rounds": 24}, "24 rounds of 3 rows is larger than the pool of 70"),
        ({"pool_size": 71}, "only 70"),
        ({"test_size": 1.5}, "test_size"),
        ({"initial_size": -1}, "initial_size"),
        ({"batch_size": 0}, "batch_size"),
        ({"y": Y[1:]}, "lengths"),
    ],
)
def test_refusals_come_before_any_work(options, message):
    with pytest.raises(ValueError, match=message):
        compare(Ridge(), {"never": lambda *_: pytest.fail("called")}, **options)


@pytest.mark.parametrize(
    "bad", [lambda: 1 / 0, lambda: [0, 0, 1], lambda: [0, 1], lambda: [-1, 0, 1]]
)
def test_a_failing_strategy_is_named_with_its_round(bad):
    def flaky(learner, pool, n_instances):
        return bad() if len(learner.y_training) > 10 else [0, 1, 2]

    with pytest.raises(RuntimeError, match="'mine' failed in round 2 of repeat 0"):
        compare(Ridge(), {"random": emcm.random_sampling, "mine": flaky})


@pytest.fixture
def result():
    curves = {
        "base": [[10, 9, 7], [10, 7, 5], [10, 8, 6]],
        "good": [[10, 5, 3], [10, 4, 3], [10, 6, 3]],
        "bad": [[10, 9, 9], [10, 9, 8], [10, 9, 10]],
    }
    rows = [
        (name, repeat, index, 5 + 2 * index, rmse)
        for name, repeats in curves.items()
        for repeat, curve in enumerate(repeats)
        for index, rmse in enumerate(curve)
    ]
    return Comparison(
        pd.DataFrame(rows, columns=["strategy", "repeat", "round", "n_labeled", "rmse"])
    )


def test_summary(result):
    summary = result.summary()
    assert summary.index.tolist() == ["base", "good", "bad"]
    assert summary["final_rmse"].tolist() == [6, 3, 9]
    np.testing.assert_allclose(summary["relative_error"] ** 2, [1, 5 / 8 * 3 / 6, 9 / 8 * 9 / 6])
    np.testing.assert_allclose(summary["label_share"], [1, 0.4, np.inf])
    gaps = np.array([4, 2.5, 2.5])
    t = gaps.mean() / (gaps.std(ddof=1) / np.sqrt(3))
    assert summary.loc["good", "p_value"] == pytest.approx(2 * stats.t.sf(t, 2))
    assert np.isnan(summary.loc["base", "p_value"])
    assert result.summary("bad").loc["base", "label_share"] == 0.25
    with pytest.raises(ValueError, match="baseline must be one of"):
        result.summary("missing")


def test_plot(result):
    ax = result.plot()
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("Labelled rows", "Test RMSE")
    assert [line.get_label() for line in ax.lines] == ["base", "good", "bad"]
    assert ax.lines[1].get_xydata().tolist() == [[5, 10], [7, 5], [9, 3]]
    band = ax.collections[0].get_paths()[0].vertices
    assert band[:, 1].min() == pytest.approx(6 - 4.3027 / np.sqrt(3), abs=1e-3)
    assert result.plot(ax) is ax


def test_a_missing_matplotlib_names_the_extra(result, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match=r"emcm_plugin\[plot\]"):
        result.plot()


def test_a_replay_keeps_a_category_at_its_position_behind_an_encoder():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"lot": np.arange(120) % 40, "site": rng.integers(4, size=120), "a": 1})
    one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    encoder = make_column_transformer((one_hot, ["lot"]), remainder="passthrough")
    trees = HistGradientBoostingRegressor(max_iter=2, categorical_features=[40])
    model, widths = make_pipeline(encoder, trees).fit(X, X["site"] % 2), set()

    def first_rows(learner, X_pool, n_instances):
        widths.add(learner.estimator[-1].n_features_in_)
        return np.arange(n_instances)

    options = {"n_rounds": 2, "n_repeats": 1, "progress": False}
    emcm.compare_strategies(model, X, X["site"] % 2, {"first": first_rows}, **options)
    assert widths == {42}
