"""The one hook that plugins implement."""

import pluggy

from emcm_plugin.aliases import Estimator, Extractor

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
