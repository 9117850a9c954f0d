"""Largest cluster, maximum distance (Holzmüller and others, arXiv:2203.09410)."""

import numpy as np

from emcm_plugin._typing import Floats, Mask, Matrix, Picks
from emcm_plugin.tables.distances import nearest
from emcm_plugin.tables.ranking import round_scores


class LargestCluster:
    """Favour the farthest row of the cluster with the most squared distance."""

    def __init__(self, points: Matrix, centres: Matrix) -> None:
        self.points, self.n_centres = points, centres.shape[0]
        # With no centre the paper starts from the largest norm, which is the distance to zero.
        start = centres if self.n_centres else np.zeros((1, points.shape[1]))
        self.cluster, self.squares = nearest([points], [start])

    def gains(self) -> Floats:
        """Return squared distances within the largest cluster, and zero elsewhere."""
        sizes = np.bincount(self.cluster, weights=self.squares)
        return np.where(
            self.cluster == round_scores(sizes.astype(float)).argmax(), self.squares, 0.0
        )

    def add(self, candidate: int) -> None:
        """Make a candidate a centre."""
        squares = nearest([self.points], [self.points[[candidate]]])[1]
        moves = (squares < self.squares) | (self.n_centres == 0)
        self.cluster[moves], self.squares[moves] = self.n_centres, squares[moves]
        self.n_centres += 1

    def pick(self, n: int) -> Picks:
        """Return the next `n` centres, and their squared distances when they were picked."""
        is_open, picks, squares = np.ones(len(self.squares), dtype=bool), [], []
        for _ in range(n):
            gains = self.gains()
            picks.append(first_best(gains, is_open))
            squares.append(gains[picks[-1]])
            is_open[picks[-1]] = False
            self.add(picks[-1])
        return np.array(picks), np.array(squares)


def first_best(scores: Floats, eligible: Mask) -> int:
    """Return the first eligible index whose score is the highest, to within rounding."""
    best = scores[eligible].max()
    return int(np.argmax(eligible & (scores >= best - 1e-9 * abs(best))))
