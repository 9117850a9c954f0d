"""Estimate how many values a model holds for each row that it predicts."""

from itertools import islice
from logging import Logger
from types import FunctionType, ModuleType
from typing import Any

from emcm_plugin._typing import Estimator
from emcm_plugin.models.parts import quirks_of

_LOOKED_AT = 32  # of a list's items; a longer one holds trees, or members that are all alike


def width_of(estimator: Estimator) -> int:
    """Return the longest side of any matrix that a fitted estimator holds, or its most members.

    A kernel model holds a value for each training row, a network one for each unit of a layer, and
    an ensemble one for each member. The columns that it is given are counted elsewhere.
    """
    return _width(estimator, None, set())


def _width(value: Any, n_columns: int | None, seen: set[int]) -> int:
    if id(value) in seen or isinstance(value, str | bytes | int | float | type):
        return 1
    seen.add(id(value))
    if hasattr(type(value), "shape"):
        sides = tuple(value.shape) if len(value.shape) > 1 else ()
        return max((int(side) for side in sides if side not in (None, n_columns)), default=1)
    if isinstance(value, list | tuple | dict):
        items = list(islice(value.values() if isinstance(value, dict) else value, _LOOKED_AT))
        n_members = len(value) if items and hasattr(items[0], "predict") else 1
        return max([n_members, *(_width(item, n_columns, seen) for item in items)])
    if isinstance(value, ModuleType | FunctionType | Logger):
        return 1
    n_columns = getattr(value, "n_features_in_", n_columns)
    return max((_width(item, n_columns, seen) for item in quirks_of(value).held(value)), default=1)
