"""Write a region back as the arguments that describe it, which is what a pickled space holds."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from emcm_plugin.space.axes import Axis, Grid, Interval, Levels
from emcm_plugin.space.categories import Categories
from emcm_plugin.space.distributions import Distributed, is_discrete
from emcm_plugin.space.region import Region


def arguments_of(region: Region) -> dict[str, Any]:
    """Return arguments of `SearchSpace` that give the same region."""
    columns: dict[Hashable, Any] = {}
    steps: dict[Hashable, Any] = {}
    for name, axis in region.axes.items():
        columns[name], step = _values_and_step(axis)
        if step is not None:
            steps[name] = step
    return {
        "columns": columns,
        "steps": steps,
        "mixtures": {tuple(mixture.parts): mixture.total for mixture in region.mixtures},
        "max_parts": region.mixtures[0].max_parts if region.mixtures else None,
        "where": region.where,
    }


def _values_and_step(axis: Axis) -> tuple[Any, Any]:
    is_whole = axis.dtype == np.int64
    if isinstance(axis, Interval):
        return (axis.low, axis.high), None
    if isinstance(axis, Grid):
        last = axis.start + (int(axis.size) - 1) * axis.step
        if is_whole:
            return range(int(axis.start), int(last) + 1, int(axis.step)), None
        return (axis.start, last), axis.step
    if isinstance(axis, Distributed):
        step = None if is_discrete(axis.distribution) else axis.step
        return axis.distribution, int(step) if step and is_whole else step
    assert isinstance(axis, Levels | Categories)
    return list(axis.levels), None
