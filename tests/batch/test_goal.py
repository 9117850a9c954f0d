"""Reading goals and thresholds, judging labels by them, and Pareto fronts."""

import pickle
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from numpy import inf, nan
from numpy.testing import assert_array_equal

from emcm_plugin.batch.goal import non_dominated, read_goal
from emcm_plugin.evaluation.hypervolume import hypervolume

ONE, TWO = ["yield"], ["yield", "impurity"]


def goal_of(goal, targets=ONE):
    return read_goal(goal, None, 0.0, targets)


@pytest.mark.parametrize(
    "form",
    [
        ["max", (None, 0.5)],
        {"impurity": (-inf, 0.5), "yield": "max"},
        {" Impurity ": (None, np.float32(0.5)), "YIELD": "Max"},
        {1: (None, 0.5), np.int64(0): "max"},
        pd.Series({"impurity": (None, 0.5), "yield": "max"}),
    ],
)
def test_every_way_to_write_a_goal_reads_the_same_and_pickles(form):
    goal = pickle.loads(pickle.dumps(goal_of(form, pd.Index(TWO))))
    assert_array_equal(
        [goal.sign, goal.match, goal.low, goal.high, goal.threshold],
        [[1, 0], [nan, nan], [-inf, -inf], [inf, 0.5], [nan, nan]],
    )
    assert (goal.objectives.tolist(), goal.bounded.tolist()) == ([0], [1])
    assert goal.counts.all()
    assert not goal.is_threshold


def test_targets_left_out_do_not_count():
    assert goal_of({"impurity": 0}, TWO).counts.tolist() == [False, True]
    goal = read_goal(None, [0, None], 0.25, TWO, has_X_target=True)
    assert (goal.counts.tolist(), goal.is_threshold, goal.explore) == ([True, False], True, 0.25)
    assert len(goal.best([[1, 2]])) == 0
    assert read_goal(None, None, 0.5, TWO) is None


def test_with_no_labels_only_the_form_is_checked():
    assert goal_of({"a": "min", "b": 3}, None).sign.tolist() == [-1, 0]
    with pytest.raises(ValueError, match=r"goal\['a'\]"):
        goal_of({"a": "least"}, None)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"goal": "highest"}, 'goal must be "max"'),
        ({"goal": True}, 'goal must be "max"'),
        ({"goal": nan}, 'goal must be "max"'),
        ({"goal": inf}, 'goal must be "max"'),
        ({"goal": (45, 30)}, r"goal.*low above high.*\(30, 45\)"),
        ({"goal": (nan, 3)}, "goal.*NaN.*None"),
        ({"goal": (None, None)}, "goal.*no finite bound"),
        ({"goal": (False, 3)}, "goal.*must be bounds"),
        ({"goal": (1, 2, 3)}, "goal.*must be bounds"),
        ({"goal": ("max", "min"), "targets": TWO}, "goal.*use a list"),
        ({"goal": [30, 45]}, r"goal.*tuple: \(30, 45\)"),
        ({"goal": {"yield": [30, None]}}, r"goal.*tuple: \(30, None\)"),
        ({"goal": "max", "targets": TWO}, "goal={'yield': 'max'}"),
        ({"goal": ["max"], "targets": TWO}, "goal.*one entry for each"),
        ({"goal": {"yeild": "max"}}, "goal names 'yeild'.*'yield'"),
        ({"goal": {True: "max"}, "targets": range(2)}, "goal names True.*no names"),
        ({"goal": {"yield": "max", 0: "min"}}, "goal names.*twice"),
        ({"goal": {"PH": 7}, "targets": ["pH", "ph"]}, "goal.*fits several"),
        ({"goal": {"yield": None}}, "goal.*counts no target"),
        ({"goal": "max", "threshold": 0}, "goal or threshold"),
        ({"goal": "max", "has_X_target": True}, "goal or X_target"),
        ({"threshold": nan}, "threshold must be a finite"),
        ({"threshold": (1, 2)}, "threshold must be a finite"),
        ({"threshold": 5, "targets": TWO}, "threshold={'yield': 5}"),
        ({"explore": 1.5}, "explore must be a share"),
        ({"explore": nan}, "explore must be a share"),
        ({"explore": True}, "explore must be a share"),
    ],
)
def test_refusals_name_the_argument_and_a_right_form(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        read_goal(**{"goal": None, "threshold": None, "explore": 0, "targets": ONE, **arguments})


def test_higher_utilities_are_better():
    goal = goal_of(["max", "min", (0, 1), 7], range(4))
    assert goal.utilities([[1, 2, 3, 4], [5, 6, 7, 8]]).tolist() == [[1, -2, -3], [5, -6, -1]]


def test_bounds_include_their_ends_however_they_were_rounded():
    labels = [0.1, 0.1 + 0.2, float(np.float32(0.3)), 0.3000001, 0.09, nan]
    assert goal_of((0.1, 0.3)).within(labels).tolist() == [True] * 3 + [False] * 3


@pytest.mark.parametrize(
    ("bounds", "expected"),
    [
        ((None, 0.1), [True, False]),
        ((0, 100), [True, False]),
        ((0.1, None), [False, True]),
        ((0.05, 200), [False, False]),
    ],
)
def test_a_censored_label_is_within_only_if_all_that_it_may_be_is(bounds, expected):
    assert goal_of(bounds).within([0.1, 100], censored=[-1, 1]).tolist() == expected


@pytest.mark.parametrize(
    ("goal", "labels", "censored", "expected"),
    [
        ("max", [3, nan, 1, 3], None, [0, 3]),
        ("min", [3, nan, 1, 3], None, [2]),
        ("max", [], None, []),
        (0.3, [0.2, 0.4, 0.5, nan], None, [0, 1]),
        ((1, 2), [1, 3, 2], None, [0, 2]),
        ("max", [100, 100], [0, 1], [1]),
        ("min", [0.1, 0.1], [-1, 0], [0]),
        (100, [100, 98], [1, 0], [1]),
        (["max", (None, 1)], [[9, 2], [8, nan], [5, 1], [4, 0]], None, [2]),
        (["max", (None, 1)], [[9, 2]], None, []),
        (["max", "min"], [[9, 2], [8, 3], [5, 1], [nan, 0]], None, [0, 2]),
    ],
)
def test_best_rows(goal, labels, censored, expected):
    targets = TWO if isinstance(goal, list) else ONE
    assert goal_of(goal, targets).best(labels, censored).tolist() == expected


@pytest.mark.parametrize("width", [1, 2, 4])
def test_the_front_is_what_comparing_every_pair_gives(width):
    points = np.random.default_rng(width).integers(5, size=(60, width))
    beaten = [any((b >= a).all() and (b > a).any() for b in points) for a in points]
    assert_array_equal(non_dominated(points), np.logical_not(beaten))


@pytest.mark.parametrize("width", [1, 2, 3, 4, 8])
def test_hypervolume_is_what_inclusion_and_exclusion_give(width):
    points = np.random.default_rng(width).random((8, width))
    reference = np.linspace(-0.1, 0.1, width)
    expected = sum(
        (-1) ** (size + 1) * (np.min(subset, axis=0) - reference).clip(0).prod()
        for size in range(1, 9)
        for subset in combinations(points, size)
    )
    tolerance = 1e-9 if width <= 3 else 0.01
    assert hypervolume(points, reference) == pytest.approx(expected, rel=tolerance)
    assert hypervolume(points, reference + 2) == hypervolume([], reference) == 0
