"""Super features for KernelRidge, which is linear in its kernel values."""

from collections.abc import Callable
from functools import partial

import numpy as np
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import pairwise_kernels

from emcm_plugin import hookimpl


@hookimpl
def emcm_feature_extractor(estimator: object) -> Callable[..., np.ndarray] | None:
    """Return X -> the kernel between each row and each training row."""
    if not isinstance(estimator, KernelRidge) or not isinstance(estimator.kernel, str):
        return None
    # A partial can be pickled for worker processes, which a lambda cannot.
    return partial(
        pairwise_kernels,
        Y=estimator.X_fit_,
        metric=estimator.kernel,
        filter_params=True,
        gamma=estimator.gamma,
        degree=estimator.degree,
        coef0=estimator.coef0,
    )
