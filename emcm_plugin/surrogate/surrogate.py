"""The surrogate: a Gaussian process of some outputs, on a scale that suits them."""

from dataclasses import dataclass, replace

import numpy as np

from emcm_plugin.aliases import Floats
from emcm_plugin.surrogate.outputs import Outputs
from emcm_plugin.surrogate.process import Posterior, Process
from emcm_plugin.surrogate.rows import Rows
from emcm_plugin.surrogate.warping import Warp


@dataclass(frozen=True)
class Surrogate:
    """A Gaussian process of some outputs.

    Attributes
    ----------
    rows, labels, weights : Rows and arrays
        The rows on which those outputs were measured, their labels, and their positive weights.
    warp : Warp
        From labels to the process's scale.
    amplitude : float
        What the process's variances are multiplied by to match its left-out residuals.
    trust : float
        The weight of the user's model in `mean`, from 0 to 1.
    """

    outputs: Outputs
    rows: Rows
    labels: Floats
    weights: Floats
    process: Process
    warp: Warp
    amplitude: float = 1.0
    trust: float = 0.0

    @property
    def left_out_misfit(self) -> float:
        """The mean negative log density of each label, in its own unit, given the others."""
        variances = self.amplitude * self.process.variances[:, None]
        slopes = self.warp.slope(self.labels[self.process.basis])
        misfits = self.process.residuals**2 / variances + np.log(variances / slopes**2)
        return float(misfits.mean() / 2)

    def stacked(self, held_out: Floats) -> "Surrogate":
        """Blend in the user's model, as far as its `held_out` predictions beat the process's."""
        basis, residuals = self.process.basis, self.process.residuals
        theirs = self.outputs.of(held_out[self.outputs.measured[basis]])
        gaps = residuals - self.warp(self.labels[basis]) + self.warp(theirs)
        weights = self.weights[basis, None]
        trust = (weights * residuals * gaps).sum() / ((weights * gaps**2).sum() or 1)
        trust = float(np.clip(np.round(trust, 6), 0, 1))
        before, after = ((weights * r**2).sum() for r in (residuals, residuals - trust * gaps))
        narrowing = max(after / before, 1e-8) if before else 1
        return replace(self, trust=trust, amplitude=self.amplitude * narrowing)

    def mean(self, posterior: Posterior, rows: Rows) -> Floats:
        """Return the rows' expected labels, on the process's scale."""
        if not self.trust:
            return posterior.mean
        theirs = self.warp(self.outputs.of(rows.predictions))
        return posterior.mean + self.trust * (theirs - posterior.mean)

    def deviation(self, posterior: Posterior, *, with_noise: bool) -> Floats:
        """Return the deviation of the labels, or of their noiseless values, on that scale."""
        variance = posterior.variance + with_noise * self.process.noise
        return np.sqrt(self.amplitude * np.maximum(variance, 1e-14 * posterior.prior) + 1e-100)

    def __str__(self) -> str:
        n_rows, rank = len(self.labels), len(self.process.basis)
        notes = [f"a Gaussian process of {n_rows} labels", f"kernel: {self.process.kernel.name}"]
        notes += [f"of rank {rank}, since there are more labels"] * (rank < n_rows)
        notes += [str(self.warp.bend)] * bool(self.warp.bend)
        notes += [f"{self.trust:.0%} the model, by its held-out errors"] * bool(self.trust)
        return "; ".join(notes)
