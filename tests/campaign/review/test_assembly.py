"""review_campaign, and the intervals and chances that orders share with it."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.compose import TransformedTargetRegressor
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor
from support import lab_sheet, small_trees

import emcm_plugin as emcm

SHEET, TRUTH = lab_sheet()
FEATURES = list("abc")


def review(sheet=SHEET, target="y", model=None, **told):
    return emcm.review_campaign(
        Ridge() if model is None else model, sheet, target, random_state=0, **told
    )


def test_predictions_are_the_models_and_out_of_sample_for_measured_rows():
    found = review(model=KNeighborsRegressor(1))
    model, rows = KNeighborsRegressor(1).fit(SHEET[FEATURES][:30], TRUTH[:30]), found.predictions
    assert list(rows) == [*SHEET, "predicted", "low", "high"] and rows.index.equals(SHEET.index)
    np.testing.assert_allclose(rows["predicted"][30:], model.predict(SHEET[FEATURES][30:]))
    assert (rows["predicted"] != rows["y"]).all() and found.best.empty
    known = {"X_training": SHEET[FEATURES][:30], "y_training": TRUTH[:30], "random_state": 0}
    assert found.error == pytest.approx(emcm.estimate_error(model, SHEET[FEATURES][30:], **known))


@pytest.mark.slow
def test_the_best_rows_never_break_a_bound():
    sheet = SHEET.assign(cost=SHEET["a"][:30])
    assert review(goal="min").best.index.tolist() == [TRUTH[:30].idxmin()]
    best = review(sheet, ["y", "cost"], goal={"y": "max", "cost": (None, 0.4)}).best
    assert best.index.tolist() == [TRUTH[:30][SHEET["a"] <= 0.4].idxmax()]
    assert review(goal=(11, None)).best.empty
    rows = sheet[:30]
    front = [at for at, r in rows.iterrows() if not ((rows.y > r.y) & (rows.cost < r.cost)).any()]
    assert review(sheet, ["y", "cost"], goal=["max", "min"]).best.index.tolist() == front


@pytest.mark.slow
def test_the_text_answers_the_weekly_questions():
    sheet = SHEET.assign(state=None, note="seen")
    sheet.loc[30:33, "state"] = ["pending", "pending", "failed", "skip"]
    text = str(
        pickle.loads(pickle.dumps(review(sheet, goal="max", status="state", features=FEATURES)))
    )
    for words in (
        "30 measured, 166 open, 2 pending, 1 failed, 1 skipped",
        "Features: a, b, c",
        "note (not in features)",
        "Error (RMSE) in y",
        f"Best: row {TRUTH[:30].idxmax()}, with y = {TRUTH[:30].max():.4g}",
        "Room to improve: the best unmeasured row is expected to bring y",
    ):
        assert words in text


@pytest.mark.slow
def test_it_says_when_to_stop():
    sheet = SHEET.assign(y=TRUTH[(TRUTH > 8.5) | (TRUTH.index < 30)])
    assert review(sheet, goal="max").regret[2] == 0
    sheet = SHEET.assign(y=TRUTH[(TRUTH < 8.5) & (TRUTH.index < 60)])
    found = review(sheet, goal="max")
    expected, low, high = found.regret
    assert 0.3 < low < TRUTH.max() - sheet["y"].max() < high < 2.5
    assert f"y {expected:.3g} higher (90% interval {low:.3g} to {high:.3g})" in str(found)


@pytest.mark.slow
@pytest.mark.statistical
@pytest.mark.parametrize(
    ("told", "happens"),
    [
        ({"threshold": 7}, lambda y, seen: y > 7),
        ({"goal": (5, 8)}, lambda y, seen: y.between(5, 8)),
        ({"goal": "max"}, lambda y, seen: y > seen.max()),
        ({"goal": 7.0}, lambda y, seen: abs(y - 7) < abs(seen - 7).min()),
    ],
)
def test_chances_add_up_to_what_happens(told, happens):
    chance, truth = [], []
    for seed in range(5):
        sheet, y = lab_sheet(25, 400, noise=1, seed=seed)
        chance += list(review(sheet, **told).predictions["chance"][25:])
        truth += list(happens(y[25:], y[:25]))
    assert np.mean(chance) == pytest.approx(np.mean(truth), abs=0.035)
    assert np.mean(np.subtract(chance, truth) ** 2) < 1.01 * np.var(truth)


def test_an_order_has_the_same_chances():
    order = emcm.plan_batch(Ridge(), SHEET, "y", 4, goal=(7, 9), random_state=0)
    expected = review(goal=(7, 9)).predictions["chance"][order.index]
    np.testing.assert_allclose(order["chance"], expected, atol=0.1)


@pytest.mark.parametrize("n_measured", [0, 1, 5, 200])
def test_any_stage_of_a_campaign(n_measured):
    found = review(lab_sheet(n_measured)[0], goal="max")
    assert found.predictions["predicted"].notna().all() == (n_measured > 1)
    assert np.isnan(found.error.error) == (n_measured < 10) and len(found.best) == min(
        n_measured, 1
    )


def test_polars():
    found = review(pl.from_pandas(SHEET), goal="max")
    assert isinstance(found.best, pl.DataFrame) and str(found) == str(review(goal="max"))


@pytest.mark.parametrize(
    ("told", "n_panels"), [({}, 2), ({"goal": ["max", "min"]}, 3), ({"threshold": {"y": 7}}, 2)]
)
def test_plot(told, n_panels):
    figure = review(SHEET.assign(z=SHEET["a"][:30]), ["y", "z"], **told).plot()
    assert len(figure.axes) == n_panels
    np.testing.assert_allclose(figure.axes[0].lines[0].get_xdata(), TRUTH[:30])
    plt.close(figure)


@pytest.mark.parametrize(
    "model", [small_trees(), TransformedTargetRegressor(Ridge(), func=np.log, inverse_func=np.exp)]
)
def test_intervals_follow_skewed_labels(model):
    y = np.exp(6 * SHEET["a"] + np.random.default_rng(1).normal(0, 0.5, 200))
    rows = review(SHEET.assign(y=y[:60]), model=model).predictions[60:]
    assert rows["low"].min() >= 0 and y[60:].between(rows["low"], rows["high"]).mean() > 0.82
    assert (rows["high"] - rows["low"])[rows["a"] < 0.3].median() < 0.1 * y.std()


@pytest.mark.parametrize("new", ["level", "blank", "setting"])
def test_what_no_label_has_is_wide_and_warned_of(new):
    is_new = pd.Series(np.arange(200) >= 180)
    cells = {"level": ("p", "q"), "blank": (SHEET["a"] * 2, np.nan), "setting": (20, 25)}[new]
    sheet = SHEET.assign(extra=np.where(is_new, cells[1], cells[0]))
    with pytest.warns(emcm.EmcmWarning, match="no labelled row has"):
        rows = review(sheet, model=small_trees()).predictions
    assert (rows["high"] - rows["low"])[is_new].min() > 3 * TRUTH[:30].std()


def test_few_labels_do_not_cap_the_level():
    sheet = lab_sheet(12)[0]
    usual, safe = (review(sheet, level=level).predictions for level in (0.95, 0.999))
    assert (safe["high"] - safe["low"] > 1.5 * (usual["high"] - usual["low"])).mean() > 0.8


def test_equal_labels_get_no_interval():
    with pytest.warns(emcm.EmcmWarning, match="is the same"):
        order = emcm.plan_batch(Ridge(), SHEET.assign(y=SHEET["y"] * 0), "y", 3, goal="max")
    assert order[["low", "high", "chance"]].isna().all(axis=None)


@pytest.mark.slow
def test_a_curve_of_many_outputs():
    X = SHEET[FEATURES].to_numpy()
    curves = np.sin(X[:, :1] * np.linspace(1, 4, 1000)) + X[:, 1:2]
    model, known = (
        Ridge(0.01).fit(X[:30], curves[:30]),
        {"X_training": X[:30], "y_training": curves[:30]},
    )
    assert len(set(emcm.emcm_batch_sampling(model, np.tile(X[30:], (30, 1)), 5, **known)[0])) == 5
    truth = np.sqrt(np.mean((model.predict(X[30:]) - curves[30:]) ** 2, axis=0))
    np.testing.assert_allclose(emcm.estimate_error(model, X[30:], **known).error, truth, rtol=0.4)


def test_too_many_columns_are_refused_by_every_function(monkeypatch):
    monkeypatch.setattr("emcm_plugin._validation.MAX_VALUES", 500)
    X, y = SHEET[FEATURES], TRUTH[:30]
    for call in (
        review,
        lambda: emcm.plan_batch(Ridge(), SHEET, "y"),
        lambda: emcm.estimate_error(Ridge().fit(X[:30], y), X, X_training=X[:30], y_training=y),
    ):
        with pytest.raises(ValueError, match="too large.*3 columns"):
            call()


def doses(truth_at):
    """Return a sheet in which three runs share the highest dose so far, and the true results."""
    sheet = pd.DataFrame({"dose": [*np.linspace(0, 5.5, 20), 6, 6, 6, *np.linspace(0.1, 10, 80)]})
    sheet["stirring"] = np.random.default_rng(0).random(103)
    truth = truth_at(sheet["dose"])
    return sheet.assign(y=truth[:23]), truth


@pytest.mark.filterwarnings("ignore:.*extrapolation")
def test_a_tie_at_the_end_of_a_trend_is_no_limit():
    sheet, truth = doses(lambda dose: 3 * dose)
    review = emcm.review_campaign(Ridge(), sheet, "y", goal="max", random_state=0)
    assert review.regret[2] > (truth.max() - 18) / 2 and "Inferred limit" not in str(review)


@pytest.mark.filterwarnings("ignore:.*extrapolation")
def test_a_plateau_is_a_limit_that_the_review_names():
    sheet, _ = doses(lambda dose: np.minimum(3 * dose, 13))
    review = emcm.review_campaign(Ridge(), sheet, "y", goal="max", random_state=0)
    assert review.regret[2] == 0 and "cannot be above 13" in " ".join(str(review).split())
