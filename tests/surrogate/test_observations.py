"""Which labels count as the end of a range."""

import numpy as np
import pytest

from emcm_plugin.surrogate.observations import limits_of

pytestmark = pytest.mark.statistical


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
