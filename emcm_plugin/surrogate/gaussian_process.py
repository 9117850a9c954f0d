"""The surrogate of one target: a Gaussian process on a scale that suits it, and calibrated."""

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
    fit_calibration,
    normal_misfits,
    pooled,
    widening,
)
from emcm_plugin.surrogate.inference import RANK, JointNormal, LatentProcess, Sites, sites_for
from emcm_plugin.surrogate.kernels import DefaultKernel, Kernel
from emcm_plugin.surrogate.observations import Observations
from emcm_plugin.surrogate.posterior import Posterior
from emcm_plugin.surrogate.rows import Rows
from emcm_plugin.surrogate.transforms import OutputTransform
from emcm_plugin.tables.labels import Curve

_ROUGH_RANK = 128  # a scan's deviations cost this for each label and row
_UNTESTED_VARIANCE = 0.05  # a round guess at the error of a model that has no labels to judge it


@dataclass(frozen=True)
class GaussianProcess:
    """A Gaussian process regression on transformed labels, averaged over some likely kernels.

    Several outputs may share one kernel, but only a single one can be calibrated or give a
    posterior. Methods return a new process, and leave this one as it is.

    Attributes
    ----------
    observed, transform, sites : Observations, OutputTransform and Sites
        The labels, the map onto the latent scale, and the values that stand for them there.
    latent, members : LatentProcess, and tuple of them
        In the most probable kernel, and in other likely ones.
    kernel_scale : float
        What turns the variances of a model's own kernel into those of standardised labels.
    unseen_variance : float
        What a level, a setting or a blank that no label has may add, on the latent scale.
    """

    observed: Observations
    transform: OutputTransform
    sites: Sites
    latent: LatentProcess
    members: tuple[LatentProcess, ...] = ()
    kernel_scale: float = 1.0
    calibration: Calibration = field(default_factory=Calibration)
    unseen_variance: float = 0.0

    @classmethod
    def fit(
        cls,
        observed: Observations,
        curve: Curve | None,
        kernels: Sequence[Kernel],
        rank: int = RANK,
    ) -> "GaussianProcess":
        """Condition some kernels on the labels. `tuning.py` finds the curve and the kernels.

        Parameters
        ----------
        observed : Observations
        curve : Curve or None
            What the labels pass through before they are standardised.
        kernels : sequence of Kernel
            The most probable one first.
        rank : int
            The most labels that are taken exactly.

        Raises
        ------
        LinAlgError
            If a kernel is not positive definite.
        """
        transform = observed.transform(curve)
        values = transform.at(observed.levels)(observed.labels)
        priors = [LatentProcess(kernel, kernel.noise, values.shape[1]) for kernel in kernels]
        noises = priors[0].noise / observed.weights
        sites = sites_for(priors[0], observed.rows, values, observed.sides, noises, rank)
        fitted = []
        for prior in priors:
            noises = prior.noise / observed.weights + sites.variances
            fitted.append(prior.fit(observed.rows, sites.values, noises, rank))
        return cls(observed, transform, sites, fitted[0], tuple(fitted[1:]))

    @classmethod
    def of_guesses(
        cls, unobserved: Observations, guesses: Floats, prior: DefaultKernel
    ) -> "GaussianProcess":
        """Return a process with no labels, which follows a model whose guesses are like these."""
        return cls(
            unobserved,
            OutputTransform.of(guesses),
            Sites(guesses[:0], np.ones(0)),
            LatentProcess(prior, prior.noise),
            calibration=Calibration(stacking_weight=1, variance_scale=_UNTESTED_VARIANCE),
        )

    def calibrate(
        self,
        unseen_variance: float,
        held_out: Floats | None = None,
        folds: Positions | None = None,
        n_groups: int | None = None,
    ) -> "GaussianProcess":
        """Fit the posterior's centre, scale and tails to labels that are left out.

        Parameters
        ----------
        unseen_variance : float
            See the attribute.
        held_out : array of shape (n_labels,) or None
            Another model's predictions of labels that it did not see, to be blended in.
        folds : array of shape (n_labels,) or None
            The labels that are left out together. By default, each is left out alone.
        n_groups : int or None
            How many independent groups the labels come from, if not each is its own.
        """
        basis = self.latent.basis
        process = self if folds is None else self.exact
        folds = None if folds is None else folds[basis]
        observed = self.observed[basis]
        values = self._values(observed)
        members = []
        for latent in (process.latent, *process.members):
            mean, variance = process.leave_out(folds, latent)
            members.append(Marginals(mean[:, 0], variance[:, 0]))
        left_out = pooled(members, values, observed.sides)
        guesses = None if held_out is None else self.transform.of_guesses(held_out[basis])
        in_context = None if observed.levels is None else np.flatnonzero(observed.levels == 0)
        found = fit_calibration(
            process.latent, left_out, values, observed.sides, guesses, in_context
        )
        if n_groups is not None:
            found = found.for_groups(n_groups)
        return replace(process, calibration=found, unseen_variance=unseen_variance)

    def posterior(self, rows: Rows, pending: Rows | None = None) -> Posterior:
        """Return the calibrated predictive distribution.

        Parameters
        ----------
        rows : Rows
            With what `needs` names.
        pending : Rows or None
            Rows that will be measured. They lower only the posterior's `remaining` variance.
        """
        joint = self.latent.condition(pending).at(rows)
        calibration = self.calibration
        column = self.observed.column
        marginals = self._averaged(rows, joint)
        if calibration.stacking_weight:
            guesses = self.transform.of_guesses(rows.predictions[:, column])
            marginals = marginals.blended(guesses, calibration.stacking_weight)
        mean = calibration.slope * marginals.mean
        scale: Floats = np.full(len(rows), calibration.variance_scale)
        if calibration.misses is not None:
            scale *= widening(self.latent.nearby_mean(joint, calibration.misses))
        offset_variance: Floats = np.zeros(len(rows))
        if self.unseen_variance:
            offset_variance = self.unseen_variance * rows.is_unseen
        posterior = Posterior(
            self.transform,
            calibration.degrees,
            mean,
            variance=scale * marginals.variance + 1e-100,
            noise=scale * self._noise + self._scatter(mean),
            offset_variance=offset_variance,
            joint=joint,
            results=np.full(len(rows), np.nan),
        )
        return posterior if rows.results is None else posterior.given(rows.results[:, column])

    def leave_out(
        self, folds: Positions | None = None, latent: LatentProcess | None = None
    ) -> Marginals:
        """Predict each label of the basis from the other labels, or from the other folds.

        Parameters
        ----------
        folds : array of shape (n_basis,) or None
            With these, the process must be `exact`.
        latent : LatentProcess or None
            One of the `members`, in place of the most probable kernel.

        Returns
        -------
        mean, variance : array of shape (n_basis, n_outputs) and (n_basis, 1)
            On the latent scale, noise included.
        """
        latent = latent or self.latent
        values = self.sites.values[latent.basis]
        extra = self.sites.variances[latent.basis]
        residuals = latent.residuals
        variances = latent.variances
        if folds is not None:
            to_residuals, variances = latent.leaving_out(folds)
            residuals = to_residuals @ values
        variances = np.where(extra > 0, np.maximum(variances - extra, latent.noise), variances)
        return Marginals(values - residuals, self.kernel_scale * variances[:, None])

    @cached_property
    def exact(self) -> "GaussianProcess":
        """The process of only the labels in the basis, which up to the rank is all of them."""
        basis = self.latent.basis
        if len(basis) == len(self.observed):
            return self
        sites = Sites(self.sites.values[basis], self.sites.variances[basis])
        observed = self.observed[basis]
        prior = LatentProcess(self.latent.kernel, self.latent.noise, self.latent.n_outputs)
        latent = prior.fit(observed.rows, sites.values, self.latent.noises[basis], len(basis))
        return replace(self, observed=observed, sites=sites, latent=latent)

    @property
    def rough(self) -> "GaussianProcess":
        """A quicker process in the most probable kernel, for scanning a large pool."""
        return replace(
            self,
            latent=self.latent.truncated(_ROUGH_RANK),
            members=(),
            calibration=self.calibration._replace(left_out=None, misses=None),
            unseen_variance=0.0,
        )

    @property
    def needs(self) -> frozenset[str]:
        """The attributes of `Rows` that a rough posterior reads, beside the coordinates."""
        needs = set()
        if self.calibration.stacking_weight:
            needs.add("predictions")
        if not isinstance(self.latent.kernel, DefaultKernel):
            needs.add("features")
        return frozenset(needs)

    def relabelled(self, observed: Observations) -> "GaussianProcess":
        """Return the process of another output on the same rows, which shares the kernel.

        It shares the noise too, so limits count as exact, and only the range is kept.
        """
        observed = replace(observed, sides=np.zeros_like(observed.sides))[self.latent.basis]
        transform = observed.transform(None)
        sites = Sites(transform.at(observed.levels)(observed.labels), np.zeros(len(observed)))
        latent = self.exact.latent.relabelled(sites.values)
        return GaussianProcess(observed, transform, sites, latent, kernel_scale=self.kernel_scale)

    def at_level(self, level: int) -> "GaussianProcess":
        """Return the process whose posteriors are for rows at another level of the context."""
        return replace(self, transform=self.transform.at(level))

    @property
    def in_each_kernel(self) -> list["GaussianProcess"]:
        """The process in each likely kernel alone. They differ in which columns matter."""
        return [replace(self, latent=one, members=()) for one in (self.latent, *self.members)]

    @property
    def likeness(self) -> Floats:
        """How each level of a context correlates with the wanted one, over the likely kernels."""
        kernels: list[Any] = [latent.kernel for latent in (self.latent, *self.members)]
        return np.asarray(np.mean([kernel.parts[-1].likeness for kernel in kernels], axis=0))

    @property
    def left_out_misfit(self) -> float:
        """The mean negative log density of each label, in its own unit, given the others."""
        observed = self.observed[self.latent.basis]
        transform = self.transform.at(observed.levels)
        sides = observed.sides[:, None]
        misfits = normal_misfits(self.leave_out(), transform(observed.labels), sides)
        return float(np.mean(misfits - np.log(transform.slope(observed.labels)) * (sides == 0)))

    @property
    def log_skill(self) -> float:
        """How much likelier the left-out labels are under its means than under a constant."""
        values = self._values(self.observed[self.latent.basis])
        mean_square = np.mean((values - self._left_out.mean) ** 2) + 1e-300
        return float(len(values) / 2 * np.log(values.var(ddof=1) / mean_square))

    @property
    def left_out_errors(self) -> pd.Series:
        """Each exact label's standardised error when left out, by its position among the labels."""
        observed = self.observed[self.latent.basis]
        errors = (self._values(observed) - self._left_out.mean) / np.sqrt(self._left_out.variance)
        return pd.Series(errors, observed.positions)[observed.sides == 0]

    def without_own_labels(self, posterior: Posterior, labelled: Positions) -> Posterior:
        """Return the posterior, with each labelled row as it would be had its label been left out.

        `labelled` has each row's position among all the labelled rows, or -1.
        """
        left_out = self._left_out
        basis = self.observed.positions[self.latent.basis]
        at = basis.searchsorted(labelled).clip(max=len(basis) - 1)
        variance = self.calibration.variance_scale * np.maximum(left_out.variance - self._noise, 0)
        return replace(
            posterior,
            mean=np.where(basis[at] == labelled, left_out.mean[at], posterior.mean),
            variance=np.where(basis[at] == labelled, variance[at], posterior.variance),
        )

    def _averaged(self, rows: Rows, joint: JointNormal) -> Marginals:
        """Return the latent moments over all the kernels, given those in the most probable one."""
        if not self.members:
            return Marginals(joint.mean[:, 0], self.kernel_scale * joint.given_labels)
        means = np.empty((1 + len(self.members), len(rows)))
        variances = np.empty_like(means)
        for index, each in enumerate(chain([joint], (one.at(rows) for one in self.members))):
            means[index] = each.mean[:, 0]
            variances[index] = each.given_labels
        # Halfway to the most probable mean, since an average over a few kernels blurs a peak.
        mean = (means[0] + means.mean(axis=0)) / 2
        return Marginals(mean, (variances + (means - mean) ** 2).mean(axis=0))

    def _scatter(self, mean: Floats) -> Floats | float:
        """Return the scatter of single measurements, on the latent scale at these means."""
        if not self.observed.scatter:
            return 0.0
        labels = self.observed.labels
        slopes = self.transform.slope(self.transform.inverse(mean).clip(labels.min(), labels.max()))
        # Such scatter is normal, so it is scaled to the same 90% interval in the posterior's tail.
        narrowing = special.ndtri(0.95) / special.stdtrit(self.calibration.degrees, 0.95)
        return np.asarray(self.observed.scatter * (slopes * narrowing) ** 2)

    def _values(self, observed: Observations) -> Floats:
        return self.transform.at(observed.levels)(observed.labels)[:, 0]

    @property
    def _left_out(self) -> Marginals:
        assert self.calibration.left_out is not None, "The process is not calibrated."
        return self.calibration.left_out

    @property
    def _noise(self) -> float:
        return self.kernel_scale * float(np.mean([p.noise for p in (self.latent, *self.members)]))

    def __str__(self) -> str:
        n_rows = len(self.observed)
        rank = len(self.latent.basis)
        curve = self.transform.curve
        n_limits = np.count_nonzero(self.observed.sides)
        weight = self.calibration.stacking_weight
        notes = [f"a Gaussian process of {n_rows} labels", f"kernel: {self.latent.kernel.name}"]
        if rank < n_rows:
            notes.append(f"of rank {rank}, since there are more labels")
        if curve:
            notes.append(f"on {curve.name}")
        if n_limits:
            notes.append(f"{n_limits} labels are limits")
        if weight:
            notes.append(f"{weight:.0%} the model, by its held-out errors")
        return "; ".join(notes)
