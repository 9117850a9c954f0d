"""Write columns onto the user's kind of frame, and know them when they come back."""

import sys
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from emcm_plugin._typing import Floats, Positions, Table
from emcm_plugin.campaign.sheet.columns import Columns
from emcm_plugin.tables.containers import is_polars

FOR_EACH_TARGET = ("predicted", "low", "high")
FOR_EACH_ROW = ("gain_share", "nearest_measured")


def prediction_columns(targets: Sequence[Any], has_goal: bool) -> list[str]:
    """Return the names of each target's prediction and interval, and then of any chance."""
    suffixes = [""] if len(targets) == 1 else [f"_{str(name).strip()}" for name in targets]
    names = [f"{name}{suffix}" for suffix in suffixes for name in FOR_EACH_TARGET]
    return [*names, "chance"] if has_goal else names


def earlier_order_columns(columns: Columns, added: Sequence[str], named: list[Any]) -> list[Any]:
    """Return the columns that earlier orders left, for any targets.

    Refuse to write the `added` columns over the user's own, which include all that are `named`.
    """
    headed = {heading: name for name in columns.cells if (heading := _heading(name))}
    found = [heading for heading in headed if heading in FOR_EACH_ROW]
    if len(found) == len(FOR_EACH_ROW):
        found += [heading for heading in headed if heading in added and heading != "chance"]
    for suffix in (h.removeprefix("predicted") for h in headed if h.startswith("predicted")):
        three = [f"{name}{suffix}" for name in FOR_EACH_TARGET]
        found += three if all(heading in headed for heading in three) else []
    # The user's own column of that name would also be filled in rows that were never ordered.
    if found and "chance" in headed:
        ordered = columns.filled(headed[heading] for heading in found)
        if np.isin(columns.filled([headed["chance"]]), ordered).all():
            found.append("chance")
    for heading in added:
        if heading in headed and (heading not in found or headed[heading] in named):
            raise ValueError(
                f"The order adds a column {heading!r}, which the table has. Rename it."
            )
    return [headed[heading] for heading in dict.fromkeys(found) if headed[heading] not in named]


def _heading(name: Any) -> str:
    """Return a column's text. Under several header rows, ours have only the first filled in."""
    if isinstance(name, tuple) and all(not p or str(p).startswith("Unnamed: ") for p in name[1:]):
        name = name[0]
    return name if isinstance(name, str) else ""


def _full_name(name: Any, columns: pd.Index) -> Any:
    """Return the name of one of our columns, with a part for each header row."""
    if columns.nlevels == 1 or isinstance(name, tuple):
        return name
    blanks = ("",) * (columns.nlevels - 1)
    return next((own for own in columns if _heading(own) == name), (name, *blanks))


def with_new_rows(table: Table, rows: pd.DataFrame) -> tuple[Table, Positions]:
    """Append those of `rows` whose index lies beyond the table. Return it, and their positions."""
    positions = rows.index.to_numpy(copy=True)
    is_new = positions >= len(table)
    new = rows[is_new]
    if not len(new):
        return table, positions
    positions[is_new] = len(table) + np.arange(len(new))
    if is_polars(table):
        polars = sys.modules["polars"]
        cells = {name: column.tolist() for name, column in new.items()}
        parts = [table, polars.DataFrame(cells, strict=False)]
        return polars.concat(parts, how="diagonal_relaxed"), positions

    numbers = pd.to_numeric(pd.Series(table.index.to_flat_index(), dtype=object), errors="coerce")
    start = len(table) if numbers.isna().all() else int(numbers.max()) + 1
    new = new.set_axis(pd.RangeIndex(start, start + len(new), name=table.index.name))
    if not len(table):
        return new.reindex(columns=table.columns), positions
    # A column of blanks has no say in the dtypes.
    listed = table.dropna(axis=1, how="all")
    # The new rows' blanks would turn whole numbers into floats, and so round a barcode.
    whole = [name for name in listed if listed[name].dtype.kind in "iu" and name not in new]
    listed = listed.astype({name: listed[name].convert_dtypes().dtype for name in whole})
    return pd.concat([listed, new]).reindex(columns=table.columns), positions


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
    blank = [None] * len(rows)
    pointers = pointers or {}
    if not is_polars(table):
        labels = {
            name: blank if at is None else table.index[at].to_flat_index().array
            for name, at in pointers.items()
        }
        found = table.iloc[rows].copy()
        with warnings.catch_warnings(action="ignore", category=pd.errors.PerformanceWarning):
            for name, cells in {**(marks or {}), **numbers, **labels}.items():
                found[_full_name(name, table.columns)] = cells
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
