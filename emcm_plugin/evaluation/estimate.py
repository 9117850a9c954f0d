"""Estimate a model's error with no test set."""

from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from emcm_plugin._api import public
from emcm_plugin._threads import one_thread
from emcm_plugin._typing import Estimator, FitParams, Floats, Positions, Seed, Table
from emcm_plugin._validation import check_columns
from emcm_plugin.batch.problem import Problem
from emcm_plugin.batch.surrogates import Surrogates
from emcm_plugin.evaluation.cross_validation import MIN_GROUPS, MIN_LABELS, CrossValidation
from emcm_plugin.evaluation.interval import ESTIMATED_ROWS, error_interval
from emcm_plugin.strategies.query import Query
from emcm_plugin.tables.by_row import read_labelled_groups
from emcm_plugin.tables.candidate_pool import CandidatePool
from emcm_plugin.tables.containers import stored_width
from emcm_plugin.tables.ranking import sample_of

_POWERS = {"mae": 1, "rmse": 2}


class Estimate(NamedTuple):
    """An error and its interval: floats, or arrays for several targets."""

    error: float | Floats
    low: float | Floats
    high: float | Floats


Estimate.__module__ = "emcm_plugin"


@public
@one_thread(only_blas=True)
def estimate_error(
    regressor: Estimator,
    X: Table,
    *,
    X_training: Table | None = None,
    y_training: Any = None,
    metric: str = "rmse",
    n_more: int = 0,
    level: float = 0.9,
    groups: Any = None,
    random_state: Seed = None,
    n_jobs: int | None = None,
    fit_params: FitParams = None,
) -> Estimate:
    """Estimate the model's error on unlabelled rows, from the labelled rows alone.

    Cross-validation overstates the error when a strategy has picked the hard rows. This weighs
    its residuals so that they stand for `X`. It fits ten copies of the model, and up to ten more
    for a forecast. Each copy of a search searches again.

    Parameters
    ----------
    regressor : modAL learner or regressor
        An ActiveLearner, a CommitteeRegressor, or a bare estimator, fitted to the labelled rows.
    X : table of shape (n_rows, n_columns)
        Rows like those the model will be used on, such as the pool, in any container that a pool
        may have. Of more than 3,000, a uniform sample is used.
    X_training : table or None, default=None
        The labelled rows, at least 10. By default, the learner's own.
    y_training : array-like or None, default=None
        Their labels, of shape (n_labelled,) or (n_labelled, n_targets). Among several targets,
        NaN means that this one was not measured for that row.
    metric : {"rmse", "mae"}, default="rmse"
        Root mean squared error, or mean absolute error.
    n_more : int, default=0
        Forecast the error after this many further labels, picked by `emcm_batch_sampling` from
        rows like `X`. The same `random_state` gives forecasts that never rise with `n_more`.
    level : float, default=0.9
        How often the interval should hold the true error.
    groups : array-like of shape (n_labelled,) or None, default=None
        Labelled rows that share a group, such as repeated measurements of a sample, are left out
        together. By default, identical rows are.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the folds, the samples and the copies of the model. None follows `np.random.seed`.
    n_jobs : int or None, default=None
        The number of joblib workers that fit the copies. The result does not depend on it.
    fit_params : mapping or None, default=None
        Arguments for `fit`. Values with one entry for each labelled row stay with their rows.

    Returns
    -------
    error, low, high : float, or ndarray of shape (n_targets,)
        A named tuple of the expected error and its interval, in the labels' unit.

    Raises
    ------
    ValueError
        If there are fewer than 10 labels for a target, or fewer than 3 groups.

    Warns
    -----
    EmcmWarning
        If much of `X` lies far from every labelled row, or has a level or a blank that none has,
        or if all labels are equal. The interval is then wider.
    """
    power = _check_options(metric, n_more, level)
    query = _open(regressor, X, X_training, y_training, random_state)
    n_labelled = len(query.require_labels()[1])
    check_columns(n_labelled, query.pool.n_rows, stored_width(query.probe))
    codes = None if groups is None else read_labelled_groups(groups, n_labelled)
    positions = sample_of(query.pool.n_rows, ESTIMATED_ROWS)
    rows = query.pool.take(positions)
    query.predict(rows, "X")  # refuses bad rows by name, before the steps fail on them
    pool = CandidatePool(query.pool)
    problem = Problem(
        query, pool, positions=positions, is_for_estimate=True, fit_params=fit_params, n_jobs=n_jobs
    )
    _check_enough(problem.experiments, codes)
    if (~np.isnan(problem.labels)).sum(axis=0).min() < MIN_LABELS:
        raise ValueError(
            _too_few("Only rows with a sample_weight above 0 count, and exact copies count once")
        )
    validation = CrossValidation(Surrogates(problem), codes)
    return as_estimate(*error_interval(validation, rows, problem.sample.rows, power, level, n_more))


def as_estimate(error: Floats, low: Floats, high: Floats) -> Estimate:
    """Return each target's error and limits, as floats if there is one target."""
    if len(error) == 1:
        return Estimate(float(error[0]), float(low[0]), float(high[0]))
    return Estimate(error, low, high)


def check_level(level: Any) -> None:
    """Refuse a confidence level that is not a fraction."""
    if not isinstance(level, Real) or not 0 < float(level) < 1:
        raise ValueError(f"level must be between 0 and 1, such as 0.9, got {level!r}.")


def _check_options(metric: Any, n_more: Any, level: Any) -> int:
    check_level(level)
    if isinstance(n_more, bool) or not isinstance(n_more, Integral) or int(n_more) < 0:
        raise ValueError(f"n_more must be a number of further labels, from 0, got {n_more!r}.")
    if not isinstance(metric, str) or metric.lower() not in _POWERS:
        raise ValueError(f"metric must be 'rmse' or 'mae', got {metric!r}.")
    return _POWERS[metric.lower()]


def _open(regressor: Estimator, X: Table, X_training: Any, y_training: Any, seed: Seed) -> Query:
    query = Query.read(regressor, X, 1, X_training, y_training, seed, with_gaps=True, pool_name="X")
    if query.X is None or query.y is None:
        raise ValueError(_too_few("There are none here: pass X_training and y_training"))
    counts = (~np.isnan(query.y.reshape(len(query.y), -1))).sum(axis=0)
    if counts.min() < MIN_LABELS:
        which = f" for target {counts.argmin()}" if len(counts) > 1 else ""
        raise ValueError(_too_few(f"There are {counts.min()}{which}: label more first"))
    if query.models and not query.is_fitted:
        raise ValueError(f"{query.models[0].name} is not fitted. Fit it to the labelled rows.")
    query.require_fitted()
    return query


def _too_few(detail: str) -> str:
    return f"Too few labelled rows: estimating the error needs at least {MIN_LABELS}. {detail}."


def _check_enough(experiments: Positions, groups: Positions | None) -> None:
    codes = experiments if groups is None else groups
    if codes.max() + 1 < MIN_GROUPS:
        kind = "distinct labelled rows" if groups is None else "groups"
        raise ValueError(
            f"Too few {kind}: estimating the error needs at least {MIN_GROUPS}, and there are "
            f"{codes.max() + 1}. Label rows of other kinds first."
        )
