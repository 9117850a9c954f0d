"""Sum a candidate's effect over all rows from a sample, so that no matrix is pool by pool."""

import numpy as np

from emcm_plugin.aliases import Floats, Positions
from emcm_plugin.selection.ranking import tie_keys
from emcm_plugin.selection.roles import Roles

MAX_WITNESSES = 1024  # not tuned: 32 MB of float64 against a shortlist of 4,096


def priorities(weights: Floats, positions: Positions, seed: int) -> Floats:
    """Return keys whose largest are a sample in proportion to `weights`.

    This is Duffield, Lund and Thorup's priority sampling. A row is in the sample with chance
    `min(1, weight / t)`, where `t` is the largest key left out.
    """
    return weights * 2.0**64 / (tie_keys(positions, seed) + 1.0)


class Witnesses:
    """Rows drawn by their mass times `doubt`, with weights that make up for the rest.

    Attributes
    ----------
    rows, weights : array
    """

    def __init__(self, roles: Roles, doubt: Floats) -> None:
        weights = roles.mass * doubt
        weights[roles.known] = 0
        self.rows = np.flatnonzero(weights)
        if len(self.rows) > MAX_WITNESSES:
            keys = priorities(weights[self.rows], self.rows, seed=0)
            order = np.argsort(-keys)
            self.rows = self.rows[order[:MAX_WITNESSES]]
            weights[self.rows] = np.maximum(weights[self.rows], keys[order[MAX_WITNESSES]])
        self.weights = weights[self.rows]
        counted = np.where(np.isin(roles.candidates, self.rows), weights[roles.candidates], 0)
        self._own_weights = (roles.own_mass * doubt)[roles.candidates] - counted

    def total(self, over_witnesses: Floats, on_itself: Floats) -> Floats:
        """Correct weighted sums: a witness stands for many rows, but for itself only once."""
        return np.maximum(over_witnesses + self._own_weights * on_itself, 0)
