"""The least-squares update, against refits."""

import numpy as np
import pytest

from emcm_plugin.batch.acquisition.least_squares import _Updates

pytestmark = pytest.mark.statistical


def test_least_squares_against_actual_refits():
    rng = np.random.default_rng(0)
    known, rows = rng.normal(size=(8, 3)), rng.normal(size=(20, 3))
    residuals, to_go = rng.normal(size=(20, 1, 1)), rng.normal(size=(3, 1, 1))
    gains = _Updates(rows, np.linalg.inv(known.T @ known), residuals, to_go, *np.zeros((2, 20)))

    def distance(picks):
        labels = np.append(np.zeros(8), residuals[picks, 0, 0])
        moved = np.linalg.lstsq(np.vstack([known, rows[picks]]), labels)[0]
        return ((to_go.ravel() - moved) ** 2).sum()

    gains.add(4)
    expected = np.array([distance([4]) - distance([4, row]) for row in range(20)])
    np.testing.assert_allclose(np.exp(gains.logs())[expected > 0], expected[expected > 0])
    assert np.argsort(gains.logs()).tolist() == np.argsort(expected).tolist()
