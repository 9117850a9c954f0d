"""The hyperparameters' posterior, against SciPy and finite differences."""

import numpy as np
import pytest
from scipy import optimize, sparse, stats

from emcm_plugin.surrogate import tuning
from emcm_plugin.surrogate.inference import LatentProcess, Sites
from emcm_plugin.surrogate.kernels import prior_kernel
from emcm_plugin.surrogate.rows import Described, Rows
from emcm_plugin.surrogate.tuning import HyperparameterPosterior

pytestmark = pytest.mark.statistical


def hyperparameters(cells, y):
    points, sites = Rows(cells), Sites(y[:, None], np.zeros(len(y)))
    return tuning.HyperparameterPosterior(prior_kernel(points), points, sites, np.ones(len(y)))


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_matrix])
def test_the_tuned_likelihood_is_the_kernels_and_its_gradient_is_right(convert, monkeypatch):
    monkeypatch.setattr(tuning, "_MOST_LENGTHS", 3)
    rng = np.random.default_rng(0)
    cells = np.column_stack([rng.random((30, 4)), rng.random(30) < 0.5])
    y = np.sin(9 * cells[:, 0]) + 2 * cells[:, 4] - 1
    posterior, steps = hyperparameters(convert(cells), y), rng.normal(0, 0.7, 7)
    kernel = posterior.kernel(steps)
    embedded = kernel.embed(Rows(convert(cells)))
    covariance = kernel.between(embedded, embedded) + kernel.noise * np.eye(30)
    expected = -stats.multivariate_normal(cov=covariance).logpdf(y) - 15 * np.log(2 * np.pi)
    loss, gradient = posterior.negative_log_posterior(steps)
    assert loss == pytest.approx(expected + steps @ steps / 2) and kernel.slope_variance > 0
    slopes = optimize.approx_fprime(steps, lambda at: posterior.negative_log_posterior(at)[0], 1e-6)
    np.testing.assert_allclose(gradient, slopes, atol=1e-3)


def test_drawing_kernels_ends_where_no_likelihood_can_be_computed():
    rng = np.random.default_rng(0)
    posterior = hyperparameters(rng.random((5, 1)), np.full(5, np.nan))
    start = posterior.kernel(np.zeros(5))
    assert [kernel.noise for kernel in posterior.sample(np.zeros(5), 2, rng)] == [start.noise] * 2


@pytest.mark.slow
def test_drawn_kernels_follow_their_posterior():
    rng = np.random.default_rng(0)
    cells = rng.random((12, 1))
    posterior = hyperparameters(cells, np.sin(6 * cells[:, 0]) + rng.normal(0, 0.5, 12))
    drawn = np.log([kernel.noise for kernel in posterior.sample(np.zeros(5), 300, rng)])
    prior = rng.normal(size=(3000, 5))
    weights = np.exp([-posterior.negative_log_likelihood(steps) for steps in prior])
    logs = np.log([posterior.kernel(steps).noise for steps in prior])
    mean = np.average(logs, weights=weights)
    assert drawn.mean() == pytest.approx(mean, abs=0.2)
    assert drawn.var() == pytest.approx(np.average((logs - mean) ** 2, weights=weights), rel=0.4)


def test_the_parts_gradients_and_their_kernel_agree_with_the_likelihood():
    rng = np.random.default_rng(0)
    block = Described(
        sparse.random(20, 40, 0.3, "csr", random_state=0), rng.normal(size=(20, 3)), np.arange(20)
    )
    points = Rows(rng.random((20, 2)), None, (block,), np.arange(20) % 3, np.arange(20) // 2)
    sites = Sites(rng.normal(size=(20, 1)), np.zeros(20))
    posterior = HyperparameterPosterior(prior_kernel(points, 4), points, sites, np.ones(20))
    steps = rng.normal(0, 0.5, len(posterior.bounds))
    loss, gradient = posterior.negative_log_posterior(steps)
    nudged = [
        posterior.negative_log_posterior(steps + 1e-6 * unit)[0] for unit in np.eye(len(steps))
    ]
    np.testing.assert_allclose(gradient, (np.array(nudged) - loss) / 1e-6, atol=1e-3)
    kernel = posterior.kernel(steps)
    covariance = kernel.between(*[embedded := kernel.embed(points)] * 2)
    np.testing.assert_allclose(kernel.diagonal(embedded, 20), covariance.diagonal())
    covariance += kernel.noise * np.eye(20)
    misfit = (
        sites.values.T @ np.linalg.solve(covariance, sites.values)
        + np.linalg.slogdet(covariance)[1]
    )
    assert loss == pytest.approx((misfit.item() + steps @ steps) / 2)


def test_no_length_scale_is_so_short_that_the_kernel_is_indefinite():
    rng = np.random.default_rng(0)
    rows = Rows(np.column_stack([rng.integers(9, size=80) / 7, rng.random((80, 1))]))
    sites = Sites(rng.normal(size=(80, 1)), np.zeros(80))
    posterior = HyperparameterPosterior(prior_kernel(rows, 0), rows, sites, np.ones(80))
    kernel = posterior.kernel(np.array([2.8, -6.5, 0, 3, 3.5, -1]))
    fitted = LatentProcess(kernel, kernel.noise).fit(rows, sites.values, np.zeros(80))
    assert np.isfinite(fitted.residuals).all()
