"""Per-row quantities, for modAL's combinators and for inspection."""

from collections.abc import Iterable
from typing import Any

from emcm_plugin._api import public
from emcm_plugin._typing import Estimator, FitParams, Floats, Matrix, Seed, Table
from emcm_plugin.extractors.features import require_super_features
from emcm_plugin.query.inputs import Query
from emcm_plugin.query.members import convene
from emcm_plugin.strategies.scored import all_scores
from emcm_plugin.tables.pools import Scan
from emcm_plugin.tables.stacking import stack_points


@public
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
    regressor : modAL learner or regressor
        An ActiveLearner, a CommitteeRegressor, or a bare estimator.
    X : table of shape (n_rows, n_columns)
        The candidates: an array, list, sparse matrix, pandas or Polars frame, or Dask collection.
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
    ndarray of float, shape (n_rows,)
        One score for each row.
    """
    query = Query.read(regressor, X, 1, X_training, y_training, random_state, progress)
    members = convene(query, n_members, n_jobs, fit_params, committee, with_phi=True)
    return all_scores(query, members, members.model_change)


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
    regressor : modAL learner or regressor
        An ActiveLearner, a CommitteeRegressor, or a bare estimator.
    X : table of shape (n_rows, n_columns)
        The candidates: an array, list, sparse matrix, pandas or Polars frame, or Dask collection.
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
    ndarray of float, shape (n_rows,)
        One score for each row.
    """
    query = Query.read(regressor, X, 1, X_training, y_training, random_state, progress)
    members = convene(query, n_members, n_jobs, fit_params, committee, with_phi=False)
    return all_scores(query, members, members.variance)


@public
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
    query = Query.read(estimator, X, random_state=0)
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
