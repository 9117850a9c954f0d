"""A search aims at a level that it can reach, and each pick discounts the next."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import Ridge
from support import small_trees

import emcm_plugin as emcm
from emcm_plugin.batch.goal import reference_point
from emcm_plugin.space.proposals import draw
from emcm_plugin.space.search_space import region_of

pytestmark = pytest.mark.statistical
SQUARE, LINE = emcm.SearchSpace({"a": (0, 1), "b": (0, 1)}), emcm.SearchSpace({"x": (0, 1)})
# Two gaps in the labels hide two peaks, of which the left is a little higher.
KNOWN = pd.DataFrame({"x": [0, 0.05, 0.11, 0.15, 0.36, 0.42, 0.47, 0.54, 0.6, 0.66, 0.87, 0.93, 1]})
KNOWN["y"] = np.sin(2 * np.pi * KNOWN["x"]) ** 2 * (1.02 - 0.04 * KNOWN["x"])
GRID = pd.DataFrame({"x": np.arange(0.01, 1, 0.02)}, index=range(100, 150))


def plan(sheet, n, target="y", model=None, **told):
    told = {"goal": "max", "random_state": 0} | told
    return emcm.plan_batch(model or small_trees(), sheet, target, n, **told)


def peak(rows, a, b, width=0.4):
    return np.exp(-((rows["a"] - a) ** 2 + (rows["b"] - b) ** 2) / width**2)


@pytest.mark.parametrize("space", [None, LINE])
def test_a_pick_and_a_pending_row_each_send_the_next_to_the_other_peak(space):
    sheet = (KNOWN if space else pd.concat([KNOWN, GRID])).assign(state=None)
    told = {"space": space, "status": "state", "model": DummyRegressor()}
    order = plan(sheet, 2, **told)
    assert sorted(order["x"] > 0.5) == [False, True]
    sheet = pd.concat(
        [sheet.drop(order.index[0], errors="ignore"), order[:1].assign(state="pending")]
    )
    assert plan(sheet, 1, **told)["x"].item() == pytest.approx(order["x"].iloc[1], abs=0.05)


def test_a_second_row_on_one_peak_claims_little_of_the_gain():
    sheet = KNOWN[KNOWN["x"] < 0.55]
    order = plan(sheet, 3, space=emcm.SearchSpace({"x": (0, 0.5)}), model=DummyRegressor())
    assert order["gain_share"].iloc[0] > 0.75


@pytest.mark.parametrize("is_space", [False, True])
def test_an_easier_earlier_campaign_leads_to_the_optimum(is_space):
    rows = SQUARE.sample(300, 1).assign(batch=["old"] * 35 + ["new"] * 265)
    sheet = rows.assign(y=(peak(rows, 0.3, 0.7) + 0.8 * (rows["batch"] == "old"))[:40])
    today = emcm.SearchSpace({"a": (0, 1), "b": (0, 1), "batch": ["new"]})
    order = plan(sheet[:40], 3, space=today) if is_space else plan(sheet, 4)
    assert peak(order, 0.3, 0.7).iloc[0] > 0.95 and (is_space or peak(order, 0.3, 0.7).min() > 0.85)


def test_a_setting_that_lowers_every_result_does_not_move_the_picks():
    sheet = SQUARE.sample(35, 2).assign(damp=np.linspace(0, 1, 35))
    sheet["y"] = peak(sheet, 0.3, 0.7, 0.6) - 3 * sheet["damp"]
    order = plan(sheet, 3, space=emcm.SearchSpace({"a": (0, 1), "b": (0, 1), "damp": [0.9]}))
    assert peak(order, 0.3, 0.7, 0.6).median() > 0.9


@pytest.mark.slow
def test_an_exhausted_peak_is_left_for_a_higher_one():
    near = 0.25 + (SQUARE.sample(12, 1) - 0.5) / 10
    sheet = pd.concat([SQUARE.sample(14, 0) * [1, 0.55], near], ignore_index=True)

    def truth(rows):
        return peak(rows, 0.25, 0.25, 0.3) + 2 * peak(rows, 0.8, 0.85, 0.14)

    for week in range(4):
        order = plan(sheet.assign(y=truth), 5, space=SQUARE, random_state=week)
        sheet = pd.concat([sheet, order[["a", "b"]]])
    gaps = cdist(sheet[26:], sheet[:26]).min(axis=1)
    assert truth(sheet).max() > 1.5 and (gaps < 0.01).sum() <= 4


def test_an_order_says_when_nothing_is_left():
    corner = pd.DataFrame({"a": [1, 0.999, 1], "b": [1, 1, 0.999]})
    sheet = pd.concat([SQUARE.sample(25, 0), corner], ignore_index=True).eval("y = a + b")
    with pytest.warns(emcm.EmcmWarning, match="near copies.*little is left"):
        plan(sheet, 3, space=SQUARE)


@pytest.mark.slow
def test_a_bound_that_equal_labels_break_is_searched_for():
    sheet = (SQUARE.sample(9, 0) / 2).eval("y = -a - b").assign(z=0.0)
    told = {"target": ["y", "z"], "space": SQUARE}
    assert plan(sheet, 4, goal=["max", (0.1, None)], **told).eval("a + b").min() > 0.8
    assert plan(sheet, 1, goal=["max", (0, None)], **told).eval("a + b").item() < 0.2


def test_a_model_that_varies_though_the_labels_do_not():
    sheet = SQUARE.sample(9, 0).eval("z = a").assign(y=1.0)
    told = {"target": ["y", "z"], "space": SQUARE, "model": Ridge(fit_intercept=False)}
    assert plan(sheet, 2, goal=["max", (None, 0.5)], **told)["a"].max() < 0.5


def test_the_reference_point_leaves_a_margin_so_that_a_fronts_ends_count():
    front = np.array([[0.0, 10], [4, 5], [5, 0]])
    np.testing.assert_allclose(reference_point(front), [-0.5, -1])


def test_a_plates_part_of_a_mixture_is_held():
    space = emcm.SearchSpace(dict.fromkeys("abc", (0, 1)), mixtures={tuple("abc"): 1})
    rows = draw(region_of(space), 50, np.random.default_rng(0), {"a": 0.25})
    assert len(rows) == 50 and (rows["a"] == 0.25).all() and np.allclose(rows.sum(axis=1), 1)
    order = plan(None, 6, space=space, group="a")
    assert len(order) == 6 and order["a"].nunique() == 1 and np.allclose(order.eval("a + b + c"), 1)
