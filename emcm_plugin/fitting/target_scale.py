"""The scale on which a TransformedTargetRegressor's final estimator sees the labels."""

import numpy as np

from emcm_plugin._typing import Floats
from emcm_plugin.models.model import Model
from emcm_plugin.models.quiet import quietly
from emcm_plugin.surrogate.transforms import Curve

_KNOTS = np.linspace(-2, 3, 1001)  # in ranges of the transformed labels


def target_curve(model: Model, labels: Floats, column: int) -> Curve | None:
    """Tabulate its map for one column of all the labels, unless it is straight or mixes columns.

    The map itself may refuse some values.
    """
    if not model.target_transformers:
        return None
    inner = np.where(np.isnan(labels), np.nanmedian(labels, axis=0), labels)
    own = inner[:, column]
    try:
        with quietly():
            for transformer in model.target_transformers[::-1]:
                inner = np.asarray(transformer.transform(inner), float).reshape(len(own), -1)
            seen = inner[:, column]
            grid = np.tile(np.median(inner, axis=0), (len(_KNOTS), 1))
            grid[:, column] = seen.min() + _KNOTS * np.ptp(seen)
            outer = model.in_label_units(grid)[:, column]
    except Exception:  # the user's function may fail in any way
        return None
    if not (np.ptp(own) and np.ptp(seen)) or abs(np.corrcoef(own, seen)[0, 1]) > 1 - 1e-9:
        return None
    sign = np.sign(seen[own.argmax()] - seen[own.argmin()])
    outer, values = outer[:: int(sign)], sign * grid[:: int(sign), column]
    # Only the stretch around the labels on which the map keeps rising, as a root's does.
    runs = np.cumsum(~(np.diff(outer, prepend=-np.inf) > 0) | ~np.isfinite(outer))
    kept = (runs == runs[np.searchsorted(values, np.median(sign * seen))]) & np.isfinite(outer)
    found = Curve(outer[kept], values[kept], "the scale of the model's target transformer")
    is_right = kept.sum() > 2 and abs(found(own) - sign * seen).max() < 0.05 * np.ptp(seen)
    return found if is_right else None
