"""Find missing cells, infinite cells and repeated rows."""

import hashlib

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from emcm_plugin.aliases import Positions, Table
from emcm_plugin.tables.containers import is_numeric, to_floats, to_pandas


def first_nonfinite_rows(X: Table) -> Positions:
    """Return, for each column, the first row where it is missing and the first where infinite."""
    if sparse.issparse(X):
        cells = X.tocoo()
        found = [
            cells.row[flags][np.unique(cells.col[flags], return_index=True)[1]]
            for flags in (np.isnan(cells.data), np.isinf(cells.data))
        ]
        return np.unique(np.concatenate(found))
    if is_numeric(X):
        numbers = to_floats(X).reshape(X.shape[0], -1)
        if np.isfinite(numbers).all():
            return np.empty(0, dtype=np.intp)
        masks = [np.isnan(numbers), np.isinf(numbers)]
    else:
        frame = to_pandas(X)
        masks = [frame.isna().to_numpy(), np.isinf(to_floats(frame.select_dtypes("floating")))]
    return np.unique(np.concatenate([mask.argmax(axis=0)[mask.any(axis=0)] for mask in masks]))


def row_hashes(X: Table) -> NDArray[np.uint64]:
    """Return a 64-bit hash of each row, equal for equal rows of tables in one form."""
    if sparse.issparse(X):
        rows = to_floats(X).copy()
        rows.eliminate_zeros()
        rows.sort_indices()
        cells = np.column_stack([rows.indices, rows.data])
        digests = (
            hashlib.blake2b(row.tobytes(), digest_size=8).digest()
            for row in np.split(cells, rows.indptr[1:-1])
        )
        return np.frombuffer(b"".join(digests), dtype=np.uint64)
    columns = {position: _comparable(c) for position, (_, c) in enumerate(to_pandas(X).items())}
    return pd.util.hash_pandas_object(pd.DataFrame(columns), index=False).to_numpy()


def _comparable(column: pd.Series) -> Table:
    if is_numeric(column):
        numbers = to_floats(column)
        # One bit pattern each for zero and for NaN.
        return np.where(np.isnan(numbers), np.nan, numbers + 0.0)
    return as_text(column)


def as_text(column: pd.Series) -> Table:
    """Spell out a column's values, with one spelling for every kind of missing value."""
    return column.astype(object).where(column.notna(), "\N{EMPTY SET}").map(str).to_numpy(object)
