"""Recognise a linear model by what its super features do, and choose its criterion."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import row_norms

from emcm_plugin.aliases import Floats, Matrix, Table
from emcm_plugin.batch.opinions import Opinion
from emcm_plugin.extractors.features import SuperFeatures
from emcm_plugin.extractors.kernels import Kernel, dot_products
from emcm_plugin.selection.greedy import Criterion
from emcm_plugin.selection.least_squares import LeastSquares, orthonormal_basis
from emcm_plugin.selection.ridge import RidgeRisk
from emcm_plugin.selection.roles import Roles
from emcm_plugin.tables.containers import is_numeric, take_rows, to_floats
from emcm_plugin.tables.scaling import Scaler, column_extremes, stored_cells
from emcm_plugin.tables.schema import Schema
from emcm_plugin.tables.stacking import side_by_side

MAX_COEFFICIENTS = 512  # not tuned: it bounds the columns-by-columns matrices
_LABELS_PER_COLUMN = 2  # not tuned: least squares amplifies noise most at 1
_COSINE_NOISE = 0.1  # not tuned
_TRIED_ROWS = 32  # not tuned: one bend among them is enough


def is_affine(phi: SuperFeatures, features: Table) -> bool:
    """Tell whether, halfway between two rows, the super features are halfway too."""
    if len(features.shape) != 2 or not is_numeric(features):
        return False
    tried = np.linspace(0, features.shape[0] - 1, _TRIED_ROWS).astype(int)
    ends = to_floats(take_rows(features, tried)).copy()
    np.nan_to_num(stored_cells(ends)[0], copy=False, posinf=0, neginf=0)
    form = Schema(take_rows(features, slice(1)))
    try:
        at_ends, halfway = (phi(form.conform(x)) for x in (ends, (ends[1:] + ends[:-1]) / 2))
    except ValueError:  # such as an extractor that takes only whole numbers
        return False
    bend = abs(halfway - (at_ends[1:] + at_ends[:-1]) / 2).max()
    return bool(bend < 1e-5 * abs(at_ends[1:] - at_ends[:-1]).max())


def is_wide(design: Matrix) -> bool:
    """Tell whether too many columns vary for a criterion that holds all their pairs."""
    low, high = column_extremes(design, 0)
    return bool((low < high).sum() > MAX_COEFFICIENTS)


def cosine_kernel(design: Matrix) -> Kernel:
    """Return a linear kernel on directions from the centre, which prefers no row for its length."""
    centre = np.asarray(design.mean(axis=0)).ravel()

    def between(A: Matrix, B: Matrix) -> Floats:
        a, b = (rows @ centre - centre @ centre / 2 for rows in (A, B))
        lengths = [row_norms(rows, squared=True) - 2 * c for rows, c in ((A, a), (B, b))]
        scales = np.sqrt(np.maximum(np.outer(*lengths), 1e-300))
        return np.asarray(1 + np.clip((dot_products(A, B) - a[:, None] - b) / scales, -1, 1))

    return Kernel(between, noise=_COSINE_NOISE)


def linear_criterion(
    design: Matrix, roles: Roles, opinion: Opinion
) -> Callable[[Roles], Criterion] | None:
    """Return a criterion for a model with this design, unless it has a link."""
    low, high = column_extremes(design, 0)
    varies, has_intercept = np.flatnonzero(low < high), ((low == high) & (low != 0)).any()
    if not len(varies):
        return None
    mass, predictions = roles.mass, opinion.predictions
    design = design[:, varies].toarray() if sparse.issparse(design) else design[:, varies]
    scaled = Scaler(design[mass > 0])(design)
    # The same span, without the offsets that would cost digits.
    spanning = side_by_side([np.ones(len(mass)), scaled.points]) if has_intercept else design
    basis = orthonormal_basis(spanning, mass)
    left_over = predictions - basis @ (basis.T @ (mass[:, None] * predictions))
    if (mass @ left_over**2 > 1e-4 * mass @ (predictions - mass @ predictions) ** 2).all():
        return None
    weights = opinion.panel.label_weights
    if len(weights) >= _LABELS_PER_COLUMN * basis.shape[1]:
        return lambda roles: LeastSquares(basis, opinion.errors, roles, weights)
    # Far from the centre a straight line misses by more, which acts as noise. On six wide tables
    # this square beat both a constant and a fourth power.
    squares = ((scaled.clipped - mass @ scaled.clipped) ** 2).sum(axis=1)
    noise = (1 + squares / ((mass @ squares) or 1)) ** 2 / 4
    centred = design - has_intercept * np.average(design[roles.labelled], axis=0, weights=weights)
    penalty, prior = _infer_ridge(centred, roles, opinion, bool(has_intercept))
    penalties = np.append(np.zeros(int(has_intercept)), np.full(len(varies), penalty))
    centred = side_by_side([np.ones((len(mass), int(has_intercept))), centred])
    return partial(RidgeRisk, centred, penalties, prior, noise, label_weights=weights)


def _infer_ridge(
    design: Floats, roles: Roles, opinion: Opinion, has_intercept: bool
) -> tuple[float, float]:
    """Return the ridge penalty that predicts most like the model, and the likeliest prior."""
    weights, labels = opinion.panel.label_weights, opinion.panel.labels
    labels = labels - has_intercept * np.average(labels, axis=0, weights=weights)
    spread = np.where(labels.any(axis=0), abs(labels).max(axis=0), 1)
    roots = np.sqrt(weights)[:, None]
    labels, predictions = roots * labels / spread, opinion.predictions / spread
    left, values, right = np.linalg.svd(roots * design[roles.labelled], full_matrices=False)
    kept = values > 1e-7 * values[0]
    if not kept.any():
        return 1.0, 1.0
    values, along, rows = values[kept, None], left[:, kept].T @ labels, design @ right[kept].T
    grid = np.geomspace(1e-3 * values[-1, 0] ** 2, 10 * values[0, 0] ** 2, 32)

    def unlikeness(penalty: float) -> float:
        gaps = rows @ (values * along / (values**2 + penalty)) - predictions
        return float((roles.mass @ (gaps - roles.mass @ gaps) ** 2).sum())

    def deviance(ratio: float) -> float:
        outside = max((labels**2).sum() - (along**2).sum(), 0)
        squares = outside + (along**2 * ratio / (values**2 + ratio)).sum() + 1e-300
        n_free = len(labels) - has_intercept
        return float(n_free * np.log(squares) + np.log1p(values**2 / ratio).sum())

    return min(grid, key=unlikeness), 1 / min(grid, key=deviance)
