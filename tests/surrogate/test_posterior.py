"""The posterior, its calibration and its limits, against quadrature, SciPy and simulation."""

import numpy as np
import pytest
from scipy import integrate, optimize, sparse, stats
from sklearn.dummy import DummyRegressor
from sklearn.gaussian_process.kernels import Matern
from support import fitter_of

from emcm_plugin.surrogate import student, tuning
from emcm_plugin.surrogate.calibration import Marginals, fit_calibration
from emcm_plugin.surrogate.inference import LatentProcess, Sites, sites_for
from emcm_plugin.surrogate.kernels import DefaultKernel, prior_kernel
from emcm_plugin.surrogate.observations import limits_of
from emcm_plugin.surrogate.rows import Rows

pytestmark = pytest.mark.statistical
KERNEL = DefaultKernel(1.0, 0.1, 2.0, has_bits=False)


@pytest.mark.parametrize("degrees", [3, 40])
@pytest.mark.parametrize("z", [3, 0.2, 0, -1, -6])
def test_the_t_distribution_against_quadrature(z, degrees):
    density, at = stats.t(degrees).pdf, np.array([z], float)
    improvement = integrate.quad(lambda t: (z + t) * density(t), -z, np.inf, epsabs=0)[0]
    assert np.exp(student.log_improvement(at, degrees)) == pytest.approx(improvement, rel=1e-4)
    between = integrate.quad(density, z, z + 1)[0]
    assert np.exp(student.log_between(at, at + 1, degrees)) == pytest.approx(between, rel=1e-4)


def test_far_tails_stay_in_order():
    z = -np.geomspace(1, 1e7, 60)
    between = student.log_between(-z, 1 - z, 20), student.log_between(z, z, 20)
    for logs in (student.log_improvement(z, 20), *between):
        assert np.isfinite(logs).all() and (np.diff(logs) < 0).all()


def test_quantiles_chances_covariances_and_draws_are_one_distribution():
    rng = np.random.default_rng(0)
    X, pool = rng.random((25, 2)), np.array([[0.5, 0.5], [0.52, 0.5], [0.9, 0.1]])
    fitter = fitter_of(DummyRegressor(), X, np.exp(5 * X[:, 0] + rng.normal(0, 0.4, 25)), pool)
    found = fitter.of_target(0).posterior(fitter.others)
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


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ([0, 0, 3, 100, 100], (-np.inf, np.inf)),  # two ties are no pile
        ([0, 0, 0, 3.1, 3.2, 41.5, 87.3, 100, 100, 100], (0, 100)),
        ([*range(40, 100, 5), 100, 100, 100], (-np.inf, np.inf)),  # read to 5, three may tie
        ([0, 3, 87, 87], (-np.inf, np.inf)),  # rounding makes such ties
        ([*range(1, 12), 4095, 4095, 4095], (-np.inf, 4095)),
        ([1, 2, 3, 3, 3, 3], (-np.inf, np.inf)),  # a rating may go higher
    ],
)
def test_which_ties_are_an_end_of_the_range(labels, expected):
    assert limits_of(np.array(labels, float), -np.inf, np.inf) == expected


def calibration(values, mean, guesses=None):
    n = len(values)
    rows = Rows(np.random.default_rng(0).random((n, 9)))
    process = LatentProcess(KERNEL, 5.0).fit(rows, values[:, None], np.full(n, 5.0))
    return fit_calibration(
        process, Marginals(mean, np.ones(n)), values, np.zeros(n, np.int8), guesses
    )


@pytest.mark.parametrize(("degrees", "scale"), [(3, 0.1), (1000, 2)])
def test_calibration_recovers_the_scale_and_the_tails(degrees, scale):
    errors = scale * np.random.default_rng(1).standard_t(degrees, 500)
    found = calibration(errors, np.zeros(500))
    assert np.sqrt(found.variance_scale) == pytest.approx(scale, rel=0.15)
    assert found.degrees <= 4 if degrees == 3 else found.degrees >= 20


def test_calibration_believes_only_the_pattern_that_comes_true():
    signal, other, noise = np.random.default_rng(1).normal(size=(3, 400))
    assert calibration(0.5 * signal + noise, signal).slope == pytest.approx(0.5, abs=0.1)
    blend = calibration(0.3 * signal + 0.7 * other + noise / 5, signal, other)
    assert blend.stacking_weight == pytest.approx(0.7, abs=0.03) and blend.slope > 0.97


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
