"""Numba loops, and the layout of the forests that they run.

The loops see only arrays, release the GIL and start no threads. Trees must not use `fastmath`,
which makes NaN undetectable and reorders sums. Indices are unsigned because Numba's handling of
negative ones stops loops from being vectorised.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import njit, uint8, uint64

from emcm_plugin._typing import Floats, Positions
from emcm_plugin.extractors.trees import Forest, Tree

TILE = 1024  # rows handled at once, so that the working set stays in cache; a round number
_ANY_ORDER = {"reassoc", "contract"}  # lets a dot product be vectorised, as BLAS does

MAX_LEAVES = 256
_WINDOW = 255
_QUARTET = 4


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


class ForestPlan(NamedTuple):
    """Several forests, laid out as the flat arrays that `forests` takes, in order.

    That loop works on *lanes*: one byte for each row of a tile. Each value is replaced by its rank
    among all thresholds on its feature, which is exact. A lane holds a window of 255 ranks, with
    NaN as 0 or 255 so that it goes the way that a split sends it. Each split is then one *step*,
    `out = left if lane <= cut else right`, where a side is a leaf's number or an earlier step's
    lane. Trees run four at a time, and leave their leaf numbers in lanes 0 to 3.
    """

    cell_handling: tuple[bool, float, float]
    features: Positions  # column, range in `cuts`, range in `lanes`
    cuts: Floats  # each feature's sorted thresholds, padded with inf to a power of two
    lanes: Positions  # lane, lowest rank in its window, byte for NaN
    steps: Positions  # lane, cut, left, right, out; a leaf is written as ~number
    step_ends: Positions  # where each quartet's steps end
    owners: Positions  # each quartet's model
    values: Floats  # by quartet, tree and leaf
    squared_phi: Floats  # the same, for the first model only
    n_lanes: int


def fits_in_bytes(forest: Forest) -> bool:
    """Tell whether a byte can number each tree's leaves. Deeper trees are quicker to walk."""
    return all(len(tree.left) < 2 * MAX_LEAVES for tree in forest.trees)


def plan_forests(forests: Sequence[Forest], with_phi: bool) -> ForestPlan:
    """Lay out forests that read their input in the same way."""
    counts = [math.ceil(len(forest.trees) / _QUARTET) for forest in forests]
    values = np.zeros((sum(counts), _QUARTET, MAX_LEAVES))
    squared_phi = np.zeros((counts[0] if with_phi else 0, _QUARTET, MAX_LEAVES))
    wiring: list[tuple[int, int, int]] = []
    splits = []
    step_ends = np.zeros(sum(counts), dtype=np.int64)
    for forest, first in zip(forests, np.cumsum([0, *counts]), strict=False):
        for index, tree in enumerate(forest.trees):
            quartet = first + index // _QUARTET
            lane = index % _QUARTET
            nodes, leaves = _wire(tree, lane, wiring)
            splits.append((tree.feature[nodes], tree.threshold[nodes], tree.nan_goes_left[nodes]))
            step_ends[quartet] = len(wiring)
            # A tree with no split never writes its lane, so any number there must do.
            numbers = slice(len(leaves) if nodes else None)
            values[quartet, lane, numbers] = tree.value[leaves]
            if quartet < len(squared_phi):
                squared_phi[quartet, lane, numbers] = tree.phi[leaves] ** 2
    steps = np.zeros((len(wiring), 5), dtype=np.int64)
    steps[:, 2:] = np.reshape(wiring, (-1, 3))
    first_lane = int(steps[:, 4].max(initial=_QUARTET)) + 1
    feature, threshold, nan_goes_left = map(np.concatenate, zip(*splits, strict=True))
    features, cuts, lanes = _plan_lanes(feature, threshold, nan_goes_left, first_lane, steps)
    handling = forests[0].cell_handling
    missing = np.nan if handling.missing is None else handling.missing
    return ForestPlan(
        (handling.as_float32, handling.zero_band, missing),
        features,
        cuts,
        lanes,
        steps,
        step_ends,
        np.repeat(np.arange(len(forests)), counts),
        values.astype(np.float32 if forests[0].sums_in_float32 else np.float64),
        squared_phi,
        first_lane + len(lanes),
    )


def _wire(
    tree: Tree, root_lane: int, wiring: list[tuple[int, int, int]]
) -> tuple[list[int], list[int]]:
    """Append each split's (left, right, out), children first. Return the splits and leaves."""
    lefts = tree.left.tolist()
    rights = tree.right.tolist()
    nodes: list[int] = []
    leaves: list[int] = []

    def visit(node: int, out: int, depth: int) -> int:
        if lefts[node] < 0:
            leaves.append(node)
            return -len(leaves)
        # Two lanes for each depth, so that no step writes a lane that is still needed.
        below = _QUARTET + 2 * depth
        left = visit(lefts[node], below, depth + 1)
        right = visit(rights[node], below + 1, depth + 1)
        wiring.append((left, right, out))
        nodes.append(node)
        return out

    visit(0, root_lane, 0)
    return nodes, leaves


def _plan_lanes(
    feature: Positions,
    threshold: Floats,
    nan_goes_left: Positions,
    first_lane: int,
    steps: Positions,
) -> tuple[Positions, Floats, Positions]:
    """Fill in each step's lane and cut, and return the plan's `features`, `cuts` and `lanes`."""
    features = []
    cuts = [np.empty(0)]
    n_cuts = 0
    lanes: list[tuple[int, int, int]] = []
    order = np.argsort(feature)
    columns, firsts = np.unique(feature[order], return_index=True)
    for column, users in zip(columns, np.split(order, firsts[1:]), strict=False):
        distinct, rank = np.unique(threshold[users], return_inverse=True)
        # A lane serves one window of ranks, and one direction for NaN.
        kinds, kind = np.unique(2 * (rank // _WINDOW) + nan_goes_left[users], return_inverse=True)
        next_lane = first_lane + len(lanes)
        steps[users, 0] = next_lane + kind
        steps[users, 1] = rank % _WINDOW
        padded = np.full(1 << len(distinct).bit_length(), np.inf)
        padded[: len(distinct)] = distinct
        features.append((column, n_cuts, n_cuts + len(padded), len(lanes), len(lanes) + len(kinds)))
        cuts.append(padded)
        n_cuts += len(padded)
        for lane, key in enumerate(kinds, start=next_lane):
            window, goes_left = divmod(key, 2)
            lanes.append((lane, _WINDOW * window, 0 if goes_left else 255))
    return (
        np.array(features, dtype=np.int64).reshape(-1, 5),
        np.concatenate(cuts),
        np.array(lanes, dtype=np.int64).reshape(-1, 3),
    )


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

    `ForestPlan` describes the arrays.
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
                one = work[left_at + i]
                other = work[right_at + i]
                work[out + i] = one if work[test + i] <= cut else other


@njit(nogil=True, cache=True)
def _add_leaves(work: Any, size: int, tables: Any, totals: Any) -> None:
    """Add four trees' values in the library's order, so that the sum rounds as its does."""
    for i in range(size):
        total = totals[i] + tables[0, work[i]]
        total += tables[1, work[uint64(TILE) + i]]
        total += tables[2, work[uint64(2 * TILE) + i]]
        totals[i] = total + tables[3, work[uint64(3 * TILE) + i]]
