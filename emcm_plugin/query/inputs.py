"""Gather and check everything that one query is given, before any costly work."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from emcm_plugin._typing import Estimator, Floats, Seed, Table
from emcm_plugin._validation import SEED_LIMIT, as_generator, check_count
from emcm_plugin.models.learners import labelled_rows, models_of, warn_of_unstored_rows
from emcm_plugin.models.libraries import is_booster
from emcm_plugin.models.model import Model, RefusedRows, predict_mean, transform_rows
from emcm_plugin.models.parts import limit_threads_in_place
from emcm_plugin.query.culprits import FindCulprits, listed
from emcm_plugin.query.misread_pools import (
    explaining_ranges,
    refuse_text_for_objects,
    warn_if_ranges,
)
from emcm_plugin.tables.containers import (
    first_nonfinite_rows,
    is_frame,
    is_numeric,
    stored_width,
    take_rows,
    to_pandas,
)
from emcm_plugin.tables.pools import Pool, Result, Scan, open_pool
from emcm_plugin.tables.schema import Schema, check_width, match_columns

_PROBE_ROWS = 16  # a round number, not tuned: these rows only try the model out
_POOL = "the pool"


@dataclass
class Query:
    """The checked inputs of one call.

    Attributes
    ----------
    models : list of Model
        One, or a CommitteeRegressor's learners. None at all if `regressor` is None.
    X, y : table and array, or None
        The labelled rows, in the form that the pool's rows are also given.
    schema, probe : Schema and table
        That form, and the pool's first few rows.
    """

    models: list[Model]
    X: Table | None
    y: Floats | None
    pool: Pool
    schema: Schema
    probe: Table
    is_fitted: bool
    rng: np.random.Generator
    n: int = 1

    @classmethod
    def read(
        cls,
        regressor: Estimator,
        X_pool: Any,
        n_instances: int = 1,
        X_training: Any = None,
        y_training: Any = None,
        random_state: Seed = None,
        progress: bool = False,
        *,
        with_gaps: bool = False,
    ) -> "Query":
        """Check a strategy's arguments."""
        n, rng = check_count(n_instances, "n_instances"), as_generator(random_state)
        models = [] if regressor is None else models_of(regressor)
        X, y = labelled_rows(regressor, X_training, y_training, with_gaps)
        if X_training is None:
            warn_of_unstored_rows(regressor)
        with explaining_ranges(X_pool):
            pool = open_pool(X_pool, progress=progress)
            if not pool.n_rows:
                raise ValueError("X_pool is empty. Give it at least one row.")
            if n > pool.n_rows:
                raise ValueError(
                    f"n_instances is {n}, which exceeds the {pool.n_rows} rows in the pool. Ask "
                    "for fewer."
                )
            head = first_rows(pool)
            like, name = (head, "X_pool") if X is None else (X, "X_training")
            pool.schema = schema = _schema(models, like, name)
            probe = schema.conform(head)
        if X is not None:
            X = schema.conform(X, "X_training")
        is_fitted = bool(models) and all(model.is_fitted(probe) for model in models)
        if is_fitted and X is None:
            refuse_text_for_objects(models[0], probe)
        warn_if_ranges(X_pool, stored_width(probe) if is_fitted or X is not None else None)
        return cls(models, X, y, pool, schema, probe, is_fitted, rng, n)

    @cached_property
    def tie_seed(self) -> int:
        """Drawn on first use, after the committee's seeds."""
        return int(self.rng.integers(SEED_LIMIT))

    def require_fitted(self) -> None:
        """Refuse to go on without a fitted model."""
        if not self.models:
            raise TypeError("regressor is None. Pass a modAL learner or a fitted estimator.")
        if not self.is_fitted:
            raise ValueError(
                f"{self.models[0].name} is not fitted. This strategy needs a model fitted to "
                "labelled rows (X_training and y_training). With no labels yet, start with "
                "emcm_batch_sampling, greedy_sampling or random_sampling."
            )

    def require_labels(self, alternative: str = "") -> tuple[Table, Floats]:
        """Return the labelled rows and their labels, or say how to supply them."""
        if self.X is None or self.y is None:
            raise ValueError(
                "This strategy needs the labelled rows that the model was trained on. "
                f"Pass X_training and y_training{alternative}."
            )
        return self.X, self.y

    def check_rows(self) -> None:
        """Try a fitted model on rows with NaN or infinity, wherever they are in reach."""
        if not self.is_fitted:
            return
        if self.X is not None:
            suspects = first_nonfinite_rows(self.X)
            if len(suspects):
                self.predict(take_rows(self.X, suspects), "labelled rows with NaN or infinity")
        if self.models[0].steps or not is_numeric(self.probe):
            self.predict(self.probe)
        # On Dask this would cost a whole pass, so such rows are refused as they are scored.
        if not self.pool.is_remote:
            self.pool.scan(Scan(self._check_block, lambda _: None))

    def _check_block(self, block: Table, offset: int) -> None:
        suspects = first_nonfinite_rows(block)
        try:
            if len(suspects):
                predict_mean(self.models, take_rows(block, suspects))
        except RefusedRows:
            # The model may take missing cells in some columns.
            refused = FindCulprits(self.models).visit(take_rows(block, suspects), 0)
            first = suspects[min(refused, default=0)]
            what = f"pool rows with NaN or infinity, such as position {offset + first}"
            self.predict(take_rows(block, suspects), what)

    def predict(self, rows: Table, what: str = _POOL) -> Floats:
        """Return the learner's (rows, targets) predictions, which must be finite."""
        with self.naming_rows() if what == _POOL else nullcontext():
            return predict_mean(self.models, rows, what)

    def features(self, rows: Table) -> Table:
        """Return what the last step of a fitted pipeline sees, or else the rows themselves."""
        with self.naming_rows():
            return transform_rows(self.models if self.is_fitted else [], rows)

    @contextmanager
    def naming_rows(self, members: Sequence[Model] = ()) -> Iterator[None]:
        """Add positions to a complaint of the learner's models, or of these members, about rows."""
        try:
            yield
        except RefusedRows as error:
            for models in filter(None, (self.models, members)):
                search = FindCulprits(models)
                if found := self.pool.scan(Scan(search.visit, search.merge)):
                    raise ValueError(f"{listed(found, 'X_pool')} {error}") from error
                if self.X is not None and (found := search.visit(self.X, 0)):
                    raise ValueError(f"{listed(found, 'X_training')} {error}") from error
            raise

    @property
    def n_targets(self) -> int:
        """How many labels a row has, or 0 if there are none."""
        return 0 if self.y is None else int(self.y[0].size)

    @property
    def feature_width(self) -> int:
        """How many values a row stores once it is through the pipeline."""
        has_steps = self.is_fitted and self.models[0].steps
        return stored_width(self.features(self.probe)) if has_steps else 1

    def scan(self, scan: Scan[Result], members: Sequence[Model] = ()) -> Result:
        """Run a scan that uses the learner's models and these members."""
        if self.pool.is_remote:
            # Each Dask task has one core, and the user's models must stay as they are.
            # Those that cannot be copied can still be shared by Dask's threads.
            with suppress(TypeError, copy.Error):
                scan, models = copy.deepcopy((scan, [*self.models, *members]))
                for model in models:
                    limit_threads_in_place([*model.steps, model.final])
        with self.naming_rows(members):
            return self.pool.scan(scan)


def first_rows(pool: Pool) -> Table:
    """Return a few rows on which to try a model."""
    return pool.take(np.arange(min(_PROBE_ROWS, pool.n_rows)))


def _schema(models: list[Model], like: Table, name: str) -> Schema:
    """Take the form from the labelled rows, and the column order from the model."""
    if not models:
        return Schema.from_rows(like)
    model = models[0]
    names, n_columns = model.names, model.n_columns
    if names is not None and is_frame(like):
        return Schema.from_rows(match_columns(like, names, name))
    # Models disagree on what to count as the columns of an image or a sequence.
    if n_columns is not None and len(like.shape) <= 2:
        check_width(like, (n_columns,), name)
    if names is not None and not sparse.issparse(like):
        if model.steps or not is_booster(model.final):
            return Schema.from_rows(to_pandas(like).set_axis(pd.Index(names), axis=1))
    return Schema.from_rows(like, names)
