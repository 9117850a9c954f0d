"""Give rows that a criterion misjudges a fixed part of the batch."""

import numpy as np

from emcm_plugin.aliases import Floats, Positions
from emcm_plugin.selection.greedy import Criterion


class Rationed:
    """The `main` criterion, except that `quota` of `n` picks go to a `group` of candidates.

    When such a pick is due, the group's best is worth just more than any other candidate, so
    prices and chances still have their say. With an `explorer`, that criterion alone deals with
    the group, and the quota is a limit too.
    """

    def __init__(
        self,
        main: Criterion,
        group: Positions,
        quota: int,
        n: int,
        explorer: Criterion | None = None,
    ) -> None:
        self.main, self.group, self.explorer = main, group, explorer
        self.quota, self.n = quota, n
        self.added: list[int] = []
        self.n_served = 0

    def gains(self) -> Floats:
        """Return one gain for each candidate."""
        gains = self.main.gains().copy()
        if self.explorer is not None:
            gains[self.group] = -np.inf
        if self.n_served < self.quota * min(len(self.added) + 1, self.n) // self.n:
            gains[self.added] = -np.inf
            ranks = gains[self.group] if self.explorer is None else self.explorer.gains()
            ranks = np.where(np.isin(self.group, self.added), 0, np.maximum(ranks, 0))
            best = 1.001 * gains.max(initial=0) or 1
            gains[self.group] = best * ranks / ranks.max() if ranks.any() else best
        return gains

    def add(self, candidate: int) -> None:
        """Add a candidate to the criterion that ranked it."""
        self.added.append(candidate)
        self.n_served += candidate in self.group
        if self.explorer is not None and candidate in self.group:
            self.explorer.add(int(np.argmax(self.group == candidate)))
        else:
            self.main.add(candidate)
