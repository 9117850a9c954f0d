"""Refuse frames that are not laid out as a row for each experiment under its own headings."""

from typing import Any

import numpy as np
import pandas as pd

from emcm_plugin.campaign.sheet.columns import Columns
from emcm_plugin.tables.names import plain

_RANGE_ENDS = [{"low", "high"}, {"min", "max"}, {"lower", "upper"}, {"minimum", "maximum"}]
_MOST_MEASURED = 0.9  # a column that is fuller than this may be an input


def check_not_shifted(columns: Columns, target: Any) -> None:
    """Refuse what pandas makes of lines that end in a comma: each value moves a column left."""
    index = columns.frame.index
    names = list(columns.cells)
    has_unnamed_index = index.names == [None] and not index.equals(pd.RangeIndex(len(index)))
    if not has_unnamed_index or columns.cells[names[-1]].notna().any():
        return
    # Filtering or sorting leaves distinct positions in uneven steps. Run numbers have even ones.
    if index.dtype.kind in "iu" and index.is_unique and len(np.unique(np.diff(index))) > 1:
        return
    position = names.index(target)
    looks_moved = index.dtype.kind == "f"
    where = ""
    if position:
        left = names[position - 1]
        where = f", so that {target!r} is under {left!r}"
        in_target = np.isfinite(columns.read(target).loose_numbers())
        in_left = np.isfinite(columns.read(left).loose_numbers())
        if in_target.all() or not in_target.any():
            looks_moved |= 0 < in_left.mean() < _MOST_MEASURED
    if looks_moved:
        raise ValueError(
            f"The last column of {columns.name}, {names[-1]!r}, is empty, and its index has no "
            f"name. If the file's lines end in a comma, pandas has moved every value one column "
            f"left{where}. Read it with index_col=False. If the columns are right, name the "
            "index, as in table.rename_axis('row')."
        )


def check_not_ranges(columns: Columns, X: pd.DataFrame) -> None:
    """Refuse two unmeasured rows that look like the ends of each range."""
    if len(X) != 2:
        return
    pairs = [cells.iloc[X.index] for cells in columns.cells.values()]
    pairs.append(columns.frame.index[X.index])
    is_named = any(set(map(plain, pair)) in _RANGE_ENDS for pair in pairs)
    numbers = X.select_dtypes("number")
    is_rising = numbers.shape[1] > 1 and (numbers.iloc[0] < numbers.iloc[1]).all()
    if is_named or is_rising:
        raise ValueError(
            f"The two rows of {columns.name} look like the ends of ranges, but each row is read "
            "as one experiment. Describe ranges with a SearchSpace, and pass it as space=. If "
            "they are two experiments, name their inputs in features=."
        )
