"""What the default kernel is made of: two formulas, and parts for descriptors and a context.

A part turns the covariance so far, `K`, into `K * factor + addend`. Its hyperparameters are
`theta`, whose prior is standard normal.
"""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, TypeAlias

import numpy as np
from scipy import optimize, special
from sklearn.utils.extmath import row_norms

from emcm_plugin._typing import Floats, Matrix
from emcm_plugin.surrogate.rows import Rows
from emcm_plugin.tables.distances import dot_products, squared_distances

Terms: TypeAlias = tuple[Floats, Floats]  # the factor and the addend

_NUDGE = 1e-6

# The priors of a context. Before any label, two levels correlate by about 0.75.
_LOADING_CENTRE = 1.3
_LOADING_SPREAD = 1.2
# The spread lets a level be all noise, or else its scatter is blamed on the wanted one too.
_NOISE_CENTRE = -3.0
_NOISE_SPREAD = 4.0
_SCALE_SPREAD = 0.4
_NUGGET = 0.1
# A variance. Other levels guide the wanted one's rows, so its labels' mean is far from typical.
_WANTED_OFFSET = 9.0


def matern(squares: Floats) -> Floats:
    """Return Matern's 5/2 kernel at these squared distances, which are overwritten."""
    np.maximum(squares, 0, out=squares)
    squares *= 5
    reach = np.sqrt(squares)
    squares /= 3
    squares += reach
    squares += 1
    squares *= np.exp(np.negative(reach, out=reach), out=reach)
    return squares


def tanimoto(A: Matrix, B: Matrix) -> Floats:
    """Return what each pair of rows shares over what either has, and 1 for two empty rows."""
    shared = np.ascontiguousarray(dot_products(A, B))
    sizes = row_norms(B, squared=True) + 1e-100
    for row, size in zip(shared, row_norms(A, squared=True), strict=True):
        row[:] = (row + 1e-100) / (sizes + size - row)
    return shared


@dataclass(frozen=True)
class DescribedPart:
    """One factor, however many descriptors it has.

    Two values are alike by a weighted sum: of Tanimoto on their counts, or else of being equal,
    and of Matern on their ranked descriptors.
    """

    block: int
    theta: Floats
    N_HYPERPARAMETERS: ClassVar[int] = 4

    def pairs(self, A: Rows, B: Rows | None) -> Any:
        """Return all that does not depend on `theta`, for each pair or else each row of `A`."""
        if B is None:
            return np.ones(len(A)), np.zeros(len(A))
        a = A.described[self.block]
        b = B.described[self.block]
        shared = tanimoto(a.counts, b.counts) if a.counts.shape[1] else a.names[:, None] == b.names
        return shared, squared_distances(a.scores, b.scores) if a.scores.shape[1] else None

    def gradient(self, pairs: Any, of_factor: Floats, of_addend: Floats) -> Floats:
        """Return a loss's gradient in `theta`, given those in the terms, by finite differences."""

        def linearised(theta: Floats) -> float:
            factor, addend = replace(self, theta=theta).terms(pairs)
            return float(np.vdot(of_factor, factor) + np.vdot(of_addend, addend))

        return np.asarray(optimize.approx_fprime(self.theta, linearised, _NUDGE))

    def terms(self, pairs: Any) -> Terms:
        """Return the factor and the addend."""
        shared, squares = pairs
        weight, balance, length, effect = self.theta
        likeness = shared
        if squares is not None:
            share = special.expit(1.5 * balance)
            scale = 2 * np.exp(0.7 * length)
            likeness = share * shared + (1 - share) * matern(squares / scale**2)
        # How far it changes what other columns do, and the variance of its own effect.
        weight = special.expit(1.5 * weight)
        return 1 - weight + weight * likeness, 0.3 * np.exp(1.5 * effect) * likeness


@dataclass(frozen=True)
class ContextPart:
    """The intrinsic coregionalisation model of rank one (Bonilla, Chai and Williams, 2008).

    Each level has an offset, a scale, a loading on what all levels share, and a share of noise of
    its own. What the other columns leave unexplained at a setting is shared in the same way.
    """

    theta: Floats

    @staticmethod
    def n_hyperparameters(n_levels: int) -> int:
        """Return how many settings so many levels need."""
        return 1 + 3 * n_levels

    @property
    def n_levels(self) -> int:
        """How many levels its settings are for."""
        return (len(self.theta) - 1) // 3

    @property
    def likeness(self) -> Floats:
        """The correlation of each level's labels with the wanted level's pattern."""
        loadings, _, noises = self._by_level()
        return np.asarray(loadings[0] * loadings * np.sqrt(1 - noises))

    @property
    def theta_if_reversed(self) -> Floats:
        """The prior's centre, but with the wanted level running against all the others."""
        theta = np.zeros(len(self.theta))
        theta[1] = -2 * _LOADING_CENTRE / _LOADING_SPREAD
        return theta

    def pairs(self, A: Rows, B: Rows | None) -> Any:
        """Return the two levels of each pair, or else of each row of `A`, and if settings match."""
        if B is None:
            return A.levels, A.levels, np.ones(len(A), dtype=bool)
        return A.levels[:, None], B.levels, A.settings[:, None] == B.settings

    def terms(self, pairs: Any) -> Terms:
        """Return the factor and the addend."""
        a, b, is_same_setting = pairs
        loadings, scales, noises = self._by_level()
        is_same_level = a == b
        factor = scales[a] * scales[b] * np.where(is_same_level, 1, loadings[a] * loadings[b])
        offsets = np.where(a == 0, _WANTED_OFFSET, 1) * is_same_level
        return factor, offsets + is_same_setting * (
            self._nugget * factor + noises[a] * is_same_level
        )

    def gradient(self, pairs: Any, of_factor: Floats, of_addend: Floats) -> Floats:
        """Return a loss's gradient in `theta`, given its symmetric gradients in the terms."""
        a, b, is_same_setting = pairs
        loadings, scales, noises = self._by_level()
        factor, _ = self.terms(pairs)
        of_nugget = of_addend * is_same_setting
        of_factor = of_factor + self._nugget * of_nugget

        def by_level(values: Floats) -> Floats:
            return np.bincount(b, values.sum(axis=1), self.n_levels).astype(float)

        of_log_scales = 2 * by_level(of_factor * factor)
        of_loadings = 2 * by_level(of_factor * scales[a] * scales[b] * loadings[b] * (a != b))
        of_noises = by_level(of_nugget * (a == b)) * (1 - noises) - of_log_scales / 2
        return np.r_[
            2 * self._nugget * np.vdot(of_nugget, factor),
            of_loadings * (1 - loadings**2) * _LOADING_SPREAD,
            of_log_scales * _SCALE_SPREAD,
            of_noises * noises * _NOISE_SPREAD,
        ]

    @property
    def _nugget(self) -> float:
        return float(_NUGGET * np.exp(2 * self.theta[0]))

    def _by_level(self) -> tuple[Floats, Floats, Floats]:
        """Return each level's loading, the scale of its signal, and its share of noise."""
        loadings, scales, noises = self.theta[1:].reshape(3, -1)
        loadings = np.tanh(_LOADING_CENTRE + _LOADING_SPREAD * loadings)
        noises = special.expit(_NOISE_CENTRE + _NOISE_SPREAD * noises)
        noises[0] = 0  # the wanted level's is the process's own
        return loadings, np.exp(_SCALE_SPREAD * scales) * np.sqrt(1 - noises), noises


Part: TypeAlias = DescribedPart | ContextPart


def prior_parts(points: Rows, n_levels: int) -> tuple[Part, ...]:
    """Return the likeliest parts for points like these, whose context has so many levels."""
    parts: list[Part] = [
        DescribedPart(block, np.zeros(DescribedPart.N_HYPERPARAMETERS))
        for block in range(len(points.described))
    ]
    if points.levels is not None:
        parts.append(ContextPart(np.zeros(ContextPart.n_hyperparameters(n_levels))))
    return tuple(parts)
