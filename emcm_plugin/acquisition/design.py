"""A design for when labels say nothing yet."""

from dataclasses import dataclass, replace

from emcm_plugin.acquisition.base import Gains, Population, Screen
from emcm_plugin.acquisition.error import Members
from emcm_plugin.acquisition.variance import VarianceReduction
from emcm_plugin.surrogate.kernels import DefaultKernel
from emcm_plugin.surrogate.process import Process
from emcm_plugin.surrogate.rows import Rows

# A smooth model learns most from the edges, and a local one from typical rows.
_SMOOTH_STRETCH, _SMOOTH_NOISE, _LOCAL_STRETCH = 0.2, 1e-4, 1.5


@dataclass(frozen=True)
class Design:
    """Variance reduction in the prior kernel, weighted by any members' disagreement."""

    prior: DefaultKernel
    labelled: Rows
    reason: str
    is_smooth: bool = False
    members: Members | None = None

    def gains(self, rows: Rows, pending: Rows, population: Population) -> Gains:
        """Return the gains of `rows`, given that the `pending` ones will be labelled."""
        kernel = self.prior
        if self.is_smooth and not kernel.has_bits:
            kernel = replace(kernel, stretch=kernel.stretch * _SMOOTH_STRETCH, noise=_SMOOTH_NOISE)
        elif not kernel.has_bits:
            kernel = replace(kernel, stretch=kernel.stretch * _LOCAL_STRETCH)
        process = Process(kernel, kernel.noise).condition(self.labelled)
        before = process.posterior(population.rows)
        errors = before.variance
        if self.members:
            errors = self.members.squared_errors(population.rows).sum(axis=1)
        return VarianceReduction(process, rows, pending, population, before, errors)

    def screen(self, population: Population) -> Screen | None:
        """Return the members' quick estimate. Without them, a uniform sample will do."""
        return self.members.screen(population) if self.members else None

    def __str__(self) -> str:
        return f"a space-filling design, since {self.reason} (kernel: {self.prior.name})"
