"""Fit copies of a model to bootstrap resamples of its labelled rows."""

import copy
import pickle
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import joblib
import numpy as np
from sklearn import config_context
from sklearn.multioutput import MultiOutputRegressor
from sklearn.utils.parallel import Parallel, delayed

from emcm_plugin.aliases import Estimator, FitParams, Floats, Positions, Seed, Table
from emcm_plugin.arguments import SEED_LIMIT, as_generator, check_n_members
from emcm_plugin.models.fit_params import (
    member_fit_params,
    names_columns,
    resampled,
    warn_if_fit_differs,
)
from emcm_plugin.models.inputs import widened
from emcm_plugin.models.libraries import is_booster, is_plain_linear
from emcm_plugin.models.model import Model, is_search
from emcm_plugin.models.quiet import keeping_filters, quietly
from emcm_plugin.models.refit import blank_copy, limit_threads_in_place, seed_in_place
from emcm_plugin.tables.containers import as_labels, as_table, take_rows

_MAX_DRAWS = 5  # a round number, not tuned: it only bounds the wasted fits


@keeping_filters()
def bootstrap_committee(
    estimator: Estimator,
    X: Table,
    y: Any,
    *,
    n_members: int = 4,
    random_state: Seed = None,
    n_jobs: int | None = None,
    fit_params: FitParams = None,
) -> list[Estimator]:
    """Fit copies of an estimator to bootstrap resamples of the labelled rows.

    Parameters
    ----------
    estimator : regressor
        Fitted or not; it is left unchanged. Of a search, the best estimator is copied, and a
        booster that stopped early is copied at the size where it stopped.
    X : table of shape (n_rows, n_columns)
        At least two labelled rows.
    y : array-like of shape (n_rows,) or (n_rows, n_targets)
        Their labels.
    n_members : int, default=4
        The number of copies, at most 1000.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the resamples, and every part of the estimator that has no seed of its own.
    n_jobs : int or None, default=None
        The number of joblib workers. The result does not depend on it.
    fit_params : mapping or None, default=None
        Arguments for `fit`. Values with one entry for each row are resampled with the rows.

    Returns
    -------
    list of regressors
        The fitted members, which any strategy accepts as `committee`.
    """
    model = Model(estimator)
    model.check_is_regressor()
    rows = as_table(X, "X")
    labels = as_labels(y, rows.shape[0], "y")
    rng = as_generator(random_state)
    return fit_members(model, rows, labels, check_n_members(n_members), rng, n_jobs, fit_params)


def fit_members(
    model: Model,
    X: Table,
    y: Floats,
    n_members: int,
    rng: np.random.Generator,
    n_jobs: int | None,
    fit_params: FitParams,
) -> list[Estimator]:
    """Fit the members, given checked arguments."""
    if len(y) < 2:
        raise ValueError(
            f"Too few labelled rows: a bootstrap committee needs at least 2, got {len(y)}. "
            "Choose the first rows with emcm_batch_sampling, greedy_sampling or random_sampling."
        )
    seeds = rng.integers(SEED_LIMIT, size=n_members).tolist()
    X = X if model.steps else widened(model.core, X)
    params = member_fit_params(model, fit_params, len(y))
    warn_if_fit_differs(model, fit_params)
    job = _Bootstrap(model.estimator, X, y, params, joblib.effective_n_jobs(n_jobs) > 1)
    with quietly():
        if is_search(model.core):
            job.estimator = job.fit(blank_copy(model.estimator), np.arange(len(y)), seeds[0])
        if not job.in_parallel:
            first = job.member(seeds[0])
            # The rest have the same settings, and checking them is a tenth of a small linear fit.
            with config_context(skip_parameter_validation=True):
                return [first, *map(job.member, seeds[1:])]
        blank_copy(job.estimator)  # refuses a model that cannot be copied, as joblib would not
        try:
            return list(Parallel(n_jobs=n_jobs)(delayed(job.member)(seed) for seed in seeds))
        except (AttributeError, pickle.PicklingError) as error:
            if "pickle" not in str(error) and "local object" not in str(error):
                raise
            raise ValueError(
                f"{model.name} cannot be sent to joblib's workers ({error}). Define its parts at "
                "the top of a module, use the loky or threading backend, or leave out n_jobs."
            ) from error


@dataclass
class _Bootstrap:
    estimator: Estimator
    X: Table
    y: Floats
    fit_params: dict[str, Any]
    in_parallel: bool

    def member(self, seed: int) -> Estimator:
        """Fit one member, on the first resample that the model can work with."""
        with quietly():  # a worker is not quiet yet
            for blank, rows in self._attempts(np.random.default_rng(seed)):
                try:
                    return self._checked(self.fit(blank, rows, seed))
                except Exception as error:  # each library has error classes of its own
                    failure = error
        raise ValueError(
            f"{Model(self.estimator).name} fits the labelled rows but no resample of them "
            f"({failure}). Label more rows, or pass committee."
        ) from failure

    def fit(self, blank: Estimator, rows: Positions, seed: int) -> Estimator:
        """Fit an unfitted copy to some of the rows."""
        seed_in_place(blank, seed)
        limited = limit_threads_in_place(blank) if self.in_parallel else []
        params = resampled(self.fit_params, rows, len(self.y))
        blank.fit(take_rows(self.X, rows), self.y[rows], **params)
        for part, settings in limited:
            part.set_params(**settings)
        return blank

    def _attempts(self, rng: np.random.Generator) -> Iterator[tuple[Estimator, Positions]]:
        n_rows = len(self.y)
        rows = rng.integers(n_rows, size=n_rows)
        # Quicker than a clone, but it would also copy a pipeline's frozen transformers.
        is_bare = Model(self.estimator).core is self.estimator
        is_bare &= not isinstance(self.estimator, MultiOutputRegressor)
        yield copy.deepcopy(self._blank) if is_bare else blank_copy(self.estimator), rows
        fitted = self._fitted_to_all_rows
        # Keep the draw if only a transformer objects, as to a category that it missed.
        # Drawing again would hide how little is known about that category.
        if Model(fitted).steps or self._layout is not None:
            yield blank_copy(fitted, keep_steps=True), rows
        for _ in range(_MAX_DRAWS - 1):
            yield blank_copy(fitted, keep_steps=True), rng.integers(n_rows, size=n_rows)
        yield blank_copy(fitted, keep_steps=True), np.concatenate([np.arange(n_rows), rows])

    @cached_property
    def _blank(self) -> Estimator:
        return blank_copy(self.estimator)

    @cached_property
    def _layout(self) -> list[Any] | None:
        """The columns that members must keep, if the model picks some out by position."""
        model = Model(self.estimator)
        has_steps = model.steps or isinstance(model.core, MultiOutputRegressor)
        if not (has_steps and names_columns(self._blank, self.fit_params)):
            return None
        return (model if self._is_fitted else Model(self._fitted_to_all_rows)).layout

    @cached_property
    def _is_fitted(self) -> bool:
        return Model(self.estimator).is_fitted(take_rows(self.X, slice(1)))

    @cached_property
    def _fitted_to_all_rows(self) -> Estimator:
        # Positions refer to the columns of the user's own steps, whatever rows those saw.
        keep_steps = self._is_fitted and self._layout is not None
        try:
            return self.fit(blank_copy(self.estimator, keep_steps), np.arange(len(self.y)), 0)
        except Exception as error:
            raise ValueError(
                f"{Model(self.estimator).name} cannot be fitted to the labelled rows: {error} "
                "(If its fit needs more arguments, pass them in fit_params.)"
            ) from error

    def _checked(self, member: Estimator) -> Estimator:
        """Refuse a member whose columns moved, or that cannot predict the rows that it missed."""
        if self._layout is not None and Model(member).layout != self._layout:
            raise ValueError("its pipeline makes other columns than the model's")
        always_predicts = is_plain_linear(member) or is_booster(member)
        if not always_predicts and np.isnan(Model(member).predict(self.X)).any():
            raise ValueError("it predicts NaN")
        return member
