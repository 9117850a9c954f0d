"""The forms in which a goal or a threshold may be written."""

import math
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from emcm_plugin._validation import is_number
from emcm_plugin.tables.names import Names, plain

GOAL_FORMS = '"max", "min", a number to match, or a (low, high) tuple such as (30, None)'
SIGNS = {"max": 1.0, "min": -1.0}


class TargetGoal(NamedTuple):
    """What is wanted of one target. The defaults ask for nothing."""

    sign: float = 0.0
    match: float = math.nan
    low: float = -math.inf
    high: float = math.inf
    threshold: float = math.nan


def read_target_goals(value: Any, name: str, targets: Sequence[Any] | None) -> list[TargetGoal]:
    """Return a goal for each target, from the argument `name`: "goal", or one like it."""
    read = {"goal": _read_goal, "threshold": _read_threshold, "target_range": _read_range}[name]
    if isinstance(value, pd.Series):
        value = value.to_dict()
    elif isinstance(value, np.ndarray):
        value = value.tolist()
    if not isinstance(value, Mapping | list):
        goal = read(value, name)
        if targets is not None and len(targets) != 1:
            raise ValueError(
                f"{name}={value!r} is for one target, but there are {len(targets)}. "
                f"Say which it is for, as in {name}={{{targets[0]!r}: {value!r}}}, "
                "or give a list with one entry for each."
            )
        return [goal]
    entries = dict(value if isinstance(value, Mapping) else enumerate(value))
    if all(entry is None for entry in entries.values()):
        raise ValueError(
            f"{name}={value!r} counts no target. Give one at least, or pass {name}=None."
        )
    if isinstance(value, list) and targets is not None and len(value) != len(targets):
        raise ValueError(_wrong_count(value, name, targets))
    goals = [
        TargetGoal() if entry is None else read(entry, f"{name}[{key!r}]")
        for key, entry in entries.items()
    ]
    if targets is None or isinstance(value, list):
        return goals
    places = [place_of_target(key, name, targets) for key in entries]
    if len(set(places)) < len(places):
        twice = targets[max(places, key=places.count)]
        raise ValueError(f"{name} names the target {twice!r} twice. Give it one entry.")
    placed = dict(zip(places, goals, strict=True))
    return [placed.get(place, TargetGoal()) for place in range(len(targets))]


def read_ranges(target_range: Any, targets: Sequence[Any]) -> list[tuple[float, float]]:
    """Return the least and the most that each target can be."""
    if target_range is None:
        return [(-math.inf, math.inf)] * len(targets)
    return [
        (goal.low, goal.high) for goal in read_target_goals(target_range, "target_range", targets)
    ]


def read_explore(explore: Any) -> float:
    """Return the share of a batch that goes to cutting the error."""
    message = f"explore must be a share from 0 to 1, such as 0.25, got {explore!r}."
    if not is_number(explore):
        raise TypeError(message)
    if not 0 <= float(explore) <= 1:
        raise ValueError(message)
    return float(explore)


def _read_goal(entry: Any, name: str) -> TargetGoal:
    if isinstance(entry, tuple):
        return _read_bounds(entry, name)
    if isinstance(entry, str) and plain(entry) in SIGNS:
        return TargetGoal(sign=SIGNS[plain(entry)])
    if is_number(entry) and math.isfinite(entry):
        return TargetGoal(match=float(entry))
    error = ValueError if isinstance(entry, str) or is_number(entry) else TypeError
    raise error(f"{name} must be {GOAL_FORMS}, got {entry!r}.{_tuple_hint(entry)}")


def _read_bounds(bounds: tuple[Any, ...], name: str) -> TargetGoal:
    if len(bounds) != 2 or not all(end is None or is_number(end) for end in bounds):
        raise ValueError(
            f"{name}={bounds!r} is a tuple, so it must be bounds: (low, high), each a number or "
            'None. For several targets use a list, such as goal=["max", "min"].'
        )
    low = -math.inf if bounds[0] is None else float(bounds[0])
    high = math.inf if bounds[1] is None else float(bounds[1])
    if math.isnan(low) or math.isnan(high):
        raise ValueError(f"{name}={bounds!r} holds NaN. Write an open end as in (30, None).")
    if low > high:
        raise ValueError(
            f"{name}={bounds!r} has low above high. Bounds are (low, high), as in {bounds[::-1]!r}."
        )
    if math.isinf(low) and math.isinf(high):
        raise ValueError(
            f"{name}={bounds!r} has no finite bound. Give one at least, as in (30, None)."
        )
    return TargetGoal(low=low, high=high)


def _read_range(entry: Any, name: str) -> TargetGoal:
    is_pair = isinstance(entry, tuple) and len(entry) == 2
    if not (is_pair and all(end is None or is_number(end) for end in entry)):
        raise TypeError(
            f"{name} must be a (low, high) tuple, such as (0, 100) or (0, None), got "
            f"{entry!r}.{_tuple_hint(entry)}"
        )
    goal = _read_bounds(entry, name) if entry != (None, None) else TargetGoal()
    if goal.low == goal.high:
        raise ValueError(f"{name}={entry!r} allows only one value. Give a low below the high.")
    return goal


def _read_threshold(entry: Any, name: str) -> TargetGoal:
    if is_number(entry) and math.isfinite(entry):
        return TargetGoal(threshold=float(entry))
    raise (ValueError if is_number(entry) else TypeError)(
        f"{name} must be a finite number, such as threshold=500, got {entry!r}. "
        "For several targets, give a list or a mapping of numbers."
    )


def place_of_target(key: Any, name: str, targets: Sequence[Any]) -> int:
    """Find a target by its name, else by its name in any case and spacing, else by position."""
    if not isinstance(key, bool | np.bool_):
        found = Names(targets).places(key)
        if len(found) == 1:
            return found[0]
        if found:
            raise ValueError(
                f"{name} names {key!r}, which fits several of the targets {list(targets)}. "
                "Spell it exactly, or give a list with one entry for each target."
            )
        if isinstance(key, Integral) and 0 <= int(key) < len(targets):
            return int(key)
    unnamed = list(targets) == list(range(len(targets)))
    raise ValueError(
        f"{name} names {key!r}, which is not among the targets {list(targets)}. "
        + ("The labels have no names: pass them as a DataFrame, use " if unnamed else "Use ")
        + "one of those keys, or give a list with one entry for each target."
    )


def _wrong_count(entries: list[Any], name: str, targets: Sequence[Any]) -> str:
    return (
        f"{name}={entries!r} is a list, so it needs one entry for each target, but it has "
        f"{len(entries)} for the {len(targets)} in {list(targets)}."
        + (_tuple_hint(entries) if name != "threshold" else "")
        + " A target that does not count gets None."
    )


def _tuple_hint(entry: Any) -> str:
    is_pair = isinstance(entry, list) and len(entry) == 2
    if is_pair and all(end is None or is_number(end) for end in entry):
        return f" For bounds, write a tuple: {tuple(entry)!r}."
    return ""
