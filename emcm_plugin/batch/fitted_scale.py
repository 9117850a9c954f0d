"""The scale on which a model's loss measures its errors, as a curve from the labels."""

import numpy as np
from scipy import special

from emcm_plugin._typing import Floats
from emcm_plugin._warnings import quietly
from emcm_plugin.models.deviance import Deviance
from emcm_plugin.models.loss import Loss
from emcm_plugin.surrogate.transforms import Curve

_KNOTS = np.linspace(-2, 3, 1001)  # in ranges of the transformed labels
_DECADES = 3  # beyond the labels, for which a power is tabulated
_TOLERANCE = 0.05  # of the transformed labels' range, by which a table may miss them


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
