"""Query by committee, a baseline of the paper. It uses the same committee as EMCM."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from emcm_plugin._api import public
from emcm_plugin._typing import Estimator, FitParams, Floats, Picks, Seed, Table
from emcm_plugin.strategies.committee import Committee, build_committee, mean_of
from emcm_plugin.strategies.query import Query
from emcm_plugin.strategies.selection import PredictionSummary, score_all, select_top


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
    $parameters

    Returns
    -------
    $picks
    """
    query = Query.read(
        regressor, X_pool, n_instances, X_training, y_training, random_state, progress
    )
    ensemble = build_committee(query, n_members, n_jobs, fit_params, committee, with_phi=False)
    return select_top(query, ensemble, variance)


@public
def committee_variance(
    regressor: Estimator,
    X: Table,
    *,
    X_training: Table | None = None,
    y_training: Any = None,
    random_state: Seed = None,
    n_members: int = 4,
    n_jobs: int | None = None,
    fit_params: FitParams = None,
    committee: Iterable[Estimator] | None = None,
    progress: bool = False,
) -> Floats:
    """Score each row by the variance of a bootstrap committee's predictions.

    Parameters
    ----------
    $parameters

    Returns
    -------
    ndarray of float, shape (n_rows,)
        One score for each row.
    """
    query = Query.read(
        regressor, X, 1, X_training, y_training, random_state, progress, pool_name="X"
    )
    ensemble = build_committee(query, n_members, n_jobs, fit_params, committee, with_phi=False)
    return score_all(query, ensemble, variance)


def variance(committee: Committee, rows: Table) -> tuple[Floats, PredictionSummary]:
    """Return the variance of the members' predictions for each row, summed over targets."""
    gaps, summary = deviations(committee, rows)
    return (gaps**2).sum(axis=1) / committee.n_members, summary


def deviations(committee: Committee, rows: Table) -> tuple[Floats, PredictionSummary]:
    """Return each member's predictions minus the members' mean, side by side."""
    predicted, guesses, *_ = committee.predict(rows)
    mean = mean_of(guesses)
    gaps = np.hstack([guess - mean for guess in guesses])
    return gaps, PredictionSummary.from_predictions(predicted, float(np.abs(gaps).max()))
