"""The formulas that kernels are made of."""

import numpy as np
from sklearn.utils.extmath import row_norms

from emcm_plugin._typing import Floats, Matrix
from emcm_plugin.tables.distances import dot_products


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
