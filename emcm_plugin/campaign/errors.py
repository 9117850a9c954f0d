"""Carry cross-validated residuals over to unlabelled rows. docs/estimate.md explains how."""

from typing import NamedTuple

import numpy as np

from emcm_plugin.aliases import Floats, Matrix, Positions, Table
from emcm_plugin.campaign.points import Points
from emcm_plugin.campaign.reference import Reference, at_most
from emcm_plugin.models.fit_params import sample_weights
from emcm_plugin.models.learners import labels_like
from emcm_plugin.models.refits import Refits, deal_folds
from emcm_plugin.query.inputs import Query

MIN_LABELS = 10  # one for each fold; nine residuals are also the fewest that bound 90% of labels
REFERENCE_ROWS = 1000  # bounds the labels-by-labels matrices
_FOLDS = 10


class Mean(NamedTuple):
    """An error over many rows."""

    value: float
    variance: float  # of its logarithm, from the labels' and the rows' own scatter
    plain: float  # what cross-validation alone says


class TargetErrors:
    """The likely errors of one target at the asked rows.

    Parameters
    ----------
    labels, residuals, folds : array of shape (n_labelled,)
        The first two are NaN where this target has no usable label.

    Attributes
    ----------
    known : array of int
        The labelled rows that the attributes `labels` and `residuals` describe.
    trust : float
        From 0 to 1, how far the reference process foretold the model's held-out residuals.
    """

    def __init__(
        self,
        points: Points,
        predictions: Floats,
        labels: Floats,
        residuals: Floats,
        folds: Positions,
        rng: np.random.Generator,
    ) -> None:
        known = np.flatnonzero(~np.isnan(labels))
        self.all_residuals = residuals[known]
        self.known = known = known[at_most(REFERENCE_ROWS, len(known), rng)]
        labels, residuals, folds = labels[known], residuals[known], folds[known]
        self.labels, self.residuals = labels, residuals
        self.asked: Matrix = points.asked
        self.predictions = predictions
        self.reference = Reference(points.labelled[known], labels, rng)
        own, deviations = self.reference.held_out(folds)
        gaps = residuals - own  # from the model's held-out predictions to the process's
        # How much of such a gap turns out to be the model's error, by weighted least squares.
        leverage = float(((gaps / deviations) ** 2).sum()) or 1.0
        self.trust = float(np.clip((residuals * gaps / deviations**2).sum() / leverage, 0, 1))
        self.unforeseen = np.abs(residuals - self.trust * gaps) / deviations
        self.own_misses = own / deviations
        self.ratios = np.abs(residuals) / np.hypot(gaps, deviations)
        self.belief = self.reference.believe(self.asked)
        self.gaps = self.belief.mean - predictions
        self.hardness = np.hypot(self.gaps, self.belief.deviation)

    def mean(self, power: int, groups: Positions) -> Mean:
        """Return the MAE (power 1) or RMSE (power 2) over the asked rows."""
        # By asked and labelled row, two readings of the error if the one fares as the other did.
        foreseen = np.abs(self.trust * self.gaps)[:, None]
        rest = np.outer(self.belief.deviation, self.unforeseen)
        # These are the means of |foreseen + rest| and |foreseen - rest|, or of their squares.
        summed = np.maximum(foreseen, rest) if power == 1 else foreseen**2 + rest**2
        losses = (summed + np.outer(self.hardness, self.ratios) ** power) / 2
        parts = self.belief.shares * losses
        mean = parts.sum(axis=1).mean()
        plain, sampled = (np.mean(abs(r) ** power) for r in (self.all_residuals, self.residuals))
        if not mean:
            return Mean(0.0, 0.0, float(plain ** (1 / power)))
        influence = (parts - self.belief.shares * mean).mean(axis=0)
        variance = (np.bincount(groups[self.known], influence) ** 2).sum()
        variance += (self.belief.shares * (losses - mean) ** 2).sum() / len(parts) ** 2
        variance /= (mean * power) ** 2
        # If the residuals were sampled, this takes out the luck of that sample.
        mean *= plain / sampled if sampled else 1
        return Mean(float(mean ** (1 / power)), float(variance), float(plain ** (1 / power)))

    def margins(self, level: float) -> Floats:
        """Return how far from its prediction each label may lie, as in conformal prediction."""
        rank = min(level * (1 + 1 / len(self.ratios)), 1)
        # A few neighbours are evidence enough to widen an interval, but not to narrow it.
        local = self.belief.shares @ self.ratios / (self.ratios.mean() or 1.0)
        factor = np.quantile(self.ratios, rank, method="inverted_cdf")
        return factor * self.hardness * np.sqrt(np.maximum(local, 1))

    def imagine(self, rows: Positions, n: int, rng: np.random.Generator) -> Floats:
        """Draw `n` sets of labels that some of the asked rows might have."""
        local = np.sqrt(self.belief.shares[rows] @ self.own_misses**2)
        surprises = self.reference.surprises(self.asked[rows], n, rng)
        return self.belief.mean[rows] + local * surprises


def assess(
    query: Query, rows: Table, points: Points, groups: Positions, refits: Refits
) -> list[TargetErrors | None]:
    """Cross-validate, and return each output's errors at `rows`, or None if it has few labels."""
    predictions = query.predict(rows, "X")
    labels = labels_like(refits.y, predictions)
    labels[sample_weights(refits.fit_params, len(labels)) == 0] = np.nan
    has_enough = (~np.isnan(labels)).sum(axis=0) >= MIN_LABELS
    outputs: list[TargetErrors | None] = [None] * len(has_enough)
    if not has_enough.any():
        return outputs
    folds = deal_folds(groups, _FOLDS, query.rng)
    residuals = labels - refits.held_out(folds)
    for output in np.flatnonzero(has_enough):
        outputs[output] = TargetErrors(
            points,
            predictions[:, output],
            labels[:, output],
            residuals[:, output],
            folds,
            query.rng,
        )
    return outputs
