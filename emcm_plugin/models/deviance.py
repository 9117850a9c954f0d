"""The losses whose gradient is not the plain gap `f - y`."""

from dataclasses import dataclass

import numpy as np

from emcm_plugin._typing import Floats


@dataclass(frozen=True)
class Deviance:
    """What one estimator minimises. The default is squared error.

    Absolute, Huber and quantile losses count as that, since their own gradient is little more
    than a sign.

    Attributes
    ----------
    power : float
        A Tweedie deviance takes a label's variance to be its mean to this power: 1 for a Poisson
        loss, and 2 for a gamma loss.
    has_log_link : bool
        Whether the prediction is the exponential of the raw output.
    is_squared_log : bool
        Whether it is the squared error of `log(1 + y)`.
    only_splits : bool
        Whether it only chooses a tree's splits, whose leaves then hold plain means.
    """

    power: float = 0.0
    has_log_link: bool = False
    is_squared_log: bool = False
    only_splits: bool = False

    @classmethod
    def from_name(cls, name: str, tweedie_power: float = 1.5) -> "Deviance":
        """Return the deviance of a loss, as the boosting libraries name it."""
        for word, power in (("poisson", 1.0), ("gamma", 2.0), ("tweedie", tweedie_power)):
            if word in name.lower():
                return cls(power, has_log_link=True)
        return cls(is_squared_log="squaredlog" in name)

    def gradient(self, predicted: Floats, labels: Floats) -> Floats:
        """Return the derivative with respect to the raw output."""
        if self.is_squared_log:
            return np.asarray((np.log1p(predicted) - np.log1p(labels)) / (1 + predicted))
        # A Tweedie deviance has the derivative (f - y) / f^p in f. A log link multiplies that by f.
        exponent = self.has_log_link - self.power
        if not exponent or self.only_splits:
            return predicted - labels
        return np.asarray((predicted - labels) * predicted**exponent)
