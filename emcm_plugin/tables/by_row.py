"""Read an argument that has a value for each pool row, or is a function of rows."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from emcm_plugin._typing import Positions, Table
from emcm_plugin.tables.containers import as_table, copy_of, is_dask, to_pandas
from emcm_plugin.tables.pools import Scan, open_pool
from emcm_plugin.tables.row_keys import Experiments
from emcm_plugin.tables.values import as_text


def read_by_row(values: Any, name: str, X_pool: Any, n_rows: int) -> pd.DataFrame:
    """Return a row of values for each pool row."""
    if callable(values):
        # A pool of its own, so that the function sees rows as the user holds them.
        return open_pool(X_pool).scan(Scan(_Call(values, name), pd.concat))
    return _checked(values.compute() if is_dask(values) else values, name, X_pool, n_rows)


def read_labelled_groups(groups: Any, n_rows: int) -> Positions:
    """Return a code from 0 for each labelled row, to which its group is paired by position."""
    table = as_table(groups, "groups")
    if table.shape[0] != n_rows:
        raise ValueError(
            f"groups has shape {table.shape}, but there are {n_rows} labelled rows. "
            "Give one name or number for each."
        )
    return group_codes(table)


@dataclass
class _Call:
    function: Callable[[Table], Any]
    name: str

    def __call__(self, block: Table, offset: int) -> pd.DataFrame:
        try:
            values = self.function(copy_of(block))
        except Exception as error:
            raise ValueError(
                f"{self.name} failed on the pool: {error!r}. It is called with a table of many "
                "rows, and must return one value for each."
            ) from error
        # A function may well build its Series afresh, so only a shuffled index is suspect.
        if isinstance(values, pd.Series) and values.index.equals(pd.RangeIndex(len(values))):
            values = values.to_numpy()
        return _checked(values, self.name, block, block.shape[0])


def _checked(values: Any, name: str, rows: Any, n_rows: int) -> pd.DataFrame:
    remedy = f"Give one value for each pool row, or a function from rows to their {name}."
    if np.isscalar(values) or isinstance(values, Mapping):
        raise ValueError(f"{name} is a single {type(values).__name__}. {remedy}")
    try:
        cells = as_table(list(values) if type(values) is range else values, name)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} cannot be read ({error}). {remedy}") from error
    if len(cells.shape) > 2 or cells.shape[0] != n_rows:
        raise ValueError(
            f"{name} has shape {cells.shape}, but its length must be {n_rows}. {remedy}"
        )
    if isinstance(values, pd.Series | pd.DataFrame) and not _is_aligned(values.index, rows):
        raise ValueError(
            f"The index of {name} is not the pool's. Pass {name}.loc[X_pool.index] to match them "
            f"by label, or {name}.to_numpy() to match them by position."
        )
    return to_pandas(cells)


def _is_aligned(index: pd.Index, rows: Any) -> bool:
    if isinstance(rows, pd.DataFrame | pd.Series):
        return bool(index.equals(rows.index))
    if is_dask(rows) and hasattr(rows, "index"):
        return bool(index.equals(rows.index.compute()))
    # These rows have only positions, which a shuffled range contradicts.
    positions = pd.RangeIndex(len(index))
    return bool(index.equals(positions) or not positions.isin(index).all())


def group_codes(labels: Table) -> Positions:
    """Return a code from 0 for each row, in order of appearance. Several columns name one group."""
    frame = to_pandas(labels)
    for _, column in frame.items():
        is_blank = column.isna().to_numpy()
        if column.dtype.kind in "OU":
            is_blank = is_blank | (pd.Series(as_text(column)).str.strip() == "").to_numpy()
        if is_blank.any():
            raise ValueError(
                f"groups is blank at position {is_blank.argmax()}. Give every row a group, if "
                "need be one of its own."
            )
    return np.asarray(pd.factorize(Experiments(frame).keys(frame))[0])
