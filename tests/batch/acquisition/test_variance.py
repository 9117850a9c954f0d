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


def reduction(pending=(), is_local=False):
    process = LatentProcess(DefaultKernel(1.0, 0.1, 0.5, False), 0.1).condition(ROWS[:10])
    population, waiting = POPULATION, ROWS[10 + np.array(pending, int)]
    before = process.at(population)
    others = population, ERRORS, ROWS[10:], waiting, is_local, np.zeros(70)
    return variance.variance_reduction(process, before, *others)


def error_left(known):
    prior = Matern(2, nu=2.5)(CELLS) + 1

    def variances(at):
        solved = np.linalg.solve(prior[np.ix_(at, at)] + 0.1 * np.eye(len(at)), prior[at])
        return (prior.diagonal() - (prior[at] * solved).sum(axis=0))[10:]

    now, start = variances([*range(10), *(10 + at for at in known)]), variances([*range(10)])
    return (ERRORS * now / start).sum() / ERRORS.sum()


@pytest.mark.parametrize(("picks_between_sums", "is_local"), [(2, False), (32, False), (32, True)])
def test_variance_reduction_against_actual_conditioning(picks_between_sums, is_local, monkeypatch):
    monkeypatch.setattr(variance, "_PICKS_BETWEEN_SUMS", picks_between_sums)
    gains, known = reduction([5], is_local), [5, 1, 30, 7]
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


def test_cells_follow_clusters_and_lose_nothing_where_those_are_independent(monkeypatch):
    monkeypatch.setattr(variance, "_CELL_ROWS", 20)
    rng = np.random.default_rng(0)
    cluster = rng.permutation(80) // 20
    cells = rng.random((80, 2)) + 5 * cluster[:, None]
    mass = np.full(80, 1 / 80)
    rows = Rows(cells, keys=np.arange(80, dtype=np.uint64), mass=mass, own_mass=mass)
    # Labels far away settle the constant that all rows share.
    far = Rows(100 + 50 * np.arange(900.0)[:, None] * [1, 1])
    latent = LatentProcess(DefaultKernel(1.0, 0.1, 1.0, False), 0.1).condition(far)
    arguments = latent, latent.at(rows), rows, np.ones(80), rows, rows[:0]
    whole, local = (
        variance.variance_reduction(*arguments, flag, np.zeros(80)) for flag in (False, True)
    )
    assert [len(set(cluster[members])) for members in local.cells] == [1] * 4
    for pick in (3, 40, 41, 7):
        whole.add(pick)
        local.add(pick)
    np.testing.assert_allclose(local.logs(), whole.logs(), atol=0.02)
