"""The kernel in which a model learns: its own, or a plugin's."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import pairwise_kernels
from sklearn.neural_network import MLPRegressor
from sklearn.utils.extmath import row_norms

from emcm_plugin._typing import Estimator, Floats, Matrix, Table
from emcm_plugin.extractors.registry import find_kernel_plugin
from emcm_plugin.tables.containers import is_numeric, take_rows, to_floats
from emcm_plugin.tables.distances import dot_products

KERNEL_MODELS = GaussianProcessRegressor, KernelRidge, MLPRegressor
_LINEAR_NOISE = 0.1  # against a variance of 2


@dataclass(frozen=True)
class ModelKernel:
    """A covariance between rows, as a model has it.

    Attributes
    ----------
    source : str
        Where it comes from, for the log.
    between : callable
        Takes two sets of embedded rows, and returns a value for each pair.
    embed : callable
        Does the work for each row once. It takes what the final estimator sees.
    noise : float, array or None
        A label's variance in the kernel's unit, or each labelled row's, if the model says.
    """

    source: str
    between: Callable[[Any, Any], Floats]
    embed: Callable[[Table], Table] = field(default_factory=lambda: _unchanged)
    noise: float | Floats | None = None


def plugin_kernel(estimator: Estimator) -> ModelKernel | None:
    """Return the kernel that a plugin offers for a fitted final estimator."""
    found = find_kernel_plugin(estimator)
    if found is None:
        return None
    noise = getattr(found.function, "noise", None)
    if noise is not None and not 0 <= noise < np.inf:
        raise ValueError(f"The kernel of plugin {found.plugin} has noise {noise}. Give a variance.")
    return ModelKernel(
        f"from plugin {found.plugin}", partial(_checked, found.plugin, found.function), noise=noise
    )


def _checked(plugin: str, kernel: Callable[..., Any], A: Table, B: Table) -> Floats:
    try:
        values = kernel(A, B)
        values = to_floats(values.toarray() if sparse.issparse(values) else values)
    except Exception as error:
        raise ValueError(f"The kernel of plugin {plugin} failed: {error}") from error
    if values.shape != (A.shape[0], B.shape[0]) or not np.isfinite(values).all():
        raise ValueError(
            f"The kernel of plugin {plugin} returned shape {values.shape}, or NaN or infinity. It "
            f"must return finite values of shape {(A.shape[0], B.shape[0])}."
        )
    return values


def built_in_kernel(estimator: Estimator) -> ModelKernel | None:
    """Return the kernel of one of scikit-learn's fitted kernel models."""
    name = type(estimator).__name__
    if isinstance(estimator, GaussianProcessRegressor) and hasattr(estimator, "kernel_"):
        kernel = estimator.kernel_
        row = take_rows(np.asarray(estimator.X_train_), slice(1))
        # A WhiteKernel shows only on the diagonal, and only when there is no second argument.
        white = float(kernel(row)[0, 0] - kernel(row, row)[0, 0])
        return ModelKernel(name, kernel, _as_array, white + np.asarray(estimator.alpha, float))
    # An SVR and a network have kernels too, but learn as fast from the default one's picks.
    if not isinstance(estimator, KernelRidge) or estimator.kernel == "precomputed":
        return None
    settings = {"gamma": estimator.gamma, "degree": estimator.degree, "coef0": estimator.coef0}
    settings = (estimator.kernel_params or {}) if callable(estimator.kernel) else settings
    named = partial(pairwise_kernels, metric=estimator.kernel, filter_params=True, **settings)
    return ModelKernel(name, named, _as_array, float(np.mean(estimator.alpha)))


def linear_kernel(design: Callable[[Table], Matrix], reference: Table) -> ModelKernel:
    """Return a linear model's kernel, as cosines, so that no row is preferred for its length."""
    cells = design(reference)
    centre = np.asarray(cells.mean(axis=0)).ravel()
    typical = float(_centred(cells, centre)[1].mean()) / len(centre) or 1.0
    return ModelKernel("linear", partial(_cosines, centre, typical), design, _LINEAR_NOISE)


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


def _unchanged(rows: Table) -> Table:
    return rows


def _as_array(rows: Table) -> Matrix:
    return to_floats(rows) if is_numeric(rows) else np.asarray(rows)
