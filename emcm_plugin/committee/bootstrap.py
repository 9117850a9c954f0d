"""Fit copies of a model to bootstrap resamples of its labelled rows."""

import copy
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import joblib
import numpy as np
from sklearn import config_context
from sklearn.utils.parallel import Parallel, delayed

from emcm_plugin.aliases import Estimator, FitParams, Floats, Positions, Seed, Table
from emcm_plugin.arguments import SEED_LIMIT, as_generator, check_n_members
from emcm_plugin.models.fit_params import member_fit_params, resampled
from emcm_plugin.models.inputs import widened
from emcm_plugin.models.libraries import is_booster, is_plain_linear
from emcm_plugin.models.model import Model, is_search
from emcm_plugin.models.refit import blank_copy, limit_threads_in_place, seed_in_place
from emcm_plugin.tables.containers import as_labels, as_table, take_rows

_MAX_DRAWS = 5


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
    job = _Bootstrap(model.estimator, X, y, params, joblib.effective_n_jobs(n_jobs) > 1)
    with warnings.catch_warnings():
        # Resamples set off warnings about data that the user never gave.
        warnings.simplefilter("ignore")
        if is_search(model.core):
            job.estimator = job.fit(blank_copy(model.estimator), np.arange(len(y)), seeds[0])
        if not job.in_parallel:
            first = job.member(seeds[0])
            # The rest have the same settings, and checking them is a tenth of a small linear fit.
            with config_context(skip_parameter_validation=True):
                return [first, *map(job.member, seeds[1:])]
        return list(Parallel(n_jobs=n_jobs)(delayed(job.member)(seed) for seed in seeds))


@dataclass
class _Bootstrap:
    estimator: Estimator
    X: Table
    y: Floats
    fit_params: dict[str, Any]
    in_parallel: bool

    def member(self, seed: int) -> Estimator:
        """Fit one member, on the first resample that the model can work with."""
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
        yield copy.deepcopy(self._blank) if is_bare else blank_copy(self.estimator), rows
        fitted = self._fitted_to_all_rows
        # Keep the draw if only a transformer objects, as to a category that it missed.
        # Drawing again would hide how little is known about that category.
        if Model(fitted).steps:
            yield blank_copy(fitted, keep_steps=True), rows
        for _ in range(_MAX_DRAWS - 1):
            yield blank_copy(fitted, keep_steps=True), rng.integers(n_rows, size=n_rows)
        yield blank_copy(fitted, keep_steps=True), np.concatenate([np.arange(n_rows), rows])

    @cached_property
    def _blank(self) -> Estimator:
        return blank_copy(self.estimator)

    @cached_property
    def _fitted_to_all_rows(self) -> Estimator:
        try:
            return self.fit(blank_copy(self.estimator), np.arange(len(self.y)), 0)
        except Exception as error:
            raise ValueError(
                f"{Model(self.estimator).name} cannot be fitted to the labelled rows: {error} "
                "(If its fit needs more arguments, pass them in fit_params.)"
            ) from error

    def _checked(self, member: Estimator) -> Estimator:
        """Refuse a member that cannot predict the rows that it did not see."""
        always_predicts = is_plain_linear(member) or is_booster(member)
        if not always_predicts and np.isnan(Model(member).predict(self.X)).any():
            raise ValueError("it predicts NaN")
        return member
