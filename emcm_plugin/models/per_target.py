"""A MultiOutputRegressor whose targets keep different settings."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.multioutput import MultiOutputRegressor

from emcm_plugin.aliases import Estimator, Table


class EachTarget(MultiOutputRegressor):  # type: ignore[misc]
    """Fit target i with `shells[i]`, an unfitted copy of the user's wrapper.

    Attributes
    ----------
    whole_ : MultiOutputRegressor
        One wrapper of the user's class that holds every target's model.
    """

    def __init__(self, estimator: Estimator, *, shells: Sequence[Estimator] = ()) -> None:
        super().__init__(estimator)
        self.shells = shells

    def fit(self, X: Table, y: Any, **fit_params: Any) -> "EachTarget":
        """Fit one model for each column of `y`."""
        fitted = [
            copy.copy(shell).fit(X, column[:, None], **fit_params)
            for shell, column in zip(self.shells, np.asarray(y).T, strict=True)
        ]
        self.whole_ = fitted[0]
        self.whole_.estimators_ = [shell.estimators_[0] for shell in fitted]
        self.__dict__.update(
            {name: v for name, v in vars(self.whole_).items() if name.endswith("_")}
        )
        return self

    def predict(self, X: Table) -> Any:
        """Predict as the user's wrapper does."""
        return self.whole_.predict(X)
