"""Labelled rows, and all that is known of how their labels were measured."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse, stats

from emcm_plugin._typing import Floats, Mask, Positions, Sides
from emcm_plugin.surrogate.rows import Rows
from emcm_plugin.surrogate.transforms import OutputTransform
from emcm_plugin.tables.encoder import cells_at, column_extremes, is_two_valued
from emcm_plugin.tables.labels import Curve
from emcm_plugin.tables.ranking import sample_of
from emcm_plugin.tables.row_keys import are_among

LARGEST_LABEL = 1e75  # variances of variances are its fourth power, and float64 ends at 1e308

# Among few distinct labels, as of a rating, only a pile at one of these ends the range.
_NATURAL_LOWS = (0,)
_NATURAL_HIGHS = (0, 100)
_LEAST_OTHERS = 8
_LEAST_PILE = 3  # times as common as any value between the ends
_NEIGHBOURS = 3
_PILE_CHANCE = 0.01


def check_label_size(labels: Floats) -> None:
    """Refuse labels whose variances would overflow."""
    largest = np.nanmax(np.abs(labels), initial=0)
    if largest > LARGEST_LABEL:
        raise ValueError(
            f"A label of {largest:.3g} is too large to model. Give the labels another unit, or "
            "take their logarithm."
        )


@dataclass(frozen=True)
class Observations:
    """What a surrogate learns from. Only a single output can be censored.

    Attributes
    ----------
    positions : array of int
        Which of all the labelled rows these are.
    labels, weights, sides : array of shape (n_rows, n_outputs), (n_rows,) and (n_rows,)
    low, high : float
        No label can lie outside these.
    column : int
        Which of the rows' `predictions` and `results` are this target's.
    scatter : float
        The variance that a single measurement has beyond a label's, in the labels' unit.
    """

    positions: Positions
    rows: Rows
    labels: Floats
    weights: Floats
    sides: Sides
    low: float = -np.inf
    high: float = np.inf
    column: int = 0
    scatter: float = 0.0

    @classmethod
    def of(
        cls,
        positions: Positions,
        rows: Rows,
        labels: Floats,
        weights: Floats,
        sides: Sides | None = None,
        declared: tuple[float, float] = (-np.inf, np.inf),
    ) -> "Observations":
        """Return observations in which the labels at an end of their range are censored too."""
        check_label_size(labels)
        sides = np.zeros(len(labels), dtype=np.int8) if sides is None else sides
        if labels.shape[1] > 1:
            return cls(positions, rows, labels, weights, np.zeros_like(sides))
        own = labels[:, 0]
        low, high = limits_of(own[sides == 0], *declared)
        if low not in (declared[0], *_NATURAL_LOWS) and _is_end_of_trend(rows, own == low):
            low = declared[0]
        if high not in (declared[1], *_NATURAL_HIGHS) and _is_end_of_trend(rows, own == high):
            high = declared[1]
        # A typed limit that lies farther out shows that a pile is no end.
        low = declared[0] if (own < low).any() or (own[sides < 0] == low).any() else low
        high = declared[1] if (own > high).any() or (own[sides > 0] == high).any() else high
        sides = np.select([own == low, own == high], [-1, 1], sides).astype(np.int8)
        return cls(positions, rows, labels, weights, sides, low, high)

    @classmethod
    def of_column(cls, rows: Rows, labels: Floats, declared: tuple[float, float]) -> "Observations":
        """Return the observations of one target that every row has, with equal weights."""
        n_rows = len(labels)
        return cls.of(np.arange(n_rows), rows, labels[:, None], np.ones(n_rows), None, declared)

    def __len__(self) -> int:
        return len(self.labels)

    def equals(self, other: "Observations") -> bool:
        """Tell whether the two have the same labels, weights, limits and range."""
        names = "labels", "weights", "sides", "low", "high"
        return all(np.array_equal(getattr(self, name), getattr(other, name)) for name in names)

    def __getitem__(self, at: Positions) -> "Observations":
        return replace(
            self,
            positions=self.positions[at],
            rows=self.rows[at],
            labels=self.labels[at],
            weights=self.weights[at],
            sides=self.sides[at],
        )

    @property
    def levels(self) -> Positions | None:
        """Each label's level of the context, if that has levels."""
        return self.rows.levels

    def sample(self, n: int) -> "Observations":
        """Return up to `n`, of which up to half are kept for the wanted level of a context."""
        if self.levels is None:
            return self[sample_of(len(self), n)]
        wanted = np.flatnonzero(self.levels == 0)
        others = np.flatnonzero(self.levels != 0)
        wanted = wanted[sample_of(len(wanted), max(n // 2, n - len(others)))]
        # The same settings in another context say most of how alike the two are.
        settings = self.rows.settings
        shuffled = np.random.default_rng(0).permutation(others)
        is_apart = ~are_among(settings[shuffled], settings[wanted])
        others = shuffled[np.argsort(is_apart, kind="stable")[: n - len(wanted)]]
        return self[np.union1d(wanted, others)]

    @property
    def typical_labels(self) -> Floats:
        """The labels, with any limit that says little, such as `<50` among tens, moved in."""
        exact = self.labels[self.sides == 0]
        if len(exact) < 2 or not self.sides.any() or not np.ptp(exact):
            return self.labels
        most = np.where(self.sides < 0, exact.max(), np.inf)
        least = np.where(self.sides > 0, exact.min(), -np.inf)
        return np.clip(self.labels, least[:, None], most[:, None])

    def transform(self, curve: Curve | None) -> OutputTransform:
        """Return the transform that standardises the labels after this curve."""
        found = OutputTransform.of(self.typical_labels, curve, self.low, self.high)
        if self.levels is not None and len(self):
            found = found.by_level(self.typical_labels, self.levels)
        # Labels that need a curve and keep one sign are an amount, such as a viscosity.
        # Behind a limit, the sign is not known.
        if curve and self.low == -np.inf and (self.labels >= 0).all() and self.sides.min() >= 0:
            return replace(found, low=0.0)
        if curve and self.high == np.inf and (self.labels <= 0).all() and self.sides.max() <= 0:
            return replace(found, high=0.0)
        return found


def limits_of(labels: Floats, low: float, high: float) -> tuple[float, float]:
    """Return the least and the most that a label can be: as declared, or where labels pile up."""
    values, counts = np.unique(labels, return_counts=True)
    if len(values) < 2:
        return low, high
    is_varied = len(values) - 2 >= _LEAST_OTHERS
    if np.isinf(low) and (is_varied or values[0] in _NATURAL_LOWS) and _is_pile(values, counts):
        low = float(values[0])
    if np.isinf(high) and (is_varied or values[-1] in _NATURAL_HIGHS):
        if _is_pile(-values[::-1], counts[::-1]):
            high = float(values[-1])
    return low, high


def _is_pile(values: Floats, counts: Positions) -> bool:
    """Tell whether the lowest of some sorted values has more ties than rounding explains."""
    if counts[0] < _LEAST_PILE * counts[1:-1].max(initial=1):
        return False
    # Rounding gives each of its steps a Poisson count, at the rate of the next few values.
    step = np.diff(values).min()
    neighbours = slice(1, 1 + _NEIGHBOURS)
    rate = counts[neighbours].sum() * step / (values[neighbours][-1] - values[0])
    return bool(stats.poisson.sf(counts[0] - 2, rate) < _PILE_CHANCE)


def _is_end_of_trend(rows: Rows, is_tied: Mask) -> bool:
    """Tell whether some labels tie because their rows alone share an input's farthest setting.

    The trend then only stops where the labelled rows do.
    """
    if sparse.issparse(rows.smooth):
        return False
    cells = rows.smooth[:, ~is_two_valued(rows.smooth)]
    setting = cells[is_tied][0]
    has_setting = cells_at(cells, setting) > 0
    is_shared = has_setting[is_tied].all(axis=0)
    is_farthest = (np.array(column_extremes(cells, 0)) == setting).any(axis=0)
    is_theirs_alone = not has_setting[np.ix_(~is_tied, is_shared)].all(axis=1).any()
    return bool((is_shared & is_farthest).any() and is_theirs_alone)
