"""Carry cross-validated residuals over to unlabelled rows. docs/method/estimate.md explains how."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from emcm_plugin._typing import Floats, Positions
from emcm_plugin.evaluation.kriging import Kriging, correlated_normals
from emcm_plugin.surrogate.calibration import Marginals, stacking_weight
from emcm_plugin.surrogate.gaussian_process import GaussianProcess
from emcm_plugin.surrogate.inference import expected_values


class Mean(NamedTuple):
    """An error over many rows."""

    value: float
    variance: float  # of its logarithm, from the labels' and the rows' own scatter
    plain: float  # what cross-validation alone says


class TargetErrors:
    """One output's held-out residuals, by the model and by the surrogate.

    Parameters
    ----------
    surrogate : GaussianProcess
        The exact process of this output.
    left_out : Marginals
        Its predictions of its labels, each with its fold left out.
    labels, held_out, groups : array of shape (n_labelled,)
        The labels, NaN where there is none; the model's predictions of them; and the groups that
        were left out whole.

    Attributes
    ----------
    labels, residuals : array
        For the rows that the process has observed.
    stacking_weight : float
        The model's in the best blend of the two. The rest of a gap between them is its error.
    gap_size : float
        That of a typical gap, in the surrogate's deviations.
    """

    def __init__(
        self,
        surrogate: GaussianProcess,
        left_out: Marginals,
        labels: Floats,
        held_out: Floats,
        groups: Positions,
    ) -> None:
        self.transform = surrogate.transform
        self.known = surrogate.observed.positions
        self.all_residuals = (labels - held_out)[~np.isnan(labels)]
        self.labels = labels[self.known]
        held_out = held_out[self.known]
        self.groups = groups[self.known]
        self.n_groups = len(np.unique(groups[self.known]))
        self.residuals = self.labels - held_out
        self.values = surrogate.sites.values[:, 0]
        likely = expected_values(*left_out, self.transform(self.labels), surrogate.observed.sides)
        deviations: Floats = np.sqrt(left_out.variance)
        self.own_misses = (likely - left_out.mean) / deviations
        weight = stacking_weight(left_out, likely, self.transform.of_guesses(held_out))[0]
        self.stacking_weight = float(np.clip(weight, 0, 1))
        gaps, deviations = self._in_label_units(left_out.mean, deviations, held_out)
        self.gap_size = float(np.sqrt(np.mean(gaps**2) / np.mean(deviations**2)))
        self.unforeseen = abs(self.residuals - (1 - self.stacking_weight) * gaps) / deviations
        self.ratios = abs(self.residuals) / np.hypot(gaps, deviations)

    def mean(self, kriging: Kriging, predictions: Floats, power: int) -> Mean:
        """Return the MAE (power 1) or RMSE (power 2) over some rows."""
        deviations = np.sqrt(kriging.variance + kriging.unseen)
        gaps, deviations = self._in_label_units(
            kriging.weights @ self.values, deviations, predictions
        )
        # By unlabelled and labelled row, two readings of the error if both fare alike.
        foreseen = abs((1 - self.stacking_weight) * gaps)[:, None]
        rest = np.outer(deviations, self.unforeseen)
        # These are the means of |foreseen + rest| and |foreseen - rest|, or of their squares.
        summed = np.maximum(foreseen, rest) if power == 1 else foreseen**2 + rest**2
        losses = (summed + np.outer(np.hypot(gaps, deviations), self.ratios) ** power) / 2
        parts = kriging.shares * losses
        mean = parts.sum(axis=1).mean()
        plain, sampled = (np.mean(abs(r) ** power) for r in (self.all_residuals, self.residuals))
        if not mean:
            return Mean(0.0, 0.0, float(plain ** (1 / power)))
        influence = (parts - kriging.shares * mean).mean(axis=0) / mean
        variance = (np.bincount(self.groups, influence) ** 2).sum()
        variance += (kriging.shares * (losses / mean - 1) ** 2).sum() / len(parts) ** 2
        # With tails heavier than an exponential's, how many outliers were drawn is itself luck.
        sizes = abs(self.all_residuals) / (abs(self.all_residuals).mean() or 1)
        variance += power**2 * max(sizes.var() - 1, 0) / len(sizes)
        # If the residuals were sampled, this takes out the luck of that sample.
        mean *= plain / sampled if sampled else 1
        return Mean(mean ** (1 / power), variance / power**2, float(plain ** (1 / power)))

    def fantasise(
        self, kriging: Kriging, rows: Positions, n: int, rng: np.random.Generator
    ) -> Floats:
        """Draw `n` sets of labels that some of the rows might have."""
        deviations = np.sqrt(kriging.shares[rows] @ self.own_misses**2 * kriging.variance[rows])
        surprises = deviations * correlated_normals(kriging, rows, n, rng)
        return self.transform.inverse(kriging.weights[rows] @ self.values + surprises)

    def _in_label_units(
        self, mean: Floats, deviations: Floats, predictions: Floats
    ) -> tuple[Floats, Floats]:
        """Return the gaps from the model's predictions to the process's, and its deviations."""
        # Past an end of the range both would be that end, and any miss there would seem vast.
        endless = replace(self.transform, low=-np.inf, high=np.inf)
        low, high = (endless.inverse(mean + sign * deviations) for sign in (-1, 1))
        least = 1e-3 * deviations / self.transform.slope(self.labels).max()
        return self.transform.inverse(mean) - predictions, np.maximum((high - low) / 2, least)
