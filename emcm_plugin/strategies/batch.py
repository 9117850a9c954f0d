"""Our own batch strategy. docs/batch.md explains the rule."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from emcm_plugin.aliases import Estimator, FitParams, Floats, Matrix, Picks, Seed, Table
from emcm_plugin.arguments import check_n_members
from emcm_plugin.batch.shortlist import Shortlist, spread
from emcm_plugin.committee.formulas import Extent
from emcm_plugin.committee.guesser import Opinion, guess_labels
from emcm_plugin.extractors.features import SuperFeatures, find_super_features
from emcm_plugin.extractors.linear import LinearFeatures
from emcm_plugin.models.fit_params import member_fit_params, sample_weights
from emcm_plugin.models.learners import labels_like, predict_mean
from emcm_plugin.query.diagnostics import warn_if_constant, warn_if_uninformative
from emcm_plugin.query.inputs import Query
from emcm_plugin.query.members import given_members
from emcm_plugin.selection.coverage import balanced, cover
from emcm_plugin.selection.least_squares import orthonormal_basis, steer_least_squares
from emcm_plugin.strategies.docstrings import documented
from emcm_plugin.tables.stacking import side_by_side
from emcm_plugin.warning import warn

_MAX_COEFFICIENTS = 512  # bounds the one columns-by-columns matrix
_FEW_ROWS, _FEW_SHARE = 10, 0.02  # the larger is how many extreme rows count as a few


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
    model = query.models[0]
    label_weights = sample_weights(member_fit_params(model, fit_params, n_labelled), n_labelled)
    phi = find_super_features(model, query.probe)
    shortlist = Shortlist(query)
    predictions = query.predict(shortlist.rows)
    if members:
        guesses = np.array([predict_mean([member], shortlist.rows) for member in members])
        extent = Extent.of(predictions, float(np.abs(guesses - predictions).max()))
        if warn_if_uninformative(query, extent):
            return spread(query, shortlist)
        opinion = Opinion(guesses, None)
    elif warn_if_constant(query, Extent.of(predictions)):
        return spread(query, shortlist)
    else:
        labels = labels_like(query.require_labels()[1], predictions)
        inputs = shortlist.inputs.clipped
        opinion = guess_labels(inputs, labels, label_weights, n_members, query.rng, n_jobs)
    _choose(shortlist, phi, predictions, opinion, label_weights)
    return shortlist.picks()


def _choose(
    shortlist: Shortlist,
    phi: SuperFeatures | None,
    predictions: Floats,
    opinion: Opinion,
    label_weights: Floats,
) -> None:
    """Fill the batch: exactly for a model that is linear, and by coverage for any other."""
    start, batch = shortlist.n_labelled, shortlist.batch
    mass = _set_aside_extreme_rows(shortlist)
    is_linear = phi is not None and isinstance(phi.extractor, LinearFeatures)
    if phi is not None and is_linear and start:
        basis = _linear_basis(shortlist, phi, predictions, mass)
        if basis is not None:
            errors = opinion.guesses - predictions
            steer_least_squares(basis, errors, mass, label_weights, batch, shortlist.n)
            return
    views = [np.hstack(list(opinion.guesses))]
    views.append(shortlist.inputs.clipped if opinion.points is None else opinion.points)
    if phi is not None and not is_linear:
        views.append(phi(shortlist.query.models[0].features(shortlist.rows)))
    points = side_by_side([balanced(view, start, mass) for view in views])
    # A single member is noisier than a label, so its variance counts half.
    doubt = (opinion.guesses.mean(axis=0) - predictions) ** 2 + opinion.guesses.var(axis=0) / 2
    weights = (mass * np.sqrt(doubt.sum(axis=1)))[start:]
    cover(points[start:], points[:start], weights, batch, shortlist.n, favour_far=True)


def _set_aside_extreme_rows(shortlist: Shortlist) -> Floats:
    """Return each row's share of the data, with a few extreme rows at zero and picked last."""
    excess, start = shortlist.inputs.excess, shortlist.n_labelled
    farthest = np.argsort(-excess, kind="stable")[: max(_FEW_ROWS, int(_FEW_SHARE * len(excess)))]
    extreme = farthest[excess[farthest] > 0]
    mass = np.concatenate([np.ones(start), shortlist.counts])
    mass[extreme] = 0
    shortlist.batch.deferred[extreme[extreme >= start] - start] = True
    return mass / mass.sum()


def _linear_basis(
    shortlist: Shortlist, phi: SuperFeatures, predictions: Floats, mass: Floats
) -> Floats | None:
    """Return a basis for what the model can predict, unless it is too wide or has a link."""
    design: Matrix = shortlist.inputs.points
    if design.shape[1] > _MAX_COEFFICIENTS:
        return None
    if isinstance(phi.extractor, LinearFeatures) and phi.extractor.has_intercept:
        # The same span as [1, x], without the offsets that would cost digits.
        design = side_by_side([np.ones((len(mass), 1)), design])
    else:
        design = phi(shortlist.query.models[0].features(shortlist.rows))
    basis = orthonormal_basis(design, mass)
    left_over = predictions - basis @ (basis.T @ (mass[:, None] * predictions))
    variance = mass @ (predictions - mass @ predictions) ** 2
    return basis if (mass @ left_over**2).sum() <= 1e-4 * variance.sum() else None
