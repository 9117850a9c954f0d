"""The hooks that plugins implement."""

from collections.abc import Callable
from typing import Any

import pluggy

from emcm_plugin._typing import Estimator, Extractor, Table

PROJECT = "emcm_plugin"

hookspec = pluggy.HookspecMarker(PROJECT)
hookimpl = pluggy.HookimplMarker(PROJECT)


@hookspec(firstresult=True)
def emcm_feature_extractor(estimator: Estimator) -> Extractor | None:
    """Offer super features for a model.

    Parameters
    ----------
    estimator : regressor
        The fitted final estimator, taken out of any pipeline or wrapper.

    Returns
    -------
    callable or None
        A picklable callable from what that estimator sees to an array of shape
        (n_rows, n_features), or None for a model that is not yours.
    """


@hookspec(firstresult=True)
def emcm_kernel(estimator: Estimator) -> Callable[[Table, Table], Any] | None:
    """Offer the kernel in which a model learns, for `emcm_batch_sampling`.

    Parameters
    ----------
    estimator : regressor
        The fitted final estimator, taken out of any pipeline or wrapper.

    Returns
    -------
    callable or None
        A callable from two tables of what that estimator sees to a positive semi-definite array
        of shape (n_rows_a, n_rows_b), or None for a model that is not yours. If it has a `noise`
        attribute, that is a label's variance in the kernel's unit.
    """
