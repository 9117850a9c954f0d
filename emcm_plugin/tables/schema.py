"""Bring rows into the column order, container and dtypes that a model was trained on."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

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
from emcm_plugin.tables.polars_frames import like_polars, to_polars
from emcm_plugin.tables.values import distinct


@dataclass(frozen=True)
class Schema:
    """The container, column order and dtypes that rows must have.

    Attributes
    ----------
    template : table
        A row in the wanted form.
    names : sequence, optional
        The column order, where it is known.
    objects : mapping
        By position, what the columns of Python objects hold, which their dtype does not say.
    as_pandas : bool
        Whether rows in that form are then handed out as a pandas frame.
    """

    template: Table
    names: Sequence[Any] | None = None
    objects: Mapping[int, "ObjectColumn"] = field(default_factory=dict)
    as_pandas: bool = False

    @classmethod
    def from_rows(cls, rows: Table, names: Sequence[Any] | None = None) -> "Schema":
        """Return the form that `rows` have."""
        return cls(take_rows(rows, slice(1)), names, _object_columns(rows))

    def conform(self, X: Table, name: str = "X_pool") -> Table:
        """Return the rows of `X` in this form, or say why they do not fit."""
        rows = _with_precision(self.without_loss(X, name), self.template)
        return to_pandas(rows) if self.as_pandas else rows

    def without_loss(self, X: Table, name: str) -> Table:
        """Return the rows in this form, but for numbers, which keep their own precision."""
        template = self.template
        names = list(template.columns) if is_frame(template) else self.names
        if is_frame(X) and names is not None:
            X = match_columns(X, names, name)
        check_width(X, template.shape[1:], name)
        if sparse.issparse(template):
            rows = sparse.csr_matrix(X if sparse.issparse(X) else to_floats(X), copy=True)
            rows.sum_duplicates()
            return rows
        if sparse.issparse(X):
            # XGBoost reads an absent entry as missing, but was trained on it as a zero.
            X = X.toarray()
        if is_polars(template):
            if not is_polars(X):
                X = to_polars(_like_frame(X, to_pandas(template), name))
            renamed = X.rename(dict(zip(X.columns, template.columns, strict=True)))
            return like_polars(renamed, template, name)
        if self.objects and is_frame(X):
            X = _text_to_objects(to_pandas(X), self.objects, name)
        if isinstance(template, pd.DataFrame):
            return _like_frame(X, template, name)
        if isinstance(template, pd.Series):
            return pd.Series(X)
        return _like_array(X, template, name)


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
    """Return a frame with its columns in the order of `names`. Errors call it `name`."""
    columns = list(X.columns)
    if columns == list(names):
        return X
    lookup = Names(columns)
    matches = [lookup.places(wanted) for wanted in names]
    order = [places[0] for places in matches if places]
    if len(order) == len(matches) == len(columns) and max(map(len, matches)) > 1:
        raise ValueError(
            f"{name} repeats a column name, so its columns cannot be matched by name. "
            "Rename them, or put them in the training order."
        )
    if not len(set(order)) == len(matches) == len(columns):
        missing = [str(wanted) for wanted, places in zip(names, matches, strict=True) if not places]
        unused = sorted(set(range(len(columns))) - set(order))
        unexpected = [str(columns[position]) for position in unused]
        raise ValueError(
            f"The columns of {name} do not match the training features: missing {missing[:10]}, "
            f"unexpected {unexpected[:10]}. Select or rename its columns to match."
        )
    if order == sorted(order):
        return X
    return X[:, order] if is_polars(X) else X.iloc[:, order]


def _with_precision(X: Table, template: Table) -> Table:
    """Return numbers in the template's float dtypes, since a network takes no other."""
    if isinstance(X, pd.DataFrame):
        pairs = enumerate(zip(X.dtypes, template.dtypes, strict=True))
        unlike = [(at, wanted) for at, (found, wanted) in pairs if _is_other_float(found, wanted)]
        X = X.copy(deep=False) if unlike else X
        for position, wanted in unlike:
            X.isetitem(position, _as_floats(X.iloc[:, position], wanted))
        return X
    is_array = isinstance(X, np.ndarray) or sparse.issparse(X)
    if is_array and _is_other_float(X.dtype, template.dtype):
        return _as_floats(X, template.dtype)
    return X


def _is_other_float(found: Any, wanted: Any) -> bool:
    if found == wanted or not (isinstance(found, np.dtype) and isinstance(wanted, np.dtype)):
        return False
    return bool(wanted.kind == "f" and found.kind in "biuf")


def _as_floats(X: Table, dtype: Any) -> Table:
    """Return numbers in a float dtype, or as they are if some are too large for it."""
    try:
        with np.errstate(over="raise"):
            return X.astype(dtype)
    except FloatingPointError:
        return X


def _like_array(X: Table, template: Table, name: str) -> Table:
    if isinstance(X, np.ndarray) and (is_numeric(X) or not is_numeric(template)):
        return X
    if not is_numeric(template):
        return np.asarray(X, dtype=object)
    if isinstance(X, pd.DataFrame) and set(X.dtypes) == {template.dtype}:
        return X.to_numpy()
    try:
        return to_floats(X)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{name} holds text where the training rows hold numbers ({error}). "
            "Encode it as the training rows were encoded."
        ) from error


def _like_frame(X: Table, template: pd.DataFrame, name: str) -> pd.DataFrame:
    dtypes = list(template.dtypes)
    if not is_frame(X) and is_numeric(X) and any(dtype == "category" for dtype in dtypes):
        raise ValueError(
            f"{name} is an array, so its numbers could be category codes or category values. "
            "Pass a DataFrame with the training columns."
        )
    frame = to_pandas(X).copy(deep=False)
    frame.columns = template.columns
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
    """Return a column's cells in the `wanted` dtype, or in a wider one that loses none."""
    if wanted == "category":
        return _with_levels(column, wanted)
    if wanted.kind in "biuf":
        return _like_numbers(column, wanted)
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


def _like_numbers(column: pd.Series, wanted: Any) -> Any:
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        return column
    numbers = to_floats(column)
    if wanted.kind == "b" and np.isin(numbers[~np.isnan(numbers)], (0, 1)).all():
        return pd.array(numbers, "boolean") if column.hasnans else numbers.astype(bool)
    if wanted.kind in "iu" and (numbers % 1 == 0).all():
        return numbers.astype(np.int64)
    return numbers


def _differ_only_in_unit(found: Any, wanted: Any) -> bool:
    is_native = all(isinstance(dtype, np.dtype | pd.DatetimeTZDtype) for dtype in (found, wanted))
    same_zone = getattr(found, "tz", None) == getattr(wanted, "tz", None)
    return is_native and same_zone and found.kind == wanted.kind and found.kind in "mM"


def _with_levels(column: pd.Series, wanted: pd.CategoricalDtype) -> pd.Categorical:
    """Keep the training codes, and append levels that are new so that no value is lost."""
    values = pd.Categorical(column)
    known = wanted.categories
    if not values.categories.equals(known):  # finding the unused ones is slow
        values = values.remove_unused_categories()
    found = values.categories
    if len(known) and len(found) and isinstance(known[0], str) != isinstance(found[0], str):
        raise TypeError("one holds text and the other does not")
    new = found[~found.isin(known)]
    levels = known.append(new) if len(new) else known
    return values.set_categories(levels, ordered=wanted.ordered)


class ObjectColumn(NamedTuple):
    """What a column of objects holds, by which to notice that Dask has turned it into text."""

    has_text: bool
    others: frozenset[str]  # the text that the other values would turn into
    missing: Any  # its marker of a missing value; encoders tell None from NaN

    @classmethod
    def from_column(cls, column: pd.Series) -> "ObjectColumn":
        """Summarise a column of objects."""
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
        is_suspect = column.isin(self.others) if self.has_text else column.notna()
        if self.others and is_suspect.any():
            raise ValueError(
                f"Column {column.name!r} of {name} holds text where the training rows hold other "
                f"objects, such as {min(self.others)}. Give both one dtype. Dask turns object "
                "columns into text, unless you first call "
                "dask.config.set({'dataframe.convert-string': False})."
            )


def _object_columns(rows: Table) -> dict[int, ObjectColumn]:
    """Summarise, by position, the columns whose dtype is object."""
    if isinstance(rows, np.ndarray) and rows.dtype == object and rows.ndim == 2:
        rows = pd.DataFrame(rows, dtype=object)
    if not isinstance(rows, pd.DataFrame):
        return {}
    return {
        position: ObjectColumn.from_column(rows.iloc[:, position])
        for position, dtype in enumerate(rows.dtypes)
        if dtype == np.dtype(object)
    }


def has_text_dtype(column: pd.Series) -> bool:
    """Tell whether a column's dtype can hold nothing but text."""
    return isinstance(column.dtype, pd.StringDtype) or column.dtype.kind == "U"


def _text_to_objects(
    frame: pd.DataFrame, wanted: Mapping[int, ObjectColumn], name: str
) -> pd.DataFrame:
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
