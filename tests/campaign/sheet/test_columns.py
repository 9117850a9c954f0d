"""A space says how its columns are read, and its rows are encoded once."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.linear_model import Ridge
from support import small_trees

import emcm_plugin as emcm
from emcm_plugin import SearchSpace
from emcm_plugin.campaign.review.importance import no_importance
from emcm_plugin.surrogate.encoder import Encoder
from emcm_plugin.tables.encoder import CellEncoder

LEVELS = [
    ["None", "low", "high"],
    ["NA", "EU"],
    ["red ", "blue "],
    ["01", "02", "10"],
    ["5%", "10%"],
    ["<5", "5-10", ">10"],
    ["none", 5, 10],
    ["True", "False"],
]
TRIPS = {
    "kept": lambda sheet: sheet,
    "pandas": lambda sheet: pd.read_csv(io.StringIO(sheet.to_csv(index=False))),
    "polars": lambda sheet: pl.read_csv(sheet.to_csv(index=False).encode()),
}


def plan(sheet, space, n=3, **told):
    told = {"goal": "max", "status": "status", "random_state": 0} | told
    return emcm.plan_batch(small_trees(), sheet, "y", n, space=space, **told)


@pytest.mark.slow
@pytest.mark.containers
@pytest.mark.parametrize("levels", LEVELS, ids=str)
def test_a_space_reads_its_own_order_back(levels):
    space = SearchSpace({"k": levels, "a": range(10)})
    sheet = plan(None, space, 12)
    sheet["y"] = 20 * (sheet.k == levels[0]) - (sheet.a - 6.0) ** 2
    sheet = pd.concat([sheet, plan(sheet, space)])
    orders = [plan(trip(sheet), space) for trip in TRIPS.values()]
    assert not len(orders[0].merge(sheet, on=["k", "a"])) and set(orders[0].k) <= set(levels)
    for order in orders[1:]:
        assert list(order["a"]) == list(orders[0].a)
        np.testing.assert_allclose(order["high"], orders[0].high)


def test_a_percentage_that_a_spreadsheet_made_a_fraction():
    space = SearchSpace({"k": ["5%", "10%"]})
    sheet = pd.DataFrame({"k": [0.05], "y": np.nan, "status": "pending"})
    assert plan(sheet, space, 1).k.tolist() == ["10%"]


@pytest.mark.parametrize("levels", [["01", "1", "2"], ["None", "NA", "2"]])
def test_levels_that_a_file_has_merged_are_refused(levels):
    sheet = pd.DataFrame({"k": levels, "a": 1, "y": [1, 2, 3], "status": None})
    space = SearchSpace({"k": levels, "a": (0, 2)})
    assert len(plan(sheet, space)) == 3
    with pytest.raises(ValueError, match="row 0 .* any of the space's levels.*dtype=str"):
        plan(TRIPS["pandas"](sheet), space)


@pytest.mark.slow
def test_a_level_in_another_case_than_the_spaces():
    sheet = pd.DataFrame({"k": ["XPhos", "SPhos"] * 4, "t": np.arange(8), "y": range(8)})
    space = SearchSpace({"k": ["XPhos", "SPhos"], "t": (0, 9)})
    order = plan(sheet.replace("XPhos", "xphos"), space, status=None)
    pd.testing.assert_frame_equal(order, plan(sheet, space, status=None))
    space = SearchSpace({"k": ["Co", "CO"], "t": (0, 9)})
    with pytest.raises(ValueError, match="'co' in row 0.*'Co', 'CO'"):
        plan(sheet.assign(k="co"), space, status=None)


def test_skipped_settings_are_never_ordered():
    space = SearchSpace({"k": ["None", "b"], "a": (0, 0.3)}, steps={"a": 0.1})
    sheet = space.sample(8, 0).assign(y=np.nan, status="skip").astype({"a": object})
    sheet.loc[6:, "a"] = "spilt"
    order = plan(TRIPS["pandas"](sheet), space, 2)
    assert len(order.merge(space.sample(8, 0)[6:], on=["k", "a"])) == 2


@pytest.mark.slow
@pytest.mark.parametrize("change", [{"T": 300}, {"T": 63.3}, {"s": "gone"}])
def test_groups_when_the_best_row_lies_outside_the_space(change):
    space = SearchSpace({"T": range(60, 121, 10), "s": ["w", "d"], "x": (0, 1)})
    sheet = space.sample(20, 0).eval("y = x").astype({"T": float})
    sheet.loc[0, [*change, "y"]] = [*change.values(), 1.1]
    order = plan(sheet, space, 8, group=["T", "s"], n_groups=4, status=None)
    assert set(order["T"]) <= set(range(60, 121, 10)) and set(order.s) <= {"w", "d"}


def test_headings_in_another_case_reach_the_rule_and_the_cost():
    space = SearchSpace(
        {"a": (0, 1), "b": (0, 1)}, mixtures={("a", "b"): 1}, where=lambda r: r.a < 0.4
    )
    sheet = space.sample(9, 0).eval("y = a").rename(columns={"a": "A ", "b": "B"})
    order = plan(sheet, space, 9, status=None, cost=lambda rows: 1 + rows.a, budget=3)
    assert len(order) == 2 and order["A "].max() < 0.4 and np.allclose(order["A "] + order.B, 1)


@pytest.mark.parametrize(("budget", "n_ordered"), [(10, 10), (1500, 1500)])
def test_a_budget_bounds_how_many_rows_are_drawn(budget, n_ordered):
    def cost(rows):
        priced.append(len(rows))
        return np.ones(len(rows))

    priced, space = [], SearchSpace({"a": (0, 1), "b": (0, 1)})
    order = plan(None, space, 10**6, cost=cost, budget=budget)
    assert len(order) == n_ordered and sum(priced) <= max(2048, 8 * n_ordered)


@pytest.mark.slow
@pytest.mark.parametrize("is_review", [False, True])
def test_each_row_is_encoded_once(monkeypatch, is_review):
    def counting(encoder, rows):
        seen.extend(rows.index)
        return encode(encoder, rows)

    seen, encode = [], CellEncoder.__call__
    monkeypatch.setattr(CellEncoder, "__call__", counting)
    # Importances come from rows of their own, in which one input is drawn anew.
    monkeypatch.setattr(
        "emcm_plugin.campaign.review.assembly.importance", lambda *_: no_importance()
    )
    space = SearchSpace({"a": (0, 1), "k": ["p", "q"]})
    sheet = space.sample(30, 0).eval("y = sin(9 * a)").assign(status="done")
    sheet.loc[:3, ["y", "status"]] = [[np.nan, "pending"]] * 2 + [[np.nan, "failed"]] * 2
    told = {"goal": "max", "space": space, "status": "status", "random_state": 0}
    (emcm.review_campaign if is_review else emcm.plan_batch)(Ridge(), sheet, "y", **told)
    # A review also predicts the two failed rows, of which the fit needed only the points.
    assert len(seen) - 2 * is_review == len(set(seen)) > 4000


def test_coordinates_know_their_columns():
    rng = np.random.default_rng(0)
    bits = list(1 * (rng.random((60, 200)) < 0.2))
    rows = pd.DataFrame(
        {"k": rng.choice(list("pqr"), 60), "same": 1, "bits": bits, "x": rng.random(60)}
    )
    encoder = Encoder()
    encoded = encoder.fit_transform(rows, n_labelled=0)
    assert sorted([*encoder.smooth_sources, *encoder.bit_sources]) == [0] * 3 + [2] * 200 + [3]
    moved = encoder.transform(rows.assign(x=rows.x + 0.1)).smooth != encoded.smooth
    np.testing.assert_array_equal(moved.any(axis=0), encoder.smooth_sources == 3)
