"""Pick rows for a linear model by the exact change that each makes to its coefficients."""

import numpy as np

from emcm_plugin.aliases import Floats
from emcm_plugin.selection.roles import Roles

_PRIOR_ROWS = 0.1  # keeps the inverse finite with more columns than labelled rows


def orthonormal_basis(design: Floats, mass: Floats) -> Floats:
    """Return columns with the span of `design`, orthonormal under the rows' `mass`."""
    weighted = np.sqrt(mass)[:, None] * design
    norms = np.linalg.norm(weighted, axis=0)
    norms[norms == 0] = 1
    _, values, vectors = np.linalg.svd(
        np.linalg.qr(weighted / norms, mode="r"), full_matrices=False
    )
    kept = values > 1e-7 * values[0]  # what is left of an exact dependence in float32
    return np.asarray(design @ (vectors[kept].T / values[kept] / norms[:, None]))


class LeastSquares:
    """How much closer a row moves the fit to the one that all labels would give.

    In the basis, squared distance between coefficients is mean squared distance between
    predictions. With `H` the inverse Gram matrix of the labelled rows, a row `phi` with residual
    `r` moves the coefficients by `r z`, where `z = H phi / (1 + phi' H phi)`.

    Parameters
    ----------
    basis : array of shape (n_rows, rank)
        Orthonormal under `mass`.
    errors : array of shape (n_members, n_rows, n_targets)
        Each member's guess minus the model's prediction.
    """

    def __init__(self, basis: Floats, errors: Floats, roles: Roles, label_weights: Floats) -> None:
        self.n_members = len(errors)
        residuals = np.hstack(list(errors))
        self.to_go = basis.T @ (roles.mass[:, None] * residuals)  # members' fits, less the model
        labelled, rows = basis[roles.labelled], roles.candidates
        gram = labelled.T @ (label_weights[:, None] * labelled)
        gram += _PRIOR_ROWS * np.eye(len(gram))
        # Refit with each member's guesses for the pending rows.
        pending = basis[roles.pending]
        inverse = np.linalg.inv(gram + pending.T @ pending)
        moved = inverse @ (pending.T @ residuals[roles.pending])
        self.rows, self.h_rows = basis[rows], basis[rows] @ inverse
        self.to_go, self.residuals = self.to_go - moved, residuals[rows] - self.rows @ moved
        # Residuals are many, so only the later moves, and their products with `to_go`, are updated.
        self.moved, self.pull = np.zeros_like(moved), self.residuals @ self.to_go.T
        self.bias = self.residuals.reshape(len(rows), self.n_members, -1).mean(axis=1)
        # A few trees estimate a row's variance poorly, so it is averaged with the pool's.
        variance = errors.var(axis=0).sum(axis=1)
        mass = np.delete(roles.mass, roles.labelled).sum() or 1
        self.noise = (variance[rows] + roles.mass @ variance / mass) / 2

    def gains(self) -> Floats:
        """Return one gain for each candidate."""
        inflation = 1 + np.einsum("ij,ij->i", self.h_rows, self.rows)
        moves = self.h_rows / inflation[:, None]
        towards = np.einsum("ij,ij->i", moves, self.pull) / self.n_members
        # The noise term is the variance that any real label here removes, whatever its value.
        removed = self.noise * inflation - np.einsum("ij,ij->i", self.bias, self.bias)
        return 2 * towards + removed * np.einsum("ij,ij->i", moves, moves)

    def add(self, candidate: int) -> None:
        """Refit with each member's guess for a candidate."""
        row = self.rows[candidate]
        move = self.h_rows[candidate] / (1 + self.h_rows[candidate] @ row)
        along, residual = self.rows @ move, self.residuals[candidate] - row @ self.moved
        overlap = self.residuals @ residual - self.rows @ (self.moved @ residual)
        self.moved += np.outer(move, residual)
        self.to_go -= np.outer(move, residual)
        self.pull -= np.outer(overlap, move) + np.outer(along, self.to_go @ residual)
        self.bias -= np.outer(along, self.bias[candidate])
        self.h_rows -= np.outer(self.h_rows @ row, move)  # Sherman-Morrison
