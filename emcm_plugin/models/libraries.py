"""Recognise estimators, subclasses included, without importing optional libraries."""

from emcm_plugin._typing import Estimator
from emcm_plugin._validation import is_instance
from emcm_plugin.models.catboost import CatBoostQuirks
from emcm_plugin.models.lightgbm import LightGBMQuirks
from emcm_plugin.models.quirks import Quirks
from emcm_plugin.models.xgboost import XGBoostQuirks


def is_xgboost(estimator: Estimator) -> bool:
    """Tell whether this is one of XGBoost's scikit-learn estimators."""
    return is_instance(estimator, "xgboost", "XGBModel")


def is_lightgbm(estimator: Estimator) -> bool:
    """Tell whether this is one of LightGBM's scikit-learn estimators."""
    return is_instance(estimator, "lightgbm", "LGBMModel")


def is_catboost(estimator: Estimator) -> bool:
    """Tell whether this is a CatBoost model."""
    return is_instance(estimator, "catboost", "CatBoost")


def is_booster(estimator: Estimator) -> bool:
    """Tell whether this comes from one of the three boosting libraries."""
    return is_xgboost(estimator) or is_lightgbm(estimator) or is_catboost(estimator)


def quirks_of(estimator: Estimator) -> Quirks:
    """Return what this estimator's library needs."""
    if is_xgboost(estimator):
        return XGBoostQuirks()
    if is_lightgbm(estimator):
        return LightGBMQuirks()
    return CatBoostQuirks() if is_catboost(estimator) else Quirks()


def has_stock_predict(estimator: Estimator, *packages: str) -> bool:
    """Tell whether `predict` is still the one that one of `packages` defines."""
    if "predict" in getattr(estimator, "__dict__", ()):
        return False
    for cls in type(estimator).__mro__:
        if "predict" in cls.__dict__:
            return any(cls.__module__.startswith(f"{package}.") for package in packages)
    return False


def is_plain_linear(estimator: Estimator) -> bool:
    """Tell whether this is one of scikit-learn's linear models, predicting as they do."""
    return has_stock_predict(estimator, "sklearn.linear_model")
