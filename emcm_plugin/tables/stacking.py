"""Join tables, by rows or by columns, without losing their dtypes or sparsity."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import sparse

from emcm_plugin._typing import Matrix, Table
from emcm_plugin._validation import is_instance
from emcm_plugin.tables.containers import as_table, is_polars
from emcm_plugin.tables.polars_frames import stack_polars
from emcm_plugin.tables.schema import Schema, check_width

_NAME = "the new data"


def stack_rows(blocks: Sequence[Table]) -> Table:
    """Stack tables in the container and column order of the first."""
    first = blocks[0]
    if len(blocks) == 1:
        return first
    rest = [as_table(block, _NAME) for block in blocks[1:]]
    if isinstance(first, pd.Series) or is_instance(first, "polars", "Series"):
        for block in rest:
            check_width(block, (), _NAME)
        if isinstance(first, pd.Series):
            return pd.concat([first, *(pd.Series(block, name=first.name) for block in rest)])
        return type(first)(first.name, np.concatenate([first, *rest]))
    schema = Schema.from_rows(first)
    parts = [first, *(schema.without_loss(block, _NAME) for block in rest)]
    if sparse.issparse(first):
        return sparse.vstack(parts, format="csr")
    if is_polars(first):
        return stack_polars(parts)
    if isinstance(first, pd.DataFrame):
        return pd.concat(_share_units(_share_levels(parts)))
    return np.concatenate(parts)


def side_by_side(parts: Sequence[Matrix]) -> Matrix:
    """Join the columns of dense or sparse points."""
    if any(map(sparse.issparse, parts)):
        return sparse.hstack([sparse.csr_matrix(part) for part in parts], format="csr")
    return np.column_stack(parts)


def _share_levels(frames: list[pd.DataFrame]) -> list[pd.DataFrame]:
    """Give each category column one set of levels; pandas would otherwise turn it into text."""
    frames = [frame.copy(deep=False) for frame in frames]
    for position in np.flatnonzero([dtype == "category" for dtype in frames[0].dtypes]):
        columns = [frame.iloc[:, position].cat for frame in frames]
        first, *others = (column.categories for column in columns)
        levels = first.append(others).unique()
        for frame, column in zip(frames, columns, strict=True):
            frame.isetitem(position, column.set_categories(levels))
    return frames


def _share_units(frames: list[pd.DataFrame]) -> list[pd.DataFrame]:
    """Join dates of different units as microseconds. pandas would overflow the finer unit."""
    for position, dtypes in enumerate(zip(*(frame.dtypes for frame in frames), strict=True)):
        if len(set(dtypes)) > 1 and all(dtype.kind == "M" for dtype in dtypes):
            for frame in frames:
                frame.isetitem(position, frame.iloc[:, position].dt.as_unit("us"))
    return frames


def stack_points(parts: Sequence[Matrix]) -> Matrix:
    """Stack dense or sparse points."""
    return sparse.vstack(parts, format="csr") if sparse.issparse(parts[0]) else np.vstack(parts)
