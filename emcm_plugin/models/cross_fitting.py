"""Fit copies of the user's model to folds, resamples, made-up labels or a sheet."""

import copy
import pickle
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar

import joblib
import numpy as np
from sklearn.model_selection import GroupKFold
from sklearn.multioutput import MultiOutputRegressor, RegressorChain
from sklearn.utils.parallel import Parallel, delayed

from emcm_plugin._typing import Estimator, FitParams, Floats, Positions, Table
from emcm_plugin.models.cloning import (
    blank_copy,
    copy_without_labels,
    fixed_splits_advice,
    limit_threads_in_place,
    refuse_precomputed,
    thaw,
)
from emcm_plugin.models.feeding import widened
from emcm_plugin.models.fit_params import (
    member_fit_params,
    names_columns,
    resample_settings,
    resampled,
    warn_if_fit_differs,
)
from emcm_plugin.models.learners import predict_mean
from emcm_plugin.models.model import Model
from emcm_plugin.models.parts import parts_of, seed_in_place
from emcm_plugin.models.per_target import EachTarget
from emcm_plugin.models.quiet import quietly
from emcm_plugin.tables.containers import copy_of, take_rows

Item = TypeVar("Item")
Result = TypeVar("Result")


def fit_copy(blank: Estimator, X: Table, y: Floats, seed: int, **fit_params: Any) -> Estimator:
    """Fit an unfitted copy in silence, once for each target if it cannot take them together."""
    if y.ndim > 1 and not isinstance(blank, EachTarget):
        shell = _for_one_target(blank_copy(blank))
        # Tags and wrappers do not say reliably which models take several targets.
        with suppress(Exception):
            if not np.isnan(y).any():
                fitted = Model(_fitted_quietly(blank, X, y, seed, fit_params))
                if fitted.predict(take_rows(X, slice(1))).shape[1] == y.shape[1]:
                    return blank
        blank = EachTarget(shell, shells=[blank_copy(shell) for _ in y.T])
    return _fitted_quietly(blank, X, y, seed, fit_params)


def _fitted_quietly(
    blank: Estimator, X: Table, y: Floats, seed: int, fit_params: dict[str, Any]
) -> Estimator:
    seed_in_place(blank, seed)
    model = Model(blank)
    with quietly():
        blank.fit(copy_of(X if model.steps else widened(model.core, X)), y.copy(), **fit_params)
    return blank


def _for_one_target(blank: Estimator) -> Estimator:
    """Take a chain's order away, in place: with one target, it is just its estimator."""
    for part in parts_of(blank):
        if isinstance(part, RegressorChain):
            part.order = None
    return blank


def deal_folds(groups: Positions, n_folds: int, rng: np.random.Generator) -> Positions:
    """Return each row's fold. Groups, numbered from 0, stay whole, and folds are of like size."""
    folds = np.zeros(len(groups), dtype=np.intp)
    # GroupKFold's own shuffle would balance the number of groups, and not of rows.
    shuffled = np.argsort(rng.permutation(groups.max() + 1)[::-1])[groups]
    n_folds = min(n_folds, len(np.unique(groups)))
    if n_folds > 1:
        for fold, (_, rows) in enumerate(GroupKFold(n_folds).split(groups, groups=shuffled)):
            folds[rows] = fold
    return folds


class Trial(NamedTuple):
    """Rows to fit, and rows to predict."""

    X: Table
    y: Floats
    like: Positions  # for each row, the labelled row whose arguments of `fit` it takes
    asked: Table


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

    def run(self, trials: Sequence[Trial]) -> list[Floats]:
        """Return each trial's (asked rows, outputs) predictions."""
        return self.map(partial(_mean_prediction, self.copiers, self.seed), trials)

    def held_out(self, folds: Positions) -> Floats:
        """Return each labelled row's predictions by a model that did not see its fold."""
        trials, order = [], np.argsort(folds, kind="stable")
        for fold in np.unique(folds):
            rows, left_out = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
            asked = take_rows(self.X, left_out)
            trials.append(Trial(take_rows(self.X, rows), self.y[rows], rows, asked))
        return np.vstack(self.run(trials))[np.argsort(order)]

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


def _mean_prediction(copiers: list["Copier"], seed: int, trial: Trial) -> Floats:
    return np.asarray(np.mean([copier.predict(trial, seed) for copier in copiers], axis=0))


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

    def predict(self, trial: Trial, seed: int) -> Floats:
        """Fit a copy to a trial's rows, and return its predictions."""
        params = resampled(self.fit_params, trial.like, len(self.y))
        # The fitted steps are kept if new ones would move columns that the model picks out by
        # position, or if they refuse a row, as for a category that only this fold holds.
        for keep_steps in (self.layout is not None, True):
            if keep_steps:
                blank = copy_without_labels(self._fitted, keep_columns=self.layout is not None)
            else:
                blank = self.blank()
            thaw(blank)
            resample_settings(blank, trial.like, len(self.y))
            if self.in_parallel:
                limit_threads_in_place(blank)
            try:
                fitted = fit_copy(blank, trial.X, trial.y, seed, **params)
                return predict_mean([Model(fitted)], trial.asked, "rows that it was not fitted to")
            except Exception as error:  # each library has error classes of its own
                failure = error
        raise ValueError(
            f"{Model(self.estimator).name} cannot be fitted again to {len(trial.y)} rows, which "
            f"estimating its error needs.{fixed_splits_advice(self.estimator)} It said: {failure} "
            "(Label more rows, or if its fit needs more "
            "arguments, pass them in fit_params.)"
        ) from failure

    @cached_property
    def layout(self) -> list[Any] | None:
        """The columns that copies must keep, if the model picks some out by position."""
        model = Model(self.estimator)
        has_steps = model.steps or isinstance(model.core, MultiOutputRegressor)
        if not (has_steps and names_columns(self._blank, self.fit_params)):
            return None
        return Model(self._fitted).layout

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
    def _fitted(self) -> Estimator:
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
