"""Notice when a column of Python objects has been turned into text, as Dask does unasked."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from emcm_plugin._typing import Table
from emcm_plugin.tables.values import distinct


class ObjectColumn(NamedTuple):
    """What a column of objects holds."""

    has_text: bool
    others: frozenset[str]  # the text that the other values would turn into
    missing: Any  # its marker of a missing value; encoders tell None from NaN

    @classmethod
    def of(cls, column: pd.Series) -> "ObjectColumn":
        """Summarise a column."""
        codes, values = distinct(column)
        texts = {value for value in values if isinstance(value, str)}
        others = {
            str(value) if pd.api.types.is_scalar(value) else type(value).__name__
            for value in values
            if not isinstance(value, str)
        }
        gaps = np.flatnonzero(codes < 0)
        missing = column.iloc[gaps[0]] if len(gaps) else np.nan
        return cls(bool(texts), frozenset(others - texts), missing)

    def refuse_text(self, column: pd.Series, name: str) -> None:
        """Refuse a column of text that stands for this one's other values."""
        if self.others and (column.isin(self.others) if self.has_text else column.notna()).any():
            raise ValueError(
                f"Column {column.name!r} of {name} holds text where the training rows hold other "
                f"objects, such as {min(self.others)}. Give both one dtype. Dask turns object "
                "columns into text, unless you first call "
                "dask.config.set({'dataframe.convert-string': False})."
            )


def object_columns(rows: Table) -> dict[int, ObjectColumn]:
    """Summarise, by position, the columns whose dtype is object."""
    if isinstance(rows, np.ndarray) and rows.dtype == object and rows.ndim == 2:
        rows = pd.DataFrame(rows, dtype=object)
    if not isinstance(rows, pd.DataFrame):
        return {}
    positions = [at for at, dtype in enumerate(rows.dtypes) if dtype == np.dtype(object)]
    return {at: ObjectColumn.of(rows.iloc[:, at]) for at in positions}


def has_text_dtype(column: pd.Series) -> bool:
    """Tell whether a column's dtype can hold nothing but text."""
    return isinstance(column.dtype, pd.StringDtype) or column.dtype.kind == "U"


def from_text(frame: pd.DataFrame, wanted: Mapping[int, ObjectColumn], name: str) -> pd.DataFrame:
    """Turn text columns into objects where `wanted` has those, unless values were lost."""
    frame = frame.copy(deep=False)
    for position, summary in wanted.items():
        column = frame.iloc[:, position]
        if has_text_dtype(column):
            summary.refuse_text(column, name)
            cells = column.to_numpy(dtype=object, copy=True)
            cells[column.isna().to_numpy()] = summary.missing
            frame.isetitem(position, pd.Series(cells, index=frame.index, dtype=object))
    return frame
