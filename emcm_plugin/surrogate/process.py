"""A Gaussian process, and its distribution at any rows."""

import copy
from typing import NamedTuple

import numpy as np
from scipy import linalg

from emcm_plugin._typing import Floats, Positions
from emcm_plugin.surrogate.kernels import Kernel
from emcm_plugin.surrogate.rows import Rows
from emcm_plugin.tables.containers import take_rows
from emcm_plugin.tables.ranking import sample_of

RANK = 1024  # more rows than this are summarised by as many inducing points
LEAST_NOISE = 1e-10  # of the prior variance: below this, Cholesky's method loses its digits


class _Observed(NamedTuple):
    """Observed rows. They take `F'F` off the covariance, where `F = whitener @ C(basis, rows)`."""

    basis: "Gaussian"
    whitener: Floats
    dual: Floats  # the mean moves by `C(rows, basis) @ dual`


class Gaussian:
    """What a process believes of some rows' noiseless labels.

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
        self.prior = self.given_labels = self.variance = kernel.diagonal(self.embedded, len(rows))
        self.mean: Floats = np.zeros((len(rows), n_outputs))
        self.factor: Floats = np.empty((0, len(rows)))
        self.updates: Floats = self.factor

    def __getitem__(self, rows: Positions | slice) -> "Gaussian":
        part = copy.copy(self)
        part.embedded = take_rows(self.embedded, rows)
        part.mean = self.mean[rows]
        part.prior = self.prior[rows]
        part.variance = self.variance[rows]
        part.given_labels = self.given_labels[rows]
        part.factor = self.factor[:, rows]
        part.updates = self.updates[:, rows].copy()
        return part

    def covariance(self, others: "Gaussian") -> Floats:
        """Return the covariance with other rows of the same process, before any `condition`."""
        values = self.kernel.between(self.embedded, others.embedded)
        if len(self.factor):
            values -= self.factor.T @ others.factor
        return values

    def condition(self, row: int, covariance: Floats | None = None) -> Floats:
        """Take a row as measured at its mean, and return what that takes off the deviations.

        The covariance loses the outer product of the result with itself. A caller that has the
        row's `covariance` with all the rows may pass it.
        """
        if covariance is None:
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


class Process:
    """A kernel and what has been observed under it.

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
        noise included.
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

    def at(self, rows: Rows) -> Gaussian:
        """Return the belief about any rows."""
        found = Gaussian(self.kernel, self.noise, rows, self.n_outputs)
        for basis, whitener, dual in self.observed:
            cross = basis.covariance(found)
            factor = whitener @ cross
            found.mean += cross.T @ dual
            found.variance = np.maximum(found.variance - np.einsum("ij,ij->j", factor, factor), 0)
            if len(self.basis) and not len(found.factor):
                found.given_labels = np.maximum(found.variance, 1e-14 * found.prior) + 1e-100
            found.factor = np.vstack([found.factor, factor]) if len(found.factor) else factor
        return found

    def weights(self, gaussian: Gaussian) -> Floats:
        """Return each basis label's weight in each row's mean, of shape (n_basis, n_rows)."""
        whitener = self.observed[0].whitener
        return whitener.T @ gaussian.factor[: len(whitener)]

    def nearby_mean(self, gaussian: Gaussian, values: Floats) -> Floats:
        """Return, for each row, the mean of the basis labels' values, by their squared weights."""
        return _by_squares(self.weights(gaussian), values)

    def nearby_left_out(self, labels: Positions, values: Floats) -> Floats:
        """Return the same for some labels of the basis, each with its own value left out."""
        whitener = self.observed[0].whitener
        precision = whitener.T @ whitener[:, labels]
        own = (labels, np.arange(len(labels)))
        weights = precision / np.maximum(precision[own], 1e-300)
        weights[own] = 0
        return _by_squares(weights, values)

    def fit(self, rows: Rows, labels: Floats, noises: Floats, rank: int = RANK) -> "Process":
        """Return the process given labels, each with a noise of its own.

        Raises LinAlgError if the kernel is not positive definite.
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

    def relabelled(self, labels: Floats) -> "Process":
        """Return the process with other labels on the same rows, which must all be in the basis."""
        other = copy.copy(self)
        observed = self.observed[0]
        dual = observed.whitener.T @ (observed.whitener @ labels)
        other.observed = [observed._replace(dual=dual)]
        other.n_outputs = labels.shape[1]
        other.residuals = dual * self.variances[:, None]
        return other

    def in_kernel(self, kernel: Kernel) -> "Process":
        """Return the process with a kernel that reads rows otherwise, and embeds them alike."""
        other = copy.copy(self)
        other.kernel = kernel
        return other

    @property
    def unfitted(self) -> "Process":
        """The process before any label."""
        return Process(self.kernel, self.noise, self.n_outputs)

    def truncated(self, rank: int) -> "Process":
        """Return a quicker process with the same mean, whose variances are upper bounds."""
        quick = copy.copy(self)
        quick.observed = [part._replace(whitener=part.whitener[:rank]) for part in self.observed]
        return quick

    def condition(self, rows: Rows | None) -> "Process":
        """Return the process with these rows measured, each at its expected label."""
        if rows is None or not len(rows):
            return self
        conditioned = copy.copy(self)
        noises = np.full(len(rows), self.noise)
        surprises = np.zeros((len(rows), self.n_outputs))
        conditioned.observed = [*self.observed, self._observe(rows, surprises, noises, RANK)[0]]
        return conditioned

    def _observe(
        self, rows: Rows, labels: Floats, noises: Floats, rank: int
    ) -> tuple[_Observed, Floats, Floats]:
        """Observe up to `rank` rows exactly, and the rest through those (Snelson's FITC)."""
        chosen = sample_of(len(rows), rank)
        basis = self.at(rows[chosen])
        covariance = basis.covariance(basis)
        least = LEAST_NOISE * float(np.median(basis.prior))
        noises = np.maximum(noises, least)
        if len(chosen) == len(rows):
            whitener = _inverse_cholesky(covariance, noises)
            dual = whitener.T @ (whitener @ labels)
            variances = 1 / np.einsum("ij,ij->j", whitener, whitener)
            return _Observed(basis, whitener, dual), dual * variances[:, None], variances
        to_features = _inverse_cholesky(covariance, 1e3 * least)
        precision = np.eye(len(chosen))
        pull = np.zeros((len(chosen), self.n_outputs))
        for start in range(0, len(rows), RANK):
            at = slice(start, start + RANK)
            part = self.at(rows[at])
            features = to_features @ basis.covariance(part)
            missed = np.maximum(part.variance - np.einsum("ij,ij->j", features, features), 0)
            noises[at] += missed + 1e3 * least
            features /= np.sqrt(noises[at])
            precision += features @ features.T
            pull += features @ (labels[at] / np.sqrt(noises[at, None]))
        values, axes = linalg.eigh(precision, overwrite_a=True, driver="evd")
        values = np.maximum(values[::-1], 1)
        axes = axes[:, ::-1]
        turned = axes.T @ to_features
        dual = turned.T @ (axes.T @ pull / values[:, None])
        # As in any linear smoother, a label's own pull on its fit gives its left-out residual.
        own = basis.covariance(basis)
        leverage = (1 / values) @ (turned @ own) ** 2 / noises[chosen]
        left = np.maximum(1 - leverage, 1e-9)
        residuals = (labels[chosen] - own @ dual) / left[:, None]
        turned *= np.sqrt(1 - 1 / values)[:, None]
        return _Observed(basis, turned, dual), residuals, noises[chosen] / left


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
