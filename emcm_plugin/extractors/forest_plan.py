"""Lay out several forests as the flat arrays that the loop runs.

The loop works on *lanes*: one byte for each row of a tile. Each value is replaced by its rank
among all thresholds on its feature, which is exact. A lane holds a window of 255 ranks, with NaN
as 0 or 255 so that it goes the way that a split sends it. Each split is then one *step*,
`out = left if lane <= cut else right`, where a side is a leaf's number or an earlier step's lane.
Trees run four at a time, and leave their leaf numbers in lanes 0 to 3.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from emcm_plugin._typing import Floats, Positions
from emcm_plugin.extractors.trees import Forest, Tree

MAX_LEAVES = 256
_WINDOW = 255
_QUARTET = 4


class ForestPlan(NamedTuple):
    """The loop's arguments, in order."""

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
