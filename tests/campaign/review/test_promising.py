"""A review looks ahead with all that the plan knows: failures, prices, ranges and limits."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import emcm_plugin as emcm

RNG = np.random.default_rng(3)
X = pd.DataFrame(RNG.random((200, 2)), columns=["a", "b"])
TRUTH = 50 * X["a"] + 10 * X["b"] + RNG.normal(0, 0.5, 200)


def review(sheet, target="y", model=None, **told):
    model = model or emcm.SurrogateRegressor()
    return emcm.review_campaign(model, sheet, target, random_state=0, **told)


@pytest.mark.slow
def test_where_runs_fail_nothing_is_promised():
    is_tried = X.index < 70
    works = X["a"] < 0.6
    sheet = X.assign(y=TRUTH[is_tried & works], state=np.where(is_tried & ~works, "failed", None))
    found = review(sheet, goal="max", status="state")
    assert found.promising["a"].max() < 0.68
    assert found.regret[0] < TRUTH[X["a"] < 0.68].max() - sheet["y"].max() + 1
    assert review(sheet, goal=(45, None), status="state").fraction[0] < 0.01


@pytest.mark.slow
def test_a_price_is_no_input():
    sheet = X.assign(y=TRUTH[:30], price=1 + X["a"])
    assert "Features: a, b\n" in str(review(sheet, goal="max", cost="price"))


@pytest.mark.slow
def test_a_noisy_setting_is_not_promising_for_its_luck():
    rng = np.random.default_rng(4)
    rate = rng.random(70)
    score = 1 - 1.2 * (rate - 0.3) ** 2 + rng.normal(size=70) * (0.02 + 0.6 * rate**2)
    space = emcm.SearchSpace({"rate": (0, 1)})
    found = review(pd.DataFrame({"rate": rate, "y": score}), goal="max", space=space)
    assert found.promising["rate"].iloc[0] < 0.65


@pytest.mark.slow
def test_promising_rows_keep_to_the_bounds_and_extend_the_front():
    sheet = X.assign(y=TRUTH[:30], z=X["a"][:30])
    within = review(sheet, ["y", "z"], goal={"y": "max", "z": (None, 0.5)}).promising
    assert within["a"].between(0.3, 0.51).all()
    assert (review(sheet, ["y", "z"], goal=["max", "min"]).promising["b"] > 0.7).all()


@pytest.mark.slow
@pytest.mark.parametrize("space", [None, emcm.SearchSpace({"a": (0, 1), "b": (0, 1)})])
def test_nothing_is_promised_beyond_the_range(space):
    noisy = (TRUTH + np.random.default_rng(0).normal(0, 8, 200))[:30]
    sheet = X.assign(y=noisy - noisy.max() + 100)
    found = review(sheet, goal="max", space=space, target_range=(0, 100))
    assert found.regret == (0, 0, 0)
    assert (found.promising["a"] > 0.7).all()


def test_a_models_prediction_is_kept_within_the_range():
    sheet = X.assign(y=(TRUTH + 55)[TRUTH < 40][:30])
    assert review(sheet, model=Ridge(1e-3)).predictions["predicted"].max() > 110
    found = review(sheet, model=Ridge(1e-3), target_range=(0, 100))
    assert found.predictions["predicted"].max() == 100


@pytest.mark.slow
def test_the_surrogate_predicts_behind_a_limit_and_the_plots_mark_it():
    cells = pd.Series(["<20" if value < 20 else value for value in TRUTH[:40]])
    found = review(X.assign(y=cells), goal="max")
    assert found.predictions["predicted"][TRUTH < 10].max() < 17
    for figure in (found.plot(), found.plot_effects()):
        lines = [line for ax in figure.axes for line in ax.lines]
        marks = [len(line.get_xdata()) for line in lines if line.get_label() == "less than shown"]
        assert marks and set(marks) == {(cells == "<20").sum()}


def test_results_that_are_all_at_one_limit_claim_no_error():
    with pytest.warns(emcm.EmcmWarning, match="same|equal"):
        error = review(X.assign(y=pd.Series([">100"] * 16)), model=Ridge(), goal="max").error
    assert error == pytest.approx((0, 0, np.inf), abs=1e-9)


@pytest.mark.slow
def test_the_best_line_has_the_mean_of_repeats_and_whole_settings():
    sheet = X.assign(y=TRUTH[:30])
    sheet.loc[200] = sheet.loc[201] = [0.9876543, 0.5, 70.0]
    sheet.loc[201, "y"] = 81.0
    expected = "Best: row 200, with y = 75.5 (the mean of 2), a = 0.9876543, b = 0.5\n"
    assert expected in str(review(sheet, goal="max"))


@pytest.mark.slow
def test_names_with_colons_and_line_breaks_keep_their_cells_in_html():
    sheet = X.assign(y=TRUTH[:30]).rename(columns={"a": "Heat\n(C)", "y": "ratio: E/Z"})
    table = review(sheet, "ratio: E/Z")._repr_html_().split("</table>")[0]
    assert table.count("<tr>") == 5 and ">What matters to ratio: E/Z</th>" in table
