"""Condition a kernel on labels that are exact, too many to take exactly, or only limits.

Equation numbers are those of Rasmussen and Williams (2006). All values are standardised.
"""

import copy
from typing import NamedTuple

import numpy as np
from scipy import linalg, special
from sklearn.utils import gen_batches

from emcm_plugin._typing import Floats, Positions, Sides
from emcm_plugin.surrogate.kernels import Kernel
from emcm_plugin.surrogate.rows import Rows
from emcm_plugin.tables.containers import take_rows
from emcm_plugin.tables.ranking import sample_of

RANK = 1024  # more rows than this are summarised by as many inducing points
LEAST_NOISE = 1e-10  # of the prior variance: below this, Cholesky's method loses its digits

# Of expectation propagation.
_MOST_SWEEPS = 30
_SETTLED = 0.01  # the move, in deviations, that ends them


class _Observed(NamedTuple):
    """Observed rows. They take `F'F` off the covariance, where `F = whitener @ C(basis, rows)`."""

    basis: "JointNormal"
    whitener: Floats
    alpha: Floats  # the mean moves by `C(rows, basis) @ alpha`
    is_exact: bool = False  # the whitener is then the first rows of a lower triangular matrix

    def whiten(self, values: Floats, transposed: bool = False) -> Floats:
        """Return `whitener @ values`, or the same of its transpose."""
        if not self.is_exact:
            return (self.whitener.T if transposed else self.whitener) @ values
        # A triangular product takes half the time.
        rank = len(self.whitener)
        triangle = self.whitener[:, :rank]
        product = linalg.blas.dtrmm(
            1, triangle, values[:rank].T, side=1, lower=True, trans_a=not transposed
        )
        return np.asarray(product.T)


class JointNormal:
    """The joint normal distribution of the latent function at some rows.

    Attributes
    ----------
    mean : array of shape (n_rows, n_outputs)
    prior, given_labels, variance : array of shape (n_rows,)
        The variance at first, after the labels, and after any rows that are yet to be measured.
        All outputs share it.
    factor : array of shape (rank, n_rows)
        The covariance is the kernel less `factor' factor`, and less the same of `updates`.
    updates : array of shape (n_conditioned, n_rows)
    """

    def __init__(self, kernel: Kernel, noise: float, rows: Rows, n_outputs: int) -> None:
        self.kernel = kernel
        self.noise = noise
        self.embedded = kernel.embed(rows)
        self.prior = kernel.diagonal(self.embedded, len(rows))
        self.given_labels = self.prior
        self.variance = self.prior
        self.mean: Floats = np.zeros((len(rows), n_outputs))
        self.factor: Floats = np.empty((0, len(rows)))
        self.updates: Floats = self.factor

    def __getitem__(self, rows: Positions | slice) -> "JointNormal":
        part = copy.copy(self)
        part.embedded = take_rows(self.embedded, rows)
        part.mean = self.mean[rows]
        part.prior = self.prior[rows]
        part.variance = self.variance[rows]
        part.given_labels = self.given_labels[rows]
        part.factor = self.factor[:, rows]
        part.updates = self.updates[:, rows].copy()
        return part

    def covariance(self, others: "JointNormal") -> Floats:
        """Return the covariance with other rows of the same process, before any `condition`."""
        values = self.kernel.between(self.embedded, others.embedded)
        if len(self.factor):
            values -= self.factor.T @ others.factor
        return values

    def condition(self, row: int) -> Floats:
        """Take a row as measured at its mean, and return what that takes off the deviations.

        The covariance loses the outer product of the result with itself.
        """
        covariance = self[np.array([row])].covariance(self)[0]
        column = covariance - self.updates[:, row] @ self.updates
        # No row can lose more variance than it has, though rounding may say so.
        limit = np.sqrt(self.variance)
        update = np.clip(column / np.sqrt(self.variance[row] + self.noise), -limit, limit)
        self.variance = np.maximum(self.variance - update**2, 0)
        self.updates = appended(self.updates, update)
        return update


def appended(rows: Floats, row: Floats) -> Floats:
    """Return the rows and one more, in a store that is only now and then copied."""
    store = rows.base
    count = len(rows)
    if store is None or len(store) <= count or store.shape[1:] != row.shape or not count:
        store = np.concatenate([rows, np.empty((count // 2 + 8, len(row)))])
    store[count] = row
    return np.asarray(store[: count + 1])


class LatentProcess:
    """A zero-mean process for the noiseless labels, and what has been observed of it.

    Attributes
    ----------
    noise : float
        The variance of a new label around the noiseless one.
    noises : array
        That of each label.
    basis : array of int
        The labelled rows that are inducing points, which up to the rank is all of them.
    residuals, variances : array of shape (n_basis, n_outputs) and (n_basis,)
        Each such label less its prediction from the other labels, and that prediction's variance,
        noise included (Equation 5.12).
    """

    def __init__(self, kernel: Kernel, noise: float, n_outputs: int = 1) -> None:
        self.kernel = kernel
        self.noise = noise
        self.n_outputs = n_outputs
        self.observed: list[_Observed] = []
        self.noises: Floats = np.empty(0)
        self.basis: Positions = np.arange(0)
        self.residuals: Floats = np.empty((0, n_outputs))
        self.variances: Floats = np.empty(0)

    def at(self, rows: Rows) -> JointNormal:
        """Return the predictive distribution at any rows (Equations 2.25 and 2.26)."""
        found = JointNormal(self.kernel, self.noise, rows, self.n_outputs)
        for observed in self.observed:
            cross = observed.basis.covariance(found)
            factor = observed.whiten(cross)
            found.mean += cross.T @ observed.alpha
            found.variance = np.maximum(found.variance - np.einsum("ij,ij->j", factor, factor), 0)
            if len(self.basis) and not len(found.factor):
                found.given_labels = np.maximum(found.variance, 1e-14 * found.prior) + 1e-100
            found.factor = np.vstack([found.factor, factor]) if len(found.factor) else factor
        return found

    def weights(self, joint: JointNormal) -> Floats:
        """Return each basis label's weight in each row's mean, of shape (n_basis, n_rows)."""
        labels = self.observed[0]
        return labels.whiten(joint.factor[: len(labels.whitener)], transposed=True)

    def nearby_mean(self, joint: JointNormal, values: Floats) -> Floats:
        """Return, for each row, the mean of the basis labels' values, by their squared weights."""
        return _by_squares(self.weights(joint), values)

    def nearby_left_out(self, labels: Positions, values: Floats) -> Floats:
        """Return the same for some labels of the basis, each with its own value left out."""
        whitener = self.observed[0].whitener
        precision = whitener.T @ whitener[:, labels]
        own = (labels, np.arange(len(labels)))
        weights = precision / np.maximum(precision[own], 1e-300)
        weights[own] = 0
        return _by_squares(weights, values)

    def fit(self, rows: Rows, labels: Floats, noises: Floats, rank: int = RANK) -> "LatentProcess":
        """Return the process given some labels.

        Parameters
        ----------
        rows : Rows
        labels : array of shape (n_rows, n_outputs)
        noises : array of shape (n_rows,)
            Each label's variance around the latent function.
        rank : int
            The most labels that are taken exactly.

        Raises
        ------
        LinAlgError
            If the kernel is not positive definite.
        """
        fitted = copy.copy(self)
        fitted.basis = sample_of(len(rows), rank)
        fitted.noises = noises
        observed, fitted.residuals, fitted.variances = self._observe(rows, labels, noises, rank)
        fitted.observed = [observed]
        fitted.noise = max(self.noise, LEAST_NOISE * float(np.median(observed.basis.prior)))
        return fitted

    def leaving_out(self, folds: Positions) -> tuple[Floats, Floats]:
        """Return the map from labels to their residuals with their fold left out, and variances.

        All the labels must be in the basis.
        """
        leave_out = self.observed[0].whitener.T @ self.observed[0].whitener
        variances = np.empty(len(folds))
        for fold in np.unique(folds):
            rows = np.flatnonzero(folds == fold)
            # By its diagonal, since a limit's precision can be tiny beside a label's.
            sizes = np.sqrt(np.outer(*[leave_out[rows, rows]] * 2))
            covariance = linalg.pinvh(leave_out[np.ix_(rows, rows)] / sizes, rtol=1e-14) / sizes
            leave_out[rows] = covariance @ leave_out[rows]
            variances[rows] = covariance.diagonal()
        return leave_out, variances

    def relabelled(self, labels: Floats) -> "LatentProcess":
        """Return the process with other labels on the same rows, which must all be in the basis."""
        other = copy.copy(self)
        observed = self.observed[0]
        alpha = observed.whitener.T @ (observed.whitener @ labels)
        other.observed = [observed._replace(alpha=alpha)]
        other.n_outputs = labels.shape[1]
        other.residuals = alpha * self.variances[:, None]
        return other

    def in_kernel(self, kernel: Kernel) -> "LatentProcess":
        """Return the process with a kernel that reads rows otherwise, and embeds them alike."""
        other = copy.copy(self)
        other.kernel = kernel
        return other

    def truncated(self, rank: int) -> "LatentProcess":
        """Return a quicker process with the same mean, whose variances are upper bounds."""
        quick = copy.copy(self)
        quick.observed = [part._replace(whitener=part.whitener[:rank]) for part in self.observed]
        return quick

    def condition(self, rows: Rows | None) -> "LatentProcess":
        """Return the process with these rows measured, each at its expected label."""
        if rows is None or not len(rows):
            return self
        conditioned = copy.copy(self)
        noises = np.full(len(rows), self.noise)
        residuals = np.zeros((len(rows), self.n_outputs))
        conditioned.observed = [*self.observed, self._observe(rows, residuals, noises, RANK)[0]]
        return conditioned

    def _observe(
        self, rows: Rows, labels: Floats, noises: Floats, rank: int
    ) -> tuple[_Observed, Floats, Floats]:
        """Return the observed rows, and the basis's leave-one-out residuals and variances."""
        chosen = sample_of(len(rows), rank)
        basis = self.at(rows[chosen])
        least = LEAST_NOISE * float(np.median(basis.prior))
        noises = np.maximum(noises, least)
        if len(chosen) < len(rows):
            return self._observe_low_rank(rows, labels, noises, chosen, basis, 1e3 * least)
        # Algorithm 2.1, with the inverse of the Cholesky factor kept.
        whitener = _inverse_cholesky(basis.covariance(basis), noises)
        alpha = whitener.T @ (whitener @ labels)
        variances = 1 / np.einsum("ij,ij->j", whitener, whitener)
        return _Observed(basis, whitener, alpha, True), alpha * variances[:, None], variances

    def _observe_low_rank(
        self,
        rows: Rows,
        labels: Floats,
        noises: Floats,
        chosen: Positions,
        basis: JointNormal,
        jitter: float,
    ) -> tuple[_Observed, Floats, Floats]:
        """Observe rows through the `chosen` inducing points, by Snelson and Ghahramani's FITC."""
        covariance = basis.covariance(basis)
        to_features = _inverse_cholesky(covariance.copy(), jitter)
        precision = np.eye(len(chosen))
        pull = np.zeros((len(chosen), self.n_outputs))
        for at in gen_batches(len(rows), RANK):
            part = self.at(rows[at])
            features = to_features @ basis.covariance(part)
            missed = np.maximum(part.variance - np.einsum("ij,ij->j", features, features), 0)
            noises[at] += missed + jitter
            features /= np.sqrt(noises[at])
            precision += features @ features.T
            pull += features @ (labels[at] / np.sqrt(noises[at, None]))
        values, axes = linalg.eigh(precision, overwrite_a=True, driver="evd")
        values = np.maximum(values[::-1], 1)
        axes = axes[:, ::-1]
        turned = axes.T @ to_features
        alpha = turned.T @ (axes.T @ pull / values[:, None])
        # As in any linear smoother, a label's own pull on its fit gives its left-out residual.
        leverage = (1 / values) @ (turned @ covariance) ** 2 / noises[chosen]
        left = np.maximum(1 - leverage, 1e-9)
        residuals = (labels[chosen] - covariance @ alpha) / left[:, None]
        turned *= np.sqrt(1 - 1 / values)[:, None]
        return _Observed(basis, turned, alpha), residuals, noises[chosen] / left


def _by_squares(weights: Floats, values: Floats) -> Floats:
    """Average the values by each column of squared weights, which are overwritten."""
    shares = np.add(np.square(weights, out=weights), 1e-12, out=weights)
    return np.asarray((values.T @ shares / shares.sum(axis=0)).T)


def noisy_cholesky(covariance: Floats, noises: Floats | float) -> Floats:
    """Return the lower Cholesky factor with noise on the diagonal, overwriting the covariance.

    Raises LinAlgError if that is not positive definite.
    """
    covariance.flat[:: len(covariance) + 1] += noises
    cholesky, failed = linalg.lapack.dpotrf(covariance.T, lower=True, overwrite_a=True)
    if failed:
        raise np.linalg.LinAlgError("The kernel is not positive definite.")
    return np.asarray(cholesky)


def _inverse_cholesky(covariance: Floats, noises: Floats | float) -> Floats:
    cholesky = noisy_cholesky(covariance, noises)
    return np.asarray(linalg.lapack.dtrtri(cholesky, lower=True, overwrite_c=True)[0])


class Sites(NamedTuple):
    """Ordinary labels that teach a process what the limits do.

    Attributes
    ----------
    values, variances : array of shape (n_labels, n_outputs) and (n_labels,)
        The labels, and the noise that each has beyond a measurement's. Exact labels stay.
    ep_correction : float
        Expectation propagation's correction to the negative log marginal likelihood.
    """

    values: Floats
    variances: Floats
    ep_correction: float = 0.0


def sites_for(
    process: LatentProcess,
    rows: Rows,
    values: Floats,
    sides: Sides,
    noises: Floats,
    rank: int = RANK,
) -> Sites:
    """Return the sites of censored labels, by expectation propagation (Section 3.6).

    Parameters
    ----------
    process : LatentProcess
        Before any label.
    values, sides, noises : array of shape (n_rows, 1), (n_rows,) and (n_rows,)
        The labels or limits, the side of each limit on which the truth lies, and their noise.
    """
    if not sides.any():
        return Sites(values, np.zeros(len(values)))
    some = sample_of(len(values), min(rank, RANK))
    found, fitted = _propagated(process, rows[some], values[some, 0], sides[some], noises[some])
    values = values.copy()
    variances = np.zeros(len(values))
    # Past the rank, each further limit is judged by that sample alone.
    others = np.setdiff1d(np.flatnonzero(sides), some)
    for start in range(0, len(others), RANK):
        at = others[start : start + RANK]
        guess = fitted.at(rows[at])
        cavity = guess.mean[:, 0], guess.variance + noises[at]
        values[at, 0], variances[at] = _matched(*cavity, values[at, 0], sides[at])
    values[some] = found.values
    variances[some] = found.variances
    return Sites(values, variances, found.ep_correction)


def _propagated(
    process: LatentProcess, rows: Rows, limits: Floats, sides: Sides, noises: Floats
) -> tuple[Sites, LatentProcess]:
    """Update all the sites in parallel until they settle. Return them, and the fitted process."""
    at = np.flatnonzero(sides)
    last = np.inf
    values = limits.copy()
    variances = 1.0 * abs(sides)
    for _ in range(_MOST_SWEEPS):
        fitted = process.fit(rows, values[:, None], noises + variances)
        # The cavity distribution of each limit.
        mean = values[at] - fitted.residuals[at, 0]
        variance = fitted.variances[at] - variances[at]
        variance = np.maximum(variance, fitted.noise)
        if not len(at) or (abs(mean - last) < _SETTLED * np.sqrt(variance)).all():
            break
        new_values, new_variances = _matched(mean, variance, limits[at], sides[at])
        # Halfway, since all sites move at once.
        precisions = (1 / variances[at] + 1 / new_variances) / 2
        values[at] = (values[at] / variances[at] + new_values / new_variances) / 2 / precisions
        variances[at] = 1 / precisions
        last = mean
    spread = variance + variances[at]
    stand_ins = ((values[at] - mean) ** 2 / spread + np.log(spread)) / 2
    truths = -special.log_ndtr(sides[at] * (mean - limits[at]) / np.sqrt(variance))
    return Sites(values[:, None], variances, float((truths - stand_ins).sum())), fitted


def _matched(mean: Floats, variance: Floats, limits: Floats, sides: Sides) -> tuple[Floats, Floats]:
    """Return the label and the noise that move a normal distribution as a limit does."""
    lead, hazard = _lead_and_hazard(mean, variance, limits, sides)
    shrinkage = np.clip(hazard * (hazard + lead), 1e-6, 1 - 1e-6)
    return mean + sides * np.sqrt(variance) * hazard / shrinkage, variance * (1 / shrinkage - 1)


def expected_values(mean: Floats, variance: Floats, values: Floats, sides: Sides) -> Floats:
    """Return the values, with each limit replaced by the mean of a normal distribution past it."""
    hazard = _lead_and_hazard(mean, variance, values, sides)[1]
    return np.where(sides, mean + sides * np.sqrt(variance) * hazard, values)


def _lead_and_hazard(
    mean: Floats, variance: Floats, limits: Floats, sides: Sides
) -> tuple[Floats, Floats]:
    lead = sides * (mean - limits) / np.sqrt(variance)
    return lead, np.sqrt(2 / np.pi) / special.erfcx(-lead / np.sqrt(2))
