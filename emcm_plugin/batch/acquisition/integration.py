"""Sum a candidate's effect over the population from a sample, so no matrix is pool by pool."""

import numpy as np

from emcm_plugin._typing import Floats
from emcm_plugin.batch.acquisition.base import Population
from emcm_plugin.surrogate.rows import Rows
from emcm_plugin.tables.ranking import drawn_by_weight

INTEGRATION_POINTS = 512  # 16 MB of float64 against a shortlist of 4,096


class IntegrationPoints:
    """Rows of the population, drawn by their mass times their `errors`.

    Attributes
    ----------
    positions : array of int
    weights : array
        The share of all the error that each stands for.
    """

    def __init__(self, population: Population, errors: Floats, limit: int | None = None) -> None:
        self.population = population
        errors = errors / (population.mass @ errors or 1)
        self.positions, self.weights = drawn_by_weight(
            population.mass * errors, limit or INTEGRATION_POINTS
        )
        self._own_weights = population.own_mass * errors
        self._own_weights[self.positions] -= self.weights

    def own_weights(self, rows: Rows) -> Floats:
        """Return what the sum lacks of each row's effect on itself.

        A point stands for many rows, but for itself only once.
        """
        at = self.population.find(rows)
        return np.where(at >= 0, self._own_weights[at], 0)
