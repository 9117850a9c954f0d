"""A review as a colleague sees it: printed, in a notebook and in plots."""

import io

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import pdist
from sklearn.linear_model import Ridge
from support import lab_sheet, small_trees

import emcm_plugin as emcm

SHEET, TRUTH = lab_sheet(40)


def review(sheet=SHEET, target="y", **told):
    return emcm.review_campaign(small_trees(), sheet, target, random_state=0, **told)


def line_of(ax, label):
    return next(line for line in ax.lines if line.get_label() == label)


def test_the_text_leads_with_the_answer_and_leaves_out_our_own_columns():
    sheet = SHEET.rename(index="CPD-{}".format)
    order = emcm.plan_batch(Ridge(), sheet, "y", 3, goal="max")
    sheet = pd.concat([sheet.drop(order.index), order])
    lines = str(review(sheet, goal="max")).splitlines()
    assert [line.partition(":")[0] for line in lines] == [
        *("Best", "Room to improve", "Most promising", "What matters to y"),
        *("Error (RMSE) in y", "Rows", "Features", "Ignored columns"),
    ]
    assert f"CPD-{TRUTH[:40].idxmax()}" in lines[0] and lines[-1].endswith("none")


def test_html_escapes_the_users_text():
    name = "<script>a</script>"
    html = review(SHEET.rename(columns={"a": name}), goal="max")._repr_html_()
    assert "&lt;script&gt;a" in html and "<script>" not in html and html.count("<table>") == 2


@pytest.mark.slow
def test_the_promising_settings_differ():
    space = emcm.SearchSpace({"a": (0, 1), "b": (0, 1)})
    runs = space.sample(15, 0).eval("y = (a - 0.3) ** 2 + (b - 0.6) ** 2")
    settings = review(runs, goal="min", space=space).promising[["a", "b"]]
    assert len(settings) == 5 and pdist(settings).min() > 0.02


def test_the_best_so_far_is_drawn_and_legends_lie_outside_the_points():
    figure = review(goal="max").plot()
    steps = line_of(figure.axes[-1], "best so far").get_ydata()
    np.testing.assert_allclose(steps[:-1], TRUTH[:40].cummax().unique())
    figure.draw_without_rendering()
    for ax in figure.axes:
        assert ax.get_legend().get_window_extent().y0 >= ax.get_window_extent().y1


@pytest.mark.slow
def test_labels_over_decades_get_a_log_axis():
    found = review(SHEET.assign(y=10 ** (6 * SHEET.a[:40])), goal="min")
    axes = [*found.plot().axes, found.plot_effects().axes[1]]
    assert {ax.get_yscale() for ax in axes} == {"log"}
    assert {ax.get_yscale() for ax in review(goal="min").plot().axes} == {"linear"}


def test_an_effect_is_the_mean_over_the_other_inputs_and_the_map_marks_the_best_row():
    X = SHEET[["a", "b", "c"]].assign(kind=np.resize(["p", "q"], 200))
    y = (4 * X.a + 2 * (X.kind == "q"))[:40]
    _, of_a, of_kind, both, _ = review(X.assign(y=y), goal="max").plot_effects().axes
    grid, means = line_of(of_a, "mean over the other inputs").get_data()
    np.testing.assert_allclose(means, 4 * grid + 1, atol=0.3)
    np.testing.assert_allclose(of_kind.lines[0].get_ydata(), [2, 4], atol=0.3)
    assert [tick.get_text() for tick in of_kind.get_xticklabels()] == ["p", "q"]
    assert line_of(both, "best row").get_xydata().tolist() == [[X.a[y.idxmax()], 1]]


@pytest.mark.slow
def test_long_levels_that_differ_in_the_middle_are_told_apart():
    levels = [f"C[N+]12CC(=O)O[B-]1({ring})OC(=O)C2" for ring in ("c1ccsc1", "c1ccoc1")]
    X = SHEET[["a"]].assign(fragment=np.resize(levels, 200))
    ax = review(X.assign(y=(X.a + 3 * (X.index % 2))[:30])).plot_effects().axes[1]
    assert [tick.get_text()[1:] for tick in ax.get_xticklabels()] == [
        "oc1)OC(=O)C2",
        "sc1)OC(=O)C2",
    ]


@pytest.mark.slow
@pytest.mark.parametrize("n_inputs", [1, 40])
def test_names_with_dollar_signs_are_drawn_as_text(n_inputs):
    X = pd.DataFrame(np.random.default_rng(0).random((60, n_inputs))).add_prefix("cost_$_per_$_")
    found = review(X.assign(**{"_$y_$": X.iloc[:30, 0]}), "_$y_$", goal="max")
    effects = found.plot_effects()
    for figure in (found.plot(), effects):
        figure.savefig(io.BytesIO())
    assert effects.axes[1].get_xlabel() == "cost_$_per_$_0"
    assert len(effects.axes[0].get_yticklabels()) == min(n_inputs, 12)


def test_a_legend_keeps_a_name_that_starts_with_an_underscore():
    strategies = dict.fromkeys(["_old", "$_new_$"], emcm.random_sampling)
    sizes = {"n_rounds": 1, "n_repeats": 2, "progress": False}
    ax = emcm.compare_strategies(Ridge(), SHEET[["a", "b"]], TRUTH, strategies, **sizes).plot()
    ax.figure.savefig(io.BytesIO())
    assert [text.get_text() for text in ax.get_legend().get_texts()] == list(strategies)
