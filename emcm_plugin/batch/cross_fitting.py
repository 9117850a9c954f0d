"""Fit copies of the user's model to folds, resamples, made-up labels or a sheet."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import GroupKFold, PredefinedSplit
from sklearn.multioutput import RegressorChain

from emcm_plugin._typing import Estimator, FitParams, Floats, Positions, Table
from emcm_plugin._warnings import quietly
from emcm_plugin.models.copying import is_prefit, unfitted_copy
from emcm_plugin.models.fit_params import (
    resample_fit_params,
    resample_settings,
)
from emcm_plugin.models.label_leaks import copy_without_labels, thaw
from emcm_plugin.models.libraries import with_safe_dtypes
from emcm_plugin.models.model import Model, predict_mean
from emcm_plugin.models.parts import limit_threads_in_place, parts_of, seed_in_place
from emcm_plugin.models.per_target import EachTarget
from emcm_plugin.models.refitting import Copier, Refits
from emcm_plugin.tables.containers import copy_of, take_rows


def fit_copy(blank: Estimator, X: Table, y: Floats, seed: int, **fit_params: Any) -> Estimator:
    """Fit an unfitted copy in silence, once for each target if it cannot take them together."""
    if y.ndim > 1 and not isinstance(blank, EachTarget):
        shell = _for_one_target(unfitted_copy(blank))
        # Tags and wrappers do not say reliably which models take several targets.
        with suppress(Exception):
            if not np.isnan(y).any():
                fitted = Model(_fitted_quietly(blank, X, y, seed, fit_params))
                if fitted.predict(take_rows(X, slice(1))).shape[1] == y.shape[1]:
                    return blank
        blank = EachTarget(shell, shells=[unfitted_copy(shell) for _ in y.T])
    return _fitted_quietly(blank, X, y, seed, fit_params)


def _fitted_quietly(
    blank: Estimator, X: Table, y: Floats, seed: int, fit_params: dict[str, Any]
) -> Estimator:
    seed_in_place(blank, seed)
    model = Model(blank)
    with quietly():
        blank.fit(
            copy_of(X if model.steps else with_safe_dtypes(model.final, X)), y.copy(), **fit_params
        )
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


class CrossFits(Refits):
    """Copies of some models that predict rows which they were not fitted to."""

    def __init__(
        self,
        models: list[Model],
        X: Table,
        y: Floats,
        fit_params: FitParams,
        seed: int,
        n_jobs: int | None,
    ) -> None:
        super().__init__(models, X, y, fit_params, n_jobs)
        self.seed = seed

    def run(self, trials: Sequence[Trial]) -> list[Floats]:
        """Return each trial's (asked rows, outputs) predictions."""
        return self.map(partial(_mean_prediction, self.copiers, self.seed), trials)

    def held_out(self, folds: Positions) -> Floats:
        """Return each labelled row's predictions by a model that did not see its fold."""
        trials = []
        order = np.argsort(folds, kind="stable")
        for fold in np.unique(folds):
            rows = np.flatnonzero(folds != fold)
            left_out = np.flatnonzero(folds == fold)
            asked = take_rows(self.X, left_out)
            trials.append(Trial(take_rows(self.X, rows), self.y[rows], rows, asked))
        return np.vstack(self.run(trials))[np.argsort(order)]


def _mean_prediction(copiers: list[Copier], seed: int, trial: Trial) -> Floats:
    return np.asarray(
        np.mean([_trial_predictions(copier, trial, seed) for copier in copiers], axis=0)
    )


def _trial_predictions(copier: Copier, trial: Trial, seed: int) -> Floats:
    """Fit a copy to a trial's rows, and return its predictions."""
    params = resample_fit_params(copier.fit_params, trial.like, len(copier.y))
    # The fitted steps are kept if new ones would move columns that the model picks out by
    # position, or if they refuse a row, as for a category that only this fold holds.
    for keep_steps in (copier.layout is not None, True):
        if keep_steps:
            blank = copy_without_labels(copier.fitted, keep_columns=copier.layout is not None)
        else:
            blank = copier.unfitted_copy()
        thaw(blank)
        resample_settings(blank, trial.like, len(copier.y))
        if copier.in_parallel:
            limit_threads_in_place(blank)
        try:
            fitted = fit_copy(blank, trial.X, trial.y, seed, **params)
            return predict_mean([Model(fitted)], trial.asked, "rows that it was not fitted to")
        except Exception as error:  # each library has error classes of its own
            failure = error
    raise ValueError(
        f"{Model(copier.estimator).name} cannot be fitted again to {len(trial.y)} rows, which "
        f"estimating its error needs.{fixed_splits_advice(copier.estimator)} It said: {failure} "
        "(Label more rows, or if its fit needs more "
        "arguments, pass them in fit_params.)"
    ) from failure


def fixed_splits_advice(estimator: Estimator) -> str:
    """Return a sentence on any `cv` that holds for only one set of rows, or else nothing."""
    for part in parts_of(estimator):
        if is_prefit(part) or isinstance(getattr(part, "cv", None), PredefinedSplit | list | tuple):
            return (
                f" The cv of its {type(part).__name__} is tied to one set of rows. Give a number "
                "of folds, or a splitter such as KFold."
            )
    return ""
