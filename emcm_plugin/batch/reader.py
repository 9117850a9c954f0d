"""Learn from some of a query's rows how to encode them, and turn raw rows into `Rows`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from emcm_plugin._typing import Floats, Mask, Matrix, Placing, Positions, Table
from emcm_plugin._validation import check_size
from emcm_plugin._warnings import warn
from emcm_plugin.batch.adapting import Adapter
from emcm_plugin.batch.batch_query import BatchQuery
from emcm_plugin.batch.structure import Structure
from emcm_plugin.models.model import Model, predict_mean
from emcm_plugin.models.used_columns import gather, input_columns
from emcm_plugin.surrogate.coordinates import Coordinates
from emcm_plugin.surrogate.factors import Factors
from emcm_plugin.surrogate.inputs import Inputs
from emcm_plugin.surrogate.points import Points, Rows
from emcm_plugin.surrogate.unseen import LabelledLevels
from emcm_plugin.tables.containers import column_at, stored_width, take_rows
from emcm_plugin.tables.row_keys import row_hashes
from emcm_plugin.tables.values import LEAST_NAMES, NAME_SHARE, holds_levels

_TRIED_ROWS = 16
_PREDICTED_AT_ONCE = 2**23  # rows times labelled rows, for which a kernel model holds 64 MB


@dataclass(frozen=True)
class Reader:
    """Turns raw rows into `Rows`. It can be sent to a worker.

    Attributes
    ----------
    models, members : sequence of Model
        The learner's fitted models, and those of a committee that the user gave.
    needs : frozenset
        The attributes of `Rows` to fill in, beside the points.
    is_linear : bool
        Whether the labelled rows are predicted too.
    chunk : int
        How many rows are predicted at once.
    seen : LabelledLevels or None
        What the labelled rows have, if there are any.
    """

    inputs: Inputs
    coordinates: Coordinates
    factors: Factors
    models: Sequence[Model]
    members: Sequence[Model]
    needs: frozenset[str]
    is_linear: bool
    chunk: int
    seen: LabelledLevels | None

    def only(self, needs: frozenset[str]) -> "Reader":
        """Return a reader that does less, and holds no model that it does not use."""
        models = self.models if needs & {"features", "predictions"} else []
        return replace(
            self, needs=needs, models=models, members=self.members if "guesses" in needs else []
        )

    def __call__(self, rows: Table) -> Rows:
        """Encode raw rows."""
        inputs = self.inputs(rows)
        cells = self.coordinates.encoder(inputs)
        return self.completed(
            rows, inputs, *self.coordinates.of_cells(cells, "overshoot" in self.needs)
        )

    def completed(
        self, rows: Table, inputs: Table, points: Points, overshoot: Matrix, n_labelled: int = 0
    ) -> Rows:
        """Add all that is needed to the points of raw rows, the first of them labelled."""
        read = Rows(self.factors(rows, points), overshoot=overshoot)
        if "keys" in self.needs:
            read = replace(read, keys=self.inputs.experiments.keys(rows))
        if self.seen and "is_unseen" in self.needs:
            read = replace(read, is_unseen=self.seen.lacks(inputs, points))
        if "features" in self.needs:
            with self.models[0].reading("the pool"):
                read = replace(read, features=self.models[0].features(rows))
        if "predictions" in self.needs:
            predictions = self._predict(self.models, rows, 0 if self.is_linear else n_labelled)
            read = replace(read, predictions=predictions)
        if "guesses" in self.needs:
            guesses = [self._predict([member], rows, n_labelled) for member in self.members]
            read = replace(read, guesses=np.stack(guesses, axis=1))
        return read

    def _predict(self, models: Sequence[Model], rows: Table, start: int) -> Floats:
        starts = range(start, rows.shape[0], self.chunk)
        chunks = (take_rows(rows, slice(at, at + self.chunk)) for at in starts)
        found = np.concatenate([predict_mean(models, chunk) for chunk in chunks])
        return np.pad(found, [(start, 0), (0, 0)], constant_values=np.nan) if start else found


def inputs_of(query: BatchQuery, reference: Table, place: Placing = None) -> Inputs:
    """Return what picks the model's inputs out of rows like these."""
    check_size(reference.shape[0], stored_width(reference), "columns")
    model = query.models[0] if query.models else None
    used: Positions | None = query.used_columns
    if used is None:
        used = input_columns(model, reference)
    elif len(used) == reference.shape[1]:
        used = None
    if model and all(isinstance(step, Adapter) for step in model.steps):
        model = None
    inputs = Inputs(model, query.is_fitted, reference, used, place, query.knowledge)
    for column in inputs.free_text.tolist():
        _warn_if_only_a_name(inputs, reference, column, 0 if query.X is None else query.X.shape[0])
    return inputs


def _warn_if_only_a_name(inputs: Inputs, reference: Table, column: int, n_labelled: int) -> None:
    """Warn of text that differs in every row, unless the pipeline makes something of new text."""
    cells = column_at(reference, column)
    if (
        not holds_levels(cells)
        or len(cells) < LEAST_NAMES
        or cells.nunique() < NAME_SHARE * len(cells)
    ):
        return
    if inputs.featurisers:
        rows = take_rows(reference, slice(n_labelled, n_labelled + _TRIED_ROWS))
        if len(rows.shape) == 1:
            swapped = take_rows(rows, np.roll(np.arange(rows.shape[0]), 1))
        else:
            sources = np.tile(np.arange(rows.shape[0])[:, None], rows.shape[1])
            sources[:, column] = np.roll(sources[:, column], 1)
            swapped = gather(rows, sources)
        if rows.shape[0] < 2 or (row_hashes(inputs(rows)) != row_hashes(inputs(swapped))).any():
            return
    name = column if cells.name is None else cells.name
    warn(
        f"Column {name!r} holds different text in nearly every row, so a label says nothing of "
        f'any other row by it. If it holds molecules, pass descriptors={{{name!r}: "smiles"}}. '
        "Otherwise describe it with a table or a function, or leave it out."
    )


def read_first_rows(
    query: BatchQuery,
    inputs: Inputs,
    reference: Table,
    structure: Structure | None,
    members: Sequence[Model] = (),
    typical: Mask | None = None,
) -> tuple[Reader, Rows]:
    """Return a reader and the encoded reference rows, which start with any labelled ones.

    With no `structure`, the model is not asked.
    """
    n_rows = reference.shape[0]
    n_labelled = 0 if query.X is None else query.X.shape[0]
    table = inputs(reference)
    check_size(n_rows, max(stored_width(table), query.feature_width), "columns")
    check_size(n_rows, query.n_targets * max(len(members), 1), "targets")
    coordinates, cells = Coordinates.fit(table, typical)
    points, overshoot = coordinates.of_cells(cells, with_overshoot=True)
    seen = None
    if structure is not None and n_labelled:
        seen = LabelledLevels(take_rows(table, slice(n_labelled)), points[:n_labelled])
    wanted: dict[str, object] = {
        "keys": True,
        "overshoot": True,
        "predictions": structure is not None,
        "features": structure,
        "guesses": members,
        "is_unseen": seen,
    }
    reader = Reader(
        inputs,
        coordinates,
        Factors(query.knowledge, reference, n_labelled),
        [] if structure is None else query.models,
        members,
        frozenset(name for name, is_wanted in wanted.items() if is_wanted),
        bool(structure and structure.design),
        max(1, _PREDICTED_AT_ONCE // max(n_labelled, 1)),
        seen,
    )
    return reader, reader.completed(reference, table, points, overshoot, n_labelled)
