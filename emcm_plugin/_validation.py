"""Checks on scalar arguments, on the size of a problem, and on optional libraries."""

import importlib
import sys
from decimal import Decimal
from numbers import Integral, Real
from types import ModuleType
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from emcm_plugin._typing import Seed

MAX_MEMBERS = 1000  # a round number, to catch a slip before it costs that many fits
SEED_LIMIT = 2**31 - 1

MAX_VALUES = 150_000_000  # 1.2 GB as float64, of which a query holds a few copies
_SAMPLE_ROWS = 4096  # of a pool, which any function may hold at once

_REMEDIES = {
    "columns": "Pass them as a sparse matrix, or cut the columns, as with PCA.",
    "guesses": "Lower n_members, or model fewer targets.",
    "levels": "Use a model that takes categories, such as LightGBM, or merge the rare levels.",
    "targets": "Model fewer targets, such as the principal components of a curve.",
}


def is_number(value: Any) -> bool:
    """Tell whether `value` is a real number, and not a boolean or a duration."""
    return isinstance(value, Real | Decimal) and not isinstance(value, bool | np.timedelta64)


def check_count(value: Any, name: str) -> int:
    """Return `value` as an int, refusing all but positive integers."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be a positive integer, got {value!r}.")
    if int(value) < 1:
        raise ValueError(f"{name} must be a positive integer, got {value}.")
    return int(value)


def check_n_members(n_members: Any, minimum: int = 1) -> int:
    """Return the committee size, refusing one outside the limits."""
    is_none_allowed = minimum == 0 and isinstance(n_members, Integral) and not n_members
    count = 0 if is_none_allowed else check_count(n_members, "n_members")
    if not minimum <= count <= MAX_MEMBERS:
        raise ValueError(
            f"n_members must be from {minimum} to {MAX_MEMBERS}, got {count}. "
            "Each member is one model fit; the paper uses 4."
        )
    return count


def as_generator(random_state: Seed) -> np.random.Generator:
    """Turn any accepted `random_state` into a Generator."""
    if isinstance(random_state, np.random.Generator):
        return random_state
    if random_state is None or isinstance(random_state, np.random.RandomState):
        return np.random.default_rng(check_random_state(random_state).randint(SEED_LIMIT))
    if not isinstance(random_state, Integral) or random_state < 0:
        raise ValueError(
            "random_state must be None, a non-negative integer, a RandomState or a Generator, "
            f"got {random_state!r}."
        )
    return np.random.default_rng(random_state)


def check_size(n_rows: int, count: int, what: str) -> None:
    """Refuse rows whose "columns", "guesses", "levels" or "targets" pass the limit in all."""
    if n_rows * count > MAX_VALUES:
        raise ValueError(
            f"This query is too large: {n_rows:,} labelled and candidate rows by {count:,} {what} "
            f"would take {8e-9 * n_rows * count:.1f} GB for each copy, and the limit is "
            f"{8e-9 * MAX_VALUES:.1f} GB. {_REMEDIES[what]} A smaller batch, or a sample of the "
            "labelled rows, also helps."
        )


def check_columns(n_labelled: int, n_others: int, n_columns: int) -> None:
    """Refuse too many columns, before any row is read."""
    check_size(n_labelled + min(n_others, _SAMPLE_ROWS), n_columns, "columns")


def is_instance(value: object, module: str, *class_names: str) -> bool:
    """Tell whether `value` is one of a library's classes, without importing the library."""
    library = sys.modules.get(module)
    if library is None:
        return False
    return isinstance(value, tuple(getattr(library, name, ()) for name in class_names))


def require(module: str, extra: str) -> ModuleType:
    """Import an optional library, or name the extra that installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This needs {module.partition('.')[0]}, which comes with the extra "
            f'emcm_plugin[{extra}]. In a clone of the project, run: pip install ".[{extra}]"'
        ) from error
