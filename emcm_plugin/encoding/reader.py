"""Turn raw rows into `Rows`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from emcm_plugin._typing import Floats, Matrix, Table
from emcm_plugin.models.learners import predict_mean
from emcm_plugin.models.model import Model
from emcm_plugin.surrogate.coordinates import Coordinates
from emcm_plugin.surrogate.factors import Factors
from emcm_plugin.surrogate.inputs import Inputs
from emcm_plugin.surrogate.points import Points, Rows
from emcm_plugin.surrogate.unseen import LabelledLevels
from emcm_plugin.tables.containers import take_rows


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
