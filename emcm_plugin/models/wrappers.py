"""Find the fitted models inside an estimator that only hands their predictions on."""

from collections.abc import Iterator

import numpy as np
from sklearn.feature_selection import SelectorMixin
from sklearn.multioutput import MultiOutputRegressor, RegressorChain

from emcm_plugin._typing import Estimator, Table
from emcm_plugin.models.model import Model, RefusedRows, predict_mean
from emcm_plugin.tables.containers import is_frame, to_floats
from emcm_plugin.tables.stacking import side_by_side


class Wrapped:
    """What is inside a MultiOutputRegressor, a RegressorChain or a thin wrapper such as RANSAC.

    Attributes
    ----------
    models : list of Model
        One for each target, or one for them all. None at all, if the estimator is no wrapper.
    """

    def __init__(self, wrapper: Estimator) -> None:
        self.wrapper = wrapper
        self.models: list[Model] = []
        if isinstance(wrapper, MultiOutputRegressor):
            self.models = [Model(each) for each in wrapper.estimators_]
        elif isinstance(wrapper, RegressorChain):
            self.models = [Model(wrapper.estimators_[link]) for link in np.argsort(wrapper.order_)]
        elif hasattr(getattr(wrapper, "estimator_", None), "predict"):
            self.models = [Model(wrapper.estimator_)]

    def inputs(self, X: Table) -> Iterator[Table]:
        """Yield the rows that each model is asked about."""
        if isinstance(self.wrapper, RegressorChain):
            # Each link also sees the predictions of those before it.
            order = self.wrapper.order_
            predictions = self.wrapper.predict(X)
            for link in np.argsort(order):
                yield side_by_side([to_floats(X), predictions[:, order[:link]]])
            return
        if isinstance(self.wrapper, SelectorMixin):  # as RFE is
            X = self.wrapper.transform(X)
        for model in self.models:
            # A model that recorded no names was given arrays.
            is_converted = is_frame(X) and model.names is None and self._converts
            yield np.asarray(X) if is_converted else X

    @property
    def _converts(self) -> bool:
        return not isinstance(self.wrapper, MultiOutputRegressor)

    def predicts_as_wrapper(self, X: Table) -> bool:
        """Tell whether the models give the wrapper's own predictions for some rows."""
        if isinstance(self.wrapper, MultiOutputRegressor | RegressorChain):
            return True
        if not self.models:
            return False
        try:
            inside = predict_mean(self.models, next(self.inputs(X)))
        except RefusedRows:  # the wrapper does something to the rows, or the model is a template
            return False
        outside = predict_mean([Model(self.wrapper)], X)
        return inside.shape == outside.shape and bool(np.allclose(inside, outside, atol=0))
