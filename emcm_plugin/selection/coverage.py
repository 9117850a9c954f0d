"""Greedy facility location: bring every row close to a labelled or picked one."""

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import row_norms, safe_sparse_dot

from emcm_plugin.aliases import Floats, Matrix, Positions
from emcm_plugin.selection.distances import nearest, squared_distances
from emcm_plugin.selection.roles import Roles
from emcm_plugin.selection.witnesses import Witnesses

_CENTRES_AT_ONCE = 1024  # keeps the time in step with the number of labels
_WITNESSES_AT_ONCE = 32  # keeps the temporary array in the processor's cache


class Coverage:
    """The fall in the weighted sum of squared distances to the nearest known or added row.

    A row's weight is its mass times its `doubt`. With `favour_far`, the gain is the geometric mean
    of that fall and the candidate's own doubt times its squared distance.
    """

    def __init__(self, points: Matrix, roles: Roles, doubt: Floats, *, favour_far: bool) -> None:
        self.witnesses = Witnesses(roles, doubt)
        self.points, at_witnesses = points[roles.candidates], points[self.witnesses.rows]
        self.doubt, self.favour_far = doubt[roles.candidates], favour_far
        self.norms = row_norms(self.points, squared=True)
        self.reach: Floats = np.empty((0, len(self.doubt)))
        if at_witnesses.shape[0]:
            self.reach = squared_distances(at_witnesses, self.points)
        gaps = np.full(points.shape[0], self.reach.max(initial=0))
        if len(roles.known):
            rows = np.union1d(roles.candidates, self.witnesses.rows)
            gaps[rows] = _gaps(points[rows], points[roles.known])
        self.gaps, self.witness_gaps = gaps[roles.candidates], gaps[self.witnesses.rows]
        self.savings = self._saved(np.arange(len(self.reach)))

    def gains(self) -> Floats:
        """Return one gain for each candidate."""
        gains = self.witnesses.total(self.savings, self.gaps)
        return np.sqrt(gains * self.doubt * self.gaps) if self.favour_far else gains

    def add(self, candidate: int) -> None:
        """Make a candidate a centre."""
        products = safe_sparse_dot(self.points, self.points[[candidate]].T, dense_output=True)
        squares = self.norms + self.norms[candidate] - 2 * products[:, 0]
        self.gaps = np.clip(squares, 0, self.gaps)
        closer = np.flatnonzero(self.reach[:, candidate] < self.witness_gaps)
        self.savings -= self._saved(closer)
        self.witness_gaps[closer] = self.reach[closer, candidate]
        self.savings += self._saved(closer)

    def _saved(self, witnesses: Positions) -> Floats:
        total = np.zeros(len(self.gaps))
        for rows in np.array_split(witnesses, len(witnesses) // _WITNESSES_AT_ONCE + 1):
            saved = np.maximum(self.witness_gaps[rows, None] - self.reach[rows], 0)
            total += self.witnesses.weights[rows] @ saved
        return total


def _gaps(points: Matrix, centres: Matrix) -> Floats:
    starts = range(0, centres.shape[0], _CENTRES_AT_ONCE)
    parts = [nearest([points], [centres[at : at + _CENTRES_AT_ONCE]])[1] for at in starts]
    return np.asarray(np.min(parts, axis=0))


def balanced(points: Matrix, roles: Roles) -> Matrix:
    """Scale points so that the mean squared distance to the nearest labelled one is one."""
    centres = points[roles.labelled if len(roles.labelled) else roles.candidates[:1]]
    rows = Witnesses(roles, np.ones(len(roles.mass)))
    typical = rows.weights @ _gaps(points[rows.rows], centres)
    if not sparse.issparse(points):
        points = points - centres.mean(axis=0)
    return points / np.sqrt(typical) if typical > 0 else points * 0
