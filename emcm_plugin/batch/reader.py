"""Learn from some of a query's rows how to encode them, and turn raw rows into `Rows`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from emcm_plugin._typing import Floats, Mask, Placing, Positions, Table
from emcm_plugin._validation import check_size
from emcm_plugin.batch.batch_query import BatchQuery
from emcm_plugin.batch.structure import Structure
from emcm_plugin.models.adapting import Adapter
from emcm_plugin.models.model import Model, predict_mean
from emcm_plugin.models.used_columns import input_columns
from emcm_plugin.surrogate.encoder import Encoder
from emcm_plugin.surrogate.rows import Rows
from emcm_plugin.tables.containers import stored_width, take_rows
from emcm_plugin.tables.pools import BLOCK_CELLS


@dataclass(frozen=True)
class Reader:
    """Encodes raw rows, and asks the user's models about them. It can be sent to a worker.

    Attributes
    ----------
    models, members : sequence of Model
        The learner's fitted models, and those of a committee that the user gave.
    needs : frozenset
        The attributes of `Rows` to fill in, beside the points.
    chunk : int
        How many rows are predicted at once.
    """

    encoder: Encoder
    models: Sequence[Model]
    members: Sequence[Model]
    needs: frozenset[str]
    chunk: int

    @classmethod
    def fit(
        cls,
        query: BatchQuery,
        encoder: Encoder,
        reference: Table,
        structure: Structure | None,
        members: Sequence[Model] = (),
        typical: Mask | None = None,
    ) -> tuple["Reader", Rows]:
        """Return a reader and the encoded reference rows, which start with any labelled ones.

        With no `structure`, the model is not asked.
        """
        n_rows = reference.shape[0]
        n_labelled = 0 if query.X is None else query.X.shape[0]
        check_size(n_rows, query.feature_width, "columns")
        check_size(n_rows, query.n_targets * max(len(members), 1), "targets")
        needs = {"keys", "is_unseen"}
        if structure is not None:
            needs |= {"predictions", "features"} if structure.needs_features else {"predictions"}
        if members:
            needs.add("guesses")
        models = [] if structure is None else query.models
        chunk = BLOCK_CELLS // (query.model_width(members) if models or members else 1)
        encoded = encoder.fit_transform(reference, n_labelled, typical)
        encoder.warn_of_names(reference, n_labelled)
        reader = cls(encoder, models, members, frozenset(needs), chunk)
        # Only the least-squares update asks what the model makes of the labelled rows.
        n_skipped = 0 if structure is not None and structure.design else n_labelled
        return reader, reader._with_answers(reference, encoded, n_skipped)

    def only(self, needs: frozenset[str]) -> "Reader":
        """Return a reader that does less, and holds no model that it does not use."""
        models = self.models if needs & {"features", "predictions"} else []
        members = self.members if "guesses" in needs else []
        return replace(self, needs=needs, models=models, members=members)

    def __call__(self, rows: Table) -> Rows:
        """Encode raw rows."""
        encoded = self.encoder.transform(rows, with_unseen="is_unseen" in self.needs)
        return self._with_answers(rows, encoded)

    def _with_answers(self, rows: Table, encoded: Rows, n_skipped: int = 0) -> Rows:
        """Add the keys and what the models say. The first few rows' predictions may be left NaN."""
        if "keys" in self.needs:
            encoded = replace(encoded, keys=self.encoder.keys(rows))
        if "features" in self.needs:
            with self.models[0].reading("the pool"):
                encoded = replace(encoded, features=self.models[0].features(rows))
        if "predictions" in self.needs:
            encoded = replace(encoded, predictions=self._predict(self.models, rows, n_skipped))
        if "guesses" in self.needs:
            guesses = [self._predict([member], rows, n_skipped) for member in self.members]
            encoded = replace(encoded, guesses=np.stack(guesses, axis=1))
        return encoded

    def _predict(self, models: Sequence[Model], rows: Table, n_skipped: int) -> Floats:
        starts = range(n_skipped, rows.shape[0], self.chunk)
        chunks = (take_rows(rows, slice(start, start + self.chunk)) for start in starts)
        predictions = np.concatenate([predict_mean(models, chunk) for chunk in chunks])
        return np.pad(predictions, [(n_skipped, 0), (0, 0)], constant_values=np.nan)


def encoder_of(query: BatchQuery, reference: Table, place: Placing = None) -> Encoder:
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
    return Encoder(used, query.context, query.describers, model, query.is_fitted, place)
