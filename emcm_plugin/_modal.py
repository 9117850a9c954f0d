"""Repairs to modAL 0.4.2.1, each applied only if the installed modAL shows the fault.

docs/modal.md lists the faults.
"""

import copy
import functools
import sys
import threading
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import sklearn.utils
from modAL.models import base, learners
from scipy import sparse
from sklearn.dummy import DummyRegressor
from sklearn.pipeline import Pipeline

from emcm_plugin._typing import Estimator
from emcm_plugin._validation import is_instance
from emcm_plugin._warnings import warn
from emcm_plugin.models.fit_params import length_of, resample_fit_params
from emcm_plugin.models.learners import note_fit, note_rows_left_out
from emcm_plugin.models.parts import holders, quirks_of
from emcm_plugin.tables.containers import (
    as_labels,
    as_table,
    first_nonfinite_rows,
    is_dask,
    is_frame,
    take_rows,
    to_floats,
)
from emcm_plugin.tables.pools import holding_row_order, open_pool
from emcm_plugin.tables.stacking import stack_rows

_Method = Callable[..., Any]
_Snapshot = list[tuple[Any, dict[str, Any]]]  # objects, and the attributes that put each back

_stock_vstack = learners.data_vstack
_stock_retrieve_rows = base.retrieve_rows
_thread = threading.local()


def repair_modal() -> None:
    """Make `teach` and `query` work under current libraries, and stop cleanly."""
    frame = pd.DataFrame([[0.0, 1.0], [2.0, 3.0]])
    learner = learners.ActiveLearner(DummyRegressor())
    if _fails(lambda: learner.teach(frame.to_numpy(), np.zeros(2))):
        learners.check_X_y = _check_X_y
    if _fails(lambda: [learners.data_vstack((part, part)) for part in (frame, frame[0])]):
        _replace_everywhere("data_vstack", _stock_vstack, _vstack)
        _repair_teaching()
    if base.retrieve_rows(frame, [0]).shape != (1, 2):
        _replace_everywhere("retrieve_rows", _stock_retrieve_rows, _retrieve_rows)
    if _swallows_interrupts(frame):
        _repair_query()
    learner = learners.ActiveLearner(DummyRegressor().fit(frame, frame))
    if _fails(lambda: learners.CommitteeRegressor([learner]).vote(frame)):
        learners.CommitteeRegressor.vote = _vote


def _fails(call: Callable[[], object]) -> bool:
    with warnings.catch_warnings(action="error", category=FutureWarning):
        try:
            call()
        except (AttributeError, TypeError, ValueError, FutureWarning):
            return True
    return False


def _swallows_interrupts(pool: pd.DataFrame) -> bool:
    calls = []

    def interrupted(*arguments: Any) -> None:
        calls.append(arguments)
        raise KeyboardInterrupt

    with suppress(KeyboardInterrupt):
        learners.ActiveLearner(DummyRegressor(), interrupted).query(pool)
    return len(calls) > 1


def _replace_everywhere(name: str, stock: object, repaired: object) -> None:
    for module_name, module in list(sys.modules.items()):
        if module_name.startswith("modAL.") and getattr(module, name, None) is stock:
            setattr(module, name, repaired)


# Stand-ins for modAL's helpers that check, append and retrieve rows.


def _check_X_y(X: Any, y: Any, *, force_all_finite: bool = True, **options: Any) -> Any:
    """Check new rows and labels. A row may lack some of its targets, but not all."""
    if force_all_finite and _has_nonfinite_cells(X):
        raise ValueError(
            "Input X contains NaN or infinity. If the model takes them, set "
            "learner.force_all_finite = False after creating the learner."
        )
    if (is_frame(X) or isinstance(X, pd.Series)) and X.shape[0]:
        # scikit-learn would cast a frame of text and booleans to float, so check only its length.
        X = np.zeros(X.shape[0])
    if _has_gaps(y):
        y = np.nan_to_num(as_labels(y, len(y), "y", with_gaps=True))
    return sklearn.utils.check_X_y(X, y, ensure_all_finite=force_all_finite, **options)


def _has_nonfinite_cells(X: Any) -> bool:
    try:
        return bool(len(first_nonfinite_rows(as_table(X, "X"))))
    except (TypeError, ValueError):  # scikit-learn says what is wrong with such rows
        return False


def _has_gaps(y: Any) -> bool:
    try:
        labels = as_table(y, "y")
        # A classifier's labels may be any text, even "nan".
        if sparse.issparse(labels) or any(isinstance(cell, str) for cell in np.ravel(labels)):
            return False
        return not np.isfinite(to_floats(labels)).all()
    except (TypeError, ValueError):
        return False


def _vstack(blocks: Sequence[Any]) -> Any:
    """Append rows or labels, in the container of those that came first."""
    first = blocks[0]
    if isinstance(first, pd.DataFrame):
        blocks = [_as_frame_row(block, first) for block in blocks]
    if isinstance(first, list) and as_table(first, "X_training").dtype == object:
        # NumPy would turn the numbers in mixed rows into text.
        return stack_rows([as_table(block, "X_training") for block in blocks]).tolist()
    is_series = isinstance(first, pd.Series) or is_instance(first, "polars", "Series")
    # Dense rows must stay dense, or XGBoost would start to read their zeros as missing.
    would_turn_sparse = isinstance(first, np.ndarray) and any(map(sparse.issparse, blocks))
    if is_frame(first) or is_series or would_turn_sparse:
        return stack_rows(blocks)
    return _stock_vstack(blocks)


def _as_frame_row(block: Any, frame: pd.DataFrame) -> Any:
    """Return a Series that is one row of such a frame as a frame, and any other block as it is."""
    if isinstance(block, pd.Series) and set(block.index) == set(frame.columns):
        return block.to_frame().T.infer_objects()
    return block


def _retrieve_rows(X: Any, positions: Any) -> Any:
    """Return rows by position."""
    if isinstance(X, pd.DataFrame | pd.Series) and np.asarray(positions).dtype.kind in "iu":
        return X.iloc[positions]
    if sparse.issparse(X) and X.format not in ("csr", "csc"):
        rows = X.tocsr()[positions if np.ndim(positions) else [positions]]
        # A few scattered rows have too many diagonals to store as such.
        return rows if X.format == "dia" else rows.asformat(X.format)
    if is_dask(X) and isinstance(positions, np.ndarray):
        return open_pool(X).take(positions)
    if isinstance(X, list | tuple) and isinstance(positions, np.ndarray):
        return take_rows(as_table(X, "X_pool"), positions).tolist()
    return _stock_retrieve_rows(X, positions)


# Queries.


def _repair_query() -> None:
    """Give learners and committees a `query` that calls its strategy once.

    modAL's own catches everything, Ctrl-C included, and then takes a second call's pair for
    positions. A committee's second argument is `return_metrics`, which only a boolean can mean.
    """

    @functools.wraps(base.BaseLearner.query)
    def query_learner(
        self: Any, X_pool: Any, *args: Any, return_metrics: bool = False, **kwargs: Any
    ) -> tuple[Any, ...]:
        with holding_row_order():
            positions, metrics = split_picks(self.query_strategy(self, X_pool, *args, **kwargs))
            rows = base.retrieve_rows(X_pool, positions)
        if not return_metrics:
            return positions, rows
        if metrics is None:
            warn("The selected query strategy doesn't support return_metrics")
        return positions, rows, metrics

    @functools.wraps(base.BaseCommittee.query)
    def query_committee(self: Any, X_pool: Any, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        if args and isinstance(args[0], bool | np.bool_):
            return query_learner(self, X_pool, *args[1:], return_metrics=bool(args[0]), **kwargs)
        return query_learner(self, X_pool, *args, **kwargs)

    base.BaseLearner.query = query_learner
    base.BaseCommittee.query = query_committee


def split_picks(result: Any) -> tuple[Any, Any]:
    """Return a strategy's positions and its scores, which are None if it gave positions alone."""
    if not isinstance(result, tuple | list) or len(result) != 2:
        return result, None
    if isinstance(result, list) and all(isinstance(each, Integral) for each in result):
        return result, None
    return result[0], result[1]


def _vote(self: Any, X: Any, **predict_kwargs: Any) -> Any:
    """Return each learner's predictions, by row and learner and, if there are several, target."""
    votes = [np.asarray(learner.predict(X, **predict_kwargs), dtype=float) for learner in self]
    by_target = np.stack([vote.reshape(len(vote), -1) for vote in votes], axis=1)
    return by_target[:, :, 0] if by_target.shape[2] == 1 else by_target


# Teaching.


def _repair_teaching() -> None:
    """Make `teach` and `fit` succeed whole or change nothing, and note what modAL forgets."""
    learner = learners.ActiveLearner
    optimizer = learners.BayesianOptimizer
    learner._add_training_data = _matching_label_shapes(learner._add_training_data)
    learner._fit_to_known = _fit_to_known
    base.BaseLearner._fit_on_new = _fit_on_new
    learner.teach = _noting_only_new(learner.teach)
    optimizer.__init__ = _finding_best_by_position(optimizer.__init__)
    optimizer._set_max = _set_max
    for cls, names in (
        (learner, ("teach", "fit")),
        (optimizer, ("teach",)),
        (base.BaseCommittee, ("teach", "fit", "rebag")),
    ):
        for name in names:
            setattr(cls, name, _all_or_nothing(getattr(cls, name)))


def _all_or_nothing(method: _Method) -> _Method:
    """Wrap a method so that a failure leaves the learner as it was.

    modAL stores the rows before it fits, and a fit that stops leaves its model half-changed.
    """

    @functools.wraps(method)
    def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        already_saved = getattr(_thread, "saved_learners", [])
        if any(self is learner for learner in already_saved):  # by its committee
            return method(self, *args, **kwargs)
        members = getattr(self, "learner_list", [self])
        snapshot = [(owner, dict(vars(owner))) for owner in (self, *members)]
        for member in members:
            snapshot += _snapshot(member.estimator)
        try:
            _thread.saved_learners = members
            return method(self, *args, **kwargs)
        except BaseException:
            for owner, attributes in snapshot:
                owner.__dict__ = attributes
            raise
        finally:
            _thread.saved_learners = already_saved

    return wrapper


def _snapshot(estimator: Estimator) -> _Snapshot:
    """Return the attributes that put an estimator back, in the object that the user holds."""
    try:
        # Deep, since warm starts and networks change their weights in place.
        attributes = copy.deepcopy(estimator).__dict__
    except Exception:  # whatever the model's own members raise when they are copied
        parts = [part for part in holders(estimator) if hasattr(part, "__dict__")]
        return [(part, _shallow_copies(vars(part))) for part in parts]
    # A class's own way of copying may leave attributes out, or reset them, as CatBoost's does.
    for name, value in vars(estimator).items():
        if name not in attributes or np.isscalar(value):
            attributes[name] = value
    return [(estimator, attributes)]


def _shallow_copies(attributes: dict[str, Any]) -> dict[str, Any]:
    return {
        name: value.copy() if type(value) in (np.ndarray, list, dict) else value
        for name, value in attributes.items()
    }


def _matching_label_shapes(add_training_data: _Method) -> _Method:
    """Wrap a method so that one target's new labels are flat or a column, as the stored are."""

    @functools.wraps(add_training_data)
    def wrapper(self: Any, X: Any, y: Any) -> None:
        stored = self.y_training
        if stored is not None and not sparse.issparse(stored) and not sparse.issparse(y):
            stored_shape = np.shape(stored)[1:]
            if {stored_shape, np.shape(y)[1:]} == {(), (1,)}:
                y = np.asarray(y).reshape(-1, *stored_shape)
        add_training_data(self, X, y)

    return wrapper


def _fit_to_known(self: Any, bootstrap: bool = False, **fit_kwargs: Any) -> Any:
    """Fit a learner's model to its stored rows."""
    return _fit_on_new(self, self.X_training, self.y_training, bootstrap, **fit_kwargs)


def _fit_on_new(self: Any, X: Any, y: Any, bootstrap: bool = False, **fit_kwargs: Any) -> Any:
    """Fit a learner's model, and note the arguments.

    modAL's bootstrap looks positions up in a Series' index, and leaves weights as they were.
    """
    arguments = fit_kwargs
    if bootstrap:
        n_rows = length_of(X) or len(X)
        rows = np.random.choice(n_rows, n_rows)
        X = _retrieve_rows(X, rows)
        y = _retrieve_rows(y, rows)
        arguments = resample_fit_params(fit_kwargs, rows, n_rows)
    last = self.estimator
    while isinstance(last, Pipeline):
        last = last[-1]
    self.estimator.fit(X, y, **quirks_of(last).before_refit(last, arguments))
    note_fit(self, fit_kwargs)
    return self


def _noting_only_new(teach: _Method) -> _Method:
    """Wrap a plain learner's `teach`, which with `only_new` does not store the rows."""

    @functools.wraps(teach)
    def wrapper(
        self: Any, X: Any, y: Any, bootstrap: bool = False, only_new: bool = False, **kwargs: Any
    ) -> None:
        teach(self, X, y, bootstrap, only_new, **kwargs)
        if only_new:
            note_rows_left_out(self)

    return wrapper


def _finding_best_by_position(init: _Method) -> _Method:
    """Return an `__init__` for BayesianOptimizer that finds its best row with `_set_max`."""

    @functools.wraps(init)
    def wrapper(self: Any, estimator: Estimator, *args: Any, **kwargs: Any) -> None:
        if not args:
            kwargs.setdefault("query_strategy", learners.max_EI)
        super(learners.BayesianOptimizer, self).__init__(estimator, *args, **kwargs)
        self.X_max = None
        self.y_max = -np.inf
        if self.y_training is not None:
            _set_max(self, self.X_training, self.y_training)

    return wrapper


def _set_max(self: Any, X: Any, y: Any) -> None:
    """Record the best row. modAL finds its position, and then looks that up in a Series' index."""
    labels = np.asarray(y)
    if labels[:1].size != 1:  # several targets have no one best row
        return
    best = np.argmax(labels)
    if labels[best] > self.y_max:
        self.X_max = learners.retrieve_rows(X, best)
        self.y_max = labels[best]
