"""Super features of bagging, AdaBoost, voting and stacking: each member's weighted output.

This is Equation 15, with any model in the place of a tree. Each member's intercept is left out, so
that adding a constant to every label changes no pick.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from sklearn.ensemble import AdaBoostRegressor, BaggingRegressor, StackingRegressor, VotingRegressor
from sklearn.utils.validation import validate_data

from emcm_plugin._typing import Estimator, Floats, Table
from emcm_plugin.extractors import catboost, lightgbm, sklearn_trees, xgboost
from emcm_plugin.extractors.hooks import hookimpl
from emcm_plugin.models.loss import has_log_link
from emcm_plugin.models.model import Model
from emcm_plugin.tables.containers import to_dense, to_floats


@hookimpl
def emcm_feature_extractor(estimator: Estimator) -> "MemberFeatures | None":
    """Serve scikit-learn's ensembles of any members."""
    if isinstance(estimator, BaggingRegressor):
        return ResampledFeatures(estimator, _shares(estimator, None))
    if isinstance(estimator, AdaBoostRegressor):
        return ResampledFeatures(estimator, _shares(estimator, estimator.estimator_weights_))
    if isinstance(estimator, VotingRegressor):
        return MemberFeatures(estimator, _shares(estimator, estimator._weights_not_none))
    if isinstance(estimator, StackingRegressor):
        return StackedFeatures(estimator)
    return None


def _shares(ensemble: Estimator, weights: Sequence[float] | None) -> Floats:
    """Return the members' weights, scaled to sum to 1. Without any, they are equal."""
    n_members = len(ensemble.estimators_)
    if weights is None or not np.any(weights):
        return np.full(n_members, 1 / n_members)
    used = np.asarray(weights, dtype=float)[:n_members]  # AdaBoost may stop early
    return np.asarray(used / used.sum())


class MemberFeatures:
    """An ensemble whose members see the rows as they are. Each has a feature for each target."""

    def __init__(self, ensemble: Estimator, weights: Floats) -> None:
        self.ensemble = ensemble
        self.members = [_Member(each) for each in ensemble.estimators_]
        self.weights = weights

    def __call__(self, X: Table) -> Floats:
        """Return the members' weighted outputs, side by side."""
        parts = zip(self.weights, self.members, self._inputs(X), strict=True)
        return np.hstack([weight * member.output(rows) for weight, member, rows in parts])

    def total(self, X: Table) -> Floats:
        """Return the sum of the members' weighted outputs, by row and target."""
        by_member = MemberFeatures.__call__(self, X).reshape(X.shape[0], len(self.members), -1)
        return np.asarray(by_member.sum(axis=1))

    def _inputs(self, X: Table) -> Iterator[Table]:
        """Yield what each member sees."""
        return (X for _ in self.members)


class ResampledFeatures(MemberFeatures):
    """Bagging and AdaBoost, whose members see arrays. A bagged one may see only some columns."""

    def _inputs(self, X: Table) -> Iterator[Table]:
        rows = validate_data(
            self.ensemble,
            X,
            reset=False,
            dtype=None,
            accept_sparse="csr",
            allow_nd=True,
            ensure_all_finite=False,
        )
        if isinstance(self.ensemble, BaggingRegressor):
            return (rows[:, columns] for columns in self.ensemble.estimators_features_)
        return super()._inputs(rows)


class StackedFeatures(MemberFeatures):
    """A stack. Its weights are a linear final estimator's coefficients, and otherwise equal."""

    def __init__(self, stack: Estimator) -> None:
        n_members = len(stack.estimators_)
        coefficients = np.ravel(getattr(stack.final_estimator_, "coef_", _shares(stack, None)))
        super().__init__(stack, coefficients[:n_members])
        self.column_weights = coefficients[n_members:]  # with passthrough

    def __call__(self, X: Table) -> Floats:
        """Return the members' weighted outputs, and then any weighted columns."""
        outputs = super().__call__(X)
        if not len(self.column_weights):
            return outputs
        return np.hstack([outputs, to_dense(to_floats(X)) * self.column_weights])


class _Member:
    """One member of an ensemble, which may be a pipeline or an ensemble itself."""

    def __init__(self, estimator: Estimator) -> None:
        self.model = Model(estimator)
        final = self.model.final
        plugins = (sklearn_trees, lightgbm, xgboost, catboost)
        offers = (plugin.emcm_feature_extractor(final) for plugin in plugins)
        self.trees = next(filter(None, offers), None)
        self.ensemble = emcm_feature_extractor(final)

    def output(self, X: Table) -> Floats:
        """Return the (rows, targets) predictions, less the intercept."""
        features = self.model.features(X)
        predictions = self.model.predict(X, features)
        intercepts = np.broadcast_to(self._intercept(features), predictions.shape)
        if has_log_link(self.model.final):
            intercepts = np.exp(intercepts)
        return np.asarray(predictions - self.model.in_label_units(intercepts))

    def _intercept(self, features: Table) -> Floats | float:
        final = self.model.final
        if self.trees is not None:
            return self.trees.intercept(features)
        if self.ensemble is not None:
            totals = self.ensemble.total(features)
            return np.asarray(final.predict(features).reshape(totals.shape) - totals)
        if hasattr(final, "intercepts_"):  # a network
            return np.asarray(final.intercepts_[-1])
        if hasattr(final, "_y"):  # neighbours, which average the labels
            return np.asarray(final._y.mean(axis=0))
        # Those of a linear model or an SVR, of a Gaussian process, and of a constant.
        names = ("intercept_", "_y_train_mean", "constant_")
        return next((getattr(final, name) for name in names if hasattr(final, name)), 0.0)
