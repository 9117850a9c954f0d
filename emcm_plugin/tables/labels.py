"""The form in which the user holds the labels, and curves that put them on another scale."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from emcm_plugin._typing import Floats, Table


@dataclass(frozen=True)
class LabelForm:
    """The container, shape and precision of some labels. The default is a flat float64 array.

    Attributes
    ----------
    names : pandas.Index, or a Series' name in a tuple, or None
        Set if the labels are a frame or a Series.
    """

    is_column: bool = False
    dtype: Any = np.float64
    names: pd.Index | tuple[Any] | None = None

    @classmethod
    def of(cls, y: Any) -> "LabelForm":
        """Return the form of a user's labels."""
        if y is None:
            return cls()
        values = np.asarray(y)
        # Made-up labels need not be whole numbers, even if the user's are.
        dtype = values.dtype if values.dtype.kind == "f" else np.float64
        names = None
        if isinstance(y, pd.DataFrame):
            names = y.columns
        elif isinstance(y, pd.Series):
            names = (y.name,)
        return cls(values.shape[1:] == (1,), dtype, names)

    def __call__(self, labels: Floats, X: Table) -> Any:
        """Return the labels of the rows `X` in this form."""
        labels = labels.astype(self.dtype)
        if self.is_column:
            labels = labels.reshape(-1, 1)
        index = X.index if isinstance(X, pd.DataFrame | pd.Series) else None
        if isinstance(self.names, pd.Index):
            return pd.DataFrame(labels, index, self.names)
        return labels if self.names is None else pd.Series(labels, index, name=self.names[0])


@dataclass(frozen=True)
class Curve:
    """An increasing map, which is straight between its knots and beyond them.

    Attributes
    ----------
    name : str
        What it is, for the log.
    """

    labels: Floats
    values: Floats
    name: str

    def __call__(self, labels: Floats) -> Floats:
        return _along(labels, self.labels, self.values)

    def inverse(self, values: Floats) -> Floats:
        """Undo it."""
        return _along(values, self.values, self.labels)

    def slope(self, labels: Floats) -> Floats:
        """Return its derivative. At a knot, that is the geometric mean of the two."""
        slopes = np.diff(self.values) / np.diff(self.labels)
        left, right = (self.labels[1:-1].searchsorted(labels, side) for side in ("left", "right"))
        return np.asarray(np.sqrt(slopes[left]) * np.sqrt(slopes[right]))


def _along(x: Floats, knots: Floats, values: Floats) -> Floats:
    first, last = ((values[at + 1] - values[at]) / (knots[at + 1] - knots[at]) for at in (0, -2))
    beyond = first * np.minimum(x - knots[0], 0) + last * np.maximum(x - knots[-1], 0)
    return np.asarray(np.interp(x, knots, values) + beyond)
