"""Fit copies of a model to bootstrap resamples of its labelled rows."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn import config_context

from emcm_plugin._api import public
from emcm_plugin._typing import Estimator, FitParams, Floats, Positions, Seed, Table
from emcm_plugin._validation import SEED_LIMIT, as_generator, check_n_members
from emcm_plugin._warnings import quietly
from emcm_plugin.models.learners import members_of
from emcm_plugin.models.libraries import is_booster, is_plain_linear, with_safe_dtypes
from emcm_plugin.models.model import Model, is_search
from emcm_plugin.models.refitting import Copier, Refits, unfitted_copy
from emcm_plugin.tables.containers import as_labels, as_table

_MAX_DRAWS = 5  # a round number, not tuned: it only bounds the wasted fits


@public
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
    model = members_of([estimator])[0]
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
    X = X if model.steps else with_safe_dtypes(model.final, X)
    refits = Refits([model], X, y, fit_params, n_jobs)
    if is_search(model.final):
        with quietly():
            best = refits.copiers[0].fit(
                unfitted_copy(model.estimator), np.arange(len(y)), seeds[0]
            )
        refits = Refits([Model(best)], X, y, fit_params, n_jobs)
    member = partial(_member, refits.copiers[0])
    if refits.in_parallel:
        return refits.map(member, seeds)
    with quietly():
        first = member(seeds[0])
        # The rest have the same settings, and checking them is a tenth of a small linear fit.
        with config_context(skip_parameter_validation=True):
            return [first, *map(member, seeds[1:])]


def _member(copier: Copier, seed: int) -> Estimator:
    """Fit one member, on the first resample that the model can work with."""
    for blank, rows in _attempts(copier, np.random.default_rng(seed)):
        try:
            return _checked(copier.fit(blank, rows, seed), copier)
        except Exception as error:  # each library has error classes of its own
            failure = error
    raise ValueError(
        f"{Model(copier.estimator).name} fits the labelled rows but no resample of them "
        f"({failure}). Label more rows, or pass committee."
    ) from failure


def _attempts(copier: Copier, rng: np.random.Generator) -> Iterator[tuple[Estimator, Positions]]:
    n_rows = len(copier.y)
    rows = rng.integers(n_rows, size=n_rows)
    yield copier.unfitted_copy(), rows
    fitted = copier.fitted_to_all_rows
    # Keep the draw if only a transformer objects, as to a category that it missed.
    # Drawing again would hide how little is known about that category.
    if Model(fitted).steps or copier.layout is not None:
        yield unfitted_copy(fitted, keep_steps=True), rows
    for _ in range(_MAX_DRAWS - 1):
        yield unfitted_copy(fitted, keep_steps=True), rng.integers(n_rows, size=n_rows)
    yield unfitted_copy(fitted, keep_steps=True), np.concatenate([np.arange(n_rows), rows])


def _checked(member: Estimator, copier: Copier) -> Estimator:
    """Refuse a member whose columns moved, or that cannot predict the rows that it missed."""
    if copier.layout is not None and Model(member).layout != copier.layout:
        raise ValueError("its pipeline makes other columns than the model's")
    always_predicts = is_plain_linear(member) or is_booster(member)
    if not always_predicts and np.isnan(Model(member).predict(copier.X)).any():
        raise ValueError("it predicts NaN")
    return member
