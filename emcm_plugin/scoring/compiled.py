"""Decide which models the loops reproduce exactly, and run the loops for them."""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cache
from types import ModuleType

import numpy as np

from emcm_plugin._typing import Floats, Table
from emcm_plugin.extractors import lightgbm, sklearn_trees, xgboost
from emcm_plugin.extractors.features import SuperFeatures
from emcm_plugin.extractors.linear import LinearFeatures
from emcm_plugin.extractors.trees import Forest, TreeFeatures
from emcm_plugin.models.libraries import has_stock_predict, is_plain_linear
from emcm_plugin.models.model import Model
from emcm_plugin.scoring.forest_plan import fits_in_bytes, plan_forests
from emcm_plugin.tables.containers import is_frame, is_numeric, to_floats

# Smaller pools are scored sooner than Numba loads, let alone compiles. Both are round numbers.
MIN_ROWS_FOR_TREES = 50_000
MIN_ROWS_FOR_LINEAR = 200_000

_LARGEST = float(np.finfo(np.float32).max)


@cache
def load_loops() -> ModuleType | None:
    """Import the loops, or return None where Numba is missing or has nowhere to cache."""
    try:
        return importlib.import_module("emcm_plugin.scoring.loops")
    except (ImportError, RuntimeError):
        return None


@dataclass(frozen=True)
class Line:
    """A one-target linear model. `bias_feature` is the square of phi's constant."""

    weights: Floats
    intercept: float
    bias_feature: float


def describe(model: Model, phi: SuperFeatures | None, n_rows: int) -> Forest | Line | None:
    """Return a model as plain arrays, if a loop could serve it on a pool of this size."""
    core, extractor = model.final, None if phi is None else phi.extractor
    if not model.is_transparent or (phi is not None and not phi.is_built_in):
        return None
    if n_rows >= MIN_ROWS_FOR_LINEAR and is_plain_linear(core) and hasattr(core, "coef_"):
        if not isinstance(core.coef_, np.ndarray) or core.coef_.size != core.n_features_in_:
            return None
        has_one = isinstance(extractor, LinearFeatures) and extractor.has_intercept
        return Line(core.coef_.ravel(), float(np.ravel(core.intercept_)[0]), float(has_one))
    if n_rows < MIN_ROWS_FOR_TREES or not has_stock_predict(core, "sklearn", "xgboost", "lightgbm"):
        return None
    for plugin in (sklearn_trees, xgboost, lightgbm):
        extractor = extractor or plugin.emcm_feature_extractor(core)
    forest = extractor.forest() if isinstance(extractor, TreeFeatures) else None
    return forest if forest is not None and fits_in_bytes(forest) else None


def group_key(model: Model, form: Forest | Line) -> Hashable:
    """Return a key that models share when they can be scored from one copy of their input."""
    kind = (form.reading, form.sums_in_float32) if isinstance(form, Forest) else None
    return kind, model.final.n_features_in_, *map(id, model.steps)


class Kernel(ABC):
    """Predictions of models that share a `group_key`, and the first one's ||phi||^2."""

    n_columns: int

    @abstractmethod
    def __call__(self, features: Table) -> tuple[Floats, Floats] | None:
        """Return both, or None for a block that only the libraries can judge."""

    def _matrix(self, features: Table) -> Floats | None:
        is_dense = isinstance(features, np.ndarray) or is_frame(features)
        # The loops check no bounds.
        if not is_dense or not is_numeric(features) or features.shape[1:] != (self.n_columns,):
            return None
        X = to_floats(features).view()
        X.flags.writeable = False  # one compiled version then serves read-only pools too
        return X


class LinearKernel(Kernel):
    """One pass for any number of linear models."""

    def __init__(self, lines: Sequence[Line]) -> None:
        self.n_columns, self.bias_feature = len(lines[0].weights), lines[0].bias_feature
        self.n_models = len(lines)
        # The loops take members in fours. A copy of the first model adds no disagreement.
        lines = [*lines, *[lines[0]] * (4 if len(lines) == 1 else (1 - len(lines)) % 4)]
        self.weights = np.array([line.weights for line in lines], dtype=np.float64)
        self.intercepts = np.array([line.intercept for line in lines])

    def __call__(self, features: Table) -> tuple[Floats, Floats] | None:
        X, loops = self._matrix(features), load_loops()
        if X is None or loops is None:
            return None
        predictions, squares = np.empty((len(self.weights), len(X))), np.empty(len(X))
        loops.linear(X, self.weights, self.intercepts, predictions, squares)
        squares += self.bias_feature
        return (predictions[: self.n_models], squares) if np.isfinite(squares.sum()) else None

    def model_change(self, features: Table) -> tuple[Floats, tuple[float, float, float]] | None:
        """Return Equation 14 and its extent. Storing predictions would double the time."""
        X, loops = self._matrix(features), load_loops()
        if X is None or loops is None:
            return None
        scores = np.empty(len(X))
        extent = loops.linear_change(X, self.weights, self.intercepts, self.bias_feature, scores)
        scores /= self.n_models - 1
        return (scores, extent) if np.isfinite(scores.sum()) else None


class ForestKernel(Kernel):
    """One pass for any number of tree ensembles."""

    def __init__(self, forests: Sequence[Forest], n_columns: int, with_phi: bool) -> None:
        self.n_columns, self.takes_nan = n_columns, forests[0].reading.takes_nan
        self.plan = plan_forests(forests, with_phi)
        self.starts = np.array([[forest.start] for forest in forests], self.plan.values.dtype)
        self.divisors = np.array([[forest.divisor] for forest in forests], np.float64)

    def __call__(self, features: Table) -> tuple[Floats, Floats] | None:
        X, loops = self._matrix(features), load_loops()
        if X is None or loops is None:
            return None
        # Libraries differ on values beyond float32, and some refuse NaN in any column.
        low, high = (np.fmin, np.fmax) if self.takes_nan else (np.minimum, np.maximum)
        if not max(-low.reduce(X, axis=None), high.reduce(X, axis=None)) <= _LARGEST:
            return None
        sums, squares = np.repeat(self.starts, len(X), axis=1), np.zeros(len(X))
        loops.forests(X, *self.plan, sums, squares)
        return sums / self.divisors, squares


def build_kernel(forms: Sequence[Forest | Line], n_columns: int, with_phi: bool) -> Kernel:
    """Return the loop for models that share a `group_key`."""
    forests = [form for form in forms if isinstance(form, Forest)]
    if forests:
        return ForestKernel(forests, n_columns, with_phi)
    return LinearKernel([form for form in forms if isinstance(form, Line)])
