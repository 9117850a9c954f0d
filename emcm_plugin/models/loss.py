"""Recognise the losses of the Tweedie family, under which an error counts by the label's size."""

import re

from sklearn.linear_model import GammaRegressor, PoissonRegressor, TweedieRegressor

from emcm_plugin._typing import Estimator
from emcm_plugin.models.libraries import is_booster

_SETTINGS = ("objective", "application", "loss_function", "loss", "criterion")
_DEFAULT_TWEEDIE_POWER = 1.5  # in both LightGBM and XGBoost


def variance_power(estimator: Estimator) -> float:
    """Return `p` for a loss that takes a label's variance to be its mean to that power.

    It is 1 for a Poisson loss, 2 for a gamma loss, and 0 for squared error and all others.
    """
    if isinstance(estimator, TweedieRegressor):
        return float(estimator.power)
    if isinstance(estimator, PoissonRegressor):
        return 1.0
    if isinstance(estimator, GammaRegressor):
        return 2.0
    settings = (
        estimator.get_params() if is_booster(estimator) else getattr(estimator, "__dict__", {})
    )
    names = (settings.get(key) for key in _SETTINGS)
    loss = next((name.lower() for name in names if isinstance(name, str)), "")
    if "poisson" in loss:
        return 1.0
    if "gamma" in loss:
        return 2.0
    if "tweedie" not in loss:
        return 0.0
    in_name = re.search(r"variance_power=([\d.]+)", loss)  # as CatBoost writes it
    if in_name:
        return float(in_name[1])
    return float(settings.get("tweedie_variance_power") or _DEFAULT_TWEEDIE_POWER)
