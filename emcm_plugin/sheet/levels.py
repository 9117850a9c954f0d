"""Match a column's cells to a space's levels, whatever a saved file made of them."""

import numpy as np
import pandas as pd

from emcm_plugin.sheet.cells import Column
from emcm_plugin.space.axis import Categories
from emcm_plugin.tables.names import loose_spelling
from emcm_plugin.tables.values import distinct


def as_levels(column: Column, own: pd.Series, axis: Categories) -> pd.Series:
    """Return the user's `own` cells, each as the level that it stands for, if there is one."""
    places, cells = distinct(own)
    meanings = [axis.meanings(cell) for cell in [*cells, ""]]
    is_ambiguous = np.array([len(codes) > 1 for codes in meanings])[places]
    if is_ambiguous.any():
        levels = axis.levels[meanings[places[is_ambiguous][0]]].tolist()
        column.refuse(
            is_ambiguous,
            f"That may be any of the space's levels {levels}. Read the file with dtype=str and "
            "keep_default_na=False, or rename the levels.",
        )
    codes = np.array([found[0] if found else -1 for found in meanings])[places]
    _warn_of_near_levels(column, axis, codes < 0)
    levels = axis.levels.astype(object).to_numpy()[codes]
    others = column.cells
    if pd.api.types.infer_dtype(axis.levels) == "string":
        others = others.map(str, na_action="ignore")
    read = pd.Series(
        np.where(codes < 0, others.to_numpy(object), levels), own.index, object, own.name
    )
    if len(own) and [*map(repr, read.dropna())] == [*map(repr, own.dropna().astype(object))]:
        if axis.levels.dtype != object or own.dtype.kind in "OU":
            return own
    if own.dtype == "category":
        return read.astype("category")
    is_alike = (codes >= 0).all() or pd.api.types.infer_dtype(axis.levels) == "string"
    return read.astype(axis.levels.dtype) if is_alike else read


def _warn_of_near_levels(column: Column, axis: Categories, is_unmatched: np.ndarray) -> None:
    spelt = {loose_spelling(level): level for level in axis.levels if isinstance(level, str)}
    is_near = is_unmatched & column.says(lambda text: loose_spelling(text) in spelt)
    if is_near.any():
        level = spelt[loose_spelling(column.cells[is_near].iloc[0])]
        column.warn(
            is_near,
            f"It differs from the space's {level!r} only in case, spaces or the like, but is read "
            "as another level. Spell them alike if they are the same.",
        )
