"""One copy of a model for each target."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.dummy import DummyRegressor
from sklearn.multioutput import MultiOutputRegressor
from sklearn.utils import get_tags

from emcm_plugin._typing import Estimator, Floats, Table
from emcm_plugin.models.fit_params import resample_fit_params
from emcm_plugin.models.libraries import with_safe_dtypes
from emcm_plugin.models.model import Model
from emcm_plugin.tables.containers import take_rows


class EachTarget(MultiOutputRegressor):  # type: ignore[misc]
    """Fit the unfitted copy `shells[i]` to the rows where target i is measured.

    Attributes
    ----------
    estimators_ : list
        Each target's model.
    whole_ : MultiOutputRegressor
        If the shells are the user's own MultiOutputRegressor, one that holds all those models.
    """

    __module__ = "emcm_plugin"

    def __init__(self, estimator: Estimator, *, shells: Sequence[Estimator] = ()) -> None:
        super().__init__(estimator)
        self.shells = shells

    def fit(self, X: Table, y: Any, **fit_params: Any) -> "EachTarget":
        """Fit one model for each column of `y`."""
        self.estimators_ = [
            _fit_target(shell, X, labels, fit_params)
            for shell, labels in zip(self.shells, np.asarray(y).T, strict=True)
        ]
        if isinstance(self.shells[0], MultiOutputRegressor):
            self.whole_ = self._joined()
            fitted = {name: value for name, value in vars(self.whole_).items() if name[-1] == "_"}
            self.__dict__.update(fitted)
        return self

    def _joined(self) -> Estimator:
        """Return one of the user's wrappers, holding the models of all the targets."""
        wrappers = [model for model in self.estimators_ if hasattr(model, "estimators_")]
        whole = wrappers[0] if wrappers else copy.copy(self.shells[0])
        # A target with too few labels has a bare constant, in no wrapper.
        whole.estimators_ = [
            getattr(model, "estimators_", [model])[0] for model in self.estimators_
        ]
        return whole

    def predict(self, X: Table) -> Any:
        """Return (rows, targets) predictions, through the user's wrapper if there is one."""
        if hasattr(self, "whole_"):
            return self.whole_.predict(X)
        return np.hstack([Model(model).predict(X) for model in self.estimators_])


def _fit_target(
    shell: Estimator, X: Table, labels: Floats, fit_params: dict[str, Any]
) -> Estimator:
    """Fit an unfitted copy to the rows in which one target is measured."""
    rows = np.flatnonzero(~np.isnan(labels))
    if len(rows) < 2:  # the other targets need not wait for this one
        return DummyRegressor().fit(np.zeros((1, 1)), [np.nansum(labels)])
    model = Model(copy.copy(shell) if isinstance(shell, MultiOutputRegressor) else shell)
    if not model.steps:
        X = with_safe_dtypes(model.final, X)
    y = labels[rows]
    if (
        isinstance(model.final, BaseEstimator)
        and not get_tags(model.final).target_tags.single_output
    ):
        y = y[:, None]
    model.estimator.fit(take_rows(X, rows), y, **resample_fit_params(fit_params, rows, len(labels)))
    return model.estimator
