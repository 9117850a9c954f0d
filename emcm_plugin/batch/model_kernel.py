"""The kernel in which a model learns, where the model or a plugin says what that is."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.utils import gen_batches
from sklearn.utils.extmath import row_norms

from emcm_plugin._typing import Estimator, Floats, Matrix, Table
from emcm_plugin.extractors.registry import find_kernel_plugin
from emcm_plugin.models.model import Model
from emcm_plugin.surrogate.gaussian_process import GaussianProcess
from emcm_plugin.surrogate.kernels import Kernel
from emcm_plugin.surrogate.observations import Observations
from emcm_plugin.surrogate.regressor import SurrogateRegressor
from emcm_plugin.surrogate.rows import Rows
from emcm_plugin.surrogate.transforms import Curve
from emcm_plugin.tables.containers import is_numeric, take_rows, to_floats
from emcm_plugin.tables.distances import dot_products
from emcm_plugin.tables.ranking import sample_of

_ROWS_AT_ONCE = 128  # bounds a plugin's temporary arrays
_DEFAULT_NOISE = 1e-4  # of the prior variance, for a kernel that states none
_LINEAR_NOISE = 0.1  # against a variance of 2
_LEAST_EXPLAINED = 0.02  # of the prior variance: less, and a length scale has collapsed

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ModelKernel:
    """A plugin's kernel, a Gaussian process's, or the inner product of some super features.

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

    @classmethod
    def from_hook(cls, estimator: Estimator) -> "ModelKernel | None":
        """Return the kernel that `emcm_kernel` offers for a final estimator."""
        offer = find_kernel_plugin(estimator)
        if offer is None:
            return None
        noise = getattr(offer.function, "noise", None)
        if noise is not None and not 0 <= noise < np.inf:
            raise ValueError(
                f"The kernel of plugin {offer.plugin} has noise {noise}. Give a variance."
            )
        function = partial(_checked, offer.plugin, offer.function)
        return cls(f"the model's own (from plugin {offer.plugin})", function, stated_noise=noise)

    @classmethod
    def from_process(cls, estimator: Estimator) -> "ModelKernel | None":
        """Return the fitted kernel of a GaussianProcessRegressor."""
        if not isinstance(estimator, GaussianProcessRegressor):
            return None
        kernel = estimator.kernel_
        row = np.asarray(estimator.X_train_)[:1]
        # A WhiteKernel shows only on the diagonal, and only when there is no second argument.
        noise = (kernel(row) - kernel(row, row)).item() + np.asarray(estimator.alpha, dtype=float)
        return cls("the model's own (GaussianProcessRegressor)", kernel, (_as_array,), noise)

    def after(self, model: Model) -> "ModelKernel":
        """Return the kernel of one target's model, which has steps of its own before it."""
        return replace(self, embedding=(model.features, *self.embedding))

    @classmethod
    def from_design(cls, design: Callable[[Table], Matrix], reference: Table) -> "ModelKernel":
        """Return a linear model's kernel, as cosines, so that no row is picked for its length."""
        cells = design(reference)
        centre = np.asarray(cells.mean(axis=0)).ravel()
        typical = float(_centred(cells, centre)[1].mean()) / len(centre) or 1.0
        function = partial(_cosines, centre, typical)
        return cls("the model's own (linear)", function, (design,), _LINEAR_NOISE)

    def embed(self, rows: Rows) -> Any:
        """Embed what the final estimator sees."""
        features = rows.features
        for step in self.embedding:
            features = step(features)
        return features

    def between(self, A: Any, B: Any) -> Floats:
        """Return the covariance of each row of `A` with each of `B`."""
        values = np.empty((A.shape[0], B.shape[0]))
        for start in range(0, len(values), _ROWS_AT_ONCE):
            block = slice(start, start + _ROWS_AT_ONCE)
            values[block] = self.function(take_rows(A, block), B)
        return values

    def diagonal(self, A: Any, n_rows: int) -> Floats:
        """Return each row's variance."""
        blocks = (take_rows(A, block) for block in gen_batches(n_rows, _ROWS_AT_ONCE))
        return np.concatenate([self.function(rows, rows).diagonal() for rows in blocks])

    def fit(self, known: Observations, curve: Curve | None, others: Rows) -> GaussianProcess | None:
        """Return the surrogate, unless the kernel is invalid or links the labels to no `others`."""
        others = others[sample_of(len(others), _ROWS_AT_ONCE)]
        noises: Any = self.stated_noise
        if noises is None:
            noises = _DEFAULT_NOISE * np.median(self.diagonal(self.embed(others), len(others)))
        noises = np.maximum(noises, 1e-100)
        noise = float(np.median(noises))
        if np.size(noises) == len(known):
            known = replace(known, weights=known.weights * noise / noises)
        try:
            surrogate = GaussianProcess.fit(known, curve, [replace(self, noise=noise)])
        except np.linalg.LinAlgError:
            logger.info("The model's kernel is not used: it is not positive definite.")
            return None
        process = surrogate.latent
        joint = process.at(others)
        if (joint.prior - joint.variance).sum() <= _LEAST_EXPLAINED * joint.prior.sum():
            logger.info("The model's kernel is not used: it links no row to another.")
            return None
        squares = process.residuals**2 / process.variances[:, None]
        is_exact = known.sides[process.basis] == 0
        scale = float(squares[is_exact | ~is_exact.any()].mean())
        return replace(surrogate, kernel_scale=scale or 1.0)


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


@dataclass(frozen=True)
class UserRegressor:
    """One target of a SurrogateRegressor that is the user's model."""

    regressor: SurrogateRegressor
    target: int

    @property
    def declared(self) -> tuple[float, float]:
        """The range that the regressor was given."""
        return self.regressor.ranges_[self.target]

    def surrogate(self, known: Observations) -> GaussianProcess | None:
        """Return its own fit, for a query's rows, unless the query knows more of the labels."""
        surrogate = self.regressor.processes_[self.target]
        if not surrogate.observed.equals(known):
            return None
        process, *members = (
            each.in_kernel(_RegressorKernel(each.kernel, self.regressor))
            for each in (surrogate.latent, *surrogate.members)
        )
        return replace(surrogate, observed=known, latent=process, members=tuple(members))


class _RegressorKernel:
    """A regressor's kernel, which places a query's rows by the regressor's own encoder."""

    def __init__(self, kernel: Kernel, regressor: SurrogateRegressor) -> None:
        self.kernel = kernel
        self.regressor = regressor
        self.name = f"the model's own (SurrogateRegressor: {kernel.name})"
        self.noise = kernel.noise
        self.between = kernel.between
        self.diagonal = kernel.diagonal

    def embed(self, rows: Rows) -> Any:
        return self.kernel.embed(self.regressor.encoder_.transform(rows.features))
