"""Learn where one kind of row is likelier than another: successes than failures, for one."""

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV

from emcm_plugin._typing import Floats, Matrix
from emcm_plugin._validation import SEED_LIMIT
from emcm_plugin.batch.error_model import ExtraTrees
from emcm_plugin.surrogate.rows import Rows
from emcm_plugin.tables.stacking import stack_points

_FOLDS, _N_TREES, _MAX_ROWS = 4, 16, 2048  # round bounds on the time


class Propensity:
    """The chance that a row is of the first kind, from examples of both.

    Trees guess it, and their record on held-out examples decides how far they are believed. So
    examples that follow no pattern, a single one included, give every row the same chance.
    """

    def __init__(self, first: Rows, second: Rows, rng: np.random.Generator) -> None:
        kinds = [
            kind[rng.permutation(len(kind))[:_MAX_ROWS]].coordinates for kind in (first, second)
        ]
        counts = [kind.shape[0] for kind in kinds]
        self.share = counts[0] / sum(counts)
        self.classifier = None
        if min(counts) < 2:
            return
        points = stack_points(kinds)
        is_first = np.repeat([1, 0], counts)
        votes = _Votes(int(rng.integers(SEED_LIMIT)))
        classifier = CalibratedClassifierCV(votes, cv=min(_FOLDS, *counts), ensemble=False)
        # With no pattern, the calibration is as likely to turn the votes upside down.
        if classifier.fit(points, is_first).predict_proba(kinds[0])[:, 1].mean() > self.share:
            self.classifier = classifier

    def __call__(self, points: Rows) -> Floats:
        """Return one chance for each point."""
        if self.classifier is None:
            return np.full(len(points), self.share)
        return np.maximum(self.classifier.predict_proba(points.coordinates)[:, 1], 1e-12)


class _Votes(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """The surrogate's trees as a classifier. Their trend follows an oblique boundary."""

    def __init__(self, seed: int = 0) -> None:
        self.seed = seed

    def fit(self, points: Matrix, y: Floats) -> "_Votes":
        self.classes_ = np.array([0, 1])
        rng = np.random.default_rng(self.seed)
        self.trees_ = ExtraTrees(points, y[:, None].astype(float), np.ones(len(y)), _N_TREES, rng)
        return self

    def decision_function(self, points: Matrix) -> Floats:
        return np.clip(self.trees_.guess(points).mean(axis=1)[:, 0], 0, 1) - 0.5

    def predict(self, points: Matrix) -> Floats:
        return (self.decision_function(points) > 0).astype(float)
