"""Choose the labels' scale, the inputs' scales and the default kernel's hyperparameters.

All go by the marginal likelihood (Rasmussen and Williams, Section 5.4.1).
"""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import linalg, optimize, sparse

from emcm_plugin._typing import Floats, Matrix, Positions
from emcm_plugin.surrogate.inference import (
    LEAST_NOISE,
    LatentProcess,
    Sites,
    noisy_cholesky,
    sites_for,
)
from emcm_plugin.surrogate.kernels import ContextPart, DefaultKernel, Pairs
from emcm_plugin.surrogate.observations import Observations
from emcm_plugin.surrogate.rows import Rows
from emcm_plugin.surrogate.transforms import (
    OTHER_KNEES,
    LogScales,
    OutputTransform,
    candidate_curves,
)
from emcm_plugin.tables.containers import to_dense
from emcm_plugin.tables.distances import squared_distances
from emcm_plugin.tables.encoder import column_extremes, is_two_valued
from emcm_plugin.tables.labels import Curve

Curves: TypeAlias = Sequence[tuple[Curve | None, float]]  # each with a penalty for its parameters

# Bounds on the time. A step costs the cube of the labels.
_MOST_LABELS = 200
_MOST_LENGTHS = 256  # of more columns, the labels say which get a length scale of their own
_MOST_ITERATIONS = 40
_MOST_TRIED_COLUMNS = 8  # whose knees are chosen
_MOST_DRAWS = 11
_DRAWN_LABELS = 1100  # the most kernels times labels

_CENSORED_ROUNDS = 3  # a limit's site depends on the kernel, so the two are fitted in turn
_THINNING = 4
_LEAST_ANGLE = 1e-9

# The logs of the signal, the noise, the slopes' variance, the shared inverse length scale and each
# column's own are these multiples of `theta`. Some go through sinh, so that a few may lie far out.
_SPREADS = 1, 2, 2, 0.7
_IS_HEAVY = True, False, False, False
_BOUNDS = [(-2.5, 2.8), (-6.5, 2), (-4, 4), (-5, 4)]
_NUMBER_SPREAD = 0.7
_LEVEL_SPREAD = 0.4  # a factor's many levels would soon be overfitted
_OWN_BOUNDS = (-3.5, 3.5)
_SHARPEST = 500  # inverse length scale; past it, rounding in distances makes a kernel indefinite
_LEVEL_STRETCH = 1 / 3  # two levels are a whole range apart, and two typical numbers this much
_TREND = 0.1  # the share of the labels' variance that the slopes are first taken to have


class Tuned(NamedTuple):
    """A curve for the labels, and the kernel's most probable hyperparameters on its scale.

    Attributes
    ----------
    loss : float
        The negative log posterior. It is in the labels' unit, so that curves can be compared.
    """

    curve: Curve | None
    posterior: "HyperparameterPosterior"
    theta: Floats
    loss: float


def tune(observed: Observations, prior: DefaultKernel, curves: Curves | None = None) -> Tuned:
    """Return the most probable settings, among some curves or else all that suit the labels."""
    sample = observed.sample(_MOST_LABELS)
    if curves is None:
        curves = candidate_curves(observed.typical_labels, observed.sides)
    prior = replace(prior, log_scales=LogScales.for_long_tails(sample.rows.smooth))
    fits = [_tuned_on_scale(sample, prior, observed.transform(curve)) for curve, _ in curves]
    losses = [fit.loss + penalty for fit, (_, penalty) in zip(fits, curves, strict=True)]
    best = fits[int(np.argmin(losses))]

    log_scales = _likeliest_log_scales(best, sample)
    if log_scales is not prior.log_scales:
        prior = replace(prior, log_scales=log_scales)
        best = _tuned_on_scale(sample, prior, observed.transform(best.curve), best.theta)
    return best._replace(theta=best.posterior.restarted(best.theta))


def likely_kernels(
    tuned: Tuned, n_labels: int, rng: np.random.Generator | None = None
) -> list[DefaultKernel]:
    """Return the most probable kernel and, given `rng`, draws of others while labels are few."""
    kernels = [tuned.posterior.kernel(tuned.theta)]
    if rng is not None and n_labels <= _MOST_LABELS:
        n_draws = min(_MOST_DRAWS, _DRAWN_LABELS // n_labels)
        kernels += tuned.posterior.sample(tuned.theta, n_draws, rng)
    return kernels


def _tuned_on_scale(
    observed: Observations,
    prior: DefaultKernel,
    transform: OutputTransform,
    theta: Floats | None = None,
) -> Tuned:
    """Tune the kernel on one scale of the labels, from any given start."""
    transform = transform.at(observed.levels)
    # Rounded, so that the labels' unit cannot steer the optimiser through their last bits.
    values = np.round(transform(observed.labels) * 2**24) / 2**24
    kernel = prior
    for _ in range(_CENSORED_ROUNDS if observed.sides.any() else 1):
        process = LatentProcess(kernel, kernel.noise)
        noises = kernel.noise / observed.weights
        sites = sites_for(process, observed.rows, values, observed.sides, noises)
        posterior = HyperparameterPosterior(prior, observed.rows, sites, observed.weights)
        theta, loss = posterior.mode(theta)
        kernel = posterior.kernel(theta)
    assert theta is not None
    log_jacobian = np.log(transform.slope(observed.labels)[observed.sides == 0]).mean(axis=1).sum()
    return Tuned(transform.curve, posterior, theta, loss - log_jacobian)


def _likeliest_log_scales(tuned: Tuned, observed: Observations) -> LogScales | None:
    """Try other knees for each long-tailed input in turn, and keep what fits the labels best."""
    posterior = tuned.posterior
    best = posterior.prior.log_scales
    if best is None:
        return None
    least_loss = posterior.negative_log_likelihood(tuned.theta)
    relevance = np.asarray(posterior.kernel(tuned.theta).inverse_length_scale)[best.columns]
    positions = np.argsort(-relevance, kind="stable")[:_MOST_TRIED_COLUMNS]
    for position, knee in itertools.product(positions, OTHER_KNEES):
        scales = best.with_knee(observed.rows.smooth, position, knee)
        prior = replace(posterior.prior, log_scales=scales)
        trial = HyperparameterPosterior(prior, observed.rows, posterior.sites, observed.weights)
        loss = trial.negative_log_likelihood(tuned.theta)
        if loss < least_loss - 1e-6:
            best = scales
            least_loss = loss
    return best


class HyperparameterPosterior:
    """Log posterior of the default kernel's hyperparameters.

    They are `theta`, whose prior is standard normal: the signal, the noise, the slopes' variance
    and the shared length scale, then each column's own, and then those of the kernel's parts.

    Parameters
    ----------
    prior : DefaultKernel
        The kernel around which the prior is centred.
    rows, sites, weights : Rows, Sites and array of shape (n_labels,)
        The labelled rows, their standardised labels, and what divides each one's noise.
    """

    def __init__(self, prior: DefaultKernel, rows: Rows, sites: Sites, weights: Floats) -> None:
        self.sites = sites
        self.weights = weights
        self.varies = np.less(*column_extremes(rows.smooth, 0))

        # Which columns have a length scale of their own.
        stretched = prior.embed(rows).stretched
        is_wide = stretched.shape[1] > _MOST_LENGTHS
        self.columns: Positions = np.arange(stretched.shape[1])
        self.shared_squares: Floats | float = 0.0
        if is_wide:
            self.columns = self._most_relevant_columns(prior, rows)
            others = stretched[:, np.delete(np.arange(stretched.shape[1]), self.columns)]
            self.shared_squares = squared_distances(others, others)
        self.cells = to_dense(stretched[:, self.columns])

        # The columns are weighed against each other, and the typical distance stays.
        self.is_level = self.varies[self.columns] & is_two_valued(self.cells)
        factors = np.where(self.is_level, _LEVEL_STRETCH, 1)
        variances = self.cells.var(axis=0) + 1e-12
        self.own_prior = factors * np.sqrt(variances.sum() / (variances @ factors**2))

        has_slope = self.is_level.copy()
        # Where the labels chose the columns, slopes on so many would fit them by chance.
        if prior.log_scales is not None and not is_wide:
            has_slope[prior.log_scales.columns] = True
        trend = self.cells[:, has_slope] / prior.inverse_length_scale
        self.prior = replace(
            prior,
            trend_columns=self.columns[has_slope],
            origins=trend.mean(axis=0),
            slope_variance=_TREND / (trend.var(axis=0).sum() or np.inf),
        )
        embedded = self.prior.embed(rows)
        self.pairs = self.prior.pairs(embedded, embedded)

        n_of_parts = sum(len(part.theta) for part in prior.parts)
        self.bounds = np.array([*_BOUNDS, *[_OWN_BOUNDS] * (len(self.columns) + n_of_parts)])
        self.spreads = np.append(_SPREADS, np.where(self.is_level, _LEVEL_SPREAD, _NUMBER_SPREAD))
        self.is_heavy = np.array([*_IS_HEAVY, *[True] * len(self.columns)])

    def kernel(self, theta: Floats) -> DefaultKernel:
        """Return the kernel that some hyperparameters stand for."""
        return self._kernel_and_scales(theta)[0]

    def mode(self, start: Floats | None = None) -> tuple[Floats, float]:
        """Return the most probable hyperparameters, and their negative log posterior."""
        found = optimize.minimize(
            self.negative_log_posterior,
            np.zeros(len(self.bounds)) if start is None else start,
            jac=True,
            method="L-BFGS-B",
            bounds=self.bounds,
            options={"maxiter": _MOST_ITERATIONS, "maxfun": 2 * _MOST_ITERATIONS, "ftol": 1e-4},
        )
        # Rounded, so that the last bits of the rows cannot move a pick.
        return np.round(found.x, 2), found.fun + self.sites.ep_correction

    def restarted(self, theta: Floats) -> Floats:
        """Search again from other starts, and return the best optimum.

        The gradient leads neither from unrelated levels to ones that only shift the labels, nor
        from unrelated contexts to reversed ones.
        """
        starts = []
        if self.is_level.any():
            shifting = theta.copy()
            shifting[2] = 1  # the slopes' variance
            shifting[len(_BOUNDS) + np.flatnonzero(self.is_level)] = -2
            starts.append(shifting)
        for part in self.prior.parts:
            if isinstance(part, ContextPart):  # it comes last
                starts.append(np.append(theta[: -len(part.theta)], part.theta_if_reversed))
        if not starts:
            return theta
        optima = [theta, *(self.mode(start)[0] for start in starts)]
        return min(optima, key=lambda optimum: self.negative_log_posterior(optimum)[0])

    def sample(self, start: Floats, n: int, rng: np.random.Generator) -> list[DefaultKernel]:
        """Draw `n` kernels, by elliptical slice sampling (Murray, Adams and MacKay, 2010)."""
        chain = [start]
        loss = self.negative_log_likelihood(start)
        for _ in range(n * _THINNING):
            theta, loss = self._slice_step(chain[-1], loss, rng)
            chain.append(theta)
        return [self.kernel(theta) for theta in chain[_THINNING::_THINNING]]

    def negative_log_likelihood(self, theta: Floats) -> float:
        """Return the negative log marginal likelihood (Equation 5.8), as a mean over outputs."""
        kernel, pairs, _ = self._at(theta)
        try:
            return self._loss(self._cholesky(kernel, pairs))
        except np.linalg.LinAlgError:
            return np.inf

    def negative_log_posterior(self, theta: Floats) -> tuple[float, Floats]:
        """Return the negative log posterior, and its gradient in `theta`."""
        kernel, pairs, stretched = self._at(theta)
        try:
            cholesky = self._cholesky(kernel, pairs)
        except np.linalg.LinAlgError:
            return 1e12, np.zeros(len(theta))
        of_covariance = self._gradient_in_covariance(cholesky)
        of_signal, of_slopes, of_squares, of_parts = kernel.gradient(pairs, of_covariance)
        of_noise = kernel.noise * (of_covariance.diagonal() / self.weights).sum()
        of_shared = 2 * np.vdot(of_squares, pairs.squares)
        of_own = 2 * _sum_by_column(of_squares, stretched)
        of_logs = np.append([of_signal, of_noise, of_slopes, of_shared], of_own)

        slopes = self.spreads * np.where(self.is_heavy, np.cosh(theta[: len(of_logs)]), 1)
        loss = self._loss(cholesky) + float(theta @ theta) / 2
        return loss, np.append(of_logs * slopes, of_parts) + theta

    def _kernel_and_scales(self, theta: Floats) -> tuple[DefaultKernel, float, Floats]:
        """Return the kernel, and its shared and own factors on the inverse length scales."""
        prior = self.prior
        theta = np.clip(theta, self.bounds[:, 0], self.bounds[:, 1])
        plain = theta[: len(self.spreads)]
        factors = np.exp(self.spreads * np.where(self.is_heavy, np.sinh(plain), plain))
        signal = prior.signal * factors[0]
        shared = factors[3]
        own = self.own_prior * factors[4:]
        own = np.minimum(own, _SHARPEST / (prior.inverse_length_scale * shared))
        inverse_length_scale = np.full(len(self.varies), prior.inverse_length_scale * shared)
        inverse_length_scale[self.columns] *= own
        # A smooth fit has a huge signal, which says nothing of a column that no label varies.
        inverse_length_scale[~self.varies] /= np.sqrt(max(signal, 1))

        parts = []
        start = len(plain)
        for part in prior.parts:
            parts.append(replace(part, theta=theta[start : start + len(part.theta)]))
            start += len(part.theta)
        kernel = replace(
            prior,
            signal=signal,
            noise=prior.noise * factors[1],
            slope_variance=prior.slope_variance * factors[2],
            inverse_length_scale=inverse_length_scale,
            parts=tuple(parts),
        )
        return kernel, shared, own

    def _at(self, theta: Floats) -> tuple[DefaultKernel, Pairs, Floats]:
        """Return the kernel, the labelled pairs, and the columns that have their own lengths."""
        kernel, shared, own = self._kernel_and_scales(theta)
        stretched = self.cells * (shared * own)
        squares = squared_distances(stretched, stretched)
        squares += shared**2 * self.shared_squares
        return kernel, self.pairs._replace(squares=squares), stretched

    def _cholesky(self, kernel: DefaultKernel, pairs: Pairs) -> Floats:
        """Return the lower Cholesky factor of the labels' covariance, noise included."""
        noises = kernel.noise / self.weights + self.sites.variances
        noises = np.maximum(noises, LEAST_NOISE * (kernel.signal + 1))
        return noisy_cholesky(kernel.covariance(pairs), noises)

    def _loss(self, cholesky: Floats) -> float:
        whitened = linalg.lapack.dtrtrs(cholesky, self.sites.values, lower=True)[0]
        return float((whitened**2).mean(axis=1).sum() / 2 + np.log(cholesky.diagonal()).sum())

    def _gradient_in_covariance(self, cholesky: Floats) -> Floats:
        """Return the loss's gradient in the covariance, `(K^-1 - alpha alpha') / 2` (5.9)."""
        whitener = linalg.lapack.dtrtri(cholesky, lower=True)[0]
        precision = whitener.T @ whitener
        alpha = precision @ self.sites.values
        return np.asarray((precision - alpha @ alpha.T / alpha.shape[1]) / 2)

    def _slice_step(
        self, theta: Floats, loss: float, rng: np.random.Generator
    ) -> tuple[Floats, float]:
        """Return the chain's next coordinates and their loss. If none will do, it stays."""
        other = rng.standard_normal(len(theta))
        limit = loss + rng.exponential()
        angle = rng.uniform(0, 2 * np.pi)
        bracket = [angle - 2 * np.pi, angle]
        while bracket[1] - bracket[0] > _LEAST_ANGLE:
            moved = theta * np.cos(angle) + other * np.sin(angle)
            if (proposed_loss := self.negative_log_likelihood(moved)) <= limit:
                return moved, proposed_loss
            bracket[int(angle > 0)] = angle
            angle = rng.uniform(bracket[0], bracket[1])
        return theta, loss

    def _most_relevant_columns(self, prior: DefaultKernel, rows: Rows) -> Positions:
        """Return the columns whose length scale the likelihood most wants to shorten."""
        kernel = replace(prior, slope_variance=0.0, parts=())
        embedded = kernel.embed(rows)
        pairs = kernel.pairs(embedded, embedded)
        of_covariance = self._gradient_in_covariance(self._cholesky(kernel, pairs))
        of_squares = kernel.gradient(pairs, of_covariance)[2]
        gradient = np.round(_sum_by_column(of_squares, embedded.stretched), 9)
        return np.sort(np.argsort(gradient, kind="stable")[:_MOST_LENGTHS])


def _sum_by_column(weights: Floats, points: Matrix) -> Floats:
    """Return, for each column, the weighted sum of its squared differences between all pairs."""
    laplacian = np.diag(weights.sum(axis=1)) - weights
    if sparse.issparse(points):
        return 2 * np.asarray(points.multiply(laplacian @ points).sum(axis=0)).ravel()
    return np.asarray(2 * (laplacian @ points * points).sum(axis=0))
