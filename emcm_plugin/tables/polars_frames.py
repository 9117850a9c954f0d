"""Give Polars frames the same dtypes, matching categories by value."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from emcm_plugin._typing import Table


def to_polars(frame: pd.DataFrame) -> Table:
    """Return a pandas frame as a Polars one. Polars' own conversion needs PyArrow."""
    polars = sys.modules["polars"]
    columns = []
    for label, column in frame.items():
        if isinstance(column.dtype, np.dtype) and column.dtype != object:
            values = column.to_numpy()
            if column.dtype.kind in "mM" and np.datetime_data(values.dtype)[0] == "s":
                values = column.dt.as_unit("ms").to_numpy()  # Polars has no seconds
        else:
            values = column.astype(object).where(column.notna(), None).tolist()
        dtype = polars.Categorical if column.dtype == "category" else None
        columns.append(polars.Series(label, values, dtype=dtype, nan_to_null=True))
    return polars.DataFrame(columns)


def like_polars(X: Table, template: Table, name: str) -> Table:
    """Give `X`, which has the columns of `template`, its dtypes as far as no value is lost."""
    polars = sys.modules["polars"]
    changed = []
    for column, wanted in zip(X, template.dtypes, strict=True):
        if column.dtype != wanted:
            try:
                changed.append(_like_column(column, wanted))
            except (TypeError, polars.exceptions.PolarsError) as error:
                raise ValueError(
                    f"Column {column.name!r} of {name} has dtype {column.dtype}, which does not "
                    f"match the training rows' {wanted} ({error}). Convert it to that dtype."
                ) from error
    return X.with_columns(changed) if changed else X


def stack_polars(frames: Sequence[Table]) -> Table:
    """Stack frames that `like_polars` made alike. Their Enums may still end in new levels."""
    polars = sys.modules["polars"]
    for label, dtype in frames[0].schema.items():
        if isinstance(dtype, polars.Enum):
            levels = [level for frame in frames for level in frame.schema[label].categories]
            shared = _enum(levels)
            texts = [frame[label].cast(polars.String) for frame in frames]
            frames = [
                frame.with_columns(text.cast(shared))
                for frame, text in zip(frames, texts, strict=True)
            ]
    return polars.concat(frames, how="vertical_relaxed")


def _like_column(column: Any, wanted: Any) -> Any:
    polars = sys.modules["polars"]
    textual = polars.String | polars.Categorical | polars.Enum
    is_text = isinstance(column.dtype, textual)
    if isinstance(wanted, textual):
        if not is_text and column.null_count() < len(column):
            raise TypeError("one holds text and the other does not")
        column = column.cast(polars.String)
        if isinstance(wanted, polars.Enum):
            # The training codes stay, and levels that are new go last.
            wanted = _enum([*wanted.categories, *column.drop_nulls().unique().sort()])
        return column.cast(wanted)
    if is_text:
        parsed = polars.Float64 if wanted.is_numeric() else wanted
        return column.cast(polars.String).cast(parsed)
    if column.dtype.is_numeric() or wanted == polars.Null:
        return column
    cast = column.cast(wanted, strict=False)
    is_lossless = column.dtype == polars.Null or cast.cast(column.dtype, strict=False).equals(
        column
    )
    return cast if is_lossless else column


def _enum(levels: list[str]) -> Any:
    return sys.modules["polars"].Enum(list(dict.fromkeys(levels)))
