"""Keep a design balanced in every factor: a level that has had its share must wait."""

import copy
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse

from emcm_plugin._typing import Floats, Matrix, Positions
from emcm_plugin.batch.acquisition.base import Acquisition, Gains, Population, Scorer, Screen
from emcm_plugin.surrogate.rows import Rows

_MOST_LEVELS = 16  # a column with more values is continuous, and the kernel spreads it


@dataclass(frozen=True)
class Balanced(Acquisition):
    """Gains whose log falls by one for each row too many at one of a candidate's levels."""

    acquisition: Acquisition
    labelled: Rows

    def over(self, population: Population) -> Scorer:
        """Return the gains of any rows, given any pending ones."""
        return partial(self._gains, self.acquisition.over(population), population)

    def _gains(self, scorer: Scorer, population: Population, rows: Rows, pending: Rows) -> Gains:
        parts = [part.smooth for part in (rows, self.labelled, pending, population.rows)]
        levels, *known, everyone = _levels(parts)
        counts = sum(np.asarray(part.sum(axis=0)).ravel() for part in known)
        shares = population.mass @ everyone
        surplus = counts + 0.5 - (len(self.labelled) + len(pending) + 1) * shares
        return _Gains(scorer(rows, pending), levels, shares, surplus)

    def screen(self, population: Population) -> Screen | None:
        """Return the quick estimate of the gains."""
        return self.acquisition.screen(population)

    def __str__(self) -> str:
        return f"{self.acquisition}; balanced in every factor"


def _levels(parts: list[Matrix]) -> list[Matrix]:
    """Return each part with a 0/1 column for every level of the factors that the last one has."""
    if sparse.issparse(parts[0]):  # wide, and so one-hot already where it has factors
        is_factor = _is_binary(parts[-1].tocsc())
        return [sparse.csr_matrix(part[:, is_factor] != 0, dtype=float) for part in parts]
    columns = []
    values = []
    for column, cells in enumerate(np.sort(parts[-1], axis=0).T):
        found = cells[np.append(True, np.diff(cells) > 1e-6)]
        if len(found) <= min(_MOST_LEVELS, len(cells) / 2):
            # One of two levels says it all, and a text factor's other levels have their columns.
            levels = found[1:] if len(found) == 2 else found
            columns += [column] * len(levels)
            values += list(levels)
    return [1.0 * (abs(part[:, columns] - np.array(values)) <= 1e-6) for part in parts]


def _is_binary(cells: Matrix) -> Positions:
    highest = cells.max(axis=0).toarray().ravel()
    return np.flatnonzero(
        np.isclose(np.asarray(cells.sum(axis=0)).ravel(), highest * cells.getnnz(axis=0))
    )


@dataclass
class _Gains:
    gains: Gains
    levels: Matrix
    shares: Floats
    surplus: Floats

    def logs(self) -> Floats:
        excess = self.levels @ self.surplus
        return np.asarray(self.gains.logs() - (excess - excess.min()))

    def add(self, candidate: int) -> None:
        self.gains.add(candidate)
        own = np.asarray(self.levels[[candidate]].sum(axis=0)).ravel()
        self.surplus = self.surplus + own - self.shares

    def among(self, candidates: Positions) -> Gains:
        part = copy.copy(self)
        part.gains = self.gains.among(candidates)
        part.levels = self.levels[candidates]
        return part
