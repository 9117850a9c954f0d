"""Make an unfitted copy of a model that trains to the same size, alone and in silence."""

import copy
from typing import Any

from sklearn import get_config
from sklearn.base import BaseEstimator, clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import (
    GradientBoostingRegressor,
    HistGradientBoostingRegressor,
    StackingRegressor,
)
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import PredefinedSplit
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from emcm_plugin._typing import Estimator
from emcm_plugin.models.kept_steps import forget_labels, has_seen_labels
from emcm_plugin.models.libraries import is_lightgbm, quirks_of
from emcm_plugin.models.model import Model
from emcm_plugin.models.parts import parts_of, with_own_generators
from emcm_plugin.models.per_target import EachTarget


def blank_copy(estimator: Estimator, keep_steps: bool = False) -> Estimator:
    """Return an unfitted copy. With `keep_steps`, a pipeline's transformers stay as fitted."""
    estimator = with_own_generators(estimator)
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
        return _multi_output_copy(estimator, keep_steps)
    if (rebuilt := quirks_of(estimator).rebuilt(estimator)) is not None:
        return rebuilt
    if isinstance(estimator, StackingRegressor) and _is_prefit(estimator):
        estimator = copy.copy(estimator)  # a clone would unfit the members that it takes as fitted
        estimator.estimators = [(name, _frozen(part)) for name, part in estimator.estimators]
    blank = _silent_clone(estimator)
    if settings := _size_settings(estimator):
        blank.set_params(**settings)
    if get_config()["enable_metadata_routing"] and is_lightgbm(blank):
        blank.set_fit_request(categorical_feature=True)  # for `recorded_fit_params`
    return blank


def copy_without_labels(estimator: Estimator, *, keep_columns: bool) -> Estimator:
    """Return an unfitted copy whose steps stay as fitted, except those that have seen labels."""
    blank = blank_copy(estimator, keep_steps=True)
    forget_labels(blank, _KeptStep, keep_columns=keep_columns)
    return blank


def thaw(blank: Estimator) -> list[str]:
    """Unfit, in place, a copy's frozen parts that learn from labels, and return their names.

    They may have seen the very rows that are to be held out.
    """
    names = []
    for holder in parts_of(blank):
        for key, part in holder.get_params().items() if isinstance(holder, BaseEstimator) else ():
            if type(part) is FrozenEstimator and has_seen_labels([part.estimator]):
                holder.set_params(**{key: blank_copy(part.estimator)})
                names.append(type(part.estimator).__name__)
        if _is_prefit(holder):
            holder.cv = None
    return names


def fixed_splits_advice(estimator: Estimator) -> str:
    """Return a sentence on any `cv` that holds for only one set of rows, or else nothing."""
    for part in parts_of(estimator):
        if _is_prefit(part) or isinstance(
            getattr(part, "cv", None), PredefinedSplit | list | tuple
        ):
            return (
                f" The cv of its {type(part).__name__} is tied to one set of rows. Give a number "
                "of folds, or a splitter such as KFold."
            )
    return ""


def _is_prefit(part: Estimator) -> bool:
    return isinstance(cv := getattr(part, "cv", None), str) and cv == "prefit"


def _frozen(member: Estimator) -> Estimator:
    return member if isinstance(member, str | FrozenEstimator) else FrozenEstimator(member)


def refuse_precomputed(model: Model) -> None:
    """Refuse a model whose columns are its training rows, and so would have to be resampled too."""
    core = model.core
    if not model.steps and isinstance(core, BaseEstimator) and get_tags(core).input_tags.pairwise:
        raise ValueError(
            f"{model.name} takes a precomputed kernel or distances, so it cannot be refitted to "
            "other rows. Give it the kernel or metric as a function, and pass the raw rows."
        )


def _multi_output_copy(wrapper: Estimator, keep_steps: bool) -> Estimator:
    """Keep what each target's model found for itself, such as the result of its search."""
    if isinstance(wrapper, EachTarget):
        if not hasattr(wrapper, "whole_"):
            is_fitted = hasattr(wrapper, "estimators_")
            shells = [blank_copy(shell, keep_steps and is_fitted) for shell in wrapper.shells]
            return EachTarget(shells[0], shells=shells)
        wrapper = wrapper.whole_
    inners = getattr(wrapper, "estimators_", [wrapper.estimator])
    shells = [_with_inner(wrapper, "estimator", inner, keep_steps) for inner in inners]
    settings = {repr([quirks_of(p).settings(p) for p in parts_of(shell)]) for shell in shells}
    if len(shells) == 1 or (len(settings) == 1 and not keep_steps):
        return shells[0]
    return EachTarget(shells[0].estimator, shells=shells)


def _with_inner(wrapper: Estimator, name: str, inner: Estimator, keep_steps: bool) -> Estimator:
    shell = copy.copy(wrapper)
    setattr(shell, name, None)
    shell = clone(shell)
    setattr(shell, name, None if inner is None else blank_copy(inner, keep_steps))
    return shell


class _KeptStep(FrozenEstimator):  # type: ignore[misc]
    """A frozen transformer that may be stateless, which FrozenEstimator takes for unfitted."""

    __module__ = "emcm_plugin"

    def fit(self, *args: Any, **kwargs: Any) -> "_KeptStep":
        return self


def _step_copy(step: Estimator, keep: bool) -> Estimator:
    if keep and hasattr(step, "transform"):
        return _KeptStep(step)
    return _silent_clone(step)


def _silent_clone(estimator: Estimator) -> Estimator:
    try:
        blank = clone(estimator, safe=False)
    except Exception as error:  # whatever the model's own members raise when they are copied
        raise TypeError(
            f"{type(estimator).__name__} cannot be copied ({error}), so it cannot be refitted. "
            "Fit a few such models yourself and pass them as committee, or give the class "
            "scikit-learn's get_params, and make what cannot be copied in fit."
        ) from error
    for part in parts_of(blank):
        quirks_of(part).silence(part)
    return blank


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
