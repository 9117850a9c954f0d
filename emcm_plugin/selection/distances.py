"""Distances between dense or sparse points, in bounded memory."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import row_norms, safe_sparse_dot

from emcm_plugin.aliases import Floats, Matrix, Positions

_CHUNK_CELLS = 2**19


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
        if n_centres > 1:
            product = squared_distances(*pairs[0])
            for pair in pairs[1:]:
                product *= squared_distances(*pair)
            found[rows] = product.argmin(axis=1)
        # Measured again directly, so that a copy of a centre is at exactly zero.
        for A, B in pairs:
            squares[rows] *= row_norms(A - B[found[rows]], squared=True)
    return found, squares


def stack_points(parts: Sequence[Matrix]) -> Matrix:
    """Stack dense or sparse points."""
    return sparse.vstack(parts, format="csr") if sparse.issparse(parts[0]) else np.vstack(parts)
