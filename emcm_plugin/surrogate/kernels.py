"""The surrogate's default kernel, and what it asks of any other."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import row_norms

from emcm_plugin._typing import Floats, Matrix, Positions
from emcm_plugin.surrogate.kernel_parts import DescribedPart, Part, matern, tanimoto
from emcm_plugin.surrogate.log_inputs import LogScales
from emcm_plugin.surrogate.rows import Rows
from emcm_plugin.tables.containers import to_dense
from emcm_plugin.tables.distances import dot_products

_CELLS_AT_ONCE = 2**16  # keeps the temporary arrays in the processor's cache


class Kernel(Protocol):
    """A covariance between rows."""

    @property
    def name(self) -> str:
        """What it is, for the log."""

    def embed(self, rows: Rows) -> Any:
        """Do the work for each row once. The result can be cut with `take_rows`."""

    def between(self, A: Any, B: Any) -> Floats:
        """Return the covariance of each embedded row of `A` with each of `B`."""

    def diagonal(self, A: Any, n_rows: int) -> Floats:
        """Return each embedded row's variance."""


@dataclass(frozen=True)
class Embedded:
    """Points, with what the default kernel would otherwise work out for every pair of sets."""

    stretched: Matrix
    norms: Floats
    bits: Matrix | None
    linear: Matrix | None
    points: Rows | None

    def __getitem__(self, rows: Positions | slice) -> "Embedded":
        others = (
            None if part is None else part[rows] for part in (self.bits, self.linear, self.points)
        )
        return Embedded(self.stretched[rows], self.norms[rows], *others)


@dataclass(frozen=True)
class DefaultKernel:
    """Matern 5/2 on smooth columns times Tanimoto on bits, plus some slopes and a constant.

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
        return (
            f"{name}, with {len(self.parts)} more for descriptors or a context"
            if self.parts
            else name
        )

    def embed(self, rows: Rows) -> Embedded:
        """Divide each smooth column by its length scale."""
        smooth = rows.smooth
        if self.log_scales is not None:
            smooth = self.log_scales.apply(smooth)
        if sparse.issparse(smooth) and np.ndim(self.inverse_length_scale):
            stretched = smooth @ sparse.diags(self.inverse_length_scale)
        else:
            stretched = smooth * self.inverse_length_scale
        linear = None
        if self.slope_variance:
            centred = to_dense(smooth[:, self.trend_columns]) - self.origins
            linear = centred * np.sqrt(self.slope_variance)
        return Embedded(
            stretched,
            row_norms(stretched, squared=True),
            rows.bits,
            linear,
            rows if self.parts else None,
        )

    def between(self, A: Embedded, B: Embedded) -> Floats:
        """Return the covariance of each row of `A` with each of `B`."""
        values = self._of_plain_columns(A, B)
        if self.parts:
            size = max(256, 4 * _CELLS_AT_ONCE // max(values.shape[1], 1))
            for start in range(0, len(values), size):
                rows = slice(start, start + size)
                values[rows] = self._with_parts(values[rows], A[rows].points, B.points)
        return np.add(values, 1, out=values)

    def _with_parts(self, values: Floats, A: Any, B: Rows | None) -> Floats:
        for part in self.parts:
            factor, addend = part.terms(part.pairs(A, B))
            values = values * factor + addend
        return values

    def _of_plain_columns(self, A: Embedded, B: Embedded) -> Floats:
        shape = len(A.norms), len(B.norms)
        values = np.empty(shape) if A.bits is None else tanimoto(A.bits, B.bits)
        if self.has_bits and not (A.norms.any() or B.norms.any()):
            return np.multiply(values, self.signal, out=values)
        size = max(1, _CELLS_AT_ONCE // max(shape[1], 1))
        # Sparse and wide products are quicker whole.
        size = max(size, 256) if A.stretched.shape[1] > 32 else size
        for start in range(0, shape[0], size):
            rows = slice(start, start + size)
            block = dot_products(-2 * A.stretched[rows], B.stretched)
            block += A.norms[rows, None]
            block += B.norms
            block = matern(block)
            if A.bits is not None:
                block *= values[rows]
            block *= self.signal
            if A.linear is not None:
                block += dot_products(A.linear[rows], B.linear)
            values[rows] = block
        return values

    def diagonal(self, A: Embedded, n_rows: int) -> Floats:
        """Return each row's variance."""
        linear = np.zeros(n_rows) if A.linear is None else row_norms(A.linear, squared=True)
        return self._with_parts(self.signal + linear, A.points, None) + 1
