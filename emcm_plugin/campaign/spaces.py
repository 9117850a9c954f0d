"""Lay a space over a sheet: match its columns, and hold it to any context."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from emcm_plugin._typing import Table
from emcm_plugin.campaign.sheet.columns import Columns
from emcm_plugin.models.model import Model
from emcm_plugin.space.arguments import read_axes
from emcm_plugin.space.feasible_region import Region
from emcm_plugin.space.search_space import SearchSpace, region_of
from emcm_plugin.tables.containers import is_frame, is_polars
from emcm_plugin.tables.names import Names


class SheetSpace(NamedTuple):
    """A space under a sheet's headings, with any of the context's columns that it lacks.

    Attributes
    ----------
    whole, region : Region
        All of it, and its part in the context.
    own_names : list
        What the space calls each of the region's columns.
    """

    whole: Region
    region: Region
    own_names: list[Any]


def table_or_blank(table: Table, space: Any, target: Any, status: Any, context: Any) -> Table:
    """Return the table or, if it has no rows, one that has every column that is named."""
    if not isinstance(space, SearchSpace):
        raise TypeError(
            f"space must be a SearchSpace, got {type(space).__name__}. Describe ranges as in "
            "SearchSpace({'celsius': (60, 180), 'solvent': ['water', 'DMSO']})."
        )
    is_blank = table is None or (is_frame(table) and not len(table))
    if not is_blank:
        return table
    names = [] if table is None else list(table.columns)
    in_context = list(context) if isinstance(context, dict) else []
    targets = target if isinstance(target, list | tuple) else [target]
    for name in [*space.columns, *in_context, *targets, status]:
        if name is not None and not Names(names).places(name):
            names.append(name)
    if is_polars(table):
        return type(table)({name: [] for name in names})
    return pd.DataFrame({name: np.empty(0) for name in names})


def lay_over(space: SearchSpace, columns: Columns, context: dict[Any, Any]) -> SheetSpace:
    """Match a space to a sheet, whose `context` is by its own headings."""
    headings = columns.find(space.columns, "space")
    whole = region_of(space).renamed(dict(zip(space.columns, headings, strict=True)))
    held = {name: value for name, value in context.items() if name in headings}
    if more := {name: [value] for name, value in context.items() if name not in held}:
        whole = whole.with_axes(read_axes(more, None))
    try:
        return SheetSpace(whole, whole.holding(held), [*space.columns, *more])
    except ValueError as error:
        raise ValueError(f"context asks for what the space cannot make. {error}") from error


def fixed_columns(region: Region, columns: Columns) -> dict[Any, Any]:
    """Return the columns that the space fixes and the sheet varies, which are a context too."""
    rows = columns.filled(region.axes)
    context = {}
    for name, axis in region.axes.items():
        if axis.size > 1 or columns.cells[name][rows].hasnans:
            continue
        cells = columns.features([name], rows, unread=[name])[name]
        if np.isnan(axis.matched(axis.read(cells))).any():
            context[name] = axis.write(axis.at(np.arange(1))).tolist()[0]
    return context


def space_features(
    model: Model,
    headings: list[Any],
    features: list[Any],
    context: dict[Any, Any],
    others: dict[str, list[Any]],
) -> list[Any]:
    """Return the model's columns in order. The `others` arguments may name only the space's."""
    if differ := (set(features or headings) ^ set(headings)) - set(context):
        raise ValueError(
            f"features and the space differ in {sorted(differ, key=str)}. The space's columns are "
            "the model's inputs: add that column to it, or leave out features."
        )
    for argument, names in others.items():
        if not set(names) <= set(headings):
            other = ", or give a function of rows" if argument == "cost" else ""
            raise ValueError(
                f"{argument} names {names}, but new rows have only the space's columns, "
                f"{headings}. Name one of those{other}."
            )
    fitted = list(map(Names(headings).find, model.names or []))
    is_alike = None not in fitted and set(headings) - set(fitted) <= set(context)
    return features or (fitted if fitted and is_alike else headings)
