"""Warn when a model or its committee cannot tell the pool's rows apart."""

from emcm_plugin._warnings import warn
from emcm_plugin.query.inputs import Query
from emcm_plugin.strategies.formulas import Extent


def warn_if_constant(
    query: Query, extent: Extent, outcome: str = "Returning rows spread over the pool instead."
) -> bool:
    """Warn and return True if the model's predictions, which span `extent`, never vary."""
    if not extent.is_constant:
        return False
    if query.X is None:
        if query.pool.n_rows == 1:
            return False
    elif not Extent.merge([extent, Extent.of(query.predict(query.X))]).is_constant:
        return False
    warn(
        f"{query.models[0].name} predicts a constant. {outcome} Label more rows, or let the "
        "model fit fewer: by default LightGBM and HistGradientBoosting need 40 to make a split."
    )
    return True


def warn_if_uninformative(
    query: Query, extent: Extent, outcome: str = "Returning rows spread over the pool instead."
) -> bool:
    """Warn and return True if the model is constant or its members all agree."""
    if warn_if_constant(query, extent, outcome):
        return True
    if extent.members_agree:
        warn(
            f"The committee's members all agree on every pool row. {outcome} Either the model "
            "fits the labels exactly, or the members were fitted to the same rows, as a "
            "CommitteeRegressor's are unless it is taught with bootstrap=True."
        )
    return extent.members_agree


def warn_all_labelled() -> None:
    """Warn that the pool holds nothing new."""
    warn(
        "Every row of the pool is already labelled, so the picks repeat labelled rows. "
        "Pass a pool that has unlabelled rows."
    )
