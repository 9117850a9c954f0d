"""The surrogate's default kernel with its gradient, and what is asked of any other kernel.

A part of the kernel, for descriptors or a context, turns the covariance so far, `K`, into
`K * factor + addend`. Its hyperparameters are `theta`, whose prior is standard normal.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Protocol, TypeAlias

import numpy as np
from scipy import optimize, sparse, special
from sklearn.utils import gen_batches
from sklearn.utils.extmath import row_norms

from emcm_plugin._typing import Floats, Matrix, Positions
from emcm_plugin.surrogate.rows import Rows
from emcm_plugin.surrogate.transforms import LogScales
from emcm_plugin.tables.containers import to_dense
from emcm_plugin.tables.distances import Centres, dot_products, squared_distances, squared_norms

Terms: TypeAlias = tuple[Floats, Floats]  # the factor and the addend

_CELLS_AT_ONCE = 2**16  # keeps the temporary arrays in the processor's cache
_LEAST_WIDE_ROWS = 256  # at once, since sparse and wide products are quicker whole
_NUDGE = 1e-6

# The share of the labels' variance that noise is first taken to be.
_NOISE = 0.15
_NOISE_WITH_BITS = 0.2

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


class Kernel(Protocol):
    """A covariance between rows."""

    @property
    def name(self) -> str:
        """What it is, for the log."""

    @property
    def noise(self) -> float:
        """The variance of a label around the latent function."""

    def embed(self, rows: Rows) -> Any:
        """Do the work for each row once. The result can be cut with `take_rows`."""

    def between(self, A: Any, B: Any) -> Floats:
        """Return the covariance of each embedded row of `A` with each of `B`."""

    def diagonal(self, A: Any, n_rows: int) -> Floats:
        """Return each embedded row's variance."""


def matern(squares: Floats) -> Floats:
    """Return Matern's 5/2 kernel at squared distances (Rasmussen and Williams, Equation 4.17)."""
    reach = np.sqrt(5 * squares)
    values = 5 / 3 * squares
    values += reach
    values += 1
    values *= np.exp(np.negative(reach, out=reach), out=reach)
    return values


def _matern_log_slope(squares: Floats) -> Floats:
    """Return the derivative of that kernel's logarithm in the squared distance."""
    rise = 1 + np.sqrt(5 * squares)
    return np.asarray(-5 / 6 * rise / (rise + 5 / 3 * squares))


def tanimoto(A: Matrix, B: Matrix) -> Floats:
    """Return what each pair of rows shares over what either has, and 1 for two empty rows."""
    shared = np.ascontiguousarray(dot_products(A, B))
    sizes = row_norms(B, squared=True) + 1e-100
    for row, size in zip(shared, row_norms(A, squared=True), strict=True):
        row[:] = (row + 1e-100) / (sizes + size - row)
    return shared


@dataclass(frozen=True)
class DescribedPart:
    """The kernel of one described column, however many descriptors it has.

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


@dataclass(frozen=True)
class Embedded:
    """Rows as the default kernel compares them.

    Attributes
    ----------
    stretched : array or sparse matrix of shape (n_rows, n_smooth)
        The smooth coordinates, over their length scales.
    trend : array of shape (n_rows, n_trend_columns)
        The centred columns that have a slope.
    rows : Rows
        With only the bits, descriptors and levels.
    """

    stretched: Matrix
    trend: Floats
    rows: Rows

    def __getitem__(self, rows: Positions | slice) -> "Embedded":
        return Embedded(self.stretched[rows], self.trend[rows], self.rows[rows])

    @cached_property
    def centres(self) -> Centres:
        """The stretched points, ready for others to be measured against."""
        return Centres(self.stretched)


class Pairs(NamedTuple):
    """What the default kernel compares in pairs of rows. Only `squares` depends on its settings.

    Attributes
    ----------
    squares : array of shape (n_a, n_b)
        Squared distances, in length scales.
    similarity, products : array of shape (n_a, n_b), or None
        Tanimoto's of any bits, and the inner products of any trend columns.
    of_parts : list
        What each part compares.
    """

    squares: Floats
    similarity: Floats | None
    products: Floats | None
    of_parts: list[Any]


@dataclass(frozen=True)
class DefaultKernel:
    """Matern 5/2 on smooth columns times Tanimoto on bits, plus some slopes and a constant.

    That is `signal * Matern * Tanimoto + slope_variance * products`, then each part, and then 1.
    scikit-learn's kernels take no sparse rows, and hold a rows-by-rows matrix for each column.

    Attributes
    ----------
    signal, noise : float
        Variances, for standardised labels.
    inverse_length_scale : float or array
        For all the smooth columns, or for each.
    trend_columns, origins, slope_variance : arrays and float
        The columns that have a slope, their means, and the variance of each slope. A level's slope
        is its offset. A long-tailed column has one because few labels lie at its ends, where
        predictions would otherwise fall back to the labels' mean.
    parts : tuple
        One for each described column, and for a context.
    log_scales : LogScales or None
        Of the columns whose distances are taken in logarithms.
    """

    signal: float
    noise: float
    inverse_length_scale: Floats | float
    has_bits: bool
    trend_columns: Positions | None = None
    origins: Floats | float = 0.0
    slope_variance: float = 0.0
    parts: tuple[Part, ...] = ()
    log_scales: LogScales | None = None

    @property
    def has_fingerprints(self) -> bool:
        """Whether rows are alike by bits or descriptors, rather than by distance alone."""
        return self.has_bits or any(isinstance(part, DescribedPart) for part in self.parts)

    @property
    def name(self) -> str:
        """What it is, for the log."""
        name = "Tanimoto times Matern, for fingerprints" if self.has_bits else "Matern"
        if self.parts:
            name += f", with {len(self.parts)} more for descriptors or a context"
        return name

    def embed(self, rows: Rows) -> Embedded:
        """Divide each smooth column by its length scale."""
        smooth = rows.smooth
        if self.log_scales is not None:
            smooth = self.log_scales.apply(smooth)
        if sparse.issparse(smooth) and np.ndim(self.inverse_length_scale):
            stretched = smooth @ sparse.diags(self.inverse_length_scale)
        else:
            stretched = smooth * self.inverse_length_scale
        no_columns: Floats = np.empty((len(rows), 0))
        trend = no_columns
        if self.slope_variance:
            trend = to_dense(smooth[:, self.trend_columns]) - self.origins
        others = Rows(no_columns, rows.bits, rows.described, rows.levels, rows.settings)
        return Embedded(stretched, trend, others)

    def between(self, A: Embedded, B: Embedded) -> Floats:
        """Return the covariance of each row of `A` with each of `B`."""
        values = np.empty((len(A.rows), len(B.rows)))
        size = max(1, _CELLS_AT_ONCE // max(len(B.rows), 1))
        if self.has_bits or self.parts or A.stretched.shape[1] > 32:
            size = max(size, _LEAST_WIDE_ROWS)
        for block in gen_batches(len(values), size):
            values[block] = self.covariance(self.pairs(A[block], B))
        return values

    def diagonal(self, A: Embedded, n_rows: int) -> Floats:
        """Return each row's variance."""
        of_parts = [part.pairs(A.rows, None) for part in self.parts]
        return self.covariance(Pairs(np.zeros(n_rows), None, squared_norms(A.trend), of_parts))

    def pairs(self, A: Embedded, B: Embedded) -> Pairs:
        """Compare each row of `A` with each of `B`."""
        similarity = tanimoto(A.rows.bits, B.rows.bits) if self.has_bits else None
        products = dot_products(A.trend, B.trend) if self.slope_variance else None
        of_parts = [part.pairs(A.rows, B.rows) for part in self.parts]
        if self.has_bits and not (
            abs(A.stretched).sum() or abs(B.stretched).sum()
        ):  # a fingerprint alone
            return Pairs(np.zeros((1, 1)), similarity, products, of_parts)
        return Pairs(B.centres.squared_distances(A.stretched), similarity, products, of_parts)

    def covariance(self, pairs: Pairs) -> Floats:
        """Return the covariance of each pair."""
        values = self._stages(pairs)[-1]
        values += 1
        return values

    def gradient(self, pairs: Pairs, weights: Floats) -> tuple[float, float, Floats, list[float]]:
        """Return a loss's gradient in the kernel's settings.

        Parameters
        ----------
        pairs : Pairs
            Of some rows with themselves.
        weights : array of shape (n_rows, n_rows)
            The loss's gradient in their covariance.

        Returns
        -------
        of_log_signal, of_log_slope_variance : float
        of_squares : array of shape (n_rows, n_rows)
        of_parts : list of float
            In each part's `theta`, in turn.
        """
        smooth, *stages = self._stages(pairs)
        of_parts: list[float] = []
        for part, own, before in reversed(
            list(zip(self.parts, pairs.of_parts, stages[:-1], strict=True))
        ):
            of_parts = [*part.gradient(own, weights * before, weights), *of_parts]
            weights = weights * part.terms(own)[0]
        of_smooth = weights * smooth
        of_slopes = 0.0 if pairs.products is None else float(np.vdot(weights, pairs.products))
        of_squares = of_smooth * _matern_log_slope(pairs.squares)
        return float(of_smooth.sum()), self.slope_variance * of_slopes, of_squares, of_parts

    def _stages(self, pairs: Pairs) -> list[Floats]:
        """Return the covariance of the smooth term, with the slopes, and then after each part."""
        smooth = matern(pairs.squares)
        smooth *= self.signal
        if pairs.similarity is not None:
            smooth = smooth * pairs.similarity
        stages = [smooth, smooth]
        if pairs.products is not None:
            stages[1] = smooth + self.slope_variance * pairs.products
        for part, own in zip(self.parts, pairs.of_parts, strict=True):
            factor, addend = part.terms(own)
            stages.append(stages[-1] * factor + addend)
        return stages


def prior_kernel(rows: Rows, n_levels: int = 0) -> DefaultKernel:
    """Return the likeliest kernel before any label, for rows whose context has so many levels."""
    has_bits = rows.bits is not None
    length_scale = 0.5 * np.sqrt(rows.smooth.shape[1])
    noise = _NOISE_WITH_BITS if has_bits else _NOISE
    parts: list[Part] = []
    for block in range(len(rows.described)):
        parts.append(DescribedPart(block, np.zeros(DescribedPart.N_HYPERPARAMETERS)))
    if rows.levels is not None:
        parts.append(ContextPart(np.zeros(ContextPart.n_hyperparameters(n_levels))))
    return DefaultKernel(1.0, noise, 1 / length_scale, has_bits, parts=tuple(parts))
