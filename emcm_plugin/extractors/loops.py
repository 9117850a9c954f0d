"""Numba loops for linear models, and for forests as `layout.py` describes them.

The loops see only arrays, release the GIL and start no threads. Trees must not use `fastmath`,
which makes NaN undetectable and reorders sums. Indices are unsigned because Numba's handling of
negative ones stops loops from being vectorised.
"""

from typing import Any

import numpy as np
from numba import njit, uint8, uint64

TILE = 1024  # rows handled at once, so that the working set stays in cache; a round number
_STRIDE = TILE + 64  # between lanes, or one row's cells would all compete for one part of the cache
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
            a = abs(own - a)
            b = abs(own - b)
            c = abs(own - c)
            d = abs(own - d)
            total += a + b + c + d
            widest = max(widest, max(max(a, b), max(c, d)))
        low = min(low, own)
        high = max(high, own)
        sums[i] = total * np.sqrt(bias_feature + square)
    return low, high, widest


@njit(inline="always")
def _dots(X: Any, i: int, weights: Any, intercepts: Any, k: int) -> Any:
    """Return a row's squared norm, the first model's prediction, and those of four from `k` on."""
    k1 = k + uint64(1)
    k2 = k + uint64(2)
    k3 = k + uint64(3)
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
def shallow_forests(X: Any, columns: Any, lanes: Any, trees: Any, sums: Any, squares: Any) -> None:
    """Add each model's leaf values to `sums`, and the first model's phi^2 to `squares`."""
    steps, step_ends, owners, values, squared_phi = trees
    store = np.zeros(lanes[-1] * _STRIDE + 64, np.uint8)
    work = store[64 - store.ctypes.data % 64 :]  # so that no vector straddles two cache lines
    for start in range(0, X.shape[0], TILE):
        size = uint64(min(TILE, X.shape[0] - start))
        _fill_lanes(X, columns, uint64(start), size, lanes, work)
        first_step = 0
        for quartet in range(len(owners)):
            _descend(work, steps, first_step, step_ends[quartet])
            first_step = step_ends[quartet]
            _add_leaves(work, size, values[quartet], sums[owners[quartet], start:])
            if quartet < len(squared_phi):
                _add_leaves(work, size, squared_phi[quartet], squares[start:])


@njit(nogil=True, cache=True)
def deep_forests(X: Any, columns: Any, lanes: Any, trees: Any, sums: Any, squares: Any) -> None:
    """Do the same for trees that are too large to run every test of."""
    tests, roots, owners, values, squared_phi = trees
    work = np.zeros(lanes[-1] * _STRIDE, np.uint32)
    reached = np.empty(TILE, np.uint32)
    walking = np.empty((2, TILE), np.uint32)
    n_tests = uint64(len(tests))
    for start in range(0, X.shape[0], TILE):
        size = uint64(min(TILE, X.shape[0] - start))
        _fill_lanes(X, columns, uint64(start), size, lanes, work)
        for tree in range(len(roots)):
            _walk(work, size, tests, roots[tree], reached, walking[0], walking[1])
            totals = sums[owners[tree], start:]
            for i in range(size):
                totals[i] += values[reached[i] - n_tests]
            if owners[tree] == 0 and len(squared_phi):
                for i in range(size):
                    squares[uint64(start) + i] += squared_phi[reached[i] - n_tests]


@njit(nogil=True, cache=True)
def _fill_lanes(X: Any, columns: Any, base: int, size: int, plan: Any, work: Any) -> None:
    """Fill every lane that a test reads, from a tile of rows."""
    cell_handling, features, cuts, lanes, _ = plan
    column = np.empty(TILE)
    ranks = np.empty(TILE, np.uint32)
    for place, first_cut, last_cut, first_lane, last_lane, has_levels in features:
        _read(X, base, size, uint64(columns[place]), cell_handling, column)
        _rank(column, size, cuts[first_cut:last_cut], ranks)
        for lane, lowest, if_nan in lanes[first_lane:last_lane]:
            cells = work[lane * _STRIDE :]
            if has_levels:
                _store_bits(cells, size, column, ranks, lowest, if_nan)
            else:
                _store_ranks(cells, size, column, ranks, lowest, if_nan)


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
def _store_ranks(cells: Any, size: int, column: Any, ranks: Any, lowest: int, if_nan: int) -> None:
    """Store each value's rank within a window."""
    highest = np.int32(255 if cells.itemsize == 1 else 2**31 - 1)
    for i in range(size):
        rank = np.int32(np.int32(ranks[i]) - np.int32(lowest))
        rank = min(max(rank, np.int32(0)), highest)
        cells[i] = np.int32(if_nan) if column[i] != column[i] else rank


@njit(nogil=True, cache=True)
def _store_bits(cells: Any, size: int, column: Any, ranks: Any, lowest: int, if_nan: int) -> None:
    """Store the bit of each value's level, or 0 if it is not within a window."""
    n_bits = np.uint32(8 * cells.itemsize)
    for i in range(size):
        slot = np.uint32((ranks[i] >> 1) - np.uint32(lowest))
        bit = np.uint32((ranks[i] & 1) << (slot & 31)) if slot < n_bits else np.uint32(0)
        cells[i] = np.uint32(if_nan) if column[i] != column[i] else bit


@njit(nogil=True, cache=True)
def _walk(
    work: Any, size: int, tests: Any, root: int, reached: Any, rows: Any, places: Any
) -> None:
    """Take all the rows down one tree together, a level at a time, and note where each ends.

    No branch depends on a row, so the processor overlaps the rows' waits for memory.
    """
    n_tests = uint64(len(tests))
    for i in range(size):
        rows[i] = i
        places[i] = root
        reached[i] = root
    n_walking = size if root < n_tests else uint64(0)
    while n_walking:
        n_left = uint64(0)
        for j in range(n_walking):
            row = rows[j]
            test = places[j]
            cell = work[tests[test, 0] * uint64(_STRIDE) + row] & tests[test, 1]
            following = tests[test, uint64(3) + uint64(cell > tests[test, 2])]
            reached[row] = following
            rows[n_left] = row
            places[n_left] = following
            n_left += uint64(following < n_tests)
        n_walking = n_left


@njit(nogil=True, cache=True)
def _descend(work: Any, steps: Any, first: int, last: int) -> None:
    """Work out, from the leaves up, which leaf each row would reach from each split."""
    for step in range(first, last):
        test = uint64(steps[step, 0] * _STRIDE)
        mask = uint8(steps[step, 1])
        cut = uint8(steps[step, 2])
        left = steps[step, 3]
        right = steps[step, 4]
        out = uint64(steps[step, 5] * _STRIDE)
        # A side is a leaf if it is negative, and otherwise a lane. Each case has a loop of its own,
        # since only a loop with no branch is vectorised.
        left_leaf = uint8(~left)
        right_leaf = uint8(~right)
        left_at = uint64(left * _STRIDE)
        right_at = uint64(right * _STRIDE)
        if left < 0 and right < 0:
            for i in range(uint64(TILE)):
                work[out + i] = left_leaf if uint8(work[test + i] & mask) <= cut else right_leaf
        elif left < 0:
            for i in range(uint64(TILE)):
                other = work[right_at + i]
                work[out + i] = left_leaf if uint8(work[test + i] & mask) <= cut else other
        elif right < 0:
            for i in range(uint64(TILE)):
                other = work[left_at + i]
                work[out + i] = other if uint8(work[test + i] & mask) <= cut else right_leaf
        else:
            for i in range(uint64(TILE)):
                one = work[left_at + i]
                other = work[right_at + i]
                work[out + i] = one if uint8(work[test + i] & mask) <= cut else other


@njit(nogil=True, cache=True)
def _add_leaves(work: Any, size: int, tables: Any, totals: Any) -> None:
    """Add four trees' values in the library's order, so that the sum rounds as its does."""
    for i in range(size):
        total = totals[i] + tables[0, work[i]]
        total += tables[1, work[uint64(_STRIDE) + i]]
        total += tables[2, work[uint64(2 * _STRIDE) + i]]
        totals[i] = total + tables[3, work[uint64(3 * _STRIDE) + i]]
