"""Type aliases shared across the package."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

# Tables and estimators come from libraries that share no base class.
Table: TypeAlias = Any
Estimator: TypeAlias = Any
Matrix: TypeAlias = Any  # a float64 array or CSR matrix

Floats: TypeAlias = NDArray[np.floating[Any]]
Mask: TypeAlias = NDArray[np.bool_]
Positions: TypeAlias = NDArray[np.integer[Any]]
# -1 where the truth is at most the label, +1 where it is at least the label, or else 0.
Sides: TypeAlias = NDArray[np.int8]
Picks: TypeAlias = tuple[Positions, Floats]
Seed: TypeAlias = int | np.random.RandomState | np.random.Generator | None
FitParams: TypeAlias = Mapping[str, Any] | None
Extractor: TypeAlias = Callable[[Table], Any]
Placing: TypeAlias = Callable[[Table], Table] | None
# Called with each linear layer that runs, and a function that returns its input as an array.
LayerListener: TypeAlias = Callable[[Any, Callable[[], Any]], None]
Advance: TypeAlias = Callable[[int], object]  # moves a progress bar on by so many
