"""Read the models and the labelled rows out of a modAL learner, a committee or an estimator."""

import copy
import pickle
from collections.abc import Iterable, Iterator
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from modAL.models.base import BaseCommittee, BaseLearner

from emcm_plugin._typing import Estimator, Floats, Table
from emcm_plugin.models.fit_params import LOST, argument_name, arguments_for_refits
from emcm_plugin.models.model import Model
from emcm_plugin.tables.containers import as_labels, as_table, refuse_several_inputs, take_rows
from emcm_plugin.tables.labels import LabelForm
from emcm_plugin.tables.row_keys import row_hashes
from emcm_plugin.tables.stacking import stack_rows

# Attributes that note on a learner what modAL forgets. They hold plain values, so that the learner
# pickles as it would without them.
_FIT_ARGUMENTS = "_emcm_fit_arguments"  # their names
_FIT_VALUES = "_emcm_fit_values"  # the values of those that can be pickled
_STORED_BEFORE_ONLY_NEW = "_emcm_stored_before_only_new"

# By learner, the arguments that cannot be pickled, such as a callback that is a local function.
_unpicklable: WeakKeyDictionary[Estimator, dict[str, Any]] = WeakKeyDictionary()

_Labelled = tuple[Table | None, Floats | None]


def models_of(regressor: Estimator) -> list[Model]:
    """Return a learner's or an estimator's model, or those of a CommitteeRegressor."""
    if not isinstance(regressor, BaseCommittee):
        return members_of([regressor])
    first, *others = models = members_of(regressor)
    # The learners' rows are pooled, and go by the first one's arguments.
    for key, value in first.fit_arguments.items():
        if argument_name(key) == "sample_weight":
            if not all(np.array_equal(value, each.fit_arguments.get(key, ())) for each in others):
                first.fit_arguments[key] = LOST
    return models


def members_of(committee: Iterable[Estimator]) -> list[Model]:
    """Return a committee's models, each checked to be a regressor."""
    models = [Model(member, _last_fit_arguments(member)) for member in committee]
    if not models:
        raise ValueError("The committee is empty. Give it fitted regressors.")
    for model in models:
        model.check_is_regressor()
    return models


def labelled_rows(regressor: Estimator, X: Any, y: Any, with_gaps: bool = False) -> _Labelled:
    """Return the rows and labels that were passed, or else the learner's own."""
    if X is None and y is not None:
        raise ValueError("y_training was given without X_training. Pass both.")
    if X is None and isinstance(regressor, BaseCommittee):
        return _union([labelled_rows(learner, None, None, with_gaps) for learner in regressor])
    if X is None and isinstance(regressor, BaseLearner):
        X = getattr(regressor, "X_training", None)
        y = getattr(regressor, "y_training", None)
    if X is None:
        return None, None
    if y is not None and isinstance(X, list | tuple):
        refuse_several_inputs(X, "X_training", as_table(y, "y_training").shape[0])
    rows = as_table(X, "X_training")
    labels = None
    if y is not None:
        labels = as_labels(y, rows.shape[0], "y_training", with_gaps=with_gaps)
    if not rows.shape[0]:
        return None, None
    return rows, labels


def label_form(regressor: Estimator, y: Any) -> LabelForm:
    """Return the form of the labels that were passed, or else of the learner's own."""
    learner = next(iter(regressor)) if isinstance(regressor, BaseCommittee) else regressor
    if y is None and isinstance(learner, BaseLearner):
        y = getattr(learner, "y_training", None)
    return LabelForm.of(y)


def _union(sets: list[_Labelled]) -> _Labelled:
    """Join the learners' labelled sets, counting once a row that several of them hold."""
    known = [(X, y) for X, y in sets if X is not None and y is not None]
    if not known:
        return None, None
    tables, label_sets = zip(*known, strict=True)
    rows = stack_rows(tables)
    labels = np.concatenate(label_sets)
    keys = np.column_stack([row_hashes(rows), row_hashes(labels)])
    _, first_copies = np.unique(keys, axis=0, return_index=True)
    is_kept = np.zeros(len(labels), dtype=bool)
    is_kept[first_copies] = True
    is_kept[: len(label_sets[0])] = True  # copies within one set are repeated measurements
    return take_rows(rows, np.flatnonzero(is_kept)), labels[is_kept]


def note_fit(learner: Estimator, arguments: dict[str, Any]) -> None:
    """Record a fit's extra arguments, in place of all that was noted of the fit before."""
    notes = learner.__dict__
    for name in (_FIT_ARGUMENTS, _FIT_VALUES, _STORED_BEFORE_ONLY_NEW):
        notes.pop(name, None)
    arguments = arguments_for_refits(arguments)
    values = {}
    _unpicklable[learner] = {}
    for key, value in arguments.items():
        # A model to start from may have seen the labels that a refit leaves out, and an iterator
        # is used up.
        if argument_name(key) in ("init_model", "xgb_model") or isinstance(value, Iterator):
            continue
        if _can_be_pickled(value):
            # A copy, since a loop may write the next round's weights into the same array.
            values[key] = copy.copy(value)
        else:
            _unpicklable[learner][key] = value
    if arguments:
        notes[_FIT_ARGUMENTS] = tuple(arguments)
        notes[_FIT_VALUES] = values


def note_rows_left_out(learner: Estimator) -> None:
    """Record that the last fit saw rows which the learner has not stored."""
    learner.__dict__[_STORED_BEFORE_ONLY_NEW] = _n_stored(learner)


def _can_be_pickled(value: Any) -> bool:
    try:
        pickle.dumps(value)
    except Exception:  # whatever the value's own members raise
        return False
    return True


def _last_fit_arguments(regressor: Estimator) -> dict[str, Any]:
    """Return the arguments of a learner's last fit. Those that it has not kept are `LOST`."""
    if not isinstance(regressor, BaseLearner):
        return {}
    values = _unpicklable.get(regressor, {}) | getattr(regressor, _FIT_VALUES, {})
    return {name: values.get(name, LOST) for name in getattr(regressor, _FIT_ARGUMENTS, ())}


def check_rows_are_stored(regressor: Estimator) -> None:
    """Refuse a learner whose model has seen labelled rows that it did not keep."""
    if lacks_taught_rows(regressor):
        raise ValueError(
            "modAL does not store rows taught with only_new=True, so this query would take them "
            "for unlabelled. Pass the labelled rows to it as X_training and y_training."
        )


def lacks_taught_rows(regressor: Estimator) -> bool:
    """Tell whether a learner's last fit saw rows that have not been stored since."""
    if isinstance(regressor, BaseCommittee):
        return any(map(lacks_taught_rows, regressor))
    if not isinstance(regressor, BaseLearner):
        return False
    return getattr(regressor, _STORED_BEFORE_ONLY_NEW, None) == _n_stored(regressor)


def _n_stored(learner: Estimator) -> int:
    labels = getattr(learner, "y_training", None)
    if labels is None:
        return 0
    return int(labels.shape[0]) if hasattr(labels, "shape") else len(labels)
