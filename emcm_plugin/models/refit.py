"""Make an unfitted copy of a model that trains to the same size, alone and in silence."""

import copy
from collections.abc import Iterator
from typing import Any

from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import GradientBoostingRegressor, HistGradientBoostingRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import Pipeline

from emcm_plugin.aliases import Estimator
from emcm_plugin.models.libraries import is_booster, quirks_of


def blank_copy(estimator: Estimator, keep_steps: bool = False) -> Estimator:
    """Return an unfitted copy. With `keep_steps`, a pipeline's transformers stay as fitted."""
    if isinstance(estimator, FrozenEstimator):
        return blank_copy(estimator.estimator, keep_steps)
    if hasattr(estimator, "best_estimator_"):
        return blank_copy(estimator.best_estimator_, keep_steps)
    if isinstance(estimator, Pipeline):
        *steps, (last_name, last) = estimator.steps
        pipeline = copy.copy(estimator)
        pipeline.steps = [(name, _step_copy(step, keep_steps)) for name, step in steps]
        pipeline.steps.append((last_name, blank_copy(last, keep_steps)))
        pipeline.memory, pipeline.verbose = None, False
        return pipeline
    if isinstance(estimator, TransformedTargetRegressor):
        inner = getattr(estimator, "regressor_", estimator.regressor)
        return _with_inner(estimator, "regressor", inner, keep_steps)
    if isinstance(estimator, MultiOutputRegressor):
        inner = getattr(estimator, "estimators_", [estimator.estimator])[0]
        return _with_inner(estimator, "estimator", inner, keep_steps)
    if (rebuilt := quirks_of(estimator).rebuilt(estimator)) is not None:
        return rebuilt
    blank = _silent_clone(estimator)
    if settings := _size_settings(estimator):
        blank.set_params(**settings)
    return blank


def _with_inner(wrapper: Estimator, name: str, inner: Estimator, keep_steps: bool) -> Estimator:
    shell = copy.copy(wrapper)
    setattr(shell, name, None)
    shell = clone(shell)
    setattr(shell, name, None if inner is None else blank_copy(inner, keep_steps))
    return shell


class _KeptStep(FrozenEstimator):  # type: ignore[misc]
    """A frozen transformer that may be stateless, which FrozenEstimator takes for unfitted."""

    def fit(self, *args: Any, **kwargs: Any) -> "_KeptStep":
        return self


def _step_copy(step: Estimator, keep: bool) -> Estimator:
    if keep and hasattr(step, "transform"):
        return _KeptStep(step)
    return _silent_clone(step)


def _silent_clone(estimator: Estimator) -> Estimator:
    blank = clone(estimator, safe=False)
    for part in parts_of(blank):
        quirks_of(part).silence(part)
    return blank


def parts_of(value: Any) -> Iterator[Estimator]:
    """Yield an estimator and all those nested in it, except frozen ones: they are the user's."""
    if isinstance(value, list | tuple):
        for item in value:
            yield from parts_of(item)
    elif hasattr(value, "get_params") and not isinstance(value, type | FrozenEstimator):
        yield value
        yield from parts_of(list(getattr(value, "__dict__", {}).values()))


def seed_in_place(estimator: Estimator, seed: int) -> None:
    """Seed the parts that would otherwise draw from NumPy's global state."""
    for part in parts_of(estimator):
        if getattr(part, "random_state", 0) is None and not is_booster(part):
            part.random_state = seed


def limit_threads_in_place(estimator: Estimator) -> list[tuple[Estimator, dict[str, Any]]]:
    """Keep an estimator to one core. Return the parts that changed, with settings that undo it."""
    limited = [(part, quirks_of(part).limit_threads(part)) for part in parts_of(estimator)]
    return [(part, before) for part, before in limited if before]


def _size_settings(estimator: Estimator) -> dict[str, Any]:
    """Swap early stopping, which needs held-out rows, for the size at which it stopped."""
    if isinstance(estimator, GradientBoostingRegressor) and hasattr(estimator, "n_estimators_"):
        if estimator.n_iter_no_change is not None:
            return {"n_estimators": estimator.n_estimators_, "n_iter_no_change": None}
    elif isinstance(estimator, HistGradientBoostingRegressor):
        if getattr(estimator, "do_early_stopping_", False):
            return {"max_iter": estimator.n_iter_, "early_stopping": False}
    return quirks_of(estimator).refit_settings(estimator)
