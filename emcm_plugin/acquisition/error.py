"""Cut the model's expected squared error, by variance reduction in the surrogate's kernel."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from emcm_plugin.acquisition.base import Gains, Population, Screen
from emcm_plugin.acquisition.variance import VarianceReduction
from emcm_plugin.aliases import Floats
from emcm_plugin.surrogate.outputs import Outputs
from emcm_plugin.surrogate.process import Posterior
from emcm_plugin.surrogate.rows import Rows
from emcm_plugin.surrogate.surrogate import Surrogate
from emcm_plugin.surrogate.trees import Trees

SCREENING_MEMBERS = 8  # they are half of a scan's time
# A row is drawn by this power of its error. At 1 a small, rough region is missed, and at 6 picks
# clump.
_SHARPNESS = 2
_MEDIAN_MISS = 0.6745  # of a standard normal
_NOISE_POWER = 6  # at 3 a noisy corner is still chased, and clean tables lose nothing by 6


@dataclass(frozen=True)
class Members:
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
        """Return an estimate from the spread of a few members."""
        typical = population.mass @ self.guess(population.rows, SCREENING_MEMBERS).var(axis=1)
        scales = self.outputs.weights / np.where(typical > 0, typical, np.inf)
        needs = frozenset(["guesses"] * (self.trees is None))
        width = SCREENING_MEMBERS * len(scales)
        return Screen(partial(self._log_spread, scales), True, needs, width)

    def _log_spread(self, scales: Floats, rows: Rows) -> Floats:
        spread = self.guess(rows, SCREENING_MEMBERS).var(axis=1) @ scales
        return np.asarray(_SHARPNESS * np.log(np.clip(spread, 1e-12, 1e12)))


@dataclass(frozen=True)
class ErrorReduction:
    """The fall in the model's error over the population."""

    surrogate: Surrogate
    members: Members

    def gains(self, rows: Rows, pending: Rows, population: Population) -> Gains:
        """Return the gains of `rows`, given that the `pending` ones will be labelled."""
        process = self.surrogate.process
        before = process.posterior(population.rows)
        power = self._power  # at 0, this is plain variance reduction
        errors = self._squared_errors(population.rows, before) ** power
        errors *= before.variance[:, None] ** (1 - power)
        typical = population.mass @ errors
        errors = errors / np.where(typical > 0, typical, np.inf) @ self.surrogate.outputs.weights
        errors = np.where(population.mass > 0, errors, population.mass @ errors)
        return VarianceReduction(process, rows, pending, population, before, errors)

    def screen(self, population: Population) -> Screen:
        """Return its quick estimate."""
        return self.members.screen(population)

    def _squared_errors(self, rows: Rows, posterior: Posterior) -> Floats:
        """Return the model's squared gap to the surrogate's mean, plus that mean's variance."""
        if self.members.trees is None:
            return self.members.squared_errors(rows)
        surrogate = self.surrogate
        local = local_amplitude(surrogate, posterior)
        mean = surrogate.warp.inverse(posterior.mean)
        variance = local * posterior.variance[:, None] / surrogate.warp.slope(mean) ** 2
        return np.asarray(variance + (mean - surrogate.outputs.of(rows.predictions)) ** 2)

    @property
    def _power(self) -> float:
        """How far to follow the errors: among noisy labels, large ones are mostly bad luck."""
        if self.members.trees is None:
            return 1.0
        process = self.surrogate.process
        # A kernel may take noise for detail, and then still misses the typical label.
        missed = (np.median(abs(process.residuals)) / _MEDIAN_MISS) ** 2
        noise = max(self.surrogate.amplitude * process.noise, float(missed))
        return float(max(1 - noise, 0) ** _NOISE_POWER)

    def __str__(self) -> str:
        return "integrated variance reduction, weighted by the model's expected squared error"


def local_amplitude(surrogate: Surrogate, posterior: Posterior) -> Floats:
    """Return the squared standardised leave-one-out residuals near each row, by output.

    They show where a stationary kernel is too sure.
    """
    process = surrogate.process
    shares = process.weights(posterior) ** 2 + 1e-12
    ratios = process.residuals**2 / process.variances[:, None]
    return np.asarray(shares.T @ ratios / shares.sum(axis=0)[:, None])
