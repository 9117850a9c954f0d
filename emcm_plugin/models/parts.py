"""Walk over what an estimator holds, and take charge of its randomness."""

import copy
import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import KFold
from sklearn.preprocessing import TargetEncoder

from emcm_plugin._typing import Estimator
from emcm_plugin.models.libraries import is_booster

_GENERATORS: dict[type, Callable[[int], Any]] = {
    np.random.RandomState: np.random.RandomState,
    np.random.Generator: np.random.default_rng,
    random.Random: random.Random,
}


def holders(value: Any, seen: set[int] | None = None) -> Iterator[Any]:
    """Yield the estimators, splitters and dicts in `value`. Frozen models stay the user's."""
    seen = set() if seen is None else seen
    if isinstance(value, list | tuple):
        for item in value:
            yield from holders(item, seen)
    elif id(value) not in seen and _is_holder(value):
        seen.add(id(value))
        yield value
        yield from holders(list(_contents(value).values()), seen)


def parts_of(value: Any) -> Iterator[Estimator]:
    """Yield an estimator and all those nested in it, except frozen ones."""
    return (part for part in holders(value) if hasattr(part, "get_params"))


def _is_holder(value: Any) -> bool:
    if isinstance(value, type | FrozenEstimator):
        return False
    kind = type(value)
    return kind is dict or any(hasattr(kind, n) for n in ("get_params", "fit", "get_n_splits"))


def _contents(holder: Any) -> dict[Any, Any]:
    return holder if isinstance(holder, dict) else getattr(holder, "__dict__", {})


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
        # Newer TargetEncoders have no seed of their own, and shuffle by the global state.
        if isinstance(holder, TargetEncoder) and isinstance(holder.cv, int):
            if getattr(holder, "random_state", "") in ("", "deprecated"):
                if getattr(holder, "shuffle", True):
                    holder.cv = KFold(holder.cv, shuffle=True, random_state=seed)


def with_own_generators(value: Any) -> Any:
    """Return `value`, or a shallow copy whose boosters hold fresh generators.

    Boosters draw from theirs whenever they are cloned or asked to predict.
    """
    if type(value) in (list, tuple):
        items = [with_own_generators(item) for item in value]
        return (
            value if all(a is b for a, b in zip(items, value, strict=True)) else type(value)(items)
        )
    if not _is_holder(value):
        return value
    contents = _contents(value)
    if is_booster(value):
        fresh = {n: _GENERATORS[type(v)](0) for n, v in contents.items() if type(v) in _GENERATORS}
    else:
        # Only settings are cloned, and fitted attributes may lead back to their owner.
        names = contents if isinstance(value, dict) else _setting_names(value)
        fresh = {name: with_own_generators(contents[name]) for name in names if name in contents}
    changes = {name: held for name, held in fresh.items() if held is not contents[name]}
    if changes:
        value = copy.copy(value)
        _contents(value).update(changes)
    return value


def _setting_names(holder: Any) -> list[str]:
    try:
        return list(holder.get_params(deep=False))
    except (AttributeError, TypeError):  # it does not follow scikit-learn's conventions
        return []
