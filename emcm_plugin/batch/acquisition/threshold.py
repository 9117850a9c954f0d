"""Learn each row's side of a threshold, by variance reduction where that side is in doubt."""

from dataclasses import dataclass, replace

import numpy as np

from emcm_plugin._typing import Floats
from emcm_plugin.batch.acquisition.base import (
    Acquisition,
    Gains,
    Population,
    Scorer,
    Screen,
    Weighted,
)
from emcm_plugin.batch.acquisition.chances import for_screening
from emcm_plugin.batch.acquisition.integration import IntegrationPoints
from emcm_plugin.batch.acquisition.variance import VarianceReduction
from emcm_plugin.surrogate.gaussian_process import GaussianProcess
from emcm_plugin.surrogate.posterior import Posterior
from emcm_plugin.surrogate.rows import Rows

# In deviations of the labels: how far from the threshold a candidate still counts as beside it.
# A sure surrogate would learn as much from remote rows, which holds only if its kernel is right.
_BESIDE = 0.3


@dataclass(frozen=True)
class Threshold(Acquisition):
    """The fall in the share of the population that is on the wrong side."""

    surrogate: GaussianProcess
    value: float

    def over(self, population: Population) -> Scorer:
        """Return the gains of any rows, given any pending ones."""
        posterior = self.surrogate.posterior(population.rows)
        logs = self._log_doubt(posterior)
        errors = np.exp(np.minimum(logs - logs[~population.is_far].max(), 0))
        known = self.surrogate.latent, posterior.joint, IntegrationPoints(population, errors)

        def gains(rows: Rows, pending: Rows) -> Gains:
            at = population.find(rows)
            own = posterior[at] if (at >= 0).all() else self.surrogate.posterior(rows)
            return Weighted(VarianceReduction(*known, rows, pending), self._log_doubt(own, _BESIDE))

        return gains

    def screen(self, population: Population) -> Screen:
        """Return its quick estimate."""
        quick, needs, width = for_screening({0: self.surrogate})
        return Screen(replace(self, surrogate=quick[0])._logs, needs, width, is_sampled=True)

    def _logs(self, rows: Rows) -> Floats:
        return self._log_doubt(self.surrogate.posterior(rows))

    def _log_doubt(self, posterior: Posterior, margin: float = 0) -> Floats:
        """Return the log of a weight that falls with the deviations from the threshold."""
        lead = posterior.mean - posterior.transform(np.array([self.value]))
        return np.asarray(-(lead**2) / (posterior.variance + margin**2) / 2)

    def __str__(self) -> str:
        return "integrated variance reduction, weighted by the chance of the wrong side"
