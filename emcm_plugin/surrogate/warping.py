"""Put labels on a scale on which a Gaussian process describes them: standardised, and unskewed."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import stats

from emcm_plugin.aliases import Floats
from emcm_plugin.models.model import Model
from emcm_plugin.models.quiet import quietly

_LEAST_SKEW = 0.5  # less is not worth a second fit
_KNEES = np.geomspace(1e-3, 1, 13)  # as shares of the labels' range
_KNOTS = np.linspace(-2, 3, 1001)  # in ranges of the transformed labels


class Bend(Protocol):
    """An increasing map of one output's labels, which is defined everywhere."""

    def __call__(self, labels: Floats) -> Floats:
        """Apply it."""

    def inverse(self, values: Floats) -> Floats:
        """Undo it."""

    def slope(self, labels: Floats) -> Floats:
        """Return its derivative."""


@dataclass(frozen=True)
class Arcsinh:
    """A logarithm along the labels' long tail, which is also defined beyond the short one."""

    origin: float
    knee: float

    def __call__(self, labels: Floats) -> Floats:
        return np.arcsinh((labels - self.origin) / self.knee)

    def inverse(self, values: Floats) -> Floats:
        return self.origin + self.knee * np.sinh(np.clip(values, -50, 50))

    def slope(self, labels: Floats) -> Floats:
        return 1 / np.hypot(labels - self.origin, self.knee)

    def __str__(self) -> str:
        return "on a logarithmic scale, since the labels are skewed"


@dataclass(frozen=True)
class TargetTransform:
    """A TransformedTargetRegressor's map, tabulated, since its own may refuse some values."""

    labels: Floats
    values: Floats

    @classmethod
    def of(cls, model: Model, labels: Floats, column: int) -> "TargetTransform | None":
        """Tabulate it for one column of all the labels, unless it is straight, or mixes columns."""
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
        found = cls(outer[kept], values[kept])
        is_right = kept.sum() > 2 and abs(found(own) - sign * seen).max() < 0.05 * np.ptp(seen)
        return found if is_right else None

    def __call__(self, labels: Floats) -> Floats:
        beyond = labels - np.clip(labels, self.labels[0], self.labels[-1])
        mean_slope = np.ptp(self.values) / np.ptp(self.labels)
        return np.asarray(np.interp(labels, self.labels, self.values) + beyond * mean_slope)

    def inverse(self, values: Floats) -> Floats:
        return np.asarray(np.interp(values, self.values, self.labels))

    def slope(self, labels: Floats) -> Floats:
        return np.asarray(np.interp(labels, self.labels, np.gradient(self.values, self.labels)))

    def __str__(self) -> str:
        return "on the scale of the model's target transformer"


@dataclass(frozen=True)
class Warp:
    """An increasing map of each output's labels, onto a mean of 0 and a deviation of 1."""

    centre: Floats
    scale: Floats
    bend: Bend | None = None

    @classmethod
    def of(cls, labels: Floats, bend: Bend | None = None) -> "Warp":
        """Fit the standardisation to labels of shape (n_rows, n_outputs)."""
        bent = bend(labels) if bend else labels
        centre, spread = bent.mean(axis=0), bent.std(axis=0)
        # Equal labels still differ by rounding, and leave only their size to go by.
        is_flat = spread <= 1e-12 * abs(centre)
        return cls(centre, np.where(is_flat, np.where(centre, abs(centre), 1), spread), bend)

    def __call__(self, labels: Floats) -> Floats:
        """Return labels on the process's scale."""
        return ((self.bend(labels) if self.bend else labels) - self.centre) / self.scale

    def inverse(self, values: Floats) -> Floats:
        """Return values in the labels' unit."""
        bent = self.centre + self.scale * values
        return self.bend.inverse(bent) if self.bend else bent

    def slope(self, labels: Floats) -> Floats:
        """Return the derivative of the map."""
        return (self.bend.slope(labels) if self.bend else np.ones_like(labels)) / self.scale


def warps_for(labels: Floats) -> list[Warp]:
    """Return the plain scale and, for one skewed output, that on which it is most symmetric."""
    plain = Warp.of(labels)
    values = plain(labels)
    if labels.shape[1] > 1 or len(labels) < 8 or values.std() < 0.5:
        return [plain]
    skew = float(np.mean(values**3))
    if abs(skew) < _LEAST_SKEW:
        return [plain]
    origin = float(labels.min() if skew > 0 else labels.max())
    # Ties at the end of the scale would reward an ever sharper knee.
    gaps = np.unique(abs(labels - origin))
    knees = np.maximum(_KNEES * gaps[-1], gaps[max(1, len(gaps) // 20)])
    skews = stats.skew(np.arcsinh((labels - origin) / knees))
    knee = float(knees[np.argmin(np.round(abs(skews), 6))])
    return [plain, Warp.of(labels, Arcsinh(origin, knee))]
