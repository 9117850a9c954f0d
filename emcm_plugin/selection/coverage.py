"""Greedy facility location: bring every row close to a labelled or picked one."""

import numpy as np
from scipy import sparse

from emcm_plugin.aliases import Floats, Matrix, Positions
from emcm_plugin.selection.distances import nearest, squared_distances
from emcm_plugin.selection.roles import Roles

MAX_WITNESSES = 1024
_WITNESSES_AT_ONCE = 128


class Coverage:
    """The fall in the weighted sum of squared distances to the nearest labelled or added row.

    The sum runs over the leading candidates, the witnesses. With `favour_far`, the gain is the
    geometric mean of that fall and the candidate's own term in the sum.
    """

    def __init__(self, points: Matrix, roles: Roles, weights: Floats, *, favour_far: bool) -> None:
        self.points, self.weights = points[roles.candidates], weights[roles.candidates]
        self.favour_far = favour_far
        self.is_witness = np.arange(len(self.weights)) < MAX_WITNESSES
        self.reach = squared_distances(self.points[:MAX_WITNESSES], self.points)
        np.fill_diagonal(self.reach, 0)
        self.gaps = np.full(len(self.weights), self.reach.max())
        if len(roles.labelled):
            self.gaps = nearest([self.points], [points[roles.labelled]])[1]
        self.savings = self._saved(np.flatnonzero(self.is_witness))

    def gains(self) -> Floats:
        """Return one gain for each candidate."""
        own = self.weights * self.gaps
        # A witness stands for several rows, but a candidate covers itself just once.
        gains = np.maximum(self.savings - own * self.is_witness, 0) + own * self.is_witness.mean()
        return np.sqrt(gains * own) if self.favour_far else gains

    def add(self, candidate: int) -> None:
        """Make a candidate a centre."""
        squares = nearest([self.points], [self.points[[candidate]]])[1]
        closer = np.flatnonzero((squares < self.gaps) & self.is_witness)
        self.savings -= self._saved(closer)
        self.gaps = np.minimum(self.gaps, squares)
        self.savings += self._saved(closer)

    def _saved(self, witnesses: Positions) -> Floats:
        total = np.zeros(len(self.gaps))
        for rows in np.array_split(witnesses, len(witnesses) // _WITNESSES_AT_ONCE + 1):
            total += self.weights[rows] @ np.maximum(self.gaps[rows, None] - self.reach[rows], 0)
        return total


def balanced(points: Matrix, roles: Roles, mass: Floats) -> Matrix:
    """Scale points so that the mean squared distance to the nearest labelled one is one."""
    centres = points[roles.labelled if len(roles.labelled) else roles.candidates[:1]]
    typical = mass @ nearest([points], [centres])[1]
    if not sparse.issparse(points):
        points = points - centres.mean(axis=0)
    return points / np.sqrt(typical) if typical > 0 else points * 0
