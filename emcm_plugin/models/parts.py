"""Walk over what a model holds: to find its estimators and width, and set seeds and threads."""

import copy
import random
from collections.abc import Callable, Iterator
from itertools import islice
from logging import Logger
from types import FunctionType, ModuleType, NoneType
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import KFold
from sklearn.preprocessing import TargetEncoder

from emcm_plugin._typing import Estimator
from emcm_plugin._validation import is_instance
from emcm_plugin.models.catboost import CatBoostQuirks
from emcm_plugin.models.keras import KerasQuirks, SciKerasQuirks, is_keras_model
from emcm_plugin.models.libraries import (
    Quirks,
    has_stock_fit,
    is_booster,
    is_catboost,
    is_lightgbm,
    is_river_regressor,
    is_xgboost,
)
from emcm_plugin.models.lightgbm import LightGBMQuirks, lightgbm_estimator
from emcm_plugin.models.pytorch import (
    ModuleQuirks,
    OptimiserQuirks,
    SkorchQuirks,
    is_torch_module,
    is_torch_optimiser,
)
from emcm_plugin.models.river import RiverModel
from emcm_plugin.models.xgboost import XGBoostQuirks, xgboost_estimator

_WIDTH_ITEMS = 32  # of a list's items; a longer one holds trees, or members that are all alike
_MOST_ITEMS = 1000  # a round number: a longer list holds data, and its start shows of what kind
_NOT_HELD = (
    NoneType,
    str,
    bytes,
    int,
    float,
    type,
    FunctionType,
    ModuleType,
    Logger,
    FrozenEstimator,
)

# Each kind of generator, and what makes a seeded one.
_GENERATORS: dict[type, Callable[[int], Any]] = {
    np.random.RandomState: np.random.RandomState,
    np.random.Generator: np.random.default_rng,
    random.Random: random.Random,
}
_quirks_by_class: WeakKeyDictionary[type, Quirks] = WeakKeyDictionary()


def quirks_of(estimator: Estimator) -> Quirks:
    """Return what this estimator's library needs."""
    cls = type(estimator)
    if cls not in _quirks_by_class:
        _quirks_by_class[cls] = _find_quirks(estimator)
    return _quirks_by_class[cls]


def _find_quirks(estimator: Estimator) -> Quirks:
    if is_xgboost(estimator):
        return XGBoostQuirks()
    if is_lightgbm(estimator):
        return LightGBMQuirks()
    if is_catboost(estimator):
        return CatBoostQuirks()
    if is_keras_model(estimator):
        return KerasQuirks()
    if is_instance(estimator, "scikeras.wrappers", "BaseWrapper"):
        return SciKerasQuirks()
    if is_torch_module(estimator):
        return ModuleQuirks()
    if is_torch_optimiser(estimator):
        return OptimiserQuirks()
    if is_instance(estimator, "skorch", "NeuralNet"):
        return SkorchQuirks()
    return Quirks()


def as_estimator(model: Any) -> Estimator:
    """Return a native Booster or a river model with scikit-learn's interface."""
    if is_instance(model, "xgboost", "Booster"):
        return xgboost_estimator(model)
    if is_instance(model, "lightgbm", "Booster"):
        return lightgbm_estimator(model)
    if is_river_regressor(model):
        return RiverModel(model)
    return model


def parts_of(value: Any) -> Iterator[Estimator]:
    """Yield an estimator and all those nested in it, except frozen ones."""
    return (part for part in holders(value) if hasattr(part, "get_params"))


def holders(value: Any, seen: set[int] | None = None) -> Iterator[Any]:
    """Yield all in `value` that holds settings: estimators, splitters and dicts.

    Frozen estimators are left out, since a copy of the model shares them with the user.
    """
    if seen is None:
        seen = set()
    if isinstance(value, list | tuple):
        for item in value:
            yield from holders(item, seen)
    elif id(value) not in seen and _is_holder(value):
        seen.add(id(value))
        yield value
        yield from holders(list(_contents(value).values()), seen)


def is_stock(estimator: Estimator) -> bool:
    """Tell whether every part that is fitted comes from scikit-learn, a booster library or us."""
    return all(has_stock_fit(part) for part in holders(estimator) if hasattr(part, "fit"))


def width_of(estimator: Estimator) -> int:
    """Return the longest side of any matrix that a fitted estimator holds, or its most members.

    A kernel model holds a value for each training row, a network one for each unit of a layer, and
    an ensemble one for each member. The columns that it is given are counted elsewhere.
    """
    return _width(estimator, None, set())


def _width(value: Any, n_columns: int | None, seen: set[int]) -> int:
    if id(value) in seen or isinstance(value, str | bytes | int | float | type):
        return 1
    seen.add(id(value))
    if hasattr(type(value), "shape"):
        sides = tuple(value.shape) if len(value.shape) > 1 else ()
        return max((int(side) for side in sides if side not in (None, n_columns)), default=1)
    if isinstance(value, list | tuple | dict):
        items = list(islice(value.values() if isinstance(value, dict) else value, _WIDTH_ITEMS))
        n_members = len(value) if items and hasattr(items[0], "predict") else 1
        return max([n_members, *(_width(item, n_columns, seen) for item in items)])
    if isinstance(value, ModuleType | FunctionType | Logger):
        return 1
    n_columns = getattr(value, "n_features_in_", n_columns)
    return max((_width(item, n_columns, seen) for item in quirks_of(value).held(value)), default=1)


def objects_in(value: Any, is_closed: Callable[[Any], bool] | None = None) -> Iterator[Any]:
    """Yield a value and everything that it holds, each once and before its own contents.

    Frozen estimators and code are left out. So is the inside of a table, of a network's layers,
    and of whatever `is_closed`.
    """
    seen: dict[int, Any] = {}
    waiting = [value]
    while waiting:
        value = waiting.pop()
        if id(value) in seen or isinstance(value, _NOT_HELD):
            continue
        seen[id(value)] = value  # kept, so that its id is not used again
        yield value
        if hasattr(type(value), "shape") or (is_closed is not None and is_closed(value)):
            continue
        contents = (
            value if isinstance(value, dict | list | tuple) else quirks_of(value).attributes(value)
        )
        waiting += islice(
            contents.values() if isinstance(contents, dict) else contents, _MOST_ITEMS
        )


def _is_holder(value: Any) -> bool:
    if isinstance(value, type | FrozenEstimator):
        return False
    cls = type(value)
    if cls is dict or callable(getattr(value, "__dict__", {}).get("fit")):
        return True
    return any(hasattr(cls, name) for name in ("get_params", "fit", "get_n_splits"))


def _contents(holder: Any) -> dict[Any, Any]:
    return holder if isinstance(holder, dict) else getattr(holder, "__dict__", {})


def limit_threads_in_place(estimator: Estimator) -> list[tuple[Estimator, dict[str, Any]]]:
    """Keep an estimator to one core. Return the parts that changed, with settings that undo it."""
    changes = []
    for part in parts_of(estimator):
        previous = quirks_of(part).limit_threads(part)
        if previous:
            changes.append((part, previous))
    return changes


def seed_in_place(estimator: Estimator, seed: int) -> None:
    """Seed the parts that would draw from NumPy's global state, or from a generator they hold."""
    for holder in holders(estimator):
        contents = _contents(holder)
        for name, value in contents.items():
            if type(value) in _GENERATORS:
                contents[name] = _GENERATORS[type(value)](seed)
        # A booster with no seed uses a fixed one.
        if getattr(holder, "random_state", 0) is None and not is_booster(holder):
            holder.random_state = seed
        if _shuffles_without_a_seed(holder):
            holder.cv = KFold(holder.cv, shuffle=True, random_state=seed)


def _shuffles_without_a_seed(holder: Any) -> bool:
    """Tell whether this is a newer TargetEncoder, whose folds follow NumPy's global state."""
    if not (isinstance(holder, TargetEncoder) and isinstance(holder.cv, int)):
        return False
    has_seed = getattr(holder, "random_state", "deprecated") != "deprecated"
    return not has_seed and bool(getattr(holder, "shuffle", True))


def with_own_generators(value: Any) -> Any:
    """Return `value`, or a shallow copy whose boosters hold fresh generators.

    Boosters draw from theirs whenever they are cloned or asked to predict, and a query must not
    change the user's model.
    """
    if type(value) in (list, tuple):
        items = [with_own_generators(item) for item in value]
        if all(new is old for new, old in zip(items, value, strict=True)):
            return value
        return type(value)(items)
    if not _is_holder(value):
        return value
    contents = _contents(value)
    replacements = {}
    if is_booster(value):
        for name, held in contents.items():
            if type(held) in _GENERATORS:
                replacements[name] = _GENERATORS[type(held)](0)
    else:
        # Only settings are cloned, and fitted attributes may lead back to their owner.
        for name in contents.keys() & _setting_names(value):
            fresh = with_own_generators(contents[name])
            if fresh is not contents[name]:
                replacements[name] = fresh
    if replacements:
        value = copy.copy(value)
        _contents(value).update(replacements)
    return value


def _setting_names(holder: Any) -> list[Any]:
    if isinstance(holder, dict):
        return list(holder)
    try:
        return list(holder.get_params(deep=False))
    except (AttributeError, TypeError):  # it does not follow scikit-learn's conventions
        return []
