"""Recognise columns that do not describe an experiment: statuses, results, names and numbering."""

import re

import numpy as np
import pandas as pd

from emcm_plugin._typing import Mask, Positions
from emcm_plugin.campaign.sheet.cells import Column
from emcm_plugin.campaign.sheet.units import PLACEHOLDER
from emcm_plugin.tables.names import plain
from emcm_plugin.tables.values import LEAST_NAMES, NAME_SHARE, distinct

# The words that would change what is ordered or learnt from, and all that statuses use.
CLOSING_WORDS = {"pending", "failed", "skip", "skipped", "ordered", "running", "in progress"}
STATUS_WORDS = CLOSING_WORDS | {"done", "complete", "completed", "planned", "queued", "todo"}

_ROW = r"(run|row|sample|exp|expt|experiment|entry|trial|test)"
_ROW_HEADING = re.compile(
    rf"{_ROW}([ _.]*(#|no\.?|nr\.?|num|number|index|idx|id|names?|order))?"
    r"|#|no\.?|nr\.?|idx|(.*[ _.]|u)?id(num)?|barcode"
)
_TIME_HEADING = re.compile(r"t|.*(time|trend|age|period|day|week|month|year|hour|cycle|step)s?")

# Round numbers, not tuned.
_STRAY_SHARE = 0.05  # of the open rows, which may have a date or an operator already
_MOST_LISTINGS = 4  # of one sample, as for each fidelity or replicate
_LEAST_HEADED = 4  # names, in a column whose heading says that it holds them


def why_empty(column: Column) -> str:
    """Return why a column holds nothing of use, or else an empty string."""
    name = column.cells.name
    cells = column.cells.dropna()
    if cells.empty:
        return "empty"
    if str(name).startswith("__index_level_"):  # as Parquet files call it
        return "a saved index"
    if plain(name) and not str(name).startswith(("Unnamed: ", "__UNNAMED__")):
        return ""
    # Once rows are appended, a saved index repeats. No setting has as many distinct whole values.
    if (pd.to_numeric(cells, errors="coerce") % 1 == 0).all() and cells.nunique() > len(cells) / 2:
        return "a saved index"
    raise ValueError(
        f"Column {name!r} of the table has no heading. Give it one, or name the model's "
        "columns in features."
    )


def holds_statuses(column: Column, telling: set[str], is_measured: Mask) -> bool:
    """Tell whether a column has one of the `telling` words, and says how far its rows have come.

    It does if no level is in both measured and other rows, or else if most levels are such words.
    """
    if not column.says(lambda text: plain(text) in telling).any():
        return False
    words = column.cells.map(plain, na_action="ignore").dropna()
    measured, others = (set(words[marks[words.index]]) for marks in (is_measured, ~is_measured))
    levels = measured | others
    if measured and others and not measured & others and len(levels) <= len(STATUS_WORDS):
        return True
    return len(levels & (STATUS_WORDS | {"open"})) > len(levels) / 2


def follows_results(column: Column, measured: Positions, unmeasured: Positions) -> bool:
    """Tell whether a column is filled in only once a row is measured."""
    if not len(unmeasured):
        return False
    is_known = column.cells.notna().to_numpy()
    if column.cells.dtype.kind == "O":
        # Beside numbers, a dash or "n/a" is no level.
        is_number = np.isfinite(column.loose_numbers())
        is_filler = column.says(PLACEHOLDER.fullmatch) | column.is_blank()
        if is_number.any() and (is_number | is_filler).all():
            is_known = is_number
    if not is_known[unmeasured].any():
        return bool(is_known.any())
    is_rare = is_known[unmeasured].mean() <= _STRAY_SHARE
    return bool(is_rare and len(measured) > 1 and is_known[measured].mean() >= 1 - _STRAY_SHARE)


def may_name_rows(column: Column) -> bool:
    """Tell whether a column holds text or serial numbers that hardly repeat."""
    cells = column.filled
    n_values = len(distinct(cells)[1])
    has_heading = has_row_heading(column)
    if n_values < (_LEAST_HEADED if has_heading else LEAST_NAMES):
        return False
    if len(cells) > _MOST_LISTINGS * n_values:
        return False
    if holds_text(column):
        return True
    if cells.dtype.kind not in "iufO":
        return False
    numbers = column.loose_numbers()[~column.is_blank()]
    if not (np.isfinite(numbers).all() and (numbers % 1 == 0).all()):
        return False
    # Row numbers and the steps of a time series look alike, so only a heading tells them apart.
    counts_rows = numbers.min() in (0, 1) and numbers.max() < 1.5 * n_values  # some may be gone
    return bool(has_heading or counts_rows and not _TIME_HEADING.fullmatch(plain(cells.name)))


def has_row_heading(column: Column) -> bool:
    """Tell whether a heading, such as `run` or `sample_id`, says that its column names rows."""
    return bool(_ROW_HEADING.fullmatch(plain(column.cells.name)))


def holds_text(column: Column) -> bool:
    """Tell whether a column holds words, and not amounts. The category dtype holds levels."""
    return pd.api.types.infer_dtype(column.cells) == "string" and not column.holds_amounts


def is_redundant(column: Column, others: list[Column]) -> bool:
    """Tell whether other columns, which the names determine, tell the named things apart too."""
    is_named = ~column.is_blank()
    names = distinct(column.cells[is_named])[0]
    firsts = np.unique(names, return_index=True)[1]
    combined = np.zeros(len(firsts), dtype=np.int64)
    for other in others:
        codes = distinct(other.cells[is_named])[0] + 1
        if (codes == codes[firsts][names]).mean() >= NAME_SHARE:
            combined = pd.factorize(combined * (codes.max() + 1) + codes[firsts])[0]
        if combined.max() + 1 >= NAME_SHARE * len(firsts):
            return True
    return False
