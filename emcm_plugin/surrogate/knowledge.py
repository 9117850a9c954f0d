"""What the user knows of some columns before any label: a context, and descriptors."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from emcm_plugin._typing import Mask, Table
from emcm_plugin.surrogate.descriptors import Describer
from emcm_plugin.tables.containers import column_at
from emcm_plugin.tables.matching import holds_value
from emcm_plugin.tables.names import Names


@dataclass(frozen=True)
class Knowledge:
    """Both are by a column's position in the rows.

    Attributes
    ----------
    context : mapping
        The values at which results are wanted.
    describers : mapping
    """

    context: Mapping[int, Any] = field(default_factory=dict)
    describers: Mapping[int, Describer] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for at in self.context.keys() & self.describers.keys():
            raise ValueError(
                f"Column {self.describers[at].name!r} is in both context and descriptors. How "
                "alike contexts are is learnt from their results, so leave it out of descriptors."
            )

    def __bool__(self) -> bool:
        return bool(self.context or self.describers)

    @property
    def spellers(self) -> dict[int, Callable[[pd.Series], Any]]:
        """By position, the functions that give one spelling to values that have several."""
        describers = self.describers.items()
        return {at: describer.names for at, describer in describers if describer.has_spellings}

    def in_context(self, rows: Table) -> Mask:
        """Mark the rows that have all the context's values."""
        marks = np.ones(rows.shape[0], dtype=bool)
        for at, value in self.context.items():
            marks &= holds_value(column_at(rows, at), value)
        return marks


def read_context(context: Any, find: Callable[[Any, str], Any]) -> dict[Any, Any]:
    """Return the value of each column that is named, by what `find` makes of its name."""
    if context is None:
        return {}
    if not isinstance(context, Mapping | pd.Series):
        raise TypeError(
            "context must be a dict from a column to the value at which results are wanted, as in "
            f'{{"substrate": "new"}}, got {context!r}.'
        )
    for name, value in context.items():
        if pd.api.types.is_list_like(value) or pd.isna(value):
            raise ValueError(f"context[{name!r}] must be one value, got {value!r}.")
    return {find(name, "context"): value for name, value in context.items()}


def column_finder(rows: Table) -> Callable[[Any, str], int]:
    """Return what finds a column of these rows by its name or, if they have none, its position."""
    names: Sequence[Any] = list(getattr(rows, "columns", [getattr(rows, "name", None)]))
    width = rows.shape[1] if len(rows.shape) > 1 else 1

    def place_of(name: Any, argument: str) -> int:
        if len(found := Names(names).places(name)) == 1:
            return found[0]
        if (
            isinstance(name, Integral)
            and not hasattr(rows, "columns")
            and -width <= int(name) < width
        ):
            return int(name) % width
        known = (
            f"are {names[:30]}"
            if hasattr(rows, "columns")
            else f"go by position, up to {width - 1}"
        )
        raise ValueError(f"{argument} names {name!r}, which is not a column. The columns {known}.")

    return place_of
