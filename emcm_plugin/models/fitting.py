"""Fit one copy of the user's model: seeded, in silence, and apart from the model itself."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.multioutput import RegressorChain

from emcm_plugin._typing import Estimator, Floats, Table
from emcm_plugin._warnings import quietly
from emcm_plugin.models.copying import WITHOUT_REFITS, unfitted_copy
from emcm_plugin.models.fit_params import argument_name
from emcm_plugin.models.isolation import PrivateFiles, SharedState, seeded_in_main_thread
from emcm_plugin.models.libraries import with_safe_dtypes
from emcm_plugin.models.model import Model
from emcm_plugin.models.parts import is_stock, parts_of, seed_in_place
from emcm_plugin.models.per_target import EachTarget
from emcm_plugin.tables.containers import copy_of, evenly_spaced, take_rows
from emcm_plugin.tables.labels import LabelForm

_WATCHED_ROWS = 16  # a round number: on these, a model that has changed predicts otherwise
# Failures of the machine or of the code, and not of the rows.
_NOT_OF_THE_ROWS = (MemoryError, OSError, ImportError, NameError, RecursionError)
_OUT_OF_MEMORY = ("out of memory", "bad_alloc", "can't allocate memory")  # as native code says it


class Unrefittable(ValueError):
    """No copy of the model can stand in for it."""


def can_be_cured(error: BaseException | None) -> bool:
    """Tell whether a fit that failed might succeed on other rows."""
    while error is not None:
        if isinstance(error, (Unrefittable, *_NOT_OF_THE_ROWS)):
            return False
        if any(words in str(error).lower() for words in _OUT_OF_MEMORY):
            return False
        error = error.__cause__
    return True


def fit_alone(
    blank: Estimator,
    X: Table,
    y: Floats,
    seed: int,
    fit_params: dict[str, Any],
    form: LabelForm | None = None,
) -> Estimator:
    """Fit an unfitted copy, and return it.

    One from a library that we do not know gets its labels in the user's `form`, global generators
    that are seeded, and files of its own.
    """
    seed_in_place(blank, seed)
    if is_stock(blank):
        blank.fit(X, y, **fit_params)
        return blank
    model = Model(blank)
    arguments = dict(fit_params)
    if not get_config()["enable_metadata_routing"]:
        arguments |= {model.fit_prefix + k: v for k, v in model.quirks.quiet_arguments().items()}
    callbacks = []
    for key, value in fit_params.items():
        # Callbacks hold state, and may name files.
        if argument_name(key) == "callbacks" and isinstance(value, list | tuple):
            arguments[key] = [copy.copy(each) for each in value]
            callbacks += arguments[key]
    labels = y if form is None else form(y, X)
    with seeded_in_main_thread(seed):
        PrivateFiles(blank, callbacks).run(lambda: blank.fit(X, labels, **arguments))
    return blank


def fit_any_targets(
    blank: Estimator,
    X: Table,
    y: Floats,
    seed: int,
    fit_params: dict[str, Any],
    form: LabelForm | None = None,
) -> Estimator:
    """Fit an unfitted copy in silence, once for each target if it cannot take them together."""

    def fit(blank: Estimator) -> Estimator:
        model = Model(blank)
        rows = X if model.steps else with_safe_dtypes(model.final, X)
        with quietly():
            return fit_alone(blank, copy_of(rows), y.copy(), seed, fit_params, form)

    if y.ndim == 1 or isinstance(blank, EachTarget):
        return fit(blank)
    shell = _for_one_target(unfitted_copy(blank))
    # Tags and wrappers do not say reliably which models take several targets.
    if not np.isnan(y).any():
        try:
            if Model(fit(blank)).predict(take_rows(X, slice(1))).shape[1] == y.shape[1]:
                return blank
        except Exception as error:  # each library has error classes of its own
            if not can_be_cured(error):
                raise
    return fit(EachTarget(shell, shells=[unfitted_copy(shell) for _ in y.T]))


def _for_one_target(blank: Estimator) -> Estimator:
    """Take a chain's order away, in place: with one target, it is just its estimator."""
    for part in parts_of(blank):
        if isinstance(part, RegressorChain):
            part.order = None
    return blank


def predictions_of(estimator: Estimator, rows: Table) -> Floats | None:
    """Return a model's (rows, targets) predictions, or None if it cannot give any."""
    model = Model(estimator)
    if model.quirks.says_unfitted(model.final):
        return None
    try:
        with quietly():
            return model.predict(copy_of(rows))
    except MemoryError:
        raise
    except Exception:  # an unfitted model fails in its own way
        return None


@contextmanager
def leaving_unchanged(
    estimator: Estimator, X: Table, fit_again: Callable[[], object] | None = None
) -> Iterator[None]:
    """Refuse a model that the block's fits of its copies have changed, once it is put back.

    If what they share is out of our reach, `fit_again` at least trains it on all rows once more.
    """
    if is_stock(estimator):
        yield
        return
    rows = take_rows(X, evenly_spaced(X.shape[0], _WATCHED_ROWS))
    shared = SharedState(estimator)
    before = predictions_of(estimator, rows)
    try:
        yield
    finally:
        after = predictions_of(estimator, rows)
        shared.restore_files()
        # A model that draws its predictions at random differs even from itself.
        if not are_same_predictions(before, after) and _is_repeatable(estimator, rows):
            shared.restore_memory()
            outcome = "The model is as it was."
            if before is not None and not are_same_predictions(
                before, predictions_of(estimator, rows)
            ):
                outcome = "The model could not be put back: fit it again before you use it."
                if fit_again is not None:
                    with suppress(Exception):  # the outcome above then stands
                        fit_again()
                        outcome = "The model has been fitted to the labelled rows again."
            raise Unrefittable(
                f"Fitting a copy of {Model(estimator).name} changes the model itself, since both "
                f"use one closure, global variable, file or service. {outcome} Keep what it "
                f"learns in the object's own attributes. {WITHOUT_REFITS}"
            )


def _is_repeatable(estimator: Estimator, rows: Table) -> bool:
    return are_same_predictions(predictions_of(estimator, rows), predictions_of(estimator, rows))


def are_same_predictions(first: Floats | None, second: Floats | None, share: float = 1e-5) -> bool:
    """Tell whether two results of `predictions_of` are equal, but for a `share` of their range."""
    if first is None or second is None:
        return first is second
    if first.shape != second.shape:
        return False
    finite = first[np.isfinite(first)]
    # Threads may sum in another order, and in float32.
    tolerance = share * np.ptp(finite) if len(finite) else 0
    return bool(np.allclose(first, second, 1e-6, tolerance, equal_nan=True))
