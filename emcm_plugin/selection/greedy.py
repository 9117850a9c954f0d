"""The one loop that fills a batch, and what it asks of a criterion."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol

import numpy as np

from emcm_plugin.aliases import Floats, Positions
from emcm_plugin.selection.roles import Mask

_FREE = 1e-6  # a free row's price, as a share of the cheapest other's, so that gain still ranks it


class Criterion(Protocol):
    """What each candidate's label is worth, given those that were added."""

    def gains(self) -> Floats:
        """Return one gain for each candidate."""

    def add(self, candidate: int) -> None:
        """Take it that this candidate will be labelled."""


class Blend:
    """A weighted sum of criteria, each measured against its own best gain at the start.

    Only the candidates that are `typical` count for that, so that junk cannot set the scale.
    """

    def __init__(
        self, criteria: Sequence[Criterion], weights: Sequence[float], typical: Mask
    ) -> None:
        self.criteria = criteria
        self.weights = [
            weight / (abs(criterion.gains()[typical if typical.any() else ~typical].max()) or 1)
            for criterion, weight in zip(criteria, weights, strict=True)
        ]

    def gains(self) -> Floats:
        """Return one gain for each candidate."""
        return np.dot(self.weights, [criterion.gains() for criterion in self.criteria])

    def add(self, candidate: int) -> None:
        """Add a candidate to every criterion."""
        for criterion in self.criteria:
            criterion.add(candidate)


class Batch:
    """A batch that grows by the best expected gain for the money. Ties go to earlier candidates.

    Parameters
    ----------
    tiers : array of int
        A candidate is picked only when none of a lower tier is left. A negative tier bars it.
    chances : array, optional
        Each candidate's chance of giving a label.
    costs : array, optional
        Each candidate's cost. Their sum over the batch stays within `budget`.

    Attributes
    ----------
    picks, gains, scores : list
        The candidates so far, with their expected gains, and those for the money.
    """

    def __init__(
        self,
        tiers: Positions,
        chances: Floats | None = None,
        costs: Floats | None = None,
        budget: float = np.inf,
    ) -> None:
        self.tiers, self.is_open, self.budget = tiers, tiers >= 0, budget
        self.chances = np.ones(len(tiers)) if chances is None else chances
        self.costs = np.ones(len(tiers)) if costs is None else costs
        self.prices = relative_prices(self.costs)
        self.spent = 0.0
        self.picks: list[int] = []
        self.gains: list[float] = []
        self.scores: list[float] = []

    @property
    def eligible(self) -> Mask:
        """The candidates that may be picked next."""
        is_possible = self.is_open & (self.spent + self.costs <= self.budget)
        return is_possible & (self.tiers == self.tiers.min(initial=127, where=is_possible))

    def fill(self, criterion: Criterion, n: int, among: Positions | slice = slice(None)) -> None:
        """Pick up to `n` in all, `among` the candidates that the criterion was built on."""
        candidates = np.arange(len(self.tiers))[among]
        chances, prices = self.chances[among], self.prices[among]
        while len(self.picks) < n and (eligible := self.eligible[among]).any():
            gains = criterion.gains()
            # Where every row is expected to do harm, a dear or doubtful one must not look best.
            scores = np.where(gains > 0, gains * chances / prices, gains * prices / chances)
            best = scores[eligible].max()
            if best == -np.inf and self.budget < np.inf:
                return
            pick = int(np.argmax(eligible & (scores >= best - 1e-9 * abs(best))))
            self.is_open[candidates[pick]] = False
            self.spent += self.costs[candidates[pick]]
            self.picks.append(int(candidates[pick]))
            self.gains.append(max(float(gains[pick] * chances[pick]), 0.0))
            self.scores.append(float(best))
            criterion.add(pick)

    @contextmanager
    def replacing(self, slot: int) -> Iterator[None]:
        """Give back one pick. The one made in this block takes its place and its worth."""
        given_back = self.picks.pop(slot)
        self.is_open[given_back] = True
        self.spent -= self.costs[given_back]
        yield
        self.picks.insert(slot, self.picks.pop())
        del self.gains[-1], self.scores[-1]


def relative_prices(costs: Floats) -> Floats:
    """Return positive prices that do not depend on the currency, and are 1 if all are equal."""
    if not costs.any():
        return np.ones(len(costs))
    return np.maximum(costs / costs[costs > 0].min(), _FREE)


def descending(scores: Sequence[float] | Floats) -> Floats:
    """Cap each pick's score by the earlier ones', so that they follow the order of the batch."""
    return np.minimum.accumulate(np.maximum(scores, 0.0))
