"""Labels that are only limits, against simulation."""

import numpy as np
import pytest
from scipy import stats
from sklearn.gaussian_process.kernels import Matern

from emcm_plugin.surrogate.inference import LatentProcess, expected_values, sites_for
from emcm_plugin.surrogate.kernels import DefaultKernel
from emcm_plugin.surrogate.rows import Rows

pytestmark = pytest.mark.statistical
KERNEL = DefaultKernel(1.0, 0.1, 2.0, has_bits=False)


def test_a_limit_is_replaced_by_the_mean_beyond_it():
    sides = np.array([-1, 0, 1], dtype=np.int8)
    found = expected_values(np.full(3, 1.0), np.full(3, 4.0), np.full(3, 2.0), sides)
    below = stats.truncnorm(-np.inf, 0.5, loc=1, scale=2).mean()
    above = stats.truncnorm(0.5, np.inf, loc=1, scale=2).mean()
    np.testing.assert_allclose(found, [below, 2, above])


def test_limits_teach_as_much_as_rejecting_the_draws_that_break_them():
    x, rng = np.array([[0.0], [0.3], [0.6], [1.0], [0.45]]), np.random.default_rng(0)
    limits, sides = np.array([-0.5, -0.5, -0.5, 0.5]), np.array([-1, -1, -1, 1], np.int8)
    prior = Matern(0.5, nu=2.5)(x) + 1 + 0.1 * np.diag([1, 1, 1, 1, 0])
    drawn = rng.multivariate_normal(np.zeros(5), prior, 600_000)
    kept = drawn[(sides * (drawn[:, :4] - limits) > 0).all(axis=1), 4]
    process, rows, noises = LatentProcess(KERNEL, 0.1), Rows(x), np.full(4, 0.1)
    sites = sites_for(process, rows[:4], limits[:, None], sides, noises)
    found = process.fit(rows[:4], sites.values, noises + sites.variances).at(rows[4:])
    assert found.mean.item() == pytest.approx(kept.mean(), abs=0.04)
    assert found.variance.item() == pytest.approx(kept.var(), rel=0.15)


def test_limits_past_the_rank_still_count():
    x = np.linspace(0, 1, 200)[:, None]
    values, sides = np.maximum(4 * x - 2, 0), -(x[:, 0] < 0.5).astype(np.int8)
    sites = sites_for(LatentProcess(KERNEL, 0.01), Rows(x), values, sides, np.full(200, 0.01), 50)
    assert (sites.variances[:100] > 0).all() and sites.values[:60].max() < -0.1
    assert not sites.variances[100:].any() and (sites.values[100:] == values[100:]).all()
