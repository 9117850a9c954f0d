"""The one encoder of the surrogate: from a table's rows to the points that its kernel compares."""

from dataclasses import replace

from emcm_plugin._typing import Mask, Matrix, Table
from emcm_plugin._validation import check_size
from emcm_plugin.surrogate.coordinates import Coordinates
from emcm_plugin.surrogate.factors import Factors
from emcm_plugin.surrogate.inputs import Inputs
from emcm_plugin.surrogate.knowledge import Knowledge
from emcm_plugin.surrogate.rows import Rows
from emcm_plugin.surrogate.unseen import LabelledLevels
from emcm_plugin.tables.containers import stored_width, take_rows


class RowEncoder:
    """Learns from some reference rows how to encode any others.

    Parameters
    ----------
    inputs : Inputs
        Picks the plain columns out of raw rows.
    knowledge : Knowledge
        Any context and descriptors, whose columns have kernels of their own.

    Attributes
    ----------
    coordinates, factors : Coordinates and Factors
        Encode those two kinds of column.
    seen : LabelledLevels or None
        The levels and blanks that the labelled rows have, if there are any such rows.
    """

    def __init__(self, inputs: Inputs, knowledge: Knowledge) -> None:
        self.inputs = inputs
        self.knowledge = knowledge

    def fit_transform(self, reference: Table, n_labelled: int, typical: Mask | None = None) -> Rows:
        """Fit to rows of which the first are labelled, and the `typical` ones set the scales."""
        table = self.inputs(reference)
        check_size(reference.shape[0], stored_width(table), "columns")
        self.coordinates, cells = Coordinates.fit(table, typical)
        self.factors = Factors(self.knowledge, reference, n_labelled)
        points, overshoot = self.coordinates.of_cells(cells)
        # The points lack any column in which all the reference rows agree. If those are just the
        # labelled ones, only the cells can show that another row differs there.
        self._compares_cells = n_labelled == reference.shape[0]
        self.seen = None
        if n_labelled:
            compared = Rows(cells) if self._compares_cells else points[:n_labelled]
            self.seen = LabelledLevels(take_rows(table, slice(n_labelled)), compared)
        return self._as_rows(reference, table, cells, points, overshoot, with_unseen=True)

    def transform(self, rows: Table, *, with_unseen: bool = True) -> Rows:
        """Return the rows' points and overshoots, and by default which have something unseen."""
        table = self.inputs(rows)
        cells = self.coordinates.encoder(table)
        return self._as_rows(rows, table, cells, *self.coordinates.of_cells(cells), with_unseen)

    def _as_rows(
        self,
        rows: Table,
        table: Table,
        cells: Matrix,
        points: Rows,
        overshoot: Matrix,
        with_unseen: bool,
    ) -> Rows:
        is_unseen = None
        if self.seen and with_unseen:
            is_unseen = self.seen.lacks(table, Rows(cells) if self._compares_cells else points)
        return replace(self.factors(rows, points), is_unseen=is_unseen, overshoot=overshoot)
