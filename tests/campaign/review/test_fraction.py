"""Fractions and chances allow for distributions, noise, groups and targets that move together."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import emcm_plugin as emcm


def review(sheet, target="y", **told):
    return emcm.review_campaign(emcm.SurrogateRegressor(), sheet, target, random_state=0, **told)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 1])
def test_a_failure_probability_follows_distributions_on_steps(seed):
    space = emcm.SearchSpace(dict.fromkeys("ab", stats.norm()), steps=dict.fromkeys("ab", 0.1))
    runs = space.sample(40, random_state=seed).eval("y = a + b")
    expected, low, high = review(runs, space=space, threshold=3.05).fraction
    truth = stats.norm.sf(3.05 / np.sqrt(2))
    assert expected == pytest.approx(truth, rel=0.1) and low < truth < high


@pytest.mark.slow
def test_counts_are_weighed_by_their_chances():
    space = emcm.SearchSpace({"a": stats.poisson(2), "b": stats.binom(5, 0.2)})
    runs = space.sample(30, random_state=0).eval("y = a + b")
    truth = stats.binom(5, 0.2).pmf(range(6)) @ stats.poisson(2).sf(6 - np.arange(6))
    assert review(runs, space=space, threshold=6.5).fraction[0] == pytest.approx(truth, rel=0.15)


@pytest.mark.slow
def test_noise_counts_for_listed_rows():
    rng = np.random.default_rng(0)
    x = rng.random(500)
    sheet = pd.DataFrame({"x": x, "y": (x + rng.normal(size=500))}).iloc[:100].reindex(range(500))
    truth = stats.norm.sf(1.5 - x[100:]).mean()  # with no noise, no row is above 1.5
    assert review(sheet.assign(x=x), threshold=1.5).fraction[0] == pytest.approx(truth, abs=0.06)


@pytest.mark.slow
def test_the_rows_of_a_new_plate_shift_together():
    rng = np.random.default_rng(0)
    sheet = pd.DataFrame({"x": rng.random(180), "plate": np.minimum(np.arange(180) // 10, 8)})
    shifts = np.linspace(-1.5, 1.5, 8)
    sheet["y"] = sheet["x"][:80] + shifts[sheet["plate"][:80]]
    _, low, high = review(sheet, threshold=0.5, features=["x"], group="plate").fraction
    assert low < 0.1 and high > 0.9


@pytest.mark.slow
def test_targets_that_move_together_cannot_meet_opposite_bounds():
    rng = np.random.default_rng(1)
    sheet = pd.DataFrame(rng.random((240, 2)), columns=["a", "b"])
    sheet["u"] = sheet["a"][:40] + rng.normal(0, 1, 40)
    sheet["v"] = sheet["u"] + rng.normal(0, 0.1, 240)
    found = review(sheet, ["u", "v"], goal={"u": (1, None), "v": (None, 0)})
    assert found.fraction[0] < 0.01  # it would be 0.1 if they were independent
    assert found.predictions["chance"].max() < 0.02
