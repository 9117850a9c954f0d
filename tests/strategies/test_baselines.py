"""The random, greedy and iGS strategies, against literal loops."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from support import make_rows, picks

import emcm_plugin as emcm
from emcm_plugin.strategies import farthest


def literal_farthest(pool, X, n, predictions=None, y=None):
    centres, chosen = [(X[j], None if y is None else y[j]) for j in range(len(X))], []
    for _ in range(n):
        scores = [
            min(
                np.linalg.norm(row - x) * (1 if y is None else abs(predictions[i] - label))
                for x, label in centres
            )
            for i, row in enumerate(pool)
        ]
        chosen.append(int(np.argmax(scores)))
        centres.append((pool[chosen[-1]], None if y is None else predictions[chosen[-1]]))
    return chosen


@pytest.mark.parametrize("leaders_per_pick", [1, 4])
@pytest.mark.parametrize("offset", [0, 1e8])
def test_greedy_and_igs(monkeypatch, leaders_per_pick, offset):
    monkeypatch.setattr(farthest, "MIN_LEADERS", 1)
    monkeypatch.setattr(farthest, "LEADERS_PER_PICK", leaders_per_pick)
    rows, labels = make_rows(150, 3)
    X, y, pool = rows[:8] + offset, labels[:8], rows[8:] + offset
    model = Ridge().fit(X, y)
    assert picks(emcm.greedy_sampling, model, pool, X, y, n=12) == literal_farthest(pool, X, 12)
    expected = literal_farthest(pool, X, 12, model.predict(pool), y)
    assert picks(emcm.igs_sampling, model, pool, X, y, n=12) == expected


def test_greedy_on_a_grid():
    grid = np.arange(11.0)[:, None]
    positions, scores = emcm.greedy_sampling(Ridge(), grid, 2, X_training=[[0.0]])
    assert (positions.tolist(), scores.tolist()) == ([10, 5], [10, 5])
    assert emcm.greedy_sampling(Ridge(), [[0.0], [4], [5], [12]], 3)[0].tolist() == [2, 3, 0]


def test_greedy_distances_between_mixed_rows():
    labelled = pd.DataFrame({"x": [0.0], "kind": ["a"], "day": pd.to_datetime(["2020-01-01"])})
    pool = pd.DataFrame(
        {
            "x": [np.nan, 0.0, 0.0],
            "kind": ["a", "b", "a"],
            "day": pd.to_datetime(["2020-01-01", "2020-01-01", "2020-01-04"]),
        }
    )
    positions, scores = emcm.greedy_sampling(None, pool, 3, X_training=labelled)
    assert positions.tolist() == [2, 1, 0]
    np.testing.assert_allclose(scores, [3, np.sqrt(2), 0])


def test_random_sampling_is_uniform():
    draws = [emcm.random_sampling(None, np.eye(5), 2, random_state=s)[0] for s in range(500)]
    assert np.abs(np.bincount(np.ravel(draws)) - 200).max() < 45  # four standard deviations
