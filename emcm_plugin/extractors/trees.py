"""What all tree libraries share: value tables, split arrays and the run-time check."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from emcm_plugin._typing import Estimator, Floats, Positions, Table


class UnsupportedModel(ValueError):
    """A built-in extractor misreads this model."""


@dataclass(frozen=True)
class Tree:
    """Splits as arrays over nodes, with the root first. At a leaf, `left` is negative.

    A row goes left when `x <= threshold`. At a split on levels the threshold is NaN, and a row
    goes left unless its level's code is listed for that node.
    """

    feature: Positions
    threshold: Floats
    left: Positions
    right: Positions
    nan_goes_left: NDArray[np.bool_]
    value: Floats  # what the library adds to its sum at a leaf
    phi: Floats  # the super feature at a leaf
    # Pairs of a node and a code that it sends right.
    level_nodes: Positions = field(default_factory=partial(np.arange, 0))
    level_codes: Positions = field(default_factory=partial(np.arange, 0))

    def with_level_splits(
        self, splits: Positions, nodes: Positions, codes: Positions, go_left: bool
    ) -> "Tree":
        """Return the tree with some `splits` on levels, whose listed codes may `go_left`."""
        is_on_levels = np.zeros(len(self.left), dtype=bool)
        is_on_levels[splits] = True
        is_swapped = is_on_levels & go_left
        return replace(
            self,
            threshold=np.where(is_on_levels, np.nan, self.threshold),
            left=np.where(is_swapped, self.right, self.left),
            right=np.where(is_swapped, self.left, self.right),
            nan_goes_left=self.nan_goes_left ^ is_swapped,
            level_nodes=nodes,
            level_codes=codes,
        )


@dataclass(frozen=True)
class CellHandling:
    """What a library does to a value before it compares it, in this order."""

    as_float32: bool = False
    zero_band: float = 0.0  # magnitudes up to this become zero
    missing: float | None = None  # this value becomes NaN
    takes_nan: bool = True
    absent: float = 0.0  # what a sparse matrix's absent entry stands for
    rounds_towards_zero: bool = False  # so that -0.5 is a level's code, 0


@dataclass(frozen=True)
class Forest:
    """A one-target model whose raw prediction is `(start + sum of leaf values) / divisor`."""

    trees: Sequence[Tree]
    cell_handling: CellHandling
    start: float = 0.0
    divisor: float = 1.0
    sums_in_float32: bool = False


class TreeFeatures(ABC):
    """Each tree's contribution to the raw prediction, with the intercept left out.

    Attributes
    ----------
    targets : array of int
        The target that each super feature contributes to.
    """

    rounding = 1e-9  # allowed in a float64 sum; a round number, far above the 1e-14 that occurs

    def __init__(
        self, estimator: Estimator, tables: Sequence[Floats], targets: Sequence[int] | None = None
    ) -> None:
        """Take, for each tree, its contributions by leaf index: flat, or a column per target."""
        self.estimator = estimator
        self.values = np.concatenate(tables).reshape(sum(map(len, tables)), -1)
        self.starts = np.cumsum([0, *map(len, tables[:-1])])
        if targets is None:  # every tree has a feature for each target
            targets = list(range(self.values.shape[1])) * len(tables)
        self.targets = np.array(targets)

    @abstractmethod
    def leaves(self, X: Table) -> NDArray[np.number]:
        """Return the library's leaf index for each row and tree."""

    @abstractmethod
    def raw(self, X: Table) -> Floats:
        """Return the library's prediction before any link function."""

    @abstractmethod
    def intercept(self, X: Table) -> Floats | float:
        """Return what the raw prediction holds besides the super features."""

    def forest(self) -> Forest | None:
        """Return the splits, or None if `Forest` cannot describe this model exactly."""
        return None

    def levels(self, X: Table) -> dict[int, pd.Index]:
        """Return the level of each code, for the columns of rows like `X` that the library codes.

        Any other value of such a column is missing.
        """
        return {}

    def __call__(self, X: Table) -> Floats:
        """Return the super features of Equation 15: the value of each row's leaf in each tree."""
        n_rows = X.shape[0]
        nodes = self.leaves(X).reshape(n_rows, -1).astype(np.intp, order="C") + self.starts
        return self.values.take(nodes, axis=0).reshape(n_rows, -1)

    def verify(self, X: Table, phi: Floats, predictions: Floats | None = None) -> None:
        """Refuse super features `phi` of `X` that do not add up to the raw prediction.

        If they add up to the model's `predictions`, as without a link, the library is not asked.
        """
        contributes = self.targets[:, None] == np.arange(self.targets.max() + 1)  # by target
        sums = phi @ contributes.astype(np.float64) + self.intercept(X)
        size = np.abs(sums).max() + np.abs(phi).sum(axis=1).max()
        tolerance = self.rounding * np.sqrt(phi.shape[1] + 16) * size
        if predictions is not None and np.abs(sums - predictions).max() <= tolerance:
            return
        raw = np.asarray(self.raw(X), dtype=np.float64).reshape(len(phi), -1)
        error = np.abs(sums - raw).max()
        if not error <= tolerance:
            raise UnsupportedModel(
                f"The super features of {type(self.estimator).__name__} do not add up to its raw "
                f"prediction (off by {error:.3g}), so this library version or setting is not "
                "supported. Register an extractor of your own, or use qbc_sampling."
            )


def category_columns(X: Table) -> list[int]:
    """Return the positions of a pandas frame's category columns. Other tables have none."""
    dtypes = X.dtypes if isinstance(X, pd.DataFrame) else []
    return [at for at, dtype in enumerate(dtypes) if isinstance(dtype, pd.CategoricalDtype)]


def set_bits(words: NDArray[np.uint32]) -> Positions:
    """Return the positions of the bits that are set, counting from each word's lowest."""
    return np.flatnonzero(np.unpackbits(words.astype("<u4").view(np.uint8), bitorder="little"))
