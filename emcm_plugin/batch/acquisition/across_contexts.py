"""Value a row outside the context by what it tells of the same settings within it.

Its gain is theirs times their squared correlation, after Huang and others (2006).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from emcm_plugin._typing import Floats, Mask, Positions
from emcm_plugin.batch.acquisition.base import (
    Acquisition,
    Gains,
    Population,
    Scorer,
    Screen,
    Weighted,
)
from emcm_plugin.surrogate.calibration import LEAST_AT_A_LEVEL
from emcm_plugin.surrogate.context import ContextEncoder
from emcm_plugin.surrogate.gaussian_process import GaussianProcess
from emcm_plugin.surrogate.inference import LatentProcess
from emcm_plugin.surrogate.rows import Rows

_ROWS_AT_ONCE = 256


@dataclass(frozen=True)
class AcrossContexts(Acquisition):
    """An acquisition function for rows in any context, with a process for each target."""

    acquisition: Acquisition
    processes: Sequence[LatentProcess]
    context: ContextEncoder

    def over(self, population: Population) -> Scorer:
        """Return the gains of any rows, given any pending ones."""
        return partial(self._gains, self.acquisition.over(population))

    def screen(self, population: Population) -> Screen | None:
        """Return the quick estimate of the gains."""
        inner = self.acquisition.screen(population)
        return inner and inner._replace(
            logs=partial(_screened, inner, self.processes, self.context)
        )

    def _gains(self, scorer: Scorer, rows: Rows, pending: Rows) -> Gains:
        is_inside = rows.in_context
        moved = _moved_in(self.context, rows)
        # Picks outside the context do not lower gains inside it.
        inside = scorer(moved, pending[np.flatnonzero(pending.in_context)])
        if is_inside.all():
            return inside
        outside = scorer(moved, _moved_in(self.context, pending))
        logs = _log_squared_correlations(self.processes, self.context, rows)
        return _Gains(inside, Weighted(outside, logs), is_inside)

    def __str__(self) -> str:
        return f"{self.acquisition}, in the context"


def with_offsets_known(
    surrogate: GaussianProcess, rows: Rows, candidates: Positions
) -> LatentProcess:
    """Return its process, with a few candidates measured at each level that has no label.

    A level's offset is learnt once for a whole batch, but would hide every row's correlation.
    """
    if rows.levels is None:
        return surrogate.latent
    levels = rows.levels[candidates]
    is_new = ~np.isin(levels, surrogate.observed.rows.levels)
    is_early = pd.Series(levels).groupby(levels).cumcount().to_numpy() < LEAST_AT_A_LEVEL
    return surrogate.latent.condition(rows[candidates[is_new & is_early]])


def _moved_in(context: ContextEncoder, rows: Rows) -> Rows:
    return context.moved_in(rows)


def _screened(
    inner: Screen, processes: Sequence[LatentProcess], context: ContextEncoder, rows: Rows
) -> Floats:
    logs = inner.logs(_moved_in(context, rows))
    return np.asarray(logs + _log_squared_correlations(processes, context, rows))


def _log_squared_correlations(
    processes: Sequence[LatentProcess], context: ContextEncoder, rows: Rows
) -> Floats:
    """Return that of each row's label with its settings' label in the context, over the targets."""
    squares = np.ones(len(rows))
    outside = np.flatnonzero(~rows.in_context)
    squares[outside] = 0
    for start in range(0, len(outside), _ROWS_AT_ONCE):
        at = outside[start : start + _ROWS_AT_ONCE]
        for process in processes:
            own = process.at(rows[at])
            wanted = process.at(_moved_in(context, rows[at]))
            variances = (own.variance + process.noise) * (wanted.variance + process.noise)
            squares[at] += own.covariance(wanted).diagonal() ** 2 / variances / len(processes)
    return np.log(squares + 1e-12)


@dataclass
class _Gains:
    inside: Gains
    outside: Gains
    is_inside: Mask

    def logs(self) -> Floats:
        return np.where(self.is_inside, self.inside.logs(), self.outside.logs())

    def add(self, candidate: int) -> None:
        self.outside.add(candidate)
        if self.is_inside[candidate]:
            self.inside.add(candidate)

    def among(self, candidates: Positions) -> Gains:
        parts = self.inside.among(candidates), self.outside.among(candidates)
        return _Gains(*parts, self.is_inside[candidates])
