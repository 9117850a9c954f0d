"""The one loop that fills a batch, and what it asks of a criterion."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

import numpy as np

from emcm_plugin.aliases import Floats
from emcm_plugin.selection.roles import Mask


class Criterion(Protocol):
    """What each candidate's label is worth, given those that were added."""

    def gains(self) -> Floats:
        """Return one gain for each candidate."""

    def add(self, candidate: int) -> None:
        """Take it that this candidate will be labelled."""


class Batch:
    """A batch that grows by one candidate at a time. Ties go to the earlier candidate.

    Attributes
    ----------
    picks, gains : list
        The candidates so far, and what each was worth when it was picked.
    """

    def __init__(self, deferred: Mask) -> None:
        """Take a mask of the candidates to pick only when no other is left."""
        self.deferred = deferred
        self.is_open = np.ones(len(deferred), dtype=bool)
        self.picks: list[int] = []
        self.gains: list[float] = []

    def fill(self, criterion: Criterion, n: int) -> None:
        """Pick until there are `n` picks, or no candidate is left."""
        while len(self.picks) < n and self.is_open.any():
            preferred = self.is_open & ~self.deferred
            gains = np.where(
                preferred if preferred.any() else self.is_open, criterion.gains(), -np.inf
            )
            best = gains.max()
            pick = int(np.argmax(gains >= best - 1e-9 * abs(best)))
            self.is_open[pick] = False
            self.picks.append(pick)
            self.gains.append(float(best))
            criterion.add(pick)

    @contextmanager
    def replacing(self, slot: int) -> Iterator[None]:
        """Give back one pick. The one made in this block takes its place and its gain."""
        self.is_open[self.picks.pop(slot)] = True
        yield
        self.picks.insert(slot, self.picks.pop())
        self.gains.pop()


def descending(gains: Floats) -> Floats:
    """Cap each pick's gain by the earlier ones', so that scores follow the order of the batch."""
    return np.minimum.accumulate(np.maximum(gains, 0))
