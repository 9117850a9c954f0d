"""The kernel in which a model learns: its own, a plugin's, or that of its gradients."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse, special
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import pairwise_kernels
from sklearn.neural_network import MLPRegressor
from sklearn.svm import SVR, NuSVR
from sklearn.utils.extmath import row_norms, safe_sparse_dot

from emcm_plugin.aliases import Estimator, Floats, Matrix, Table
from emcm_plugin.extractors.registry import find_kernel_plugin
from emcm_plugin.tables.containers import is_numeric, take_rows, to_floats

KERNEL_MODELS = (GaussianProcessRegressor, KernelRidge, SVR, NuSVR, MLPRegressor)

_MAX_OUTPUTS = 4  # a network's strongest directions of output; not tuned, it bounds memory


@dataclass(frozen=True)
class Kernel:
    """A similarity between rows.

    Attributes
    ----------
    between : callable
        Takes two sets of embedded rows, and returns a value for each pair.
    embed : callable
        Does the work for each row once. It takes what the final estimator sees.
    noise : float or None
        A label's variance in the kernel's unit, if the model says.
    is_exact : bool
        Whether the model is this kernel's posterior mean, so that its errors have a closed form.
    is_loose : bool
        Whether the model has another loss than the squared one, so that variance tells only part.
    """

    between: Callable[[Any, Any], Floats]
    embed: Callable[[Table], Table] = lambda rows: rows
    noise: float | None = None
    is_exact: bool = False
    is_loose: bool = False


def dot_products(A: Matrix, B: Matrix) -> Floats:
    """Return the inner product of each row of `A` with each row of `B`."""
    return np.asarray(safe_sparse_dot(B, A.T, dense_output=True).T)


def _tanimoto(A: Matrix, B: Matrix) -> Floats:
    shared = dot_products(A, B)
    either = row_norms(A, squared=True)[:, None] + row_norms(B, squared=True) - shared
    # The constant stands for the model's intercept, so that the labels' mean is learnt too.
    return np.asarray(1 + np.divide(shared, either, out=np.ones_like(shared), where=either > 0))


# On four chemistry tables, a noise of 0.2 did as well as 1, and better than 4.
TANIMOTO = Kernel(_tanimoto, noise=0.2)


def plugin_kernel(estimator: Estimator) -> Kernel | None:
    """Return the kernel that a plugin offers for a fitted final estimator."""
    found = find_kernel_plugin(estimator)
    if found is None:
        return None
    noise = getattr(found[1], "noise", None)
    if noise is not None and not 0 <= noise < np.inf:
        raise ValueError(f"The kernel of plugin {found[0]} has noise {noise}. Give a variance.")
    return Kernel(partial(_checked, *found), noise=noise)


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


def built_in_kernel(estimator: Estimator) -> Kernel | None:
    """Return the kernel of one of scikit-learn's fitted kernel models or networks."""
    if isinstance(estimator, GaussianProcessRegressor) and hasattr(estimator, "kernel_"):
        kernel, row = estimator.kernel_, take_rows(np.asarray(estimator.X_train_), slice(1))
        # A WhiteKernel shows only on the diagonal, and only when there is no second argument.
        white = float(kernel(row)[0, 0] - kernel(row, row)[0, 0])
        return Kernel(kernel, _as_array, white + float(np.mean(estimator.alpha)), is_exact=True)
    if isinstance(estimator, MLPRegressor):
        gradients = _Gradients(estimator)
        return Kernel(gradients.between, gradients.embed)
    if not isinstance(estimator, KernelRidge | SVR | NuSVR) or estimator.kernel == "precomputed":
        return None
    if isinstance(estimator, KernelRidge):
        noise = float(np.mean(estimator.alpha))
        return Kernel(estimator._get_kernel, _as_array, noise, is_exact=True)
    settings = {"gamma": estimator._gamma, "degree": estimator.degree, "coef0": estimator.coef0}
    named = partial(pairwise_kernels, metric=estimator.kernel, filter_params=True, **settings)
    # Were its loss squared, SVR would be kernel ridge with this penalty.
    return Kernel(
        estimator.kernel if callable(estimator.kernel) else named,
        _as_array,
        0.5 / estimator.C,
        is_loose=True,
    )


def _as_array(rows: Table) -> Matrix:
    return to_floats(rows) if is_numeric(rows) else np.asarray(rows)


class _Gradients:
    """Inner products of a network's gradients with respect to all its weights and biases.

    A layer's gradient is the outer product of its input and the signal sent back to it. So only
    those are kept for each row, and their inner products are multiplied.
    """

    def __init__(self, network: MLPRegressor) -> None:
        self.network = network

    def embed(self, rows: Table) -> "_Layers":
        activate, slope = _ACTIVATIONS[self.network.activation]
        weights, inputs = self.network.coefs_, [to_floats(rows)]
        for matrix, bias in zip(weights[:-1], self.network.intercepts_, strict=False):
            inputs.append(activate(inputs[-1] @ matrix + bias))
        outputs = np.linalg.svd(weights[-1], full_matrices=True)[2][:_MAX_OUTPUTS]
        signals = [np.broadcast_to(outputs, (rows.shape[0], *outputs.shape))]
        for matrix, hidden in zip(weights[:0:-1], inputs[:0:-1], strict=True):
            signals.insert(0, (signals[0] @ matrix.T) * slope(hidden)[:, None])
        return _Layers(inputs, [signal.reshape(rows.shape[0], -1) for signal in signals])

    def between(self, A: "_Layers", B: "_Layers") -> Floats:
        layers = zip(A.inputs, B.inputs, A.signals, B.signals, strict=True)
        return np.asarray(sum((dot_products(a, b) + 1) * (s @ t.T) for a, b, s, t in layers))


@dataclass(frozen=True)
class _Layers:
    inputs: list[Matrix]
    signals: list[Floats]

    def __getitem__(self, rows: Any) -> "_Layers":
        return _Layers([part[rows] for part in self.inputs], [part[rows] for part in self.signals])


# Each function, and its slope in terms of its value.
_ACTIVATIONS: dict[str, tuple[Callable[[Floats], Floats], Callable[[Floats], Any]]] = {
    "identity": (np.asarray, np.ones_like),
    "logistic": (special.expit, lambda value: value * (1 - value)),
    "tanh": (np.tanh, lambda value: 1 - value**2),
    "relu": (lambda value: np.maximum(value, 0), lambda value: value > 0),
}
