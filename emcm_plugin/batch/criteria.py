"""Build the criterion that suits a model."""

import numpy as np
from scipy import sparse

from emcm_plugin.aliases import Floats, Matrix, Table
from emcm_plugin.batch.opinions import Opinion
from emcm_plugin.batch.problem import Problem
from emcm_plugin.committee.guesser import Guesser
from emcm_plugin.extractors.features import SuperFeatures
from emcm_plugin.selection.coverage import Coverage, balanced
from emcm_plugin.selection.greedy import Criterion
from emcm_plugin.selection.least_squares import LeastSquares, orthonormal_basis
from emcm_plugin.selection.roles import Roles
from emcm_plugin.tables.containers import is_numeric, take_rows, to_floats
from emcm_plugin.tables.scaling import Scaler, column_extremes, stored_cells
from emcm_plugin.tables.schema import Schema
from emcm_plugin.tables.stacking import side_by_side

_MAX_COEFFICIENTS = 512  # bounds the one columns-by-columns matrix
_TRIED_ROWS = 32


def criterion_for(
    problem: Problem,
    roles: Roles,
    phi: SuperFeatures | None,
    predictions: Floats,
    opinion: Opinion,
    guesser: Guesser | None,
    label_weights: Floats,
) -> Criterion:
    """Return an exact criterion for a model that is linear, and coverage for any other."""
    features = problem.query.models[0].features(problem.rows)
    is_linear = phi is not None and _is_affine(phi, features)
    if phi is not None and is_linear and len(roles.labelled):
        basis = _linear_basis(phi(features), predictions, roles.mass)
        if basis is not None:
            return LeastSquares(basis, opinion.errors, roles, label_weights)
    inputs = problem.inputs.clipped
    views = [np.hstack(list(opinion.guesses))]
    views.append(inputs if guesser is None else guesser.by_importance(inputs))
    if phi is not None:
        own = phi(features)
        views.append(Scaler(own)(own).clipped if is_linear else own)
    points = side_by_side([balanced(view, roles) for view in views])
    return Coverage(points, roles, np.sqrt(opinion.doubt), favour_far=True)


def spread_for(problem: Problem, roles: Roles) -> Criterion:
    """Return the criterion that needs no labels: rows that represent those whose error counts."""
    points = problem.inputs.clipped
    # Scaled by its range, a column that separates clusters outweighs one of noise.
    low, high = column_extremes(points, 0)
    points = points @ sparse.diags(1 / np.where(high > low, high - low, 1))
    return Coverage(points, roles, np.ones(len(roles.mass)), favour_far=False)


def _is_affine(phi: SuperFeatures, features: Table) -> bool:
    """Tell whether, halfway between two rows, the super features are halfway too."""
    if not is_numeric(features) or len(features.shape) != 2:
        return False
    tried = np.linspace(0, features.shape[0] - 1, _TRIED_ROWS).astype(int)
    ends = to_floats(take_rows(features, tried)).copy()
    np.nan_to_num(stored_cells(ends)[0], copy=False, posinf=0, neginf=0)
    schema = Schema(take_rows(features, slice(1)))
    try:
        at_ends, halfway = (phi(schema.conform(x)) for x in (ends, (ends[1:] + ends[:-1]) / 2))
    except ValueError:  # such as an extractor that takes only whole numbers
        return False
    bend = abs(halfway - (at_ends[1:] + at_ends[:-1]) / 2).max()
    return bool(bend <= 1e-5 * abs(at_ends[1:] - at_ends[:-1]).max())


def _linear_basis(design: Matrix, predictions: Floats, mass: Floats) -> Floats | None:
    """Return a basis for what the model can predict, unless it is too wide or has a link."""
    scaled = Scaler(design)(design).points
    if scaled.shape[1] > _MAX_COEFFICIENTS:
        return None
    low, high = column_extremes(design, 0)
    if ((low == high) & (low != 0)).any():
        # The same span, without the offsets that would cost digits.
        design = side_by_side([np.ones((len(mass), 1)), scaled])
    basis = orthonormal_basis(design, mass)
    left_over = predictions - basis @ (basis.T @ (mass[:, None] * predictions))
    variance = mass @ (predictions - mass @ predictions) ** 2
    return basis if (mass @ left_over**2).sum() <= 1e-4 * variance.sum() else None
