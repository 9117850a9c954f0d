"""Predict a large pool with many models in one Numba loop, where that matches their libraries."""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from emcm_plugin._typing import Floats, Table
from emcm_plugin._warnings import quietly
from emcm_plugin.extractors import lightgbm, sklearn_trees, xgboost
from emcm_plugin.extractors.linear import LinearFeatures
from emcm_plugin.extractors.super_features import SuperFeatures
from emcm_plugin.extractors.trees import Forest, TreeFeatures
from emcm_plugin.models.libraries import has_stock_predict, is_plain_linear
from emcm_plugin.models.model import Model
from emcm_plugin.tables.containers import is_frame, is_numeric, to_floats

# Smaller pools are scored sooner than Numba loads, let alone compiles. Both are round numbers.
MIN_ROWS = 50_000
MIN_ROWS_FOR_LINEAR = 200_000

# Round numbers, not tuned. A shallow tree has far fewer leaves than there are trial rows.
_TRIAL_ROWS = 512
_MISSING_SHARE = 0.2

_LARGEST = float(np.finfo(np.float32).max)


@cache
def load_loops() -> ModuleType | None:
    """Import the loops, or return None where Numba is missing or has nowhere to cache."""
    try:
        return importlib.import_module("emcm_plugin.extractors.loops")
    except (ImportError, RuntimeError):
        return None


@dataclass(frozen=True)
class Linear:
    """A one-target linear model. `bias_feature` is the square of phi's constant."""

    weights: Floats
    intercept: float
    bias_feature: float


@dataclass
class _Group:
    """Models that one loop serves from one copy of their input. Only the first may have phi."""

    indices: list[int] = field(default_factory=list)
    arrays: list[Forest | Linear] = field(default_factory=list)


class CompiledModels:
    """Loops for those of some fitted models that can have one.

    The leading models come with `super_features`, whose squared norms the loops also give.

    Attributes
    ----------
    covers_all : bool
        Whether no model is left to its library.
    """

    def __init__(
        self,
        models: Sequence[Model],
        super_features: Sequence[SuperFeatures],
        n_rows: int,
        probe: Table,
    ) -> None:
        self.models = models
        self.super_features = dict(enumerate(super_features))
        self.loops: list[tuple[list[int], Loop]] = []
        for group in self._groups(n_rows):
            loop = self._verified_loop(group, probe)
            if loop is not None:
                self.loops.append((group.indices, loop))
        self.covers_all = sum(len(indices) for indices, _ in self.loops) == len(models)

    def predict(self, rows: Table) -> dict[int, tuple[Floats, Floats]]:
        """Return, by each model's index, its final estimator's outputs and ||phi||^2, as columns.

        A model is left out if it has no loop, or if only its library can judge these rows.
        """
        found = {}
        for indices, loop in self.loops:
            output = loop(_features(self.models[indices[0]], rows))
            if output is None:
                continue
            predictions, squared_norms = output
            for index, values in zip(indices, predictions, strict=True):
                found[index] = values[:, None], squared_norms[:, None]
        return found

    def linear_model_change(self, rows: Table) -> tuple[Floats, tuple[float, float, float]] | None:
        """Return `LinearLoop.model_change`, if one such loop gives every prediction."""
        if not self.covers_all or any(model.target_transformers for model in self.models):
            return None
        _, loop = self.loops[0]
        if len(self.loops) > 1 or not isinstance(loop, LinearLoop):
            return None
        return loop.model_change(_features(self.models[0], rows))

    def _groups(self, n_rows: int) -> list[_Group]:
        groups = []
        latest: dict[Hashable, _Group] = {}
        for index, model in enumerate(self.models):
            arrays = _as_arrays(model, self.super_features.get(index), n_rows)
            if arrays is None or load_loops() is None:
                continue
            key = _input_key(model, arrays)
            if index in self.super_features or key not in latest:
                latest[key] = _Group()
                groups.append(latest[key])
            latest[key].indices.append(index)
            latest[key].arrays.append(arrays)
        return groups

    def _verified_loop(self, group: _Group, probe: Table) -> "Loop | None":
        """Return a group's loop if it matches the libraries, which rules out link functions too."""
        models = [self.models[index] for index in group.indices]
        phi = self.super_features.get(group.indices[0])
        column_orders = {tuple(model.names) for model in models if model.names}
        if len(column_orders) > 1:
            return None
        forests = [arrays for arrays in group.arrays if isinstance(arrays, Forest)]
        loop: Loop
        if forests:
            loop = ForestLoop(forests, models[0].final.n_features_in_, with_phi=phi is not None)
        else:
            loop = LinearLoop([arrays for arrays in group.arrays if isinstance(arrays, Linear)])
        rows = _features(models[0], probe)
        if forests and loop(rows) is not None:
            rows = _trial_rows(forests, rows)
        output = loop(rows)
        if output is None:
            return None
        try:
            with quietly():
                expected = [np.ravel(model.final.predict(rows)) for model in models]
                if phi is not None:
                    expected.append(phi.squared_norms(rows)[:, 0])
        except Exception:  # the library reads some of these cells in a way that we do not know
            return None
        predictions, squared_norms = output
        for ours, theirs in zip([*predictions, squared_norms], expected, strict=False):
            if not np.abs(ours - theirs).max() <= 1e-10 * np.abs(theirs).max():
                return None
        return loop


def _features(model: Model, rows: Table) -> Table:
    with model.reading("the pool"):
        return model.features(rows)


def _as_arrays(model: Model, phi: SuperFeatures | None, n_rows: int) -> Forest | Linear | None:
    """Return a model as plain arrays, if a loop could serve it on a pool of this size."""
    if not model.is_transparent or (phi is not None and not phi.is_built_in):
        return None
    final = model.final
    extractor = None if phi is None else phi.extractor
    if n_rows >= MIN_ROWS_FOR_LINEAR and is_plain_linear(final) and hasattr(final, "coef_"):
        if not isinstance(final.coef_, np.ndarray) or final.coef_.size != final.n_features_in_:
            return None
        has_one = isinstance(extractor, LinearFeatures) and extractor.has_intercept
        return Linear(final.coef_.ravel(), float(np.ravel(final.intercept_)[0]), float(has_one))
    if not has_stock_predict(final, "sklearn", "xgboost", "lightgbm"):
        return None
    for plugin in (sklearn_trees, lightgbm, xgboost):
        extractor = extractor or plugin.emcm_feature_extractor(final)
    forest = extractor.forest() if isinstance(extractor, TreeFeatures) else None
    loops = load_loops() if forest is not None else None
    return forest if loops is not None and loops.fits_in_bytes(forest) else None


def _input_key(model: Model, arrays: Forest | Linear) -> Hashable:
    """Return a key that models share if they read the same input in the same way."""
    steps = tuple(map(id, model.steps))
    if isinstance(arrays, Forest):
        return model.final.n_features_in_, steps, arrays.cell_handling, arrays.sums_in_float32
    return model.final.n_features_in_, steps


def _trial_rows(forests: Sequence[Forest], features: Table) -> Table:
    """Return `features` and copies of them, with thresholds and missing markers in every column.

    A pool's first rows seldom hold these, yet they are where libraries differ.
    """
    handling = forests[0].cell_handling
    markers = [0.0, np.nan] if handling.takes_nan else [0.0]
    if handling.missing is not None and np.isfinite(handling.missing):  # no loop takes infinity
        markers.append(handling.missing)
    trees = [tree for forest in forests for tree in forest.trees]
    is_split = np.concatenate([tree.left for tree in trees]) >= 0
    columns = np.concatenate([tree.feature for tree in trees])[is_split]
    thresholds = np.concatenate([tree.threshold for tree in trees])[is_split]
    is_usable = np.abs(thresholds) < _LARGEST

    rng = np.random.default_rng(0)
    real = to_floats(features)
    rows = real[np.arange(_TRIAL_ROWS) % len(real)]
    for column in np.unique(columns):
        cuts = thresholds[is_usable & (columns == column)]
        just_above = np.nextafter(cuts.astype(np.float32), np.float32(np.inf))
        cells = rng.choice(np.concatenate([cuts, just_above, real[:, column]]), _TRIAL_ROWS)
        is_missing = rng.random(_TRIAL_ROWS) < _MISSING_SHARE
        rows[:, column] = np.where(is_missing, rng.choice(markers, _TRIAL_ROWS), cells)
    rows = np.vstack([real, rows])
    return pd.DataFrame(rows, columns=features.columns) if is_frame(features) else rows


class Loop(ABC):
    """The arguments of a Numba loop for one group of models, and the call that runs it."""

    n_columns: int

    @property
    def module(self) -> Any:
        """The loops. They are looked up each time, since a module cannot be sent to a worker."""
        return load_loops()

    @abstractmethod
    def __call__(self, features: Table) -> tuple[Floats, Floats] | None:
        """Return the (models, rows) predictions and ||phi||^2, or None if the libraries must."""

    def _as_array(self, features: Table) -> Floats | None:
        is_dense = isinstance(features, np.ndarray) or is_frame(features)
        # The loops check no bounds.
        if not is_dense or not is_numeric(features) or features.shape[1:] != (self.n_columns,):
            return None
        if self.module is None:  # a worker may lack Numba
            return None
        X = to_floats(features).view()
        X.flags.writeable = False  # one compiled version then serves read-only pools too
        return X


class LinearLoop(Loop):
    """One pass for any number of linear models."""

    def __init__(self, models: Sequence[Linear]) -> None:
        first, *members = models
        self.n_models = len(models)
        self.n_columns = len(first.weights)
        self.bias_feature = first.bias_feature
        # The loops take members in fours. A copy of the first model adds no disagreement.
        n_copies = -len(members) % 4 if members else 4
        padded = [first, *members, *[first] * n_copies]
        self.weights = np.array([model.weights for model in padded], dtype=np.float64)
        self.intercepts = np.array([model.intercept for model in padded])

    def __call__(self, features: Table) -> tuple[Floats, Floats] | None:
        X = self._as_array(features)
        if X is None:
            return None
        predictions = np.empty((len(self.weights), len(X)))
        squared_norms = np.empty(len(X))
        self.module.linear(X, self.weights, self.intercepts, predictions, squared_norms)
        squared_norms += self.bias_feature
        if not np.isfinite(squared_norms.sum()):
            return None
        return predictions[: self.n_models], squared_norms

    def model_change(self, features: Table) -> tuple[Floats, tuple[float, float, float]] | None:
        """Return Equation 14, with the lowest and highest prediction and the widest gap.

        Storing the predictions first would double the time.
        """
        X = self._as_array(features)
        if X is None:
            return None
        scores = np.empty(len(X))
        summary = self.module.linear_change(
            X, self.weights, self.intercepts, self.bias_feature, scores
        )
        scores /= self.n_models - 1
        return (scores, summary) if np.isfinite(scores.sum()) else None


class ForestLoop(Loop):
    """One pass for any number of tree ensembles."""

    def __init__(self, forests: Sequence[Forest], n_columns: int, with_phi: bool) -> None:
        self.n_columns = n_columns
        self.takes_nan = forests[0].cell_handling.takes_nan
        self.plan = self.module.plan_forests(forests, with_phi)
        self.starts = np.array([[forest.start] for forest in forests], self.plan.values.dtype)
        self.divisors = np.array([[forest.divisor] for forest in forests], np.float64)

    def __call__(self, features: Table) -> tuple[Floats, Floats] | None:
        X = self._as_array(features)
        if X is None:
            return None
        # Libraries differ on values beyond float32, and some refuse NaN in any column.
        lowest = (np.fmin if self.takes_nan else np.minimum).reduce(X, axis=None)
        highest = (np.fmax if self.takes_nan else np.maximum).reduce(X, axis=None)
        if not max(-lowest, highest) <= _LARGEST:
            return None
        sums = np.repeat(self.starts, len(X), axis=1)
        squared_norms = np.zeros(len(X))
        self.module.forests(X, *self.plan, sums, squared_norms)
        return sums / self.divisors, squared_norms
