"""The scales on which a Gaussian process may see the labels and the long-tailed inputs."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, special, stats

from emcm_plugin._typing import Floats, Matrix, Positions, Sides
from emcm_plugin.tables.labels import Curve

_LEAST_LABELS = 8  # fewer say nothing of their distribution's shape
_LEAST_SKEW = 0.5  # less is not worth a fit
_LEAST_SPAN = 100  # of the highest label over the lowest, for a logarithm
_KNEES = np.geomspace(1e-3, 1, 13)  # as shares of the labels' range
_RANK_KNOTS = np.array([0, 0.1, 0.3, 0.5, 0.7, 0.9, 1])
_SMOOTH_KNOTS = 4096
_PRIOR_LABELS = 4
_OTHER_UNIT = np.log(4)
_FARTHEST_GUESS = 6  # standard deviations


_LEAST_INPUT_SKEW = 1.0  # a round number. The labels then decide, so it only saves time.
_LEAST_VALUES = 4
# A scale is linear below its knee, and logarithmic above. Knees are in widths of a column's bulk.
_FIRST_KNEE = 0.1
OTHER_KNEES = (0.001, 0.01, 100.0)  # the last is the plain scale


@dataclass(frozen=True)
class OutputTransform:
    """An increasing map of each output's labels, onto a mean of 0 and a deviation of 1.

    Attributes
    ----------
    low, high : float
        No label lies outside these. A value beyond one is a label at that end.
    level_centres, level_scales : array of shape (n_levels, n_outputs), or None
        With a context of levels, each one's. `centre` and `scale` are those of the wanted one.
    """

    centre: Floats
    scale: Floats
    curve: Curve | None = None
    low: float = -np.inf
    high: float = np.inf
    level_centres: Floats | Any = None
    level_scales: Floats | Any = None

    @classmethod
    def of(
        cls, labels: Floats, curve: Curve | None = None, low: float = -np.inf, high: float = np.inf
    ) -> "OutputTransform":
        """Fit the standardisation to labels of shape (n_rows, n_outputs)."""
        curved = curve(labels) if curve else labels
        centre = curved.mean(axis=0)
        spread = curved.std(axis=0)
        # Equal labels still differ by rounding, and leave only their size to go by.
        is_flat = spread <= 1e-12 * abs(centre)
        scale = np.where(is_flat, np.where(centre, abs(centre), 1), spread)
        return cls(centre, scale, curve, low, high)

    def by_level(self, labels: Floats, levels: Positions) -> "OutputTransform":
        """Return the transform with a standardisation for each level, and one for any other."""
        curved = pd.DataFrame(self.curve(labels) if self.curve else labels).groupby(levels)
        codes = np.arange(levels.max() + 2)
        means = curved.mean().reindex(codes)
        spreads = curved.std().reindex(codes)
        logs = np.log(spreads.where(spreads > 1e-12 * abs(means)))
        degrees = (curved.count().reindex(codes) - 1).where(logs.notna(), 0)
        pooled = ((logs * degrees).sum() / degrees.sum()).fillna(pd.Series(np.log(self.scale)))
        # A few labels say little of their spread, unless it is plainly in another unit.
        prior = (
            (pooled - logs).clip(-_OTHER_UNIT, _OTHER_UNIT)
            * _PRIOR_LABELS
            / (degrees + _PRIOR_LABELS)
        )
        centres = means.fillna(means.mean())
        scales = np.exp((logs + prior).fillna(pooled))
        return replace(self, level_centres=centres.to_numpy(), level_scales=scales.to_numpy()).at(0)

    def at(self, levels: Positions | int | None) -> "OutputTransform":
        """Return the transform of one level, or of rows that each have their own."""
        if levels is None or self.level_centres is None:
            return self
        codes = np.minimum(levels, len(self.level_centres) - 1)
        return replace(self, centre=self.level_centres[codes], scale=self.level_scales[codes])

    def __call__(self, labels: Floats) -> Floats:
        """Return labels on the process's scale."""
        return ((self.curve(labels) if self.curve else labels) - self.centre) / self.scale

    def of_guesses(self, guesses: Floats) -> Floats:
        """Return a model's guesses on that scale, which may be steep where no label can be."""
        limit = _FARTHEST_GUESS if self.curve else np.inf
        return np.asarray(np.clip(self(guesses), -limit, limit))

    def inverse(self, values: Floats) -> Floats:
        """Return values in the labels' unit."""
        curved = self.centre + self.scale * values
        return np.clip(self.curve.inverse(curved) if self.curve else curved, self.low, self.high)

    def slope(self, labels: Floats) -> Floats:
        """Return the derivative of the map."""
        return (self.curve.slope(labels) if self.curve else np.ones_like(labels)) / self.scale


def candidate_curves(labels: Floats, sides: Sides) -> list[tuple[Curve | None, float]]:
    """Return the curves worth trying on some labels, each with a penalty for its parameters."""
    if labels.shape[1] > 1 or len(labels) < _LEAST_LABELS:
        return [(None, 0)]
    if OutputTransform.of(labels)(labels).std() < 0.5:  # they differ only by rounding
        return [(None, 0)]
    own = labels[:, 0]
    # Half a nat for each parameter that is fitted.
    found = [(_logarithm(own), 0.0), (_arcsinh(own), 1.0), (_by_rank(own, sides), 3.0)]
    return [(None, 0), *((curve, penalty) for curve, penalty in found if curve)]


def spans_decades(labels: Floats) -> bool:
    """Tell whether labels are all positive, and so spread that people think of their logarithms."""
    known = labels[~np.isnan(labels)]
    if not len(known) or known.min() <= 0 or known.max() < _LEAST_SPAN * known.min():
        return False
    # A yield from 0.1 to 100 spans them too, but is mostly far from 0.
    return bool(np.median(known) < known.max() / 10)


def _logarithm(labels: Floats) -> Curve | None:
    """The logarithm of labels that keep one sign, and span decades."""
    sign = int(np.sign(labels[0]))
    sizes = np.sign(labels[0]) * labels
    if sizes.min() <= 0 or sizes.max() < _LEAST_SPAN * sizes.min():
        return None
    # It goes on for decades towards 0. Past the largest label it is straight, so cannot explode.
    logs = np.linspace(np.log(sizes.min()) - np.log(1e6), np.log(sizes.max()), _SMOOTH_KNOTS)
    return Curve(sign * np.exp(logs)[::sign], sign * logs[::sign], "a logarithmic scale")


def _arcsinh(labels: Floats) -> Curve | None:
    """The inverse hyperbolic sine that makes skewed labels most symmetric."""
    skew = float(np.mean(OutputTransform.of(labels)(labels) ** 3))
    if abs(skew) < _LEAST_SKEW:
        return None
    origin = float(labels.min() if skew > 0 else labels.max())
    # Ties at the end of the scale would reward an ever sharper knee.
    gaps = np.unique(abs(labels - origin))
    knees = np.maximum(_KNEES * gaps[-1], gaps[max(1, len(gaps) // 20)])
    skews = stats.skew(np.arcsinh((labels[:, None] - origin) / knees))
    knee = float(knees[np.argmin(np.round(abs(skews), 6))])
    ends = np.arcsinh((np.array([labels.min(), labels.max()]) - origin) / knee)
    values = np.linspace(ends[0], ends[1], _SMOOTH_KNOTS // 4)
    return _continued(origin + knee * np.sinh(values), values, "a scale that undoes their skew")


def _by_rank(labels: Floats, sides: Sides) -> Curve | None:
    """A few straight pieces through the labels' normal scores."""
    distinct, places, counts = np.unique(labels, return_inverse=True, return_counts=True)
    if len(distinct) < _LEAST_LABELS:
        return None
    # The truths behind a limit lie to one side of it.
    ranks = np.cumsum(counts) - (counts + np.bincount(places, sides) * (1 - 1 / counts)) / 2
    scores = special.ndtri(ranks / len(labels))
    values = np.quantile(scores, _RANK_KNOTS)
    return _continued(np.interp(values, scores, distinct), values, "a scale by rank")


def _continued(labels: Floats, values: Floats, name: str) -> Curve | None:
    """Go on past each end at the mean slope of the nearest quarter, so that no tail explodes."""
    if not (np.diff(labels) > 0).all():
        return None
    steps = np.array([-1, 1]) * np.ptp(values) / 4
    outer = 2 * labels[[0, -1]] - np.interp(values[[0, -1]] - steps, values, labels)
    ends = values[[0, -1]] + steps
    return Curve(np.r_[outer[0], labels, outer[1]], np.r_[ends[0], values, ends[1]], name)


class LogScales(NamedTuple):
    """For some inputs, `factor * arcsinh((x - origin) / knee)`: a logarithm that takes a zero."""

    columns: Positions
    origins: Floats
    knees: Floats
    factors: Floats

    @classmethod
    def for_long_tails(cls, smooth: Matrix) -> "LogScales | None":
        """Return a gentle logarithm of each skewed column, if there is any."""
        if sparse.issparse(smooth) or len(smooth) < _LEAST_VALUES:
            return None
        n_values = (np.diff(np.sort(smooth, axis=0), axis=0) > 1e-6).sum(axis=0) + 1
        columns = np.flatnonzero(n_values >= _LEAST_VALUES)
        if len(columns):
            columns = columns[stats.skew(smooth[:, columns]) > _LEAST_INPUT_SKEW]
        if not len(columns):
            return None
        return cls._fit(smooth, columns, np.full(len(columns), _FIRST_KNEE))

    def with_knee(self, smooth: Floats, position: int, knee: float) -> "LogScales":
        """Return these scales, with another knee for the column at one position among them."""
        knees = self.knees.copy()
        knees[position] = knee
        return self._fit(smooth, self.columns, knees)

    def apply(self, smooth: Floats) -> Floats:
        """Return a copy of the points on these scales."""
        smooth = smooth.copy()
        gaps = smooth[:, self.columns] - self.origins
        smooth[:, self.columns] = self.factors * np.arcsinh(gaps / self.knees)
        return smooth

    @classmethod
    def _fit(cls, smooth: Floats, columns: Positions, knees: Floats) -> "LogScales":
        """Return the scales that start at each column's lowest value, and keep its variance."""
        cells = smooth[:, columns]
        origins = cells.min(axis=0)
        gaps = cells - origins
        # A sharper knee would only set the lowest value apart from all the others.
        knees = np.maximum(knees, gaps.min(axis=0, where=gaps > 1e-6, initial=np.inf) / 2)
        factors = cells.std(axis=0) / np.arcsinh(gaps / knees).std(axis=0)
        return cls(columns, origins, knees, factors)
