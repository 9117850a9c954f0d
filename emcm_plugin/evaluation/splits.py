"""Divide a table into starting rows, a pool and test rows."""

from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from emcm_plugin._typing import Positions
from emcm_plugin._validation import SEED_LIMIT, check_count


class Split(NamedTuple):
    """One repeat's rows, and the seed that all strategies share."""

    repeat: int
    initial: Positions
    pool: Positions
    test: Positions
    seed: int


class Sizes(NamedTuple):
    """How many rows each part of a split takes. A pool of None takes all that are left."""

    initial: int
    pool: int | None
    test: int
    n_rounds: int
    batch: int


def count_rows(size: Any, n_rows: int, name: str, *, may_be_zero: bool = False) -> int:
    """Turn a number of rows, or a fraction of the table, into a number of rows."""
    if may_be_zero and isinstance(size, Real) and size == 0:
        return 0
    if isinstance(size, Integral):
        return check_count(size, name)
    if not isinstance(size, Real) or not 0 < float(size) < 1:
        raise ValueError(
            f"{name} must be a positive integer or a fraction between 0 and 1, got {size!r}."
        )
    return max(1, round(float(size) * n_rows))


def draw_split(
    repeat: int, n_rows: int, sizes: Sizes, groups: Positions | None, rng: np.random.Generator
) -> Split:
    """Draw one split, or say why the table is too small for it."""
    order = rng.permutation(n_rows)
    n_test = sizes.test
    if groups is not None:
        is_test = _whole_groups(groups, n_test, rng)[order]
        order = np.append(order[~is_test], order[is_test])
        n_test = int(is_test.sum())
    n_left = max(n_rows - sizes.initial - n_test, 0)
    n_pool = n_left if sizes.pool is None else sizes.pool
    why = "" if groups is None else f" Whole groups put {n_test} rows in the test set."
    if n_pool > n_left:
        raise ValueError(
            f"pool_size is {n_pool} rows, but only {n_left} are left for the pool.{why}"
        )
    if sizes.n_rounds * sizes.batch > n_pool:
        raise ValueError(
            f"The budget of {sizes.n_rounds} rounds of {sizes.batch} rows is larger than the pool "
            f"of {n_pool}. Lower n_rounds, batch_size, initial_size or test_size.{why}"
        )
    initial, pool, rest = np.split(order, np.cumsum([sizes.initial, n_pool]))
    test = rest[:n_test] if groups is None else rest[-n_test:]
    return Split(repeat, initial, pool, test, int(rng.integers(SEED_LIMIT)))


def _whole_groups(groups: Positions, n_test: int, rng: np.random.Generator) -> Any:
    """Mark the rows of random groups, skipping any that would take the total further off."""
    counts = np.bincount(groups)
    if len(counts) < 2:
        raise ValueError("groups names only one group, so none can be held out for the test set.")
    order = rng.permutation(len(counts))
    chosen = []
    missing = n_test
    for group in order:
        if counts[group] < 2 * missing:
            chosen.append(group)
            missing -= counts[group]
    return np.isin(groups, chosen or order[counts[order].argmin()])
