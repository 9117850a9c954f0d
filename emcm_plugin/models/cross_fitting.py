"""Fit copies of the user's model to folds or to made-up labels, and predict other rows."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from sklearn.model_selection import GroupKFold

from emcm_plugin._typing import Estimator, FitParams, Floats, Positions, Table
from emcm_plugin.models.copying import is_prefit
from emcm_plugin.models.fitting import can_be_cured, fit_any_targets
from emcm_plugin.models.label_leaks import (
    forget_labels,
    has_fixed_splits,
    unfreeze_supervised_steps,
)
from emcm_plugin.models.model import Model, predict_mean
from emcm_plugin.models.parts import parts_of
from emcm_plugin.models.refitting import Copier, Lesson, Refits
from emcm_plugin.tables.containers import take_rows
from emcm_plugin.tables.labels import LabelForm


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

    lesson: Lesson
    asked: Table


class CrossFits(Refits):
    """Copies of some models that predict rows which they were not fitted to."""

    def __init__(
        self,
        models: list[Model],
        X: Table,
        y: Floats,
        form: LabelForm,
        fit_params: FitParams,
        seed: int,
        n_jobs: int | None,
    ) -> None:
        super().__init__(models, X, y, form, fit_params, n_jobs)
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
            trials.append(Trial(self.copiers[0].lesson(rows), asked))
        return np.vstack(self.run(trials))[np.argsort(order)]


def _mean_prediction(copiers: list[Copier], seed: int, trial: Trial) -> Floats:
    return np.asarray(
        np.mean([_trial_predictions(copier, trial, seed) for copier in copiers], axis=0)
    )


def _trial_predictions(copier: Copier, trial: Trial, seed: int) -> Floats:
    """Fit a copy to a trial's rows, and return its predictions."""
    # The fitted steps are kept if new ones would move columns that the model picks out by
    # position, or if they refuse a row, as for a category that only this fold holds.
    for keep_steps in (copier.layout is not None, True):
        make_blank = partial(_blank_without_labels, copier, keep_steps)
        try:
            fitted = copier.fit(make_blank, trial.lesson, seed, fit_any_targets)
            return predict_mean([Model(fitted)], trial.asked, "rows that it was not fitted to")
        except Exception as error:  # each library has error classes of its own
            if not can_be_cured(error):
                raise
            failure = error
        copier.examine()
    raise ValueError(
        f"{Model(copier.estimator).name} cannot be fitted again to {len(trial.lesson.y)} rows, "
        f"which estimating its error needs.{fixed_splits_advice(copier.estimator)} It said: "
        f"{failure} (Label more rows, or if its fit needs more arguments, pass them in fit_params.)"
    ) from failure


def _blank_without_labels(copier: Copier, keep_steps: bool) -> Estimator:
    """Return a copy of which no part has seen a label."""
    if keep_steps:
        blank = copier.copy_with_steps(copier.fitted)
        forget_labels(blank)
    else:
        blank = copier.unfitted_copy()
    unfreeze_supervised_steps(blank)
    return blank


def fixed_splits_advice(estimator: Estimator) -> str:
    """Return a sentence on any `cv` that holds for only one set of rows, or else nothing."""
    for part in parts_of(estimator):
        if is_prefit(part) or has_fixed_splits(part):
            return (
                f" The cv of its {type(part).__name__} is tied to one set of rows. Give a number "
                "of folds, or a splitter such as KFold."
            )
    return ""
