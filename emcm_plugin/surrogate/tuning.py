"""The default kernel's hyperparameters: the most probable ones, and draws of others."""

from dataclasses import replace

import numpy as np
from scipy import linalg, optimize, sparse

from emcm_plugin._typing import Floats, Matrix, Positions
from emcm_plugin.surrogate.censoring import Sites
from emcm_plugin.surrogate.kernel_parts import ContextPart, Part, Terms, prior_parts, tanimoto
from emcm_plugin.surrogate.kernels import DefaultKernel
from emcm_plugin.surrogate.process import LEAST_NOISE
from emcm_plugin.surrogate.rows import Rows
from emcm_plugin.tables.containers import to_dense
from emcm_plugin.tables.distances import squared_distances
from emcm_plugin.tables.encoder import column_extremes, is_two_valued

TUNING_ROWS = 200  # bounds the time: each step costs the cube of this
_MOST_LENGTHS = 256  # so does this. Of more columns, the labels say which get their own.
_MOST_ITERATIONS = 40
_THINNING = 4
_LEAST_ANGLE = 1e-9
# The logs of the signal, the noise, the trend, the shared inverse length scale and each column's
# own are these multiples of standard normals. Some go through sinh, so that a few may lie far out.
_SPREADS = 1, 2, 2, 0.7
_NUMBER_SPREAD, _LEVEL_SPREAD = 0.7, 0.4  # a factor's many levels would soon be overfitted
_IS_HEAVY = True, False, False, False
_BOUNDS = [(-2.5, 2.8), (-6.5, 2), (-4, 4), (-5, 4)]
_OWN_BOUNDS = (-3.5, 3.5)
_LEVEL_STRETCH = 1 / 3  # two levels are a whole range apart, and two typical numbers this much
_NOISE, _NOISE_WITH_BITS = 0.15, 0.2  # the share of the labels' variance that noise is taken to be
_TREND = 0.1  # the share of the labels' variance that the slopes are first taken to have


def prior_kernel(points: Rows, n_levels: int = 0) -> DefaultKernel:
    """Return the kernel that is likeliest before any label, given a context's count of levels."""
    has_bits = points.bits is not None
    length = 0.5 * np.sqrt(points.smooth.shape[1])
    noise = _NOISE_WITH_BITS if has_bits else _NOISE
    parts = prior_parts(points, n_levels)
    return DefaultKernel(1.0, noise, 1 / length, has_bits, parts=parts)


class Hyperparameters:
    """Their posterior given standardised labels, in coordinates whose prior is standard normal."""

    def __init__(self, prior: DefaultKernel, points: Rows, sites: Sites, weights: Floats) -> None:
        self.prior = prior
        self.sites = sites
        self.weights = weights
        self.pairs = [part.pairs(points, points) for part in prior.parts]
        stretched = prior.embed(points).stretched
        self.n_columns = stretched.shape[1]
        self.likeness = 1.0 if points.bits is None else tanimoto(points.bits, points.bits)
        self.products: Floats | float = 0.0
        self.varies = np.less(*column_extremes(points.smooth, 0))
        self.columns: Positions = np.arange(self.n_columns)
        self.shared_squares: Floats | float = 0.0
        if self.n_columns > _MOST_LENGTHS:
            self.columns = self._most_telling(stretched)
            others = stretched[:, np.delete(np.arange(self.n_columns), self.columns)]
            self.shared_squares = squared_distances(others, others)
        self.own = to_dense(stretched[:, self.columns])
        low, high = column_extremes(self.own, 0)
        self.is_level = (low < high) & is_two_valued(self.own)
        # The columns are weighed against each other, and the typical distance stays.
        factors = np.where(self.is_level, _LEVEL_STRETCH, 1)
        variances = self.own.var(axis=0) + 1e-12
        self.own_prior = factors * np.sqrt(variances.sum() / (variances @ factors**2))
        has_slope = self.is_level.copy()
        # Where the labels chose the columns, slopes on so many would fit them by chance.
        if prior.log_scales is not None and len(self.columns) == self.n_columns:
            has_slope[prior.log_scales.columns] = True
        self.trend_columns = self.columns[has_slope]
        cells = self.own[:, has_slope] / prior.inverse_length_scale
        self.origins = cells.mean(axis=0)
        self.products = (cells - self.origins) @ (cells - self.origins).T
        self.prior_slope_variance = _TREND / (cells.var(axis=0).sum() or np.inf)
        n_own = len(self.columns)
        self.n_plain = len(_BOUNDS) + n_own
        n_of_parts = sum(len(p.theta) for p in prior.parts)
        self.bounds = np.array([*_BOUNDS, *[_OWN_BOUNDS] * (n_own + n_of_parts)])
        self.spreads = np.append(_SPREADS, np.where(self.is_level, _LEVEL_SPREAD, _NUMBER_SPREAD))
        self.is_heavy = np.array([*_IS_HEAVY, *[True] * n_own])

    def most_probable(self, start: Floats | None = None) -> tuple[Floats, float]:
        """Return the most probable coordinates, and their negative log posterior."""
        found = optimize.minimize(
            self._negative_log_posterior,
            np.zeros(len(self.bounds)) if start is None else start,
            jac=True,
            method="L-BFGS-B",
            bounds=self.bounds,
            options={"maxiter": _MOST_ITERATIONS, "maxfun": 2 * _MOST_ITERATIONS, "ftol": 1e-4},
        )
        # Rounded, so that the last bits of the rows cannot move a pick.
        return np.round(found.x, 2), found.fun + self.sites.surprise

    def restarted(self, theta: Floats) -> Floats:
        """Search again from other starts, and return the best optimum.

        The gradient leads neither from unrelated levels to ones that only shift the labels, nor
        from unrelated contexts to reversed ones.
        """
        starts = []
        parts = self._parts(theta)
        if self.is_level.any():
            starts.append(theta.copy())
            starts[-1][2] = 1
            starts[-1][len(_BOUNDS) + np.flatnonzero(self.is_level)] = -2
        if parts and isinstance(parts[-1], ContextPart):
            starts.append(np.append(theta[: -len(parts[-1].theta)], parts[-1].theta_if_reversed))
        found = [theta, *(self.most_probable(start)[0] for start in starts)]
        return (
            min(found, key=lambda some: self._negative_log_posterior(some)[0]) if starts else theta
        )

    def drawn(self, start: Floats, n: int, rng: np.random.Generator) -> list[DefaultKernel]:
        """Draw `n` kernels, by elliptical slice sampling (Murray, Adams and MacKay, 2010)."""
        chain = [start]
        loss = self.negative_log_likelihood(start)
        for _ in range(n * _THINNING):
            theta, loss = self._moved(chain[-1], loss, rng)
            chain.append(theta)
        return [self.kernel(theta) for theta in chain[_THINNING::_THINNING]]

    def _moved(self, theta: Floats, loss: float, rng: np.random.Generator) -> tuple[Floats, float]:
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

    def kernel(self, theta: Floats) -> DefaultKernel:
        """Return the kernel at some coordinates."""
        signal, noise, slope_variance, shared, own = self._settings(theta)
        inverse_length_scale = np.full(self.n_columns, self.prior.inverse_length_scale * shared)
        inverse_length_scale[self.columns] *= own
        # A smooth fit has a huge signal, which says nothing of a column that no label varies.
        inverse_length_scale[~self.varies] /= np.sqrt(max(signal, 1))
        return DefaultKernel(
            signal,
            noise,
            inverse_length_scale,
            self.prior.has_bits,
            self.trend_columns,
            self.origins,
            slope_variance,
            self._parts(theta),
            self.prior.log_scales,
        )

    def _parts(self, theta: Floats) -> tuple[Part, ...]:
        ends = self.n_plain + np.cumsum([0, *(len(part.theta) for part in self.prior.parts)])
        own = np.split(np.clip(theta, self.bounds[:, 0], self.bounds[:, 1]), ends)[1:-1]
        return tuple(replace(p, theta=some) for p, some in zip(self.prior.parts, own, strict=True))

    def _terms(self, theta: Floats) -> list[Terms]:
        parts = self._parts(theta) if self.pairs else ()
        return [part.terms(pairs) for part, pairs in zip(parts, self.pairs, strict=True)]

    def _settings(self, theta: Floats) -> tuple[float, float, float, float, Floats]:
        theta = np.clip(theta, self.bounds[:, 0], self.bounds[:, 1])[: self.n_plain]
        factors = np.exp(self.spreads * np.where(self.is_heavy, np.sinh(theta), theta))
        signal, noise, slope_variance = factors[:3] * [
            self.prior.signal,
            self.prior.noise,
            self.prior_slope_variance,
        ]
        return signal, noise, slope_variance, factors[3], self.own_prior * factors[4:]

    def _squares(self, shared: float, own: Floats) -> tuple[Floats, Floats]:
        """Return the columns that have their own length, stretched, and all squared distances."""
        stretched = self.own * (shared * own)
        norms = (stretched**2).sum(axis=1)
        squares = norms[:, None] + norms - 2 * stretched @ stretched.T
        return stretched, np.maximum(squares + shared**2 * self.shared_squares, 0)

    def _covariance(
        self,
        signal: float,
        noise: float,
        slope_variance: float,
        squares: Floats,
        terms: list[Terms],
    ) -> tuple[Floats, ...]:
        """Return the Matern part, its fall with `squares`, and the labels' root."""
        reach = np.sqrt(5 * squares)
        decay = signal * self.likeness * np.exp(-reach)
        falling = (1 + reach) * decay
        smooth = falling + 5 / 3 * squares * decay
        covariance = smooth + slope_variance * self.products
        for factor, addend in terms:
            covariance = covariance * factor + addend
        covariance += 1
        noises = noise / self.weights + self.sites.variances
        covariance.flat[:: len(squares) + 1] += np.maximum(noises, LEAST_NOISE * (signal + 1))
        root, failed = linalg.lapack.dpotrf(covariance.T, lower=True, overwrite_a=True)
        if failed:
            raise np.linalg.LinAlgError
        return smooth, 5 / 6 * falling, root

    def negative_log_likelihood(self, theta: Floats) -> float:
        """Return the negative log likelihood, for each output."""
        signal, noise, slope_variance, shared, own = self._settings(theta)
        try:
            root = self._covariance(
                signal, noise, slope_variance, self._squares(shared, own)[1], self._terms(theta)
            )[2]
        except np.linalg.LinAlgError:
            return np.inf
        whitened = linalg.lapack.dtrtrs(root, self.sites.values, lower=True)[0]
        return float((whitened**2).mean(axis=1).sum() / 2 + np.log(root.diagonal()).sum())

    def _negative_log_posterior(self, theta: Floats) -> tuple[float, Floats]:
        """Return the negative log posterior, and its gradient."""
        signal, noise, slope_variance, shared, own = self._settings(theta)
        stretched, squares = self._squares(shared, own)
        terms = self._terms(theta)
        try:
            smooth, falling, root = self._covariance(signal, noise, slope_variance, squares, terms)
        except np.linalg.LinAlgError:
            return 1e12, np.zeros(len(theta))
        loss, gradient_in_covariance = self._likelihood_and_gradient(root)
        of_noise = noise * (gradient_in_covariance.diagonal() / self.weights).sum()
        of_parts: list[float] = []
        if terms:
            gradient_in_covariance, of_parts = self._through_parts(
                theta, terms, smooth + slope_variance * self.products, gradient_in_covariance
            )
        gradient_in_squares = -2 * gradient_in_covariance * falling
        gradient = np.append(
            [
                np.vdot(gradient_in_covariance, smooth),
                of_noise,
                slope_variance * np.vdot(gradient_in_covariance, self.products),
                np.vdot(gradient_in_squares, squares),
            ],
            _by_column(gradient_in_squares, stretched),
        )
        slopes = self.spreads * np.where(self.is_heavy, np.cosh(theta[: self.n_plain]), 1)
        return loss + float(theta @ theta) / 2, np.append(gradient * slopes, of_parts) + theta

    def _through_parts(
        self, theta: Floats, terms: list[Terms], plain: Floats, gradient_in_covariance: Floats
    ) -> tuple[Floats, list[float]]:
        """Carry a gradient back to the `plain` covariance, and find the parts' own on the way."""
        befores = [plain]
        gradient = list[float]()
        for factor, addend in terms[:-1]:
            befores.append(befores[-1] * factor + addend)
        stages = zip(self._parts(theta), self.pairs, terms, befores, strict=True)
        for part, pairs, (factor, _), before in reversed(list(stages)):
            of_factor = gradient_in_covariance * before
            gradient = [*part.gradient(pairs, of_factor, gradient_in_covariance), *gradient]
            gradient_in_covariance = gradient_in_covariance * factor
        return gradient_in_covariance, gradient

    def _likelihood_and_gradient(self, root: Floats) -> tuple[float, Floats]:
        """Return the negative log likelihood, and its gradient in the labels' covariance."""
        values = self.sites.values
        inverse = linalg.lapack.dtrtri(root, lower=True)[0]
        inverse = inverse.T @ inverse
        dual = inverse @ values
        n_outputs = values.shape[1]
        loss = np.vdot(values, dual) / n_outputs / 2 + np.log(root.diagonal()).sum()
        return float(loss), (inverse - dual @ dual.T / n_outputs) / 2

    def _most_telling(self, stretched: Matrix) -> Positions:
        """Return the columns whose length the likelihood most wants to shorten."""
        squares = squared_distances(stretched, stretched)
        _, falling, root = self._covariance(self.prior.signal, self.prior.noise, 0.0, squares, [])
        gradient = np.round(
            _by_column(-self._likelihood_and_gradient(root)[1] * falling, stretched), 9
        )
        return np.sort(np.argsort(gradient, kind="stable")[:_MOST_LENGTHS])


def _by_column(weights: Floats, points: Matrix) -> Floats:
    """Return, for each column, the weighted sum of its squared differences between all pairs."""
    laplacian = np.diag(weights.sum(axis=1)) - weights
    if sparse.issparse(points):
        return 2 * np.asarray(points.multiply(laplacian @ points).sum(axis=0)).ravel()
    return np.asarray(2 * (laplacian @ points * points).sum(axis=0))
