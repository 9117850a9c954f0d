"""Fit copies of the user's model to folds, to made-up labels, or to a sheet."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import joblib
import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.multioutput import MultiOutputRegressor
from sklearn.utils import get_tags
from sklearn.utils.parallel import Parallel, delayed

from emcm_plugin.aliases import Estimator, FitParams, Floats, Positions, Table
from emcm_plugin.arguments import SEED_LIMIT
from emcm_plugin.models.fit_params import (
    member_fit_params,
    names_columns,
    resampled,
    warn_if_fit_differs,
)
from emcm_plugin.models.inputs import widened
from emcm_plugin.models.learners import predict_mean
from emcm_plugin.models.model import Model
from emcm_plugin.models.quiet import quietly
from emcm_plugin.models.refit import blank_copy, limit_threads_in_place, seed_in_place
from emcm_plugin.query.inputs import Query
from emcm_plugin.tables.containers import copy_of, take_rows


def fit_copy(blank: Estimator, X: Table, y: Floats, seed: int, **fit_params: Any) -> Estimator:
    """Fit an unfitted copy in silence, once for each target if it cannot take them together."""
    seed_in_place(blank, seed)
    if y.ndim > 1 and (np.isnan(y).any() or not _takes_several_targets(blank)):
        blank = blank if isinstance(blank, PerTarget) else PerTarget(blank)
    model = Model(blank)
    with quietly():
        blank.fit(copy_of(X if model.steps else widened(model.core, X)), y.copy(), **fit_params)
    return blank


def _takes_several_targets(estimator: Estimator) -> bool:
    core = Model(estimator).core
    inner = getattr(core, "regressor", None) or getattr(core, "estimator", None)
    if isinstance(core, PerTarget | MultiOutputRegressor) or not isinstance(core, BaseEstimator):
        return True
    # A search or a target transformer does not say what the model inside it takes.
    is_wrapper = hasattr(core, "refit") or hasattr(core, "inverse_func")
    if is_wrapper and inner is not None:
        return _takes_several_targets(inner)
    return bool(get_tags(core).target_tags.multi_output)


class PerTarget(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """One copy of a model for each target, fitted to the rows where that target is measured."""

    def __init__(self, estimator: Estimator) -> None:
        self.estimator = estimator

    def fit(self, X: Table, y: Floats, **fit_params: Any) -> "PerTarget":
        """Fit the copies."""
        core = Model(self.estimator).core
        needs_column = isinstance(core, BaseEstimator) and (
            not get_tags(core).target_tags.single_output
        )
        self.models_ = []
        for labels in y.T:
            rows = np.flatnonzero(~np.isnan(labels))
            model = Model(blank_copy(self.estimator))
            model.estimator.fit(
                take_rows(X if model.steps else widened(model.core, X), rows),
                labels[rows, None] if needs_column else labels[rows],
                **resampled(fit_params, rows, len(y)),
            )
            self.models_.append(model.estimator)
        return self

    def predict(self, X: Table) -> Floats:
        """Return (rows, targets) predictions."""
        return np.hstack([Model(model).predict(X) for model in self.models_])


class Trial(NamedTuple):
    """Rows to fit, and rows to predict."""

    X: Table
    y: Floats
    like: Positions  # for each row, the labelled row whose arguments of `fit` it takes
    asked: Table


class Refits:
    """Run trials on copies of a query's models."""

    def __init__(self, query: Query, fit_params: FitParams, n_jobs: int | None) -> None:
        self.X, self.y = query.require_labels()
        self.n_jobs, self.seed = n_jobs, int(query.rng.integers(SEED_LIMIT))
        warn_if_fit_differs(query.models[0], fit_params)
        self.fit_params = member_fit_params(query.models[0], fit_params, len(self.y))
        self.models = query.models

    def run(self, trials: Sequence[Trial]) -> list[Floats]:
        """Return each trial's predictions."""
        estimators = [model.estimator for model in self.models]
        in_parallel = joblib.effective_n_jobs(self.n_jobs) > 1
        job = _Job(estimators, self.fit_params, len(self.y), self.seed, in_parallel)
        return list(Parallel(n_jobs=self.n_jobs)(delayed(job.run)(trial) for trial in trials))

    def held_out(self, folds: Positions) -> Floats:
        """Return each labelled row's predictions by a model that did not see its fold."""
        trials, order = [], np.argsort(folds, kind="stable")
        for fold in np.unique(folds):
            rows, left_out = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
            asked = take_rows(self.X, left_out)
            trials.append(Trial(take_rows(self.X, rows), self.y[rows], rows, asked))
        return np.vstack(self.run(trials))[np.argsort(order)]


@dataclass
class _Job:
    estimators: list[Estimator]
    fit_params: dict[str, Any]
    n_labelled: int
    seed: int
    in_parallel: bool

    def run(self, trial: Trial) -> Floats:
        with quietly():
            return np.mean([self._predict(model, trial) for model in self.estimators], axis=0)

    def _predict(self, estimator: Estimator, trial: Trial) -> Floats:
        params = resampled(self.fit_params, trial.like, self.n_labelled)
        # The fitted steps are kept if new ones would move columns that the model picks out by
        # position, or if they refuse a row, as for a category that only this fold holds.
        for keep_steps in (names_columns(estimator, params), True):
            blank = blank_copy(estimator, keep_steps)
            if self.in_parallel:
                limit_threads_in_place(blank)
            try:
                fitted = fit_copy(blank, trial.X, trial.y, self.seed, **params)
                return predict_mean([Model(fitted)], trial.asked, "rows that it was not fitted to")
            except Exception as error:  # each library has error classes of its own
                failure = error
        raise ValueError(
            f"{Model(estimator).name} cannot be fitted again to {len(trial.y)} rows, which "
            f"estimating its error needs: {failure} (Label more rows, or if its fit needs more "
            "arguments, pass them in fit_params.)"
        ) from failure


def deal_folds(groups: Positions, n_folds: int, rng: np.random.Generator) -> Positions:
    """Deal shuffled groups, the largest first, each to the fold with the fewest rows."""
    counts = np.bincount(groups)
    order = rng.permutation(len(counts))
    sizes, folds = np.zeros(n_folds), np.empty(len(counts), dtype=np.intp)
    for group in order[np.argsort(-counts[order], kind="stable")]:
        folds[group] = sizes.argmin()
        sizes[folds[group]] += counts[group]
    return folds[groups]
