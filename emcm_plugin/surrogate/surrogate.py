"""The surrogate: a Gaussian process on a scale that suits the labels, and calibrated."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from emcm_plugin._typing import Floats, Positions
from emcm_plugin.surrogate.calibration import (
    Calibration,
    Marginals,
    calibrate,
    normal_misfits,
    pooled,
    widening,
)
from emcm_plugin.surrogate.censoring import Sites, sites_for
from emcm_plugin.surrogate.kernels import DefaultKernel, Kernel
from emcm_plugin.surrogate.observations import Observations
from emcm_plugin.surrogate.posterior import Posterior
from emcm_plugin.surrogate.process import RANK, Process
from emcm_plugin.surrogate.rows import Rows
from emcm_plugin.surrogate.transforms import OutputTransform

_SCREENING_RANK = 128  # a scan's deviations cost this for each label and row
_UNTESTED_VARIANCE = 0.05  # a round guess at the error of a model that has no labels to judge it


@dataclass(frozen=True)
class Surrogate:
    """A Gaussian process of some outputs. That of a single one can be calibrated, and asked.

    Attributes
    ----------
    process, members : Process, and tuple of them
        In the most probable kernel, and in other likely ones, over which the posterior averages.
    kernel_scale : float
        What turns the variances of a model's own kernel into those of standardised labels.
    column : int
        Which of the rows' `predictions` and `results` are this target's.
    unseen_variance : float
        What a level, a setting or a blank that no label has may add, on the process's scale.
    scatter : float
        The variance that a single measurement has beyond a label's, in the labels' unit.
    """

    known: Observations
    transform: OutputTransform
    sites: Sites
    process: Process
    members: tuple[Process, ...] = ()
    kernel_scale: float = 1.0
    calibration: Calibration = field(default_factory=Calibration)
    column: int = 0
    unseen_variance: float = 0.0
    scatter: float = 0.0

    @classmethod
    def fit(
        cls,
        known: Observations,
        transform: OutputTransform,
        kernel: Kernel,
        noise: float,
        rank: int = RANK,
    ) -> "Surrogate":
        """Observe the labels. Raises LinAlgError if the kernel is not positive definite."""
        process = Process(kernel, noise, known.labels.shape[1])
        noises = noise / known.weights
        values = transform.at(known.levels)(known.labels)
        sites = sites_for(process, known.rows, values, known.sides, noises, rank)
        fitted = process.fit(known.rows, sites.values, noises + sites.variances, rank)
        return cls(known, transform, sites, fitted)

    @classmethod
    def of_guesses(
        cls, no_rows: Rows, guesses: Floats, prior: DefaultKernel, column: int
    ) -> "Surrogate":
        """Return a surrogate with no labels, which follows a model whose guesses are like these."""
        known = Observations.of(np.arange(0), no_rows, guesses[:0], np.ones(0))
        parts = (
            OutputTransform.of(guesses),
            Sites(guesses[:0], np.ones(0)),
            Process(prior, prior.noise),
        )
        return cls(known, *parts, calibration=Calibration(1, _UNTESTED_VARIANCE), column=column)

    def averaged(self, kernels: Sequence[DefaultKernel]) -> "Surrogate":
        """Return the surrogate with a member for each of these kernels."""
        known = self.known
        sites = self.sites
        members = (
            Process(kernel, kernel.noise).fit(
                known.rows, sites.values, kernel.noise / known.weights + sites.variances
            )
            for kernel in kernels
        )
        return replace(self, members=tuple(members))

    def calibrated(
        self, held_out: Floats | None = None, folds: Positions | None = None
    ) -> "Surrogate":
        """Calibrate on each label given the others, or given the other `folds`.

        `held_out` are another model's predictions of the labels, which it did not see.
        """
        if folds is not None and self.exact is not self:
            basis = self.process.basis
            return self.exact.calibrated(
                None if held_out is None else held_out[basis], folds[basis]
            )
        basis = self.process.basis
        values = self.transform.at(self.known.levels)(self.known.labels)[basis, 0]
        sides = self.known.sides[basis]
        members = [self.left_out(process, folds) for process in (self.process, *self.members)]
        guesses = None if held_out is None else self.transform.of_guesses(held_out[basis])
        left_out = pooled([Marginals(m[:, 0], v[:, 0]) for m, v in members], values, sides)
        levels = self.known.levels
        in_context = None if levels is None else np.flatnonzero(levels[basis] == 0)
        found = calibrate(self.process, left_out, values, sides, guesses, in_context)
        return replace(self, calibration=found)

    def left_out(self, process: Process, folds: Positions | None = None) -> Marginals:
        """Return, by label in the basis and output, what the others or the other folds say."""
        values = self.sites.values[process.basis]
        extra = self.sites.variances[process.basis]
        residuals = process.residuals
        variances = process.variances
        if folds is not None:
            leave_out, variances = process.leaving_out(folds)
            residuals = leave_out @ values
        variances = np.where(extra > 0, np.maximum(variances - extra, process.noise), variances)
        return Marginals(values - residuals, self.kernel_scale * variances[:, None])

    @property
    def left_out_misfit(self) -> float:
        """The mean negative log density of each label, in its own unit, given the others."""
        known = self.known[self.process.basis]
        transform = self.transform.at(known.levels)
        sides = known.sides[:, None]
        misfits = normal_misfits(self.left_out(self.process), transform(known.labels), sides)
        return float(np.mean(misfits - np.log(transform.slope(known.labels)) * (sides == 0)))

    @cached_property
    def exact(self) -> "Surrogate":
        """The surrogate of only the labels in the basis, which up to the rank is all of them."""
        basis = self.process.basis
        if len(basis) == len(self.known):
            return self
        sites = Sites(self.sites.values[basis], self.sites.variances[basis])
        known = self.known[basis]
        noises = self.process.noises[basis]
        process = self.process.unfitted.fit(known.rows, sites.values, noises, len(basis))
        return replace(self, known=known, sites=sites, process=process)

    def relabelled(self, known: Observations) -> "Surrogate":
        """Return the surrogate of another output on the same rows, which shares the kernel.

        It shares the noise too, so limits count as exact, and only the range is kept.
        """
        known = replace(known, sides=np.zeros_like(known.sides))[self.process.basis]
        transform = known.transform(None)
        sites = Sites(transform.at(known.levels)(known.labels), np.zeros(len(known)))
        process = self.exact.process.relabelled(sites.values)
        return Surrogate(known, transform, sites, process, kernel_scale=self.kernel_scale)

    def at_level(self, level: int) -> "Surrogate":
        """Return the surrogate whose posteriors are for rows at another level of the context."""
        return replace(self, transform=self.transform.at(level))

    @property
    def likeness(self) -> Floats:
        """How each level of a context correlates with the wanted one, over the likely kernels."""
        kernels: list[Any] = [process.kernel for process in (self.process, *self.members)]
        return np.asarray(np.mean([kernel.parts[-1].likeness for kernel in kernels], axis=0))

    @property
    def in_each_kernel(self) -> list["Surrogate"]:
        """The surrogate in each likely kernel alone. They differ in which columns matter."""
        return [replace(self, process=one, members=()) for one in (self.process, *self.members)]

    @property
    def log_skill(self) -> float:
        """How much likelier the left-out labels are under its means than under a constant."""
        left_out = self.calibration.left_out
        known = self.known[self.process.basis]
        assert left_out is not None
        values = self.transform.at(known.levels)(known.labels)[:, 0]
        left = np.mean((values - left_out.mean) ** 2) + 1e-300
        return float(len(values) / 2 * np.log(values.var(ddof=1) / left))

    @property
    def left_out_errors(self) -> pd.Series:
        """Each exact label's standardised error when left out, by its position among the labels."""
        left_out = self.calibration.left_out
        assert left_out is not None
        known = self.known[self.process.basis]
        values = self.transform.at(known.levels)(known.labels)[:, 0]
        errors = (values - left_out.mean) / np.sqrt(left_out.variance)
        return pd.Series(errors, known.positions)[known.sides == 0]

    @property
    def quick(self) -> "Surrogate":
        """A rougher surrogate, for scanning a large pool."""
        return replace(
            self,
            process=self.process.truncated(_SCREENING_RANK),
            members=(),
            calibration=self.calibration._replace(left_out=None, misses=None),
            unseen_variance=0.0,
        )

    def posterior(self, rows: Rows, pending: Rows | None = None) -> Posterior:
        """Return the belief about any rows. Pending rows only lower its `remaining` variance."""
        gaussian = self.process.condition(pending).at(rows)
        calibration = self.calibration
        found = Marginals(gaussian.mean[:, 0], self.kernel_scale * gaussian.given_labels)
        if self.members:
            parts = chain([gaussian], (member.at(rows) for member in self.members))
            means, variances = np.array([(p.mean[:, 0], p.given_labels) for p in parts]).swapaxes(
                0, 1
            )
            # Halfway to the most probable mean, since an average over a few kernels blurs a peak.
            mean = (means[0] + means.mean(axis=0)) / 2
            found = Marginals(mean, (variances + (means - mean) ** 2).mean(axis=0))
        if calibration.stacking_weight:
            guesses = self.transform.of_guesses(rows.predictions[:, self.column])
            found = found.blended(guesses, calibration.stacking_weight)
        found = found._replace(mean=calibration.slope * found.mean)
        scale: Floats = np.full(len(rows), calibration.variance_scale)
        if calibration.misses is not None:
            scale *= widening(self.process.nearby_mean(gaussian, calibration.misses))
        offsets: Floats = np.zeros(len(rows))
        if self.unseen_variance:
            offsets = self.unseen_variance * rows.is_unseen
        transform = self.transform
        degrees = calibration.degrees
        noise = scale * self._noise
        if self.scatter:
            labels = self.known.labels
            slopes = transform.slope(transform.inverse(found.mean).clip(labels.min(), labels.max()))
            # Such scatter is normal, so it is scaled to the same 90% interval in this tail.
            noise += (
                self.scatter * (slopes * special.ndtri(0.95) / special.stdtrit(degrees, 0.95)) ** 2
            )
        variance = scale * found.variance + 1e-100
        unknown = np.full(len(rows), np.nan)
        belief = Posterior(
            transform, degrees, found.mean, variance, noise, offsets, gaussian, unknown
        )
        return belief if rows.results is None else belief.given(rows.results[:, self.column])

    def without_own_labels(self, posterior: Posterior, labelled: Positions) -> Posterior:
        """Return the posterior, with each labelled row as it would be had its label been left out.

        `labelled` has each row's position among all the labelled rows, or -1.
        """
        left_out = self.calibration.left_out
        basis = self.known.positions[self.process.basis]
        assert left_out is not None
        at = basis.searchsorted(labelled).clip(max=len(basis) - 1)
        variance = self.calibration.variance_scale * np.maximum(left_out.variance - self._noise, 0)
        return replace(
            posterior,
            mean=np.where(basis[at] == labelled, left_out.mean[at], posterior.mean),
            variance=np.where(basis[at] == labelled, variance[at], posterior.variance),
        )

    @property
    def _noise(self) -> float:
        return self.kernel_scale * float(np.mean([p.noise for p in (self.process, *self.members)]))

    def __str__(self) -> str:
        n_rows = len(self.known)
        rank = len(self.process.basis)
        curve = self.transform.curve
        n_limits = np.count_nonzero(self.known.sides)
        weight = self.calibration.stacking_weight
        notes = [f"a Gaussian process of {n_rows} labels", f"kernel: {self.process.kernel.name}"]
        if rank < n_rows:
            notes.append(f"of rank {rank}, since there are more labels")
        if curve:
            notes.append(f"on {curve.name}")
        if n_limits:
            notes.append(f"{n_limits} labels are limits")
        if weight:
            notes.append(f"{weight:.0%} the model, by its held-out errors")
        return "; ".join(notes)
