"""Notice cells and rows that can be read, but probably not as they were meant."""

import re
from typing import Any

import numpy as np
import pandas as pd

from emcm_plugin._typing import Floats, Mask, Positions
from emcm_plugin._warnings import warn
from emcm_plugin.batch.sentinels import find_sentinels
from emcm_plugin.campaign.sheet.cells import Column
from emcm_plugin.campaign.sheet.columns import Columns
from emcm_plugin.campaign.sheet.states import Results
from emcm_plugin.tables.names import loose_spelling, plain

_TOTALS = {"total", "totals", "grand total", "sum"}
_SUMMARIES = _TOTALS | {"mean", "average"}
_ANYWHERE = _TOTALS - {"sum"} | {"subtotal", "sub-total"}
_FOOTERS = _SUMMARIES | _ANYWHERE | {"avg", "averages", "median"}
_BESIDE_FOOTERS = {"min", "max", "minimum", "maximum", "count", "sd", "std", "stdev", "std dev"}
_RANGE_ENDS = [{"low", "high"}, {"min", "max"}, {"lower", "upper"}, {"minimum", "maximum"}]
_WITH_UNIT = re.compile(r"[+\-−]?[.,]?\d[\d.,]*(?:[eE][+-]?\d+)?\s*([°%/·²³\s]|[^\W\d_]){0,10}")
# Round numbers, not tuned.
_LEAST_SUMMED = 5  # a few small counts can add up to the next by chance
_LEAST_VARIED = 8  # distinct results, before one that stands apart is suspect
_ROUND_GAP, _ANY_GAP = 1e3, 1e6  # how many times larger than the other results a sentinel is
_MOST_UNITS, _MOST_LEVELS = 3, 20


def summary_rows(columns: Columns) -> Positions:
    """Warn of the rows that a cell calls Total, Average or the like, and return them."""
    used, found = columns.filled(columns.cells), []
    for name, cells in columns.cells.items():
        if cells.dtype.kind != "O":
            continue
        column = columns.read(name, used)
        is_word = column.says(lambda text: _label(text) in _FOOTERS | _BESIDE_FOOTERS)
        if not is_word.any():
            continue
        words = column.cells[is_word].map(_label)
        # A word that repeats, or that has rows below it, may well be a level or a note.
        is_once = ~column.cells.index.isin(words.index[words.duplicated(keep=False)])
        is_summary = np.logical_and.accumulate((is_word & is_once)[::-1])[::-1]
        is_summary &= column.cells[is_summary].map(_label).isin(_FOOTERS).any()
        others = column.cells[~is_word].dropna().map(str)
        if others.nunique() >= len(others) / 2:
            is_summary |= column.says(lambda text: _label(text) in _ANYWHERE)
        column.warn(
            is_summary,
            "That looks like a row of totals or averages, so it is left out. Drop it, or reword "
            "the cell if it is an experiment.",
        )
        found.append(used[is_summary])
    return np.unique(np.concatenate([used[:0], *found]))


def _label(text: str) -> str:
    return plain(text).rstrip(":. ")


def check_cells(
    columns: Columns,
    X: pd.DataFrame,
    inputs: list[Any],
    targets: list[Any],
    results: Results,
    is_open: Mask,
) -> None:
    """Object to all that is doubtful in the rows of `X`, which have these results."""
    rows = X.index.to_numpy()
    _check_totals(columns, X[inputs], targets, results.values)
    _warn_if_ranges(columns, X, is_open)
    for name in inputs:
        if columns.cells[name].dtype.kind == "O" and name not in columns.axes:
            _warn_of_odd_text(columns.read(name, rows), X[name])
    for name, values, sides in zip(targets, results.values.T, results.sides.T, strict=True):
        _warn_of_failure_codes(columns.read(name, rows), np.where(sides, np.nan, values))


def _check_totals(columns: Columns, X: pd.DataFrame, targets: list[Any], labels: Floats) -> None:
    """Object to a row of sums or means that no cell announces. It would pass for a measurement."""
    rows = X.index.to_numpy()
    is_named = np.zeros(len(rows), dtype=bool)
    if columns.frame.index.dtype.kind == "O":
        is_named[:] = [plain(name) in _SUMMARIES for name in columns.frame.index[rows]]
    for target, values in zip(targets, labels.T, strict=True):
        column, is_total = columns.read(target, rows), is_named & ~np.isnan(values)
        above = values[:-1][~np.isnan(values[:-1])]
        if np.count_nonzero(above) >= _LEAST_SUMMED and abs(values[-1]) > abs(above).max():
            is_total[-1] |= np.isclose(values[-1], above.sum(), rtol=1e-6, atol=0)
        column.refuse(is_total, "That looks like a row of totals. Drop it.")
        column.warn(
            [at >= len(rows) - 2 and _sums_up(X, values, at) for at in range(len(rows))],
            "That looks like a total or average of the rows above. If so, drop the row.",
        )


def _sums_up(X: pd.DataFrame, values: Floats, at: int) -> bool:
    """Tell whether a row holds the rounded sums, or the exact means, of those above it."""
    above = values[:at][~np.isnan(values[:at])]
    if len(np.unique(above)) < _LEAST_SUMMED or np.isnan(values[at]):
        return False
    if np.isclose(values[at], above.mean(), rtol=1e-9, atol=0):
        return bool(values[at] not in above and values[at] != round(values[at], 2))
    if not np.isclose(values[at], above.sum(), rtol=0.01, atol=0):
        return False
    numbers = X.select_dtypes("number")
    own, sums = numbers.iloc[at].to_numpy(float), numbers.iloc[:at].sum().to_numpy(float)
    is_sum = np.isclose(own, sums, rtol=0.01, atol=0.5) | np.isnan(own)
    return bool(is_sum.all() and abs(values[at]) > abs(above).max())


def _warn_of_failure_codes(column: Column, labels: Floats) -> None:
    """Warn of results such as -999 and 1e10, which programs write when a run fails."""
    known = labels[np.isfinite(labels)]
    if not len(known):
        return
    suspects = [found.value for found in find_sentinels(known[:, None])]
    values = np.unique(known)
    if len(values) > _LEAST_VARIED and values[0] == -1 and values[1] >= 0:
        if (known == -1).sum() > 1:
            suspects.append(-1.0)
    sizes = np.unique(abs(values[values != 0]))
    with np.errstate(over="ignore"):
        gaps = sizes[1:] / sizes[:-1]
    is_round = np.log10(sizes[1:]) % 1 == 0
    # Only the largest few can be codes: results may well span many decades.
    is_far = (gaps > np.where(is_round, _ROUND_GAP, _ANY_GAP)) & (sizes[1:] > _ROUND_GAP)
    is_far[: max(len(gaps) - 3, 1)] = False
    if is_far.any():
        suspects += list(values[abs(values) >= sizes[1:][is_far][0]])
    column.warn(
        np.isin(labels, suspects),
        "That is far from the other results, and is learnt as one. If it is a code for a failed "
        "run, clear the cell and write failed in a column that you name in status=.",
    )


def _warn_of_odd_text(column: Column, feature: pd.Series) -> None:
    """Warn of text in an input that would be misread, given the `feature` that it was read as."""
    if column.cells.dtype.kind != "O":
        return
    if feature.dtype.kind in "biuf":
        column.warn(
            column.says(lambda text: text in ("Na", "none", "NONE")),
            "Among numbers, that is read as a blank. Write 0 if it means none, or give the "
            "column the category dtype if it holds levels.",
        )
        return
    if pd.api.types.infer_dtype(column.cells) != "string":
        return
    counts = column.cells.value_counts()
    if feature.dtype != "category" and len(counts) > 1:
        is_amount = column.says(_WITH_UNIT.fullmatch)
        units = {
            re.sub(r"^.*\d\s*", "", t).casefold() for t in counts.index if _WITH_UNIT.fullmatch(t)
        }
        if is_amount.sum() >= counts.sum() / 2 and len(units - {""}) <= _MOST_UNITS:
            column.warn(
                is_amount & np.isnan(column.loose_numbers()),
                "Text is read as unordered levels. Write plain numbers, with the unit in the "
                "heading, or give the column the category dtype if levels are meant.",
            )
    # In names, such as SMILES, case tells things apart.
    if len(counts) <= max(_MOST_LEVELS, counts.sum() / 2):
        keys = counts.index.map(loose_spelling)
        if keys.has_duplicates:
            rare = counts.index[keys.duplicated()]
            usual = counts.index[
                keys == loose_spelling(column.cells[column.cells.isin(rare)].iloc[0])
            ][0]
            column.warn(
                column.cells.isin(rare),
                f"It differs from {usual!r} only in case, spaces or the like, but is read as "
                "another level. Spell them alike if they are the same.",
            )


def warn_if_shifted(columns: Columns, target: Any) -> None:
    """Warn of what pandas makes of lines that end in a comma: each value moves a column left."""
    index, names = columns.frame.index, list(columns.cells)
    if index.names != [None] or index.equals(pd.RangeIndex(len(index))):
        return
    if columns.cells[names[-1]].notna().any():
        return
    at, looks_moved = names.index(target), False
    if at:
        own, left = (np.isfinite(columns.read(n).loose_numbers()) for n in (target, names[at - 1]))
        looks_moved = bool(0 < left.mean() < 0.9 and (own.all() or not own.any()))
    if looks_moved or index.dtype.kind == "f":
        where = f", so that {target!r} is under {names[at - 1]!r}" if at else ""
        warn(
            f"The last column of {columns.name}, {names[-1]!r}, is empty, and its index has no "
            f"name. If the file's lines end in a comma, pandas has moved every value one column "
            f"left{where}. Read it with index_col=False, or else name the index."
        )


def _warn_if_ranges(columns: Columns, X: pd.DataFrame, is_open: Mask) -> None:
    """Warn of a frame that holds the two ends of each range, and not rows to order."""
    if len(X) != 2 or not is_open.all():
        return
    labels = [columns.frame.index[X.index], *(c.iloc[X.index] for c in columns.cells.values())]
    numbers = X.select_dtypes("number")
    is_rising = numbers.shape[1] > 1 and (numbers.iloc[0] < numbers.iloc[1]).all()
    if is_rising or any(set(map(plain, pair)) in _RANGE_ENDS for pair in labels):
        warn(
            f"The two rows of {columns.name} look like the ends of ranges, but each row is read "
            "as one experiment. Describe ranges with a SearchSpace, and pass it as space=."
        )
