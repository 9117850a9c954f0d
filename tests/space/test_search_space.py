"""SearchSpace, and the rows that it gives."""

import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from emcm_plugin import SearchSpace
from emcm_plugin.space.search_space import region_of

PARTS = tuple("abcdefghij")


def test_rows_are_distinct_and_evenly_spread():
    space = SearchSpace({"t": (60, 180), "dose": stats.loguniform(1e-3, 1), "s": ["water", "DMSO"]})
    rows = space.sample(256, random_state=0)
    assert list(rows) == ["t", "dose", "s"] and not rows.duplicated().any()
    for unit in ((rows["t"] - 60) / 120, np.log10(rows["dose"]) / 3 + 1):
        assert abs(np.histogram(unit, 8, (0, 1))[0] - 32).max() <= 2  # random rows stray by 9
    assert abs((rows["s"] == "water").sum() - 128) <= 2
    pd.testing.assert_frame_equal(rows, pickle.loads(pickle.dumps(space)).sample(256, 0))


def test_a_small_space_gives_all_its_rows_as_they_would_be_typed():
    space = SearchSpace({"x": (0, 0.7), "n": range(1, 3)}, steps={"x": 0.1})
    rows = space.sample(100, random_state=0)
    assert len(rows) == 16 and sorted(set(rows["x"])) == [0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7]
    assert rows["n"].dtype.kind == "i" and len(space.sample(15, 0).drop_duplicates()) == 15


def test_a_huge_grid_is_not_built():
    space = SearchSpace(
        dict.fromkeys("abcd", range(1000)), where=lambda rows: rows.a + rows.b < 300
    )
    rows = space.sample(500, random_state=0)
    assert len(rows) == 500 and (rows.a + rows.b < 300).all()


@pytest.mark.parametrize("step", [None, 0.01])
def test_mixtures_are_unbiased_and_sum_exactly(step):
    parts, steps = PARTS[:4], step and dict.fromkeys(PARTS[:4], step)
    rows = SearchSpace(dict.fromkeys(parts, (0, 1)), steps=steps, mixtures={parts: 1}).sample(
        2000, 0
    )
    np.testing.assert_allclose(rows.sum(axis=1), 1, rtol=1e-14)
    np.testing.assert_allclose([rows.mean(), rows.std()], [[0.25] * 4, [0.194] * 4], atol=0.012)
    assert not step or rows.equals(rows.round(2))


def test_ten_bounded_parts_do_not_run_dry():
    space = SearchSpace(dict.fromkeys(PARTS, (0.09, 0.115)), mixtures={PARTS: 1})
    rows = space.sample(500, random_state=0)
    assert len(rows) == 500 and rows.min(axis=None) >= 0.09 and rows.max(axis=None) <= 0.115
    np.testing.assert_allclose(rows.mean(), 0.1, atol=0.001)


def test_at_most_three_of_ten_ingredients():
    rows = SearchSpace(dict.fromkeys(PARTS, (0, 1)), mixtures={PARTS: 1}, max_parts=3).sample(
        600, 0
    )
    assert (rows > 0).sum(axis=1).max() == 3 and (rows > 0).mean().min() > 0.15
    np.testing.assert_allclose(rows.sum(axis=1), 1)


@pytest.mark.parametrize("unit", [1e-15, 1e15])
def test_tiny_and_huge_ranges(unit):
    space = SearchSpace({"x": (unit, 2 * unit), "z": (0, unit)}, steps={"z": unit / 4})
    rows = space.sample(64, random_state=0) / unit
    assert rows["x"].nunique() == 64 and rows["x"].between(1, 2).all()
    np.testing.assert_allclose(np.unique(rows["z"]), [0, 0.25, 0.5, 0.75, 1])


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"heat": (9, 1)}, {}, "heat.*low"),
        ({"heat": (1, 2, 3)}, {}, "heat.*list"),
        ({"heat": ("hot", "cold")}, {}, "heat.*list"),
        ({"a": (0, 0.3), "b": (0, 0.3)}, {"mixtures": {("a", "b"): 1}}, "'a', 'b'"),
        ({"a": (0, 1)}, {"where": lambda rows: rows.a == 0.5}, "where"),
        ({"k": stats.zipf(2)}, {}, "'k' has so heavy a tail"),
        ({"a": (0, 1)}, {"steps": {"z": 0.1}}, "'z'"),
    ],
)
def test_refusals(columns, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        SearchSpace(columns, **options)


def test_decimals_are_numbers():
    space = SearchSpace({"x": (Decimal("0.1"), Decimal("0.3"))}, steps={"x": Decimal("0.1")})
    assert sorted(space.sample(9, 0)["x"]) == [0.1, 0.2, 0.3]


@pytest.mark.containers
@pytest.mark.skipif(not hasattr(stats, "truncate"), reason="needs SciPy 1.15")
def test_a_transformed_distribution():
    rows = SearchSpace({"x": 10 ** stats.Uniform(a=-3, b=0)}).sample(64, 0)
    assert np.histogram(np.log10(rows["x"]), 4, (-3, 0))[0].tolist() == [16] * 4


def test_a_discrete_distribution_moves_down_as_often_as_up():
    axis, rng = (
        region_of(SearchSpace({"k": stats.randint(0, 3)})).axes["k"],
        np.random.default_rng(0),
    )
    moved = axis.moved(np.ones(4000), rng.normal(0, 0.1, 4000), rng)
    # A shift leaves a step of a third with the chance E[max(shift, 0)] / (1 / 3).
    np.testing.assert_allclose([np.mean(moved == 0), np.mean(moved == 2)], 0.12, atol=0.02)


def test_float32_ends_of_a_distribution_are_steps():
    space = SearchSpace({"x": stats.loguniform(np.float32(0.3), np.float32(0.9))}, steps={"x": 0.3})
    assert sorted(space.sample(50, random_state=0)["x"]) == [0.3, 0.6, 0.9]


def test_durations_are_levels():
    waits = np.array([10, 30], "m8[m]")
    assert sorted(SearchSpace({"wait": waits}).sample(5, random_state=0)["wait"]) == list(waits)
