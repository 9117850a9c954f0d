"""Fit copies of the user's model to other rows, and check that they learn as the model does.

Every bootstrap member and every fold's model comes from a `Copier`, which holds it to three things:

1. It starts untrained.
2. Given labels in the user's form, it fits its rows about as well as the model fits its own.
3. Fitting it changes nothing of the user's.

The estimators of scikit-learn and of the booster libraries meet them as they are, and so go
unchecked.
"""

import copy
import pickle
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar

import joblib
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.multioutput import MultiOutputRegressor
from sklearn.utils import get_tags
from sklearn.utils.parallel import Parallel, delayed

from emcm_plugin._typing import Estimator, FitParams, Floats, Mask, Positions, Table
from emcm_plugin._warnings import quietly
from emcm_plugin.models.copying import WITHOUT_REFITS, unfitted_copy
from emcm_plugin.models.fit_params import (
    check_none_lost,
    member_fit_params,
    names_columns,
    resample_fit_params,
    resample_settings,
    sample_weights,
)
from emcm_plugin.models.fitting import (
    Unrefittable,
    are_same_predictions,
    can_be_cured,
    fit_alone,
    leaving_unchanged,
    predictions_of,
)
from emcm_plugin.models.forgetting import forget_training, may_hold_training
from emcm_plugin.models.isolation import seeded_in_main_thread
from emcm_plugin.models.model import Model
from emcm_plugin.models.parts import is_stock, limit_threads_in_place, parts_of
from emcm_plugin.tables.containers import evenly_spaced, is_numeric, take_rows, to_floats
from emcm_plugin.tables.labels import LabelForm

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

# Round numbers, not tuned.
_TRIAL_ROWS = 32  # enough for a fit to change whatever it trains
_JUDGED_ROWS = 256  # on which a fit is judged
_SHORTFALL = 0.25  # of the labels' variance, by which a copy may explain less than the model
_TRIES = 3  # a fit that depends on its seed may fall short by chance


class Refits:
    """Runs jobs that fit copies of some models, in parallel if `n_jobs` says so.

    Attributes
    ----------
    copiers : list of Copier
        One for each model.
    """

    def __init__(
        self,
        models: list[Model],
        X: Table,
        y: Floats,
        form: LabelForm,
        fit_params: FitParams,
        n_jobs: int | None,
    ) -> None:
        refuse_precomputed(models[0], X)
        self.models = models
        self.X = X
        self.y = y
        self.n_jobs = n_jobs
        self.fit_params = member_fit_params(models[0], fit_params, len(y))
        check_none_lost(self.fit_params)
        self.in_parallel = joblib.effective_n_jobs(n_jobs) > 1
        self.copiers = [
            Copier(model.estimator, X, y, form, self.fit_params, self.in_parallel)
            for model in models
        ]

    @contextmanager
    def protecting_models(self) -> Iterator[None]:
        """Leave the user's models as they were, whatever the block's fits of their copies do."""
        with ExitStack() as guards:
            for copier in self.copiers:
                if not copier.is_stock:
                    guards.enter_context(
                        leaving_unchanged(copier.estimator, self.X, copier.fit_again)
                    )
            yield

    def map(self, job: Callable[[Item], Outcome], items: Iterable[Item]) -> list[Outcome]:
        """Run a job on each item."""
        with quietly(), self.protecting_models():
            if not self.in_parallel:
                return [job(item) for item in items]
            for copier in self.copiers:
                copier.unfitted_copy()  # any trial fit is then made once, and not by each worker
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


class Lesson(NamedTuple):
    """Rows and labels to fit a copy to."""

    X: Table
    y: Floats
    like: Positions  # for each row, the labelled row whose arguments of `fit` it takes


@dataclass
class Copier:
    """One estimator and its labelled rows: all that a worker needs to fit it again."""

    estimator: Estimator
    X: Table
    y: Floats
    form: LabelForm
    fit_params: dict[str, Any]
    in_parallel: bool = False
    is_deep: bool = field(default=False, init=False)  # whether clones have fallen short
    _is_proven: bool = field(default=False, init=False)  # whether a copy has fitted well
    _forgotten: list[str] = field(default_factory=list, init=False)

    @cached_property
    def is_stock(self) -> bool:
        """Whether the model is made only of parts that need no checks."""
        return is_stock(self._first_copy)

    def lesson(self, rows: Positions) -> Lesson:
        """Return some of the labelled rows, with their labels."""
        return Lesson(take_rows(self.X, rows), self.y[rows], rows)

    def unfitted_copy(self) -> Estimator:
        """Return a new untrained copy of the estimator."""
        if self._is_bare:
            # Quicker than a clone, but it would also copy a pipeline's frozen transformers.
            return copy.deepcopy(self._untrained)
        return unfitted_copy(
            self.estimator if self.is_stock else self._untrained, deep=self.is_deep
        )

    def copy_with_steps(self, fitted: Estimator) -> Estimator:
        """Return an untrained copy of a fitted model, whose steps stay as they were fitted."""
        return self._forgetting(unfitted_copy(fitted, keep_steps=True, deep=self.is_deep))

    def fit(
        self,
        make_blank: Callable[[], Estimator],
        lesson: Lesson,
        seed: int,
        fit: Callable[..., Estimator] = fit_alone,
    ) -> Estimator:
        """Return a new copy, fitted. If it falls short, find a better way to copy, or refuse."""
        fitted = self._fit(make_blank(), lesson, seed, fit)
        if self.is_stock or self._is_proven:
            return fitted
        if self._fits_well(fitted, lesson):
            self._is_proven = True
            return fitted
        # The rows may be to blame, so the verdict comes from a fit to all of them.
        was_deep = self.is_deep
        self.examine()
        return fitted if self.is_deep == was_deep else self._fit(make_blank(), lesson, seed, fit)

    def examine(self) -> None:
        """Refuse a model from another library, unless some copy of it fits every labelled row."""
        if not self.is_stock:
            _ = self.fitted_to_all_rows

    def fit_again(self) -> None:
        """Fit a copy to every labelled row, for the sake of what it shares with the model."""
        lesson = self.lesson(np.arange(len(self.y)))
        self._fit(unfitted_copy(self.estimator), lesson, 0, fit_alone)

    @cached_property
    def layout(self) -> list[Any] | None:
        """The columns that copies must keep, if the model picks some out by position."""
        model = Model(self.estimator)
        may_have_steps = model.steps or isinstance(model.final, MultiOutputRegressor)
        if may_have_steps and names_columns(self._first_copy, self.fit_params):
            return Model(self.fitted).layout
        return None

    @property
    def fitted(self) -> Estimator:
        """The estimator if it is fitted, and otherwise a copy that is."""
        return self.estimator if self._is_fitted else self.fitted_to_all_rows

    @cached_property
    def fitted_to_all_rows(self) -> Estimator:
        """A copy that has seen every labelled row, and fits them about as well as the model."""
        try:
            return self._fit_all_rows()
        except Unrefittable as refusal:
            if self.is_stock or self.is_deep:
                raise
            # A clone has only the settings that `get_params` declares.
            self.is_deep = True
            vars(self).pop("_untrained", None)
            with suppress(TypeError, ValueError):
                return self._fit_all_rows()
            raise refusal

    def _fit_all_rows(self) -> Estimator:
        name = Model(self.estimator).name
        lesson = self.lesson(np.arange(len(self.y)))
        # Positions refer to the columns of the user's own steps, whatever rows those saw.
        keeps_steps = self._is_fitted and self.layout is not None
        for seed in range(_TRIES):
            blank = self.copy_with_steps(self.estimator) if keeps_steps else self.unfitted_copy()
            with self._explaining_failure():
                fitted = self._fit(blank, lesson, seed, fit_alone)
            if self.is_stock or self._fits_well(fitted, lesson):
                self._is_proven = True
                return fitted
        found, wanted = self._judge(fitted, lesson), self._model_fit
        assert found is not None and wanted is not None
        at = (wanted.explained - found.explained).argmax()
        raise Unrefittable(
            f"A copy of {name} does not learn as the model did. Fitted to the labelled rows, it "
            f"explains {found.explained[at]:.0%} of their variance, where the model explains "
            f"{wanted.explained[at]:.0%}. One call of fit must train it from the start: give it "
            f"more epochs, or pass the arguments that it needs in fit_params. {WITHOUT_REFITS}"
        )

    @contextmanager
    def _explaining_failure(self) -> Iterator[None]:
        """Refuse a model whose copy fails in the block, where it gets every labelled row."""
        try:
            yield
        except MemoryError:
            raise
        except Exception as error:  # each library has error classes of its own
            cause = "(If its fit needs more arguments, pass them in fit_params.)"
            if self._forgotten:
                cause = (
                    f"(Its fit may go on from {', '.join(self._forgotten)}, which a copy must not "
                    "keep. Set them afresh in fit.)"
                )
            raise Unrefittable(
                f"{Model(self.estimator).name} cannot be fitted to the labelled rows: {error} "
                f"{cause} {WITHOUT_REFITS}"
            ) from error

    def _fit(
        self, blank: Estimator, lesson: Lesson, seed: int, fit: Callable[..., Estimator]
    ) -> Estimator:
        resample_settings(blank, lesson.like, len(self.y))
        limited = limit_threads_in_place(blank) if self.in_parallel else []
        fit_params = resample_fit_params(self.fit_params, lesson.like, len(self.y))
        fitted = fit(blank, lesson.X, lesson.y, seed, fit_params, self.form)
        for part, previous_settings in limited:
            part.set_params(**previous_settings)
        return fitted

    # A copy starts untrained.

    @cached_property
    def _first_copy(self) -> Estimator:
        return unfitted_copy(self.estimator)

    @cached_property
    def _untrained(self) -> Estimator:
        blank = unfitted_copy(self.estimator, deep=True) if self.is_deep else self._first_copy
        return self._forgetting(blank)

    def _forgetting(self, blank: Estimator) -> Estimator:
        """Return a copy, once it has forgotten whatever it holds of the model's training."""
        if self.is_stock or not (self.is_deep or may_hold_training(blank)):
            return blank
        if not self._is_fitted and "fitted_to_all_rows" not in vars(self):
            return blank
        trials = []

        def fit_trial(rows: Positions, trial: Estimator) -> None:
            # With the labels reversed, even a fit that had converged has something to change.
            lesson = self.lesson(rows)._replace(y=self.y[rows[::-1]])
            trials.append(self._fit(trial, lesson, 0, fit_alone))

        with seeded_in_main_thread(0), self._explaining_failure():
            try:
                some = evenly_spaced(len(self.y), _TRIAL_ROWS)
                self._forgotten = forget_training(blank, partial(fit_trial, some))
            except Exception as error:  # the model may need more rows, or every level
                if not can_be_cured(error):
                    raise
                self._forgotten = forget_training(blank, partial(fit_trial, np.arange(len(self.y))))
        if self._predicts_as_model(blank) and self._training_outlasts_fit(blank, trials[-1]):
            raise Unrefittable(
                f"A copy of {Model(self.estimator).name} keeps what the model has learnt, even "
                "once it is fitted, and so has seen every label. Make its fit start afresh, and "
                f"use methods, not functions that call the model itself. {WITHOUT_REFITS}"
            )
        return blank

    def _training_outlasts_fit(self, blank: Estimator, trial: Estimator) -> bool:
        """Tell whether a copy's fit depends on weights that could not be reset."""
        if self._predicts_as_model(trial):  # although it was fitted to other labels
            return bool(self._forgotten)  # or else its fit learns nothing, and so leaks nothing
        half = self.lesson(np.arange(0, len(self.y), 2))
        blanks = (copy.deepcopy(blank), copy.deepcopy(blank), trial)
        try:
            first, again, other = (
                self._predict(self._fit(each, half, 0, fit_alone)) for each in blanks
            )
        except Exception as error:  # the members' own fits will show what is wrong
            if not can_be_cured(error):
                raise
            return False
        return are_same_predictions(first, again) and not are_same_predictions(first, other, 1e-2)

    def _predicts_as_model(self, other: Estimator) -> bool:
        own = self._predict(self.estimator)
        if own is None or not np.ptp(own):
            return False
        return are_same_predictions(own, self._predict(other))

    def _predict(self, fitted: Estimator) -> Floats | None:
        return predictions_of(fitted, take_rows(self.X, evenly_spaced(len(self.y), _TRIAL_ROWS)))

    # A copy fits its rows about as well as the model.

    def _fits_well(self, fitted: Estimator, lesson: Lesson) -> bool:
        if not self._is_fitted:  # so there is nothing to compare with
            return True
        wanted = self._model_fit
        found = self._judge(fitted, lesson)
        if wanted is None or found is None:  # the caller names a model that cannot predict
            return True
        is_flat = wanted.varies & ~found.varies
        return not (is_flat | (found.explained < wanted.explained - _SHORTFALL)).any()

    @cached_property
    def _model_fit(self) -> "_Fit | None":
        return self._judge(self.estimator, Lesson(self.X, self.y, np.arange(len(self.y))))

    def _judge(self, fitted: Estimator, lesson: Lesson) -> "_Fit | None":
        """Return how well a model fits some rows, or None if it cannot predict their labels."""
        rows = evenly_spaced(len(lesson.y), _JUDGED_ROWS)
        labels = lesson.y[rows].reshape(len(rows), -1)
        predicted = predictions_of(fitted, take_rows(lesson.X, rows))
        if predicted is None or predicted.shape != labels.shape:
            return None
        weights = sample_weights(Model(self.estimator), self.fit_params, len(self.y))
        shares = weights[lesson.like[rows], None] * ~np.isnan(labels)
        shares /= shares.sum(axis=0)
        means = np.nansum(shares * labels, axis=0)
        variances = np.nansum(shares * (labels - means) ** 2, axis=0)
        errors = np.nansum(shares * (labels - predicted) ** 2, axis=0)
        varies = np.ptp(predicted, axis=0) > 1e-6 * np.sqrt(variances)
        return _Fit(np.fmax(1 - errors / variances, 0), varies)

    @cached_property
    def _is_bare(self) -> bool:
        if isinstance(self.estimator, MultiOutputRegressor):
            return False
        return Model(self.estimator).final is self.estimator

    @cached_property
    def _is_fitted(self) -> bool:
        return Model(self.estimator).is_fitted(take_rows(self.X, slice(1)))


class _Fit(NamedTuple):
    """For each target, the share of its variance that a model explains, and whether that varies."""

    explained: Floats
    varies: Mask


def refuse_precomputed(model: Model, X: Table | None = None) -> None:
    """Refuse a model whose columns are its training rows, and so would have to be resampled too.

    Inside a wrapper, a step may work the kernel out. So that is refused only if `X` is one already.
    """
    parts = [] if model.steps else [model.final]
    if X is not None and _is_symmetric(X):
        parts = list(parts_of(model.estimator))
    for part in parts:
        if isinstance(part, BaseEstimator) and get_tags(part).input_tags.pairwise:
            raise ValueError(
                f"{type(part).__name__} takes a precomputed kernel or distances, so it cannot be "
                "refitted to other rows. Give it the kernel or metric as a function, and pass the "
                "raw rows."
            )


def _is_symmetric(X: Table) -> bool:
    if X.shape != (X.shape[0],) * 2 or not is_numeric(X):
        return False
    cells = to_floats(X)
    return bool(abs(cells - cells.T).max() <= 1e-6 * abs(cells).max())
