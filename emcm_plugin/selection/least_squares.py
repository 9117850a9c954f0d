"""Pick rows for a linear model by the exact change that each makes to its coefficients."""

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import safe_sparse_dot

from emcm_plugin.aliases import Floats, Matrix
from emcm_plugin.selection.ranking import Batch

_PRIOR_ROWS = 0.1  # keeps the inverse finite with more columns than labelled rows


def orthonormal_basis(design: Matrix, mass: Floats) -> Floats:
    """Return columns with the span of `design`, orthonormal under the rows' `mass`."""
    weighted = sparse.diags(np.sqrt(mass)) @ design
    if sparse.issparse(design):
        used = np.unique(weighted.indices)
        design, weighted = design[:, used], weighted[:, used]
    gram = safe_sparse_dot(weighted.T, weighted, dense_output=True)
    norms = np.sqrt(np.diag(gram))
    norms[norms == 0] = 1
    values, vectors = np.linalg.eigh(gram / np.outer(norms, norms))
    kept = values > 1e-10 * values[-1]
    return np.asarray(design @ (vectors[:, kept] / np.sqrt(values[kept]) / norms[:, None]))


def steer_least_squares(
    basis: Floats, errors: Floats, mass: Floats, label_weights: Floats, batch: Batch, n: int
) -> None:
    """Add `n` picks, each moving the fit closest to the one that all labels would give.

    In this basis, squared distance between coefficients is mean squared distance between
    predictions. With `H` the inverse Gram matrix of the labelled rows, a row `phi` with residual
    `r` moves the coefficients by `r z`, where `z = H phi / (1 + phi' H phi)`.

    Parameters
    ----------
    basis : array of shape (n_rows, rank)
        The labelled rows, one for each of `label_weights`, and then the candidates.
    errors : array of shape (n_members, n_rows, n_targets)
        Each member's guess minus the model's prediction.
    """
    start, (n_members, _, n_targets) = len(label_weights), errors.shape
    residuals = np.hstack(list(errors))
    to_go = basis.T @ (mass[:, None] * residuals)  # by member: its fit to all rows, less the model
    labelled, rows, residuals = basis[:start], basis[start:], residuals[start:]
    gram = labelled.T @ (label_weights[:, None] * labelled) + _PRIOR_ROWS * np.eye(basis.shape[1])
    h_rows = rows @ np.linalg.inv(gram)
    # A few trees estimate a row's variance poorly, so it is averaged with the pool's.
    variance = errors[:, start:].var(axis=0).sum(axis=1)
    noise = (variance + mass[start:] @ variance / (mass[start:].sum() or 1)) / 2
    for _ in range(n):
        inflation = 1 + np.einsum("ij,ij->i", h_rows, rows)
        moves = h_rows / inflation[:, None]
        towards = np.einsum("ij,ij->i", residuals, moves @ to_go) / n_members
        bias = residuals.reshape(-1, n_members, n_targets).mean(axis=1)
        # The noise term is the variance that any real label here removes, whatever its value.
        gains = 2 * towards + (noise * inflation - (bias**2).sum(axis=1)) * np.einsum(
            "ij,ij->i", moves, moves
        )
        pick = batch.add_best(gains)
        to_go = to_go - np.outer(moves[pick], residuals[pick])
        residuals = residuals - np.outer(rows @ moves[pick], residuals[pick])
        h_rows = h_rows - np.outer(h_rows @ rows[pick], moves[pick])  # Sherman-Morrison
