"""Student's t distribution, against quadrature."""

import numpy as np
import pytest
from scipy import integrate, stats

from emcm_plugin.surrogate import student

pytestmark = pytest.mark.statistical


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
