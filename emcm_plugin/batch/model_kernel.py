"""How the user's model learns: in a kernel, in a linear design, or as our own surrogate."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.multioutput import MultiOutputRegressor
from sklearn.utils import gen_batches
from sklearn.utils.extmath import row_norms

from emcm_plugin._typing import Estimator, Floats, Matrix, Table
from emcm_plugin.extractors.linear import LinearFeatures
from emcm_plugin.extractors.registry import find_kernel_plugin, has_other_plugins
from emcm_plugin.extractors.super_features import SuperFeatures, find_super_features
from emcm_plugin.models.model import Model
from emcm_plugin.strategies.query import Query
from emcm_plugin.surrogate.encoder import Encoder
from emcm_plugin.surrogate.gaussian_process import GaussianProcess
from emcm_plugin.surrogate.kernels import Kernel
from emcm_plugin.surrogate.observations import Observations
from emcm_plugin.surrogate.regressor import SurrogateRegressor
from emcm_plugin.surrogate.rows import Rows
from emcm_plugin.tables.containers import is_numeric, take_rows, to_floats
from emcm_plugin.tables.distances import dot_products
from emcm_plugin.tables.encoder import stored_cells
from emcm_plugin.tables.labels import Curve
from emcm_plugin.tables.ranking import sample_of
from emcm_plugin.tables.schema import Schema

_TRIED_ROWS = 32  # one curvature among them is enough
_ROWS_AT_ONCE = 128  # bounds a plugin's temporary arrays
_DEFAULT_NOISE = 1e-4  # of the prior variance, for a kernel that states none
_LINEAR_NOISE = 0.1  # against a variance of 2
_LEAST_EXPLAINED = 0.02  # of the prior variance: less, and a length scale has collapsed

logger = logging.getLogger(__name__)


class Structure(NamedTuple):
    """What a fitted model says of how it learns. Most say nothing.

    Attributes
    ----------
    kernels : tuple
        The model's own: one for all outputs, or one for each.
    design : SuperFeatures or None
        A linear model's super features.
    processes, ranges : tuple
        For each output, if the model is a SurrogateRegressor: its fit, and its declared range.
    """

    kernels: tuple["ModelKernel", ...] = ()
    design: SuperFeatures | None = None
    processes: tuple[GaussianProcess, ...] = ()
    ranges: tuple[tuple[float, float], ...] = ()


def find_structure(query: Query) -> Structure:
    """Ask the plugins for a kernel or super features, whose word counts before the model's."""
    model = query.models[0]
    is_split = isinstance(model.final, MultiOutputRegressor)
    estimators = model.final.estimators_ if is_split else [model.final]

    def kernels_by(find: Callable[[Estimator], ModelKernel | None]) -> tuple[ModelKernel, ...]:
        kernels = []
        for part in map(Model, estimators):
            kernel = find(part.final)
            if kernel is None:
                return ()
            if is_split:  # each target's model has steps of its own
                kernel = replace(kernel, embedding=(part.features, *kernel.embedding))
            kernels.append(kernel)
        return tuple(kernels)

    if kernels := kernels_by(_plugin_kernel):
        return Structure(kernels)
    if all(isinstance(each, SurrogateRegressor) for each in estimators):
        processes = [
            _on_features(one, each.encoder_) for each in estimators for one in each.processes_
        ]
        ranges = [declared for each in estimators for declared in each.ranges_]
        return Structure(processes=tuple(processes), ranges=tuple(ranges))
    with query.naming_rows():
        design = _linear_design(model, query)
    return Structure(design=design) if design else Structure(kernels_by(process_kernel))


def _linear_design(model: Model, query: Query) -> SuperFeatures | None:
    """Return the model's super features, if they are linear in what its final estimator sees."""
    is_split = isinstance(model.final, MultiOutputRegressor)
    # Of the built-in extractors only the linear one counts, and the others are slow to ask.
    if not (is_split or hasattr(model.final, "coef_") or has_other_plugins()):
        return None
    phi = find_super_features(model, query.probe, query.typical_rows)
    if phi is None:
        return None
    if phi.is_built_in and not (is_split or isinstance(phi.extractor, LinearFeatures)):
        return None
    rows = query.probe
    if query.X is not None and query.X.shape[0] > rows.shape[0]:
        rows = take_rows(query.X, np.linspace(0, query.X.shape[0] - 1, _TRIED_ROWS, dtype=int))
    return phi if _is_affine(phi, model.features(rows)) else None


def _is_affine(phi: SuperFeatures, features: Table) -> bool:
    """Tell whether, halfway between two rows, the super features are halfway too."""
    if len(features.shape) != 2 or features.shape[0] < 2 or not is_numeric(features):
        return False
    ends = to_floats(features).copy()
    np.nan_to_num(stored_cells(ends)[0], copy=False, posinf=0, neginf=0)
    form = Schema(take_rows(features, slice(1)))
    try:
        at_ends, halfway = (phi(form.conform(x)) for x in (ends, (ends[1:] + ends[:-1]) / 2))
    except ValueError:  # such as an extractor that takes only whole numbers
        return False
    curvature = abs(halfway - (at_ends[1:] + at_ends[:-1]) / 2).max()
    return bool(curvature <= 1e-5 * abs(at_ends[1:] - at_ends[:-1]).max())


@dataclass(frozen=True)
class ModelKernel:
    """A plugin's kernel, a Gaussian process's or a linear model's.

    Attributes
    ----------
    function : callable
        Takes two sets of embedded rows, and returns a value for each pair.
    embedding : tuple of callables
        What is done in turn to the rows that the model's final estimator sees.
    stated_noise : float, array or None
        A label's variance in the kernel's unit, or each labelled row's, if the model says.
    noise : float
        A typical label's, which `fit` works out.
    """

    name: str
    function: Callable[[Any, Any], Floats]
    embedding: tuple[Callable[[Table], Table], ...] = ()
    stated_noise: float | Floats | None = None
    noise: float = 0.0

    def embed(self, rows: Rows) -> Any:
        """Embed what the final estimator sees."""
        features = rows.features
        for step in self.embedding:
            features = step(features)
        return features

    def between(self, A: Any, B: Any) -> Floats:
        """Return the covariance of each row of `A` with each of `B`."""
        values = np.empty((A.shape[0], B.shape[0]))
        for block in gen_batches(len(values), _ROWS_AT_ONCE):
            values[block] = self.function(take_rows(A, block), B)
        return values

    def diagonal(self, A: Any, n_rows: int) -> Floats:
        """Return each row's variance."""
        blocks = (take_rows(A, block) for block in gen_batches(n_rows, _ROWS_AT_ONCE))
        return np.concatenate([self.function(rows, rows).diagonal() for rows in blocks])

    def fit(
        self, observed: Observations, curve: Curve | None, others: Rows
    ) -> GaussianProcess | None:
        """Return the surrogate, unless the kernel is invalid or links the labels to no `others`."""
        others = others[sample_of(len(others), _ROWS_AT_ONCE)]
        noises: Any = self.stated_noise
        if noises is None:
            noises = _DEFAULT_NOISE * np.median(self.diagonal(self.embed(others), len(others)))
        noises = np.maximum(noises, 1e-100)
        noise = float(np.median(noises))
        if np.size(noises) == len(observed):
            observed = replace(observed, weights=observed.weights * noise / noises)
        try:
            process = GaussianProcess.fit(observed, curve, [replace(self, noise=noise)])
        except np.linalg.LinAlgError:
            logger.info("The model's kernel is not used: it is not positive definite.")
            return None
        latent = process.latent
        joint = latent.at(others)
        if (joint.prior - joint.variance).sum() <= _LEAST_EXPLAINED * joint.prior.sum():
            logger.info("The model's kernel is not used: it links no row to another.")
            return None
        squares = latent.residuals**2 / latent.variances[:, None]
        is_exact = observed.sides[latent.basis] == 0
        scale = float(squares[is_exact | ~is_exact.any()].mean())
        return replace(process, kernel_scale=scale or 1.0)


def _plugin_kernel(estimator: Estimator) -> ModelKernel | None:
    """Return the kernel that `emcm_kernel` offers for a final estimator."""
    offer = find_kernel_plugin(estimator)
    if offer is None:
        return None
    noise = getattr(offer.function, "noise", None)
    if noise is not None and not 0 <= noise < np.inf:
        raise ValueError(f"The kernel of plugin {offer.plugin} has noise {noise}. Give a variance.")
    function = partial(_checked, offer.plugin, offer.function)
    return ModelKernel(
        f"the model's own (from plugin {offer.plugin})", function, stated_noise=noise
    )


def process_kernel(estimator: Estimator) -> ModelKernel | None:
    """Return the fitted kernel of a GaussianProcessRegressor."""
    if not isinstance(estimator, GaussianProcessRegressor):
        return None
    kernel = estimator.kernel_
    row = np.asarray(estimator.X_train_)[:1]
    # A WhiteKernel shows only on the diagonal, and only when there is no second argument.
    noise = (kernel(row) - kernel(row, row)).item() + np.asarray(estimator.alpha, dtype=float)
    return ModelKernel("the model's own (GaussianProcessRegressor)", kernel, (_as_array,), noise)


def linear_kernel(design: Callable[[Table], Matrix], reference: Table) -> ModelKernel:
    """Return a linear model's kernel, as cosines, so that no row is picked for its length."""
    cells = design(reference)
    centre = np.asarray(cells.mean(axis=0)).ravel()
    typical = float(_centred(cells, centre)[1].mean()) / len(centre) or 1.0
    function = partial(_cosines, centre, typical)
    return ModelKernel("the model's own (linear)", function, (design,), _LINEAR_NOISE)


def _checked(plugin: str, kernel: Callable[..., Any], A: Table, B: Table) -> Floats:
    try:
        values = kernel(A, B)
        values = to_floats(values.toarray() if sparse.issparse(values) else values)
    except Exception as error:  # another author's kernel may raise anything
        raise ValueError(f"The kernel of plugin {plugin} failed: {error}") from error
    if values.shape != (A.shape[0], B.shape[0]) or not np.isfinite(values).all():
        raise ValueError(
            f"The kernel of plugin {plugin} returned shape {values.shape}, or NaN or infinity. It "
            f"must return finite values of shape {(A.shape[0], B.shape[0])}."
        )
    return values


def _as_array(rows: Table) -> Matrix:
    return to_floats(rows) if is_numeric(rows) else np.asarray(rows)


def _cosines(centre: Floats, typical: float, A: Matrix, B: Matrix) -> Floats:
    """Compare rows as seen from the centre, with an intercept that is a typical column."""
    if not sparse.issparse(A):
        A = A - centre
        B = B - centre
        centre = 0 * centre
    a, a_squares = _centred(A, centre)
    b, b_squares = _centred(B, centre)
    products = dot_products(A, B) - a[:, None] - b + typical
    return np.asarray(1 + products / np.sqrt(np.outer(a_squares + typical, b_squares + typical)))


def _centred(cells: Matrix, centre: Floats) -> tuple[Floats, Floats]:
    """Return what centring takes off the rows' products, and their centred squared lengths."""
    if not sparse.issparse(cells):
        return cells @ centre - centre @ centre / 2, row_norms(cells - centre, squared=True)
    along = cells @ centre - centre @ centre / 2
    return along, np.maximum(row_norms(cells, squared=True) - 2 * along, 0)


def _on_features(process: GaussianProcess, encoder: Encoder) -> GaussianProcess:
    """Return a regressor's process, which reads a query's rows as that regressor would."""
    latent, *members = (
        each.in_kernel(_RegressorKernel(each.kernel, encoder))
        for each in (process.latent, *process.members)
    )
    return replace(process, latent=latent, members=tuple(members))


class _RegressorKernel:
    """A regressor's kernel, which embeds what the regressor sees by the regressor's own encoder."""

    def __init__(self, kernel: Kernel, encoder: Encoder) -> None:
        self.kernel = kernel
        self.encoder = encoder
        self.name = f"the model's own (SurrogateRegressor: {kernel.name})"
        self.noise = kernel.noise
        self.between = kernel.between
        self.diagonal = kernel.diagonal

    def embed(self, rows: Rows) -> Any:
        return self.kernel.embed(self.encoder.transform(rows.features, with_unseen=False))
