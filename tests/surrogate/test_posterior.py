"""The posterior, against its own draws."""

import numpy as np
import pytest
from sklearn.dummy import DummyRegressor
from support import surrogates_of

pytestmark = pytest.mark.statistical


def test_quantiles_chances_covariances_and_draws_are_one_distribution():
    rng = np.random.default_rng(0)
    X, pool = rng.random((25, 2)), np.array([[0.5, 0.5], [0.52, 0.5], [0.9, 0.1]])
    surrogates = surrogates_of(
        DummyRegressor(), X, np.exp(5 * X[:, 0] + rng.normal(0, 0.4, 25)), pool
    )
    found = surrogates.of_target(0).posterior(surrogates.population)
    labels = found.sample(40_000, rng, with_noise=True)
    for level in (0.1, 0.7):
        ends = found.quantile(level)
        np.testing.assert_allclose((labels <= ends).mean(axis=0), level, atol=0.01)
        np.testing.assert_allclose(np.exp(found.log_between(-np.inf, ends)).diagonal(), level, 1e-4)
    np.testing.assert_allclose(found.moments()[0], labels.mean(axis=0), rtol=0.05)
    values = found.transform(found.sample(40_000, rng, with_noise=False))
    covariance = found.covariance(found)
    correlation = covariance / np.sqrt(np.outer(*[covariance.diagonal()] * 2))
    np.testing.assert_allclose(np.corrcoef(values.T), correlation, atol=0.04)
    assert correlation[0, 1] > 0.9 > correlation[0, 2]
