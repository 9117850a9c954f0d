"""Checks on scalar arguments."""

from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from emcm_plugin.aliases import Seed

MAX_MEMBERS = 1000  # a round number, to catch a slip before it costs that many fits
SEED_LIMIT = 2**31 - 1


def is_number(value: Any) -> bool:
    """Tell whether `value` is a real number, and not a boolean."""
    return isinstance(value, Real | Decimal) and not isinstance(value, bool)


def check_count(value: Any, name: str) -> int:
    """Return `value` as an int, refusing all but positive integers."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be a positive integer, got {value!r}.")
    if int(value) < 1:
        raise ValueError(f"{name} must be a positive integer, got {value}.")
    return int(value)


def check_n_members(n_members: Any, minimum: int = 1) -> int:
    """Return the committee size, refusing one outside the limits."""
    count = check_count(n_members, "n_members")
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
