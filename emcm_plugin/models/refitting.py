"""Make an unfitted copy of a model that trains to the same size, alone and in silence."""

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
    member_fit_params,
    names_columns,
    resample_settings,
    resampled,
    warn_if_fit_differs,
)
from emcm_plugin.models.libraries import is_lightgbm, quirks_of
from emcm_plugin.models.model import Model
from emcm_plugin.models.parts import parts_of, seed_in_place, with_own_generators
from emcm_plugin.models.per_target import EachTarget
from emcm_plugin.tables.containers import take_rows

Item = TypeVar("Item")
Result = TypeVar("Result")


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
    if isinstance(estimator, StackingRegressor) and is_prefit(estimator):
        estimator = copy.copy(estimator)  # a clone would unfit the members that it takes as fitted
        estimator.estimators = [(name, _frozen(part)) for name, part in estimator.estimators]
    blank = _silent_clone(estimator)
    if settings := _size_settings(estimator):
        blank.set_params(**settings)
    if get_config()["enable_metadata_routing"] and is_lightgbm(blank):
        blank.set_fit_request(categorical_feature=True)  # for `recorded_fit_params`
    return blank


def is_prefit(part: Estimator) -> bool:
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


class Refits:
    """Fit copies of some models, in parallel. Their predictions are averaged."""

    def __init__(
        self,
        models: list[Model],
        X: Table,
        y: Floats,
        fit_params: FitParams,
        seed: int,
        n_jobs: int | None,
    ) -> None:
        refuse_precomputed(models[0])
        self.models, self.X, self.y, self.seed, self.n_jobs = models, X, y, seed, n_jobs
        self.fit_params = member_fit_params(models[0], fit_params, len(y))
        warn_if_fit_differs(models[0], fit_params)
        self.in_parallel = joblib.effective_n_jobs(n_jobs) > 1
        self.copiers = [
            Copier(model.estimator, X, y, self.fit_params, self.in_parallel) for model in models
        ]

    def map(self, job: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """Run a job that fits copies on each item."""
        with quietly():
            if not self.in_parallel:
                return [job(item) for item in items]
            for copier in self.copiers:
                copier.blank()  # refuses a model that cannot be copied, as joblib would not
            try:
                return list(Parallel(self.n_jobs)(delayed(_hushed)(job, item) for item in items))
            except (AttributeError, pickle.PicklingError) as error:
                if "pickle" not in str(error) and "local object" not in str(error):
                    raise
                raise ValueError(
                    f"{self.models[0].name} cannot be sent to joblib's workers ({error}). Define "
                    "its parts at the top of a module, use the loky or threading backend, or "
                    "leave out n_jobs."
                ) from error


def _hushed(job: Callable[[Item], Result], item: Item) -> Result:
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

    def blank(self) -> Estimator:
        """Return an unfitted copy."""
        # Quicker than a clone, but it would also copy a pipeline's frozen transformers.
        return copy.deepcopy(self._blank) if self._is_bare else blank_copy(self.estimator)

    def fit(self, blank: Estimator, rows: Positions, seed: int) -> Estimator:
        """Fit an unfitted copy to some of the labelled rows."""
        seed_in_place(blank, seed)
        resample_settings(blank, rows, len(self.y))
        limited = limit_threads_in_place(blank) if self.in_parallel else []
        params = resampled(self.fit_params, rows, len(self.y))
        blank.fit(take_rows(self.X, rows), self.y[rows], **params)
        for part, settings in limited:
            part.set_params(**settings)
        return blank

    @cached_property
    def layout(self) -> list[Any] | None:
        """The columns that copies must keep, if the model picks some out by position."""
        model = Model(self.estimator)
        has_steps = model.steps or isinstance(model.core, MultiOutputRegressor)
        if not (has_steps and names_columns(self._blank, self.fit_params)):
            return None
        return Model(self.fitted).layout

    @cached_property
    def fitted_to_all_rows(self) -> Estimator:
        """A copy that has seen every labelled row."""
        # Positions refer to the columns of the user's own steps, whatever rows those saw.
        keep_steps = self._is_fitted and self.layout is not None
        try:
            return self.fit(blank_copy(self.estimator, keep_steps), np.arange(len(self.y)), 0)
        except Exception as error:
            raise ValueError(
                f"{Model(self.estimator).name} cannot be fitted to the labelled rows: {error} "
                "(If its fit needs more arguments, pass them in fit_params.)"
            ) from error

    @property
    def fitted(self) -> Estimator:
        """The estimator if it is fitted, and otherwise a copy that is."""
        return self.estimator if self._is_fitted else self.fitted_to_all_rows

    @cached_property
    def _blank(self) -> Estimator:
        return blank_copy(self.estimator)

    @cached_property
    def _is_bare(self) -> bool:
        is_split = isinstance(self.estimator, MultiOutputRegressor)
        return Model(self.estimator).core is self.estimator and not is_split

    @cached_property
    def _is_fitted(self) -> bool:
        return Model(self.estimator).is_fitted(take_rows(self.X, slice(1)))
