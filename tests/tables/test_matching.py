"""One rule says when a cell is a value, for contexts, bounds, repeats and a space's settings."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from support import lab_sheet

import emcm_plugin as emcm
from emcm_plugin.tables.matching import are_same

SHEET, _ = lab_sheet(20, 60)
RIG = emcm.SearchSpace({"loading": (0.5, 2.5), "celsius": (30, 110)}, steps={"celsius": 10})


def review(sheet, **told):
    return emcm.review_campaign(Ridge(), sheet, "y", random_state=0, **told)


@pytest.mark.parametrize(
    ("cell", "value", "expected"),
    [
        (0.1 + 0.2, 0.3, True),
        (float(np.float32(0.3)), 0.3, True),
        (0.3000001, 0.3, False),
        (20240101, 20240102, False),
        (1e9, 1e9 + 25, False),
    ],
)
def test_numbers_match_as_a_saved_file_leaves_them(cell, value, expected):
    assert are_same(cell, value) == expected


@pytest.mark.parametrize("first", [20240101, 2**60 + 1])
def test_a_context_that_is_a_long_number_takes_in_no_neighbour(first):
    sheet = SHEET.assign(lot=first + np.arange(60) % 2)
    order = emcm.plan_batch(Ridge(), sheet, "y", 10, context={"lot": first + 1}, random_state=0)
    assert order["lot"].tolist() == [first + 1] * 10


@pytest.mark.slow
@pytest.mark.parametrize(
    ("last", "is_best"),
    [([2.508, 110], True), ([2.5, 109.8], True), ([2.6, 110], False), ([2.5, 105], False)],
)
def test_a_run_that_is_a_hair_off_counts_as_its_setting(last, is_best):
    sheet = RIG.sample(12, random_state=0).astype(float)
    sheet.loc[12] = last
    sheet["y"] = 20 * sheet["loading"] + sheet["celsius"] + (sheet.index == 12)
    best = review(sheet, goal="max", space=RIG).best
    assert (best.index.tolist() == [12]) == is_best
    pd.testing.assert_frame_equal(best[list(sheet)], sheet.loc[best.index])


def test_a_setting_that_the_rig_missed_is_not_ordered_again():
    space = emcm.SearchSpace({"celsius": [30, 50, 70, 90]})
    sheet = pd.DataFrame({"celsius": [30.1, 49.9, 90.2], "y": [1.0, 2.0, 9.0]})
    order = emcm.plan_batch(Ridge(), sheet, "y", goal="max", space=space, random_state=0)
    assert order["celsius"].tolist() == [70]


def test_a_listed_row_keeps_its_index_name_and_barcode_beside_new_ones():
    sheet = pd.DataFrame({"well": list("ABCD"), "a": [1, 2, 3, 4], "y": [1.0, 3.0, 2.0, np.nan]})
    sheet["barcode"] = 202412300000000001 + np.arange(4)
    space = emcm.SearchSpace({"a": [1, 2, 3, 4, 5]})
    order = emcm.plan_batch(Ridge(), sheet, "y", 2, space=space, random_state=0)
    assert order.loc[3, ["a", "well", "barcode"]].tolist() == [4, "D", 202412300000000004]


def test_a_space_whose_rows_are_all_listed():
    space = emcm.SearchSpace({"a": range(6), "b": range(2)})
    sheet = space.sample(12, random_state=0).assign(y=np.nan)
    order = emcm.plan_batch(Ridge(), sheet, "y", 4, space=space, cost=lambda rows: 1 + rows["b"])
    assert order.index.isin(sheet.index).all() and len(order) == 4


@pytest.mark.parametrize("values", [range(10**30), (-1e308, 1e308), (0, 10**400)])
def test_a_range_too_large_to_model_is_refused_by_name(values):
    with pytest.raises(ValueError, match="'dose'"):
        emcm.SearchSpace({"dose": values})


def test_a_sample_too_large_to_hold_is_refused():
    with pytest.raises(ValueError, match="at most 75,000,000 rows"):
        RIG.sample(10**12)
