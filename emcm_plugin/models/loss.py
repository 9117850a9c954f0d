"""Recognise the losses of the Tweedie family, and give the gradient of a model's loss."""

import re
from collections.abc import Sequence

import numpy as np
from sklearn.linear_model import GammaRegressor, PoissonRegressor, TweedieRegressor

from emcm_plugin._typing import Estimator, Floats
from emcm_plugin._warnings import quietly
from emcm_plugin.models.libraries import is_booster
from emcm_plugin.models.model import Model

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


def has_log_link(estimator: Estimator) -> bool:
    """Tell whether a model of the Tweedie family predicts the exponential of its raw output."""
    if isinstance(estimator, TweedieRegressor) and estimator.link != "auto":
        return bool(estimator.link == "log")
    # A forest's criterion only chooses the splits.
    return variance_power(estimator) > 0 and getattr(estimator, "criterion", None) != "poisson"


class LossGradient:
    """The derivative of a model's loss with respect to its raw prediction, such as `f - y`.

    Absolute, Huber and quantile losses keep `f - y`, since their own is little more than a sign.
    """

    def __init__(self, model: Model, inside: Sequence["LossGradient"] = ()) -> None:
        self.model = model
        self.inside = inside
        # A Tweedie deviance has the derivative (f - y) / f^p in f. A log link multiplies that by f.
        self.exponent = 0.0
        if has_log_link(model.final):
            self.exponent = 1 - variance_power(model.final)
        elif isinstance(model.final, TweedieRegressor):
            self.exponent = -variance_power(model.final)

    def __call__(self, predicted: Floats, labels: Floats) -> Floats:
        """Return the derivative for each row and target, from predictions in the labels' unit."""
        if self.model.target_transformers:
            with quietly():
                predicted = self.model.in_fitted_units(predicted)
                labels = self.model.in_fitted_units(labels)
            # A guess that no label could be, such as a negative one under a logarithm, abstains.
            labels = np.where(np.isfinite(labels), labels, predicted)
        if self.inside:
            shares = (np.hsplit(values, len(self.inside)) for values in (predicted, labels))
            return np.hstack([loss(*own) for loss, *own in zip(self.inside, *shares, strict=True)])
        if self.exponent:
            return np.asarray((predicted - labels) * predicted**self.exponent)
        return predicted - labels
