"""Make an unfitted copy of the user's model, which trains to the same size and in silence."""

import copy
from contextlib import suppress
from typing import Any

from sklearn import get_config
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import (
    GradientBoostingRegressor,
    HistGradientBoostingRegressor,
    StackingRegressor,
)
from sklearn.frozen import FrozenEstimator
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import Pipeline

from emcm_plugin._typing import Estimator
from emcm_plugin.models.libraries import has_stock_fit, is_lightgbm
from emcm_plugin.models.parts import (
    holders,
    parts_of,
    quirks_of,
    with_own_generators,
)
from emcm_plugin.models.per_target import EachTarget

WITHOUT_REFITS = (
    "Or fit a few such models yourself and pass them as committee, or use emcm_batch_sampling, "
    "which needs no refit."
)


def unfitted_copy(estimator: Estimator, keep_steps: bool = False, deep: bool = False) -> Estimator:
    """Return a silent clone that trains to the size that `estimator` has reached.

    Of a fitted search, the best estimator is cloned. With `keep_steps`, a pipeline's transformers
    stay as they were fitted. With `deep`, parts from other libraries are copied whole, for the
    sake of settings that a clone loses. Those, and any part that has no `get_params`, may then
    still hold what they have learnt.
    """
    estimator = with_own_generators(estimator)
    if isinstance(estimator, FrozenEstimator):
        return unfitted_copy(estimator.estimator, keep_steps, deep)
    if hasattr(estimator, "best_estimator_"):
        return unfitted_copy(estimator.best_estimator_, keep_steps, deep)
    if isinstance(estimator, Pipeline):
        return _copy_pipeline(estimator, keep_steps, deep)
    if isinstance(estimator, TransformedTargetRegressor):
        inner = getattr(estimator, "regressor_", estimator.regressor)
        return _copy_wrapper(estimator, "regressor", inner, keep_steps, deep)
    if isinstance(estimator, MultiOutputRegressor):
        return _copy_multi_output(estimator, keep_steps, deep)
    rebuilt = quirks_of(estimator).rebuild(estimator)
    if rebuilt is not None:
        return rebuilt
    if isinstance(estimator, StackingRegressor) and is_prefit(estimator):
        estimator = copy.copy(estimator)  # a clone would unfit the members that it takes as fitted
        estimator.estimators = [(name, _freeze(member)) for name, member in estimator.estimators]
    unfitted = _silent_clone(estimator, deep)
    settings = _fixed_size_settings(estimator)
    if settings:
        unfitted.set_params(**settings)
    if get_config()["enable_metadata_routing"] and is_lightgbm(unfitted):
        unfitted.set_fit_request(categorical_feature=True)  # for `recorded_fit_params`
    return unfitted


def _copy_pipeline(pipeline: Estimator, keep_steps: bool, deep: bool) -> Estimator:
    *steps, (last_name, last) = pipeline.steps
    unfitted = copy.copy(pipeline)
    unfitted.steps = []
    for name, step in steps:
        is_kept = keep_steps and hasattr(step, "transform")
        unfitted.steps.append((name, _KeptStep(step) if is_kept else _silent_clone(step, deep)))
    unfitted.steps.append((last_name, unfitted_copy(last, keep_steps, deep)))
    unfitted.memory = None
    unfitted.verbose = False
    return unfitted


class _KeptStep(FrozenEstimator):  # type: ignore[misc]
    """A frozen transformer that may be stateless, which FrozenEstimator takes for unfitted."""

    __module__ = "emcm_plugin"

    def fit(self, *args: Any, **kwargs: Any) -> "_KeptStep":
        return self


def _copy_wrapper(
    wrapper: Estimator, name: str, inner: Estimator, keep_steps: bool, deep: bool
) -> Estimator:
    """Clone a wrapper, with an unfitted copy of `inner` as its setting `name`."""
    shell = copy.copy(wrapper)
    setattr(shell, name, None)  # scikit-learn cannot clone every inner estimator
    shell = clone(shell)
    if inner is not None:
        setattr(shell, name, unfitted_copy(inner, keep_steps, deep))
    return shell


def _copy_multi_output(wrapper: Estimator, keep_steps: bool, deep: bool) -> Estimator:
    """Copy a wrapper, keeping what each target's model found, such as the result of its search."""
    if isinstance(wrapper, EachTarget):
        if not hasattr(wrapper, "whole_"):
            is_fitted = hasattr(wrapper, "estimators_")
            shells = [
                unfitted_copy(shell, keep_steps and is_fitted, deep) for shell in wrapper.shells
            ]
            return EachTarget(shells[0], shells=shells)
        wrapper = wrapper.whole_
    inner_models = getattr(wrapper, "estimators_", [wrapper.estimator])
    shells = [
        _copy_wrapper(wrapper, "estimator", inner, keep_steps, deep) for inner in inner_models
    ]
    are_alike = len({_describe_settings(shell) for shell in shells}) == 1
    if len(shells) == 1 or (are_alike and not keep_steps):
        return shells[0]
    return EachTarget(shells[0].estimator, shells=shells)


def _describe_settings(estimator: Estimator) -> str:
    return repr([quirks_of(part).settings(part) for part in parts_of(estimator)])


def is_prefit(part: Estimator) -> bool:
    """Tell whether an ensemble takes its members as they were fitted."""
    cv = getattr(part, "cv", None)
    return isinstance(cv, str) and cv == "prefit"


def _freeze(member: Estimator) -> Estimator:
    return member if isinstance(member, str | FrozenEstimator) else FrozenEstimator(member)


def _silent_clone(estimator: Estimator, deep: bool) -> Estimator:
    try:
        is_known = has_stock_fit(estimator) or isinstance(estimator, str | None)
        unfitted = clone(estimator, safe=False) if is_known else _other_clone(estimator, deep)
    except MemoryError:
        raise
    except Exception as error:  # whatever the model's own members raise when they are copied
        raise TypeError(
            f"{type(estimator).__name__} cannot be copied ({error}), so it cannot be refitted. "
            "Give the class scikit-learn's get_params, and make what cannot be copied in fit. "
            f"{WITHOUT_REFITS}"
        ) from error
    for part in holders(unfitted):
        quirks_of(part).silence(part)
    return unfitted


def _other_clone(estimator: Estimator, deep: bool) -> Estimator:
    """Clone an estimator that need not keep to scikit-learn's conventions."""
    unfitted = estimator
    if not deep:
        with suppress(AttributeError, RuntimeError, TypeError):
            unfitted = clone(estimator)
    if unfitted is estimator:
        unfitted = copy.deepcopy(estimator)
        if unfitted is estimator:
            raise TypeError("a copy of it is the object itself")
        return unfitted
    # Only an estimator has training to lose. To clone another setting may empty it.
    for name, value in vars(estimator).items():
        is_cloned = name in vars(unfitted) and hasattr(type(value), "get_params")
        if is_cloned and not hasattr(value, "fit") and not name.endswith("_"):
            unfitted.__dict__[name] = copy.deepcopy(value)
    return unfitted


def _fixed_size_settings(estimator: Estimator) -> dict[str, Any]:
    """Return settings that swap early stopping, which holds rows out, for the size it reached."""
    if isinstance(estimator, GradientBoostingRegressor):
        if hasattr(estimator, "n_estimators_") and estimator.n_iter_no_change is not None:
            return {"n_estimators": estimator.n_estimators_, "n_iter_no_change": None}
    elif isinstance(estimator, HistGradientBoostingRegressor):
        if getattr(estimator, "do_early_stopping_", False):
            return {"max_iter": estimator.n_iter_, "early_stopping": False}
    return quirks_of(estimator).refit_settings(estimator)
