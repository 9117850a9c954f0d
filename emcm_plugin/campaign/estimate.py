"""Estimate a model's error with no test set."""

from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from emcm_plugin.aliases import Estimator, FitParams, Floats, Positions, Seed, Table
from emcm_plugin.arguments import SEED_LIMIT
from emcm_plugin.campaign.errors import MIN_LABELS, REFERENCE_ROWS, assess
from emcm_plugin.campaign.forecast import doublings, fall_at_double
from emcm_plugin.campaign.points import FAR_SHARE, place
from emcm_plugin.campaign.reference import at_most
from emcm_plugin.evaluation.splits import group_codes
from emcm_plugin.models.quiet import keeping_filters
from emcm_plugin.models.refits import Refits
from emcm_plugin.query.inputs import Query
from emcm_plugin.tables.cells import row_hashes
from emcm_plugin.warning import warn

_POWERS = {"mae": 1, "rmse": 2}
_ASKED_ROWS = 3000  # a sample of this size adds about 2% to the estimate's scatter
_MIN_GROUPS = 3  # a fold must leave at least two to learn from
# By power, the variance of the estimate's logarithm is these multiples of: the sampling variance,
# 1 / labels, the squared step from plain cross-validation, and (1 - trust) / labels. They were
# fitted on the design tables, which docs/estimate.md lists.
_SPREAD = {1: (0.7, 0.32, 0.04, 4), 2: (1.2, 0.5, 0.08, 4)}
_TAILS = 6  # degrees of freedom, which matched the tails of the misses on the design tables
_FORECAST_SPREAD = 0.08, 0.4  # for each doubling, and for each unit of fall; the same tables
_FAR_SPREAD = 0.5  # when all rows are far; from labelling one end of those tables only


class Estimate(NamedTuple):
    """An error and its interval: floats, or arrays for several targets."""

    error: float | Floats
    low: float | Floats
    high: float | Floats


@keeping_filters()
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

    Cross-validation overstates the error when a strategy has picked the hard rows. This carries
    its residuals over to `X`, allowing for how hard each row is. It fits ten copies of the model,
    and up to six more for a forecast.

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
        If a fifth or more of `X` lies far from every labelled row. The interval is then wider.
    """
    power = _check_options(metric, n_more, level)
    query = _open(regressor, X, X_training, y_training, random_state)
    codes = _groups(query, groups)
    seed = int(query.rng.integers(SEED_LIMIT))
    refits = Refits(query.models, *query.require_labels(), fit_params, seed, n_jobs)
    rows = query.pool.take(at_most(_ASKED_ROWS, query.pool.n_rows, query.rng))
    query.predict(rows, "X")  # refuses bad rows by name, before the steps fail on them
    seen, points = place(query, rows)
    outputs = [output for output in assess(query, rows, points, codes, refits) if output]
    if len(outputs) < query.predict(query.probe).shape[1]:
        raise ValueError(_too_few("Fewer than that have a sample_weight above 0"))
    errors, sampling, plain = np.array([output.mean(power, codes) for output in outputs]).T
    n_groups = np.array([len(np.unique(codes[output.known])) for output in outputs])
    steps = np.log(np.divide(errors, plain, out=np.ones_like(plain), where=errors * plain > 0))
    distrust = np.array([1 - output.trust for output in outputs])
    variances = np.dot(_SPREAD[power], [sampling, 1 / n_groups, steps**2, distrust / n_groups])
    far = seen.far(at_most(REFERENCE_ROWS, len(codes), query.rng), codes).mean()
    if far >= FAR_SHARE:
        variances += far * _FAR_SPREAD**2
        warn(
            f"{far:.0%} of the rows of X lie far from every labelled row, so the estimate is an "
            "extrapolation and its interval is widened. Label some rows like them, as "
            "emcm_batch_sampling(..., X_target=X) would. If labelled rows are near copies of "
            "each other, pass groups."
        )
    if n_more:
        reach = doublings(len(codes), n_more)
        falls = fall_at_double(query, rows, outputs, codes, refits, power)
        errors = errors * np.exp(-reach * falls)
        variances += (reach * np.hypot(_FORECAST_SPREAD[0], _FORECAST_SPREAD[1] * falls)) ** 2
    # The spreads were fitted at 90% as if normal; the t distribution gives the other levels.
    t = stats.t.ppf((1 + level) / 2, np.minimum(_TAILS, n_groups - 1))
    factors = np.exp(t * stats.norm.ppf(0.95) / stats.t.ppf(0.95, _TAILS) * np.sqrt(variances))
    figures = errors, errors / factors, errors * factors
    return Estimate(*(values if len(outputs) > 1 else float(values[0]) for values in figures))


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
    try:
        query = Query(regressor, X, 1, X_training, y_training, seed, with_gaps=True)
    except (TypeError, ValueError) as error:
        error.args = (str(error).replace("X_pool", "X"),)
        raise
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


def _groups(query: Query, groups: Any) -> Positions:
    X = query.require_labels()[0]
    codes: Positions = (
        pd.factorize(row_hashes(X))[0] if groups is None else group_codes(groups, X.shape[0])
    )
    if codes.max() + 1 < _MIN_GROUPS:
        kind = "distinct labelled rows" if groups is None else "groups"
        raise ValueError(
            f"Too few {kind}: estimating the error needs at least {_MIN_GROUPS}, and there are "
            f"{codes.max() + 1}. Label rows of other kinds first."
        )
    return codes
