"""Write columns onto the user's kind of frame, and know them when they come back."""

import sys
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from emcm_plugin.aliases import Floats, Positions, Table
from emcm_plugin.sheet.columns import Columns
from emcm_plugin.tables.containers import is_polars

FOR_EACH_TARGET = ("predicted", "low", "high")
FOR_EACH_ROW = ("gain_share", "nearest_measured")


def prediction_columns(targets: Sequence[Any]) -> list[str]:
    """Return the names of each target's prediction and interval."""
    suffixes = [""] if len(targets) == 1 else [f"_{str(name).strip()}" for name in targets]
    return [f"{name}{suffix}" for suffix in suffixes for name in FOR_EACH_TARGET]


def earlier_order_columns(columns: Columns, added: Sequence[str], named: list[Any]) -> list[str]:
    """Return the columns that earlier orders left, for any targets.

    Refuse to write the `added` columns over the user's own, which include all that are `named`.
    """
    names = [name for name in columns.cells if isinstance(name, str)]
    found = [name for name in names if name in FOR_EACH_ROW]
    if len(found) == len(FOR_EACH_ROW):
        found += [name for name in names if name in added and name != "chance"]
    for suffix in (name.removeprefix("predicted") for name in names if name[:9] == "predicted"):
        three = [f"{name}{suffix}" for name in FOR_EACH_TARGET]
        found += three if all(name in columns.cells for name in three) else []
    # The user's own column of that name would also be filled in rows that were never ordered.
    if found and "chance" in names:
        if np.isin(columns.filled(["chance"]), columns.filled(found)).all():
            found.append("chance")
    for name in added:
        if name in columns.cells and (name not in found or name in named):
            raise ValueError(f"The order adds a column {name!r}, which the table has. Rename it.")
    return [name for name in dict.fromkeys(found) if name not in named]


def with_new_rows(table: Table, rows: pd.DataFrame) -> tuple[Table, Positions]:
    """Append those of `rows` whose index lies beyond the table. Return it, and their positions."""
    positions = rows.index.to_numpy(copy=True)
    new = rows[is_new := positions >= len(table)]
    if not len(new):
        return table, positions
    positions[is_new] = len(table) + np.arange(len(new))
    if is_polars(table):
        polars = sys.modules["polars"]
        cells = polars.DataFrame({name: column.tolist() for name, column in new.items()})
        return polars.concat([table, cells], how="diagonal_relaxed"), positions
    numbers = pd.to_numeric(pd.Series(table.index.to_flat_index(), dtype=object), errors="coerce")
    start = len(table) if numbers.isna().all() else int(numbers.max()) + 1
    new = new.set_axis(pd.RangeIndex(start, start + len(new), name=table.index.name))
    # A column of blanks has no say in the dtypes.
    parts = [table.dropna(axis=1, how="all"), new] if len(table) else [new]
    return pd.concat(parts).reindex(columns=table.columns), positions


def with_columns(
    table: Table,
    rows: Positions,
    numbers: Mapping[str, Floats],
    pointers: Mapping[str, Positions | None] | None = None,
    marks: Mapping[Any, str] | None = None,
) -> Table:
    """Return some of a frame's rows, with their index and columns, and these columns besides.

    `pointers` hold positions in `table`, or None for blanks. In pandas they become index labels.
    `marks` are words that fill a column.
    """
    blank, pointers = [None] * len(rows), pointers or {}
    if not is_polars(table):
        labels = {
            name: blank if at is None else table.index[at].to_flat_index().array
            for name, at in pointers.items()
        }
        found = table.iloc[rows].copy()
        with warnings.catch_warnings(action="ignore", category=pd.errors.PerformanceWarning):
            for name, cells in {**(marks or {}), **numbers, **labels}.items():
                found[name] = cells
        return found.copy()  # in one block again
    polars = sys.modules["polars"]
    return table[rows].with_columns(
        *(polars.lit(word).alias(name) for name, word in (marks or {}).items()),
        *(polars.Series(name, values, nan_to_null=True) for name, values in numbers.items()),
        *(
            polars.Series(n, blank if at is None else at, polars.Int64)
            for n, at in pointers.items()
        ),
    )
