"""Learn each row's side of a threshold, by variance reduction where that side is in doubt."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from emcm_plugin.acquisition.base import Population, Scorer, Screen
from emcm_plugin.acquisition.belief import for_screening
from emcm_plugin.acquisition.integration import IntegrationPoints
from emcm_plugin.acquisition.variance import VarianceReduction
from emcm_plugin.aliases import Floats
from emcm_plugin.surrogate.process import Posterior
from emcm_plugin.surrogate.rows import Rows
from emcm_plugin.surrogate.surrogate import Surrogate


@dataclass(frozen=True)
class Threshold:
    """The fall in the share of the population that is on the wrong side."""

    surrogate: Surrogate
    value: float

    def over(self, population: Population) -> Scorer:
        """Return the gains of any rows, given any pending ones."""
        process = self.surrogate.process
        before = process.posterior(population.rows)
        logs = self._log_wrong(population.rows, before)
        errors = np.exp(np.minimum(logs - logs[population.mass > 0].max(), 0))
        return partial(VarianceReduction, process, before, IntegrationPoints(population, errors))

    def screen(self, population: Population) -> Screen:
        """Return its quick estimate."""
        quick, needs, width = for_screening({0: self.surrogate})
        return Screen(replace(self, surrogate=quick[0])._log_wrong, True, needs, width)

    def _log_wrong(self, rows: Rows, posterior: Posterior | None = None) -> Floats:
        surrogate = self.surrogate
        posterior = surrogate.process.posterior(rows) if posterior is None else posterior
        lead = surrogate.mean(posterior, rows)[:, 0] - surrogate.warp(np.array([self.value]))
        return np.asarray(-((lead / surrogate.deviation(posterior, with_noise=False)) ** 2) / 2)

    def __str__(self) -> str:
        return "integrated variance reduction, weighted by the chance of the wrong side"
