"""The committee strategies of Cai, Zhang and Zhou (2013), as published."""

from collections.abc import Iterable
from typing import Any

from emcm_plugin.aliases import Estimator, FitParams, Picks, Seed, Table
from emcm_plugin.query.inputs import Query
from emcm_plugin.query.members import convene
from emcm_plugin.strategies.docstrings import documented
from emcm_plugin.strategies.scored import best_rows


@documented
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
    {parameters}

    Returns
    -------
    {picks}
    """
    query = Query(regressor, X_pool, n_instances, X_training, y_training, random_state, progress)
    members = convene(query, n_members, n_jobs, fit_params, committee, with_phi=True)
    return best_rows(query, members, members.model_change)


@documented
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
    {parameters}

    Returns
    -------
    {picks}
    """
    query = Query(regressor, X_pool, n_instances, X_training, y_training, random_state, progress)
    members = convene(query, n_members, n_jobs, fit_params, committee, with_phi=True)
    return best_rows(query, members, members.model_change)


@documented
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
    {parameters}

    Returns
    -------
    {picks}
    """
    query = Query(regressor, X_pool, n_instances, X_training, y_training, random_state, progress)
    members = convene(query, n_members, n_jobs, fit_params, committee, with_phi=False)
    return best_rows(query, members, members.variance)
