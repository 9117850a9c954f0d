"""Predict a large pool with many models in one Numba loop, where that matches their libraries."""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from types import ModuleType
from typing import Any

import joblib
import numpy as np
import pandas as pd
from scipy import sparse, special
from sklearn.utils import gen_batches

from emcm_plugin._typing import Floats, Matrix, Positions, Table
from emcm_plugin._warnings import quietly
from emcm_plugin.extractors import lightgbm, sklearn_trees, xgboost
from emcm_plugin.extractors.layout import Deep, lay_out
from emcm_plugin.extractors.linear import LinearFeatures
from emcm_plugin.extractors.super_features import SuperFeatures
from emcm_plugin.extractors.trees import Forest, TreeFeatures, category_columns
from emcm_plugin.models.libraries import has_stock_predict, is_plain_linear
from emcm_plugin.models.model import Model
from emcm_plugin.tables.containers import is_frame, is_numeric, take_rows, to_floats, to_pandas
from emcm_plugin.tables.encoder import one_hot
from emcm_plugin.tables.pools import BLOCK_CELLS

# Smaller pools are scored sooner than Numba loads, let alone compiles. Both are round numbers.
MIN_ROWS = 50_000
MIN_ROWS_FOR_LINEAR = 200_000

# Round numbers, not tuned. A shallow tree has far fewer leaves than there are trial rows.
_TRIAL_ROWS = 512
_MISSING_SHARE = 0.2

_LARGEST = float(np.finfo(np.float32).max)
_NEW_LEVEL = "a level that no model has seen"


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
    levels: dict[int, pd.Index] = field(default_factory=dict)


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
        for group in self._groups(n_rows, probe):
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

    def _groups(self, n_rows: int, probe: Table) -> list[_Group]:
        groups = []
        latest: dict[Hashable, _Group] = {}
        for index, model in enumerate(self.models):
            phi = self.super_features.get(index)
            if not model.is_transparent or (phi is not None and not phi.is_built_in):
                continue
            arrays: Forest | Linear | None = _as_linear(model, phi, n_rows)
            levels = {}
            if arrays is None and (trees := _tree_features(model, phi)):
                arrays = trees.forest()
                levels = trees.levels(_features(model, probe))
            if arrays is None or load_loops() is None:
                continue
            key = _input_key(model, arrays, levels)
            if phi is not None or key not in latest:
                latest[key] = _Group(levels=levels)
                groups.append(latest[key])
            latest[key].indices.append(index)
            latest[key].arrays.append(arrays)
        return groups

    def _verified_loop(self, group: _Group, probe: Table) -> "Loop | None":
        """Return a group's loop, with each model's link, if it matches the libraries."""
        models = [self.models[index] for index in group.indices]
        phi = self.super_features.get(group.indices[0])
        column_orders = {tuple(model.names) for model in models if model.names}
        if len(column_orders) > 1:
            return None
        rows = _features(models[0], probe)
        forests = [arrays for arrays in group.arrays if isinstance(arrays, Forest)]
        loop: Loop
        try:
            if forests:
                n_columns = models[0].final.n_features_in_
                loop = ForestLoop(forests, n_columns, group.levels, with_phi=phi is not None)
                if loop(rows) is not None:
                    rows = models[0].safe_input(_trial_rows(forests, group.levels, rows))
            else:
                loop = LinearLoop([arrays for arrays in group.arrays if isinstance(arrays, Linear)])
            output = loop(rows)
            if output is None:
                return None
            with quietly():
                expected = [np.ravel(model.final.predict(rows)) for model in models]
                if phi is not None and not _are_close(output[1], phi.squared_norms(rows)[:, 0]):
                    return None
        except Exception:  # the library reads some of these cells in a way that we do not know
            return None
        if not isinstance(loop, ForestLoop):
            return loop if all(map(_are_close, output[0], expected)) else None
        return loop if loop.find_links(output[0], expected) else None


def _are_close(ours: Floats, theirs: Floats, tolerance: float = 1e-10) -> bool:
    return bool(np.abs(ours - theirs).max() <= tolerance * np.abs(theirs).max())


def _features(model: Model, rows: Table) -> Table:
    with model.reading("the pool"):
        return model.features(rows)


def _as_linear(model: Model, phi: SuperFeatures | None, n_rows: int) -> Linear | None:
    """Return a linear model as plain arrays, if a loop should serve it on a pool of this size."""
    final = model.final
    if n_rows < MIN_ROWS_FOR_LINEAR or not (is_plain_linear(final) and hasattr(final, "coef_")):
        return None
    if not isinstance(final.coef_, np.ndarray) or final.coef_.size != final.n_features_in_:
        return None
    extractor = None if phi is None else phi.extractor
    has_one = isinstance(extractor, LinearFeatures) and extractor.has_intercept
    return Linear(final.coef_.ravel(), float(np.ravel(final.intercept_)[0]), float(has_one))


def _tree_features(model: Model, phi: SuperFeatures | None) -> TreeFeatures | None:
    """Return what reads a model's trees, if it has any and predicts as its library does."""
    if not has_stock_predict(model.final, "sklearn", "xgboost", "lightgbm"):
        return None
    extractor = None if phi is None else phi.extractor
    for plugin in (sklearn_trees, lightgbm, xgboost):
        extractor = extractor or plugin.emcm_feature_extractor(model.final)
    return extractor if isinstance(extractor, TreeFeatures) else None


def _input_key(model: Model, arrays: Forest | Linear, levels: dict[int, pd.Index]) -> Hashable:
    """Return a key that models share if they read the same input in the same way."""
    steps: Hashable = tuple(map(id, model.steps))
    # An encoder that was refitted has often learnt just the same.
    with suppress(Exception):  # whatever a step raises when it is pickled
        steps = joblib.hash(model.steps) if model.steps else steps
    if isinstance(arrays, Linear):
        return model.final.n_features_in_, steps
    coding = tuple((column, *values.tolist()) for column, values in levels.items())
    return (
        model.final.n_features_in_,
        steps,
        coding,
        repr(arrays.cell_handling),
        arrays.sums_in_float32,
    )


def _trial_rows(forests: Sequence[Forest], levels: dict[int, pd.Index], features: Table) -> Table:
    """Return copies of `features`, with thresholds, levels and missing markers in every column.

    A pool's first rows seldom hold these, yet they are where libraries differ.
    """
    handling = forests[0].cell_handling
    markers = [0.0, np.nan] if handling.takes_nan else [0.0]
    if handling.missing is not None and np.isfinite(handling.missing):  # no loop takes infinity
        markers.append(handling.missing)
    trees = [tree for forest in forests for tree in forest.trees]
    columns = np.concatenate([tree.feature for tree in trees])
    thresholds = np.concatenate([tree.threshold for tree in trees])
    is_split = np.concatenate([tree.left for tree in trees]) >= 0
    is_usable = is_split & (np.abs(thresholds) < _LARGEST)
    coded = np.concatenate([tree.feature[tree.level_nodes] for tree in trees])
    codes = np.concatenate([tree.level_codes for tree in trees])

    rng = np.random.default_rng(0)
    cells = {}
    for column in {*np.unique(columns[is_split]).tolist(), *levels}:
        if column in levels:
            values = [*levels[column].tolist(), np.nan]
            values += [_NEW_LEVEL] if isinstance(values[0], str) else []
            cells[column] = pd.Series(values).to_numpy()[
                rng.integers(len(values), size=_TRIAL_ROWS)
            ]
            continue
        cuts = rng.choice(np.append(thresholds[is_usable & (columns == column)], 0), _TRIAL_ROWS)
        just_above = np.nextafter(cuts.astype(np.float32), np.float32(np.inf))
        drawn = rng.choice(np.r_[cuts, just_above, codes[coded == column]], _TRIAL_ROWS)
        is_missing = rng.random(_TRIAL_ROWS) < _MISSING_SHARE
        cells[column] = np.where(is_missing, rng.choice(markers, _TRIAL_ROWS), drawn)
    return _with_cells(features, cells)


def _with_cells(features: Table, cells: dict[int, Any]) -> Table:
    """Repeat some rows to `_TRIAL_ROWS`, in their own container, and replace some columns."""
    rows = take_rows(features, np.arange(_TRIAL_ROWS) % features.shape[0])
    if sparse.issparse(rows):
        columns = np.array(list(cells), dtype=np.intp)
        values = np.nan_to_num(np.reshape(list(cells.values()), (-1, _TRIAL_ROWS)).T)
        return sparse.csr_matrix(values) @ one_hot(columns, rows.shape[1])
    frame = to_pandas(rows).reset_index(drop=True)
    categories = category_columns(frame)
    for column, values in cells.items():
        frame.isetitem(column, pd.Categorical(values) if column in categories else values)
    return (
        frame if is_frame(features) else frame.to_numpy(dtype=float if is_numeric(rows) else object)
    )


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


def _identity(raw: Floats) -> Floats:
    return raw


def _signed_square(raw: Floats) -> Floats:
    return raw * abs(raw)


# From the raw output to the prediction. The last is that of LightGBM's reg_sqrt.
_INVERSE_LINKS = (_identity, np.exp, special.expit, _signed_square)


class ForestLoop(Loop):
    """One pass for any number of tree ensembles.

    Parameters
    ----------
    levels : dict
        By position, the level of each code in the columns that the library codes.
    """

    def __init__(
        self, forests: Sequence[Forest], n_columns: int, levels: dict[int, pd.Index], with_phi: bool
    ) -> None:
        self.n_columns = n_columns
        self.levels = levels
        self.handling = forests[0].cell_handling
        self.layout = lay_out(forests, with_phi)
        self.dtype = self.layout.trees.values.dtype
        self.starts = np.array([[forest.start] for forest in forests], self.dtype)
        self.divisors = np.array([[forest.divisor] for forest in forests], np.float64)
        self.links: list[Callable[[Floats], Floats]] = [_identity] * len(forests)

    def find_links(self, raw: Floats, predictions: Sequence[Floats]) -> bool:
        """Find what turns each model's raw outputs into its library's predictions, if anything."""
        for index, expected in enumerate(predictions):
            for link in _INVERSE_LINKS:
                # In float32, the start of the sum and the link may each round another way.
                tolerance = 1e-5 if self.dtype == np.float32 and link is not _identity else 1e-10
                if _are_close(self._linked(link, raw[index]), expected, tolerance):
                    self.links[index] = link
                    break
            else:
                return False
        return True

    def __call__(self, features: Table) -> tuple[Floats, Floats] | None:
        X = features if sparse.issparse(features) else self._as_array(self._coded(features))
        if X is None or self.module is None or X.shape[1] != self.n_columns:
            return None
        # Libraries differ on values beyond float32, and some refuse NaN, at least in sparse rows.
        values = X.data if sparse.issparse(X) else X
        takes_nan = self.handling.takes_nan and not sparse.issparse(X)
        lowest = (np.fmin if takes_nan else np.minimum).reduce(values, axis=None, initial=0)
        highest = (np.fmax if takes_nan else np.maximum).reduce(values, axis=None, initial=0)
        if not max(-lowest, highest) <= _LARGEST:
            return None
        if not sparse.issparse(X):
            return self._run(X, self.layout.columns)
        # Only the columns that the trees read are made dense, for a few rows at a time.
        X = X[:, self.layout.columns]
        blocks = gen_batches(X.shape[0], max(BLOCK_CELLS // max(X.shape[1], 1), 1))
        parts = [self._run(self._dense(X[block]), np.arange(X.shape[1])) for block in blocks]
        predictions, squared_norms = zip(*parts, strict=True)
        return np.hstack(predictions), np.concatenate(squared_norms)

    def _run(self, X: Floats, columns: Positions) -> tuple[Floats, Floats]:
        _, lanes, trees = self.layout
        loop = self.module.deep_forests if isinstance(trees, Deep) else self.module.shallow_forests
        sums = np.repeat(self.starts, len(X), axis=1)
        squared_norms = np.zeros(len(X))
        loop(X, columns.astype(np.intp), tuple(lanes), tuple(trees), sums, squared_norms)
        predictions = sums / self.divisors
        for values, link in zip(predictions, self.links, strict=True):
            if link is not _identity:
                values[:] = self._linked(link, values)
        return predictions, squared_norms

    def _linked(self, link: Callable[[Floats], Floats], raw: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return link(raw).astype(self.dtype)

    def _coded(self, features: Table) -> Table:
        """Return rows with codes in place of the levels, and NaN for a level that has none."""
        if not self.levels or not (is_frame(features) or isinstance(features, np.ndarray)):
            return features
        frame = to_pandas(features).copy(deep=False)
        for column, levels in self.levels.items():
            cells = frame.iloc[:, column]
            if isinstance(cells.dtype, pd.CategoricalDtype):
                places, values = cells.array.codes, cells.array.categories
            else:
                places, values = pd.factorize(cells)
            codes = np.append(levels.get_indexer(values), -1)  # a blank's place is -1
            frame.isetitem(column, np.where(codes < 0, np.nan, codes).take(places))
        return frame

    def _dense(self, rows: Matrix) -> Floats:
        entries = rows.tocoo()
        X = np.full(rows.shape, self.handling.absent, order="F")
        X[entries.row, entries.col] = entries.data
        X.flags.writeable = False
        return X
