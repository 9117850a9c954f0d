"""One way to size, slice and convert every supported container."""

import math
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from emcm_plugin._typing import Floats, Matrix, Positions, Table
from emcm_plugin._validation import is_instance


def is_polars(X: Any) -> bool:
    """Tell whether `X` is a Polars DataFrame."""
    return is_instance(X, "polars", "DataFrame")


def is_frame(X: Any) -> bool:
    """Tell whether `X` is an in-memory table with named columns."""
    return isinstance(X, pd.DataFrame) or is_polars(X)


def is_dask(X: Any) -> bool:
    """Tell whether `X` is a Dask collection."""
    return hasattr(type(X), "__dask_graph__")


def as_table(X: Any, name: str) -> Table:
    """Return `X` as an array, a CSR matrix, or a pandas or Polars object, sharing its data."""
    if is_frame(X) or isinstance(X, pd.Series):
        return X
    if sparse.issparse(X):
        if X.ndim != 2:
            raise ValueError(f"{name} is a sparse array of shape {X.shape}. Reshape it to 2-D.")
        return sparse.csr_matrix(X)
    if isinstance(X, np.ma.MaskedArray):
        return np.ma.filled(X.astype(float), np.nan)
    if is_dask(X) or is_instance(X, "polars", "LazyFrame"):
        raise TypeError(f"{name} must be in memory. Call .compute() or .collect() on it first.")
    if isinstance(X, list | tuple):
        return _array_from_rows(X, name)
    # np.asarray would drop the column names of an unknown kind of frame.
    if not hasattr(X, "__array__") or hasattr(X, "columns") or np.ndim(X) == 0:
        raise TypeError(
            f"{name} must be an array, a list of rows, a SciPy sparse matrix, or a pandas or "
            f"Polars DataFrame, got {type(X).__name__}. Convert it to one of those."
        )
    array = np.asarray(X)
    if array.dtype.names:  # a structured array has named columns
        return pd.DataFrame(array)
    return array


def as_rows(output: Any, n_rows: int) -> Table | None:
    """Return a transformer's output as a table, or None if it is not one with these rows."""
    try:
        table = as_table(output, "The output")
    except (TypeError, ValueError):
        return None
    return table if table.shape[0] == n_rows else None


def _array_from_rows(rows: Any, name: str) -> Table:
    try:
        array = np.asarray(rows)
    except ValueError as error:
        refuse_several_inputs(rows, name)
        raise ValueError(
            f"The rows of {name} differ in length. Give each the same or, if the model takes "
            "sequences of any length, pass them as a pandas Series."
        ) from error
    if array.dtype.kind in "US":  # one text cell has turned every number into text
        return np.asarray(rows, dtype=object)
    return array


def refuse_several_inputs(X: Any, name: str, n_rows: int | None = None) -> None:
    """Refuse a list that holds no rows, but one table for each input of a model."""
    if not isinstance(X, list | tuple) or len(X) in (0, n_rows):
        return
    shapes: list[Any] = [getattr(part, "shape", ()) for part in X]
    if not all(shapes):  # some entries are plain lists or single values
        return
    lengths = {shape[0] for shape in shapes}
    if n_rows:
        lengths.add(n_rows)
    if len(lengths) == 1 and max(map(len, shapes)) > 1:
        raise ValueError(
            f"{name} is a list of {len(X)} tables, as for a model with several inputs. Join them "
            "side by side into one table, and split it in the model or in a pipeline step."
        )


def as_labels(y: Any, n_rows: int, name: str, *, with_gaps: bool = False) -> Floats:
    """Return float64 labels, flat for one target and (rows, targets) for several.

    They are finite, except that `with_gaps` lets a row leave some of its targets NaN.
    """
    table = as_table(y, name)
    if np.iscomplexobj(table):
        raise ValueError(
            f"{name} holds complex numbers. Give their real and imaginary parts as two targets, "
            "and have the model take and predict them so."
        )
    try:
        labels = to_floats(table.toarray() if sparse.issparse(table) else table)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold numbers, as regression needs: {error}") from error
    if labels.ndim > 2:
        raise ValueError(
            f"{name} has {labels.ndim} dimensions, but labels have at most 2. Flatten each row's "
            "targets with reshape(len(y), -1), and have the model take and predict them so."
        )
    if len(labels) != n_rows:
        raise ValueError(
            f"{name} has shape {labels.shape}, but there are {n_rows} labelled rows. "
            "Their lengths must match: give one label, or one row of targets, for each."
        )
    refused = ~np.isfinite(labels)
    if with_gaps and labels.ndim == 2:
        refused = np.isinf(labels) | refused.all(axis=1, keepdims=True)
    if refused.any():
        raise ValueError(
            f"The labels in {name} contain NaN or infinity, first at position "
            f"{np.argwhere(refused)[0, 0]}. Take rows with no label out of the labelled rows. "
            "emcm_batch_sampling takes them as X_pending if their results are late, and as "
            "X_failed if they gave none."
        )
    return labels[:, 0] if labels.shape[1:] == (1,) else labels


def labels_like(y: Floats, predictions: Floats) -> Floats:
    """Return a copy of the labels, in the shape of (rows, targets) predictions."""
    labels = y.reshape(len(y), -1)
    check_n_targets(labels.shape[1], predictions)
    return labels.copy()


def check_n_targets(n_targets: int, predictions: Floats) -> None:
    """Refuse (rows, outputs) predictions that are not one value for each target."""
    if predictions.shape[1] != n_targets:
        raise ValueError(
            f"The labels have {n_targets} target{'s' * (n_targets > 1)}, but the model predicts "
            f"{predictions.shape[1]} values for each row. Pass the labels that it was trained on. "
            "Several quantiles or a variance are no targets: use a model that predicts only the "
            "mean or the median."
        )


def take_rows(X: Table, rows: Positions | slice) -> Table:
    """Select rows by position, whatever the index."""
    if isinstance(X, pd.DataFrame | pd.Series):
        return X.iloc[rows]
    return X[rows]


def evenly_spaced(n_rows: int, most: int) -> Positions:
    """Return the positions of up to `most` evenly spaced rows, of `n_rows`."""
    count = min(n_rows, most)
    return np.arange(count) * n_rows // max(count, 1)


def take_columns(X: Table, columns: Positions) -> Table:
    """Select columns by position. A flat table is one column."""
    # A Polars frame with no columns would have no rows either.
    if len(X.shape) == 1 or (is_polars(X) and not len(columns)):
        X = to_pandas(X)
    if isinstance(X, pd.DataFrame):
        return X.iloc[:, columns.tolist()]
    return X[:, columns.tolist()]


def column_at(X: Table, position: int) -> pd.Series:
    """Return one column of any table."""
    cells = take_columns(X, np.array([position]))
    if sparse.issparse(cells):
        cells = cells.toarray()
    return to_pandas(cells).iloc[:, 0]


def copy_of(X: Table) -> Table:
    """Return a copy of a table that may be written to. Polars frames are immutable."""
    return X if is_polars(X) else X.copy()


def to_pandas(X: Table) -> pd.DataFrame:
    """Return a dense table as a pandas DataFrame, with a fitting dtype for each column."""
    if isinstance(X, pd.DataFrame):
        return X
    if is_polars(X):
        # Column by column, because Polars' own conversion needs PyArrow.
        return pd.DataFrame({column.name: _polars_column(column) for column in X})
    array = np.asarray(X)
    return pd.DataFrame(array.reshape(len(array), math.prod(array.shape[1:]))).infer_objects()


def _polars_column(column: Any) -> Any:
    if is_instance(column.dtype, "polars", "Enum"):
        return pd.Categorical(column.to_list(), categories=column.dtype.categories.to_list())
    if is_instance(column.dtype, "polars", "Categorical"):
        return pd.Categorical(column.to_list())
    if is_instance(column.dtype, "polars", "Boolean") and column.null_count():
        return pd.array(column.to_list(), dtype="boolean")
    if is_instance(column.dtype, "polars", "Array"):
        return pd.Series(list(column.to_numpy()), dtype=object)
    if zone := getattr(column.dtype, "time_zone", None):
        return pd.Series(column.to_numpy()).dt.tz_localize("UTC").dt.tz_convert(zone)
    if column.dtype.is_nested() or is_instance(column.dtype, "polars", "Int128", "UInt128"):
        return pd.Series(column.to_list(), dtype=object)
    return column.to_numpy()


def to_floats(X: Table) -> Matrix:
    """Return a numeric table as float64 with NaN for missing cells. Sparse stays sparse."""
    if sparse.issparse(X):
        return sparse.csr_matrix(X, dtype=np.float64)
    if isinstance(X, pd.DataFrame) and is_numeric(X):
        return X.astype(np.float64).to_numpy()
    array = np.asarray(X)
    if array.dtype == object:
        array = np.where(pd.isna(array), np.nan, array)
    return array.astype(np.float64, copy=False)


def to_dense(points: Matrix) -> Floats:
    """Return dense or sparse points as an array."""
    return np.asarray(points.toarray() if sparse.issparse(points) else points)


def stored_width(X: Table) -> int:
    """Return how many values a typical row stores."""
    if sparse.issparse(X):
        return int(X.nnz // max(X.shape[0], 1)) + 1
    return max(1, math.prod(X.shape[1:]))


def is_numeric(X: Table) -> bool:
    """Tell whether every column holds plain numbers or booleans."""
    if is_polars(X):
        return all(
            dtype.is_numeric() or is_instance(dtype, "polars", "Boolean") for dtype in X.dtypes
        )
    if isinstance(X, pd.DataFrame):
        dtypes = set(X.dtypes)
    else:  # what a pipeline step returns may be no table at all, and have no dtype
        dtypes = {getattr(X, "dtype", None)}
    return all(getattr(dtype, "kind", "O") in "biuf" for dtype in dtypes)


def first_nonfinite_rows(X: Table) -> Positions:
    """Return, for each column, the first row where it is missing and the first where infinite."""
    if sparse.issparse(X):
        cells = X.tocoo()
        rows = []
        for mask in (np.isnan(cells.data), np.isinf(cells.data)):
            _, first_in_column = np.unique(cells.col[mask], return_index=True)
            rows.append(cells.row[mask][first_in_column])
        return np.unique(np.concatenate(rows))
    if is_numeric(X):
        numbers = to_floats(X).reshape(X.shape[0], -1)
        if np.isfinite(numbers).all():
            return np.empty(0, dtype=np.intp)
        masks = [np.isnan(numbers), np.isinf(numbers)]
    else:
        frame = to_pandas(X)
        masks = [frame.isna().to_numpy(), np.isinf(to_floats(frame.select_dtypes("floating")))]
    rows = [mask.argmax(axis=0)[mask.any(axis=0)] for mask in masks]
    return np.unique(np.concatenate(rows))


def number_bits(numbers: NDArray[Any]) -> NDArray[np.uint64]:
    """Return 64 bits for each number, the same whatever its dtype, and all clear for zero."""
    floats = np.add(numbers, 0.0, dtype=np.float64)  # a copy, without -0.0
    if numbers.dtype.kind == "f":
        floats[np.isnan(floats)] = np.nan
    bits = floats.view(np.uint64)
    if numbers.dtype.kind in "iu" and numbers.dtype.itemsize == 8:
        # Floats cannot tell neighbours this large apart, as in packed fingerprints.
        large = np.abs(floats) > 2.0**53
        bits[large] = numbers[large].view(np.uint64)
    return bits
