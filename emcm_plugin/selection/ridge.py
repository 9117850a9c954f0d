"""Pick rows for a linear model that has few labels for its columns, by its expected error."""

import numpy as np

from emcm_plugin.aliases import Floats
from emcm_plugin.selection.roles import Roles


class RidgeRisk:
    """The fall in a ridge fit's expected squared error. A tiny penalty gives least squares.

    The truth is taken to be linear, with coefficients of variance `prior`, plus noise. With few
    labels the fit misses the directions that it has not seen, and amplifies noise in those that it
    has barely seen. Its coefficients' error then has a covariance `S`, which a row `x` turns into
    `(I - z x') S (I - x z') + noise z z'`, where `z = H x / (1 + x' H x)`.

    Parameters
    ----------
    design : array of shape (n_rows, n_columns)
    penalties : array of shape (n_columns,)
    prior : float
    noise : array of shape (n_rows,)
        The variance of each row's label around the truth.
    """

    def __init__(
        self,
        design: Floats,
        penalties: Floats,
        prior: float,
        noise: Floats,
        roles: Roles,
        label_weights: Floats,
    ) -> None:
        weights = np.append(label_weights, np.ones(len(roles.pending)))
        # In coordinates where H is the identity. Inverting it outright would lose all its digits.
        stacked = np.vstack(
            [design[roles.known] * np.sqrt(weights)[:, None], np.diag(penalties**0.5)]
        )
        _, values, vectors = np.linalg.svd(stacked, full_matrices=False)
        whitener = vectors.T / values
        rows, shrinkage = design @ whitener, penalties[:, None] * whitener
        known = rows[roles.known] * (weights * np.sqrt(noise[roles.known]))[:, None]
        self.rows, self.noise = rows[roles.candidates], noise[roles.candidates]
        # Each candidate times H, times S, and times H and the second moments of all rows.
        self.by_h = self.rows.copy()
        self.by_s = self.rows @ (known.T @ known + prior * shrinkage.T @ shrinkage)
        self.by_hm = self.rows @ (rows.T @ (roles.mass[:, None] * rows))

    def gains(self) -> Floats:
        """Return one gain for each candidate."""
        inflation = 1 + _dot(self.by_h, self.rows)
        missed = _dot(self.by_s, self.rows) + self.noise
        moved = _dot(self.by_hm, self.by_h) / inflation**2
        return 2 * _dot(self.by_hm, self.by_s) / inflation - missed * moved

    def add(self, candidate: int) -> None:
        """Refit with a candidate."""
        row, spread = self.rows[candidate], self.by_s[candidate].copy()
        inflation = 1 + self.by_h[candidate] @ row
        move = self.by_h[candidate] / inflation
        along = self.rows @ move
        spread -= move * (spread @ row + self.noise[candidate]) / 2
        self.by_s -= np.column_stack([along, self.rows @ spread]) @ np.array([spread, move])
        self.by_hm -= np.outer(along, self.by_hm[candidate])
        self.by_h -= np.outer(along, self.by_h[candidate])


def _dot(A: Floats, B: Floats) -> Floats:
    return np.asarray(np.einsum("ij,ij->i", A, B))
