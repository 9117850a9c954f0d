"""Give one spelling to each level of a column of text."""

import re
import unicodedata
from collections.abc import Collection

import numpy as np
import pandas as pd

from emcm_plugin.campaign.sheet.cells import Column, tidy
from emcm_plugin.campaign.sheet.units import FEW_LEVELS
from emcm_plugin.space.axis import Categories
from emcm_plugin.tables.names import loose_spelling
from emcm_plugin.tables.values import distinct

# Case tells molecules apart: C1CCCCC1 is cyclohexane, and c1ccccc1 is benzene.
_SMILES_LETTERS = set("bcfhilnoprs")
_WORD = re.compile(r"[^\W\d_]{3,}")
_SHORT_WORDS = {"no", "on", "off"}


def tidied_categories(column: Column, own: pd.Series) -> pd.Series:
    """Return a column of the category dtype, whose levels lose only the spaces around them."""
    categories = own.dtype.categories
    levels = tidy(categories.to_series()).dropna().unique().tolist()
    if levels == categories.tolist():
        return own
    return column.cells.astype(pd.CategoricalDtype(levels, own.dtype.ordered))


def spelt_alike(column: Column, preferred: Collection[str]) -> pd.Series:
    """Return the cells, with `Water` and `water` as the preferred or else the commoner of them."""
    counts = column.cells[column.says(bool)].value_counts()
    if len(counts) > max(FEW_LEVELS, counts.sum() / 2):  # names, which case may tell apart
        return column.cells
    spellings: dict[str, list[str]] = {}
    for text in sorted(counts.index, key=lambda text: text not in preferred):
        spellings.setdefault(loose_spelling(text), []).append(text)
    cells = column.cells
    for usual, *others in spellings.values():
        if not others:
            continue
        is_other = cells.isin(others)
        if not _are_one_level([usual, *others]):
            column.refuse(
                is_other,
                f"It differs from {usual!r} only in case. Spell them alike if they are the same, "
                "or give the column the category dtype if they differ.",
            )
        cells = cells.mask(is_other, usual)
    return cells


def _are_one_level(spellings: list[str]) -> bool:
    """Tell whether texts that match loosely surely mean the same, which `Co` and `CO` do not."""
    forms = {
        " ".join(unicodedata.normalize("NFKC", text).split()).rstrip(".") for text in spellings
    }
    if len(forms) == 1:
        return True
    key = loose_spelling(spellings[0])
    is_word = key in _SHORT_WORDS or any(set(word) - _SMILES_LETTERS for word in _WORD.findall(key))
    # One mixed form is the proper one, as MeOH is. Several are a notation, as AaBb and AaBB are.
    mixed = [
        form for form in forms if form not in (key, key.upper(), key.title(), key.capitalize())
    ]
    return is_word and (len(mixed) <= 1 or " " in key)


def as_space_levels(column: Column, own: pd.Series, axis: Categories) -> pd.Series:
    """Return the user's `own` cells, each as the space's level that it stands for, if any."""
    places, cells = distinct(own)
    meanings = [axis.matcher.loose_matches(cell) for cell in [*cells, ""]]
    is_ambiguous = np.array([len(codes) > 1 for codes in meanings])[places]
    if is_ambiguous.any():
        levels = axis.levels[meanings[places[is_ambiguous][0]]].tolist()
        column.refuse(
            is_ambiguous,
            f"That may be any of the space's levels {levels}. Spell it as one of them, read the "
            "file with dtype=str and keep_default_na=False, or rename the levels.",
        )
    codes = np.array([found[0] if found else -1 for found in meanings])[places]
    are_text = pd.api.types.infer_dtype(axis.levels) == "string"
    unmatched = column.cells.map(str, na_action="ignore") if are_text else column.cells
    values = np.where(codes < 0, unmatched.to_numpy(object), axis.levels.to_numpy(object)[codes])
    read = pd.Series(values, own.index, object, own.name)

    is_unchanged = [*map(repr, read.dropna())] == [*map(repr, own.dropna().astype(object))]
    if len(own) and is_unchanged and (axis.levels.dtype != object or own.dtype.kind in "OU"):
        return own
    if own.dtype == "category":
        return read.astype("category")
    if are_text or (codes >= 0).all():
        return read.astype(axis.levels.dtype)
    return read
