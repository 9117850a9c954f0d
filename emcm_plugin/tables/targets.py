"""Read arguments that have an entry for each target, such as `target_range`."""

import math
from collections.abc import Callable, Mapping, Sequence
from numbers import Integral
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from emcm_plugin._validation import is_number
from emcm_plugin.tables.names import Names

Entry = TypeVar("Entry")

_UNBOUNDED = (-math.inf, math.inf)


def read_by_target(
    value: Any,
    name: str,
    targets: Sequence[Any] | None,
    read: Callable[[Any, str], Entry],
    unset: Entry,
) -> list[Entry]:
    """Return what `read` makes of each target's entry in the argument `name`, or else `unset`."""
    if isinstance(value, pd.Series):
        value = value.to_dict()
    elif isinstance(value, np.ndarray):
        value = value.tolist()
    if not isinstance(value, Mapping | list):
        entry = read(value, name)
        if targets is not None and len(targets) != 1:
            raise ValueError(
                f"{name}={value!r} is for one target, but there are {len(targets)}. "
                f"Say which it is for, as in {name}={{{targets[0]!r}: {value!r}}}, "
                "or give a list with one entry for each."
            )
        return [entry]
    entries = dict(value if isinstance(value, Mapping) else enumerate(value))
    if all(entry is None for entry in entries.values()):
        raise ValueError(
            f"{name}={value!r} counts no target. Give one at least, or pass {name}=None."
        )
    if isinstance(value, list) and targets is not None and len(value) != len(targets):
        raise ValueError(_wrong_count(value, name, targets))
    found = [
        unset if entry is None else read(entry, f"{name}[{key!r}]")
        for key, entry in entries.items()
    ]
    if targets is None or isinstance(value, list):
        return found
    places = [place_of_target(key, name, targets) for key in entries]
    if len(set(places)) < len(places):
        twice = targets[max(places, key=places.count)]
        raise ValueError(f"{name} names the target {twice!r} twice. Give it one entry.")
    placed = dict(zip(places, found, strict=True))
    return [placed.get(place, unset) for place in range(len(targets))]


def read_ranges(target_range: Any, targets: Sequence[Any]) -> list[tuple[float, float]]:
    """Return the least and the most that each target can be."""
    if target_range is None:
        return [_UNBOUNDED] * len(targets)
    return read_by_target(target_range, "target_range", targets, _read_range, _UNBOUNDED)


def read_bounds(bounds: tuple[Any, ...], name: str) -> tuple[float, float]:
    """Return the ends of a (low, high) tuple, with infinity for an open one."""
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
    return low, high


def _read_range(entry: Any, name: str) -> tuple[float, float]:
    is_pair = isinstance(entry, tuple) and len(entry) == 2
    if not (is_pair and all(end is None or is_number(end) for end in entry)):
        raise TypeError(
            f"{name} must be a (low, high) tuple, such as (0, 100) or (0, None), got "
            f"{entry!r}.{tuple_hint(entry)}"
        )
    low, high = _UNBOUNDED if entry == (None, None) else read_bounds(entry, name)
    if low == high:
        raise ValueError(f"{name}={entry!r} allows only one value. Give a low below the high.")
    return low, high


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
        + (tuple_hint(entries) if name != "threshold" else "")
        + " A target that does not count gets None."
    )


def tuple_hint(entry: Any) -> str:
    """Return advice for a list that was probably meant as bounds, or else nothing."""
    is_pair = isinstance(entry, list) and len(entry) == 2
    if is_pair and all(end is None or is_number(end) for end in entry):
        return f" For bounds, write a tuple: {tuple(entry)!r}."
    return ""
