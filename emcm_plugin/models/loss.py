"""Find the loss that a model is fitted with, through every wrapper and ensemble, and its scale."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special
from sklearn.ensemble import AdaBoostRegressor, BaggingRegressor, StackingRegressor, VotingRegressor

from emcm_plugin._typing import Estimator, Floats, Table
from emcm_plugin._warnings import quietly
from emcm_plugin.models.deviance import Deviance
from emcm_plugin.models.model import Model
from emcm_plugin.models.parts import quirks_of
from emcm_plugin.models.wrappers import Wrapped
from emcm_plugin.tables.labels import Curve

_ENSEMBLES = (AdaBoostRegressor, BaggingRegressor, StackingRegressor, VotingRegressor)

# For tabulating the scale of a model's loss.
_KNOTS = np.linspace(-2, 3, 1001)  # in ranges of the transformed labels
_DECADES = 3  # beyond the labels, for which a power is tabulated
_TOLERANCE = 0.05  # of the transformed labels' range, by which a table may miss them


@dataclass(frozen=True)
class Loss:
    """A model's target transformers, and then a deviance or the losses of the models inside.

    Labels and predictions are (rows, targets) arrays. They are *on the loss's scale* once they
    have been through every target transformer. The default is the squared error of the labels.

    Attributes
    ----------
    model : Model or None
        The model whose target transformers come first.
    inside : tuple of Loss
        One for each target, or one for them all.
    wrapped : Wrapped or None
        The wrapper, if the models inside only hand their predictions on.
    """

    model: Model | None = None
    deviance: Deviance = Deviance()
    inside: tuple["Loss", ...] = ()
    wrapped: Wrapped | None = None

    @cached_property
    def transformers(self) -> list[Estimator]:
        """Every target transformer."""
        own = [] if self.model is None else self.model.target_transformers
        return [*own, *(each for loss in self.inside for each in loss.transformers)]

    @cached_property
    def is_plain(self) -> bool:
        """Whether this is the squared error of the labels as they are."""
        is_squared_error = self.deviance == Deviance()
        return is_squared_error and not self.transformers and all(e.is_plain for e in self.inside)

    def deviance_of(self, target: int) -> Deviance:
        """Return one target's deviance."""
        if not self.inside:
            return self.deviance
        return self.inside[target % len(self.inside)].deviance_of(target)

    def on_scale(self, labels: Floats) -> Floats:
        """Return labels on the loss's scale. One that no label could be is NaN or infinite."""
        if self.model is None or not self.transformers:
            return labels
        with quietly():
            return self._by_target(Loss.on_scale, self.model.in_fitted_units(labels))

    def in_label_units(self, values: Floats) -> Floats:
        """Undo `on_scale`."""
        values = self._by_target(Loss.in_label_units, values)
        return values if self.model is None else self.model.in_label_units(values)

    def own_on_scale(self, rows: Table, outputs: Floats) -> Floats:
        """Return the model's own predictions on the loss's scale, from its final estimator's.

        To transform them back would lose what an inverse had clipped or folded, as a square does.
        """
        if self.model is None or self.wrapped is None or not self._transforms_inside:
            return self._by_target(Loss.on_scale, outputs)
        inputs = self.wrapped.inputs(self.model.features(rows))
        parts = []
        for loss, model, X in zip(self.inside, self.wrapped.models, inputs, strict=True):
            parts.append(loss.own_on_scale(X, model.predict_final(X)))
        return np.hstack(parts)

    def raw(self, predictions: Floats) -> Floats:
        """Return the raw outputs behind predictions: on the loss's scale, and before any link."""
        values = self.on_scale(predictions)
        is_logged = [self.deviance_of(at).has_log_link for at in range(values.shape[1])]
        return np.log(values, out=values.copy(), where=is_logged)

    def gradient(self, predicted: Floats, labels: Floats) -> Floats:
        """Return the derivative in the raw output, such as `f - y`, from values on its scale."""
        if self.inside:
            return self._by_target(Loss.gradient, predicted, labels)
        return self.deviance.gradient(predicted, labels)

    @property
    def _transforms_inside(self) -> bool:
        return any(loss.transformers for loss in self.inside)

    def _by_target(self, method: Callable[..., Floats], *arrays: Floats) -> Floats:
        """Call a method of each loss inside on its own targets' columns."""
        if not self.inside:
            return arrays[0]
        shares = (np.hsplit(values, len(self.inside)) for values in arrays)
        return np.hstack([method(*own) for own in zip(self.inside, *shares, strict=True)])

    @property
    def _settings(self) -> list[list[Any]]:
        """What losses of one kind share, for each target: their transformers and deviance."""
        transformers = [] if self.model is None else self.model.target_transformers
        own = [(type(each), repr(each.get_params())) for each in reversed(transformers)]
        if not self.inside:
            return [[*own, self.deviance]]
        return [own + target for loss in self.inside for target in loss._settings]

    @property
    def _learnt(self) -> str:
        """What the transformers learnt from the labels, such as their mean."""
        learnt = (item for each in self.transformers for item in vars(each).items())
        return repr([value for name, value in learnt if name.endswith("_")])


def loss_of(models: Sequence[Model], rows: Table | None = None) -> Loss:
    """Return a fitted model's loss, or the one that a committee's models share.

    Some `rows`, if there are any, show whether a wrapper only hands predictions on.
    """
    return _shared(_loss_of_one(model, rows) for model in models)


def members_loss(ensemble: Estimator) -> Loss:
    """Return the loss that an ensemble's members share."""
    return _shared(_loss_of_one(Model(member), None) for member in ensemble.estimators_)


def _loss_of_one(model: Model, rows: Table | None) -> Loss:
    final = model.final
    if isinstance(final, _ENSEMBLES):
        loss = Loss()
        if isinstance(final, StackingRegressor):
            loss = _loss_of_one(Model(final.final_estimator_), None)
        return Loss(model, inside=(members_loss(final) if loss.is_plain else loss,))
    wrapped = Wrapped(final)
    inside = tuple(_loss_of_one(inner, None) for inner in wrapped.models)
    if not all(loss.is_plain for loss in inside):
        if rows is None or wrapped.predicts_as_wrapper(model.features(rows)):
            return Loss(model, inside=inside, wrapped=wrapped)
    return Loss(model, quirks_of(final).deviance(final))


def _shared(losses: Iterable[Loss]) -> Loss:
    """Return the loss that some models share, or else squared error."""
    found = []
    for loss in losses:
        if loss.is_plain:
            return Loss()
        found.append(loss)
    if len(found) == 1:
        return found[0]
    if any(loss._settings != found[0]._settings for loss in found[1:]):
        return Loss()
    # Each one's transformers learnt from other rows. Any will do, but not by the models' order.
    return min(found, key=lambda loss: loss._learnt)


def loss_curve(loss: Loss, labels: Floats, column: int) -> Curve | None:
    """Return the curve after which a loss on one column is near to squared error."""
    curve = transformer_curve(loss, labels, column)
    deviance = loss.deviance_of(column)
    if curve is not None or deviance == Deviance():
        return curve
    power = deviance.power
    positive = labels[labels[:, column] > 0, column]
    if not len(positive):
        return None
    grid = np.geomspace(positive.min() / 10**_DECADES, positive.max() * 10**_DECADES, len(_KNOTS))
    grid = np.append(0, grid) if power < 2 else grid
    if deviance.is_squared_log:
        return Curve(grid, np.log1p(grid), "the scale of the model's loss")
    if power <= 0:
        return None
    # A Tweedie deviance is about (y - f)^2 / f^p, so this stabilises its variance.
    values = special.boxcox(grid / np.median(positive), 1 - power / 2)
    return Curve(grid, values, "the scale of the model's loss")


def transformer_curve(loss: Loss, labels: Floats, column: int) -> Curve | None:
    """Tabulate a target transformer for one column, unless it is straight or mixes columns.

    A table is safe to ask about any value, which the user's own function need not be.
    """
    if not loss.transformers:
        return None
    labels = np.where(np.isnan(labels), np.nanmedian(labels, axis=0), labels)
    try:
        with quietly():
            transformed = loss.on_scale(labels)
            grid = np.tile(np.median(transformed, axis=0), (len(_KNOTS), 1))
            grid[:, column] = transformed[:, column].min() + _KNOTS * np.ptp(transformed[:, column])
            grid_labels = loss.in_label_units(grid)[:, column]
    except (ArithmeticError, TypeError, ValueError):
        return None
    own = labels[:, column]
    seen = transformed[:, column]
    if not (np.ptp(own) and np.ptp(seen)) or abs(np.corrcoef(own, seen)[0, 1]) > 1 - 1e-9:
        return None

    sign = int(np.sign(seen[own.argmax()] - seen[own.argmin()]))
    grid_labels = grid_labels[::sign]
    values = sign * grid[::sign, column]
    # Keep only the stretch around the labels on which the map keeps rising, as a root's does.
    is_finite = np.isfinite(grid_labels)
    stretches = np.cumsum(~(np.diff(grid_labels, prepend=-np.inf) > 0) | ~is_finite)
    kept = is_finite & (stretches == stretches[np.searchsorted(values, np.median(sign * seen))])
    curve = Curve(grid_labels[kept], values[kept], "the scale of the model's target transformer")
    if kept.sum() > 2 and abs(curve(own) - sign * seen).max() < _TOLERANCE * np.ptp(seen):
        return curve
    return None
