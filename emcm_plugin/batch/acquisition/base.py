"""What every acquisition function offers, and sums of them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from emcm_plugin._typing import Floats, Positions
from emcm_plugin.surrogate.rows import Rows

NOTHING = -690.0  # the log of a gain that float64 can hardly tell from 0


class Gains(Protocol):
    """What each of some candidates' labels is worth, while a batch grows."""

    def logs(self) -> Floats:
        """Return the log of each gain, which still ranks gains that would round to 0."""

    def add(self, candidate: int) -> None:
        """Take it that this candidate will be labelled."""

    def among(self, candidates: Positions) -> "Gains":
        """Return an independent copy for some of the candidates."""


class Acquisition(ABC):
    """A way to score any rows. Its `str` says what it is and why, for the log.

    A scan sends it to workers, so it holds no pool.

    Attributes
    ----------
    needs : frozenset
        The attributes of `Rows` that `rough_gains` reads, beside the coordinates.
    width : int
        The most values that `rough_gains` holds for each row, or 0 if it tells no rows apart.
    is_sampled : bool
        Whether a scan draws rows in proportion to their rough gains. Otherwise it keeps the best,
        which for an accurate model would be all alike.
    is_local : bool
        Whether a pick changes only the gains around it, and so is quick however many came before.
    is_balanced : bool
        Whether the batch is a first design, which is balanced in every factor.
    exploring : Acquisition or None
        What ranks the `explore` share of a goal's picks.
    """

    needs: frozenset[str] = frozenset()
    width = 0
    is_sampled = True
    is_local = False
    is_balanced = False
    exploring: "Acquisition | None" = None

    @abstractmethod
    def start(self, rows: Rows, pending: Rows, population: Rows) -> Gains:
        """Return the gains of some candidates, which can be updated as they are picked.

        Parameters
        ----------
        rows : Rows
            The candidates.
        pending : Rows
            Rows that will be labelled in any case.
        population : Rows
            The distinct rows on which the error counts, with their `mass`.
        """

    def rough_gains(self, rows: Rows) -> Floats:
        """Return a quick estimate of each row's log gain, for scanning a large pool."""
        return np.zeros(len(rows))

    def noise_discounts(self, rows: Rows) -> Floats:
        """Return the factor by which it lowers each row's error for noise."""
        return np.ones(len(rows))


class Sum(Acquisition):
    """A weighted sum of acquisition functions, such as one for each output."""

    def __init__(self, parts: Sequence[Acquisition], weights: Floats) -> None:
        self.parts = parts
        self.weights = weights
        self.needs = frozenset[str]().union(*(part.needs for part in parts))
        self.width = max(part.width for part in parts)
        self.is_local = all(part.is_local for part in parts)

    def start(self, rows: Rows, pending: Rows, population: Rows) -> Gains:
        """Return the sum of the parts' gains."""
        parts = [part.start(rows, pending, population) for part in self.parts]
        # Each is measured against its own best gain, so that a hard output starves no other.
        is_typical = ~np.append(population.is_far, False)[population.find(rows)]
        if not is_typical.any():
            is_typical[:] = True
        best = np.array([part.logs()[is_typical].max() for part in parts])
        return _SummedGains(parts, self.weights * np.exp(np.maximum(best.min() - best, -50)))

    def rough_gains(self, rows: Rows) -> Floats:
        """Return the sum of the rough gains of those parts that tell rows apart."""
        counted = [index for index, part in enumerate(self.parts) if part.width]
        if not counted:
            return np.zeros(len(rows))
        logs = [self.parts[index].rough_gains(rows) for index in counted]
        return _log_sum(logs, self.weights[counted])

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
