"""Cut the model's expected squared error, by variance reduction in the surrogate's kernel."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from emcm_plugin._typing import Floats
from emcm_plugin.batch.acquisition.base import Population, Scorer, Screen
from emcm_plugin.batch.acquisition.integration import IntegrationPoints
from emcm_plugin.batch.acquisition.variance import VarianceReduction
from emcm_plugin.surrogate.extra_trees import Trees
from emcm_plugin.surrogate.outputs import Outputs
from emcm_plugin.surrogate.points import Rows
from emcm_plugin.surrogate.process import Gaussian
from emcm_plugin.surrogate.surrogate import Surrogate

SCREENING_MEMBERS = 8  # they are half of a scan's time
_MEDIAN_MISS = 0.6745  # of a standard normal
_NOISE_POWER = 6  # at 3 a noisy corner is still chased, and clean tables lose nothing by 6


@dataclass(frozen=True)
class LabelGuesser:
    """Those who guess some outputs' labels: our trees, or else the user's committee."""

    outputs: Outputs
    trees: Trees | None

    def guess(self, rows: Rows, n_members: int | None = None) -> Floats:
        """Return guesses by row, member and output."""
        if self.trees is None:
            return self.outputs.of(rows.guesses[:, :n_members])
        return self.trees.guess(rows.points.joined, n_members)

    def squared_errors(self, rows: Rows) -> Floats:
        """Return, by row and output, the squared error that they expect of the model."""
        errors = self.guess(rows) - self.outputs.of(rows.predictions)[:, None]
        # A single member is noisier than a label, so its variance counts half.
        return np.asarray(errors.mean(axis=1) ** 2 + errors.var(axis=1) / 2)

    def screen(self, population: Population) -> Screen:
        """Return a power of the error, from an estimate that does not need the model.

        One factor is a few members' spread. They blur a region's edges, so the other is the square
        of the error, as two trees learn it from the population.
        """
        rows = population.rows
        mass = population.mass
        spread = self.guess(rows, SCREENING_MEMBERS).var(axis=1)
        errors = self.squared_errors(rows)
        scales, error_scales = (self.scales(mass @ part) for part in (spread, errors))
        at = np.flatnonzero(mass)
        logs = np.log(errors[at] @ error_scales + 1e-3)[:, None]
        learnt = Trees(rows.points[at].joined, logs, np.ones(len(at)), 2, np.random.default_rng(0))
        needs = frozenset(["guesses"] if self.trees is None else [])
        width = SCREENING_MEMBERS * len(scales)
        return Screen(partial(self._logs, scales, learnt), True, needs, width)

    def scales(self, typical: Floats) -> Floats:
        """Return what turns each output's typical error into its weight."""
        return np.asarray(self.outputs.weights / np.where(typical > 0, typical, np.inf))

    def _logs(self, scales: Floats, learnt: Trees, rows: Rows) -> Floats:
        spread = self.guess(rows, SCREENING_MEMBERS).var(axis=1) @ scales
        log_errors = learnt.guess(rows.points.joined).mean(axis=(1, 2))
        return np.asarray(np.log(np.clip(spread, 1e-12, 1e12)) + 2 * log_errors)


@dataclass(frozen=True)
class ErrorReduction:
    """The fall in the model's error over the population."""

    surrogate: Surrogate
    guesser: LabelGuesser

    def over(self, population: Population) -> Scorer:
        """Return the gains of any rows, given any pending ones."""
        process = self.surrogate.process
        before = process.at(population.rows)
        power = self._power  # at 0, this is plain variance reduction
        errors = self._squared_errors(population.rows, before) ** power
        errors *= before.variance[:, None] ** (1 - power)
        errors = errors @ self.guesser.scales(population.mass @ errors)
        errors = np.where(population.mass > 0, errors, population.mass @ errors)
        return partial(VarianceReduction, process, before, IntegrationPoints(population, errors))

    def screen(self, population: Population) -> Screen:
        """Return its quick estimate."""
        return self.guesser.screen(population)

    def _squared_errors(self, rows: Rows, gaussian: Gaussian) -> Floats:
        """Return the model's squared gap to the surrogate's mean, plus that mean's variance."""
        if self.guesser.trees is None:
            return self.guesser.squared_errors(rows)
        transform = self.surrogate.transform
        mean = gaussian.mean
        local = local_variance_scale(self.surrogate, gaussian)
        deviation = np.sqrt(local * gaussian.variance[:, None])
        low, expected, high = (transform.inverse(mean + at * deviation) for at in (-1, 0, 1))
        gaps = expected - self.guesser.outputs.of(rows.predictions)
        return np.asarray(((high - low) / 2) ** 2 + gaps**2)

    @property
    def _power(self) -> float:
        """How far to follow the errors: among noisy labels, large ones are mostly bad luck."""
        if self.guesser.trees is None:
            return 1.0
        return signal_share(self.surrogate) ** _NOISE_POWER

    def __str__(self) -> str:
        return "integrated variance reduction, weighted by the model's expected squared error"


def signal_share(surrogate: Surrogate) -> float:
    """Return the share of the labels' variance that is not noise."""
    process = surrogate.process
    # A kernel may take noise for detail, and then still misses the typical label.
    missed = (np.median(abs(process.residuals)) / _MEDIAN_MISS) ** 2
    return max(1 - max(surrogate.kernel_scale * process.noise, float(missed)), 0)


def local_variance_scale(surrogate: Surrogate, gaussian: Gaussian) -> Floats:
    """Return the squared standardised leave-one-out residuals near each row, by output.

    They show where a stationary kernel is too sure.
    """
    process = surrogate.process
    return process.nearby_mean(gaussian, process.residuals**2 / process.variances[:, None])
