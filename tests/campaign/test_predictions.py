"""Chances, intervals and regrets come true: at limits, over decades, in noise and on spaces."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.tree import DecisionTreeRegressor
from support import lab_sheet, small_trees

import emcm_plugin as emcm

pytestmark = pytest.mark.statistical
ROWS = lab_sheet(0, 400, seed=3)[0].drop(columns="y")
NOISE = np.random.default_rng(4).normal(size=400)
SQUARE = emcm.SearchSpace({"a": (0, 1), "b": (0, 1)})


def review(y, n=60, rows=ROWS, **told):
    return emcm.review_campaign(small_trees(), rows.assign(y=y[:n]), "y", random_state=0, **told)


def on_space(sheet, target="y", space=SQUARE, **told):
    return emcm.review_campaign(Ridge(), sheet, target, space=space, random_state=0, **told)


@pytest.mark.slow
@pytest.mark.parametrize("sign", [1, -1])
def test_labels_over_decades_give_what_their_logs_give(sign):
    logs, goal = 3 - 5 * ROWS["b"] + 0.4 * NOISE, "min" if sign > 0 else "max"
    raw, plain = review(sign * 10**logs, goal=goal), review(logs, goal="min").predictions[60:]
    found = raw.predictions[60:]
    assert found["chance"].sum() == pytest.approx(plain["chance"].sum(), rel=0.25)
    nearest = found["low"] if sign > 0 else -found["high"]
    assert np.median(abs(np.log10(nearest) - plain["low"])) < 0.1
    assert raw.regret[2] < 10 ** logs[:60].min()


def test_an_undeclared_range_does_not_explode_for_a_new_level():
    yields = 95 * ROWS["a"] ** 2.5 * ROWS["c"] ** 0.5 + abs(NOISE)
    sheet = ROWS.assign(ligand=np.where(ROWS.index < 50, "L1", "L2"), y=yields[:50])
    order = emcm.plan_batch(small_trees(), sheet, "y", 8, goal="max", random_state=0)
    assert yields[:50].max() < order["high"].max() < 2.5 * yields[:50].max()


def test_intervals_hold_the_truths_behind_limits():
    truth = 4 * ROWS["c"] + 0.2 * NOISE - 1
    rows = review(truth.astype(object).mask(truth < 0.5, "<0.5").mask(truth > 2.2, "> 2.2"))
    held = truth.between(rows.predictions["low"], rows.predictions["high"])[60:]
    assert min(held[truth < 0.5].mean(), held[truth > 2.2].mean(), held.mean()) > 0.8


def test_a_result_below_a_limit_meets_bounds_from_zero():
    truth = 2 * ROWS["a"] - 0.8
    found = review(truth.astype(object).mask(truth < 0.1, "<0.1"), goal=(0, 0.3))
    assert found.predictions["chance"][ROWS["a"] < 0.4].min() > 0.9


@pytest.mark.slow
def test_a_loose_limit_is_not_the_best_and_a_tight_one_is():
    cells = (10 * ROWS["a"]).astype(object)
    cells[5] = "<40"
    assert review(cells, goal="max").best.index.tolist() == [ROWS["a"][:60].drop(5).idxmax()]
    cells[5] = ">40"
    assert review(cells, goal="max").best.index.tolist() == [5]


def test_a_threshold_at_the_limit_is_mapped_along_the_boundary():
    truth = ROWS["b"] - 0.4 * ROWS["a"]
    sheet = ROWS.assign(y=truth.astype(object).mask(truth < 0.2, "<0.2")[:50])
    order = emcm.plan_batch(small_trees(), sheet, "y", 8, threshold=0.2, random_state=0)
    assert abs(truth[order.index] - 0.2).max() < 0.15


@pytest.mark.slow
@pytest.mark.parametrize(
    ("told", "inside", "outside"), [({"goal": (0, 0)}, 1, 0), ({"threshold": 0}, 0, 1)]
)
def test_ties_at_zero_have_a_chance_of_their_own(told, inside, outside):
    rows = review(np.maximum(np.round(30 * (ROWS["b"] - 0.5)), 0), **told).predictions[60:]
    assert rows["chance"][rows["b"] < 0.35].mean() == pytest.approx(inside, abs=0.05)
    assert rows["chance"][rows["b"] > 0.65].mean() == pytest.approx(outside, abs=0.05)
    assert rows["low"].min() == 0


@pytest.mark.slow
def test_a_declared_range_bounds_every_figure():
    y = 20 + 70 * ROWS["a"] + 8 * NOISE
    y = y.clip(upper=y[:60].max())
    free, held = review(y, goal="max"), review(y, goal="max", target_range={"Y ": (0, y.max())})
    assert free.predictions["high"].max() > y.max() == held.predictions["high"].max()
    assert free.regret[0] > 0 and held.regret == (0, 0, 0) and not held.predictions["chance"].any()


@pytest.mark.parametrize(
    ("target_range", "message"),
    [
        ((0, 0.5), "Column 'y' holds .* in row .*outside target_range"),
        ((1, 0), "low above high"),
        ((1, 1), "only one value"),
        ([0, 1], "write a tuple"),
        ({"z": (0, 1)}, "not among the targets"),
        (100, "must be a .low, high. tuple"),
    ],
)
def test_a_wrong_range_is_refused(target_range, message):
    with pytest.raises((TypeError, ValueError), match=message):
        review(ROWS["a"], target_range=target_range)


@pytest.mark.slow
def test_ordered_rows_claim_little_in_pure_noise():
    said = []
    for seed in range(8):
        y = pd.Series(np.random.default_rng(seed).normal(size=40))
        order = emcm.plan_batch(small_trees(), ROWS.assign(y=y), "y", 5, goal=(1.28, None))
        said.append(order["chance"].mean())
    assert np.mean(said) < 0.25  # it is 0.1 for every row


@pytest.mark.slow
@pytest.mark.parametrize("goal", ["max", "min", 5.0])
def test_the_regrets_interval_holds(goal):
    held = []
    for seed in range(6):
        sheet, y = lab_sheet(20, 200, noise=0.5, seed=seed)
        utility = {"max": y, "min": -y}.get(goal, -abs(y - 5))
        _, low, high = emcm.review_campaign(Ridge(), sheet, "y", goal=goal, random_state=0).regret
        held.append(low <= utility.max() - utility[:20].max() <= high < 2 * y.std())
    assert sum(held) >= 4


def test_the_regret_counts_only_rows_within_the_bounds():
    sheet = ROWS.assign(y=ROWS["a"], z=ROWS["a"] + ROWS["b"])
    is_feasible, told = sheet["z"] <= 0.5, {"goal": {"y": "max", "z": (None, 0.5)}}
    truth = sheet["y"][is_feasible].max() - sheet["y"][:25][is_feasible].max()
    sheet.loc[25:, ["y", "z"]] = np.nan
    found = emcm.review_campaign(Ridge(), sheet, ["y", "z"], random_state=0, **told)
    assert found.regret[0] == pytest.approx(truth, abs=0.02)
    assert found.predictions["chance"][25:][ROWS["a"] > 0.6].max() < 0.01


def test_the_regret_reaches_the_best_of_many_rows(monkeypatch):
    monkeypatch.setattr("emcm_plugin.campaign.review.regret._JOINT_ROWS", 20)
    y = ROWS.sum(axis=1)
    assert review(y, 15, goal="max").regret[0] == pytest.approx(y.max() - y[:15].max(), abs=0.05)


@pytest.mark.slow
def test_a_measured_optimum_leaves_no_regret_and_a_poor_corner_leaves_much():
    sheet = pd.concat(
        [SQUARE.sample(30, 0), pd.DataFrame({"a": [0.6], "b": 0.2})], ignore_index=True
    )
    found = on_space(sheet.eval("y = 50 - 40 * (a - 0.6) ** 2 - 30 * (b - 0.2) ** 2"), goal="max")
    assert found.regret[2] < 0.1 and "Room to improve: the best setting of the space" in str(found)
    with pytest.warns(emcm.EmcmWarning, match="far from every labelled row"):
        corner = (sheet / 2).eval("y = a + b")
        assert on_space(corner, goal="max").regret[0] == pytest.approx(2 - corner.y.max(), rel=0.3)


@pytest.mark.slow
def test_on_a_space_noise_is_no_room_to_improve():
    sheet = SQUARE.sample(120, 0).eval("y = -4 * (a - 0.5) ** 2 - 4 * (b - 0.5) ** 2")
    sheet["y"] += 0.2 * NOISE[:120]
    best = sheet.loc[sheet["y"].idxmax()]
    _, low, high = on_space(sheet, goal="max").regret
    assert low - 0.02 <= 4 * (best.a - 0.5) ** 2 + 4 * (best.b - 0.5) ** 2 <= high < 0.4


@pytest.mark.slow
def test_bounds_are_counted_in_the_text():
    y = ROWS["a"] + 0.02 * NOISE
    found = review(y, goal=(0.8, None))
    count = found.predictions["chance"][60:].sum()
    assert found.regret is None and count == pytest.approx((y[60:] >= 0.8).sum(), abs=5)
    assert f"Expected to meet the bounds: {count:.0f} more of the 340 open rows" in str(found)
    text = str(on_space(SQUARE.sample(30, 0).eval("y = a"), goal=(0.75, None)))
    assert "Expected to meet the bounds: 25% of the space" in text


@pytest.mark.slow
def test_the_chance_of_joining_the_front_knows_the_front():
    results = pd.DataFrame({"y": ROWS["a"] - ROWS["b"], "z": -ROWS["a"] - ROWS["b"]})
    sheet, front = ROWS.join(results[:40]), results[:40].to_numpy()
    found = emcm.review_campaign(Ridge(), sheet, ["y", "z"], goal=["max", "max"], random_state=0)
    joins = (results.to_numpy()[40:, None] > front).any(axis=2).all(axis=1)
    assert 0.05 < joins.mean() < 0.5 and abs(found.predictions["chance"][40:] - joins).mean() < 0.02


@pytest.mark.slow
@pytest.mark.parametrize(
    "outside",
    [{"a": 1.2}, {"salt": "Li"}, {"n": 4}, {"b": 0.95, "c": 0.05}, {"c": 0.8}],
    ids=["range", "level", "step", "rule", "mixture"],
)
def test_a_row_outside_the_space_is_not_best(outside):
    columns = {"a": (0, 1), "b": (0, 1), "c": (0, 1), "salt": ["Na", "K"], "n": range(1, 9, 2)}
    space = emcm.SearchSpace(columns, mixtures={("b", "c"): 1}, where=lambda rows: rows.b < 0.9)
    sheet = space.sample(9, 0).round(3).eval("y = a")
    extra = {"a": 0.5, "b": 0.5, "c": 0.5, "salt": "K", "n": 3, "y": 2} | outside
    found = on_space(pd.concat([sheet, pd.DataFrame(extra, [99])]), space=space, goal="max")
    assert found.best.index.tolist() == [sheet["y"].idxmax()]
    assert "outside the space, so not counted as best: 1 row" in str(found)


def test_the_regret_of_a_model_that_is_blended_in():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.random((600, 2)), columns=list("ab"))
    y = 10 * (X.a > 0.5) + 5 * (X.b > 0.5) + rng.normal(0, 0.5, 600)
    sheet, steps = X.assign(y=y[:60]), DecisionTreeRegressor(max_depth=2)
    expected, _, high = emcm.review_campaign(steps, sheet, "y", goal="max", random_state=0).regret
    assert expected > 0 and 0.25 < high < 2  # noise alone makes some open row better, by 0.54
