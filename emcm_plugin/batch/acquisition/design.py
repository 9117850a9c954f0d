"""A design for when labels say nothing yet."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse

from emcm_plugin._typing import Matrix
from emcm_plugin.batch.acquisition.base import Acquisition, Population, Scorer, Screen
from emcm_plugin.batch.acquisition.coverage import Covering
from emcm_plugin.batch.acquisition.integration import IntegrationPoints
from emcm_plugin.batch.acquisition.variance import VarianceReduction
from emcm_plugin.batch.guesser import LabelGuesser
from emcm_plugin.surrogate.inference import LatentProcess
from emcm_plugin.surrogate.kernels import DefaultKernel
from emcm_plugin.surrogate.rows import Rows
from emcm_plugin.tables.encoder import column_extremes


@dataclass(frozen=True)
class Design(Acquisition):
    """Coverage, or variance reduction among fingerprints, weighted by any members' errors."""

    prior: DefaultKernel
    labelled: Rows
    reason: str
    guesser: LabelGuesser | None = None

    def over(self, population: Population) -> Scorer:
        """Return the gains of any rows, given any pending ones."""
        kernel = self.prior
        errors = None
        if self.guesser:
            errors = self.guesser.squared_errors(population.rows).sum(axis=1)
            errors[population.is_far] = np.median(errors)
        if not kernel.has_fingerprints:
            # Scaled by its range, a column that separates clusters outweighs one of noise.
            low, high = column_extremes(population.rows.smooth[~population.is_far], 0)
            place = partial(_scaled, sparse.diags(1 / np.where(high > low, high - low, 1)))
            errors = np.ones(len(population.mass)) if errors is None else errors
            return Covering(place, place(self.labelled), IntegrationPoints(population, errors))
        process = LatentProcess(kernel, kernel.noise).condition(self.labelled)
        before = process.at(population.rows)
        errors = before.variance if errors is None else errors
        return partial(VarianceReduction, process, before, IntegrationPoints(population, errors))

    def screen(self, population: Population) -> Screen | None:
        """Return the members' quick estimate. Without them, a uniform sample will do."""
        return self.guesser.screen(population) if self.guesser else None

    def __str__(self) -> str:
        kernel = f" (kernel: {self.prior.name})" if self.prior.has_fingerprints else ""
        return f"a space-filling design, since {self.reason}{kernel}"


def _scaled(scales: Matrix, rows: Rows) -> Matrix:
    return rows.smooth @ scales
