"""Value a row outside the context by what it tells of the same settings within it.

Its gain is theirs times their squared correlation, after Huang and others (2006).
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from emcm_plugin._typing import Floats, Mask, Positions
from emcm_plugin.batch.acquisition.base import Acquisition, Gains
from emcm_plugin.surrogate.calibration import LEAST_AT_A_LEVEL
from emcm_plugin.surrogate.context import ContextEncoder
from emcm_plugin.surrogate.gaussian_process import GaussianProcess
from emcm_plugin.surrogate.inference import LatentProcess
from emcm_plugin.surrogate.rows import Rows

_ROWS_AT_ONCE = 256


class AcrossContexts(Acquisition):
    """An acquisition function for rows in any context.

    Parameters
    ----------
    inside : Acquisition
        For rows in the context.
    processes : sequence of LatentProcess
        One for each target, which gives the correlations.
    """

    def __init__(
        self, inside: Acquisition, processes: Sequence[LatentProcess], context: ContextEncoder
    ) -> None:
        self.inside = inside
        self.processes = processes
        self.context = context
        self.needs = inside.needs
        self.width = inside.width
        self.is_sampled = inside.is_sampled

    def start(self, rows: Rows, pending: Rows, population: Rows) -> Gains:
        """Return the gains of the rows' settings in the context, as far as the rows reveal them."""
        moved = self.context.moved_in(rows)
        # Picks outside the context do not lower gains inside it.
        inside = self.inside.start(moved, pending[np.flatnonzero(pending.in_context)], population)
        if rows.in_context.all():
            return inside
        outside = self.inside.start(moved, self.context.moved_in(pending), population)
        return _ContextGains(inside, outside, rows.in_context, self._log_squared_correlations(rows))

    def rough_gains(self, rows: Rows) -> Floats:
        """Return the same from the rough gains in the context."""
        logs = self.inside.rough_gains(self.context.moved_in(rows))
        return np.asarray(logs + self._log_squared_correlations(rows))

    def _log_squared_correlations(self, rows: Rows) -> Floats:
        """Return that of each row's label with its settings' in the context, over the targets."""
        squares = rows.in_context.astype(float)
        outside = np.flatnonzero(~rows.in_context)
        for start in range(0, len(outside), _ROWS_AT_ONCE):
            at = outside[start : start + _ROWS_AT_ONCE]
            for process in self.processes:
                own = process.at(rows[at])
                wanted = process.at(self.context.moved_in(rows[at]))
                variances = (own.variance + process.noise) * (wanted.variance + process.noise)
                squares[at] += (
                    own.covariance(wanted).diagonal() ** 2 / variances / len(self.processes)
                )
        return np.asarray(np.log(squares + 1e-12))

    def __str__(self) -> str:
        return f"{self.inside}, in the context"


def with_offsets_known(process: GaussianProcess, candidates: Rows) -> LatentProcess:
    """Return the latent process, with a few candidates measured at each level that has no label.

    A level's offset is learnt once for a whole batch, but would hide every row's correlation.
    """
    levels = candidates.levels
    if levels is None:
        return process.latent
    is_new = ~np.isin(levels, process.observed.rows.levels)
    is_early = pd.Series(levels).groupby(levels).cumcount().to_numpy() < LEAST_AT_A_LEVEL
    return process.latent.condition(candidates[np.flatnonzero(is_new & is_early)])


@dataclass
class _ContextGains:
    inside: Gains
    outside: Gains
    is_inside: Mask
    log_squared_correlations: Floats

    def logs(self) -> Floats:
        outside = self.outside.logs() + self.log_squared_correlations
        return np.where(self.is_inside, self.inside.logs(), outside)

    def add(self, candidate: int) -> None:
        self.outside.add(candidate)
        if self.is_inside[candidate]:
            self.inside.add(candidate)

    def among(self, candidates: Positions) -> Gains:
        return _ContextGains(
            self.inside.among(candidates),
            self.outside.among(candidates),
            self.is_inside[candidates],
            self.log_squared_correlations[candidates],
        )
