"""A saturation curve that SciPy fits, and the plugin that gives EMCM its super features."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.optimize import curve_fit
from sklearn.base import BaseEstimator, RegressorMixin

from emcm_plugin import hookimpl


def saturation(dose: np.ndarray, top: float, half: float) -> np.ndarray:
    """Return Michaelis and Menten's curve, which is at half of `top` where the dose is `half`."""
    return top * dose / (half + dose)


class SaturationCurve(RegressorMixin, BaseEstimator):
    """A response that levels off as the dose, which is the only column, rises."""

    def fit(self, X: np.ndarray, y: np.ndarray) -> "SaturationCurve":
        """Find the two parameters by least squares."""
        dose = np.asarray(X)[:, 0]
        start = [np.max(y), np.median(dose)]
        self.parameters_, _ = curve_fit(saturation, dose, y, start, bounds=(0, np.inf))
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        """Return the response at each dose."""
        return saturation(np.asarray(X)[:, 0], *self.parameters_)


def gradient(top: float, half: float, X: np.ndarray) -> np.ndarray:
    """Return the curve's derivatives with respect to `top` and `half`, for each row."""
    dose = np.asarray(X)[:, 0]
    return np.column_stack([dose / (half + dose), -top * dose / (half + dose) ** 2])


@hookimpl
def emcm_feature_extractor(estimator: object) -> Callable[..., np.ndarray] | None:
    """Serve a SaturationCurve, and leave every other model to the other plugins."""
    if not isinstance(estimator, SaturationCurve):
        return None
    # A partial can be pickled for worker processes, which a lambda cannot.
    return partial(gradient, *estimator.parameters_)
