"""The committee strategies of Cai, Zhang and Zhou (2013), as published."""

from collections.abc import Iterable
from typing import Any

from emcm_plugin._api import public
from emcm_plugin._typing import Estimator, FitParams, Picks, Seed, Table
from emcm_plugin.query.inputs import Query
from emcm_plugin.query.members import convene
from emcm_plugin.strategies.scored import best_rows


@public
def emcm_linear_sampling(
    regressor: Estimator,
    X_pool: Table,
    n_instances: int = 1,
    *,
    X_training: Table | None = None,
    y_training: Any = None,
    random_state: Seed = None,
    n_members: int = 4,
    n_jobs: int | None = None,
    fit_params: FitParams = None,
    committee: Iterable[Estimator] | None = None,
    progress: bool = False,
) -> Picks:
    """Pick the rows expected to change a linear model most (Algorithm 1).

    A row's score is Equation 14, `mean_k |f(x) - f_k(x)| * ||[1, x]||`, where the `f_k` are
    bootstrap refits of the model `f`.

    Parameters
    ----------
    regressor : modAL learner or regressor
        An ActiveLearner, a CommitteeRegressor, or a bare estimator.
    X_pool : table of shape (n_rows, n_columns)
        The candidates: an array, list, sparse matrix, pandas or Polars frame, or Dask collection.
    n_instances : int, default=1
        The number of rows to pick.
    X_training : table or None, default=None
        The labelled rows. By default, the learner's own.
    y_training : array-like or None, default=None
        Their labels, of shape (n_labelled,) or (n_labelled, n_targets).
    random_state : int, RandomState, Generator or None, default=None
        Seeds every random choice, ties included. None follows `np.random.seed`.
    n_members : int, default=4
        The size of the committee, at most 1000.
    n_jobs : int or None, default=None
        The number of joblib workers that fit the members. The result does not depend on it.
    fit_params : mapping or None, default=None
        The arguments of the model's `fit`. Per-row values stay with their rows.
    committee : sequence of fitted regressors, CommitteeRegressor or None, default=None
        Members to use in place of newly fitted ones.
    progress : bool, default=False
        Whether to show a progress bar for each pass over the pool.

    Returns
    -------
    positions : ndarray of int, shape (n_instances,)
        Distinct positions in the pool, best first. Copies of labelled rows come last.
    scores : ndarray of float, shape (n_instances,)
        What each pick was worth; they never increase.
    """
    query = Query.read(
        regressor, X_pool, n_instances, X_training, y_training, random_state, progress
    )
    members = convene(query, n_members, n_jobs, fit_params, committee, with_phi=True)
    return best_rows(query, members, members.model_change)


@public
def emcm_gbdt_sampling(
    regressor: Estimator,
    X_pool: Table,
    n_instances: int = 1,
    *,
    X_training: Table | None = None,
    y_training: Any = None,
    random_state: Seed = None,
    n_members: int = 4,
    n_jobs: int | None = None,
    fit_params: FitParams = None,
    committee: Iterable[Estimator] | None = None,
    progress: bool = False,
) -> Picks:
    """Pick the rows expected to change a tree ensemble most (Algorithm 2).

    A row's score is Equation 18, `mean_k |f(x) - f_k(x)| * ||phi(x)||`, where the `f_k` are
    bootstrap refits of the model `f`, and `phi` holds each tree's output.

    Parameters
    ----------
    regressor : modAL learner or regressor
        An ActiveLearner, a CommitteeRegressor, or a bare estimator.
    X_pool : table of shape (n_rows, n_columns)
        The candidates: an array, list, sparse matrix, pandas or Polars frame, or Dask collection.
    n_instances : int, default=1
        The number of rows to pick.
    X_training : table or None, default=None
        The labelled rows. By default, the learner's own.
    y_training : array-like or None, default=None
        Their labels, of shape (n_labelled,) or (n_labelled, n_targets).
    random_state : int, RandomState, Generator or None, default=None
        Seeds every random choice, ties included. None follows `np.random.seed`.
    n_members : int, default=4
        The size of the committee, at most 1000.
    n_jobs : int or None, default=None
        The number of joblib workers that fit the members. The result does not depend on it.
    fit_params : mapping or None, default=None
        The arguments of the model's `fit`. Per-row values stay with their rows.
    committee : sequence of fitted regressors, CommitteeRegressor or None, default=None
        Members to use in place of newly fitted ones.
    progress : bool, default=False
        Whether to show a progress bar for each pass over the pool.

    Returns
    -------
    positions : ndarray of int, shape (n_instances,)
        Distinct positions in the pool, best first. Copies of labelled rows come last.
    scores : ndarray of float, shape (n_instances,)
        What each pick was worth; they never increase.
    """
    query = Query.read(
        regressor, X_pool, n_instances, X_training, y_training, random_state, progress
    )
    members = convene(query, n_members, n_jobs, fit_params, committee, with_phi=True)
    return best_rows(query, members, members.model_change)


@public
def qbc_sampling(
    regressor: Estimator,
    X_pool: Table,
    n_instances: int = 1,
    *,
    X_training: Table | None = None,
    y_training: Any = None,
    random_state: Seed = None,
    n_members: int = 4,
    n_jobs: int | None = None,
    fit_params: FitParams = None,
    committee: Iterable[Estimator] | None = None,
    progress: bool = False,
) -> Picks:
    """Pick the rows where a bootstrap committee's predictions vary most.

    Parameters
    ----------
    regressor : modAL learner or regressor
        An ActiveLearner, a CommitteeRegressor, or a bare estimator.
    X_pool : table of shape (n_rows, n_columns)
        The candidates: an array, list, sparse matrix, pandas or Polars frame, or Dask collection.
    n_instances : int, default=1
        The number of rows to pick.
    X_training : table or None, default=None
        The labelled rows. By default, the learner's own.
    y_training : array-like or None, default=None
        Their labels, of shape (n_labelled,) or (n_labelled, n_targets).
    random_state : int, RandomState, Generator or None, default=None
        Seeds every random choice, ties included. None follows `np.random.seed`.
    n_members : int, default=4
        The size of the committee, at most 1000.
    n_jobs : int or None, default=None
        The number of joblib workers that fit the members. The result does not depend on it.
    fit_params : mapping or None, default=None
        The arguments of the model's `fit`. Per-row values stay with their rows.
    committee : sequence of fitted regressors, CommitteeRegressor or None, default=None
        Members to use in place of newly fitted ones.
    progress : bool, default=False
        Whether to show a progress bar for each pass over the pool.

    Returns
    -------
    positions : ndarray of int, shape (n_instances,)
        Distinct positions in the pool, best first. Copies of labelled rows come last.
    scores : ndarray of float, shape (n_instances,)
        What each pick was worth; they never increase.
    """
    query = Query.read(
        regressor, X_pool, n_instances, X_training, y_training, random_state, progress
    )
    members = convene(query, n_members, n_jobs, fit_params, committee, with_phi=False)
    return best_rows(query, members, members.variance)
