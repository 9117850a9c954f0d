"""Rules that few random rows meet."""

import numpy as np
import pytest
from sklearn.linear_model import Ridge

import emcm_plugin as emcm
from emcm_plugin import SearchSpace

PARTS = dict.fromkeys([f"x{at}" for at in range(12)], (0, 1))


def test_twelve_parts_that_sum_to_at_most_one_are_evenly_spread():
    rows = SearchSpace(PARTS, where=lambda rows: rows.sum(axis=1) <= 1).sample(1000, 0)
    assert len(rows.drop_duplicates()) == 1000 and rows.sum(axis=1).max() <= 1
    # Each part of an even point of that simplex is Beta(1, 12).
    np.testing.assert_allclose(rows.mean(), 1 / 13, atol=0.02)
    np.testing.assert_allclose(rows.std().mean(), np.sqrt(12 / 14) / 13, atol=0.012)
    assert (rows == 0).mean(axis=None) < 0.01


def test_sorted_columns_are_the_order_statistics():
    space = SearchSpace(PARTS, where=lambda rows: (np.diff(rows, axis=1) >= 0).all(axis=1))
    np.testing.assert_allclose(space.sample(1000, 0).mean(), np.arange(1, 13) / 13, atol=0.05)


@pytest.mark.slow
def test_one_of_two_parts_gives_both_their_turn():
    parts = dict.fromkeys("abcd", (0, 1))
    space = SearchSpace(parts, mixtures={tuple(parts): 1}, where=lambda r: (r.a == 0) | (r.b == 0))
    rows = space.sample(400, 0)
    assert (rows.a * rows.b == 0).all() and abs((rows.a > 0).mean() - 0.5) < 0.15
    np.testing.assert_allclose(rows.sum(axis=1), 1)
    np.testing.assert_allclose(rows.mean(), np.array([1, 1, 2, 2]) / 6, atol=0.06)


@pytest.mark.slow
@pytest.mark.parametrize("steps", [None, {"loading": 0.01}])
@pytest.mark.parametrize("levels", [["none", "Pd"], [0, 1], range(2)])
def test_a_level_that_needs_a_loading_of_zero_is_drawn_and_found(levels, steps):
    space = SearchSpace(
        {"catalyst": levels, "loading": (0, 5), "celsius": (20, 100)},
        steps=steps,
        where=lambda rows: (rows.catalyst == levels[1]) | (rows.loading == 0),
    )
    sheet = space.sample(24, 0)
    without = sheet[sheet.catalyst == levels[0]]
    assert len(without) == 12 and not without.loading.any() and np.ptp(without.celsius) > 50
    sheet["y"] = 5 * (sheet.catalyst == levels[0]) - ((sheet.celsius - 60) / 20) ** 2
    best = emcm.plan_batch(Ridge(), sheet, "y", goal="max", space=space, random_state=0).iloc[0]
    assert best.catalyst == levels[0] and best.loading == 0 and abs(best.celsius - 60) < 8


def test_an_ordinary_rule_leaves_the_levels_their_own_shares():
    space = SearchSpace({"s": ["w", "d"], "t": (0, 1)}, where=lambda r: (r.s == "d") | (r.t < 0.25))
    assert abs((space.sample(500, 0).s == "w").sum() - 100) < 6


@pytest.mark.parametrize("other", [(20, 100), range(20, 100)])
def test_a_level_that_never_passes_is_named(other):
    with pytest.warns(emcm.EmcmWarning, match="with salt = 'K', so none"):
        SearchSpace({"salt": ["Na", "K"], "t": other}, where=lambda r: (r.salt == "Na") | (r.t < 9))
