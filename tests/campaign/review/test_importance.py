"""What matters to a result, and the fraction of rows above a threshold."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from support import small_trees

import emcm_plugin as emcm
from emcm_plugin import SearchSpace

SQUARE = SearchSpace({"a": (0, 1), "b": (0, 1)})


def uniform(n, columns="abc", seed=0):
    cells = np.random.default_rng(seed).random((n, len(columns)))
    return pd.DataFrame(cells, columns=list(columns))


def review(sheet, target="y", **told):
    return emcm.review_campaign(small_trees(), sheet, target, random_state=0, **told)


def shares(found):
    return found.importance.set_index("feature")["importance"]


def test_a_text_column_is_one_input_and_intervals_hold_the_true_indices():
    X = uniform(400).assign(kind=np.resize(list("wxyz"), 400))
    found = review(X.assign(y=(4 * X.a + 2 * (X.kind == "x"))[:60])).importance
    assert found["feature"][:2].tolist() == ["a", "kind"] and len(found) == 4
    truth = np.array([16 / 12, 0.75, 0, 0]) / (16 / 12 + 0.75)
    np.testing.assert_allclose(found["importance"], truth, atol=0.05)
    assert ((found["low"] - 0.01 <= truth) & (truth <= found["high"] + 0.01)).all()


def test_inputs_that_act_only_together_each_get_all_the_variance():
    runs = SQUARE.sample(40, 0).eval("y = (a - 0.5) * (b - 0.5)")
    assert shares(review(runs, space=SQUARE)).min() > 0.9


def test_inputs_vary_as_they_do_in_the_target_rows():
    sheet = uniform(40, "ab").eval("y = a + b")
    narrow = uniform(500, "ab", 1).eval("a = a / 3")
    np.testing.assert_allclose(shares(review(sheet, X_target=narrow))[["a", "b"]], [0.1, 0.9], 0.2)


@pytest.mark.slow
def test_importance_is_that_within_the_context():
    X = uniform(200, "ab").assign(lot=np.resize(["old", "new"], 200))
    sheet = X.assign(y=X.a.where(X.lot == "old", X.b)[:80])
    found = shares(review(sheet, context={"lot": "new"}))
    assert set(found.index) == {"a", "b"} and found["b"] > 0.9 and found["a"] < 0.1


@pytest.mark.slow
def test_a_fingerprint_and_a_described_column_are_one_input_each():
    rng = np.random.default_rng(0)
    bits = pd.DataFrame(rng.random((150, 64)) < 0.1).astype(int).add_prefix("bit_")
    bulk = pd.DataFrame(rng.random((12, 5)), index=list("ABCDEFGHIJKL"))
    X = bits.assign(ligand=np.resize(bulk.index, 150))
    sheet = X.assign(y=(bits.iloc[:, :20].sum(axis=1) + 9 * X.ligand.map(bulk[0]))[:70])
    found = shares(review(sheet, descriptors={"ligand": bulk}))
    assert list(found.index) == ["ligand", "fingerprint (bit_0 to bit_63)"]


@pytest.mark.slow
def test_the_few_of_many_inputs_that_matter_get_accurate_indices():
    X = uniform(1000, [f"x{at}" for at in range(120)])
    found = shares(review(X.assign(y=(2 * X.x7 + X.x90)[:100])))
    np.testing.assert_allclose(found[["x7", "x90"]], [0.8, 0.2], atol=0.08)


def test_changing_one_part_of_a_mixture_changes_the_others():
    space = SearchSpace(dict.fromkeys("abc", (0, 1)), mixtures={("a", "b", "c"): 1})
    found = shares(review(space.sample(30, 0).eval("y = a"), space=space))
    assert found["a"] > 0.9 and 0.1 < found["b"] < 0.6


def test_labels_over_decades_are_judged_by_their_logarithm():
    X = uniform(600, "ab")
    found = shares(review(X.assign(y=10 ** (6 * X.a + 3 * X.b)[:50])))
    np.testing.assert_allclose(found[["a", "b"]], [0.8, 0.2], atol=0.05)


@pytest.mark.slow
@pytest.mark.statistical
@pytest.mark.statistical
def test_nothing_matters_in_pure_noise():
    for seed in range(4):
        noise = pd.Series(np.random.default_rng(50 + seed).normal(size=40))
        found = review(uniform(200, "abcde", seed).assign(y=noise))
        assert "no input stands out yet" in str(found) and found.importance["high"].notna().all()


@pytest.mark.slow
def test_each_target_has_its_own_ranking_once_it_has_ten_labels():
    X = uniform(100)
    sheet = X.assign(u=X.a[:30], v=X.c[:30], w=X.b[:5])
    found = review(sheet, ["u", "v", "w"]).importance
    assert found.groupby("target")["feature"].first().to_dict() == {"u": "a", "v": "c"}
    with pytest.raises(ValueError, match="need 10 measured rows"):
        review(X.assign(y=X.a[:5])).plot_effects()


@pytest.mark.slow
@pytest.mark.parametrize("truth", [0.08, 1e-4])
def test_the_fraction_of_a_space_above_a_threshold(truth):
    runs = pd.concat([SQUARE.sample(30, 0), pd.DataFrame({"a": [1, 1, 0.95], "b": [1, 0.95, 1]})])
    threshold = 2 - np.sqrt(2 * truth)  # which cuts off a corner of that area
    found = review(runs.eval("y = a + b"), space=SQUARE, threshold=threshold)
    expected, low, high = found.fraction
    assert truth / 3 < low <= truth <= high < 3 * truth and low <= expected <= high
    assert "of the space" in str(found)


@pytest.mark.slow
def test_the_fraction_is_of_the_target_rows_or_else_the_open_ones():
    X, deployed = uniform(330, "ab"), uniform(1000, "ab", 1).eval("a = 0.5 + a / 2")
    sheet = X.assign(y=(X.a + X.b)[:30])
    for rows, told in ((X[30:], {}), (deployed, {"X_target": deployed})):
        truth = (rows.a + rows.b).between(1.2, 1.6).mean()
        assert review(sheet, goal=(1.2, 1.6), **told).fraction[0] == pytest.approx(truth, abs=0.02)
    assert review(sheet, goal="max").fraction is None


@pytest.mark.slow
def test_a_pickled_review_keeps_its_figures_and_plots():
    X = uniform(100)
    found = emcm.review_campaign(Ridge(), X.assign(y=X.a[:30]), "y", threshold=0.5)
    loaded = pickle.loads(pickle.dumps(found))
    pd.testing.assert_frame_equal(loaded.importance, found.importance)
    assert loaded.fraction == found.fraction
    assert loaded.plot_effects().axes[1].get_xlabel() == "a"


def shares_of(sheet, **told):
    found = emcm.review_campaign(emcm.SurrogateRegressor(), sheet, "y", random_state=0, **told)
    return found, found.importance.set_index("feature")


@pytest.mark.slow
def test_inputs_vary_only_as_a_rule_allows():
    space = emcm.SearchSpace(dict.fromkeys("abc", (0, 1)), where=lambda r: abs(r.a - r.b) < 0.1)
    sheet = space.sample(50, random_state=1).eval("y = 10 * (a - b) + 3 * c")
    shares = shares_of(sheet, space=space)[1]["importance"]
    # The variances are 9 / 12 for c, and about 100 * 0.2 ** 2 / 12 for the difference.
    assert shares["c"] == pytest.approx(0.75 / 1.08, abs=0.07)
    assert shares["a"] == pytest.approx(0.33 / 1.08, abs=0.1)


@pytest.mark.slow
def test_a_sheets_mixture_is_varied_as_a_spaces_is():
    space = emcm.SearchSpace(dict.fromkeys("abc", (0, 1)), mixtures={tuple("abc"): 1})
    sheet = space.sample(300, random_state=0).round(3).eval("y = 10 * a")
    sheet.loc[30:, "y"] = np.nan
    listed = shares_of(sheet)[1]["importance"].sort_index()
    described = shares_of(sheet[:30], space=space)[1]["importance"].sort_index()
    np.testing.assert_allclose(listed, described, atol=0.12)
    assert listed["b"] > 0.15  # it dilutes


@pytest.mark.slow
def test_near_copies_of_a_column_are_one_input():
    rng = np.random.default_rng(0)
    sheet = pd.DataFrame({"celsius": rng.uniform(20, 120, 150), "conc": rng.random(150)})
    sheet["kelvin"] = (sheet["celsius"] + 273.15).round()
    sheet["y"] = 0.5 * sheet["celsius"][:40] + 10 * sheet["conc"] + rng.normal(size=150)
    found, shares = shares_of(sheet)
    assert shares.loc["celsius and kelvin", "importance"] == pytest.approx(0.96, abs=0.08)
    curve = found.plot_effects().axes[1].lines[0]
    assert np.polyfit(*curve.get_data(), 1)[0] == pytest.approx(0.5, rel=0.1)


@pytest.mark.slow
def test_an_interval_widens_with_the_noise_in_the_labels():
    rng = np.random.default_rng(0)
    sheet = pd.DataFrame(rng.random((400, 2)), columns=["a", "b"])
    sheet["y"] = (sheet["a"] + sheet["b"] + rng.normal(0, 0.2, 400))[:30]
    shares = shares_of(sheet)[1]
    assert (shares["high"] - shares["low"] > 0.2).all()  # 2,048 pairs alone leave 0.05
