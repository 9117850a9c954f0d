"""Our own batch strategy. docs/batch.md explains the rule."""

from collections.abc import Iterable
from typing import Any

from emcm_plugin.aliases import Estimator, FitParams, Picks, Seed, Table
from emcm_plugin.arguments import check_n_members
from emcm_plugin.batch.rule import choose, spread
from emcm_plugin.query.inputs import Query
from emcm_plugin.query.members import given_members
from emcm_plugin.strategies.docstrings import documented
from emcm_plugin.warning import warn


@documented
def emcm_batch_sampling(
    regressor: Estimator,
    X_pool: Table,
    n_instances: int = 1,
    *,
    X_training: Table | None = None,
    y_training: Any = None,
    random_state: Seed = None,
    n_members: int = 40,
    n_jobs: int | None = None,
    fit_params: FitParams = None,
    committee: Iterable[Estimator] | None = None,
    progress: bool = False,
) -> Picks:
    """Pick the batch whose combined change to the model is expected to cut its error most.

    This is our own rule, not the paper's, and it takes any regressor. A committee of extra-trees
    guesses the unknown labels, so the model itself is never refitted, and each pick discounts the
    next. With fewer than two labelled rows, the batch is a representative spread. Of a pool of
    more than 4,096 rows, a uniform sample of that size is considered.

    Parameters
    ----------
    {parameters}

    Returns
    -------
    {picks}
    """
    query = Query(regressor, X_pool, n_instances, X_training, y_training, random_state, progress)
    n_members = check_n_members(n_members, minimum=2)
    members = [] if committee is None else given_members(query, committee)
    n_labelled = 0 if query.X is None else query.X.shape[0]
    if members or (n_labelled > 1 and query.y is not None):
        query.require_fitted()
    elif query.is_fitted and n_labelled != 1:
        warn(
            "The model is fitted, but its labelled rows are unknown. Returning rows spread over "
            "the pool. Pass X_training and y_training for better picks."
        )
    query.check_rows()
    if not members and (n_labelled < 2 or query.y is None):
        return spread(query)
    return choose(query, members, n_members, n_jobs, fit_params)
