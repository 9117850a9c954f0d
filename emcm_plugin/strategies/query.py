"""Gather and check everything that one query is given, before any costly work."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from tqdm.auto import tqdm

from emcm_plugin._typing import Advance, Estimator, Floats, Seed, Table
from emcm_plugin._validation import SEED_LIMIT, as_generator, check_count
from emcm_plugin.models.learners import check_rows_are_stored, label_form, labelled_rows, models_of
from emcm_plugin.models.libraries import has_stock_fit, is_booster
from emcm_plugin.models.loss import Loss, loss_of
from emcm_plugin.models.model import Model, RefusedRows, predict_mean, transform_rows
from emcm_plugin.models.parts import limit_threads_in_place
from emcm_plugin.models.used_columns import input_columns
from emcm_plugin.strategies.refused_rows import (
    FindRefusedRows,
    describe_positions,
    refuse_text_for_objects,
)
from emcm_plugin.tables.containers import (
    evenly_spaced,
    first_nonfinite_rows,
    is_frame,
    is_numeric,
    stored_width,
    take_rows,
    to_pandas,
)
from emcm_plugin.tables.labels import LabelForm
from emcm_plugin.tables.pools import BLOCK_CELLS, MIN_BLOCK_ROWS, Pool, Result, Scan, open_pool
from emcm_plugin.tables.row_keys import RowSet
from emcm_plugin.tables.schema import (
    Schema,
    check_width,
    match_columns,
)

_PROBE_ROWS = 16  # a round number, not tuned: these rows only try the model out
_TYPICAL_ROWS = 1024  # a round number: enough to give an ensemble member's mean output
_POOL = "the pool"

_RANGE_ENDS = [["low", "high"], ["min", "max"], ["lower", "upper"]]
_LIKE_RANGES = (
    "{name} looks like one (low, high) range for each input, but a pool is a table of candidate "
    "rows. Describe the ranges with SearchSpace, and pass its sample."
)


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
    n_instances : int
        The number of rows to pick.
    pool_name : str
        The caller's name for the pool, for errors.
    label_form : LabelForm
        The form in which the user holds the labels.
    progress : bool
        Whether long steps show a bar.
    """

    models: list[Model]
    X: Table | None
    y: Floats | None
    pool: Pool
    schema: Schema
    probe: Table
    is_fitted: bool
    rng: np.random.Generator
    n_instances: int = 1
    pool_name: str = "X_pool"
    label_form: LabelForm = LabelForm()
    progress: bool = False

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
        needs_labels: bool = True,
        pool_name: str = "X_pool",
    ) -> "Query":
        """Check a strategy's arguments.

        `with_gaps` lets a row lack some of its targets. Without `needs_labels`, a learner need not
        have kept its labelled rows.
        """
        n_instances = check_count(n_instances, "n_instances")
        rng = as_generator(random_state)
        models = [] if regressor is None else models_of(regressor)
        X, y = labelled_rows(regressor, X_training, y_training, with_gaps)
        if X_training is None and needs_labels:
            check_rows_are_stored(regressor)

        with _explaining_ranges(X_pool, pool_name):
            pool = open_pool(X_pool, pool_name, progress)
            _check_pool_size(pool, pool_name, n_instances)
            head = first_rows(pool)
            if X is None:
                schema = _schema(models, head, pool_name)
            else:
                schema = _schema(models, X, "X_training")
            probe = schema.conform(head, pool_name)
        pool.schema = schema
        if X is not None:
            X = schema.conform(X, "X_training")

        is_fitted = bool(models) and all(model.is_fitted(probe) for model in models)
        if is_fitted and X is None:
            refuse_text_for_objects(models[0], probe, pool_name)
        knows_columns = is_fitted or X is not None
        _check_not_ranges(X_pool, pool_name, stored_width(probe) if knows_columns else None)
        form = label_form(regressor, y_training)
        return cls(
            models,
            X,
            y,
            pool,
            schema,
            probe,
            is_fitted,
            rng,
            n_instances,
            pool_name,
            form,
            progress,
        )

    @cached_property
    def tie_seed(self) -> int:
        """The seed that breaks ties. It is drawn on first use, after the committee's seeds."""
        return int(self.rng.integers(SEED_LIMIT))

    @cached_property
    def loss(self) -> Loss:
        """The loss that the model is fitted with."""
        if not self.is_fitted:
            return Loss()
        with self.naming_rows(), self.models[0].reading(_POOL):
            return loss_of(self.models, self.probe)

    @contextmanager
    def progress_bar(self, text: str, total: int, unit: str) -> Iterator[Advance]:
        """Yield what advances the bar of one step of the query, if `progress` asks for bars."""
        if not self.progress:  # even a disabled bar starts a thread
            yield no_progress
            return
        with tqdm(total=total, desc=text, unit=unit) as bar:
            yield bar.update

    def typical_rows(self) -> Table:
        """Return an even sample of the labelled rows or, if those are unknown, of the pool."""
        if self.X is None:
            return self.pool.take(evenly_spaced(self.pool.n_rows, _TYPICAL_ROWS))
        return take_rows(self.X, evenly_spaced(self.X.shape[0], _TYPICAL_ROWS))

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

    def labelled_set(self) -> RowSet | None:
        """Return the labelled rows, to be looked up by the columns that the model reads."""
        if self.X is None:
            return None
        if len(self.models) == 1 and self.models[0].all_steps:
            return RowSet(self.X, input_columns(self.models[0], self.X))
        return RowSet(self.X)

    def read_rows(
        self, X: Any, name: str, limit: int | None = None, is_predicted: bool = True
    ) -> Table | None:
        """Return up to `limit` further rows in the others' form, once the model has taken them."""
        if X is None:
            return None
        source = open_pool(X, name)
        if not source.n_rows:
            return None
        positions = np.arange(source.n_rows)
        if limit is not None and source.n_rows > limit:
            positions = self.rng.choice(source.n_rows, limit, replace=False)
        rows = self.schema.conform(source.take(positions), name)
        if self.is_fitted and is_predicted:
            self.predict(rows, name)
        elif self.is_fitted:
            with self.models[0].reading(name):
                self.models[0].transform(rows)
        return rows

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
            # The model may take missing cells in some columns, so find a row that it does refuse.
            refused = FindRefusedRows(self.models).visit(take_rows(block, suspects), 0)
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
                search = FindRefusedRows(models)
                name = self.pool_name
                positions = self.pool.scan(Scan(search.visit, search.merge))
                if not positions and self.X is not None:
                    name = "X_training"
                    positions = search.visit(self.X, 0)
                if positions:
                    raise ValueError(f"{describe_positions(positions, name)} {error}") from error
            raise

    @property
    def n_labelled(self) -> int:
        """How many labelled rows there are."""
        return 0 if self.X is None else int(self.X.shape[0])

    @property
    def has_labels(self) -> bool:
        """Whether there are labels enough to fit a model."""
        return self.y is not None and len(self.y) > 1

    @property
    def n_targets(self) -> int:
        """How many labels a row has, or 0 if there are none."""
        return 0 if self.y is None else int(self.y[0].size)

    @property
    def feature_width(self) -> int:
        """How many values a row stores once it is through the pipeline."""
        if self.is_fitted and self.models[0].steps:
            return stored_width(self.features(self.probe))
        return 1

    def model_width(self, members: Sequence[Model] = ()) -> int:
        """Return how many values the models hold for each row, as far as blocks allow for that."""
        if not self.is_fitted:
            return 1
        widths = [model.width for model in (*self.models, *members)]
        # Another library's model may hold its training rows where we cannot see them.
        if self.X is not None and not has_stock_fit(self.models[0].final):
            widths.append(self.X.shape[0])
        if self.models[0].steps:
            with self.naming_rows(), self.models[0].reading(_POOL):
                outputs = list(self.models[0].step_outputs(self.probe))
            widths += [stored_width(output) for output in outputs if hasattr(output, "shape")]
        return min(max(widths), BLOCK_CELLS // MIN_BLOCK_ROWS)

    def scan(self, scan: Scan[Result], members: Sequence[Model] = ()) -> Result:
        """Run a scan that uses the learner's models and these members."""
        # A threaded scan asks no library to predict.
        if self.pool.n_rows > MIN_BLOCK_ROWS and not scan.threaded:
            scan = replace(scan, width=max(scan.width, self.model_width(members)))
        if self.pool.is_remote:
            # Each Dask task has one core, and the user's models must stay as they are.
            # Those that cannot be copied can still be shared by Dask's threads.
            with suppress(Exception):  # whatever a model raises when it is copied
                scan, models = copy.deepcopy((scan, [*self.models, *members]))
                for model in models:
                    limit_threads_in_place([*model.steps, model.final])
        with self.naming_rows(members):
            return self.pool.scan(scan)


def no_progress(n_done: int) -> None:
    """Stand in for a progress bar that is not shown."""


def first_rows(pool: Pool) -> Table:
    """Return a few rows on which to try a model."""
    return pool.take(np.arange(min(_PROBE_ROWS, pool.n_rows)))


def _check_pool_size(pool: Pool, name: str, n_instances: int) -> None:
    if not pool.n_rows:
        raise ValueError(f"{name} is empty. Give it at least one row.")
    if n_instances > pool.n_rows:
        raise ValueError(
            f"n_instances is {n_instances}, which exceeds the {pool.n_rows} rows in the pool. Ask "
            "for fewer."
        )


def _schema(models: list[Model], rows: Table, name: str) -> Schema:
    """Return the container and dtypes of some rows, with the columns in the model's order."""
    if not models:
        return Schema.from_rows(rows)
    model = models[0]
    names = model.names
    if names is not None and is_frame(rows):
        return Schema.from_rows(match_columns(rows, names, name))
    # Models disagree on what to count as the columns of an image, a sequence or another object.
    holds_objects = len(rows.shape) == 1 and not is_numeric(rows)
    if model.n_columns is not None and len(rows.shape) <= 2 and not holds_objects:
        check_width(rows, (model.n_columns,), name)
    # A model that was fitted to a frame wants one again. Only a bare booster takes either.
    if names is not None and not sparse.issparse(rows):
        if model.steps or not is_booster(model.final):
            return Schema.from_rows(to_pandas(rows).set_axis(pd.Index(names), axis=1))
    return Schema.from_rows(rows, names)


@contextmanager
def _explaining_ranges(X_pool: Any, name: str) -> Iterator[None]:
    """Add the likely cause to a refusal of a pool that looks like ranges."""
    try:
        yield
    except (TypeError, ValueError) as error:
        if not _looks_like_ranges(X_pool):
            raise
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"{error} {_LIKE_RANGES.format(name=name)}") from error


def _check_not_ranges(X_pool: Any, name: str, n_inputs: int | None) -> None:
    """Refuse tuples that pass for rows, where they could as well be one range for each input."""
    if isinstance(X_pool, pd.DataFrame) and len(X_pool) == 2:
        if [str(end).strip().lower() for end in X_pool.index] in _RANGE_ENDS:
            raise ValueError(
                f"{_LIKE_RANGES.format(name=name)} If these are rows, give them other names."
            )
    elif _looks_like_ranges(X_pool) and n_inputs in (None, len(X_pool)):
        if all(isinstance(pair, tuple) for pair in X_pool):
            raise ValueError(
                f"{_LIKE_RANGES.format(name=name)} If these are rows, pass them as an array."
            )


def _looks_like_ranges(X_pool: Any) -> bool:
    pairs = list(X_pool.values()) if isinstance(X_pool, Mapping) else X_pool
    return isinstance(pairs, list | tuple) and len(pairs) > 0 and all(map(_is_range, pairs))


def _is_range(pair: Any) -> bool:
    is_pair = isinstance(pair, list | tuple) and len(pair) == 2
    return is_pair and all(isinstance(end, Real) for end in pair) and pair[0] < pair[1]
