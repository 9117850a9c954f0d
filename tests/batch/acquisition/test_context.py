"""A cheap measurement in another context is no substitute for one in the wanted context."""

from types import SimpleNamespace

import numpy as np

from emcm_plugin.batch.acquisition.context import AcrossContexts, _ContextGains
from emcm_plugin.surrogate.rows import Rows


class Halving:
    """Gains that every pick halves."""

    def __init__(self):
        self.values = np.ones(4)

    def logs(self):
        return np.log(self.values)

    def add(self, candidate):
        self.values = self.values / 2


def test_picks_outside_the_context_lower_no_gain_inside_it():
    gains = _ContextGains(Halving(), Halving(), np.array([True, True, False, False]), np.zeros(4))
    gains.add(2)
    np.testing.assert_allclose(np.exp(gains.logs()), [1, 1, 0.5, 0.5])
    gains.add(0)
    np.testing.assert_allclose(np.exp(gains.logs()), [0.5, 0.5, 0.25, 0.25])


def test_pending_rows_outside_the_context_lower_no_gain_inside_it():
    def start(rows, pending, population):
        gains = Halving()
        gains.values = gains.values / 2 ** len(pending)
        return gains

    factors = SimpleNamespace(moved_in=lambda at: at)
    rows = Rows(np.arange(4.0)[:, None], in_context=np.arange(4) < 2)
    inside = SimpleNamespace(start=start, needs=frozenset(), width=0, is_sampled=True)
    across = AcrossContexts(inside, [], factors)
    np.testing.assert_allclose(np.exp(across.start(rows, rows[1:], rows).logs()[:2]), 0.5)
