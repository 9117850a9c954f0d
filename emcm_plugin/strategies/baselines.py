"""The strategies that need no committee: random, greedy and iGS.

They fit nothing, and take `fit_params` only so that one loop can run every strategy.
"""

from typing import Any

import numpy as np

from emcm_plugin._api import public
from emcm_plugin._typing import Estimator, FitParams, Picks, Seed, Table
from emcm_plugin.strategies.farthest import Embedding, farthest_first, farthest_from, reference_rows
from emcm_plugin.strategies.query import Query
from emcm_plugin.strategies.repeats import labelled_last
from emcm_plugin.strategies.selection import PredictionSummary, warn_if_constant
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
    fit_params: FitParams = None,
    progress: bool = False,
) -> Picks:
    """Pick rows uniformly at random. It needs no labels, and every score is 1.

    Parameters
    ----------
    $parameters

    Returns
    -------
    $picks
    """
    query = Query.read(
        regressor,
        X_pool,
        n_instances,
        X_training,
        y_training,
        random_state,
        progress,
        needs_labels=False,
    )
    query.check_rows()
    positions = query.rng.choice(query.pool.n_rows, query.n_instances, replace=False)
    return labelled_last(query, (positions, np.ones(query.n_instances)))


@public
def greedy_sampling(
    regressor: Estimator,
    X_pool: Table,
    n_instances: int = 1,
    *,
    X_training: Table | None = None,
    y_training: Any = None,
    random_state: Seed = None,
    fit_params: FitParams = None,
    progress: bool = False,
) -> Picks:
    """Pick, one by one, the row farthest from the labelled rows and the earlier picks.

    Distances are Euclidean, in the units that the model's last step sees, and they are the scores.
    With no labelled rows, the first pick is the row nearest to the pool's mean.

    Parameters
    ----------
    $parameters

    Returns
    -------
    $picks
    """
    query = Query.read(
        regressor, X_pool, n_instances, X_training, y_training, random_state, progress
    )
    query.check_rows()
    return farthest_first(query)


@public
def igs_sampling(
    regressor: Estimator,
    X_pool: Table,
    n_instances: int = 1,
    *,
    X_training: Table | None = None,
    y_training: Any = None,
    random_state: Seed = None,
    fit_params: FitParams = None,
    progress: bool = False,
) -> Picks:
    """Pick by improved greedy sampling (Wu, Lin and Huang, arXiv:1808.04245).

    Each pick has the largest `min_j ||x - x_j|| * |f(x) - y_j|` over the labelled rows and the
    earlier picks, with the prediction `f` standing in for a pick's label.

    Parameters
    ----------
    $parameters

    Returns
    -------
    $picks
    """
    query = Query.read(
        regressor, X_pool, n_instances, X_training, y_training, random_state, progress
    )
    query.require_fitted()
    X, y = query.require_labels()
    query.check_rows()
    reference = reference_rows(query)
    if warn_if_constant(query, PredictionSummary.from_predictions(query.predict(reference))):
        return farthest_first(query)
    embed = Embedding.from_query(query, reference, with_predictions=True)
    points, predictions = embed(X)
    return farthest_from(query, embed, centres=[points, labels_like(y, predictions)])
