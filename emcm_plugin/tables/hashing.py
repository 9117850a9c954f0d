"""Hash rows, whatever container and dtypes hold them."""

from numbers import Real
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from emcm_plugin._typing import Table
from emcm_plugin.tables.containers import is_numeric, to_floats, to_pandas
from emcm_plugin.tables.values import as_times, distinct, number_bits, spelling

Hashes: TypeAlias = NDArray[np.uint64]

_CHUNK_CELLS = 2**15  # 256 KB, a round size that stays in a core's cache
_GOLDEN, _ODD = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xBF58476D1CE4E5B9)  # SplitMix64's
_HALF = np.uint64(32)
_MISSING = number_bits(np.array([np.nan]))[0]


def row_hashes(X: Table) -> Hashes:
    """Return a 64-bit hash of each row, equal for equal rows of tables with the same columns."""
    if sparse.issparse(X):
        rows = sparse.csr_matrix(X, copy=True)
        rows.sum_duplicates()
        totals = np.cumsum(_mixed(number_bits(rows.data), _salts(rows.indices)))
        return np.diff(np.append(np.uint64(0), totals)[rows.indptr])
    hashes = np.zeros(X.shape[0], dtype=np.uint64)
    if isinstance(X, np.ndarray) and is_numeric(X):
        width = X[:1].size
        salts, size = _salts(np.arange(width)), max(1, _CHUNK_CELLS // max(width, 1))
        for start in range(0, len(X), size):
            chunk = X[start : start + size]
            bits = number_bits(chunk.reshape(len(chunk), width))
            hashes[start : start + size] = np.einsum("ij->i", _mixed(bits, salts))
        return hashes
    frame = to_pandas(X)
    for salt, (_, column) in zip(_salts(np.arange(frame.shape[1])), frame.items(), strict=True):
        hashes += _mixed(_cell_bits(column), salt)
    return hashes


def _salts(columns: NDArray[Any]) -> Hashes:
    return _mixed(columns.astype(np.uint64) + np.uint64(1), _GOLDEN) | np.uint64(1)


def _mixed(bits: Hashes, salts: Any) -> Hashes:
    """Scramble cells in place, differently for each column. Zeros stay, so they need no storing."""
    for factor in (salts, _ODD):
        bits ^= bits >> _HALF
        bits *= factor
    bits ^= bits >> _HALF
    return bits


def _cell_bits(column: pd.Series) -> Hashes:
    """Return bits that depend on each cell alone, and not on the dtype that its neighbours set."""
    if isinstance(column.dtype, np.dtype) and is_numeric(column):
        return number_bits(column.to_numpy())
    if column.dtype.kind == "f":
        return number_bits(to_floats(column))
    if (times := as_times(column)) is not None:
        seconds = times.astype(f"{times.dtype.kind}8[s]")
        rest = (times - seconds).astype("m8[ns]").view(np.uint64)
        return np.where(np.isnat(times), _MISSING, seconds.view(np.uint64) * _GOLDEN + rest)
    codes, values = distinct(column)
    is_number = np.array([isinstance(value, Real | np.bool_) for value in values], dtype=bool)
    bits = np.full(len(values) + 1, _MISSING)
    texts = [spelling(value) for value, flag in zip(values, is_number, strict=True) if not flag]
    bits[:-1][~is_number] = pd.util.hash_array(np.array(texts, dtype=object), categorize=False)
    for place in np.flatnonzero(is_number):
        number = np.array([values[place]])
        if number.dtype == object and isinstance(values[place], int):  # too long for 64 bits
            bits[place] = pd.util.hash_array(number.astype(str).astype(object))[0]
        else:
            bits[place] = number_bits(number.astype(float) if number.dtype == object else number)[0]
    return bits[codes]
