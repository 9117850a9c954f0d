"""Numba kernels. They see only arrays, release the GIL and start no threads.

`fastmath` must stay off: it makes NaN undetectable and reorders sums. Indices are unsigned
because Numba's handling of negative ones stops loops from being vectorised.
"""

from typing import Any

import numpy as np
from numba import njit, uint8, uint64

TILE = 1024  # rows handled at once, so that the working set stays in cache


@njit(nogil=True, cache=True)
def linear(X: Any, weights: Any, intercepts: Any, predictions: Any, squares: Any) -> None:
    """Fill in each model's predictions, and add each row's squared norm to `squares`."""
    n_rows, n_columns = X.shape
    column = np.empty(128)
    for start in range(0, n_rows, 128):
        base, size = uint64(start), uint64(min(128, n_rows - start))
        for model in range(len(intercepts)):
            for i in range(size):
                predictions[model, base + i] = intercepts[model]
        for j in range(uint64(n_columns)):
            for i in range(size):
                column[i] = X[base + i, j]
            for i in range(size):
                squares[base + i] += column[i] * column[i]
            for model in range(len(intercepts)):
                weight = weights[model, j]
                for i in range(size):
                    predictions[model, base + i] += weight * column[i]


@njit(nogil=True, cache=True)
def forests(
    X: Any,
    reading: Any,
    features: Any,
    cuts: Any,
    lanes: Any,
    steps: Any,
    step_ends: Any,
    owners: Any,
    values: Any,
    squared_phi: Any,
    n_lanes: int,
    sums: Any,
    squares: Any,
) -> None:
    """Add each model's leaf values to `sums`, and the first model's phi^2 to `squares`.

    `forest_plan` describes the arrays.
    """
    work = np.zeros(n_lanes * TILE, np.uint8)
    column, ranks = np.empty(TILE), np.empty(TILE, np.uint32)
    for start in range(0, X.shape[0], TILE):
        base, size = uint64(start), uint64(min(TILE, X.shape[0] - start))
        for feature, first_cut, last_cut, first_lane, last_lane in features:
            _read(X, base, size, uint64(feature), reading, column)
            _rank(column, size, cuts[first_cut:last_cut], ranks)
            for lane in range(first_lane, last_lane):
                _fill_lane(
                    work, size, column, ranks, lanes[lane, 0], lanes[lane, 1], lanes[lane, 2]
                )
        first_step = 0
        for quartet in range(len(owners)):
            _descend(work, steps, first_step, step_ends[quartet])
            first_step = step_ends[quartet]
            _add_leaves(work, size, values[quartet], sums[owners[quartet], start:])
            if quartet < len(squared_phi):
                _add_leaves(work, size, squared_phi[quartet], squares[start:])


@njit(nogil=True, cache=True)
def _read(X: Any, base: int, size: int, feature: int, reading: Any, column: Any) -> None:
    """Copy out one column as the library would read it."""
    as_float32, zero_band, missing = reading
    for i in range(size):
        column[i] = X[base + i, feature]
    for i in range(size):
        x = np.float64(np.float32(column[i])) if as_float32 else column[i]
        x = 0.0 if abs(x) <= zero_band else x
        column[i] = np.nan if x == missing else x


@njit(nogil=True, cache=True)
def _rank(column: Any, size: int, cuts: Any, ranks: Any) -> None:
    """Count the cuts below each value, by a binary search that has no branches."""
    for i in range(size):
        ranks[i] = 0
    stride = uint64(len(cuts) // 2)
    while stride:
        for i in range(size):
            ranks[i] += stride * uint64(cuts[ranks[i] + stride - uint64(1)] < column[i])
        stride >>= uint64(1)


@njit(nogil=True, cache=True)
def _fill_lane(
    work: Any, size: int, column: Any, ranks: Any, lane: int, lowest_rank: int, if_nan: int
) -> None:
    at = uint64(lane * TILE)
    for i in range(size):
        rank = min(
            max(np.int32(np.int32(ranks[i]) - np.int32(lowest_rank)), np.int32(0)), np.int32(255)
        )
        work[at + i] = uint8(if_nan) if column[i] != column[i] else uint8(rank)


@njit(nogil=True, cache=True)
def _descend(work: Any, steps: Any, first: int, last: int) -> None:
    """Work out, from the leaves up, which leaf each row would reach from each split."""
    for step in range(first, last):
        test, cut = uint64(steps[step, 0] * TILE), uint8(steps[step, 1])
        left, right, out = steps[step, 2], steps[step, 3], uint64(steps[step, 4] * TILE)
        left_leaf, left_at = uint8(~left), uint64(left * TILE)
        right_leaf, right_at = uint8(~right), uint64(right * TILE)
        if left < 0 and right < 0:
            for i in range(uint64(TILE)):
                work[out + i] = left_leaf if work[test + i] <= cut else right_leaf
        elif left < 0:
            for i in range(uint64(TILE)):
                other = work[right_at + i]
                work[out + i] = left_leaf if work[test + i] <= cut else other
        elif right < 0:
            for i in range(uint64(TILE)):
                other = work[left_at + i]
                work[out + i] = other if work[test + i] <= cut else right_leaf
        else:
            for i in range(uint64(TILE)):
                one, other = work[left_at + i], work[right_at + i]
                work[out + i] = one if work[test + i] <= cut else other


@njit(nogil=True, cache=True)
def _add_leaves(work: Any, size: int, tables: Any, totals: Any) -> None:
    """Add four trees' values in the library's order, so that the sum rounds as its does."""
    for i in range(size):
        total = totals[i] + tables[0, work[i]]
        total += tables[1, work[uint64(TILE) + i]]
        total += tables[2, work[uint64(2 * TILE) + i]]
        totals[i] = total + tables[3, work[uint64(3 * TILE) + i]]
