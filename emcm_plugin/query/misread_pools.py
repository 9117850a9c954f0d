"""Recognise pools that would be read without complaint, but not as the user meant."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from numbers import Real
from typing import Any

import pandas as pd

from emcm_plugin._typing import Table
from emcm_plugin._warnings import warn
from emcm_plugin.models.model import Model
from emcm_plugin.models.parts import parts_of
from emcm_plugin.tables.schema import ObjectColumn, has_text_dtype

_ENDS = [["low", "high"], ["min", "max"], ["lower", "upper"]]
_RANGES = (
    "X_pool looks like one (low, high) range for each input, but a pool is a table of candidate "
    "rows. Describe the ranges with SearchSpace, and pass its sample."
)


@contextmanager
def explaining_ranges(X_pool: Any) -> Iterator[None]:
    """Add the likely cause to a refusal of a pool that looks like ranges."""
    try:
        yield
    except (TypeError, ValueError) as error:
        if not _looks_like_ranges(X_pool):
            raise
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"{error} {_RANGES}") from error


def warn_if_ranges(X_pool: Any, n_inputs: int | None) -> None:
    """Warn of tuples that pass for rows, where they could as well be one range for each input."""
    if isinstance(X_pool, pd.DataFrame) and len(X_pool) == 2:
        if [str(end).strip().lower() for end in X_pool.index] in _ENDS:
            warn(f"{_RANGES} If these are rows, give them other names.")
    elif _looks_like_ranges(X_pool) and n_inputs in (None, len(X_pool)):
        if all(isinstance(pair, tuple) for pair in X_pool):
            warn(f"{_RANGES} If these are rows, pass them as an array.")


def _looks_like_ranges(X_pool: Any) -> bool:
    pairs = list(X_pool.values()) if isinstance(X_pool, Mapping) else X_pool
    return isinstance(pairs, list | tuple) and len(pairs) > 0 and all(map(_is_range, pairs))


def _is_range(pair: Any) -> bool:
    is_pair = isinstance(pair, list | tuple) and len(pair) == 2
    return is_pair and all(isinstance(end, Real) for end in pair) and pair[0] < pair[1]


def refuse_text_for_objects(model: Model, rows: Table) -> None:
    """With no labelled rows to compare, ask the model's first encoders what a column held."""
    if not (isinstance(rows, pd.DataFrame) and model.steps):
        return
    texts = {name: column for name, column in rows.items() if has_text_dtype(column)}
    for part in parts_of(model.steps[0]) if texts else ():
        names, levels = getattr(part, "feature_names_in_", ()), getattr(part, "categories_", ())
        for name, values in zip(names, levels, strict=False):
            if name in texts:
                ObjectColumn.from_column(pd.Series(values, dtype=object)).refuse_text(
                    texts[name], "X_pool"
                )
