"""Find rows of totals and averages, which would pass for measurements."""

import numpy as np
import pandas as pd

from emcm_plugin._typing import Floats, Mask, Positions
from emcm_plugin.campaign.sheet.cells import Column
from emcm_plugin.campaign.sheet.columns import Columns
from emcm_plugin.tables.names import plain

_TOTALS = {"total", "totals", "grand total", "subtotal", "sub-total"}
_FOOTERS = _TOTALS | {"sum", "mean", "average", "avg", "averages", "median"}
_BESIDE_FOOTERS = {"min", "max", "minimum", "maximum", "count", "sd", "std", "stdev", "std dev"}
_STATISTICS = ["sum", "mean", "median", "min", "max", "count", "std"]
_REMEDY = "Drop the row or, if it is an experiment, give it a status such as done in status=."

# Round numbers, not tuned.
_LEAST_SUMMED = 5  # a few small counts can add up to the next by chance
_MOST_DECIMALS = 4
_BEYOND = 2  # times the largest of the other cells
_ROUNDING = 0.01  # relative, for a total that was typed or displayed


def labelled_summaries(columns: Columns, rows: Positions, exempt: Positions) -> Positions:
    """Return the rows that are called Total, Average or the like, and hold such figures.

    A row with figures of its own is an experiment whatever it is called, as is an `exempt` one.
    """
    cells = [columns.read(name, rows) for name in columns.cells]
    names = pd.Series(columns.frame.index.to_flat_index(), name="(the index)")
    index = Column(names.iloc[rows], columns.name_row)
    marks = [_are_labels(column, _TOTALS) for column in cells] + [_are_labels(index, _FOOTERS)]
    is_called = np.any(marks, axis=0) & ~np.isin(rows, exempt)
    if not is_called.any():
        return rows[:0]
    numbers = pd.DataFrame([column.without_unit().loose_numbers() for column in cells]).T
    shares = np.zeros(len(rows))
    start = 0
    for position in np.flatnonzero(is_called).tolist():
        # A subtotal sums the rows since the last one, and a total sums all.
        blocks = numbers[start:position], numbers[~is_called]
        shares[position] = _share_of_statistics(numbers.iloc[position], blocks)
        start = position + 1
    # A total that was not brought up to date still lies far outside the rows that it sums.
    others = numbers[~is_called]
    is_beyond = (abs(numbers) > _BEYOND * abs(others).max()).any(axis=1).to_numpy()
    for column, is_label in zip([*cells, index], marks, strict=True):
        column.refuse(
            is_label & is_called & (shares < 1) & (is_beyond | (shares > 0.5)),
            f"That names a row of totals or averages, but not all its figures are those. {_REMEDY}",
        )
    return rows[shares == 1]


def _are_labels(column: Column, anywhere: set[str]) -> Mask:
    """Mark the cells that call their row a summary: at the foot, or with some words `anywhere`."""
    is_word = column.says(lambda text: _as_label(text) in _FOOTERS | _BESIDE_FOOTERS)
    if not is_word.any():
        return is_word
    words = column.cells[is_word].map(_as_label)
    # A word that repeats, or that has rows below it, may well be a level or a note.
    is_once = ~column.cells.index.isin(words.index[words.duplicated(keep=False)])
    is_label: Mask = np.logical_and.accumulate((is_word & is_once)[::-1])[::-1]
    is_label &= column.cells[is_label].map(_as_label).isin(_FOOTERS).any()
    others = column.cells[~is_word].dropna().map(str)
    if others.nunique() >= len(others) / 2:  # names, and not levels
        is_label |= column.says(lambda text: _as_label(text) in anywhere)
    return is_label


def _as_label(text: str) -> str:
    return plain(text).rstrip(":. ")


def _share_of_statistics(row: pd.Series, blocks: tuple[pd.DataFrame, ...]) -> float:
    """Return the share of a row's numbers that are a statistic of their column in some block."""
    statistics = pd.concat([block.agg(_STATISTICS) for block in blocks]).to_numpy(float)
    is_filled = row.notna().to_numpy()
    matches = _are_rounded(row.to_numpy(float), statistics)[:, is_filled]
    return float(matches.any(axis=0).mean()) if is_filled.any() else 1.0


def _are_rounded(cells: Floats, figures: Floats) -> Mask:
    """Mark the figures that the cells show, to within a percent or to a few decimals."""
    matches = [np.isclose(cells, figures.round(decimals)) for decimals in range(_MOST_DECIMALS + 1)]
    return np.asarray(np.any(matches, axis=0) | np.isclose(cells, figures, rtol=_ROUNDING, atol=0))


def check_unlabelled_totals(target: Column, labels: Floats, X: pd.DataFrame, exempt: Mask) -> None:
    """Refuse a row that has no inputs of its own, and whose result is the others' sum or mean."""
    is_known = ~np.isnan(labels)
    if len(np.unique(labels[is_known])) <= _LEAST_SUMMED:
        return
    numbers = X.select_dtypes("number")
    positions = np.arange(len(labels))

    def has_no_inputs(position: int, is_summed: Mask, statistic: str) -> bool:
        own = numbers.iloc[position].to_numpy(float, na_value=np.nan)
        matches = _are_rounded(own, numbers[is_summed].agg(statistic).to_numpy(float))
        has_level = X.drop(columns=numbers.columns).iloc[position].notna().any()
        # A level may be what the row is called, if some number shows that it is no experiment.
        return bool((matches | np.isnan(own)).all() and (matches.any() or not has_level))

    is_total = np.zeros(len(labels), dtype=bool)
    # A total outweighs what it sums, so only the largest result can be one.
    largest = int(np.nanargmax(abs(labels)))
    for is_summed in (positions < largest, positions != largest):
        summed = labels[is_summed & is_known]
        if np.count_nonzero(summed) < _LEAST_SUMMED or abs(labels[largest]) == abs(summed).max():
            continue
        if np.isclose(labels[largest], summed.sum(), rtol=_ROUNDING, atol=0):
            is_total[largest] |= has_no_inputs(largest, is_summed, "sum")
    for position in positions[-2:].tolist():
        above = labels[:position][is_known[:position]]
        value = labels[position]
        # The centre of a design may have the mean result too, but that is a round number.
        if len(above) and value not in above and value != round(value, 2):
            if np.isclose(value, above.mean(), rtol=1e-9, atol=0):
                is_total[position] |= has_no_inputs(position, positions < position, "mean")
    target.refuse(is_total & ~exempt, f"That looks like a row of totals or averages. {_REMEDY}")
