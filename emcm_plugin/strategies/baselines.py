"""The strategies that need no committee: random, greedy and iGS."""

from typing import Any

import numpy as np

from emcm_plugin._api import public
from emcm_plugin._typing import Estimator, Picks, Seed, Table
from emcm_plugin.query.diagnostics import warn_if_constant
from emcm_plugin.query.inputs import Query
from emcm_plugin.strategies.farthest import _farthest, _reference_rows, _Space, spread
from emcm_plugin.strategies.formulas import Extent
from emcm_plugin.strategies.repeats import labelled_last
from emcm_plugin.tables.containers import labels_like


@public
def random_sampling(
    regressor: Estimator,
    X_pool: Table,
    n_instances: int = 1,
    *,
    X_training: Table | None = None,
    y_training: Any = None,
    random_state: Seed = None,
    progress: bool = False,
) -> Picks:
    """Pick rows uniformly at random. It needs no labels, and every score is 1.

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
    query.check_rows()
    positions = query.rng.choice(query.pool.n_rows, query.n, replace=False)
    return labelled_last(query, (positions, np.ones(query.n)))


@public
def greedy_sampling(
    regressor: Estimator,
    X_pool: Table,
    n_instances: int = 1,
    *,
    X_training: Table | None = None,
    y_training: Any = None,
    random_state: Seed = None,
    progress: bool = False,
) -> Picks:
    """Pick, one by one, the row farthest from the labelled rows and the earlier picks.

    Distances are Euclidean, in the units that the model's last step sees, and they are the scores.
    With no labelled rows, the first pick is the row nearest to the pool's mean.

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
    query.check_rows()
    return spread(query)


@public
def igs_sampling(
    regressor: Estimator,
    X_pool: Table,
    n_instances: int = 1,
    *,
    X_training: Table | None = None,
    y_training: Any = None,
    random_state: Seed = None,
    progress: bool = False,
) -> Picks:
    """Pick by improved greedy sampling (Wu, Lin and Huang, arXiv:1808.04245).

    Each pick has the largest `min_j ||x - x_j|| * |f(x) - y_j|` over the labelled rows and the
    earlier picks, with the prediction `f` standing in for a pick's label.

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
    query.require_fitted()
    X, y = query.require_labels()
    query.check_rows()
    reference = _reference_rows(query)
    if warn_if_constant(query, Extent.of(query.predict(reference))):
        return spread(query)
    space = _Space.of(query, reference, with_outputs=True)
    points, predictions = space(X)
    return _farthest(query, space, [points, labels_like(y, predictions)], [], query.n)
