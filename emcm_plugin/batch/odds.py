"""Learn where one kind of row is likelier than another, such as failures than successes."""

import numpy as np
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from emcm_plugin.aliases import Floats, Matrix
from emcm_plugin.committee.guesser import Guesser
from emcm_plugin.selection.distances import stack_points

_FOLDS, _TREES_IN_A_FOLD = 5, 8  # not tuned: as many trees in all as the label guesser has
_MAX_ROWS = 2048  # of each kind; not tuned, it bounds the time


class Odds:
    """The chance that a row is of the first kind, from examples of both.

    Trees guess it, and their record on held-out examples decides how far they are believed. So
    examples that follow no pattern, a single one included, give every row the same chance.
    """

    def __init__(self, first: Matrix, second: Matrix, rng: np.random.Generator) -> None:
        first, second = (
            kind[rng.permutation(kind.shape[0])[:_MAX_ROWS]] for kind in (first, second)
        )
        points = stack_points([first, second])
        is_first = (np.arange(points.shape[0]) < first.shape[0]).astype(float)
        folds = np.arange(len(is_first)) % _FOLDS
        self.guessers: list[Guesser] = []
        self.slope, self.intercept = 0.0, float(np.log(first.shape[0] / second.shape[0]))
        if min(first.shape[0], second.shape[0]) < 2:
            return
        held_out = np.zeros(len(is_first))
        for fold in np.unique(folds):
            seen, unseen = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
            labels, weights = is_first[seen, None], np.ones(len(seen))
            self.guessers.append(
                Guesser(points[seen], labels, weights, _TREES_IN_A_FOLD, rng, None)
            )
            held_out[unseen] = _votes(self.guessers[-1:], points[unseen])
        spread = held_out.std() or 1.0
        link = LogisticRegression().fit(held_out[:, None] / spread, is_first)
        if link.coef_[0, 0] > 0:
            self.slope, self.intercept = link.coef_[0, 0] / spread, link.intercept_[0]

    def __call__(self, points: Matrix, n_trees: int | None = None) -> Floats:
        """Return one chance for each point, from all the trees or from about `n_trees`."""
        guessers = self.guessers[: n_trees and -(-n_trees // _TREES_IN_A_FOLD)]
        votes = _votes(guessers, points) if self.slope else np.zeros(points.shape[0])
        return np.asarray(expit(self.intercept + self.slope * votes))


def _votes(guessers: list[Guesser], points: Matrix) -> Floats:
    means = [guesser.guess(points).mean(axis=0)[:, 0] for guesser in guessers]
    return np.clip(np.mean(means, axis=0), 0, 1)
