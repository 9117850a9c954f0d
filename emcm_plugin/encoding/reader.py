"""Turn raw rows into `Rows`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

from emcm_plugin.aliases import Floats, Mask, Placing, Table
from emcm_plugin.encoding.coordinates import Coordinates, Points
from emcm_plugin.encoding.encoder import needs_featurising
from emcm_plugin.encoding.experiments import Experiments
from emcm_plugin.encoding.rows import Rows
from emcm_plugin.encoding.unseen import LabelledLevels
from emcm_plugin.fitting.structure import Structure
from emcm_plugin.models.learners import predict_mean, transformed
from emcm_plugin.models.model import Model
from emcm_plugin.models.parts import seed_in_place
from emcm_plugin.models.quiet import quietly
from emcm_plugin.models.used_columns import input_columns
from emcm_plugin.pool.base import stored_width
from emcm_plugin.query.inputs import Query
from emcm_plugin.query.limits import check_size
from emcm_plugin.tables.containers import copy_of, take_rows

_PREDICTED_AT_ONCE = 2**23  # rows times labelled rows, for which a kernel model holds 64 MB


class Inputs:
    """The model's inputs: the raw columns that it reads.

    A pipeline's own features may have been learnt from the labels, or be blind to a level that no
    label has. So they stand in only for cells that nothing else can read, such as SMILES.
    `place` puts columns on the scales that a search space gives them.
    """

    def __init__(
        self, model: Model | None, is_fitted: bool, reference: Table, place: Placing = None
    ) -> None:
        self.place = place
        self.experiments = Experiments(reference, input_columns(model, reference))
        self.featurisers: list[Model] = []
        if model and model.steps and needs_featurising(self.experiments.inputs(reference)):
            found = model if is_fitted else _fitted_without_labels(model, reference)
            self.featurisers = [found] if found else []

    def __call__(self, rows: Table) -> Table:
        """Return the inputs of raw rows."""
        if self.featurisers:
            return transformed(self.featurisers, rows)
        inputs = self.experiments.inputs(rows)
        return self.place(inputs) if self.place else inputs


def _fitted_without_labels(model: Model, rows: Table) -> Model | None:
    try:
        with quietly():
            pipeline = make_pipeline(*clone(model.steps), "passthrough")
            seed_in_place(pipeline, 0)
            fitted = Model(pipeline.fit(copy_of(rows)))
            transformed([fitted], take_rows(rows, slice(1)))
    except Exception:  # a step may need labels, and then the rows are used as they are
        return None
    return fitted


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
    models: Sequence[Model]
    members: Sequence[Model]
    needs: frozenset[str]
    is_linear: bool
    chunk: int
    seen: LabelledLevels | None

    @classmethod
    def of(
        cls,
        query: Query,
        reference: Table,
        structure: Structure | None,
        members: Sequence[Model] = (),
        typical: Mask | None = None,
        place: Placing = None,
    ) -> "Reader":
        """Learn the encoding from reference rows, which start with any labelled ones.

        With no `structure`, the model is not asked.
        """
        n_rows = reference.shape[0]
        check_size(n_rows, stored_width(reference), "columns")
        inputs = Inputs(
            query.models[0] if query.models else None, query.is_fitted, reference, place
        )
        cells = inputs(reference)
        check_size(n_rows, max(stored_width(cells), query.feature_width), "columns")
        check_size(n_rows, query.n_targets * max(len(members), 1), "targets")
        wanted: dict[str, object] = {
            "predictions": structure is not None,
            "features": structure,
            "guesses": members,
        }
        coordinates, seen = Coordinates(cells, typical), None
        if structure is not None and query.X is not None:
            labelled = take_rows(cells, slice(query.X.shape[0]))
            wanted["is_unseen"] = seen = LabelledLevels(labelled, coordinates(labelled))
        return cls(
            inputs,
            coordinates,
            [] if structure is None else query.models,
            members,
            frozenset(name for name, is_wanted in wanted.items() if is_wanted),
            bool(structure and structure.design),
            max(1, _PREDICTED_AT_ONCE // (1 if query.X is None else query.X.shape[0])),
            seen,
        )

    def only(self, needs: frozenset[str]) -> "Reader":
        """Return a reader that does less, and holds no model that it does not use."""
        models = self.models if needs - {"guesses"} else []
        return replace(
            self, needs=needs, models=models, members=self.members if "guesses" in needs else []
        )

    def points(self, rows: Table) -> Points:
        """Return only the rows' points."""
        return self.coordinates(self.inputs(rows))

    def __call__(
        self, rows: Table, placed: tuple[Table, Points] | None = None, n_labelled: int = 0
    ) -> Rows:
        """Encode raw rows, the first of them labelled. `placed` has any inputs and points."""
        inputs, points = placed or (own := self.inputs(rows), self.coordinates(own))
        read, start = Rows(points), n_labelled
        if self.seen and "is_unseen" in self.needs:
            read = replace(read, is_unseen=self.seen.lacks(inputs, points))
        if "features" in self.needs:
            with self.models[0].reading("the pool"):
                read = replace(read, features=self.models[0].features(rows))
        if "predictions" in self.needs:
            predictions = self._predict(self.models, rows, 0 if self.is_linear else start)
            read = replace(read, predictions=predictions)
        if "guesses" in self.needs:
            guesses = [self._predict([member], rows, start) for member in self.members]
            read = replace(read, guesses=np.stack(guesses, axis=1))
        return read

    def _predict(self, models: Sequence[Model], rows: Table, start: int) -> Floats:
        starts = range(start, rows.shape[0], self.chunk)
        chunks = (take_rows(rows, slice(at, at + self.chunk)) for at in starts)
        found = np.concatenate([predict_mean(models, chunk) for chunk in chunks])
        return np.pad(found, [(start, 0), (0, 0)], constant_values=np.nan) if start else found
