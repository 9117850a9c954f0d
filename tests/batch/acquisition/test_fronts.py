"""Expected hypervolume improvement, against drawn labels."""

import numpy as np
import pytest
from sklearn.neighbors import KNeighborsRegressor
from support import surrogates_of

from emcm_plugin.batch.acquisition.improvement import Front
from emcm_plugin.batch.goal import read_goal, reference_point
from emcm_plugin.evaluation.hypervolume import hypervolume

pytestmark = pytest.mark.statistical


def test_hypervolume_improvement_against_drawn_labels():
    rng = np.random.default_rng(0)
    X = rng.random((60, 2))
    Y = np.column_stack([X[:15, 0], X[:15, 0] ** 2 - X[:15, 1]]) + rng.normal(0, 0.05, (15, 2))
    surrogates = surrogates_of(KNeighborsRegressor(2), X[:15], Y, X[15:])
    goal = read_goal(["max", "min"], None, 0, range(2))
    posteriors = {at: surrogates.of_target(at).posterior(surrogates.population) for at in range(2)}
    front, corner = Y * [1, -1], reference_point(Y * [1, -1])
    found = np.exp(Front(goal, front, 512).gains(posteriors).logs())
    rows, expected = np.argsort(-found)[[0, 5, 10]], []
    for row in rows:
        drawn = [
            part[np.array([row])].sample(2000, rng, with_noise=True)[:, 0]
            for part in posteriors.values()
        ]
        volumes = [hypervolume([*front, point], corner) for point in np.transpose(drawn) * [1, -1]]
        expected.append(np.mean(volumes) - hypervolume(front, corner))
    np.testing.assert_allclose(
        found[rows] / found[rows[0]], np.divide(expected, expected[0]), rtol=0.25
    )
