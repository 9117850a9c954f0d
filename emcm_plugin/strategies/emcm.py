"""Expected Model Change Maximization: Algorithms 1 and 2 of Cai, Zhang and Zhou (2013).

A new label y for a row x moves the model f by the gradient of the squared error, which is
`(f(x) - y) * phi(x)` (Equations 13 and 17). The label is not known yet, so each member f_k of a
bootstrap committee guesses it. The two algorithms differ only in the super features phi: the row
itself for a linear model, and each tree's output for boosted trees. The model's extractor gives
either, so one formula serves both. A model that is fitted to transformed labels, or with a gamma or
Tweedie loss, has its own loss's gradient in the place of `f(x) - y`.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from emcm_plugin._api import public
from emcm_plugin._typing import Estimator, FitParams, Floats, Matrix, Picks, Seed, Table
from emcm_plugin.extractors.super_features import require_super_features
from emcm_plugin.models.loss import Loss
from emcm_plugin.strategies.committee import Committee, build_committee
from emcm_plugin.strategies.query import Query
from emcm_plugin.strategies.selection import PredictionSummary, score_all, select_top
from emcm_plugin.tables.pools import Scan
from emcm_plugin.tables.stacking import stack_points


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
    $parameters

    Returns
    -------
    $picks
    """
    query = Query.read(
        regressor, X_pool, n_instances, X_training, y_training, random_state, progress
    )
    # Algorithm 1, line 1: the bootstrap ensemble f_1, ..., f_K.
    ensemble = build_committee(query, n_members, n_jobs, fit_params, committee, with_phi=True)
    # Lines 2 to 8 score each row by Equation 14. The output is the rows with the highest scores.
    return select_top(query, ensemble, model_change)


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
    $parameters

    Returns
    -------
    $picks
    """
    query = Query.read(
        regressor, X_pool, n_instances, X_training, y_training, random_state, progress
    )
    # Algorithm 2, line 1: the bootstrap ensemble f_1, ..., f_K.
    ensemble = build_committee(query, n_members, n_jobs, fit_params, committee, with_phi=True)
    # Lines 2 to 9 score each row by Equation 18. The output is the rows with the highest scores.
    return select_top(query, ensemble, model_change)


def model_change(committee: Committee, rows: Table) -> tuple[Floats, PredictionSummary]:
    """Return each row's expected model change: Equation 14, or for trees Equation 18."""
    compiled = committee.compiled_model_change(rows)  # the same sum, for a large linear problem
    if compiled is not None:
        scores, (low, high, widest_gap) = compiled
        return scores, PredictionSummary(np.array([low]), np.array([high]), widest_gap)

    # f(x), each y_k(x) = f_k(x), and ||phi(x)||^2, where phi is x or else Equation 15.
    predicted, guesses, squared_phi, on_scale = committee.predict(rows)
    phi_norms = np.sqrt(squared_phi)
    total = np.zeros(len(predicted))
    widest_gap = 0.0
    for guess in guesses:
        # For squared error this is |f(x) - y_k(x)|.
        gap = np.abs(loss_gradient(committee.loss, on_scale, guess))
        # Equations 13 and 17: the norm of the gradient (f(x) - y_k(x)) * phi(x).
        total += _norm_over_targets(gap * phi_norms)
        widest_gap = max(widest_gap, float(np.abs(predicted - guess).max()))
    # Equations 14 and 18: the mean of those norms over the K members.
    scores = total / len(guesses)
    return scores, PredictionSummary.from_predictions(predicted, widest_gap)


def loss_gradient(loss: Loss, predicted: Floats, guess: Floats) -> Floats:
    """Return the loss's gradient at predictions on its scale, with a guess for the labels."""
    if loss.is_plain:
        return predicted - guess
    gradient = loss.gradient(predicted, loss.on_scale(guess))
    # A guess that no label could be, such as a negative one under a logarithm, abstains.
    return np.where(np.isfinite(gradient), gradient, 0.0)


def _norm_over_targets(norms: Floats) -> Floats:
    """Return the norm of a whole gradient, from the (rows, targets) norms of its parts."""
    if norms.shape[1] == 1:  # squaring would be slower, and could overflow
        return norms[:, 0]
    return np.linalg.norm(norms, axis=1)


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
    $parameters

    Returns
    -------
    ndarray of float, shape (n_rows,)
        One score for each row.
    """
    query = Query.read(
        regressor, X, 1, X_training, y_training, random_state, progress, pool_name="X"
    )
    ensemble = build_committee(query, n_members, n_jobs, fit_params, committee, with_phi=True)
    return score_all(query, ensemble, model_change)


@public
def super_features(estimator: Estimator, X: Table) -> Matrix:
    """Return `phi(x)`, the features in which a model's prediction is linear.

    For a linear model that is `[1, x]`. For trees it is each tree's contribution to the raw
    prediction, with the intercept left out, and for other ensembles each member's. For a kernel
    model it is the kernel with each support row, and for a network what its last layer sees. In a
    pipeline, `x` is what the last step sees.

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
    query = Query.read(estimator, X, random_state=0, pool_name="X")
    query.require_fitted()
    if len(query.models) > 1:
        raise TypeError("A committee has no single set of super features. Pass one of its members.")
    model = query.models[0]

    with query.naming_rows():
        phi = require_super_features(model, query.probe, query.typical_rows)

        def extract(block: Table, offset: int) -> Matrix:
            with model.reading("X"):
                features = model.features(block)
            return phi(features)

        return query.pool.scan(Scan(extract, stack_points, phi.width))
