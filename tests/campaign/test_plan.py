"""plan_batch, and sheets as people type them."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from lightgbm import LGBMRegressor
from sklearn.compose import TransformedTargetRegressor
from sklearn.linear_model import MultiTaskLasso, Ridge
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import SVR
from support import make_messy, make_rows, messy_pipeline

import emcm_plugin as emcm

X, Y = (values.round(3) for values in make_rows(150, 3))
FEATURES = ["a", "b", "c"]
ADDED = ["predicted", "low", "high", "gain_share", "nearest_measured"]


def make_sheet():
    """Rows 0 to 39 are measured, 40 to 44 pending and 45 to 49 failed."""
    sheet = pd.DataFrame(X, [f"m{row}" for row in range(150)], FEATURES)
    sheet["y"] = np.where(np.arange(150) < 40, Y, np.nan)
    sheet["state"] = ["done"] * 20 + [None] * 20 + ["pending"] * 5 + ["failed"] * 5 + [None] * 100
    return sheet.assign(price=1.0 + np.arange(150) % 4)


def plan(sheet, target="y", n=6, model=None, **options):
    options = {"status": "state", "cost": "price", "random_state": 0, **options}
    return emcm.plan_batch(Ridge() if model is None else model, sheet, target, n, **options)


def with_cell(column, value, row="m60"):
    sheet = make_sheet().astype({column: object})
    sheet.loc[row, column] = value
    return sheet


@pytest.mark.parametrize("options", [{}, {"budget": 7}, {"X_target": X[X[:, 0] > 1]}])
def test_the_order_is_the_batch_rules(options, capfd):
    sheet, blank = make_sheet(), Ridge()
    order, model = plan(sheet, model=blank, **options), Ridge().fit(X[:40], Y[:40])
    picks, _ = emcm.emcm_batch_sampling(
        model,
        X[50:],
        6,
        X_training=X[:40],
        y_training=Y[:40],
        X_pending=X[40:45],
        X_failed=X[45:50],
        costs=sheet["price"].to_numpy()[50:],
        random_state=0,
        **options,
    )
    assert list(order) == [*sheet, *ADDED]
    pd.testing.assert_frame_equal(order[list(sheet)], make_sheet().iloc[50 + picks])
    np.testing.assert_allclose(order["predicted"], model.predict(X[50 + picks]))
    assert order["price"].sum() <= options.get("budget", np.inf)
    assert order["gain_share"].sum() == pytest.approx(1) and order["gain_share"].nunique() > 1
    pd.testing.assert_frame_equal(sheet, make_sheet())
    assert not hasattr(blank, "coef_") and capfd.readouterr() == ("", "")


def test_the_nearest_measured_row():
    x = np.random.default_rng(0).permutation(60) ** 1.5
    sheet = pd.DataFrame({"x": x, "y": np.where(np.arange(60) % 4, np.nan, np.sin(x))})
    sheet.index = pd.MultiIndex.from_product([list("ABCDEF"), range(10)])
    order, measured = plan(sheet, status=None, cost=None), sheet.dropna()["x"]
    assert order["nearest_measured"].tolist() == [abs(measured - v).idxmin() for v in order["x"]]


@pytest.mark.slow
@pytest.mark.statistical
def test_intervals_hold_the_labels():
    rng, held = np.random.default_rng(0), []
    rows = rng.normal(size=(300, 2))
    for _ in range(5):
        y = rows[:, 0] + rng.normal(size=300)
        sheet = pd.DataFrame(rows).assign(y=pd.Series(y[:80]))
        for level in (0.5, 0.9):
            order = plan(sheet, n=40, status=None, cost=None, level=level)
            held.append(((order["low"] < y[order.index]) & (y[order.index] < order["high"])).mean())
    np.testing.assert_allclose(np.reshape(held, (5, 2)).mean(axis=0), [0.5, 0.9], atol=0.09)


@pytest.mark.parametrize(("n_measured", "n_blank"), [(0, 4), (1, 3), (2, 2), (9, 2), (10, 0)])
def test_the_first_rounds(n_measured, n_blank):
    sheet = make_sheet().assign(state=None)
    sheet.iloc[n_measured:, 3] = np.nan
    order = plan(sheet)
    assert order[ADDED].isna().all().sum() == order[ADDED].isna().any().sum() == n_blank
    assert order["y"].isna().all() and order["gain_share"].sum() == pytest.approx(1)
    from_polars = plan(pl.read_csv(sheet.to_csv(index=False).encode()))
    assert from_polars["a"].to_list() == order["a"].tolist()


def test_polars():
    order, found = plan(make_sheet()), plan(pl.read_csv(make_sheet().to_csv(index=False).encode()))
    assert isinstance(found, pl.DataFrame) and found.columns == list(order)
    numbers = [*FEATURES, *ADDED[:4]]
    np.testing.assert_allclose(found[numbers].to_numpy(), order[numbers])
    assert [f"m{row}" for row in found["nearest_measured"]] == order["nearest_measured"].tolist()


@pytest.mark.parametrize(
    "model",
    [Ridge(), SVR(), MultiOutputRegressor(SVR()), TransformedTargetRegressor(SVR())]
    + [MultiTaskLasso(0.1)],
)
@pytest.mark.parametrize("n_second", [40, 25])
def test_several_targets(model, n_second):
    sheet = make_sheet().assign(z=lambda sheet: -sheet["y"].iloc[:n_second])
    order = plan(sheet, ["y", "z"], model=model, output_weights={"z": 2, "y": 1})
    assert list(order)[7:] == [f"{name}_{t}" for t in "yz" for name in ADDED[:3]] + ADDED[3:]
    assert (order["low_y"] < order["predicted_y"]).all() and (order["predicted_z"] < 0).all()
    assert (order["predicted_z"] < order["high_z"]).all() and order["y"].isna().all()
    if isinstance(model, SVR):
        expected = SVR().fit(X[:n_second], -Y[:n_second]).predict(order[FEATURES].to_numpy())
        np.testing.assert_allclose(order["predicted_z"], expected)


@pytest.mark.slow
@pytest.mark.containers
@pytest.mark.parametrize(
    "model", [messy_pipeline(), LGBMRegressor(n_estimators=9, min_child_samples=3, n_jobs=1)]
)
def test_text_and_missing_features(model):
    frame, y = make_messy()
    frame = frame.reset_index(drop=True)
    sheet = frame.assign(y=np.where(np.arange(200) < 60, y, np.nan), state=None, price=1)
    sheet.iloc[60:63, -2] = ["pending", "failed", "pending"]
    expected = plan(sheet, model=model, X_target=frame[100:])
    sheet["solvent"] = np.where(np.arange(200) % 2, sheet["solvent"], " " + sheet["solvent"])
    sheet["stirred"] = sheet["stirred"].map({True: "TRUE", False: "false"})
    found = plan(sheet, model=model, X_target=sheet[100:])
    pd.testing.assert_frame_equal(found[ADDED], expected[ADDED])
    assert found["high"].notna().all()


def test_cells_that_hold_arrays_reach_the_pipeline():
    sheet = make_sheet().drop(columns=FEATURES).assign(bits=list(X))
    model = make_pipeline(FunctionTransformer(lambda rows: np.stack(rows["bits"])), Ridge())
    order = plan(sheet, model=model)
    expected = Ridge().fit(X[:40], Y[:40]).predict(np.stack(order["bits"]))
    np.testing.assert_allclose(order["predicted"], expected)


def as_text(sheet):
    return sheet.map(lambda cell: " " if pd.isna(cell) else f" {cell}\xa0".replace("-", "−"))


def with_empty_rows(sheet):
    return sheet.reindex(["top", *sheet.index[:70], "gap", *sheet.index[70:], "end"])


def with_repeats(sheet):
    return pd.concat([sheet, sheet[:7], sheet[:7]])


TYPED = {
    "status in any case": lambda s: s.assign(state=s["state"].str.title() + "  "),
    "status left pending": lambda s: s.assign(state=s["state"].replace("done", "pending")),
    "numbers as text": as_text,
    "n/a": lambda s: s.astype({"y": object}).fillna({"y": "N/A"}),
    "nullable": lambda s: s.convert_dtypes(),
    "categories": lambda s: s.astype({"state": "category", "y": "category"}),
    "empty rows": with_empty_rows,
    "empty rows as text": lambda s: as_text(with_empty_rows(s)),
    "empty column": lambda s: s.assign(notes=None),
    "saved index": lambda s: s.assign(**{"Unnamed: 0": range(150)}),
    "headings": lambda s: s.rename(columns={"y": "Y ", "state": " State"}),
    "repeats": with_repeats,
    "no price once measured": lambda s: s.assign(price=s["price"].where(s["y"].isna())),
    "an earlier order": lambda s: s.join(plan(s)[ADDED]),
}


@pytest.fixture(scope="module")
def clean_order():
    return plan(make_sheet())


@pytest.mark.parametrize("retype", TYPED.values(), ids=TYPED)
def test_a_typed_sheet_gives_the_clean_ones_order(retype, clean_order):
    found = plan(retype(make_sheet()))
    pd.testing.assert_frame_equal(found[ADDED], clean_order[ADDED], check_index_type=False)


@pytest.mark.slow
def test_features_or_a_fitted_model_fix_the_column_order():
    sheet = make_sheet()
    expected, turned = plan(sheet)[ADDED], sheet.iloc[:, ::-1]
    pd.testing.assert_frame_equal(plan(turned, features=FEATURES)[ADDED], expected)
    pd.testing.assert_frame_equal(
        plan(turned, model=Ridge().fit(sheet[FEATURES], Y))[ADDED], expected
    )


def test_a_repeated_index_is_refused_only_where_results_would_go_astray():
    index = np.where(np.arange(150) < 40, np.arange(150) % 3, np.arange(150))
    sheet = make_sheet().set_axis(index)
    numbers = [*FEATURES, *ADDED[:4]]
    np.testing.assert_array_equal(plan(sheet)[numbers], plan(make_sheet())[numbers])
    with pytest.raises(ValueError, match="index repeats 0"):
        plan(sheet.rename({149: 0}))
    sheet.iloc[31, 4] = "lost"
    with pytest.raises(ValueError, match=r"row 1 \(position 31\)"):
        plan(sheet)


def test_repeated_measurements_are_averaged_and_widen_the_intervals():
    sheet = make_sheet()
    twice = pd.concat([sheet.assign(y=sheet["y"] + 2), sheet[:40].assign(y=sheet["y"] - 2)])
    once, found = plan(sheet), plan(twice)
    pd.testing.assert_series_equal(found["predicted"], once["predicted"])
    # Each pair has a variance of 8, and its mean keeps half of that.
    expected = np.hypot(once["high"] - once["low"], 2 * 1.6449 * 2)
    np.testing.assert_allclose(found["high"] - found["low"], expected, rtol=0.15)
    # Exactly so, but for an interval that was stretched to hold the prediction.
    assert np.isclose(found["high"] - found["low"], expected, rtol=1e-3).sum() >= 4


@pytest.mark.slow
def test_features_leave_other_columns_out():
    sheet = make_sheet().assign(note=[f"see page {row}" for row in range(len(make_sheet()))])
    assert plan(sheet, features=FEATURES).index.equals(plan(make_sheet()).index)
    with pytest.warns(emcm.EmcmWarning, match="'note' is left out.*features="):
        assert plan(sheet).index.equals(plan(make_sheet()).index)


COMMAS = pd.read_csv(io.StringIO(make_sheet().to_csv(sep=";", decimal=",")), sep=";", index_col=0)


@pytest.mark.parametrize(
    ("sheet", "options", "message"),
    [
        (with_cell("y", np.inf), {}, "Column 'y' holds 'inf' in row 'm60'"),
        (with_cell("b", "high"), {}, "Column 'b' holds 'high' in row 'm60'"),
        (with_cell("b", None), {}, "Column 'b' is blank in the row at position 60"),
        (COMMAS.assign(y=make_sheet()["y"]), {}, "Column 'a' holds '.*,.*' in row 'm0'.*decimal="),
        (with_cell("state", "ordered"), {}, "'state' holds 'ordered' in row 'm60'.*pending"),
        (with_cell("state", "Done"), {}, "'m60'.*'y' is blank there"),
        (with_cell("state", "failed", "m3"), {}, "'m3'.*has a result"),
        (with_cell("price", None), {}, "Column 'price' is blank in row 'm60'"),
        (with_cell("price", -1), {}, "Column 'price' holds '-1' in row 'm60'"),
        (with_empty_rows(make_sheet()).fillna({"y": 1}), {}, "'top'.*features are blank"),
        (make_sheet().rename({"m61": "m60"}), {}, "index repeats 'm60'.*reset_index"),
        (make_sheet(), {"target": "z"}, "target names 'z', which is not a column"),
        (make_sheet(), {"features": ["a", "y"]}, "'y' is named twice"),
        (make_sheet(), {"n": 101}, "but 100 rows"),
        (make_sheet()[:50], {"budget": 9}, "but 0 rows"),
        (make_sheet(), {"budget": 0.5}, "buys nothing"),
        (make_sheet().assign(z=None), {"target": ["y", "z"]}, "'z' is measured in 0 rows"),
        (make_sheet().assign(low=1), {}, "adds a column 'low'"),
        (make_sheet().rename(columns={"b": "a"}), {}, "two columns named 'a'"),
        (make_sheet().rename(columns={"b": "Unnamed: 2"}), {}, "no heading"),
    ],
)
def test_refusals(sheet, options, message):
    with pytest.raises(ValueError, match=message):
        plan(sheet, **options)


def test_only_frames_are_sheets():
    with pytest.raises(TypeError, match="read_csv"):
        plan("sheet.csv")
