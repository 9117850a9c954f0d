"""Put labels on a scale on which a Gaussian process describes them: standardised, and unskewed."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import stats

from emcm_plugin.aliases import Floats

_LEAST_SKEW = 0.5  # less is not worth a second fit
_KNEES = np.geomspace(1e-3, 1, 13)  # as shares of the labels' range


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
