"""Distances between dense or sparse points, in bounded memory."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.utils.extmath import row_norms, safe_sparse_dot

from emcm_plugin._typing import Floats, Matrix, Positions

_CHUNK_CELLS = 2**19  # a round 4 MB of float64
_RESOLUTION = 1e-12  # float64 keeps 16 digits, so a square this much smaller still has four


def dot_products(A: Matrix, B: Matrix) -> Floats:
    """Return the inner product of each row of `A` with each row of `B`."""
    if not sparse.issparse(B):
        return np.asarray(A @ B.T)
    return np.asarray(safe_sparse_dot(B, A.T, dense_output=True).T)


def squared_distances(A: Matrix, B: Matrix) -> Floats:
    """Return the squared Euclidean distance from each row of `A` to each row of `B`."""
    if not sparse.issparse(B):
        # Far from the origin, expanding the square would cancel all its digits.
        centre = B.mean(axis=0)
        A, B = A - centre, B - centre
    distances = safe_sparse_dot(A, -2 * B.T, dense_output=True)
    distances += row_norms(A, squared=True)[:, None]
    distances += row_norms(B, squared=True)
    return np.asarray(np.maximum(distances, 0, out=distances))


def nearest(points: Sequence[Matrix], centres: Sequence[Matrix]) -> tuple[Positions, Floats]:
    """Return each row's nearest centre, and the squared distance to it.

    A row has a point in each of several spaces, and its distances in them are multiplied.
    """
    n_rows, n_centres = points[0].shape[0], centres[0].shape[0]
    found, squares = np.zeros(n_rows, dtype=np.intp), np.ones(n_rows)
    stored = max(B.getnnz(axis=1).max() if sparse.issparse(B) else B.shape[1] for B in centres)
    size = max(1, _CHUNK_CELLS // max(n_centres, stored))
    for start in range(0, n_rows, size):
        rows = slice(start, start + size)
        pairs = [(A[rows], B) for A, B in zip(points, centres, strict=True)]
        with np.errstate(over="ignore", invalid="ignore"):
            if n_centres > 1:
                found[rows] = _nearest_by(squared_distances, pairs)
            # Measured again directly, so that a copy of a centre is at exactly zero.
            direct = [row_norms(A - B[found[rows]], squared=True) for A, B in pairs]
            squares[rows] = np.prod(direct, axis=0)
            if n_centres > 1 and len(blurred := _blurred(pairs, direct)):
                pairs = [(A[blurred], B) for A, B in pairs]
                found[start + blurred] = best = _nearest_by(_exact_squared_distances, pairs)
                direct = [row_norms(A - B[best], squared=True) for A, B in pairs]
                squares[start + blurred] = np.prod(direct, axis=0)
    if not np.isfinite(squares).all():
        raise ValueError(
            "Some cells or predictions are too large to measure distances with. Replace a code "
            "for a missing value with NaN, or rescale the column or take its logarithm."
        )
    return found, squares


_Pairs = list[tuple[Matrix, Matrix]]


def _nearest_by(measure: Callable[[Matrix, Matrix], Floats], pairs: _Pairs) -> Positions:
    product = measure(*pairs[0])
    for pair in pairs[1:]:
        product *= measure(*pair)
    return product.argmin(axis=1)


def _blurred(pairs: _Pairs, direct: list[Floats]) -> Positions:
    """Return the rows whose distance is so small a part of the expanded square that it is lost."""
    flags = np.zeros(len(direct[0]), dtype=bool)
    for (_, B), squares in zip(pairs, direct, strict=True):
        reach = row_norms(B if sparse.issparse(B) else B - B.mean(axis=0), squared=True).max()
        flags |= (squares > 0) & (squares < _RESOLUTION * reach)
    return np.flatnonzero(flags)


def _exact_squared_distances(A: Matrix, B: Matrix) -> Floats:
    if not sparse.issparse(B):
        return np.asarray(cdist(A, B, "sqeuclidean"))
    copies = (B[np.full(A.shape[0], index)] for index in range(B.shape[0]))
    return np.column_stack([row_norms(A - centre, squared=True) for centre in copies])


def stack_points(parts: Sequence[Matrix]) -> Matrix:
    """Stack dense or sparse points."""
    return sparse.vstack(parts, format="csr") if sparse.issparse(parts[0]) else np.vstack(parts)
