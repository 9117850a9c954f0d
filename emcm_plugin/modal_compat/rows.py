"""Stand-ins for modAL's helpers that check, append and retrieve rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import sklearn.utils
from modAL.models import base, learners
from scipy import sparse

from emcm_plugin._validation import is_instance
from emcm_plugin.tables.containers import (
    as_labels,
    as_table,
    first_nonfinite_rows,
    is_dask,
    is_frame,
    take_rows,
    to_floats,
)
from emcm_plugin.tables.pools import open_pool
from emcm_plugin.tables.stacking import stack_rows

stock_vstack = learners.data_vstack
stock_retrieve_rows = base.retrieve_rows


def check_X_y(X: Any, y: Any, *, force_all_finite: bool = True, **options: Any) -> Any:
    """Check new rows and labels. A row may lack some of its targets, but not all."""
    if (is_frame(X) or isinstance(X, pd.Series)) and X.shape[0]:
        if force_all_finite and len(first_nonfinite_rows(X)):
            raise ValueError(
                "Input X contains NaN or infinity. If the model takes them, set "
                "learner.force_all_finite = False after creating the learner."
            )
        # scikit-learn would cast a frame of text and booleans to float, so check only its length.
        X = np.zeros(X.shape[0])
    if _has_gaps(y):
        y = np.nan_to_num(as_labels(y, len(y), "y", with_gaps=True))
    return sklearn.utils.check_X_y(X, y, ensure_all_finite=force_all_finite, **options)


def _has_gaps(y: Any) -> bool:
    try:
        labels = as_table(y, "y")
        # A classifier's labels may be any text, even "nan".
        if sparse.issparse(labels) or any(isinstance(cell, str) for cell in np.ravel(labels)):
            return False
        return not np.isfinite(to_floats(labels)).all()
    except (TypeError, ValueError):
        return False


def vstack(blocks: Sequence[Any]) -> Any:
    """Append rows or labels, in the container of those that came first."""
    first = blocks[0]
    if isinstance(first, list) and as_table(first, "X_training").dtype == object:
        # NumPy would turn the numbers in mixed rows into text.
        return stack_rows([as_table(block, "X_training") for block in blocks]).tolist()
    is_series = isinstance(first, pd.Series) or is_instance(first, "polars", "Series")
    # Dense rows must stay dense, or XGBoost would start to read their zeros as missing.
    would_turn_sparse = isinstance(first, np.ndarray) and any(map(sparse.issparse, blocks))
    if is_frame(first) or is_series or would_turn_sparse:
        return stack_rows(blocks)
    return stock_vstack(blocks)


def shaped_like(stored: Any, y: Any) -> Any:
    """Give the new labels of one target the shape of the stored ones: flat, or a column."""
    if stored is None or sparse.issparse(stored) or sparse.issparse(y):
        return y
    shapes = [np.shape(labels)[1:] for labels in (stored, y)]
    return np.asarray(y).reshape(-1, *shapes[0]) if set(shapes) == {(), (1,)} else y


def retrieve_rows(X: Any, positions: Any) -> Any:
    """Return rows by position."""
    if isinstance(X, pd.DataFrame | pd.Series) and np.asarray(positions).dtype.kind in "iu":
        return X.iloc[positions]
    if sparse.issparse(X) and X.format not in ("csr", "csc"):
        rows = X.tocsr()[positions if np.ndim(positions) else [positions]]
        # A few scattered rows have too many diagonals to store as such.
        return rows if X.format == "dia" else rows.asformat(X.format)
    if is_dask(X) and isinstance(positions, np.ndarray):
        return open_pool(X).take(positions)
    if isinstance(X, list | tuple) and isinstance(positions, np.ndarray):
        return take_rows(as_table(X, "X_pool"), positions).tolist()
    return stock_retrieve_rows(X, positions)
