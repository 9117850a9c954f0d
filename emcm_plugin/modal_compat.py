"""Repairs to modAL 0.4.2.1, each applied only if the installed modAL shows the fault."""

import functools
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from modAL.models import base, learners
from scipy import sparse
from sklearn.dummy import DummyRegressor
from sklearn.utils import check_X_y

from emcm_plugin.optional import is_instance
from emcm_plugin.pool import open_pool
from emcm_plugin.tables.cells import first_nonfinite_rows
from emcm_plugin.tables.containers import as_table, is_dask, is_frame, take_rows
from emcm_plugin.tables.stacking import stack_rows

_stock_vstack = learners.data_vstack
_stock_retrieve_rows = base.retrieve_rows


def repair_modal() -> None:
    """Make `teach` and `query` work under current scikit-learn and pandas."""
    frame = pd.DataFrame([[0.0, 1.0], [2.0, 3.0]])
    rows, labels = frame.to_numpy(), np.zeros(2)
    if _fails(lambda: learners.ActiveLearner(DummyRegressor()).teach(rows, labels)):
        learners.check_X_y = _check_X_y
    if _fails(lambda: [learners.data_vstack((part, part)) for part in (frame, frame[0])]):
        _replace_everywhere("data_vstack", _stock_vstack, _vstack)
        for owner in (learners.ActiveLearner, learners.BayesianOptimizer, base.BaseCommittee):
            owner.teach = _all_or_nothing(owner.teach)
    if base.retrieve_rows(frame, [0]).shape != (1, 2):
        _replace_everywhere("retrieve_rows", _stock_retrieve_rows, _retrieve_rows)


def _fails(call: Callable[[], object]) -> bool:
    with warnings.catch_warnings():
        warnings.simplefilter("error", FutureWarning)
        try:
            call()
        except (AttributeError, TypeError, FutureWarning):
            return True
    return False


def _replace_everywhere(name: str, stock: object, repaired: object) -> None:
    for module_name, module in list(sys.modules.items()):
        if module_name.startswith("modAL.") and getattr(module, name, None) is stock:
            setattr(module, name, repaired)


def _check_X_y(X: Any, y: Any, *, force_all_finite: bool = True, **options: Any) -> Any:
    if is_frame(X) and X.shape[0]:
        if force_all_finite and len(first_nonfinite_rows(X)):
            raise ValueError(
                "Input X contains NaN or infinity. If the model takes them, set "
                "learner.force_all_finite = False after creating the learner."
            )
        # scikit-learn would cast a frame of text and booleans to float, so check only its length.
        X = np.zeros(X.shape[0])
    return check_X_y(X, y, ensure_all_finite=force_all_finite, **options)


def _vstack(blocks: Sequence[Any]) -> Any:
    first = blocks[0]
    if isinstance(first, list) and as_table(first, "X_training").dtype == object:
        # NumPy would turn the numbers in mixed rows into text.
        return stack_rows([as_table(block, "X_training") for block in blocks]).tolist()
    is_series = isinstance(first, pd.Series) or is_instance(first, "polars", "Series")
    if (is_frame(first) or is_series) and not any(map(sparse.issparse, blocks)):
        return stack_rows(blocks)
    return _stock_vstack(blocks)


def _retrieve_rows(X: Any, positions: Any) -> Any:
    if is_dask(X) and isinstance(positions, np.ndarray):
        return open_pool(X).take(positions)
    if isinstance(X, pd.DataFrame | pd.Series) and np.asarray(positions).dtype.kind in "iu":
        return X.iloc[positions]
    if isinstance(X, list | tuple) and isinstance(positions, np.ndarray):
        return take_rows(as_table(X, "X_pool"), positions).tolist()
    return _stock_retrieve_rows(X, positions)


def _all_or_nothing(teach: Callable[..., None]) -> Callable[..., None]:
    """modAL extends the rows before it finds that the labels do not fit."""

    @functools.wraps(teach)
    def guarded(self: Any, *args: Any, **kwargs: Any) -> None:
        members = getattr(self, "learner_list", [self])
        before = [(member, member.X_training, member.y_training) for member in members]
        try:
            teach(self, *args, **kwargs)
        except Exception:
            for member, rows, labels in before:
                member.X_training, member.y_training = rows, labels
            raise

    return guarded
