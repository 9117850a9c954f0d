"""What a label that is only a limit is expected to be."""

import numpy as np
from scipy import stats

from emcm_plugin.surrogate.inference import expected_values


def test_a_limit_is_replaced_by_the_mean_beyond_it():
    sides = np.array([-1, 0, 1], dtype=np.int8)
    found = expected_values(np.full(3, 1.0), np.full(3, 4.0), np.full(3, 2.0), sides)
    below = stats.truncnorm(-np.inf, 0.5, loc=1, scale=2).mean()
    above = stats.truncnorm(0.5, np.inf, loc=1, scale=2).mean()
    np.testing.assert_allclose(found, [below, 2, above])
