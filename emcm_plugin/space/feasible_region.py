"""A space's axes, mixtures and rule together, working on arrays of cells."""

import copy
import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from emcm_plugin._typing import Floats, Mask
from emcm_plugin.space.axis import Axis, Categories, Levels
from emcm_plugin.space.distribution_axis import Distributed
from emcm_plugin.space.mixture import Mixture
from emcm_plugin.tables.matching import are_same

_WHERE = (
    "where takes a DataFrame of many rows and returns True or False for each, as in "
    "where=lambda rows: (rows['a'] < 5) & (rows['b'] > rows['a']). Use &, | and ~ in place of "
    "and, or and not."
)


@dataclass(frozen=True)
class Region:
    """What a SearchSpace describes. Cells are floats, with a column for each axis."""

    axes: Mapping[Hashable, Axis]
    mixtures: list[Mixture] = field(default_factory=list)
    where: Callable[[pd.DataFrame], Any] | None = None

    @property
    def size(self) -> float:
        """The number of rows before `where` is asked. It may be infinite."""
        sizes = [factor.size for _, factor in self.factors()]
        return math.inf if math.inf in sizes else math.prod(sizes)

    def factors(self) -> Iterator[tuple[Any, Axis | Mixture]]:
        """Yield what varies on its own: each mixture and other axis, after its place or places."""
        places = {name: place for place, name in enumerate(self.axes)}
        for mixture in self.mixtures:
            yield [places.pop(name) for name in mixture.parts], mixture
        for name, place in places.items():
            yield place, self.axes[name]

    def quantile(self, shares: Floats) -> Floats:
        """Map points of the unit cube onto rows."""
        cells = np.empty(shares.shape, order="F")
        for places, factor in self.factors():
            cells[:, places] = factor.quantile(shares[:, places])
        return cells

    def at(self, index: Any) -> Floats:
        """Return a finite region's rows by their number."""
        cells = np.empty((len(index), len(self.axes)), order="F")
        for places, factor in reversed(list(self.factors())):
            index, own = np.divmod(index, int(factor.size))
            cells[:, places] = factor.at(own)
        return cells

    def allows(self, cells: Floats) -> NDArray[np.bool_]:
        """Tell which rows are complete, can be drawn, and pass `where`."""
        allowed = np.asarray(~np.isnan(cells).any(axis=1))
        for column, axis in zip(cells.T, self.axes.values(), strict=True):
            allowed &= axis.can_be(column)
        if self.where is not None and allowed.any():
            allowed[allowed] = _ask(self.where, self.write(cells[allowed]))
        return allowed

    def read(self, rows: pd.DataFrame) -> Floats:
        """Return the user's rows as cells, leaving out columns that are not the space's."""
        self.check_columns(rows.columns)
        return np.array([axis.read(rows[name]) for name, axis in self.axes.items()]).T

    def write(self, cells: Floats) -> pd.DataFrame:
        """Return cells as rows for the user."""
        columns = zip(self.axes.items(), cells.T, strict=True)
        return pd.DataFrame({name: axis.write(own) for (name, axis), own in columns}, copy=False)

    def check_columns(self, names: Any) -> None:
        """Refuse a table that lacks a column of the space."""
        missing = [name for name in self.axes if name not in names]
        if missing:
            raise ValueError(
                f"The space has the columns {missing}, which the rows lack. They have "
                f"{list(names)}. Use the same names in both."
            )

    def matched(self, rows: pd.DataFrame) -> Floats:
        """Return the settings that the rows' cells stand for, with NaN for any off its axis."""
        columns = zip(self.axes.values(), self.read(rows).T, strict=True)
        return np.column_stack([axis.matched(column) for axis, column in columns])

    def renamed(self, names: Mapping[Any, Any]) -> "Region":
        """Return the region under a sheet's headings. Its rule still gets the space's own."""
        if all(name == new for name, new in names.items()):
            return self
        mixtures = [copy.copy(mixture) for mixture in self.mixtures]
        for mixture in mixtures:
            mixture.parts = {names[name]: part for name, part in mixture.parts.items()}
        where = self.where and partial(_under_names, self.where, list(self.axes))
        return Region({names[name]: axis for name, axis in self.axes.items()}, mixtures, where)

    def with_axes(self, more: Mapping[Any, Axis]) -> "Region":
        """Return the region with further columns, which its rule does not see."""
        where = self.where and partial(_under_names, self.where, list(self.axes))
        return Region({**self.axes, **more}, self.mixtures, where)

    def holding(self, fixed: Mapping[Any, Any] | None) -> "Region":
        """Return the region with some columns held. Raises ImpossibleMixture if they leave none."""
        if not fixed:
            return self
        axes: dict[Hashable, Any] = dict(self.axes)
        for name, value in fixed.items():
            if name not in axes:
                raise ValueError(f"{name!r} is not one of the space's columns, {list(axes)}.")
            cell = axes[name].matched(axes[name].read(pd.Series([value])))
            if np.isnan(cell[0]):
                raise ValueError(f"{value!r} is not one of the values of {name!r} in the space.")
            kind = Categories if isinstance(axes[name], Categories) else Levels
            axes[name] = kind(list(axes[name].write(cell)))
        mixtures = [
            Mixture({name: axes[name] for name in mixture.parts}, mixture.total, mixture.max_parts)
            if fixed.keys() & mixture.parts.keys()
            else mixture
            for mixture in self.mixtures
        ]
        return Region(axes, mixtures, self.where)


def _under_names(where: Callable[[pd.DataFrame], Any], names: list[Any], rows: pd.DataFrame) -> Any:
    return where(rows.iloc[:, : len(names)].set_axis(names, axis=1))


def _ask(where: Callable[[pd.DataFrame], Any], rows: pd.DataFrame) -> NDArray[np.bool_]:
    index = rows.index
    names = list(rows.columns)
    try:
        answer = where(rows)
    except Exception as error:
        raise ValueError(
            f"where raised {error!r} on rows with the columns {names}. {_WHERE}"
        ) from error
    if isinstance(answer, pd.Series) and answer.index.sort_values().equals(index):
        answer = answer.sort_index().infer_objects()  # it may have sorted or grouped the rows
    flags = np.asarray(answer)
    if flags.shape != (len(index),) or flags.dtype != bool:
        raise ValueError(
            f"where returned {flags.dtype} of shape {flags.shape} for {len(index)} rows. {_WHERE}"
        )
    return flags


def contains(region: Region, rows: pd.DataFrame) -> Mask:
    """Mark the rows that the space allows, to within a rig's or a saved sheet's errors."""
    cells = region.matched(rows)
    for places, factor in region.factors():
        if isinstance(factor, Mixture):
            cells[~factor.holds(cells[:, places])] = np.nan
    return region.allows(cells)


def on_settings(region: Region, rows: pd.DataFrame) -> pd.DataFrame:
    """Return the rows, with the numbers of those in the space moved onto their settings."""
    is_inside = contains(region, rows)
    cells = region.read(rows)
    settings = region.matched(rows)
    moves = is_inside[:, None] & ~are_same(cells, settings)
    rows = rows.copy(deep=False)
    for position, name in enumerate(region.axes):
        if moves[:, position].any():
            rows[name] = np.where(moves[:, position], settings[:, position], cells[:, position])
    return rows


def has_distributions(region: Region) -> bool:
    """Tell whether `coordinates` changes any column."""
    return any(isinstance(axis, Distributed) for axis in region.axes.values())


def coordinates(region: Region, rows: pd.DataFrame) -> pd.DataFrame:
    """Return `rows` with each distribution's column by its quantiles, and the rest unchanged.

    Values outside a distribution's support go on beyond its ends, so that they still teach.
    """
    placed = rows.copy()
    for name, axis in region.axes.items():
        if isinstance(axis, Distributed) and name in rows:
            placed[name] = axis.coordinates(axis.read(rows[name]))
    return placed
