"""Coverage, against distances that are worked out afresh."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from support import make_rows

from emcm_plugin.batch.acquisition import variance
from emcm_plugin.batch.acquisition.design import Coverage
from emcm_plugin.surrogate.rows import Rows

pytestmark = pytest.mark.statistical
CELLS = make_rows(80, 3)[0]
ROWS = Rows(CELLS, keys=np.arange(80, dtype=np.uint64))
ERRORS, MASS = np.linspace(1, 3, 70), np.full(70, 1 / 70)
POPULATION = replace(ROWS[10:], mass=MASS, own_mass=MASS, is_far=np.zeros(70, dtype=bool))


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
