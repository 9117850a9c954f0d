"""Super features of bagging, AdaBoost, voting and stacking: each member's weighted output.

This is Equation 15, with any model in the place of a tree. Each member's intercept is left out, so
that adding a constant to every label changes no pick. The intercept is the member's mean output on
typical rows. A tree stores that for its training rows, as its root's value.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import TypeAlias

import numpy as np
from sklearn.ensemble import AdaBoostRegressor, BaggingRegressor, StackingRegressor, VotingRegressor
from sklearn.utils import gen_batches
from sklearn.utils.validation import validate_data

from emcm_plugin._typing import Estimator, Floats, Table
from emcm_plugin.extractors import catboost, lightgbm, sklearn_trees, xgboost
from emcm_plugin.extractors.hooks import hookimpl
from emcm_plugin.models.loss import Loss, loss_of, members_loss
from emcm_plugin.models.model import Model
from emcm_plugin.tables.containers import to_dense, to_floats

# Returns the labelled rows, or else some of the pool's. Few models need them, so they wait.
TypicalRows: TypeAlias = Callable[..., Table]

_SLOPES_AT_ONCE = 256  # bounds memory, since a stack may pass on any number of columns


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
        return StackedFeatures(estimator, _shares(estimator, None))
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
        loss = members_loss(ensemble)
        self.members = [_Member(each, loss) for each in ensemble.estimators_]
        self.weights = weights

    def fit(self, typical: TypicalRows) -> None:
        """Find the intercepts that the members do not store."""
        if all(member.trees is not None for member in self.members):
            return
        for member, rows in zip(self.members, self._inputs(typical()), strict=True):
            member.intercept = member.output(rows).mean(axis=0)

    def __call__(self, X: Table) -> Floats:
        """Return the members' weighted outputs, side by side."""
        parts = zip(self.weights, self.members, self._inputs(X), strict=True)
        return np.hstack([weight * member.centred(rows) for weight, member, rows in parts])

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
    """A stack. Its weights are a linear final estimator's slopes, and otherwise equal."""

    column_weights: Floats = np.empty(0)  # with passthrough

    def fit(self, typical: TypicalRows) -> None:
        """Find the intercepts and the weights."""
        super().fit(typical)
        inputs = self.ensemble.transform(typical())
        slopes = None
        with suppress(TypeError, ValueError):  # it refuses made-up rows, as an encoder may
            slopes = _slopes(Model(self.ensemble.final_estimator_), to_dense(to_floats(inputs)))
        if slopes is not None:
            self.weights, self.column_weights = np.split(slopes, [len(self.members)])

    def __call__(self, X: Table) -> Floats:
        """Return the members' weighted outputs, and then any weighted columns."""
        outputs = super().__call__(X)
        if not len(self.column_weights):
            return outputs
        return np.hstack([outputs, to_dense(to_floats(X)) * self.column_weights])


def _slopes(model: Model, rows: Floats) -> Floats | None:
    """Return the slope of a model's raw output in each column, if it is linear on these rows."""
    if not np.isfinite(rows).all():
        return None
    loss = loss_of([model])
    centre = rows.mean(axis=0)
    steps = np.where(np.ptp(rows, axis=0) > 0, np.ptp(rows, axis=0), 1.0)
    at_centre = loss.raw(model.predict(centre[None]))[0, 0]
    slopes = np.empty(len(centre))
    for batch in gen_batches(len(centre), _SLOPES_AT_ONCE):
        moves = np.eye(batch.stop - batch.start, len(centre), batch.start) * steps
        slopes[batch] = (loss.raw(model.predict(centre + moves))[:, 0] - at_centre) / steps[batch]
    rises = loss.raw(model.predict(rows))[:, 0] - at_centre
    is_linear = abs(rises - (rows - centre) @ slopes).max() <= 1e-4 * abs(slopes) @ steps
    return slopes if is_linear and slopes.any() else None


class _Member:
    """One member of an ensemble, which may be a pipeline or an ensemble itself.

    Its output is its raw one if all members share a `loss`, and otherwise in the labels' unit.
    """

    def __init__(self, estimator: Estimator, loss: Loss) -> None:
        self.model = Model(estimator)
        self.loss = loss
        self.intercept: Floats | float = 0.0
        self.trees = None
        if loss_of([self.model]).is_plain:  # or the trees' intercept is on another scale
            plugins = (sklearn_trees, lightgbm, xgboost, catboost)
            offers = (plugin.emcm_feature_extractor(self.model.final) for plugin in plugins)
            self.trees = next(filter(None, offers), None)

    def output(self, X: Table) -> Floats:
        """Return the (rows, targets) outputs."""
        return self.loss.raw(self.model.predict(X))

    def centred(self, X: Table) -> Floats:
        """Return the outputs, less the intercept."""
        if self.trees is None:
            return self.output(X) - self.intercept
        features = self.model.features(X)
        return np.asarray(self.model.predict(X, features) - self.trees.intercept(features))
