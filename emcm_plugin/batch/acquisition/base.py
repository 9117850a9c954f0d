"""What every acquisition function offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np
import pandas as pd

from emcm_plugin._typing import Floats, Mask, Positions
from emcm_plugin.surrogate.rows import Rows

NOTHING = -690.0  # the log of a gain that float64 can hardly tell from 0


@dataclass(frozen=True)
class Population:
    """The distinct rows on which the error counts.

    Attributes
    ----------
    mass : array
        The share of all such rows that each stands for. It sums to 1.
    own_mass : array
        The share that is this very row. A far row has none, so it is worth only what it says of
        other rows.
    is_far : array of bool
        Whether a row lies far outside the others. Never all do.
    """

    rows: Rows
    mass: Floats
    own_mass: Floats
    is_far: Mask

    def find(self, rows: Rows) -> Positions:
        """Return each row's position in the population, or -1."""
        return np.asarray(self._index.get_indexer(rows.keys))

    @cached_property
    def _index(self) -> pd.Index:
        return pd.Index(self.rows.keys)


class Gains(Protocol):
    """What each of some candidates' labels is worth, while a batch grows."""

    def logs(self) -> Floats:
        """Return the log of each gain, which still ranks gains that would round to 0."""

    def add(self, candidate: int) -> None:
        """Take it that this candidate will be labelled."""

    def among(self, candidates: Positions) -> "Gains":
        """Return an independent copy for some of the candidates."""


# Returns the gains of some rows, given that other, pending ones will be labelled.
Scorer: TypeAlias = Callable[[Rows, Rows], Gains]


class Screen(NamedTuple):
    """A quick estimate of log gains, for every row of a large pool. It can be sent to a worker.

    Attributes
    ----------
    needs : frozenset
        The attributes of `Rows` that it reads, beside the points.
    width : int
        The most values that it holds for each row.
    is_sampled : bool
        Whether rows are drawn in proportion to it, since the very highest would be all alike.
    """

    logs: Callable[[Rows], Floats]
    needs: frozenset[str]
    width: int
    is_sampled: bool = False


class Acquisition(ABC):
    """A way to score any rows. Its `str` says what it is and why, for the log."""

    @abstractmethod
    def over(self, population: Population) -> Scorer:
        """Do once the work that depends only on the rows where the error counts."""

    @abstractmethod
    def screen(self, population: Population) -> Screen | None:
        """Return its quick estimate, or None if a uniform sample of the pool will do."""

    def noise_discounts(self, rows: Rows) -> Floats:
        """Return the factor by which it lowers each row's error for noise."""
        return np.ones(len(rows))


@dataclass
class Weighted:
    """Gains, each times a factor that stays as the batch grows."""

    gains: Gains
    log_factors: Floats

    def logs(self) -> Floats:
        """Return the log of each gain."""
        return np.asarray(self.gains.logs() + self.log_factors)

    def add(self, candidate: int) -> None:
        """Take it that this candidate will be labelled."""
        self.gains.add(candidate)

    def among(self, candidates: Positions) -> Gains:
        """Return an independent copy for some of the candidates."""
        return Weighted(self.gains.among(candidates), self.log_factors[candidates])


@dataclass(frozen=True)
class Sum(Acquisition):
    """A weighted sum of acquisition functions, such as one for each output."""

    parts: Sequence[Acquisition]
    weights: Floats

    def over(self, population: Population) -> Scorer:
        """Return the sum of the parts' gains."""
        scorers = [part.over(population) for part in self.parts]

        def gains(rows: Rows, pending: Rows) -> Gains:
            parts = [scorer(rows, pending) for scorer in scorers]
            # Each is measured against its own best gain, so that a hard output starves no other.
            is_typical = ~np.append(population.is_far, False)[population.find(rows)]
            best = [part.logs()[is_typical | ~is_typical.any()].max() for part in parts]
            return _SummedGains(parts, self.weights * np.exp(np.maximum(min(best) - best, -50)))

        return gains if len(scorers) > 1 else scorers[0]

    def screen(self, population: Population) -> Screen | None:
        """Return the sum of the parts' quick estimates."""
        found = [part.screen(population) for part in self.parts]
        screens = list(filter(None, found))
        weights = self.weights[[bool(s) for s in found]]
        if len(screens) < 2:
            return screens[0] if screens else None
        needs = frozenset[str]().union(*(screen.needs for screen in screens))
        width = max(screen.width for screen in screens)
        return Screen(_SummedScreens(screens, weights), needs, width, screens[0].is_sampled)

    def noise_discounts(self, rows: Rows) -> Floats:
        """Return each row's discount in its least noisy part."""
        return np.asarray(np.max([part.noise_discounts(rows) for part in self.parts], axis=0))

    def __str__(self) -> str:
        return " plus ".join(dict.fromkeys(map(str, self.parts)))


def _log_sum(logs: list[Floats], weights: Floats) -> Floats:
    return np.asarray(np.logaddexp.reduce(np.array(logs) + np.log(weights)[:, None]))


@dataclass
class _SummedGains:
    parts: list[Gains]
    weights: Floats

    def logs(self) -> Floats:
        return _log_sum([part.logs() for part in self.parts], self.weights)

    def add(self, candidate: int) -> None:
        for part in self.parts:
            part.add(candidate)

    def among(self, candidates: Positions) -> Gains:
        return _SummedGains([part.among(candidates) for part in self.parts], self.weights)


@dataclass
class _SummedScreens:
    screens: list[Screen]
    weights: Floats

    def __call__(self, rows: Rows) -> Floats:
        return _log_sum([screen.logs(rows) for screen in self.screens], self.weights)
