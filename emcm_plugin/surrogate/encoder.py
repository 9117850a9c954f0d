"""Encode a table's rows for the surrogate, whatever the order and units of their columns."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

from emcm_plugin._typing import Floats, Mask, Matrix, Placing, Positions, Table
from emcm_plugin._validation import check_size
from emcm_plugin._warnings import quietly, warn
from emcm_plugin.models.model import Model, transform_rows
from emcm_plugin.models.parts import seed_in_place
from emcm_plugin.models.used_columns import gather
from emcm_plugin.surrogate.context import ContextEncoder
from emcm_plugin.surrogate.descriptors import LEAST_BITS, MOST_SET, Describer, RankScaler
from emcm_plugin.surrogate.rows import Rows
from emcm_plugin.tables.containers import (
    column_at,
    copy_of,
    is_numeric,
    stored_width,
    take_columns,
    take_rows,
    to_dense,
    to_floats,
    to_pandas,
)
from emcm_plugin.tables.encoder import (
    CellEncoder,
    Scaler,
    cells_at,
    cells_beyond,
    column_extremes,
    column_numbers,
    is_two_valued,
    one_hot,
    stored_cells,
)
from emcm_plugin.tables.ranking import tie_keys
from emcm_plugin.tables.row_keys import Experiments, Hashes, row_hashes
from emcm_plugin.tables.values import LEAST_NAMES, NAME_SHARE, as_text, holds_levels

_NARROW = 128  # up to this many columns are dense
_MOST_MEAN_COUNT = 10  # a round number that admits Morgan counts
_TRIED_ROWS = 16  # enough to see whether a pipeline reads a column


class Encoder:
    """Learns from some reference rows how to encode any others.

    It reads the raw columns. A pipeline's own features may have been learnt from the labels, or be
    blind to a level that no label has, so they stand in only for cells that nothing else can read.

    Parameters
    ----------
    used : array of int or None
        The positions of the columns that the model reads. By default, all.
    context, describers : mapping or None
        By position, the value at which results are wanted, and what describes a column's values.
        Those columns get kernels of their own, and the others are the plain inputs.
    pipeline : Model or None
        A model whose steps may make features of free text. `is_fitted` says whether they are.
    place : callable or None
        Puts the inputs on the scales that a search space gives them.

    Attributes
    ----------
    columns : array of int or None
        The positions of the plain inputs, unless they are all the columns.
    smooth_sources, bit_sources : array of int
        For each smooth coordinate and each bit of a fingerprint, the input that it came from.
    featurisers : list of Model
        The pipeline, if its features are the inputs.
    context : ContextEncoder or None
    experiments : Experiments
        Gives rows their keys.
    """

    def __init__(
        self,
        used: Positions | None = None,
        context: Mapping[int, Any] | None = None,
        describers: Mapping[int, Describer] | None = None,
        pipeline: Model | None = None,
        is_fitted: bool = False,
        place: Placing = None,
    ) -> None:
        self.wanted = context or {}
        self.describers = describers or {}
        self.apart = np.array([*self.wanted, *self.describers], dtype=np.intp)
        self.used = None if used is None else np.union1d(used, self.apart)
        self.featurisers = [pipeline] if pipeline else []
        self.is_fitted = is_fitted
        self.place = place

    def fit_transform(self, reference: Table, n_labelled: int, typical: Mask | None = None) -> Rows:
        """Fit the encoder, and encode the rows that it is fitted to.

        Parameters
        ----------
        reference : table of shape (n_rows, n_columns)
        n_labelled : int
            The first this many rows are labelled. What none of them has is unseen.
        typical : array of bool of shape (n_rows,), or None
            The rows that set the columns' scales. By default, all.
        """
        self._fit_inputs(reference)
        inputs = self.inputs(reference)
        check_size(reference.shape[0], stored_width(inputs), "columns")
        self._to_cells = CellEncoder(inputs)
        cells = self._to_cells(inputs)
        self._fit_coordinates(cells, typical)
        self._rank_scalers = {}
        for column, describer in self.describers.items():
            self._rank_scalers[column] = RankScaler(describer, column_at(reference, column))
        self.context = ContextEncoder(self.wanted, reference, n_labelled) if self.wanted else None

        rows = self._coordinates(cells)
        # The coordinates lack any column in which all the reference rows agree. If those are just
        # the labelled ones, only the cells can show that another row differs there.
        self._compares_cells = n_labelled == reference.shape[0]
        self._has_labels = n_labelled > 0
        if self._has_labels:
            compared = cells if self._compares_cells else rows.smooth[:n_labelled]
            self._fit_labelled(take_rows(inputs, slice(n_labelled)), compared)
        return self._completed(rows, reference, inputs, cells, with_unseen=True)

    def transform(self, table: Table, *, with_unseen: bool = True) -> Rows:
        """Encode any rows.

        Parameters
        ----------
        table : table of shape (n_rows, n_columns)
            It may be sparse though the reference rows were dense, or the reverse.
        with_unseen : bool
            Whether to work out `is_unseen`, which a scan does not need.
        """
        if self._is_sparse and not sparse.issparse(table):
            table = sparse.csr_matrix(to_floats(table))
        elif sparse.issparse(table) and not self._is_sparse:
            table = table.toarray()
        inputs = self.inputs(table)
        cells = self._to_cells(inputs)
        return self._completed(self._coordinates(cells), table, inputs, cells, with_unseen)

    def keys(self, table: Table) -> Hashes:
        """Return a number for each row, equal for rows that are the same experiment."""
        return self.experiments.keys(table)

    def inputs(self, table: Table) -> Table:
        """Return the rows' plain inputs."""
        if self.featurisers:
            return transform_rows(self.featurisers, table)
        if self.columns is not None:
            table = take_columns(table, self.columns)
        return self.place(table) if self.place else table

    def novelty(self, groups: Positions) -> float:
        """Return the share of the labelled rows that have a level which only their group has."""
        membership = one_hot(groups, groups.max() + 1).T
        n_groups = np.asarray(((membership @ self._has_level) > 0).sum(axis=0)).ravel()
        return float(np.mean(self._has_level @ (n_groups == 1) > 0))

    def unseen_variance(self, groups: Positions) -> float:
        """Return what an unseen level adds to the variance of a standardised label.

        It is taken to move a label as far as all else does. Calibrating on left-out `groups`
        allows for part of that already.
        """
        return max(1 - 2 * self.novelty(groups), 0.0)

    def warn_of_names(self, reference: Table, n_labelled: int) -> None:
        """Warn of text that differs in every row, unless a pipeline makes something of new text."""
        unlabelled = take_rows(reference, slice(n_labelled, n_labelled + _TRIED_ROWS))
        for column in self._free_text.tolist():
            cells = column_at(reference, column)
            if not holds_levels(cells) or len(cells) < LEAST_NAMES:
                continue
            if cells.nunique() < NAME_SHARE * len(cells) or self._is_featurised(unlabelled, column):
                continue
            name = column if cells.name is None else cells.name
            warn(
                f"Column {name!r} holds different text in nearly every row, so a label says "
                "nothing of any other row by it. If it holds molecules, pass "
                f'descriptors={{{name!r}: "smiles"}}. Otherwise describe it with a table or a '
                "function, or leave it out."
            )

    def _is_featurised(self, table: Table, column: int) -> bool:
        """Tell whether the pipeline's features change when rows swap their cells of a column."""
        n_rows = table.shape[0]
        if not self.featurisers or n_rows < 2:
            return bool(self.featurisers)
        rolled = np.roll(np.arange(n_rows), 1)
        if len(table.shape) == 1:
            swapped = take_rows(table, rolled)
        else:
            sources = np.tile(np.arange(n_rows)[:, None], table.shape[1])
            sources[:, column] = rolled
            swapped = gather(table, sources)
        return bool((row_hashes(self.inputs(table)) != row_hashes(self.inputs(swapped))).any())

    def _fit_inputs(self, reference: Table) -> None:
        """Find the plain inputs, and whether the pipeline must read them."""
        self._is_sparse = sparse.issparse(reference)
        every = np.arange(reference.shape[1] if len(reference.shape) > 1 else 1)
        plain = np.setdiff1d(every if self.used is None else self.used, self.apart)
        self.columns = None if self.used is None and not len(self.apart) else plain
        spellers = {at: each.names for at, each in self.describers.items() if each.has_spellings}
        self.experiments = Experiments(reference, self.used, spellers)
        inputs = reference if self.columns is None else take_columns(reference, plain)
        self._free_text = plain[_free_text_columns(inputs)]
        if not len(self._free_text):
            self.featurisers = []
        elif self.featurisers and not self.is_fitted:
            self.featurisers = _fitted_without_labels(self.featurisers[0], reference)

    def _fit_coordinates(self, cells: Matrix, typical: Mask | None) -> None:
        """Tell a fingerprint's bits from smooth columns, and scale and order those."""
        low, high = column_extremes(cells, 0)
        varies = np.flatnonzero(low < high)
        is_bit = _are_bits(_columns(cells, varies), high[varies])
        bits = varies[is_bit]
        self._bits = bits[_canonical_order(cells[:, bits])]
        self._smooth = varies[~is_bit]
        smooth = self._smooth_cells(cells)
        self._scaler = Scaler(smooth if typical is None else smooth[np.flatnonzero(typical)])
        self._order = _canonical_order(self._scaler(smooth)[1])

        sources = self._to_cells.sources[self._smooth[self._scaler.varies]]
        self.smooth_sources = sources[self._order] if len(sources) else sources
        self.bit_sources = self._to_cells.sources[self._bits]

    def _fit_labelled(self, inputs: Table, points: Matrix) -> None:
        """Note the levels, settings and blanks that the labelled rows have."""
        self._has_blanks = _blanks(inputs).any(axis=0)
        # With three values or more, the surrogate can follow a column's trend.
        self._factors: Positions = np.arange(points.shape[1])
        if not sparse.issparse(points):
            self._factors = np.flatnonzero(is_two_valued(points))
        factors = points[:, self._factors]
        low, high = column_extremes(factors, 0)
        margin = (high - low) / 2 + 1e-6
        self._seen = low - margin, high + margin
        self._has_level = sparse.csr_matrix(cells_at(factors, high))

    def _coordinates(self, cells: Matrix) -> Rows:
        """Return the coordinates of the plain inputs."""
        scaled, clipped = self._scaler(self._smooth_cells(cells))
        bits = None
        if len(self._bits):
            bits = abs(sparse.csr_matrix(cells)[:, self._bits]).sqrt()
        overshoot = sparse.csr_matrix(scaled - clipped)
        return Rows(clipped[:, self._order], bits, overshoot=overshoot)

    def _smooth_cells(self, cells: Matrix) -> Matrix:
        smooth = _columns(cells, self._smooth)
        return to_dense(smooth) if len(self._smooth) <= _NARROW else smooth

    def _completed(
        self, rows: Rows, table: Table, inputs: Table, cells: Matrix, with_unseen: bool
    ) -> Rows:
        """Add to the plain inputs' coordinates what is unseen, the descriptors and the context."""
        is_unseen = None
        if with_unseen and self._has_labels:
            compared = cells if self._compares_cells else rows.smooth
            is_beyond = cells_beyond(compared[:, self._factors], *self._seen)
            is_unseen = np.asarray(is_beyond.sum(axis=1)).ravel() > 0
            is_unseen |= _blanks(inputs)[:, ~self._has_blanks].any(axis=1)
        scalers = self._rank_scalers.items()
        described = tuple(scaler(column_at(table, column)) for column, scaler in scalers)
        everywhere = np.ones(len(rows), dtype=bool)
        rows = replace(rows, described=described, is_unseen=is_unseen, in_context=everywhere)
        return self.context.add_to(rows, table) if self.context else rows


def _free_text_columns(rows: Table) -> Positions:
    """Return the columns that hold free text or objects, whose levels would say nothing."""
    if is_numeric(rows):
        return np.arange(0)
    return np.flatnonzero(
        [
            column_numbers(column) is None and len(np.unique(as_text(column))) > len(column) / 2
            for _, column in to_pandas(rows).items()
        ]
    )


def _fitted_without_labels(model: Model, rows: Table) -> list[Model]:
    """Return the model's steps fitted to some rows, or nothing if a step needs labels."""
    try:
        with quietly():
            pipeline = make_pipeline(*clone(model.steps), "passthrough")
            seed_in_place(pipeline, 0)
            fitted = [Model(pipeline.fit(copy_of(rows)))]
            transform_rows(fitted, take_rows(rows, slice(1)))
    except Exception:  # each library has error classes of its own
        return []
    return fitted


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
    is_one_hot = n_columns <= _NARROW and not np.ptp(cells @ (is_bit & (n_set < n_rows / 2.5)))
    is_sparse = n_set[is_bit].sum() <= MOST_SET * n_rows * is_bit.sum()
    return is_bit & bool(is_bit.sum() >= LEAST_BITS and is_sparse and not is_one_hot)


def _canonical_order(points: Matrix) -> Positions:
    """Order columns by their contents, so that trees split alike however the table was laid out."""
    weights = tie_keys(np.arange(points.shape[0]), 1) / 2.0**64
    return np.argsort((weights - weights.mean()) @ points, kind="stable")


def _blanks(inputs: Table) -> Mask:
    if sparse.issparse(inputs):
        return np.asarray(np.isnan(inputs @ np.ones((inputs.shape[1], 1))))
    if is_numeric(inputs):
        return np.isnan(to_floats(inputs)).reshape(inputs.shape[0], math.prod(inputs.shape[1:]))
    return np.asarray(to_pandas(inputs).isna())
