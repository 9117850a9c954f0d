"""What a surrogate believes of some rows' labels. Picks, intervals and chances read only this."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, special

from emcm_plugin._typing import Floats, Positions
from emcm_plugin.surrogate import student
from emcm_plugin.surrogate.inference import JointNormal, noisy_cholesky
from emcm_plugin.surrogate.transforms import OutputTransform

IMPOSSIBLE = -1e6  # the log of no chance, which can still be added and subtracted
_JITTER = 1e-10
_QUADRATURE = (np.arange(128) + 0.5) / 128


@dataclass(frozen=True)
class Posterior:
    """One target's joint t distribution at some rows.

    Attributes
    ----------
    transform : OutputTransform
        The distribution is on its scale. Methods take and give labels in their own unit.
    degrees : int
        Of freedom.
    mean, variance : array of shape (n_rows,)
        The centre and squared scale of each row's noiseless value.
    noise, offset_variance : array of shape (n_rows,)
        What a measurement adds to that square, and what a level or a group that no label has adds.
    joint : JointNormal
        The latent function at these rows in the most probable kernel, which gives the correlations.
    results : array of shape (n_rows,)
        The labels that are known in advance, and so certain, with NaN for the rest.
    """

    transform: OutputTransform
    degrees: int
    mean: Floats
    variance: Floats
    noise: Floats
    offset_variance: Floats
    joint: JointNormal
    results: Floats

    def given(self, results: Floats) -> "Posterior":
        """Return the posterior, once the labels that are not NaN are known."""
        is_known = ~np.isnan(results)
        return replace(
            self,
            mean=np.where(is_known, self.transform(np.nan_to_num(results)), self.mean),
            variance=np.where(is_known, 1e-100, self.variance),
            noise=self.noise * ~is_known,
            offset_variance=self.offset_variance * ~is_known,
            results=results,
        )

    def __getitem__(self, rows: Positions) -> "Posterior":
        names = "mean", "variance", "noise", "offset_variance", "joint", "results"
        return replace(self, **{name: getattr(self, name)[rows] for name in names})

    @property
    def spread(self) -> Floats:
        """The scale of each row's label, as it would be measured."""
        return np.asarray(np.sqrt(self.variance + self.noise + self.offset_variance))

    def covariance(self, other: "Posterior") -> Floats:
        """Return that of the noiseless values with other rows', as a product of scales."""
        mine, theirs = (np.sqrt(p.variance / p.joint.given_labels) for p in (self, other))
        offsets = np.sqrt(np.outer(self.offset_variance, other.offset_variance))
        return np.asarray(self.joint.covariance(other.joint) * mine[:, None] * theirs + offsets)

    def quantile(self, level: float) -> Floats:
        """Return what each label lies below with this chance."""
        return self._labels(self.mean + self.spread * special.stdtrit(self.degrees, level))

    def moments(self) -> tuple[Floats, Floats]:
        """Return each label's mean and standard deviation."""
        steps = special.stdtrit(self.degrees, _QUADRATURE)
        labels = self.transform.inverse(self.mean[:, None] + np.outer(self.spread, steps))
        return labels.mean(axis=1), labels.std(axis=1)

    def log_between(self, low: Floats | float, high: Floats | float) -> Floats:
        """Return, by row and pair of bounds, the log chance of a label within them or on one."""
        low, high = np.broadcast_arrays(np.atleast_1d(low), np.atleast_1d(high))
        transform = self.transform
        spread = self.spread[:, None]
        # A label at the end of its range stands for every value beyond.
        start = np.where(low <= transform.low, -np.inf, transform(low))
        end = np.where(high >= transform.high, np.inf, transform(high))
        ends = ((part - self.mean[:, None]) / spread for part in (start, end))
        logs = student.log_between(next(ends), next(ends), self.degrees)
        logs[:, (low > np.minimum(high, transform.high)) | (high < transform.low)] = IMPOSSIBLE
        known = np.flatnonzero(~np.isnan(self.results))
        results = self.results[known, None]
        logs[known] = np.where((results >= low) & (results <= high), 0, IMPOSSIBLE)
        return logs

    def sample(self, n: int, rng: np.random.Generator, *, with_noise: bool) -> Floats:
        """Return joint draws of the labels, or of their noiseless values, by draw and row."""
        normals = rng.normal(size=(n, len(self.mean)))
        return self.from_normals(normals, rng.random(n), with_noise * np.eye(len(self.mean)))

    def from_normals(self, normals: Floats, tails: Floats, noise_correlation: Floats) -> Floats:
        """Turn standard normals, by draw and row, into joint draws of the labels.

        Each normal moves its own row and the later ones. So targets whose normals are correlated
        get draws that are correlated. `tails` has a uniform number for each draw.
        """
        noise = np.sqrt(np.outer(self.noise, self.noise)) * noise_correlation
        steps = correlated(normals, self.covariance(self) + noise)
        widths = np.sqrt(self.degrees / special.chdtri(self.degrees, tails))
        return self._labels(self.mean + widths[:, None] * steps)

    def _labels(self, values: Floats) -> Floats:
        return np.where(np.isnan(self.results), self.transform.inverse(values), self.results)

    def condition(self, row: int) -> None:
        """Take it that a row will be measured. Only `remaining` changes."""
        self.joint.condition(row)

    @property
    def remaining(self) -> Floats:
        """The share of each row's variance that the rows to be measured will leave."""
        return np.asarray(np.clip(self.joint.variance / self.joint.given_labels, 1e-12, 1))


def correlated(normals: Floats, covariance: Floats) -> Floats:
    """Give standard normals, by draw and row, a covariance (Rasmussen and Williams, A.2)."""
    jitter = _JITTER * covariance.max() + 1e-300
    try:
        cholesky = noisy_cholesky(covariance.copy(), jitter)
    except np.linalg.LinAlgError:
        # Among near copies, rounding leaves it indefinite. Pivoting finds the part that is not.
        root, pivots, rank, _ = linalg.lapack.dpstrf(covariance.T, overwrite_a=True)
        root = np.triu(root[:rank])[:, np.argsort(pivots)]
        covariance = root.T @ root
        cholesky = noisy_cholesky(covariance, _JITTER * covariance.max() + 1e-300)
    return normals @ cholesky.T
