"""What the default kernel is made of: two formulas, and parts for descriptors and a context.

A part turns the covariance so far, `K`, into `K * factor + addend`. Its settings are `theta`, whose
prior is standard normal, and their gradients are found by differences, so a part needs none.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

import numpy as np
from scipy import special
from sklearn.utils.extmath import row_norms

from emcm_plugin._typing import Floats, Matrix
from emcm_plugin.surrogate.points import Points
from emcm_plugin.tables.distances import dot_products, squared_distances

Terms: TypeAlias = tuple[Floats, Floats]  # the factor and the addend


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

    def pairs(self, A: Points, B: Points | None) -> Any:
        """Return all that does not depend on the theta, for each pair or else each row of `A`."""
        if B is None:
            return np.ones(len(A)), np.zeros(len(A))
        a = A.described[self.block]
        b = B.described[self.block]
        shared = tanimoto(a.counts, b.counts) if a.counts.shape[1] else a.names[:, None] == b.names
        return shared, squared_distances(a.scores, b.scores) if a.scores.shape[1] else None

    def merged(self, pairs: Any, *weights: Floats) -> tuple[Any, ...]:
        """Return the pairs and their weights as they are, since few are alike."""
        return pairs, *weights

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
        theta[1] = -2 * _LOADING[0] / _LOADING[1]
        return theta

    def pairs(self, A: Points, B: Points | None) -> Any:
        """Code each pair, or else each row of `A`, by its levels and whether settings match."""
        n_levels = self.n_levels
        if B is None:
            return A.levels * (n_levels + 1) + n_levels**2
        is_same_setting = A.settings[:, None] == B.settings
        return A.levels[:, None] * n_levels + B.levels + is_same_setting * n_levels**2

    def merged(self, pairs: Any, *weights: Floats) -> tuple[Any, ...]:
        """Return each code once, and the sums of its weights."""
        codes = np.arange(2 * self.n_levels**2)
        return codes, *(np.bincount(pairs.ravel(), some.ravel(), len(codes)) for some in weights)

    def terms(self, pairs: Any) -> Terms:
        """Return the factor and the addend."""
        loadings, scales, noises = self._by_level()
        shared = np.outer(loadings, loadings)
        np.fill_diagonal(shared, 1)
        shared *= np.outer(*[scales * np.sqrt(1 - noises)] * 2)
        offsets = np.diag([_WANTED_OFFSET, *np.ones(len(shared) - 1)])
        at_a_setting = _NUGGET * np.exp(2 * self.theta[0]) * shared + np.diag(noises)
        factors, addends = np.array([[shared, shared], [offsets, offsets + at_a_setting]])
        return factors.take(pairs), addends.take(pairs)

    def _by_level(self) -> tuple[Floats, Floats, Floats]:
        loadings, scales, noises = self.theta[1:].reshape(3, -1)
        noises = special.expit(_NOISE[0] + _NOISE[1] * noises)
        noises[0] = 0  # the wanted level's is the process's own
        return np.tanh(_LOADING[0] + _LOADING[1] * loadings), np.exp(_SCALE * scales), noises


# The priors' centres and spreads. Before any label, two levels correlate by about 0.75. The
# spread lets a level be all noise, or else its scatter is blamed on the wanted one too.
_LOADING = (1.3, 1.2)
_NOISE = (-3.0, 4.0)
_SCALE = 0.4
_NUGGET = 0.1


# A variance. Other levels guide the wanted one's rows, so its labels' mean is far from typical.
_WANTED_OFFSET = 9.0


Part: TypeAlias = DescribedPart | ContextPart


def prior_parts(points: Points, n_levels: int) -> tuple[Part, ...]:
    """Return the likeliest parts for points like these, whose context has so many levels."""
    parts: list[Part] = [
        DescribedPart(block, np.zeros(DescribedPart.N_HYPERPARAMETERS))
        for block in range(len(points.described))
    ]
    if points.levels is not None:
        parts.append(ContextPart(np.zeros(ContextPart.n_hyperparameters(n_levels))))
    return tuple(parts)
