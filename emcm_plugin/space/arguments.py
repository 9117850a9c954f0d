"""Read a space as the user wrote it, and refuse what is unclear or impossible."""

import math
from collections.abc import Hashable, Iterable, Mapping, Set
from fractions import Fraction
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from emcm_plugin._validation import check_count
from emcm_plugin.space.axis import Axis, Categories, Grid, Interval, Levels
from emcm_plugin.space.decimals import EXACT_INTEGERS, as_meant, is_finite_number
from emcm_plugin.space.distribution_axis import (
    Distributed,
    has_endless_sum,
    inverse_cdf,
    is_discrete,
    is_distribution,
)
from emcm_plugin.space.mixture import Mixture
from emcm_plugin.space.mixture_amounts import Part
from emcm_plugin.tables.encoder import LARGEST

_FORMS = (
    "Give a tuple for a range, as in (0, 1), a list for levels, as in ['water', 'DMSO'] or [5], "
    "or a distribution, as in scipy.stats.loguniform(0.001, 1)."
)
_MIXTURES = "as in mixtures={('resin', 'filler'): 1.0}"
_MOST_LISTED = 10**6  # levels, for whole numbers that floats cannot tell apart


def read_axes(columns: Any, steps: Any) -> dict[Hashable, Axis]:
    """Return an axis for each column."""
    if not isinstance(columns, Mapping):
        raise TypeError(
            "SearchSpace takes a dict from each column's name to its values, as in "
            f"{{'celsius': (60, 180), 'solvent': ['water', 'DMSO']}}, got {type(columns).__name__}."
        )
    if not columns:
        raise ValueError(f"SearchSpace needs at least one column. {_FORMS}")
    steps = {} if steps is None else steps
    if not isinstance(steps, Mapping):
        raise TypeError(f"steps must be a dict, as in steps={{'celsius': 0.5}}, got {steps!r}.")
    _refuse_unknown(steps, columns, "steps")
    return {name: _axis(name, values, steps.get(name)) for name, values in columns.items()}


def read_mixtures(mixtures: Any, max_parts: Any, axes: Mapping[Hashable, Axis]) -> list[Mixture]:
    """Return the mixtures, none of which share a part."""
    mixtures = {} if mixtures is None else mixtures
    if not (isinstance(mixtures, Mapping) and all(isinstance(key, tuple) for key in mixtures)):
        raise TypeError(
            f"mixtures must map a tuple of parts to their total, {_MIXTURES}, got {mixtures!r}."
        )
    if max_parts is not None:
        max_parts = check_count(max_parts, "max_parts")
        if not mixtures:
            raise ValueError(
                f"max_parts limits a mixture, but there is none. Add one, {_MIXTURES}."
            )
    names = [name for parts in mixtures for name in parts]
    _refuse_unknown(names, axes, "mixtures")
    for name in names:
        if names.count(name) > 1:
            raise ValueError(
                f"{name!r} stands in mixtures twice. A column can be one part of one mixture. "
                "State any other sum as bounds in `where`."
            )
    for parts, total in mixtures.items():
        if len(parts) < 2 or not is_finite_number(total) or total <= 0:
            raise ValueError(
                f"The mixture {parts} needs at least two parts and one total above zero, "
                f"{_MIXTURES}, got {total!r}. For a total that may vary, add a part for the "
                "balance, or use `where`."
            )
    return [
        Mixture({name: _part(name, axes[name]) for name in parts}, as_meant(total), max_parts)
        for parts, total in mixtures.items()
    ]


def _refuse_unknown(names: Iterable[Hashable], columns: Mapping[Hashable, Any], role: str) -> None:
    unknown = [name for name in names if name not in columns]
    if unknown:
        raise ValueError(f"{role} names {unknown}, but the space's columns are {list(columns)}.")


def _part(name: Hashable, axis: Axis) -> Part:
    if not isinstance(axis, Interval | Grid | Levels) or axis.low < 0:
        raise ValueError(
            f"{name!r} is part of a mixture, so it must be a range or levels of numbers that are "
            "not negative, as in (0, 0.5) or [0, 0.1, 0.25]."
        )
    return axis


def _axis(name: Hashable, values: Any, step: Any) -> Axis:
    if step is not None and not (is_finite_number(step) and step > 0):
        raise ValueError(f"The step of {name!r} must be a number above zero, got {step!r}.")
    if isinstance(values, tuple):
        return _range(name, values, step)
    if is_distribution(values):
        return _distribution(name, values, step)
    is_listing = isinstance(values, Iterable) and not isinstance(values, str | bytes | Mapping)
    if not is_listing or getattr(values, "ndim", 1) != 1:
        raise TypeError(f"Cannot read {values!r} as the values of {name!r}. {_FORMS}")
    if step is not None:
        raise ValueError(
            f"{name!r} has both levels and a step. For a range in steps, give its ends as a "
            "tuple, as in (0, 1). For levels, leave it out of steps."
        )
    if isinstance(values, range) and values:
        if max(abs(values[0]), abs(values[-1])) >= EXACT_INTEGERS:
            if values[_MOST_LISTED:]:
                raise ValueError(
                    f"The range of {name!r} has numbers too large to count in. Give it another "
                    "unit, or an origin nearer to them."
                )
            return _levels(name, list(values))
        start = Fraction(min(values[0], values[-1]))
        return Grid(start, Fraction(abs(values.step)), len(values), np.int64)
    # A set's order differs from one run of Python to the next.
    return _levels(name, sorted(values, key=repr) if isinstance(values, Set) else list(values))


def _range(name: Hashable, ends: tuple[Any, ...], step: Any) -> Axis:
    if len(ends) != 2 or not all(map(is_finite_number, ends)):
        raise ValueError(
            f"{name!r} is the tuple {ends}, but a tuple is a range of two finite numbers, as in "
            f"(0, 1). For levels, write a list: {list(ends)}. Steps go in steps={{{name!r}: ...}}."
        )
    if max(abs(ends[0]), abs(ends[1])) > LARGEST:
        raise ValueError(
            f"The range of {name!r} is too large to model. Give it another unit, or describe its "
            "logarithm."
        )
    low, high = map(as_meant, ends)
    if low > high:
        raise ValueError(f"The range of {name!r} has low above high. Write {ends[::-1]}.")
    if low == high:
        return _levels(name, [ends[0]])
    if step is None:
        return Interval(float(ends[0]), float(ends[1]))
    # Ends that came from arithmetic may fall a hair short of the last step.
    size = math.floor((high - low) / as_meant(step) + Fraction(1, 10**9)) + 1
    if size < 2 or max(abs(low), abs(high)) / as_meant(step) > EXACT_INTEGERS:
        fault = "wider than" if size < 2 else "too fine for floats in"
        raise ValueError(
            f"The step of {name!r}, {step}, is {fault} its range {ends}. Give the gap between "
            "neighbouring values, in the column's own units, or leave the step out."
        )
    is_whole = all(isinstance(n, Integral) and abs(int(n)) <= EXACT_INTEGERS for n in (*ends, step))
    return Grid(low, as_meant(step), size, np.int64 if is_whole else np.float64)


def _levels(name: Hashable, levels: list[Any]) -> Axis:
    if not levels:
        raise ValueError(f"{name!r} has no levels. {_FORMS}")
    for level in levels:
        if pd.api.types.is_list_like(level) or not pd.api.types.is_hashable(level):
            raise ValueError(f"A level of {name!r} must be one value, got {level!r}. {_FORMS}")
        if pd.isna(level) or level in (math.inf, -math.inf):
            raise ValueError(
                f"{name!r} has the level {level}, which a sheet or a model would take for a "
                "missing value. Give it a name, such as 'absent', or a finite number."
            )
    if all(map(is_finite_number, levels)):
        if not all(isinstance(level, Integral) for level in levels):
            return Levels(levels if np.asarray(levels).dtype != object else np.array(levels, float))
        if max(abs(int(level)) for level in levels) <= EXACT_INTEGERS:
            return Levels(levels)
    return Categories(levels)


def _distribution(name: Hashable, distribution: Any, step: Any) -> Axis:
    if has_endless_sum(distribution):
        raise ValueError(
            f"The distribution of {name!r} has so heavy a tail that its quantiles take minutes to "
            "find. Give one that ends, such as scipy.stats.zipfian, or a list of levels."
        )
    try:
        median = inverse_cdf(distribution, 0.5)
    except TypeError:  # it was never given its parameters
        median = np.array(np.nan)
    if median.ndim or not np.isfinite(median):
        raise ValueError(
            f"The distribution of {name!r} needs one valid value for each of its parameters, as in "
            "scipy.stats.loguniform(0.001, 1)."
        )
    if is_discrete(distribution):
        is_listed = hasattr(getattr(distribution, "dist", distribution), "xk")
        if is_listed or median % 1 or step is not None:
            raise ValueError(
                f"The discrete distribution of {name!r} must cover consecutive whole numbers, and "
                "takes no step. Give other values as a list of levels."
            )
        step = 1
    dtype = np.int64 if isinstance(step, Integral) else np.float64
    axis = Distributed(distribution, None if step is None else as_meant(step), dtype)
    if axis.size < 1:
        raise ValueError(
            f"No multiple of the step of {name!r}, {step}, lies between {axis.low} and "
            f"{axis.high}. Give a smaller step."
        )
    return axis
