"""Bring rows into the column order, container and dtypes that a model was trained on."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from emcm_plugin._typing import Table
from emcm_plugin.tables.containers import (
    is_frame,
    is_numeric,
    is_polars,
    take_rows,
    to_floats,
    to_pandas,
)
from emcm_plugin.tables.names import Names
from emcm_plugin.tables.objects import ObjectColumn, from_text, object_columns
from emcm_plugin.tables.polars_frames import like_polars, to_polars


@dataclass(frozen=True)
class Schema:
    """The form that rows must have.

    Attributes
    ----------
    like : table
        A few rows in the wanted form.
    names : sequence, optional
        The column order, where it is known.
    objects : mapping
        By position, what the columns of Python objects hold, which their dtype does not say.
    as_pandas : bool
        Whether rows in that form are then handed out as a pandas frame.
    """

    like: Table
    names: Sequence[Any] | None = None
    objects: Mapping[int, ObjectColumn] = field(default_factory=dict)
    as_pandas: bool = False

    @classmethod
    def of(cls, rows: Table, names: Sequence[Any] | None = None) -> "Schema":
        """Return the form that `rows` have."""
        return cls(take_rows(rows, slice(1)), names, object_columns(rows))

    def conform(self, X: Table, name: str = "X_pool") -> Table:
        """Return the rows of `X` in this form, or say why they do not fit."""
        rows = self._in_form(X, name)
        return to_pandas(rows) if self.as_pandas else rows

    def _in_form(self, X: Table, name: str) -> Table:
        like = self.like
        if is_frame(X) and (is_frame(like) or self.names is not None):
            X = match_columns(X, list(like.columns) if is_frame(like) else self.names, name)
        check_width(X, like.shape[1:], name)
        if sparse.issparse(like):
            rows = sparse.csr_matrix(X if sparse.issparse(X) else to_floats(X), copy=True)
            rows.sum_duplicates()
            return rows
        if sparse.issparse(X):
            # XGBoost reads an absent entry as missing, but was trained on it as a zero.
            X = X.toarray()
        if is_polars(like):
            X = X if is_polars(X) else to_polars(_like_frame(X, to_pandas(like), name))
            return like_polars(
                X.rename(dict(zip(X.columns, like.columns, strict=True))), like, name
            )
        if self.objects and is_frame(X):
            X = from_text(to_pandas(X), self.objects, name)
        if isinstance(like, pd.DataFrame):
            return _like_frame(X, like, name)
        if isinstance(like, pd.Series):
            return pd.Series(X)
        return _like_array(X, like, name)


def check_width(X: Table, expected: tuple[int, ...], name: str) -> None:
    """Refuse a table whose rows do not have the `expected` shape."""
    found = X.shape[1:]
    if found == expected:
        return
    if len(found) == len(expected) == 1:
        raise ValueError(
            f"{name} has {found[0]} columns, but {expected[0]} features are expected. "
            "Give the pool and the labelled rows the columns that the model was trained on."
        )
    wanted = ", ".join(map(str, ["n_rows", *expected])) if expected else "n_rows,"
    raise ValueError(
        f"{name} has shape {X.shape}, but shape ({wanted}) is expected. A table must be "
        "2-D: use reshape(-1, 1) for a single column, or reshape(1, -1) for a single row."
    )


def match_columns(X: Table, names: Any, name: str) -> Table:
    """Put a frame's columns in the order of `names`."""
    have = list(X.columns)
    if have == list(names):
        return X
    columns = Names(have)
    found = [columns.places(wanted) for wanted in names]
    order = [places[0] for places in found if places]
    if len(order) == len(found) == len(have) and max(map(len, found)) > 1:
        raise ValueError(
            f"{name} repeats a column name, so its columns cannot be matched by name. "
            "Rename them, or put them in the training order."
        )
    if not len(set(order)) == len(found) == len(have):
        missing = [str(n) for n, places in zip(names, found, strict=True) if not places]
        unexpected = [str(have[at]) for at in sorted(set(range(len(have))) - set(order))]
        raise ValueError(
            f"The columns of {name} do not match the training features: missing {missing[:10]}, "
            f"unexpected {unexpected[:10]}. Select or rename its columns to match."
        )
    if order == sorted(order):
        return X
    return X[:, order] if is_polars(X) else X.iloc[:, order]


def _like_array(X: Table, like: Table, name: str) -> Table:
    if isinstance(X, np.ndarray) and (is_numeric(X) or not is_numeric(like)):
        return X
    if not is_numeric(like):
        return np.asarray(X, dtype=object)
    if isinstance(X, pd.DataFrame) and set(X.dtypes) == {like.dtype}:
        return X.to_numpy()
    try:
        return to_floats(X)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{name} holds text where the training rows hold numbers ({error}). "
            "Encode it as the training rows were encoded."
        ) from error


def _like_frame(X: Table, like: pd.DataFrame, name: str) -> pd.DataFrame:
    dtypes = list(like.dtypes)
    if not is_frame(X) and is_numeric(X) and any(dtype == "category" for dtype in dtypes):
        raise ValueError(
            f"{name} is an array, so its numbers could be category codes or category values. "
            "Pass a DataFrame with the training columns."
        )
    frame = to_pandas(X).copy(deep=False)
    frame.columns = like.columns
    for position, (found, wanted) in enumerate(zip(frame.dtypes, dtypes, strict=True)):
        # Unordered categories compare equal in any order, yet their codes differ.
        if found != wanted or wanted == "category":
            column = frame.iloc[:, position]
            try:
                frame.isetitem(position, _like_column(column, wanted))
            except (TypeError, ValueError) as error:
                raise ValueError(
                    f"Column {column.name!r} of {name} has dtype {found}, which does not match "
                    f"the training rows' {wanted} ({error}). Convert it to that dtype."
                ) from error
    return frame


def _like_column(column: pd.Series, wanted: Any) -> Any:
    if wanted == "category":
        return _with_levels(column, wanted)
    if wanted.kind in "biuf":
        if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
            return column
        numbers = to_floats(column)
        if wanted.kind == "b" and np.isin(numbers[~np.isnan(numbers)], (0, 1)).all():
            return pd.array(numbers, "boolean") if column.hasnans else numbers.astype(bool)
        whole = wanted.kind in "iu" and bool((numbers % 1 == 0).all())
        return numbers.astype(np.int64) if whole else numbers
    if wanted == np.dtype(object):
        return column.astype(object).where(column.notna(), np.nan)
    if column.dtype.kind in "biuf" and column.notna().any():
        raise TypeError("it holds numbers")
    if _differ_only_in_unit(column.dtype, wanted):
        # The other unit could cut off fractions of a second, or not reach a far date.
        with suppress(OverflowError, ValueError):
            return column.array.as_unit(pd.array([], wanted).unit, round_ok=False)
        return column
    return column.astype(wanted)


def _differ_only_in_unit(found: Any, wanted: Any) -> bool:
    is_native = all(isinstance(dtype, np.dtype | pd.DatetimeTZDtype) for dtype in (found, wanted))
    same_zone = getattr(found, "tz", None) == getattr(wanted, "tz", None)
    return is_native and same_zone and found.kind == wanted.kind and found.kind in "mM"


def _with_levels(column: pd.Series, wanted: pd.CategoricalDtype) -> pd.Categorical:
    """Keep the training codes, and append levels that are new so that no value is lost."""
    values = pd.Categorical(column).remove_unused_categories()
    known, found = wanted.categories, values.categories
    if len(known) and len(found) and isinstance(known[0], str) != isinstance(found[0], str):
        raise TypeError("one holds text and the other does not")
    new = found[~found.isin(known)]
    return values.set_categories(known.append(new) if len(new) else known, ordered=wanted.ordered)
