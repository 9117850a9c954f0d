"""Lay several forests out as the flat arrays that the compiled loops read.

The loops work on *lanes*, which hold one unsigned integer for each row of a tile.

- A number is replaced by its rank among all the thresholds on its column, which is exact. A lane
  holds a window of ranks, with NaN as the lowest or highest so that it goes the way that a split
  sends it.
- A level is replaced by one bit. A lane holds as many levels as it has bits, and NaN is one more.

A split is then a *test*, `lane & mask <= cut`, or for many levels a few. A row goes left if it
passes them all.

Trees of up to 256 leaves use lanes of bytes, and run every test on every row as vector operations.
Deeper ones use wider lanes, and each row walks down its own path.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from emcm_plugin._typing import Floats, Positions
from emcm_plugin.extractors.trees import CellHandling, Forest

QUARTET = (
    4  # shallow trees run this many at a time, and leave their leaf numbers in the first lanes
)
_MOST_LEAVES = 256
_FIRST_NODE_LANE = QUARTET + 2  # the two between hold a split's result after some of its tests


class Lanes(NamedTuple):
    """How to fill the lanes from a tile of rows."""

    cell_handling: tuple[bool, float, float]
    features: Positions  # column among those used, range in `cuts`, range in `lanes`, has levels
    cuts: Floats  # each feature's sorted thresholds, padded with inf to a power of two
    lanes: Positions  # lane, the lowest rank or level in its window, the value for NaN
    n_lanes: int


class Shallow(NamedTuple):
    """Tests as steps, `out = left if the test is passed else right`, from the leaves up.

    A side is a leaf's number, written as `~number`, or the lane that an earlier step wrote.
    """

    steps: Positions  # lane, mask, cut, left, right, out
    step_ends: Positions  # where each quartet's steps end
    owners: Positions  # each quartet's model
    values: Floats  # by quartet, tree and leaf
    squared_phi: Floats  # the same, for the first model only


class Deep(NamedTuple):
    """Tests that each name the next one. Numbers past the last test are leaves."""

    tests: Positions  # lane, mask, cut, the next if passed, the next if not
    roots: Positions  # each tree's first test
    owners: Positions  # each tree's model
    values: Floats  # by leaf
    squared_phi: Floats  # the same, for the first model only


class Layout(NamedTuple):
    """The columns that some forests read, and the arguments of the loop that runs them."""

    columns: Positions
    lanes: Lanes
    trees: Shallow | Deep


class _Tests(NamedTuple):
    """Some tests, and the node that each belongs to."""

    node: Positions
    lane: Positions
    mask: Positions
    cut: Positions


def lay_out(forests: Sequence[Forest], with_phi: bool) -> Layout:
    """Lay out forests that read their input in the same way. Only the first may have phi."""
    nodes = _Nodes(forests)
    is_deep = np.bincount(nodes.tree[nodes.leaves]).max() > _MOST_LEAVES
    first_lane = 0 if is_deep else _FIRST_NODE_LANE + 2 * len(nodes.by_depth)
    planner = _LanePlanner(forests[0].cell_handling, first_lane, n_bits=32 if is_deep else 8)
    columns, tests = planner.plan(nodes)
    dtype = np.float32 if forests[0].sums_in_float32 else np.float64
    arrange = _as_paths if is_deep else _as_steps
    trees = arrange(nodes, tests, with_phi)
    return Layout(columns, planner.lanes(), trees._replace(values=trees.values.astype(dtype)))


class _Nodes:
    """The nodes of all the trees, numbered together.

    Attributes
    ----------
    by_depth : list of array
        The splits at each depth. Pruned trees hold other nodes too, which no row reaches.
    tree, owner : array of int
        Each node's tree, and each tree's model.
    """

    def __init__(self, forests: Sequence[Forest]) -> None:
        trees = [tree for forest in forests for tree in forest.trees]

        def joined(name: str) -> Any:
            return np.concatenate([getattr(tree, name) for tree in trees])

        sizes = [len(tree.left) for tree in trees]
        self.roots = np.cumsum([0, *sizes[:-1]])
        self.tree = np.repeat(np.arange(len(trees)), sizes)
        self.owner = np.repeat(np.arange(len(forests)), [len(each.trees) for each in forests])
        self.feature = joined("feature")
        self.threshold = joined("threshold")
        self.nan_goes_left = joined("nan_goes_left")
        self.value = joined("value")
        self.phi = joined("phi")
        is_leaf = joined("left") < 0
        self.left = joined("left") + self.roots[self.tree]
        self.right = joined("right") + self.roots[self.tree]
        n_listed = [len(tree.level_nodes) for tree in trees]
        self.level_nodes = joined("level_nodes") + np.repeat(self.roots, n_listed)
        self.level_codes = joined("level_codes")

        self.by_depth = []
        is_reached = np.zeros(len(is_leaf), dtype=bool)
        frontier = self.roots
        while len(frontier):
            is_reached[frontier] = True
            splits = frontier[~is_leaf[frontier]]
            self.by_depth.append(splits)
            frontier = np.append(self.left[splits], self.right[splits])
        self.splits = np.flatnonzero(is_reached & ~is_leaf)
        self.leaves = np.flatnonzero(is_reached & is_leaf)


class _LanePlanner:
    """Gives each column its lanes, and each split its tests."""

    def __init__(self, handling: CellHandling, first_lane: int, n_bits: int) -> None:
        self.handling = handling
        self.first_lane = first_lane
        self.n_bits = n_bits
        self.highest = 2**n_bits - 1
        self.features: list[tuple[int, ...]] = []
        self.cuts: list[Floats] = [np.empty(0)]
        self.windows: list[tuple[int, int]] = []

    def plan(self, nodes: _Nodes) -> tuple[Positions, _Tests]:
        """Return the columns that are read, and all the tests in the order of their nodes."""
        splits = nodes.splits[np.argsort(nodes.feature[nodes.splits], kind="stable")]
        columns, firsts = np.unique(nodes.feature[splits], return_index=True)
        parts = [_Tests(*[np.arange(0)] * 4)]
        for place, users in enumerate(np.split(splits, firsts[1:])):
            is_on_levels = np.isnan(nodes.threshold[users])
            if not is_on_levels.all():
                parts.append(self._on_ranks(place, users[~is_on_levels], nodes))
            if is_on_levels.any():
                parts.append(self._on_levels(place, users[is_on_levels], nodes))
        tests = np.hstack(parts)
        return columns, _Tests(*tests[:, np.argsort(tests[0], kind="stable")])

    def lanes(self) -> Lanes:
        """Return how to fill the lanes that have been planned."""
        handling = self.handling
        missing = np.nan if handling.missing is None else handling.missing
        lanes = [(self.first_lane + at, *window) for at, window in enumerate(self.windows)]
        return Lanes(
            (handling.as_float32, handling.zero_band, missing),
            np.array(self.features, dtype=np.int64).reshape(-1, 6),
            np.concatenate(self.cuts),
            np.array(lanes, dtype=np.int64).reshape(-1, 3),
            self.first_lane + len(lanes),
        )

    def _on_ranks(self, place: int, splits: Positions, nodes: _Nodes) -> _Tests:
        cuts, ranks = np.unique(nodes.threshold[splits], return_inverse=True)
        # A lane serves one window of ranks, and one direction for NaN.
        window, cut = np.divmod(ranks, self.highest)
        kinds, kind = np.unique(2 * window + nodes.nan_goes_left[splits], return_inverse=True)
        windows = [(self.highest * (key // 2), 0 if key % 2 else self.highest) for key in kinds]
        first = self._add_feature(place, cuts, windows, has_levels=False)
        return _Tests(splits, first + kind, np.full(len(splits), self.highest), cut)

    def _on_levels(self, place: int, splits: Positions, nodes: _Nodes) -> _Tests:
        is_own = np.isin(nodes.level_nodes, splits, kind="table")
        codes, slots = np.unique(nodes.level_codes[is_own], return_inverse=True)
        # Each code lies between two cuts, so the one in slot j has the rank 2 j + 1.
        cuts = np.nextafter(np.add.outer(codes, [0.0, 1.0]).ravel(), -np.inf)
        if self.handling.rounds_towards_zero and 0 in codes:
            cuts[0] = -1
        nan_window, nan_bit = divmod(len(codes), self.n_bits)
        windows = [(self.n_bits * window, 0) for window in range(nan_window)]
        windows.append((self.n_bits * nan_window, 1 << nan_bit))
        first = self._add_feature(place, cuts, windows, has_levels=True)

        # NaN is listed too, where it goes right or where a split would else have no test.
        listers = nodes.level_nodes[is_own]
        with_nan = splits[~nodes.nan_goes_left[splits] | ~np.isin(splits, listers, kind="table")]
        window, bit = np.divmod(np.append(slots, np.full(len(with_nan), len(codes))), self.n_bits)
        bits = np.append(np.ones(len(slots), dtype=np.intp), ~nodes.nan_goes_left[with_nan]) << bit
        keys = np.append(listers, with_nan) * len(windows) + window
        keys, test = np.unique(keys, return_inverse=True)
        node, window = np.divmod(keys, len(windows))
        masks = np.bincount(test, bits).astype(np.intp)
        return _Tests(node, first + window, masks, np.zeros_like(masks))

    def _add_feature(
        self, place: int, cuts: Floats, windows: list[tuple[int, int]], has_levels: bool
    ) -> int:
        """Note how a column fills some new lanes, and return the first of them."""
        padded = np.full(1 << len(cuts).bit_length(), np.inf)
        padded[: len(cuts)] = cuts
        n_cuts = self.features[-1][2] if self.features else 0
        n_lanes = len(self.windows)
        cut_range = n_cuts, n_cuts + len(padded)
        self.features.append((place, *cut_range, n_lanes, n_lanes + len(windows), has_levels))
        self.cuts.append(padded)
        self.windows += windows
        return self.first_lane + n_lanes


def _as_steps(nodes: _Nodes, tests: _Tests, with_phi: bool) -> Shallow:
    """Order the tests of shallow trees so that each follows those below it."""
    # Each model starts a new quartet.
    n_trees = np.bincount(nodes.owner)
    n_quartets = -(-n_trees // QUARTET)
    padding = np.cumsum(QUARTET * n_quartets - n_trees)
    quartet, seat = np.divmod(
        np.arange(len(nodes.owner)) + np.append(0, padding)[nodes.owner], QUARTET
    )

    # Where each node's result is: a lane for a split, and its own number for a leaf. There are two
    # lanes for each depth, so that no step writes one that is still needed.
    result = np.zeros(len(nodes.tree), dtype=np.intp)
    result[nodes.roots] = seat
    for depth, splits in enumerate(nodes.by_depth):
        result[nodes.left[splits]] = _FIRST_NODE_LANE + 2 * depth
        result[nodes.right[splits]] = _FIRST_NODE_LANE + 2 * depth + 1
    leaf_tree = nodes.tree[nodes.leaves]
    number = np.arange(len(leaf_tree)) - leaf_tree.searchsorted(leaf_tree)
    result[nodes.leaves] = ~number

    # A node's steps are the last of its subtree's, which lie together.
    n_own = np.bincount(tests.node, minlength=len(result))
    n_below = n_own.copy()
    for splits in reversed(nodes.by_depth):
        n_below[splits] += n_below[nodes.left[splits]] + n_below[nodes.right[splits]]
    end = np.zeros_like(n_below)
    end[nodes.roots] = np.cumsum(n_below[nodes.roots])
    for splits in nodes.by_depth:
        end[nodes.right[splits]] = end[splits] - n_own[splits]
        end[nodes.left[splits]] = end[nodes.right[splits]] - n_below[nodes.right[splits]]

    # After its first test, a split's left side is its result so far.
    node = tests.node
    turn = np.arange(len(node)) - node.searchsorted(node)
    left = np.where(turn == 0, result[nodes.left[node]], QUARTET + (turn - 1) % 2)
    out = np.where(turn == n_own[node] - 1, result[node], QUARTET + turn % 2)
    steps = np.empty((len(node), 6), dtype=np.int64)
    wiring = [tests.lane, tests.mask, tests.cut, left, result[nodes.right[node]], out]
    steps[end[node] - n_own[node] + turn] = np.column_stack(wiring)
    step_ends = np.zeros(n_quartets.sum(), dtype=np.int64)
    np.maximum.at(step_ends, quartet, end[nodes.roots])

    def by_leaf(values: Floats) -> Floats:
        tables = np.zeros((len(step_ends), QUARTET, _MOST_LEAVES))
        # A tree with no split never writes its lane, so any number there must do.
        is_bare = n_own[nodes.roots] == 0
        tables[quartet[is_bare], seat[is_bare]] = values[nodes.roots[is_bare], None]
        tables[quartet[leaf_tree], seat[leaf_tree], number] = values[nodes.leaves]
        return tables

    owners = np.repeat(np.arange(len(n_trees)), n_quartets)
    squared_phi = by_leaf(nodes.phi**2)[: n_quartets[0] if with_phi else 0]
    return Shallow(steps, step_ends, owners, by_leaf(nodes.value), squared_phi)


def _as_paths(nodes: _Nodes, tests: _Tests, with_phi: bool) -> Deep:
    """Link the tests of deep trees."""
    node = tests.node
    entry = np.zeros(len(nodes.tree), dtype=np.intp)
    entry[nodes.splits] = node.searchsorted(nodes.splits)
    entry[nodes.leaves] = len(node) + np.arange(len(nodes.leaves))
    is_last = np.diff(node, append=-1) != 0
    if_passed = np.where(is_last, entry[nodes.left[node]], np.arange(len(node)) + 1)
    links = [tests.lane, tests.mask, tests.cut, if_passed, entry[nodes.right[node]]]
    has_phi = (nodes.owner[nodes.tree[nodes.leaves]] == 0) & with_phi
    return Deep(
        np.column_stack(links).astype(np.uint32),
        entry[nodes.roots],
        nodes.owner,
        nodes.value[nodes.leaves],
        nodes.phi[nodes.leaves[has_phi]] ** 2,
    )
