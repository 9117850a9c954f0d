"""Place any rows in one space, whatever the order and units of their columns."""

import numpy as np
from scipy import sparse

from emcm_plugin._typing import Floats, Mask, Matrix, Positions, Table
from emcm_plugin.surrogate.descriptors import LEAST_BITS, MOST_SET
from emcm_plugin.surrogate.rows import Rows
from emcm_plugin.tables.encoder import CellEncoder, Scaler, column_extremes, stored_cells
from emcm_plugin.tables.ranking import tie_keys

NARROW = 128  # up to this many columns are dense
_MOST_MEAN_COUNT = 10  # a round number that admits Morgan counts


class Coordinates:
    """An encoder and a scaler, fitted once to the cells of reference rows.

    The `typical` ones set the scales.

    Attributes
    ----------
    sources, bit_sources : array of int
        For each smooth coordinate and each bit, the position of the column that it came from.
    """

    def __init__(self, encoder: CellEncoder, cells: Matrix, typical: Mask | None = None) -> None:
        self.encoder = encoder
        low, high = column_extremes(cells, 0)
        varies = np.flatnonzero(low < high)
        is_bit = _are_bits(_columns(cells, varies), high[varies])
        self.bits = varies[is_bit]
        self.others = varies[~is_bit]
        others = self._others(cells)
        self.scaler = Scaler(others if typical is None else others[np.flatnonzero(typical)])
        self.order = _canonical_order(self.scaler(others)[1])
        self.bits = self.bits[_canonical_order(cells[:, self.bits])]
        smooth = encoder.sources[self.others[self.scaler.varies]]
        self.sources = smooth[self.order] if len(smooth) else smooth
        self.bit_sources = encoder.sources[self.bits]

    @classmethod
    def fit(cls, reference: Table, typical: Mask | None = None) -> tuple["Coordinates", Matrix]:
        """Return the coordinates of some rows, and those rows' cells."""
        encoder = CellEncoder(reference)
        cells = encoder(reference)
        return cls(encoder, cells, typical), cells

    def __call__(self, rows: Table) -> Rows:
        """Return one point for each row."""
        return self.of_cells(self.encoder(rows))[0]

    def of_cells(self, cells: Matrix) -> tuple[Rows, Matrix]:
        """Return the points of encoded cells, and how far each smooth cell was moved in."""
        scaled, clipped = self.scaler(self._others(cells))
        bits = abs(sparse.csr_matrix(cells)[:, self.bits]).sqrt() if len(self.bits) else None
        # Sparse, since few cells are ever moved.
        overshoot = sparse.csr_matrix(scaled - clipped)
        return Rows(clipped[:, self.order], bits), overshoot

    def _others(self, cells: Matrix) -> Matrix:
        others = _columns(cells, self.others)
        return (
            others.toarray() if sparse.issparse(others) and len(self.others) <= NARROW else others
        )


def _columns(cells: Matrix, columns: Positions) -> Matrix:
    return cells if len(columns) == cells.shape[1] else cells[:, columns]


def _are_bits(cells: Matrix, highest: Floats) -> Mask:
    """Mark the columns of a fingerprint: many small counts, mostly zero."""
    n_rows, n_columns = cells.shape
    if n_columns < LEAST_BITS:
        return np.zeros(n_columns, dtype=bool)
    cells = cells if sparse.issparse(cells) else sparse.csr_matrix(cells)
    values, columns = stored_cells(cells)
    n_set = np.bincount(columns[values != 0], minlength=n_columns)
    is_bit = np.bincount(columns[(values < 0) | (values % 1 != 0)], minlength=n_columns) == 0
    is_bit &= (highest == 1) | (n_set <= MOST_SET * n_rows)
    is_bit &= np.bincount(columns, values, n_columns) <= _MOST_MEAN_COUNT * np.maximum(n_set, 1)
    # A few factors, one-hot, set the same number in every row, and differ in how much they matter.
    is_one_hot = n_columns <= NARROW and not np.ptp(cells @ (is_bit & (n_set < n_rows / 2.5)))
    is_sparse = n_set[is_bit].sum() <= MOST_SET * n_rows * is_bit.sum()
    return is_bit & bool(is_bit.sum() >= LEAST_BITS and is_sparse and not is_one_hot)


def _canonical_order(points: Matrix) -> Positions:
    """Order columns by their contents, so that trees split alike however the table was laid out."""
    weights = tie_keys(np.arange(points.shape[0]), 1) / 2.0**64
    return np.argsort((weights - weights.mean()) @ points, kind="stable")
