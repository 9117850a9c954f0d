"""Give rows that a criterion cannot judge a fixed part of the batch."""

import numpy as np

from emcm_plugin.aliases import Floats, Positions
from emcm_plugin.selection.greedy import Criterion


class Rationed:
    """The `main` criterion, except that `quota` of `n` picks go to the candidates set `apart`.

    When such a pick is due, `explorer` ranks them, and the best is worth just more than any other
    candidate. So prices and chances still have their say.
    """

    def __init__(
        self, main: Criterion, explorer: Criterion, apart: Positions, quota: int, n: int
    ) -> None:
        self.main, self.explorer, self.apart = main, explorer, apart
        self.quota, self.n = quota, n
        self.added: list[int] = []
        self.n_explored = 0

    def gains(self) -> Floats:
        """Return one gain for each candidate."""
        gains = self.main.gains().copy()
        gains[self.apart] = -np.inf
        if self.n_explored < self.quota * min(len(self.added) + 1, self.n) // self.n:
            best = np.delete(gains, self.added).max(initial=0) or 1
            ranks = self.explorer.gains()
            gains[self.apart] = 1.001 * best * ranks / (ranks.max() or 1)
        return gains

    def add(self, candidate: int) -> None:
        """Add a candidate to the criterion that ranked it."""
        self.added.append(candidate)
        if candidate in self.apart:
            self.explorer.add(int(np.argmax(self.apart == candidate)))
            self.n_explored += 1
        else:
            self.main.add(candidate)
