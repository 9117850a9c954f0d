"""One copy of a model for each target."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.dummy import DummyRegressor
from sklearn.multioutput import MultiOutputRegressor
from sklearn.utils import get_tags

from emcm_plugin._typing import Estimator, Table
from emcm_plugin.models.feeding import widened
from emcm_plugin.models.fit_params import resampled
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
        self.estimators_ = []
        for shell, labels in zip(self.shells, np.asarray(y).T, strict=True):
            model = Model(copy.copy(shell) if isinstance(shell, MultiOutputRegressor) else shell)
            rows = np.flatnonzero(~np.isnan(labels))
            if len(rows) < 2:  # the other targets need not wait for this one
                self.estimators_.append(DummyRegressor().fit(np.zeros((1, 1)), [np.nansum(labels)]))
                continue
            needs_column = isinstance(model.core, BaseEstimator) and (
                not get_tags(model.core).target_tags.single_output
            )
            model.estimator.fit(
                take_rows(X if model.steps else widened(model.core, X), rows),
                labels[rows, None] if needs_column else labels[rows],
                **resampled(fit_params, rows, len(labels)),
            )
            self.estimators_.append(model.estimator)
        if isinstance(self.shells[0], MultiOutputRegressor):
            inners = [getattr(shell, "estimators_", [shell])[0] for shell in self.estimators_]
            self.whole_ = next(
                (shell for shell in self.estimators_ if hasattr(shell, "estimators_")),
                copy.copy(self.shells[0]),
            )
            self.whole_.estimators_ = inners
            self.__dict__.update({n: v for n, v in vars(self.whole_).items() if n.endswith("_")})
        return self

    def predict(self, X: Table) -> Any:
        """Return (rows, targets) predictions, through the user's wrapper if there is one."""
        if hasattr(self, "whole_"):
            return self.whole_.predict(X)
        return np.hstack([Model(model).predict(X) for model in self.estimators_])
