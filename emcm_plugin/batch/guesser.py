"""Guess the labels that rows would get, on the scale on which the model is fitted."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from emcm_plugin._typing import Floats
from emcm_plugin.batch.acquisition.base import Gains, Population, Screen, Weighted
from emcm_plugin.batch.extra_trees import ExtraTrees
from emcm_plugin.batch.fitted_scale import loss_curve
from emcm_plugin.batch.fitter import Fitter
from emcm_plugin.batch.noise import LearnableShare
from emcm_plugin.surrogate.outputs import Outputs
from emcm_plugin.surrogate.rows import Rows
from emcm_plugin.surrogate.transforms import Curve

_SCREENING_MEMBERS = 8  # they are half of a scan's time


@dataclass(frozen=True)
class LabelGuesser:
    """The committee of Equation 14, for some outputs: our extra-trees, or else the user's members.

    Attributes
    ----------
    curve : Curve or None
        From the labels to the scale of the model's loss.
    """

    outputs: Outputs
    curve: Curve | None = None
    trees: ExtraTrees | None = None
    learnable: LearnableShare | None = None

    @classmethod
    def fit(cls, fitter: Fitter, outputs: Outputs, n_members: int) -> "LabelGuesser":
        """Fit the trees, unless the user gave a committee."""
        query = fitter.query
        guesser = cls(outputs)
        if len(outputs.columns) == 1:
            guesser = cls(outputs, loss_curve(query.loss, fitter.labels, outputs.columns[0]))
        if fitter.reader.members:
            return guesser
        measured = outputs.measured
        labels = guesser.on_scale(outputs.labels(fitter.labels))
        points = fitter.rows[measured].coordinates
        weights = fitter.weights[measured]
        trees = ExtraTrees(points, labels, weights, n_members, query.rng, fitter.n_jobs)
        learnable = LearnableShare(trees, fitter.others.coordinates, query.rng)
        return replace(guesser, trees=trees, learnable=learnable)

    def on_scale(self, labels: Floats) -> Floats:
        """Return labels on the scale of the model's loss."""
        return labels if self.curve is None else self.curve(labels)

    def predictions(self, rows: Rows) -> Floats:
        """Return the model's `f(x)`, by row and output."""
        return self.on_scale(self.outputs.of(rows.predictions))

    def guesses(self, rows: Rows, n_members: int | None = None) -> Floats:
        """Return the members' `y_k(x)`, by row, member and output."""
        if self.trees is None:
            return self.on_scale(self.outputs.of(rows.guesses[:, :n_members]))
        return self.trees.guess(rows.coordinates, n_members)

    def gaps(self, rows: Rows) -> Floats:
        """Return `y_k(x) - f(x)`, by row, member and output."""
        return self.guesses(rows) - self.predictions(rows)[:, None]

    def squared_errors(self, rows: Rows) -> Floats:
        """Return, by row and output, the squared error that the members expect of the model."""
        gaps = self.gaps(rows)
        # A single member is noisier than a label, so its variance counts half.
        return np.asarray(gaps.mean(axis=1) ** 2 + gaps.var(axis=1) / 2)

    def discount(self, rows: Rows) -> Floats:
        """Return a factor for each row, which is below 1 where the error is mostly noise."""
        if self.learnable is None:
            return np.ones(len(rows))
        return self.learnable.discount(rows.coordinates)

    def less_noisy_labels(self, gains: Gains, rows: Rows, power: float) -> Gains:
        """Return some rows' gains times a power of their discount, since noise blurs a label."""
        return Weighted(gains, power * np.log(self.discount(rows)))

    def scales(self, typical: Floats) -> Floats:
        """Return what turns each output's typical error into its weight."""
        return np.asarray(self.outputs.weights / np.where(typical > 0, typical, np.inf))

    def screen(self, population: Population) -> Screen:
        """Return a few members' spread, which stands in for the gain without asking the model."""
        scales = self.scales(population.mass @ self._spread(population.rows))
        needs = frozenset(["guesses"] if self.trees is None else [])
        width = _SCREENING_MEMBERS * len(scales)
        return Screen(partial(self._log_spread, scales), needs, width, is_sampled=True)

    def _spread(self, rows: Rows) -> Floats:
        return np.asarray(self.guesses(rows, _SCREENING_MEMBERS).var(axis=1))

    def _log_spread(self, scales: Floats, rows: Rows) -> Floats:
        return np.log(np.clip(self._spread(rows) @ scales, 1e-12, 1e12) * self.discount(rows))
