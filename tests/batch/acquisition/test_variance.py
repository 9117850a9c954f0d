"""Integrated variance reduction, against whole matrices."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.gaussian_process.kernels import Matern
from support import make_rows

from emcm_plugin.batch.acquisition import variance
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
