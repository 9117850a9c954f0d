"""Calibration, on errors of known size and shape."""

import numpy as np
import pytest

from emcm_plugin.surrogate.calibration import Marginals, fit_calibration
from emcm_plugin.surrogate.inference import LatentProcess
from emcm_plugin.surrogate.kernels import DefaultKernel
from emcm_plugin.surrogate.rows import Rows

pytestmark = pytest.mark.statistical
KERNEL = DefaultKernel(1.0, 0.1, 2.0, has_bits=False)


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
