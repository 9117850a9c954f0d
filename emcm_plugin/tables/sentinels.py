"""Find numbers that probably stand for a missing value, such as -999."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from emcm_plugin._typing import Floats, Mask, Positions, Table
from emcm_plugin._warnings import warn
from emcm_plugin.tables.containers import is_frame, is_numeric, to_floats, to_pandas
from emcm_plugin.tables.encoder import FENCE

_NINES = np.array([float("9" * n + end) for n in range(2, 11) for end in ("", ".9", ".99")])
# Round numbers, not tuned. Any other number must repeat, in a column that is otherwise varied,
# with few others as far out.
_LEAST_COPIES = 3
_LEAST_VALUES = 20
_MOST_SENTINELS = 3
_MOSTLY = 0.75  # where this share of rows holds a sentinel value, they are the data


class Sentinel(NamedTuple):
    """One suspect value, its column's name or position, and the rows that hold it."""

    column: Any
    value: float
    rows: Positions


def find_sentinels(
    X: Table, used: Positions | None = None, expected: Sequence[float] = ()
) -> list[Sentinel]:
    """Return the values that lie far from all others in their column, and repeat or are all 9s.

    Only the `used` columns count. The `expected` codes are those that a model knows as blanks.
    """
    if len(X.shape) != 2:
        return []
    names = list(X.columns) if is_frame(X) else list(range(X.shape[1]))
    places = list(range(len(names)))
    if not is_numeric(X):
        frame = to_pandas(X)
        places = [at for at, dtype in enumerate(frame.dtypes) if dtype.kind in "iuf"]
        X = frame.iloc[:, places]
        names = [names[at] for at in places]
    cells = sparse.csc_matrix(
        X if sparse.issparse(X) or isinstance(X, np.ndarray) and X.itemsize == 1 else to_floats(X)
    )
    cells.eliminate_zeros()
    columns = np.repeat(np.arange(len(names)), np.diff(cells.indptr))
    is_varied = np.bincount(columns[cells.data != 1], minlength=len(names)) >= _LEAST_VALUES
    sentinels = []
    for column in np.union1d(np.flatnonzero(is_varied), columns[is_nines(cells.data)]):
        if used is not None and places[column] not in used:
            continue
        stored = slice(*cells.indptr[column : column + 2])
        values = cells.data[stored].astype(float)
        rows = cells.indices[stored]
        for sentinel in _sentinels_among(values[np.isfinite(values)], len(values) < X.shape[0]):
            if not np.isclose(sentinel, expected).any():
                sentinels.append(Sentinel(names[column], float(sentinel), rows[values == sentinel]))
    return sentinels


def is_nines(values: Floats) -> Any:
    """Mark the values such as 99, -999 and 9999.9."""
    # As float32, since 999.9 may have been stored as one.
    with np.errstate(over="ignore"):
        return np.isin(abs(values).astype(np.float32), _NINES.astype(np.float32))


def _sentinels_among(values: Floats, has_zeros: bool) -> Floats:
    distinct, counts = np.unique(values, return_counts=True)
    is_sentinel = is_nines(distinct)
    others = np.append(distinct[~is_sentinel], [0.0] if has_zeros else [])
    if not len(others):
        return others
    low = others.min()
    high = others.max()
    gaps = np.maximum(low - distinct, distinct - high)
    is_sentinel &= (gaps > np.maximum(high - low, abs(distinct) / 2)) | (distinct < 0) & (low >= 0)
    is_sentinel &= (counts > 1) | (abs(distinct) > 100)
    if len(distinct) >= _LEAST_VALUES:
        skipped = max(_MOST_SENTINELS, len(distinct) // 20)
        low = distinct[skipped]
        high = distinct[-1 - skipped]
        reach = FENCE * (high - low)
        for is_beyond in (distinct < low - reach, distinct > high + reach):
            repeats = is_beyond & (counts >= max(_LEAST_COPIES, len(values) // 500))
            repeats &= counts < len(values) / 2  # the usual value is no code, however far out
            # A long tail has many values out there, and a sentinel has few or outnumbers them.
            if (
                is_beyond.sum() <= _MOST_SENTINELS
                or 2 * counts[repeats].max(initial=0) > counts[is_beyond].sum()
            ):
                is_sentinel |= repeats
    return distinct[is_sentinel]


def sentinel_rows(sentinels: list[Sentinel], rows: Table) -> Mask:
    """Mark the rows that hold one of these sentinel values."""
    marks = np.zeros(rows.shape[0], dtype=bool)
    for sentinel in sentinels:
        marks[sentinel.rows] = True
    return marks & (marks.mean() < _MOSTLY)


def warn_of_sentinels(sentinels: list[Sentinel]) -> None:
    """Name each likely sentinel and its columns."""
    columns: dict[float, list[str]] = {}
    for sentinel in sentinels:
        columns.setdefault(sentinel.value, []).append(repr(sentinel.column))
    places = [
        f"{value:.7g} in {'columns' if len(names) > 1 else 'column'} {', '.join(names[:20])}"
        for value, names in list(columns.items())[:10]
    ]
    if places:
        warn(
            f"Some cells look like a code for a missing value: {'; '.join(places)}. The model "
            "reads them as numbers, and their rows get at most their share of the batch. If they "
            "are codes, replace them with NaN, or impute them."
        )
