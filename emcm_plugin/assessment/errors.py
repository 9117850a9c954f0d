"""Carry cross-validated residuals over to unlabelled rows. docs/estimate.md explains how."""

from typing import NamedTuple

import numpy as np
from scipy import stats

from emcm_plugin.aliases import Floats, Positions
from emcm_plugin.assessment.smoother import Reach, Smoother
from emcm_plugin.surrogate.warping import Warp

TAILS = 5  # degrees of freedom of a label's t distribution
_CALIBRATION_LEVELS = np.array([0.7, 0.8, 0.9])  # one alone is too noisy with few labels
_GAP_SHARE = 0.5  # of a disagreement between model and surrogate, which adds to the deviation
_NORMAL_SCALE = 0.82  # a t distribution so scaled has a standard normal's 90% interval
_OVERFIT = 3  # labels' worth: the kernel was tuned on the residuals that calibrate it


class Mean(NamedTuple):
    """An error over many rows."""

    value: float
    variance: float  # of its logarithm, from the labels' and the rows' own scatter
    plain: float  # what cross-validation alone says


class Predictive(NamedTuple):
    """Some rows' labels: a t distribution for each, on the scale of `warp`."""

    warp: Warp
    centre: Floats
    scale: Floats

    def quantile(self, share: float) -> Floats:
        """Return what each label lies below with this chance."""
        return self.warp.inverse(self.centre + self.scale * stats.t.ppf(share, TAILS))

    def below(self, value: float) -> Floats:
        """Return each label's chance of lying below a value."""
        lead = self.warp(np.array([value])) - self.centre
        return np.asarray(stats.t.cdf(lead / self.scale, TAILS))


class TargetErrors:
    """One output's held-out residuals, by the model and by the surrogate.

    Parameters
    ----------
    labels, held_out, groups : array of shape (n_labelled,)
        The labels, NaN where there is none; the model's predictions of them; and the groups that
        were left out whole.

    Attributes
    ----------
    labels, residuals : array
        For the smoother's known rows.
    trust : float
        From 0 to 1, how far the surrogate foretold the model's held-out residuals.
    """

    def __init__(
        self, smoother: Smoother, warp: Warp, labels: Floats, held_out: Floats, groups: Positions
    ) -> None:
        self.smoother, self.warp, self.known = smoother, warp, smoother.known
        self.all_residuals = (labels - held_out)[~np.isnan(labels)]
        self.labels, held_out = labels[self.known], held_out[self.known]
        self.groups, self.n_groups = groups[self.known], len(np.unique(groups[self.known]))
        self.residuals, self.values = self.labels - held_out, warp(self.labels)
        own = smoother.leave_out @ self.values
        deviations: Floats = np.sqrt(smoother.variances)
        self.own_misses, self.held_out_mean = own / deviations, self.values - own
        gaps: Floats = self.held_out_mean - warp(held_out)  # from the model to the process
        # How much of such a gap turns out to be the model's error, by weighted least squares.
        leverage = float(((gaps / deviations) ** 2).sum()) or 1.0
        self.trust = float(np.clip(((own + gaps) * gaps / deviations**2).sum() / leverage, 0, 1))
        self.misses = abs(own + (1 - self.trust) * gaps) / np.hypot(deviations, _GAP_SHARE * gaps)
        gaps, deviations = self._in_label_units(self.held_out_mean, deviations, held_out)
        self.unforeseen = abs(self.residuals - self.trust * gaps) / deviations
        self.ratios = abs(self.residuals) / np.hypot(gaps, deviations)

    def mean(self, reach: Reach, predictions: Floats, power: int) -> Mean:
        """Return the MAE (power 1) or RMSE (power 2) over some rows."""
        deviations = np.sqrt(reach.variance + reach.unseen)
        gaps, deviations = self._in_label_units(
            reach.weights @ self.values, deviations, predictions
        )
        # By asked and labelled row, two readings of the error if the one fares as the other did.
        foreseen, rest = abs(self.trust * gaps)[:, None], np.outer(deviations, self.unforeseen)
        # These are the means of |foreseen + rest| and |foreseen - rest|, or of their squares.
        summed = np.maximum(foreseen, rest) if power == 1 else foreseen**2 + rest**2
        losses = (summed + np.outer(np.hypot(gaps, deviations), self.ratios) ** power) / 2
        parts = reach.shares * losses
        mean = parts.sum(axis=1).mean()
        plain, sampled = (np.mean(abs(r) ** power) for r in (self.all_residuals, self.residuals))
        if not mean:
            return Mean(0.0, 0.0, float(plain ** (1 / power)))
        influence = (parts - reach.shares * mean).mean(axis=0) / mean
        variance = (np.bincount(self.groups, influence) ** 2).sum()
        variance += (reach.shares * (losses / mean - 1) ** 2).sum() / len(parts) ** 2
        # With tails heavier than an exponential's, how many outliers were drawn is itself luck.
        sizes = abs(self.all_residuals) / (abs(self.all_residuals).mean() or 1)
        variance += power**2 * max(sizes.var() - 1, 0) / len(sizes)
        # If the residuals were sampled, this takes out the luck of that sample.
        mean *= plain / sampled if sampled else 1
        return Mean(mean ** (1 / power), variance / power**2, float(plain ** (1 / power)))

    def predictive(
        self, reach: Reach, predictions: Floats, labelled: Positions, scatter: float = 0.0
    ) -> Predictive:
        """Return some rows' distributions, scaled to the held-out misses.

        `labelled` has each row's position among the labelled rows, or -1. Its own label is then
        left out. `scatter` is a single measurement's variance, beyond that of the labels.
        """
        mean, variance = reach.weights @ self.values, reach.variance.copy()
        at = self.known.searchsorted(labelled).clip(max=len(self.known) - 1)
        is_own = self.known[at] == labelled
        mean[is_own] = self.held_out_mean[at[is_own]]
        variance[is_own] = self.smoother.variances[at[is_own]]
        gaps = mean - self.warp(predictions)
        # A few neighbours are evidence enough to widen an interval, but not to narrow it.
        local = np.where(is_own, 1, reach.shares @ self.misses / (self.misses.mean() or 1.0))
        ranks = np.minimum(_CALIBRATION_LEVELS * (1 + 1 / len(self.misses)), 1)
        factors = np.quantile(self.misses, ranks) / stats.t.ppf(
            (1 + _CALIBRATION_LEVELS) / 2, TAILS
        )
        factor = factors.mean() * (1 + _OVERFIT / self.n_groups)
        variance = factor**2 * (variance + (_GAP_SHARE * gaps) ** 2) * np.maximum(local, 1)
        centre = mean - (1 - self.trust) * gaps
        variance += (
            reach.unseen
            + scatter * (_NORMAL_SCALE * self.warp.slope(self.warp.inverse(centre))) ** 2
        )
        return Predictive(self.warp, centre, np.sqrt(variance) + 1e-12)

    def fantasise(self, reach: Reach, rows: Positions, n: int, rng: np.random.Generator) -> Floats:
        """Draw `n` sets of labels that some of the rows might have."""
        deviations = np.sqrt(reach.shares[rows] @ self.own_misses**2 * reach.variance[rows])
        surprises = deviations * self.smoother.correlated(reach, rows, n, rng)
        return self.warp.inverse(reach.weights[rows] @ self.values + surprises)

    def _in_label_units(
        self, mean: Floats, deviations: Floats, predictions: Floats
    ) -> tuple[Floats, Floats]:
        """Return the gaps from the model's predictions to the process's, and its deviations."""
        low, high = (self.warp.inverse(mean + sign * deviations) for sign in (-1, 1))
        least = 1e-3 * deviations / self.warp.slope(self.labels).max()
        return self.warp.inverse(mean) - predictions, np.maximum((high - low) / 2, least)
