"""Distances between dense or sparse points, in bounded memory."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.utils.extmath import row_norms, safe_sparse_dot

from emcm_plugin._typing import Floats, Matrix, Positions

_CHUNK_CELLS = 2**19  # a round 4 MB of float64
_RESOLUTION = 1e-12  # float64 keeps 16 digits, so a square this much smaller still has four

_Pairs = list[tuple[Matrix, Matrix]]  # the points and the centres in each space


def dot_products(A: Matrix, B: Matrix) -> Floats:
    """Return the inner product of each row of `A` with each row of `B`."""
    if not sparse.issparse(B):
        return np.asarray(A @ B.T)
    return np.asarray(safe_sparse_dot(B, A.T, dense_output=True).T)


def squared_norms(A: Matrix) -> Floats:
    """Return each row's squared length."""
    if sparse.issparse(A):
        return np.asarray(row_norms(A, squared=True))
    return np.asarray(np.einsum("ij,ij->i", A, A))  # row_norms has a cost for each call


class Centres:
    """Points that are made ready once, to measure many others against.

    Parameters
    ----------
    origin : array or None
        A point among them, by default their mean. Far from the origin, expanding the square would
        cancel all its digits.
    """

    def __init__(self, points: Matrix, origin: Floats | None = None) -> None:
        self.points = points
        self.origin = None
        if not sparse.issparse(points):
            self.origin = points.sum(axis=0) / max(len(points), 1) if origin is None else origin
            points = points - self.origin
        self.doubled = -2 * points.T
        self.squared_norms = squared_norms(points)

    def squared_distances(self, A: Matrix) -> Floats:
        """Return the squared Euclidean distance from each row of `A` to each centre."""
        if self.origin is None:
            distances = safe_sparse_dot(A, self.doubled, dense_output=True)
        else:
            A = A - self.origin
            distances = A @ self.doubled
        distances += squared_norms(A)[:, None]
        distances += self.squared_norms
        return np.asarray(np.maximum(distances, 0, out=distances))

    def nearest(self, A: Matrix) -> tuple[Positions, Floats]:
        """Return each row's nearest centre, and the squared distance to it."""
        if self.origin is None:
            closest = self.squared_distances(A).argmin(axis=1)
            return closest, row_norms(A - self.points[closest], squared=True)
        # A row's own norm does not change which centre is nearest.
        closest = ((A - self.origin) @ self.doubled + self.squared_norms).argmin(axis=1)
        # Measured again directly, so that a copy of a centre is at exactly zero.
        gaps = A - self.points[closest]
        return closest, np.einsum("ij,ij->i", gaps, gaps)


def squared_distances(A: Matrix, B: Matrix) -> Floats:
    """Return the squared Euclidean distance from each row of `A` to each row of `B`."""
    return Centres(B).squared_distances(A)


def nearest(points: Sequence[Matrix], centres: Sequence[Matrix]) -> tuple[Positions, Floats]:
    """Return each row's nearest centre, and the squared distance to it.

    A row has a point in each of several spaces, and its distances in them are multiplied.
    """
    n_rows = points[0].shape[0]
    n_centres = centres[0].shape[0]
    width = max(_widest_row(space) for space in centres)
    chunk_size = max(1, _CHUNK_CELLS // max(n_centres, width))
    closest = np.zeros(n_rows, dtype=np.intp)
    squares = np.ones(n_rows)
    for start in range(0, n_rows, chunk_size):
        rows = slice(start, start + chunk_size)
        pairs = [(A[rows], B) for A, B in zip(points, centres, strict=True)]
        with np.errstate(over="ignore", invalid="ignore"):
            closest[rows], squares[rows] = _nearest_in_chunk(pairs)
    if not np.isfinite(squares).all():
        raise ValueError(
            "Some cells or predictions are too large to measure distances with. Replace a code "
            "for a missing value with NaN, or rescale the column or take its logarithm."
        )
    return closest, squares


def _widest_row(points: Matrix) -> int:
    return int(points.getnnz(axis=1).max() if sparse.issparse(points) else points.shape[1])


def _nearest_in_chunk(pairs: _Pairs) -> tuple[Positions, Floats]:
    points, centres = pairs[0]
    if centres.shape[0] == 1:
        closest: Positions = np.zeros(points.shape[0], dtype=np.intp)
        return closest, np.prod(_squares_to(closest, pairs), axis=0)
    closest = _nearest_by(squared_distances, pairs)
    # Measured again directly, so that a copy of a centre is at exactly zero.
    squares_by_space = _squares_to(closest, pairs)
    squares = np.prod(squares_by_space, axis=0)
    inexact = _lost_to_cancellation(pairs, squares_by_space)
    if len(inexact):
        pairs = [(A[inexact], B) for A, B in pairs]
        closest[inexact] = _nearest_by(_exact_squared_distances, pairs)
        squares[inexact] = np.prod(_squares_to(closest[inexact], pairs), axis=0)
    return closest, squares


def _squares_to(closest: Positions, pairs: _Pairs) -> list[Floats]:
    """Return, for each space, the squared distance from each point to one given centre."""
    return [row_norms(A - B[closest], squared=True) for A, B in pairs]


def _nearest_by(measure: Callable[[Matrix, Matrix], Floats], pairs: _Pairs) -> Positions:
    product = measure(*pairs[0])
    for pair in pairs[1:]:
        product *= measure(*pair)
    return product.argmin(axis=1)


def _lost_to_cancellation(pairs: _Pairs, squares_by_space: list[Floats]) -> Positions:
    """Return the rows whose distance is so small a part of the expanded square that it is lost."""
    is_lost = np.zeros(len(squares_by_space[0]), dtype=bool)
    for (_, centres), squares in zip(pairs, squares_by_space, strict=True):
        if not sparse.issparse(centres):
            centres = centres - centres.mean(axis=0)
        largest_term = row_norms(centres, squared=True).max()
        is_lost |= (squares > 0) & (squares < _RESOLUTION * largest_term)
    return np.flatnonzero(is_lost)


def _exact_squared_distances(A: Matrix, B: Matrix) -> Floats:
    if not sparse.issparse(B):
        return np.asarray(cdist(A, B, "sqeuclidean"))
    copies = (B[np.full(A.shape[0], index)] for index in range(B.shape[0]))
    return np.column_stack([row_norms(A - centre, squared=True) for centre in copies])
