"""Take rows with a chance in step with their scores, while the count keeps to a rate."""

from bisect import bisect_left, bisect_right, insort
from collections import deque
from collections.abc import Iterable
from typing import Any

import numpy as np

WINDOW = 512  # recent values; a round number
_CAP = 0.98  # the quantile above which a score counts for no more, so no wild one blinds the rest
SLACK = 4  # labels by which the count may stray from the rate, either way


class Window:
    """The latest values of 0 or more, in the order of their arrival and sorted."""

    def __init__(self, values: Iterable[float] = ()) -> None:
        self.values = deque(values, maxlen=WINDOW)
        self._sorted = sorted(self.values)

    def add(self, value: float) -> None:
        """Add a value, and drop the oldest."""
        if value and self._sorted and not self._sorted[-1]:
            # Only zeros, as from a model that was constant. They say nothing of the new scale.
            self.values.clear()
            self._sorted.clear()
        if len(self.values) == WINDOW:
            del self._sorted[bisect_left(self._sorted, self.values[0])]
        self.values.append(value)
        insort(self._sorted, value)

    def over_median(self, value: float) -> float:
        """Add a value, and return it in units of the positive values' median."""
        self.add(value)
        return value and value / self._sorted[self._rank(0.5)]

    def over_mean(self, value: float) -> float:
        """Add a value, and return it in units of the mean, with the highest values capped."""
        self.add(value)
        if not self._sorted[-1]:
            return 1.0
        rank = self._rank(_CAP)
        cap = self._sorted[rank]
        total = sum(self._sorted[:rank]) + cap * (len(self._sorted) - rank)
        return min(value, cap) / total * len(self._sorted)

    def _rank(self, quantile: float) -> int:
        """Return the position of a quantile of the positive values."""
        n_zeros = bisect_right(self._sorted, 0.0)
        return n_zeros + int(quantile * (len(self._sorted) - n_zeros - 1))


class Quota:
    """Draws each row's fate, so that the count stays within `SLACK` of the rate.

    Parameters
    ----------
    owed : float
        The labels that the rate has called for, less those taken.
    scores : iterable of float
        Those of the latest rows.
    """

    def __init__(
        self, rng: np.random.Generator, owed: float = 0.0, scores: Iterable[float] = ()
    ) -> None:
        self.rng = rng
        self.owed = owed
        self.scores = Window(scores)

    def state(self) -> dict[str, Any]:
        """Return the arguments of an equal quota."""
        return {"rng": self.rng, "owed": self.owed, "scores": list(self.scores.values)}

    def takes(self, rate: float, score: float | None) -> bool:
        """Decide on the next row. One with no score counts as typical."""
        relative_score = 1.0 if score is None else self.scores.over_mean(score)
        self.owed += rate
        # The odds are those of the rate, times the relative score, times a correction. That is 0
        # where one more label would pass the slack, and infinite where one fewer would.
        for_taking = rate * relative_score * max(SLACK - 1 + self.owed, 0)
        against = (1 - rate) * max(SLACK - self.owed, 0)
        is_taken = self.rng.random() * (for_taking + against) < for_taking or not against
        self.owed -= is_taken
        return is_taken
