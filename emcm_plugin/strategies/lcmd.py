"""LCMD on a committee's predictions."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from emcm_plugin._api import public
from emcm_plugin._typing import Estimator, FitParams, Picks, Seed, Table
from emcm_plugin.query.diagnostics import warn_if_uninformative
from emcm_plugin.query.inputs import Query
from emcm_plugin.query.members import convene, scan_with
from emcm_plugin.selection.clusters import LargestCluster
from emcm_plugin.strategies.farthest import spread
from emcm_plugin.strategies.repeats import labelled_last
from emcm_plugin.strategies.scored import KeepRows
from emcm_plugin.tables.encoder import LARGEST
from emcm_plugin.tables.ranking import non_increasing, round_scores

MAX_CLUSTERED_ROWS = 100_000  # a round number, not tuned: it bounds time and memory


@public
def lcmd_sampling(
    regressor: Estimator,
    X_pool: Table,
    n_instances: int = 1,
    *,
    X_training: Table | None = None,
    y_training: Any = None,
    random_state: Seed = None,
    n_members: int = 10,
    n_jobs: int | None = None,
    fit_params: FitParams = None,
    committee: Iterable[Estimator] | None = None,
    progress: bool = False,
) -> Picks:
    """Pick by largest cluster, maximum distance (Holzmüller and others, arXiv:2203.09410).

    Labelled and picked rows are cluster centres. Each pick is the farthest row of the cluster with
    the largest sum of squared distances. Following Kirsch (arXiv:2302.08981), a row's coordinates
    are the members' predictions minus their mean. Of a pool of more than 100,000 rows, a uniform
    sample of that size is clustered.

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
    n_members : int, default=10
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
    n_rows = query.pool.n_rows
    size = min(n_rows, max(MAX_CLUSTERED_ROWS, query.n))
    sample = query.rng.choice(n_rows, size, replace=False)
    keep = KeepRows(members.deviations, np.sort(sample), LARGEST)
    points, extent = scan_with(query, members, keep.visit, keep.merge)
    if warn_if_uninformative(query, extent):
        return spread(query)
    centres = points[:0] if query.X is None else round_scores(members.deviations(query.X)[0])
    # In the sample's random order, which decides ties.
    picks, squares = LargestCluster(points[np.argsort(np.argsort(sample))], centres).pick(query.n)
    return labelled_last(query, (sample[picks], non_increasing(np.sqrt(squares))))
