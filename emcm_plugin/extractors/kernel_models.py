"""Super features of kernel models: the kernel between a row and each support row."""

from dataclasses import dataclass

import numpy as np
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import pairwise_kernels
from sklearn.svm import SVR, NuSVR

from emcm_plugin._typing import Estimator, Extractor, Floats, Table
from emcm_plugin.extractors.hooks import hookimpl
from emcm_plugin.tables.containers import is_numeric, to_dense, to_floats


@hookimpl
def emcm_feature_extractor(estimator: Estimator) -> Extractor | None:
    """Serve scikit-learn's kernel regressors. The linear plugin serves a linear SVR."""
    if isinstance(estimator, KernelRidge):
        return KernelRidgeFeatures(estimator)
    if isinstance(estimator, GaussianProcessRegressor):
        return ProcessFeatures(estimator)
    if isinstance(estimator, SVR | NuSVR) and estimator.kernel != "linear":
        return SupportVectorFeatures(estimator)
    return None


@dataclass(frozen=True)
class KernelRidgeFeatures:
    """The gradient of kernel ridge's prediction with respect to `dual_coef_`."""

    estimator: Estimator

    def __call__(self, X: Table) -> Floats:
        """Return the kernel with each training row."""
        return to_dense(self.estimator._get_kernel(to_floats(X), self.estimator.X_fit_))


@dataclass(frozen=True)
class ProcessFeatures:
    """The gradient of a Gaussian process's mean with respect to `alpha_`.

    With `normalize_y`, that is in standard deviations of the labels.
    """

    estimator: Estimator

    def __call__(self, X: Table) -> Floats:
        """Return the kernel with each training row."""
        rows = to_floats(X) if is_numeric(X) else np.asarray(X)  # a kernel may compare texts
        return np.asarray(self.estimator.kernel_(rows, self.estimator.X_train_))


@dataclass(frozen=True)
class SupportVectorFeatures:
    """The gradient of an SVR's prediction with respect to `intercept_` and `dual_coef_`."""

    estimator: Estimator

    def __call__(self, X: Table) -> Floats:
        """Return a 1, and then the kernel with each support vector."""
        return np.column_stack([np.ones(X.shape[0]), to_dense(self._kernel(X))])

    def _kernel(self, X: Table) -> Floats:
        svr = self.estimator
        if not len(svr.support_):  # every label lies within epsilon of the intercept
            return np.empty((X.shape[0], 0))
        if callable(svr.kernel) or svr.kernel == "precomputed":
            return to_floats(svr._compute_kernel(X))[:, svr.support_]
        settings = {"gamma": svr._gamma, "degree": svr.degree, "coef0": svr.coef0}
        return pairwise_kernels(
            to_floats(X), svr.support_vectors_, svr.kernel, filter_params=True, **settings
        )
