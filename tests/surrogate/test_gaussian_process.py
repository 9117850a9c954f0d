"""The surrogate, against scikit-learn's Gaussian process and against actual refits."""

import numpy as np
import pytest
from sklearn.compose import TransformedTargetRegressor
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, Matern
from sklearn.neighbors import KNeighborsRegressor
from support import make_rows, surrogates_of

from emcm_plugin.batch.surrogates import Outputs
from emcm_plugin.surrogate.inference import LatentProcess
from emcm_plugin.surrogate.kernels import DefaultKernel
from emcm_plugin.surrogate.rows import Rows

ROWS, LABELS = make_rows(400)
X, Y, POOL = ROWS[:60], LABELS[:60], ROWS[60:]
STRETCH = np.array([0.5, 1, 0.3, 0.1, 0.2])
KERNEL = DefaultKernel(2.0, 0.1, STRETCH, has_bits=False)


def rows(cells):
    return Rows(cells)


def textbook(alpha, signal=2.0, stretch=STRETCH):
    kernel = signal * Matern(1 / stretch, nu=2.5) + ConstantKernel(1)
    return GaussianProcessRegressor(kernel, alpha=alpha, optimizer=None)


def first_surrogate(model, y=Y, X=X, **options):
    surrogates = surrogates_of(model, X, y, POOL, **options)
    return surrogates.most_predictive(Outputs.single(surrogates.labels, 0))


def test_the_posterior_with_a_noise_for_each_row():
    noises = np.linspace(0.01, 1, 60)
    process = LatentProcess(KERNEL, 0.1).fit(rows(X), Y[:, None], noises)
    found = process.at(rows(POOL))
    mean, covariance = textbook(noises).fit(X, Y).predict(POOL, return_cov=True)
    np.testing.assert_allclose(found.mean[:, 0], mean)
    np.testing.assert_allclose(found.variance, covariance.diagonal())
    np.testing.assert_allclose(found.covariance(found), covariance, atol=1e-9)
    left_out = textbook(noises[1:]).fit(X[1:], Y[1:]).predict(X[:1])
    assert process.residuals[0, 0] == pytest.approx(Y[0] - left_out[0])


def test_conditioning_on_picks_is_a_refit_with_them():
    process = LatentProcess(KERNEL, 0.1).fit(rows(X), Y[:, None], np.full(60, 0.1))
    one_by_one = process.at(rows(POOL))
    for pick in range(3):
        one_by_one.condition(pick)
    at_once = process.condition(rows(POOL[:3])).at(rows(POOL))
    expected = textbook(0.1).fit(ROWS[:63], LABELS[:63]).predict(POOL, return_std=True)[1] ** 2
    np.testing.assert_allclose([one_by_one.variance, at_once.variance], [expected] * 2)


def test_past_its_rank_it_still_learns_from_every_label():
    kernel = DefaultKernel(2.0, 0.1, STRETCH * [1, 1, 1, 0, 0], has_bits=False)
    z, noises, asked = (LABELS[:, None] - 10) / 2, np.full(400, 0.1), make_rows(200, seed=1)[0]

    def mean(n, rank):
        return (
            LatentProcess(kernel, 0.1)
            .fit(rows(ROWS[:n]), z[:n], noises[:n], rank)
            .at(rows(asked))
            .mean
        )

    exact = mean(400, 400)
    assert np.std(mean(400, 100) - exact) < 0.7 * np.std(mean(100, 100) - exact)


def test_folds_are_left_out_as_by_refitting():
    surrogate = first_surrogate(KNeighborsRegressor())
    left_out, kernel = surrogate.leave_out(np.arange(60) // 6), surrogate.latent.kernel
    points, z = (
        surrogate.observed.rows.smooth,
        surrogate.transform(surrogate.observed.labels)[:, 0],
    )
    refit = textbook(kernel.noise, kernel.signal, kernel.inverse_length_scale).fit(
        points[6:], z[6:]
    )
    mean, deviation = refit.predict(points[:6], return_std=True)
    np.testing.assert_allclose(z[:6] - left_out.mean[:6, 0], z[:6] - mean, rtol=1e-5)
    np.testing.assert_allclose(left_out.variance[:6, 0], deviation**2 + kernel.noise, rtol=1e-5)


def test_tuning_finds_the_columns_that_matter_and_the_noise():
    y = np.sin(2 * ROWS[:150, 0]) + np.random.default_rng(1).normal(0, 0.2, 150)
    surrogate = first_surrogate(KNeighborsRegressor(), y, ROWS[:150])
    stretch = np.sort(surrogate.latent.kernel.inverse_length_scale)
    assert stretch[-1] > 5 * stretch[-2]
    assert np.sqrt(surrogate.latent.noise) * y.std() == pytest.approx(0.2, rel=0.25)


def test_weights_and_a_process_alpha_become_each_rows_noise():
    alpha = np.linspace(0.1, 2, 60)
    surrogates = surrogates_of(
        GaussianProcessRegressor(RBF(2), alpha=alpha, optimizer=None), X, Y, POOL
    )
    own = surrogates.for_error(Outputs.single(surrogates.labels, 0), None)
    np.testing.assert_allclose(own.latent.noises, alpha)
    weights = np.tile([0.5, 1.5], 30)
    default = first_surrogate(KNeighborsRegressor(), fit_params={"sample_weight": weights})
    np.testing.assert_allclose(default.latent.noises * weights, default.latent.noise)


def test_the_labels_are_those_that_a_target_transformer_hands_on():
    process = GaussianProcessRegressor(RBF(2), alpha=0.1, optimizer=None)
    model = TransformedTargetRegressor(process, func=np.log, inverse_func=np.exp)
    surrogate = first_surrogate(model, np.exp(Y / 3))
    np.testing.assert_allclose(
        surrogate.transform(surrogate.observed.labels)[:, 0], (Y - Y.mean()) / Y.std(), atol=1e-3
    )


@pytest.mark.parametrize("sign", [1, -1])
def test_skewed_labels_are_straightened(sign):
    surrogate = first_surrogate(KNeighborsRegressor(), sign * np.exp(Y / 2))
    assert np.corrcoef(surrogate.transform(surrogate.observed.labels)[:, 0], sign * Y)[0, 1] > 0.97
    assert first_surrogate(KNeighborsRegressor()).transform.curve is None
