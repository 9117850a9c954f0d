"""What all tree libraries share: value tables, split arrays and the run-time check."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from emcm_plugin._typing import Estimator, Floats, Positions, Table


class UnsupportedModel(ValueError):
    """A built-in extractor misreads this model."""


@dataclass(frozen=True)
class Tree:
    """Numeric splits as arrays over nodes, with the root first.

    A row goes left when `x <= threshold`. At a leaf, `left` is negative.
    """

    feature: Positions
    threshold: Floats
    left: Positions
    right: Positions
    nan_goes_left: NDArray[np.bool_]
    value: Floats  # what the library adds to its sum at a leaf
    phi: Floats  # the super feature at a leaf


@dataclass(frozen=True)
class CellHandling:
    """What a library does to a value before it compares it, in this order."""

    as_float32: bool = False
    zero_band: float = 0.0  # magnitudes up to this become zero
    missing: float | None = None  # this value becomes NaN
    takes_nan: bool = True


@dataclass(frozen=True)
class Forest:
    """A one-target model that predicts `(start + sum of leaf values) / divisor`."""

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
