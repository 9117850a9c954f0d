"""Fit copies of the user's model to other rows."""

import copy
import pickle
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import joblib
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.multioutput import MultiOutputRegressor
from sklearn.utils import get_tags
from sklearn.utils.parallel import Parallel, delayed

from emcm_plugin._typing import Estimator, FitParams, Floats, Positions, Table
from emcm_plugin._warnings import quietly
from emcm_plugin.models.copying import unfitted_copy
from emcm_plugin.models.fit_params import (
    check_none_lost,
    member_fit_params,
    names_columns,
    resample_fit_params,
    resample_settings,
)
from emcm_plugin.models.model import Model
from emcm_plugin.models.parts import (
    limit_threads_in_place,
    seed_in_place,
)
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
        check_none_lost(self.fit_params)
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
