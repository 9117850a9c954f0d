"""A doubtful sheet gives the clean sheet's order, or an error whose remedies work."""

import numpy as np
import pandas as pd
import pytest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from support import lab_sheet

import emcm_plugin as emcm

SHEET, TRUTH = lab_sheet(20, 60)
SHEET["a"] = SHEET["a"].round(3)
INPUTS = list("abc")
FIGURES = ["predicted", "low", "high", "gain_share"]


def plan(sheet, model=None, n=4, **told):
    return emcm.plan_batch(model or Ridge(), sheet, "y", n, random_state=0, **told)


def assert_same_order(sheet, clean=SHEET, **told):
    order = plan(sheet, **told)[FIGURES].reset_index(drop=True)
    pd.testing.assert_frame_equal(order, plan(clean, **told)[FIGURES].reset_index(drop=True))


def typed(column, row, cell, sheet=SHEET):
    sheet = sheet.astype({column: object})
    sheet.loc[row, column] = cell
    return sheet


def with_unit(column, form, sheet=SHEET):
    return sheet.assign(**{column: sheet[column].map(form.format, na_action="ignore")})


@pytest.mark.parametrize(
    "form", ["{} C", "{}°C", "{} mol%", "{}%", "${}", "{} mg/mL", "{} m2", "{} T"]
)
def test_an_input_with_one_unit_is_a_number(form):
    assert_same_order(with_unit("a", form))


def test_results_limits_and_prices_may_have_a_unit():
    clean = typed("y", 3, "<0.5").assign(price=1 + np.arange(60) % 3)
    assert_same_order(
        with_unit("price", "${}", with_unit("y", "{} nM", clean)), clean, cost="price"
    )


def test_a_unit_may_be_singular_or_plural():
    assert_same_order(with_levels("1 day", "2 days", "7 days"), with_levels(1, 2, 7))


def test_codes_of_many_forms_are_names():
    codes = [f"{number}{'AB'[number % 2] * (number > 50)}" for number in range(15, 75)]
    with pytest.warns(emcm.EmcmWarning, match="'k' is left out"):
        assert_same_order(SHEET.assign(k=codes))


def test_two_units_that_are_not_common_are_refused():
    with pytest.raises(ValueError, match="Column 'a' holds.*category dtype"):
        plan(pd.concat([with_unit("a", "{} eV")[:30], with_unit("a", "{} keV")[30:]]))


def test_a_zero_needs_no_unit():
    assert_same_order(typed("a", 7, "0", with_unit("a", "{} mM")), typed("a", 7, 0.0))


@pytest.mark.parametrize("cell", ["2 h", "0.5", "overnight", "none"])
def test_an_odd_cell_among_amounts_is_refused(cell):
    with pytest.raises(ValueError, match="Column 'a' holds.*category dtype"):
        plan(typed("a", 7, cell, with_unit("a", "{} min")))


def test_a_percentage_in_a_result_is_refused():
    with pytest.raises(ValueError, match="'y'.*row 0.*12 or for 0.12"):
        plan(with_unit("y", "{}%"))


def test_x_target_in_another_unit_is_refused():
    sheet = with_unit("a", "{} C")
    assert len(plan(sheet, X_target=sheet[INPUTS])) == 4
    with pytest.raises(ValueError, match="'a'.*of X_target.*has it in C"):
        plan(sheet, X_target=with_unit("a", "{} K")[INPUTS])


def with_levels(*levels):
    return SHEET.assign(
        k=np.resize(levels, 60), y=SHEET["y"] + 9 * (SHEET.index % len(levels) == 1)
    )


def test_numbered_compounds_are_levels():
    assert_same_order(with_levels("1a", "2a", "3a"), with_levels("p", "q", "r"))


@pytest.mark.parametrize(
    ("usual", "other"),
    [
        ("KCl aq", "KCl  aq."),
        ("Water", "water"),
        ("By Post or fax", "By post or Fax"),
        ("s\u00e9l", "se\u0301l"),
    ],
)
def test_a_level_has_one_spelling(usual, other):
    clean = with_levels("A", usual)
    assert_same_order(typed("k", [1, 3, 41], other, clean), clean)


@pytest.mark.parametrize("levels", [("CO", "Co"), ("C1CCCCC1", "c1ccccc1"), ("AaBB", "AaBb")])
def test_levels_that_case_may_tell_apart(levels):
    sheet = with_levels(*levels)
    with pytest.raises(ValueError, match="'k'.*only in case.*category dtype"):
        plan(sheet)
    assert_same_order(sheet.astype({"k": "category"}), with_levels("p", "q"))


@pytest.mark.slow
def test_a_context_is_matched_as_it_is_typed():
    sheet = with_levels("1.1", "1.10")
    assert set(plan(sheet, n=8, context={"k": "1.10"})["k"]) == {"1.10"}
    assert plan(sheet, n=8, group="k", features=INPUTS)["k"].nunique() == 1
    assert set(plan(with_levels("20 C", "40 C"), context={"k": "40 C"})["k"]) == {"40 C"}


@pytest.mark.parametrize(("code", "ends"), [(-999, (-2000, None)), (1e10, (None, 1e11))])
def test_a_failure_code_is_refused_unless_the_range_allows_for_it(code, ends):
    sheet = typed("y", 5, code)
    with pytest.raises(ValueError, match="'y'.*row 5.*status=.*target_range"):
        plan(sheet, target_range=(-100, None) if code > 0 else (None, 100))
    assert len(plan(sheet, target_range=ends)) == 4


def test_a_code_in_an_input_is_refused_unless_the_model_expects_it():
    sheet = typed("b", 5, -999.0)
    with pytest.raises(ValueError, match="'b'.*-999.*row 5.*missing_values"):
        plan(sheet)
    assert len(plan(sheet, make_pipeline(SimpleImputer(missing_values=-999), Ridge()))) == 4


@pytest.mark.slow
def test_labelled_totals_are_left_out():
    foot = pd.DataFrame([SHEET.sum().round(), SHEET.mean().round(1)], ["Total", "Average"])
    assert_same_order(pd.concat([SHEET, foot]))
    assert_same_order(pd.concat([SHEET, foot.assign(name=foot.index)], ignore_index=True))
    subtotal = pd.DataFrame([SHEET[:10].sum()], ["Subtotal"])
    assert_same_order(pd.concat([SHEET[:10], subtotal, SHEET[10:]]))


@pytest.mark.parametrize(
    "sheet",
    [
        typed("y", 59, 5.0).assign(k=["free"] * 59 + ["total"]),
        typed("y", 59, 5.0).rename({59: "Average"}),
        typed("y", 59, SHEET["y"].sum()),
    ],
    ids=["level", "index", "sum"],
)
def test_a_row_with_inputs_of_its_own_is_an_experiment(sheet):
    assert "21 measured" in str(emcm.review_campaign(Ridge(), sheet, "y"))


def test_a_total_that_is_out_of_date_is_refused():
    sheet = pd.concat([SHEET, pd.DataFrame([SHEET[:-9].sum()], ["Total"])])
    with pytest.raises(ValueError, match="'Total'.*not all its figures.*status"):
        plan(sheet)
    sheet["state"] = pd.Series({"Total": "done"})
    assert "21 measured" in str(emcm.review_campaign(Ridge(), sheet, "y", status="state"))


def test_an_input_whose_levels_are_status_words_in_part_is_kept():
    assert_same_order(with_levels("complete", "minimal"), with_levels("p", "q"))


def test_a_column_of_statuses_leaves_with_a_warning():
    states = np.where(SHEET["y"].notna(), "complete", "to make")
    with pytest.warns(emcm.EmcmWarning, match="'k' is left out.*status"):
        assert_same_order(SHEET.assign(k=states))


@pytest.mark.parametrize("levels", [("1st", "2nd", "3rd"), ("1. Fast", "2. Medium", "3. Slow")])
def test_numbered_words_are_levels(levels):
    assert_same_order(with_levels(*levels), with_levels("p", "q", "r"))


def test_a_filtered_sheet_with_no_results_is_not_shifted():
    sheet = SHEET.assign(y=np.nan, c=SHEET["c"].where(SHEET.index % 5 > 0))[SHEET["a"] > 0.2]
    assert_same_order(sheet, sheet.reset_index(drop=True))


def test_a_whole_number_beyond_any_float_is_refused():
    with pytest.raises(ValueError, match="'k'.*row 0.*too large"):
        plan(SHEET.assign(k=pd.Series([10**400, *range(59)], dtype=object)))


@pytest.mark.parametrize("place", ["top", "middle", "foot"])
def test_an_unlabelled_total_is_refused(place):
    end = {"top": 0, "middle": 20, "foot": 60}[place]
    total = (SHEET[:end] if end else SHEET).sum().round().to_frame().T
    with pytest.raises(ValueError, match=f"'y'.*row {end} .*totals"):
        plan(pd.concat([SHEET[:end], total, SHEET[end:]], ignore_index=True))


@pytest.mark.parametrize("heading", ["run", "Sample ID", "Exp. no.", "rownames"])
def test_a_column_that_numbers_the_rows_is_left_out(heading):
    with pytest.warns(emcm.EmcmWarning, match="left out"):
        assert_same_order(SHEET.assign(**{heading: 1001 + 7 * np.arange(60)}))


def test_numbers_that_count_the_rows_are_left_out_under_any_heading():
    sheet = SHEET.assign(Versuch=1 + np.arange(60))
    with pytest.warns(emcm.EmcmWarning, match="'Versuch' is left out.*features="):
        assert_same_order(sheet)
    assert len(plan(sheet, features=[*INPUTS, "Versuch"])) == 4


@pytest.mark.filterwarnings("ignore:.*extrapolation")
@pytest.mark.parametrize(
    "sheet",
    [
        SHEET.assign(k=1950 + np.arange(60)),
        SHEET.assign(number=900 - 7 * np.arange(60)),
        SHEET.assign(day=1 + np.arange(60)),
        SHEET[["y"]].assign(k=1 + np.arange(60), hot=np.arange(60) % 2),
    ],
    ids=["years", "amounts", "days", "sweep"],
)
def test_whole_numbers_that_never_repeat_may_be_an_input(sheet):
    inputs = ", ".join(sheet.columns.drop("y"))
    assert f"Features: {inputs}" in str(emcm.review_campaign(Ridge(), sheet, "y"))


@pytest.mark.parametrize(
    "levels",
    [
        ("1", "2", "3+"),
        ("12 yrs", "13-15 yrs", "16 yrs"),
        ("1", "2", "some"),
        ("<40", ">=40"),
        ("1 female", "8 female", "1 male"),
        ("23", "46", "7p"),
    ],
)
def test_classes_of_amounts_are_levels(levels):
    sheet = with_levels(*levels)
    clean = with_levels(*"pqr"[: len(levels)])
    assert_same_order(sheet, clean)
    ours, theirs = (plan(each, X_target=each[::3].drop(columns="y")) for each in (sheet, clean))
    pd.testing.assert_frame_equal(ours[FIGURES], theirs[FIGURES])


@pytest.mark.parametrize("odd", ["2,5", "tbd", "?", "3 h"])
def test_other_text_that_recurs_among_amounts_is_refused(odd):
    with pytest.raises(ValueError, match="'k' holds.*category dtype"):
        plan(with_levels("1", "2", odd))


def test_a_name_that_is_listed_for_each_method_is_left_out():
    clean = pd.concat([SHEET.assign(fine=0), SHEET.assign(fine=1)], ignore_index=True)
    with pytest.warns(emcm.EmcmWarning, match="'cof' is left out"):
        assert_same_order(clean.assign(cof=[f"C{i % 60}" for i in clean.index]), clean)


def test_many_levels_stay_an_input():
    sheet = SHEET.assign(solvent=np.resize(list("ABCDEFGHIJKLMNOPQRST"), 60))
    assert "Features: a, b, c, solvent" in str(emcm.review_campaign(Ridge(), sheet, "y"))


def test_names_that_alone_tell_rows_apart_stay_with_a_warning():
    sheet = SHEET[["y"]].assign(compound=[f"C{i}" for i in range(60)], hot=np.arange(60) % 2)
    with pytest.warns(emcm.EmcmWarning, match="'compound' holds different text.*descriptors"):
        order, told = plan(sheet), plan(sheet, features=["compound", "hot"])
    pd.testing.assert_frame_equal(order, told)


def test_the_names_of_replicates_are_left_out():
    clean = SHEET.assign(**dict.fromkeys(INPUTS, np.arange(60) // 2 / 7))
    with pytest.warns(emcm.EmcmWarning, match="'Sample name' is left out"):
        assert_same_order(clean.assign(**{"Sample name": [f"S{i}" for i in range(60)]}), clean)


@pytest.mark.parametrize("dtype", [object, "category"])
def test_a_level_that_is_no_number_may_be_in_the_open_rows_alone(dtype):
    levels = np.where(SHEET.index < 50, SHEET.index % 2, 2)
    sheet, clean = (
        SHEET.assign(k=np.array(names)[levels]).astype({"k": dtype})
        for names in (["1", "2", "3+"], ["p", "q", "r"])
    )
    assert_same_order(sheet, clean)


def test_an_input_that_the_open_rows_lack_is_refused():
    with pytest.raises(ValueError, match="'purity' is known only once.*row 20"):
        plan(SHEET.assign(purity=SHEET["y"]), features=[*INPUTS, "purity"])


def test_a_fitted_models_missing_column_is_refused():
    model = Ridge().fit(SHEET[INPUTS].assign(d=1.0), TRUTH)
    with pytest.raises(ValueError, match=r"fitted with \['d'\].*features="):
        plan(SHEET, model)
    assert len(plan(SHEET, model, features=INPUTS)) == 4


def test_the_ends_of_ranges_are_refused():
    ends = pd.DataFrame({"a": [20, 120], "b": [0, 1], "y": np.nan})
    with pytest.raises(ValueError, match="SearchSpace.*features="):
        plan(ends, n=2)
    assert len(plan(ends, n=2, features=["a", "b"])) == 2


def test_a_budget_with_no_count_is_spent():
    assert len(plan(SHEET.assign(price=10), n=None, cost="price", budget=105)) == 10
    space = emcm.SearchSpace(dict.fromkeys(INPUTS, (0, 1)))
    assert len(plan(SHEET[:20], n=None, space=space, budget=7)) == 7
    with pytest.raises(ValueError, match="budget buys more than 4,096"):
        plan(SHEET[:20], n=None, space=space, budget=1e9)
