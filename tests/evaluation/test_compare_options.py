"""compare_strategies on the user's terms: scorers, test rows, groups, no labels, and targets."""

import pickle

import matplotlib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from modAL.models import ActiveLearner, CommitteeRegressor
from sklearn.linear_model import PoissonRegressor, Ridge
from sklearn.metrics import d2_tweedie_score, make_scorer, mean_absolute_error, r2_score
from support import make_rows

import emcm_plugin as emcm
from emcm_plugin.evaluation.result import Comparison

matplotlib.use("Agg")

X, Y = make_rows(100)
X_TEST, Y_TEST = make_rows(30, seed=1)
OWN = {"X_test": X_TEST, "y_test": Y_TEST}
MAE = "neg_mean_absolute_error"


class Spy:
    """Take the pool's first rows, and keep what each query saw."""

    def __init__(self):
        self.seen = []

    def __call__(self, learner, pool, n_instances):
        self.seen.append((getattr(learner, "X_training", None), pool))
        return np.arange(n_instances), None

    def model(self, y=Y):
        """Fit the first query's labelled rows again."""
        rows = [X[:, 0].tolist().index(value) for value in np.asarray(self.seen[0][0])[:, 0]]
        return Ridge().fit(X[rows], y[rows])


def compare(strategies, X=X, y=Y, model=None, **options):
    options = {"n_rounds": 2, "n_repeats": 2, "random_state": 0, "progress": False, **options}
    return emcm.compare_strategies(model or Ridge(), X, y, strategies, **options)


def made_up(curves, metric="rmse"):
    rows = [
        (name, repeat, index, 5 + 2 * index, value)
        for name, repeats in curves.items()
        for repeat, curve in enumerate(repeats)
        for index, value in enumerate(curve)
    ]
    columns = ["strategy", "repeat", "round", "n_labeled", metric]
    return Comparison(pd.DataFrame(rows, columns=columns), metric)


def test_a_seed_gives_the_splits_of_the_first_release():
    spy, rng = Spy(), np.random.default_rng(0)
    compare({"spy": spy}, pool_size=50)
    for labelled, pool in spy.seen[::2]:
        order = rng.permutation(100)
        rng.integers(2**31 - 1)
        np.testing.assert_array_equal(np.vstack([labelled, pool]), X[order[:60]])


@pytest.mark.parametrize(
    ("scoring", "column"),
    [
        (MAE, MAE),
        ([MAE, "r2"], MAE),
        ({"mine": MAE}, "mine"),
        (make_scorer(mean_absolute_error, greater_is_better=False), "score"),
        (lambda model, X, y: -np.abs(X @ model.coef_ + model.intercept_ - y).mean(), "score"),
    ],
)
def test_scoring_on_the_users_test_rows(scoring, column):
    spy = Spy()
    result = compare({"spy": spy}, scoring=scoring, **OWN)
    errors = spy.model().predict(X_TEST) - Y_TEST
    assert result.curves[column][0] == pytest.approx(-np.abs(errors).mean())
    assert result.curves["rmse"][0] == pytest.approx(np.sqrt(np.mean(errors**2)))
    assert len(spy.seen[0][1]) == 90 and result.metric == column
    assert {"final_rmse", f"final_{column}"} < set(result.summary())


def test_a_committee_can_be_scored():
    committee = CommitteeRegressor([ActiveLearner(Ridge(alpha)) for alpha in (1, 9)])
    curves = compare({"spy": Spy()}, model=committee, scoring="neg_root_mean_squared_error").curves
    np.testing.assert_allclose(curves["neg_root_mean_squared_error"], -curves["rmse"])


def test_each_target_has_its_figures_and_test_columns_go_by_name():
    y, y_test = (pd.DataFrame({"a": values, "b": 100 * values**2}) for values in (Y, Y_TEST))
    rows, test = (pd.DataFrame(values, columns=list("vwxyz")) for values in (X, X_TEST))
    spy, own = Spy(), {"X_test": test.iloc[:, ::-1], "y_test": y_test[["b", "a"]]}
    result = compare({"spy": spy}, rows, y, scoring="r2", **own)
    assert list(result.curves)[4:] == ["rmse", "rmse_a", "rmse_b", "r2", "r2_a", "r2_b"]
    predictions = spy.model(y.to_numpy()).predict(X_TEST)
    first = result.curves.iloc[0]
    assert first["rmse_a"] == pytest.approx(np.sqrt(np.mean((predictions[:, 0] - Y_TEST) ** 2)))
    assert first["r2_b"] == pytest.approx(r2_score(y_test["b"], predictions[:, 1]))
    assert result.plot(metric="rmse_b").get_ylabel() == "Test RMSE of b"
    last = result.curves[result.curves["round"] == 2]
    assert result.summary()["final_rmse_b"].item() == pytest.approx(last["rmse_b"].mean())


@pytest.mark.parametrize("container", [np.array, list, pd.Series, pd.Categorical, pl.Series])
def test_groups_are_held_out_whole(container):
    sites = np.array([f"site {row % 10}" for row in range(100)])
    spy, tested = Spy(), []

    def scorer(model, rows, y):
        tested.append(np.isin(X[:, 0], rows[:, 0]))
        return 0

    compare({"spy": spy}, groups=container(sites.tolist()), scoring=scorer, pool_size=40)
    for is_test, (labelled, pool) in zip(tested[::3], spy.seen[::2], strict=True):
        is_used = np.isin(X[:, 0], np.vstack([labelled, pool])[:, 0])
        assert (is_test.sum(), is_used.sum()) == (20, 50)
        assert not set(sites[is_test]) & set(sites[is_used])
    assert (tested[0] != tested[3]).any()


def test_a_huge_group_is_not_the_test_set():
    spy = Spy()
    compare({"spy": spy}, groups=np.maximum(np.arange(100), 69), n_repeats=20)
    assert {len(pool) for _, pool in spy.seen[::2]} == {70}


def test_a_start_from_no_labels():
    strategies = {"random": emcm.random_sampling, "batch": emcm.emcm_batch_sampling}
    weights = {"sample_weight": np.ones(100)}
    result = compare(strategies, initial_size=0, batch_size=8, fit_params=weights)
    assert result.curves["n_labeled"].tolist() == [0, 8, 16] * 4
    assert result.curves["rmse"].isna().tolist() == [True, False, False] * 4
    assert result.curves["rmse"][1] != result.curves["rmse"][7]
    assert np.isfinite(result.summary()["relative_error"]).all()
    assert result.plot() and result.plot_ratio()
    no_start = made_up({"base": [[np.nan, 9, 8]], "good": [[np.nan, 7, 6]]})
    assert no_start.summary()["label_share"].tolist() == [1, 0.5]


def test_a_strategy_that_needs_labels_starts_at_random():
    strategies = {"random": emcm.random_sampling, "emcm": emcm.emcm_linear_sampling}
    with pytest.warns(emcm.EmcmWarning, match="'emcm' cannot pick from no labels"):
        rmse = compare(strategies, initial_size=0, batch_size=8).curves["rmse"]
    assert rmse[1] == rmse[7] and rmse[2] != rmse[8]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"X_test": X_TEST}, "Pass both"),
        ({**OWN, "X_test": X_TEST[:, :2]}, "X_test has 2 columns"),
        ({**OWN, "y_test": np.ones((30, 2))}, "same targets"),
        ({**OWN, "groups": np.arange(100)}, "only one"),
        ({"groups": [1, 2]}, "100 labelled rows"),
        ({"groups": [1] * 100}, "one group"),
        ({"groups": [1, None] * 50}, "position 1"),
        ({"groups": [1, 2] * 50, "n_rounds": 20}, "Whole groups put 50"),
        ({"scoring": "mae"}, "mae"),
        ({"scoring": {"rmse": MAE}}, "'rmse' is taken"),
    ],
)
def test_refusals_come_before_any_work(options, message):
    with pytest.raises(ValueError, match=message):
        compare({"never": lambda *_: pytest.fail("called")}, **options)


BASE = np.array([[10, 9, 7], [10, 7, 5], [10, 8, 6]])
GOOD = np.array([[10, 5, 3], [10, 4, 3], [10, 6, 3]])


def test_the_interval_on_the_label_share():
    summary = made_up({"base": BASE, "good": GOOD, "bad": BASE + 9}).summary()
    # The paired gaps to 7, 5 and 6 average 4, -1 and -3, each with a deviation of 1.
    half = 4.3027 / np.sqrt(3)
    expected = [(4 - half) / 5 / 2, (1 + (half - 1) / 2) / 2]
    limits = summary[["label_share_low", "label_share_high"]].to_numpy()
    np.testing.assert_allclose(limits, [[1, 1], expected, [np.inf] * 2], rtol=1e-4)
    once = made_up({"base": BASE[:1], "good": GOOD[:1]}).summary().loc["good"]
    assert once["label_share"] == 0.3 and np.isnan(once["label_share_low"])


@pytest.mark.parametrize(
    ("metric", "score"), [(MAE, np.negative), ("r2", lambda e: 1 - e), ("own", lambda e: 1 - e / 9)]
)
def test_a_higher_score_is_a_lower_error(metric, score):
    expected = made_up({"base": BASE, "good": GOOD}).summary().drop(columns="final_rmse")
    found = made_up({"base": score(BASE), "good": score(GOOD)}, metric).summary()
    pd.testing.assert_frame_equal(found[expected.columns], expected)


def test_a_score_with_no_best_value_has_no_ratio():
    result = made_up({"base": 50 - BASE, "good": 50 - GOOD}, "profit")
    good = result.summary().loc["good"]
    assert np.isnan(good["relative_error"]) and good["label_share"] == pytest.approx(0.4)
    with pytest.raises(ValueError, match="no ratio"):
        result.plot_ratio()
    with pytest.raises(ValueError, match="metric must be one of"):
        result.summary(metric="r2")


def test_the_ratio_is_paired():
    luck = np.array([[1], [5], [25]])
    ax = made_up({"base": luck * [4, 3, 2], "good": luck * [4, 2.7, 1.6]}).plot_ratio()
    np.testing.assert_allclose([line.get_ydata() for line in ax.lines], [[1] * 3, [1, 0.9, 0.8]])
    assert ax.collections[1].get_paths()[0].vertices[:, 1].min() == pytest.approx(0.8)
    assert ax.get_ylabel() == "RMSE relative to base"


@pytest.mark.parametrize("draw", [Comparison.plot, Comparison.plot_ratio])
def test_the_legend_is_clear_of_the_data(draw):
    curves = {f"strategy number {index}": 10 + index + BASE / 99 for index in range(8)}
    ax = draw(made_up(curves))
    ax.set_title("A title")
    ax.figure.canvas.draw()
    box = ax.get_legend().get_window_extent().transformed(ax.transData.inverted())
    assert box.y0 > max(band.get_paths()[0].vertices[:, 1].max() for band in ax.collections)
    assert box.x0 >= ax.get_xlim()[0]


def test_a_result_pickled_before_there_were_scorers():
    old = made_up({"base": BASE, "good": GOOD})
    del old.__dict__["metric"]
    result = pickle.loads(pickle.dumps(old))
    assert result.summary()["final_rmse"].tolist() == [6, 3]
    assert result.plot() and result.plot_ratio()


def test_scorers_that_refuse_a_perfect_prediction_or_are_none():
    rng = np.random.default_rng(0)
    rows = rng.random((100, 2))
    scoring = {"deviance": "neg_mean_poisson_deviance", "own": None, "d2": d2_of_counts}
    curves = emcm.compare_strategies(
        PoissonRegressor(),
        rows,
        rng.poisson(np.exp(rows[:, 0])),
        {"random": emcm.random_sampling},
        scoring=scoring,
        n_rounds=1,
        n_repeats=2,
        progress=False,
        random_state=0,
    ).curves
    assert (curves["deviance"] < 0).all()
    np.testing.assert_allclose(curves["own"], curves["d2"])


def d2_of_counts(model, X, y):
    return d2_tweedie_score(y, model.predict(X), power=1)
