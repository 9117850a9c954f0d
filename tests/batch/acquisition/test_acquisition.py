"""Each acquisition function's mathematics, against whole matrices, refits and quadrature."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.gaussian_process.kernels import Matern
from sklearn.neighbors import KNeighborsRegressor
from support import fitter_of, make_rows

from emcm_plugin.batch.acquisition import variance
from emcm_plugin.batch.acquisition.design import Coverage
from emcm_plugin.batch.acquisition.error import local_variance_scale
from emcm_plugin.batch.acquisition.improvement import Front
from emcm_plugin.batch.acquisition.least_squares import _Updates
from emcm_plugin.batch.goal import read_goal, reference_point
from emcm_plugin.evaluation.hypervolume import hypervolume
from emcm_plugin.surrogate.inference import LatentProcess
from emcm_plugin.surrogate.kernels import DefaultKernel
from emcm_plugin.surrogate.rows import Rows

pytestmark = pytest.mark.statistical
CELLS = make_rows(80, 3)[0]
ROWS = Rows(CELLS, keys=np.arange(80, dtype=np.uint64))
ERRORS, MASS = np.linspace(1, 3, 70), np.full(70, 1 / 70)
POPULATION = replace(ROWS[10:], mass=MASS, own_mass=MASS, is_far=np.zeros(70, dtype=bool))


def reduction(pending=()):
    process = LatentProcess(DefaultKernel(1.0, 0.1, 0.5, False), 0.1).condition(ROWS[:10])
    population, waiting = POPULATION, ROWS[10 + np.array(pending, int)]
    before = process.at(population)
    points = variance.IntegrationPoints(population, ERRORS)
    return variance.VarianceReduction(process, before, points, ROWS[10:], waiting)


def error_left(known):
    prior = Matern(2, nu=2.5)(CELLS) + 1

    def variances(at):
        solved = np.linalg.solve(prior[np.ix_(at, at)] + 0.1 * np.eye(len(at)), prior[at])
        return (prior.diagonal() - (prior[at] * solved).sum(axis=0))[10:]

    now, start = variances([*range(10), *(10 + at for at in known)]), variances([*range(10)])
    return (ERRORS * now / start).sum() / ERRORS.sum()


@pytest.mark.parametrize("picks_between_sums", [2, 32])
def test_variance_reduction_against_actual_conditioning(picks_between_sums, monkeypatch):
    monkeypatch.setattr(variance, "_PICKS_BETWEEN_SUMS", picks_between_sums)
    gains, known = reduction([5]), [5, 1, 30, 7]
    for pick in known[1:]:
        gains.add(pick)
    part = gains.among(np.array([0, 40, 69]))
    expected = [error_left(known) - error_left([*known, row]) for row in (0, 40, 69)]
    np.testing.assert_allclose(np.exp(part.logs()), expected, rtol=1e-6)
    part.add(0)
    np.testing.assert_allclose(np.exp(gains.logs()[[0, 40, 69]]), expected, rtol=1e-6)
    assert np.exp(part.logs()[1]) == pytest.approx(
        error_left([*known, 0]) - error_left([*known, 0, 40])
    )


def test_a_long_batch_has_the_gains_of_actual_conditioning():
    gains, known = reduction(), []
    for _ in range(50):
        known.append(int(np.argmax(gains.logs())))
        gains.add(known[-1])
    expected = [error_left(known) - error_left([*known, row]) for row in (0, 40, 69)]
    np.testing.assert_allclose(np.exp(gains.logs()[[0, 40, 69]]), expected, rtol=1e-6)


def test_a_sample_of_integration_points_gives_the_whole_sum_on_average(monkeypatch):
    whole = np.exp(reduction().logs()).mean()
    monkeypatch.setattr(variance, "INTEGRATION_POINTS", 35)
    assert np.exp(reduction().logs()).mean() == pytest.approx(whole, rel=0.15)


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


def test_the_local_variance_scale_is_high_beside_a_label_that_was_missed():
    X = np.linspace(0, 1, 30)[:, None]
    y = np.sin(3 * X[:, 0]) + 0.5 * (np.arange(30) == 22)
    fitter = fitter_of(KNeighborsRegressor(), X, y, np.array([[0.15], [0.77]]))
    surrogate = fitter.of_target(0)
    calm, rough = local_variance_scale(surrogate, surrogate.latent.at(fitter.others))[:, 0]
    assert rough > 5 * calm


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_matrix])
def test_coverage_is_the_fall_in_weighted_distance(convert):
    def gaps(known):
        return cdist(CELLS[10:], CELLS[known], "sqeuclidean").min(axis=1)

    points = variance.IntegrationPoints(POPULATION, ERRORS)
    known = [*range(10), 15]
    cells = (convert(CELLS[at]) for at in (slice(10, None), 10 + points.positions, known))
    gains = Coverage(*cells, points.own_weights(ROWS[10:]), points.weights)
    for pick in (4, 20, 9):
        rows = np.setdiff1d(np.arange(70), np.subtract(known, 10))
        falls = np.array([ERRORS @ (gaps(known) - gaps([*known, 10 + row])) for row in rows])
        expected = falls / ERRORS.sum()
        np.testing.assert_allclose(np.exp(gains.among(rows).logs()), expected, rtol=1e-6)
        gains.add(pick)
        known.append(10 + pick)


def test_hypervolume_improvement_against_drawn_labels():
    rng = np.random.default_rng(0)
    X = rng.random((60, 2))
    Y = np.column_stack([X[:15, 0], X[:15, 0] ** 2 - X[:15, 1]]) + rng.normal(0, 0.05, (15, 2))
    fitter = fitter_of(KNeighborsRegressor(2), X[:15], Y, X[15:])
    goal = read_goal(["max", "min"], None, 0, range(2))
    posteriors = {at: fitter.of_target(at).posterior(fitter.others) for at in range(2)}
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
