"""Read what cells hold besides plain floats: text, dates, large integers and arrays."""

import hashlib
from datetime import UTC
from typing import Any

import joblib
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from emcm_plugin._typing import Positions, Table
from emcm_plugin.tables.containers import number_bits

# What pandas.read_csv reads as missing, in this case only. Polars reads them as text.
MISSING_WORDS = frozenset(
    "NA N/A n/a #N/A #NA <NA> NaN nan -NaN -nan NULL null None "
    "1.#IND -1.#IND 1.#QNAN -1.#QNAN".split()
) | {"#N/A N/A"}
# A column holds names, and not levels, if it has this many cells, and this share are distinct.
LEAST_NAMES = 10
NAME_SHARE = 0.9
KINDS_OF_NUMBER = ("integer", "floating", "mixed-integer-float", "decimal", "boolean")  # to pandas
_KINDS_OF_TIME = {"date": "M", "datetime": "M", "datetime64": "M", "timedelta": "m"}


def as_text(column: pd.Series) -> Table:
    """Spell out a column's values in full, with one spelling for every kind of missing value."""
    codes, values = distinct(column)
    return np.array([*map(spelling, values), "\N{EMPTY SET}"], dtype=object)[codes]


def distinct(column: pd.Series) -> tuple[Positions, list[Any]]:
    """Return each cell's place in a list of the column's values, or -1 if it is missing."""
    try:
        codes, values = pd.factorize(column)
    # Cells that hold arrays have no hash, and pandas 2 cannot index a number beyond any float.
    except (TypeError, NotImplementedError, OverflowError):
        return np.where(column.isna(), -1, np.arange(len(column))), column.tolist()
    return codes, list(values)


def spelling(cell: Any) -> str:
    """Return text that tells a cell from any other. `str` would abridge a long array."""
    if isinstance(cell, float | np.floating) and cell.is_integer():
        return str(int(cell))  # one blank in a column makes pandas hold 1 as 1.0
    if pd.api.types.is_scalar(cell):
        return str(cell)
    numbers = cell_numbers(cell)
    if numbers is not None:
        digest = hashlib.blake2b(str(numbers.shape).encode(), digest_size=16)
        digest.update(number_bits(numbers).tobytes())
        return digest.hexdigest()
    try:
        return str(joblib.hash(cell))
    except Exception:  # it cannot be pickled, so it equals only itself
        return str(id(cell))


def cell_numbers(cell: Any) -> NDArray[Any] | None:
    """Return the numbers of a cell that holds a list or an array of them."""
    if not (isinstance(cell, list | tuple) or hasattr(cell, "__array__")):
        return None
    try:
        numbers = np.asarray(cell)
    except (TypeError, ValueError):
        return None
    return numbers if numbers.dtype.kind in "biuf" else None


def as_times(column: pd.Series) -> NDArray[Any] | None:
    """Return a column of dates or durations as NumPy's, in UTC, or None if it is not one."""
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if isinstance(column.dtype, pd.DatetimeTZDtype):
        column = column.dt.tz_convert(None)
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "mM":
        return np.asarray(column)
    kind = column.dtype.kind
    if column.dtype == object:
        kind = _KINDS_OF_TIME.get(pd.api.types.infer_dtype(column.dropna()), kind)
    if kind not in "mM":
        return None
    # Microseconds reach any date that Python has. Nanoseconds stop at the year 2262.
    codes, values = distinct(column)
    return np.array([*map(_without_zone, values), "NaT"], dtype=f"{kind}8[us]")[codes]


def _without_zone(time: Any) -> Any:
    if getattr(time, "tzinfo", None):
        return time.astimezone(UTC).replace(tzinfo=None)
    return time


def holds_levels(column: pd.Series) -> bool:
    """Tell whether a column holds text or categories."""
    if column.dtype.kind not in "OU":
        return False
    return column.dtype == "category" or any(isinstance(cell, str) for cell in distinct(column)[1])


def as_native(column: pd.Series) -> pd.Series:
    """Return a column in the dtype that pandas' own reader gives such cells."""
    if isinstance(column.dtype, pd.ArrowDtype):
        cells = column.array.__arrow_array__().to_pandas(date_as_object=False)
        column = cells.set_axis(column.index).rename(column.name)
    is_extension = not isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf"
    is_boxed = column.dtype == object and pd.api.types.infer_dtype(column) in KINDS_OF_NUMBER
    if is_extension or is_boxed:
        plain = column.astype(object).where(column.notna(), np.nan).infer_objects()
        return plain.astype(float) if plain.dtype == object else plain
    return column
