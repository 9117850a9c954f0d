"""plan_batch and review_campaign on a space."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats
from sklearn.linear_model import Ridge
from support import lab_sheet, response

import emcm_plugin as emcm
from emcm_plugin import SearchSpace

CUBE = SearchSpace(dict.fromkeys("abc", (0, 1)))
MEASURED = lab_sheet(30, noise=0)[0][:30]


def plan(sheet=MEASURED, n=6, space=CUBE, **told):
    return emcm.plan_batch(Ridge(), sheet, "y", n, space=space, random_state=0, **told)


@pytest.mark.slow
def test_refinement_beats_any_fixed_pool():
    sheet = None
    for _ in range(5):
        order = plan(sheet, 8, goal="max")
        sheet = pd.concat([sheet, order.assign(y=response(order[list("abc")]))])
    assert sheet.index.tolist() == list(range(40))
    assert sheet["y"].max() > 9.995 > 9.98 > response(CUBE.sample(2048, 0)).max()


@pytest.mark.slow
@pytest.mark.containers
@pytest.mark.parametrize("told", [{}, {"goal": "max"}, {"goal": (7, 8)}, {"threshold": 7}])
def test_steps_mixtures_and_rules_hold_through_a_file(told):
    space = SearchSpace(
        {**dict.fromkeys("abc", (0, 1)), "salt": ["Na", "K"]},
        steps=dict.fromkeys("abc", 0.1),
        mixtures={tuple("abc"): 1},
        where=lambda rows: rows.a <= 0.5,
    )
    sheet = None
    for _ in range(3):
        order = plan(sheet, 10, space, status="state", **told)
        assert (order["state"] == "pending").all()
        order.loc[order.index[1:], "y"] = response(order[list("abc")])[1:]
        sheet = pd.read_csv(io.StringIO(pd.concat([sheet, order]).to_csv(index=False)))
    cells = sheet[list("abc")]
    assert len(sheet[space.columns].drop_duplicates()) == 30 and cells["a"].max() <= 0.5
    assert cells.equals(cells.round(1)) and np.allclose(cells.sum(axis=1), 1)


def test_labels_from_outside_the_ranges_teach_and_do_not_widen():
    order = plan(space=SearchSpace({"a": (0.4, 0.45), "b": (0, 1), "c": (0, 1)}), goal="max")
    assert order["a"].between(0.4, 0.45).all() and abs(order["b"].median() - 0.3) < 0.1


def test_open_rows_compete():
    peak = pd.DataFrame({"a": [0.7], "b": 0.3, "c": -0.2}, index=[500])
    order = plan(pd.concat([MEASURED, peak]), goal="max")
    assert sorted(order.index) == [500, 501, 502, 503, 504, 505]


def test_a_distribution_is_modelled_in_its_quantiles():
    space = SearchSpace({"dose": stats.loguniform(1e-6, 1)})
    sheet = space.sample(12, 0).assign(y=lambda rows: -((np.log10(rows["dose"]) + 4) ** 2))
    assert abs(np.log10(plan(sheet, 1, space, goal="max")["dose"].item()) + 4) < 0.2


@pytest.mark.parametrize("unit", [1e-15, 1e15])
def test_tiny_and_huge_ranges(unit):
    space = SearchSpace({"a": (0, unit), "b": (0, 1), "c": (0, 1)})
    order = plan(MEASURED.assign(a=MEASURED["a"] * unit), space=space, goal="max")
    assert order["a"].nunique() == 6 and abs(order["a"].median() / unit - 0.7) < 0.1


@pytest.mark.slow
def test_the_planner_chooses_the_plates_setting():
    order = plan(n=8, group="a", goal="max")
    assert len(order) == 8 and order["a"].nunique() == 1 and abs(order["a"].iloc[0] - 0.7) < 0.1
    assert plan(None, 12, group="a", n_groups=3)["a"].nunique() == 3


def test_a_first_order_for_target_rows():
    assert plan(None, X_target=CUBE.sample(100, 0) / 4)[list("abc")].mean(axis=None) < 0.3


def test_a_cost_function_and_a_budget():
    order = plan(n=100, cost=lambda rows: 1 + 9 * rows["c"], budget=10)
    assert 9 < (1 + 9 * order["c"]).sum() <= 10 and len(order) > 5


@pytest.mark.slow
@pytest.mark.containers
def test_polars_and_empty_sheets():
    expected, found = plan(goal="max"), plan(pl.from_pandas(MEASURED), goal="max")
    np.testing.assert_allclose(found["a", "b", "c"].to_numpy(), expected[list("abc")])
    for empty in (pd.DataFrame(), MEASURED[:0], pl.DataFrame()):
        np.testing.assert_allclose(plan(empty)["a"], plan(None)["a"])


@pytest.mark.slow
def test_a_review_of_a_space():
    review = emcm.review_campaign(Ridge(), MEASURED, "y", goal="max", space=CUBE, random_state=0)
    rows = CUBE.sample(2000, 1)
    errors = Ridge().fit(MEASURED[list("abc")], MEASURED["y"]).predict(rows) - response(rows)
    assert review.error.low < np.sqrt(np.mean(errors**2)) < review.error.high
    assert response(review.promising[list("abc")]).min() > 9.7 and "Most promising" in str(review)


@pytest.mark.parametrize(
    ("told", "message"),
    [
        ({"sheet": MEASURED.drop(columns="b")}, "space names 'b'"),
        ({"features": ["a", "b"]}, "differ in .'c'"),
        ({"sheet": MEASURED.assign(plate=1), "group": "plate"}, "only the space's columns"),
        ({"space": {"a": (0, 1)}}, "must be a SearchSpace"),
        ({"sheet": {"a": (0, 1)}, "space": None}, "SearchSpace"),
        ({"sheet": None, "space": SearchSpace({"a": [1, 2]})}, "the space has only 2 rows"),
    ],
)
def test_refusals(told, message):
    with pytest.raises((TypeError, ValueError), match=message):
        plan(**told)


def test_ranges_as_a_pool_are_pointed_to_a_space():
    with pytest.raises(TypeError, match="SearchSpace"):
        emcm.emcm_batch_sampling(Ridge(), {"a": (0, 1), "b": (2, 3)})
    with pytest.raises(ValueError, match="SearchSpace"):
        emcm.emcm_batch_sampling(Ridge(), pd.DataFrame({"a": (0, 1), "b": (2, 3)}, ["low", "high"]))
