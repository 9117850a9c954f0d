"""Sheets as people keep them."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from support import lab_sheet

import emcm_plugin as emcm

SHEET, TRUTH = lab_sheet(20, 60)
FIGURES = ["predicted", "low", "high", "gain_share"]
IS_MEASURED = SHEET["y"].notna()


def plan(sheet=SHEET, target="y", model=None, n=4, **told):
    return emcm.plan_batch(model or Ridge(), sheet, target, n, random_state=0, **told)


def assert_as_clean(order, clean=SHEET):
    pd.testing.assert_frame_equal(order[FIGURES], plan(clean)[FIGURES])


def typed(column, row, cell, sheet=SHEET):
    sheet = sheet.astype({column: object})
    sheet.loc[row, column] = cell
    return sheet


AFTERWARDS = {
    "result": SHEET["y"] * 3,
    "date": pd.Series(pd.date_range("2025-03-01", periods=20)),
    "operator": np.where(IS_MEASURED, "shift B", None),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", AFTERWARDS)
def test_a_column_known_only_with_the_result_is_no_input(name):
    sheet = SHEET.assign(**{name: AFTERWARDS[name]})
    with pytest.warns(emcm.EmcmWarning, match=f"'{name}' is left out.*features="):
        assert_as_clean(plan(sheet))
    assert_as_clean(plan(sheet, model=Ridge().fit(SHEET[list("abc")][:20], TRUTH[:20])))
    dropping = make_pipeline(make_column_transformer(("passthrough", list("abc"))), Ridge())
    assert_as_clean(plan(sheet, model=dropping))


def test_status_words_that_were_not_named():
    with pytest.raises(ValueError, match="'pending' in row 20.*status='progress'.*features="):
        plan(SHEET.assign(progress=np.where(IS_MEASURED, "done", "pending")))


@pytest.mark.slow
def test_a_result_at_a_limit_is_fitted_there_and_counted_rightly():
    sheet = typed("y", 3, "> 12", typed("y", 4, "<0.1"))
    order, exact = plan(sheet), plan(typed("y", 3, 12, typed("y", 4, 0.1)))
    pd.testing.assert_series_equal(order["predicted"], exact["predicted"])
    assert (order["low"] != exact["low"]).all()  # only the surrogate knows a limit for one
    for goal, rows in (((12, None), [3]), ((11, 13), []), ((0.05, 0.2), []), ("max", [3])):
        assert emcm.review_campaign(Ridge(), sheet, "y", goal=goal).best.index.tolist() == rows


def test_a_skipped_row_is_neither_ordered_nor_learnt_from():
    skipped = [2, plan().index[0]]
    sheet = typed("y", 2, "spilt").assign(state=np.where(SHEET.index.isin(skipped), "Skip", None))
    assert_as_clean(plan(sheet, status="state"), SHEET.drop(skipped))


@pytest.mark.parametrize("told", [{"goal": {"y": "max"}}, {"output_weights": {"y": 1, "mass": 0}}])
def test_a_property_known_everywhere_closes_no_row(told):
    assert plan(SHEET.assign(mass=SHEET["a"] * 2), ["y", "mass"], **told)["y"].isna().sum() == 4


@pytest.mark.parametrize(
    ("sheet", "message"),
    [
        (typed("y", 30, "PENDING"), "'y' holds 'PENDING' in row 30.*na_values"),
        (SHEET.assign(y=[[1.0, 2.0]] * 20 + [None] * 40), "'y'.*row 0"),
    ],
)
def test_an_unreadable_result_is_refused(sheet, message):
    with pytest.raises(ValueError, match=message):
        plan(sheet)


def test_a_trailing_comma_is_noticed():
    header, rows = SHEET.to_csv(index=False, lineterminator="\n").split("\n", 1)
    with pytest.raises(ValueError, match="index_col=False"):
        plan(pd.read_csv(io.StringIO(header + "\n" + rows.replace("\n", ",\n"))))


def test_repeats_for_want_of_new_rows_are_warned_of():
    with pytest.warns(emcm.EmcmWarning, match="2 of the 4 ordered rows repeat"):
        plan(pd.concat([SHEET[:22], SHEET[:5].assign(y=np.nan)], ignore_index=True))


@pytest.mark.slow
@pytest.mark.containers
def test_one_file_gives_one_order_and_a_bare_model_takes_its_levels():
    salt = np.resize(["Na", "none", "K"], 60)
    text = SHEET.assign(salt=salt, y=SHEET["y"] + 50 * (salt == "Na")).to_csv(index=False)
    order = plan(pd.read_csv(io.StringIO(text)), n=9)
    assert ((order["predicted"] > 30) == (order["salt"] == "Na")).all()
    for sheet in (
        pd.read_csv(io.StringIO(text), dtype_backend="pyarrow"),
        pl.read_csv(text.encode()),
    ):
        np.testing.assert_allclose(plan(sheet, n=9)["predicted"], order["predicted"])


def test_polars_keeps_its_time_zone():
    times = pd.date_range("2025-06-01", periods=20, freq="h", tz="America/Lima")
    sheet = pd.DataFrame({"at": times, "y": np.where(times.hour < 14, times.hour, np.nan)})
    model = make_pipeline(FunctionTransformer(lambda X: X["at"].dt.hour.to_frame()), Ridge(1e-6))
    order = plan(pl.from_pandas(sheet), model=model)
    np.testing.assert_allclose(order["predicted"], order["at"].dt.hour(), atol=0.01)


@pytest.mark.slow
def test_the_columns_of_earlier_orders_are_no_inputs():
    earlier = plan(goal="max")
    assert_as_clean(plan(SHEET.join(earlier.drop(columns=SHEET.columns))))
