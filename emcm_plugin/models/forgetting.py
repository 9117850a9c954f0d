"""Make a copy forget what the model has learnt, where copying does not.

A clone of one of scikit-learn's estimators is untrained. A deep copy is not, and nor is a clone
whose settings hold a network. If such a model's `fit` goes on from its weights, its copies have
seen every label. Which parts `fit` trains cannot be read off the model, since others may be
pretrained and fixed. So a trial fit shows which, and only those are reset.
"""

import copy
import dis
import inspect
from collections.abc import Callable
from contextlib import suppress
from pickle import PicklingError
from typing import Any

import joblib

from emcm_plugin._typing import Estimator
from emcm_plugin.models.libraries import has_stock_fit
from emcm_plugin.models.parts import is_stock, objects_in, quirks_of

_ABSENT = object()


def may_hold_training(blank: Estimator) -> bool:
    """Tell whether a copy has a part that was copied whole, or that holds weights."""
    for part in objects_in(blank):
        is_whole = hasattr(type(part), "fit") and not hasattr(part, "get_params")
        if is_whole or _is_array(part) or quirks_of(part).holds_weights:
            return True
    return False


def forget_training(blank: Estimator, fit: Callable[[Estimator], object]) -> list[str]:
    """Reset, in place, every part of a copy that `fit` changes in a copy of that copy.

    Returns the names of the plain attributes that were reset.
    """
    twins: dict[int, Any] = {}
    trial = copy.deepcopy(blank, twins)
    parts = objects_in(blank, is_closed=_is_stock_estimator)
    pairs = [(part, twins[id(part)]) for part in parts if id(part) in twins]
    learners = [(part, twin, _weight_hashes(twin)) for part, twin in pairs if _is_learner(part)]
    owners = [(part, twin, _attribute_marks(twin)) for part, twin in pairs if _is_owner(part)]
    fit(trial)

    for part, twin, before in learners:
        are_trained = [old != new for old, new in zip(before, _weight_hashes(twin), strict=False)]
        if any(are_trained):
            quirks_of(part).restart(part, are_trained)
    forgotten = []
    for part, twin, marks in reversed(owners):  # inner ones first
        after = _attribute_marks(twin)
        changed = [name for name, mark in marks.items() if after.get(name) != mark]
        if hasattr(part, "fit") or any(_holds_arrays(vars(part).get(name)) for name in changed):
            forgotten += _reset_attributes(part, changed)
    return forgotten


def _is_learner(part: Any) -> bool:
    """Tell whether an object's library says how to make it untrained."""
    return quirks_of(part).holds_weights or _is_stock_estimator(part)


def _is_stock_estimator(part: Any) -> bool:
    return has_stock_fit(part) and is_stock(part)


def _is_owner(part: Any) -> bool:
    """Tell whether this is another author's object, any of whose attributes `fit` may set."""
    is_known = has_stock_fit(part) or quirks_of(part).holds_weights or _is_array(part)
    return hasattr(part, "__dict__") and not is_known


def _is_array(value: Any) -> bool:
    return hasattr(type(value), "shape") and len(value.shape) > 0


def _holds_arrays(value: Any) -> bool:
    return any(map(_is_array, objects_in(value)))


def _holds_models(value: Any) -> bool:
    return any(hasattr(part, "fit") or quirks_of(part).holds_weights for part in objects_in(value))


def _weight_hashes(learner: Any) -> list[str]:
    try:
        return quirks_of(learner).weight_hashes(learner)
    except (PicklingError, AttributeError, TypeError):  # it holds a local function
        return [joblib.hash([part for part in objects_in(learner) if _is_array(part)])]


def _attribute_marks(owner: Any) -> dict[str, Any]:
    """Return, for each attribute, a mark that changes if `fit` changes it.

    One that holds a model is marked by its identity, since that model is reset on its own.
    """
    marks: dict[str, Any] = {}
    for name, value in vars(owner).items():
        marks[name] = _Same(value)
        if not _holds_models(value):
            with suppress(Exception):  # whatever the value's own members raise when pickled
                marks[name] = joblib.hash(value)
    return marks


class _Same:
    """Equal to another only if both hold the very same object."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.value is self.value


def _reset_attributes(part: Any, changed: list[str]) -> list[str]:
    """Give some attributes the values that a new object has, and return their names."""
    attributes = vars(part)
    changed = [name for name in changed if name in attributes]
    if not changed:
        return []
    new = _constructed(part, changed)
    for name in [*changed, *_flags_set_by_fit(part)]:
        if new is not None:
            value = vars(new).get(name, _ABSENT)
        else:
            value = _ABSENT if name.endswith("_") else _emptied(attributes.get(name))
        if value is _ABSENT:
            attributes.pop(name, None)
        else:
            attributes[name] = value
    return changed


def _flags_set_by_fit(part: Any) -> list[str]:
    """Return the booleans that `fit` assigns, such as `is_fitted`. A second fit changes none."""
    fit = getattr(type(part), "fit", None)
    if not inspect.isfunction(fit):
        return []
    steps = dis.get_instructions(inspect.unwrap(fit))
    assigned = {step.argval for step in steps if step.opname == "STORE_ATTR"}
    return [name for name, value in vars(part).items() if name in assigned and value is True]


def _emptied(value: Any) -> Any:
    """Return a likely start for an attribute whose object cannot be constructed again."""
    if type(value) in (bool, int, list, dict):
        return type(value)()
    return value if hasattr(value, "get_params") else None


def _constructed(part: Any, changed: list[str]) -> Any:
    """Return a new object with the settings that this one has as attributes, or else None."""
    attributes = vars(part)
    try:
        names = inspect.signature(type(part)).parameters
        settings = {name: attributes[name] for name in names if name in attributes}
        for name in set(changed) & set(settings):
            if isinstance(settings[name], dict | list) or _is_array(settings[name]):
                if _holds_arrays(settings[name]):  # starting weights, which fit has written over
                    del settings[name]
        new = type(part)(**settings)
    except Exception:  # a constructor may need anything
        return None
    # A size that the object did not keep has gone back to its default.
    for name in changed:
        old, fresh = attributes[name], vars(new).get(name)
        if _is_array(old) and _is_array(fresh) and len(fresh) and old.shape != fresh.shape:
            return None
    return new
