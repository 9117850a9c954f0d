"""Per-row quantities, for modAL's combinators and for inspection."""

from collections.abc import Iterable
from typing import Any

from emcm_plugin.aliases import Estimator, FitParams, Floats, Matrix, Seed, Table
from emcm_plugin.extractors.features import require_super_features
from emcm_plugin.pool.base import Scan
from emcm_plugin.query.inputs import Query
from emcm_plugin.query.members import convene
from emcm_plugin.selection.distances import stack_points
from emcm_plugin.strategies.docstrings import documented
from emcm_plugin.strategies.scored import all_scores


@documented
def expected_model_change(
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
    """Score each row by Equations 14 and 18, `mean_k |f(x) - f_k(x)| * ||phi(x)||`.

    Parameters
    ----------
    {parameters}

    Returns
    -------
    ndarray of float, shape (n_rows,)
        One score for each row.
    """
    query = Query(regressor, X, 1, X_training, y_training, random_state, progress)
    members = convene(query, n_members, n_jobs, fit_params, committee, with_phi=True)
    return all_scores(query, members, members.model_change)


@documented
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
    {parameters}

    Returns
    -------
    ndarray of float, shape (n_rows,)
        One score for each row.
    """
    query = Query(regressor, X, 1, X_training, y_training, random_state, progress)
    members = convene(query, n_members, n_jobs, fit_params, committee, with_phi=False)
    return all_scores(query, members, members.variance)


def super_features(estimator: Estimator, X: Table) -> Matrix:
    """Return `phi(x)`, the features in which a model's prediction is linear.

    For a linear model that is `[1, x]`. For trees it is each tree's contribution to the raw
    prediction, with the intercept left out. In a pipeline, `x` is what the last step sees.

    Parameters
    ----------
    estimator : regressor or ActiveLearner
        A fitted model that some extractor serves.
    X : table of shape (n_rows, n_columns)
        The rows.

    Returns
    -------
    ndarray of shape (n_rows, n_features)
        A CSR matrix instead, for a linear model that sees sparse rows.
    """
    query = Query(estimator, X, random_state=0)
    query.require_fitted()
    if len(query.models) > 1:
        raise TypeError("A committee has no single set of super features. Pass one of its members.")
    model = query.models[0]

    def visit(block: Table, _: int) -> Matrix:
        with model.reading("X"):
            features = model.features(block)
        return phi(features)

    with query.naming_rows():
        phi = require_super_features(model, query.probe)
        return query.pool.scan(Scan(visit, stack_points, phi.width))
