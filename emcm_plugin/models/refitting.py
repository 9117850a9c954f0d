"""Copy the user's model, and fit the copy to other rows: to the same size, alone and in silence."""

import copy
import pickle
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import joblib
import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator, clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import (
    GradientBoostingRegressor,
    HistGradientBoostingRegressor,
    StackingRegressor,
)
from sklearn.frozen import FrozenEstimator
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.parallel import Parallel, delayed

from emcm_plugin._typing import Estimator, FitParams, Floats, Positions, Table
from emcm_plugin._warnings import quietly
from emcm_plugin.models.fit_params import (
    check_same_fit,
    member_fit_params,
    names_columns,
    resample_fit_params,
    resample_settings,
)
from emcm_plugin.models.libraries import is_lightgbm
from emcm_plugin.models.model import Model
from emcm_plugin.models.parts import (
    limit_threads_in_place,
    parts_of,
    quirks_of,
    seed_in_place,
    with_own_generators,
)
from emcm_plugin.models.per_target import EachTarget
from emcm_plugin.tables.containers import take_rows

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


class Refits:
    """Runs jobs that fit copies of some models, in parallel if `n_jobs` says so.

    Attributes
    ----------
    copiers : list of Copier
        One for each model.
    """

    def __init__(
        self, models: list[Model], X: Table, y: Floats, fit_params: FitParams, n_jobs: int | None
    ) -> None:
        refuse_precomputed(models[0])
        self.models = models
        self.X = X
        self.y = y
        self.n_jobs = n_jobs
        self.fit_params = member_fit_params(models[0], fit_params, len(y))
        check_same_fit(models[0], fit_params)
        self.in_parallel = joblib.effective_n_jobs(n_jobs) > 1
        self.copiers = [
            Copier(model.estimator, X, y, self.fit_params, self.in_parallel) for model in models
        ]

    def map(self, job: Callable[[Item], Outcome], items: Iterable[Item]) -> list[Outcome]:
        """Run a job on each item, with its warnings dropped."""
        with quietly():
            if not self.in_parallel:
                return [job(item) for item in items]
            for copier in self.copiers:
                copier.unfitted_copy()  # refuses a model that cannot be copied, as joblib would not
            calls = (delayed(_run_quietly)(job, item) for item in items)
            try:
                return list(Parallel(self.n_jobs)(calls))
            except (AttributeError, pickle.PicklingError) as error:
                if "pickle" not in str(error) and "local object" not in str(error):
                    raise
                raise ValueError(
                    f"{self.models[0].name} cannot be sent to joblib's workers ({error}). Define "
                    "its parts at the top of a module, use the loky or threading backend, or "
                    "leave out n_jobs."
                ) from error


def _run_quietly(job: Callable[[Item], Outcome], item: Item) -> Outcome:
    with quietly():  # a worker is not quiet yet
        return job(item)


@dataclass
class Copier:
    """One estimator and its labelled rows: all that a worker needs to fit it again."""

    estimator: Estimator
    X: Table
    y: Floats
    fit_params: dict[str, Any]
    in_parallel: bool

    def unfitted_copy(self) -> Estimator:
        """Return a new unfitted copy of the estimator."""
        if self._is_bare:
            # Quicker than a clone, but it would also copy a pipeline's frozen transformers.
            return copy.deepcopy(self._prototype)
        return unfitted_copy(self.estimator)

    def fit(self, unfitted: Estimator, rows: Positions, seed: int) -> Estimator:
        """Fit an unfitted copy to some of the labelled rows, and return it."""
        seed_in_place(unfitted, seed)
        resample_settings(unfitted, rows, len(self.y))
        limited = limit_threads_in_place(unfitted) if self.in_parallel else []
        fit_params = resample_fit_params(self.fit_params, rows, len(self.y))
        unfitted.fit(take_rows(self.X, rows), self.y[rows], **fit_params)
        for part, previous_settings in limited:
            part.set_params(**previous_settings)
        return unfitted

    @cached_property
    def layout(self) -> list[Any] | None:
        """The columns that copies must keep, if the model picks some out by position."""
        model = Model(self.estimator)
        may_have_steps = model.steps or isinstance(model.final, MultiOutputRegressor)
        if may_have_steps and names_columns(self._prototype, self.fit_params):
            return Model(self.fitted).layout
        return None

    @property
    def fitted(self) -> Estimator:
        """The estimator if it is fitted, and otherwise a copy that is."""
        return self.estimator if self._is_fitted else self.fitted_to_all_rows

    @cached_property
    def fitted_to_all_rows(self) -> Estimator:
        """A copy that has seen every labelled row."""
        # Positions refer to the columns of the user's own steps, whatever rows those saw.
        keep_steps = self._is_fitted and self.layout is not None
        try:
            return self.fit(unfitted_copy(self.estimator, keep_steps), np.arange(len(self.y)), 0)
        except Exception as error:  # each library has error classes of its own
            raise ValueError(
                f"{Model(self.estimator).name} cannot be fitted to the labelled rows: {error} "
                "(If its fit needs more arguments, pass them in fit_params.)"
            ) from error

    @cached_property
    def _prototype(self) -> Estimator:
        return unfitted_copy(self.estimator)

    @cached_property
    def _is_bare(self) -> bool:
        if isinstance(self.estimator, MultiOutputRegressor):
            return False
        return Model(self.estimator).final is self.estimator

    @cached_property
    def _is_fitted(self) -> bool:
        return Model(self.estimator).is_fitted(take_rows(self.X, slice(1)))


def refuse_precomputed(model: Model) -> None:
    """Refuse a model whose columns are its training rows, and so would have to be resampled too."""
    if model.steps or not isinstance(model.final, BaseEstimator):
        return
    if get_tags(model.final).input_tags.pairwise:
        raise ValueError(
            f"{model.name} takes a precomputed kernel or distances, so it cannot be refitted to "
            "other rows. Give it the kernel or metric as a function, and pass the raw rows."
        )


def unfitted_copy(estimator: Estimator, keep_steps: bool = False) -> Estimator:
    """Return a silent clone that trains to the size that `estimator` has reached.

    Of a fitted search, the best estimator is cloned. With `keep_steps`, a pipeline's transformers
    stay as they were fitted.
    """
    estimator = with_own_generators(estimator)
    if isinstance(estimator, FrozenEstimator):
        return unfitted_copy(estimator.estimator, keep_steps)
    if hasattr(estimator, "best_estimator_"):
        return unfitted_copy(estimator.best_estimator_, keep_steps)
    if isinstance(estimator, Pipeline):
        return _copy_pipeline(estimator, keep_steps)
    if isinstance(estimator, TransformedTargetRegressor):
        inner = getattr(estimator, "regressor_", estimator.regressor)
        return _copy_wrapper(estimator, "regressor", inner, keep_steps)
    if isinstance(estimator, MultiOutputRegressor):
        return _copy_multi_output(estimator, keep_steps)
    rebuilt = quirks_of(estimator).rebuild(estimator)
    if rebuilt is not None:
        return rebuilt
    if isinstance(estimator, StackingRegressor) and is_prefit(estimator):
        estimator = copy.copy(estimator)  # a clone would unfit the members that it takes as fitted
        estimator.estimators = [(name, _freeze(member)) for name, member in estimator.estimators]
    unfitted = _silent_clone(estimator)
    settings = _fixed_size_settings(estimator)
    if settings:
        unfitted.set_params(**settings)
    if get_config()["enable_metadata_routing"] and is_lightgbm(unfitted):
        unfitted.set_fit_request(categorical_feature=True)  # for `recorded_fit_params`
    return unfitted


def _copy_pipeline(pipeline: Estimator, keep_steps: bool) -> Estimator:
    *steps, (last_name, last) = pipeline.steps
    unfitted = copy.copy(pipeline)
    unfitted.steps = []
    for name, step in steps:
        is_kept = keep_steps and hasattr(step, "transform")
        unfitted.steps.append((name, _KeptStep(step) if is_kept else _silent_clone(step)))
    unfitted.steps.append((last_name, unfitted_copy(last, keep_steps)))
    unfitted.memory = None
    unfitted.verbose = False
    return unfitted


class _KeptStep(FrozenEstimator):  # type: ignore[misc]
    """A frozen transformer that may be stateless, which FrozenEstimator takes for unfitted."""

    __module__ = "emcm_plugin"

    def fit(self, *args: Any, **kwargs: Any) -> "_KeptStep":
        return self


def _copy_wrapper(wrapper: Estimator, name: str, inner: Estimator, keep_steps: bool) -> Estimator:
    """Clone a wrapper, with an unfitted copy of `inner` as its setting `name`."""
    shell = copy.copy(wrapper)
    setattr(shell, name, None)  # scikit-learn cannot clone every inner estimator
    shell = clone(shell)
    if inner is not None:
        setattr(shell, name, unfitted_copy(inner, keep_steps))
    return shell


def _copy_multi_output(wrapper: Estimator, keep_steps: bool) -> Estimator:
    """Copy a wrapper, keeping what each target's model found, such as the result of its search."""
    if isinstance(wrapper, EachTarget):
        if not hasattr(wrapper, "whole_"):
            is_fitted = hasattr(wrapper, "estimators_")
            shells = [unfitted_copy(shell, keep_steps and is_fitted) for shell in wrapper.shells]
            return EachTarget(shells[0], shells=shells)
        wrapper = wrapper.whole_
    inner_models = getattr(wrapper, "estimators_", [wrapper.estimator])
    shells = [_copy_wrapper(wrapper, "estimator", inner, keep_steps) for inner in inner_models]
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


def _silent_clone(estimator: Estimator) -> Estimator:
    try:
        unfitted = clone(estimator, safe=False)
    except Exception as error:  # whatever the model's own members raise when they are copied
        raise TypeError(
            f"{type(estimator).__name__} cannot be copied ({error}), so it cannot be refitted. "
            "Fit a few such models yourself and pass them as committee, or give the class "
            "scikit-learn's get_params, and make what cannot be copied in fit."
        ) from error
    for part in parts_of(unfitted):
        quirks_of(part).silence(part)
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
