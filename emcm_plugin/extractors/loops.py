"""Numba loops. They see only arrays, release the GIL and start no threads.

Trees must not use `fastmath`, which makes NaN undetectable and reorders sums. Indices are
unsigned because Numba's handling of negative ones stops loops from being vectorised.
"""

from typing import Any

import numpy as np
from numba import njit, uint8, uint64

TILE = 1024  # rows handled at once, so that the working set stays in cache; a round number
_ANY_ORDER = {"reassoc", "contract"}  # lets a dot product be vectorised, as BLAS does


@njit(nogil=True, cache=True, fastmath=_ANY_ORDER)
def linear(X: Any, weights: Any, intercepts: Any, predictions: Any, squares: Any) -> None:
    """Fill in each model's predictions, and each row's squared norm."""
    for i in range(uint64(len(X))):
        for k in range(1, len(weights), 4):
            squares[i], predictions[0, i], four = _dots(X, i, weights, intercepts, uint64(k))
            for offset in range(4):
                predictions[k + offset, i] = four[offset]


@njit(nogil=True, cache=True, fastmath=_ANY_ORDER)
def linear_change(X: Any, weights: Any, intercepts: Any, bias_feature: float, sums: Any) -> Any:
    """Fill in the sum in Equation 14 for the first model, with the others as its members.

    Returns the lowest and the highest prediction, and the widest gap to a member.
    """
    low = np.inf
    high = -np.inf
    widest = 0.0
    for i in range(uint64(len(X))):
        total = square = own = 0.0
        for k in range(1, len(weights), 4):
            square, own, (a, b, c, d) = _dots(X, i, weights, intercepts, uint64(k))
            a, b, c, d = abs(own - a), abs(own - b), abs(own - c), abs(own - d)
            total += a + b + c + d
            widest = max(widest, max(max(a, b), max(c, d)))
        low = min(low, own)
        high = max(high, own)
        sums[i] = total * np.sqrt(bias_feature + square)
    return low, high, widest


@njit(inline="always")
def _dots(X: Any, i: int, weights: Any, intercepts: Any, k: int) -> Any:
    """Return a row's squared norm, the first model's prediction, and those of four from `k` on."""
    k1, k2, k3 = k + uint64(1), k + uint64(2), k + uint64(3)
    square = own = a = b = c = d = 0.0
    for j in range(uint64(X.shape[1])):
        x = X[i, j]
        square += x * x
        own += x * weights[0, j]
        a += x * weights[k, j]
        b += x * weights[k1, j]
        c += x * weights[k2, j]
        d += x * weights[k3, j]
    four = a + intercepts[k], b + intercepts[k1], c + intercepts[k2], d + intercepts[k3]
    return square, own + intercepts[0], four


@njit(nogil=True, cache=True)
def forests(
    X: Any,
    cell_handling: Any,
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
    column = np.empty(TILE)
    ranks = np.empty(TILE, np.uint32)
    for start in range(0, X.shape[0], TILE):
        base = uint64(start)
        size = uint64(min(TILE, X.shape[0] - start))
        for feature, first_cut, last_cut, first_lane, last_lane in features:
            _read(X, base, size, uint64(feature), cell_handling, column)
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
def _read(X: Any, base: int, size: int, feature: int, cell_handling: Any, column: Any) -> None:
    """Copy out one column as the library would read it."""
    as_float32, zero_band, missing = cell_handling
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
    """Store each value's rank within a window as one byte."""
    lane_start = uint64(lane * TILE)
    for i in range(size):
        rank = np.int32(np.int32(ranks[i]) - np.int32(lowest_rank))
        rank = min(max(rank, np.int32(0)), np.int32(255))
        work[lane_start + i] = uint8(if_nan) if column[i] != column[i] else uint8(rank)


@njit(nogil=True, cache=True)
def _descend(work: Any, steps: Any, first: int, last: int) -> None:
    """Work out, from the leaves up, which leaf each row would reach from each split."""
    for step in range(first, last):
        test = uint64(steps[step, 0] * TILE)
        cut = uint8(steps[step, 1])
        left = steps[step, 2]
        right = steps[step, 3]
        out = uint64(steps[step, 4] * TILE)
        # A side is a leaf if it is negative, and otherwise a lane. Each case has a loop of its own,
        # since only a loop with no branch is vectorised.
        left_leaf = uint8(~left)
        right_leaf = uint8(~right)
        left_at = uint64(left * TILE)
        right_at = uint64(right * TILE)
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
