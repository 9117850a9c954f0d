"""Expected hypervolume improvement, as an integral over what the front does not yet dominate.

The gain is the integral of `P(the row's labels dominate z)` over those `z`. It is summed over
points along rays from the reference point, so its cost hardly grows with the objectives.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import special
from scipy.stats import qmc

from emcm_plugin._typing import Floats, Positions
from emcm_plugin.batch.acquisition.base import Gains
from emcm_plugin.batch.acquisition.chances import log_better, log_feasible
from emcm_plugin.batch.goal import Goal, non_dominated, reference_point
from emcm_plugin.surrogate.posterior import Posterior

_POINTS = 512
_SCREENING_POINTS = 32


class Front:
    """Points beyond the measured front, each with the log of the volume that it stands for."""

    def __init__(self, goal: Goal, utilities: Floats, is_quick: bool) -> None:
        self.goal = goal
        n_objectives = utilities.shape[1]
        front = utilities[non_dominated(utilities)]
        best = front.max(axis=0)
        reference = reference_point(utilities)
        reach = np.where(best > reference, best - reference, np.maximum(abs(best), 1e-100))
        n_points = _SCREENING_POINTS if is_quick else _POINTS
        unit = qmc.Sobol(n_objectives + 1, scramble=False).random(n_points) + 0.5 / n_points
        rays = special.ndtri((1 + unit[:, 1:]) / 2)
        rays /= np.linalg.norm(rays, axis=1, keepdims=True)
        radii = ((front - reference)[:, None] / reach / rays).min(axis=2).max(axis=0)
        # Denser near the front, where the chances are.
        radii = radii + unit[:, 0] ** 2
        self.log_volumes = (n_objectives - 1) * np.log(radii) + np.log(unit[:, 0] / n_points)
        self.points = reference + reach * rays * radii[:, None]

    def discount(self, posteriors: Mapping[int, Posterior]) -> None:
        """Take off what these pending rows are expected to dominate."""
        self.log_volumes += _log_missed(self._log_chances(posteriors)).sum(axis=0)

    def gains(self, posteriors: Mapping[int, Posterior]) -> Gains:
        """Return the gains of the rows that these posteriors are about."""
        logs = self._log_chances(posteriors)
        highest = logs.max(axis=1)
        return _Gains(np.exp(logs - highest[:, None]), highest, self.log_volumes)

    def _log_chances(self, posteriors: Mapping[int, Posterior]) -> Floats:
        logs = log_feasible(self.goal, posteriors)[:, None]
        for target, utilities in zip(self.goal.objectives, self.points.T, strict=True):
            logs = logs + log_better(self.goal, target, posteriors[target], utilities)
        return logs


def _log_missed(logs: Floats) -> Floats:
    return np.log1p(-np.minimum(np.exp(logs), 1 - 1e-6))


@dataclass
class _Gains:
    chances: Floats  # by row and point, over the row's highest
    log_highest: Floats
    log_volumes: Floats

    def logs(self) -> Floats:
        top = self.log_volumes.max()
        totals = self.chances @ np.exp(self.log_volumes - top)
        return np.asarray(self.log_highest + top + np.log(totals + 1e-300))

    def add(self, candidate: int) -> None:
        logs = np.log(self.chances[candidate] + 1e-300) + self.log_highest[candidate]
        self.log_volumes = self.log_volumes + _log_missed(logs)

    def among(self, candidates: Positions) -> Gains:
        return _Gains(self.chances[candidates], self.log_highest[candidates], self.log_volumes)
