"""Look for the best rows: the chance of meeting the bounds, times the expected improvement."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy import special
from scipy.stats import qmc

from emcm_plugin._typing import Floats, Positions
from emcm_plugin.batch.acquisition.base import Acquisition, Gains
from emcm_plugin.batch.goal import Goal, log_better, log_feasible, non_dominated, reference_point
from emcm_plugin.surrogate.gaussian_process import GaussianProcess
from emcm_plugin.surrogate.posterior import Posterior
from emcm_plugin.surrogate.rows import Rows
from emcm_plugin.surrogate.student import log_improvement

_FRONT_POINTS = 512
_ROUGH_FRONT_POINTS = 32


class Improvement(Acquisition):
    """The acquisition function of every goal.

    Parameters
    ----------
    processes : mapping
        The GaussianProcess of each target that counts, by its position.
    utilities : array of shape (n_rows, n_objectives)
        Of the measured rows that meet the bounds.
    incumbent : float
        With one objective, the utility to improve on.
    wants_one : bool
        Whether only the very best row counts, so that each pick raises the level for the next.
    """

    is_sampled = False

    def __init__(
        self,
        goal: Goal,
        processes: Mapping[int, GaussianProcess],
        utilities: Floats,
        incumbent: float,
        wants_one: bool,
    ) -> None:
        self.goal = goal
        self.processes = processes
        self.utilities = utilities
        self.incumbent = incumbent
        self.wants_one = wants_one
        # Until some row meets the bounds, there is nothing to improve on.
        self.n_objectives = len(goal.objectives) if len(utilities) else 0
        self.needs = frozenset[str]().union(*(each.needs for each in processes.values()))
        self.width = sum(len(each.latent.basis) for each in processes.values())

    def start(self, rows: Rows, pending: Rows, population: Rows) -> Gains:
        """Return each row's chance of meeting the bounds, times its expected improvement."""
        return self._gains(self.processes, rows, pending, _FRONT_POINTS)

    def rough_gains(self, rows: Rows) -> Floats:
        """Return the first gains by rough processes."""
        rough = {target: process.rough for target, process in self.processes.items()}
        return self._gains(rough, rows, rows[:0], _ROUGH_FRONT_POINTS).logs()

    def _gains(
        self, processes: Mapping[int, GaussianProcess], rows: Rows, pending: Rows, n_points: int
    ) -> Gains:
        def posteriors_at(some: Rows, given: Rows | None = None) -> dict[int, Posterior]:
            return {target: each.posterior(some, given) for target, each in processes.items()}

        goal = self.goal
        if self.n_objectives > 1:
            front = Front(goal, self.utilities, n_points)
            if len(pending):
                front.discount(posteriors_at(pending))
            return front.gains(posteriors_at(rows))
        if len(self.utilities) and not len(goal.objectives):
            # A row within the bounds is one more, whatever else is picked.
            return _Chances(log_feasible(goal, posteriors_at(rows)), [])
        posteriors = posteriors_at(rows, pending)
        feasible = log_feasible(goal, posteriors)
        if not self.n_objectives:
            return _Chances(feasible, [posteriors[at] for at in goal.bounded])
        target = int(goal.objectives[0])
        posterior = posteriors[target]
        sign = goal.sign[target]
        if not sign:
            closer = log_better(goal, target, posterior, np.array([self.incumbent]))[:, 0]
            return _Chances(feasible + closer, [posterior])
        level = float(sign * posterior.transform(np.array([sign * self.incumbent]))[0])
        if self.wants_one and len(pending):
            waiting = posteriors_at(pending)
            level = _raised(level, sign * waiting[target].mean, log_feasible(goal, waiting))
        return _ExpectedImprovement(posterior, sign, level, self.wants_one, feasible)

    def __str__(self) -> str:
        if self.n_objectives > 1:
            aim = "expected hypervolume improvement"
        elif self.n_objectives:
            aim = "expected improvement" if self.goal.sign.any() else "the chance of a closer match"
        else:
            why = "the goal is bounds" if len(self.utilities) else "no measured row does yet"
            return f"the chance of meeting the bounds, since {why}"
        return f"{aim} times the chance of meeting the bounds" if len(self.goal.bounded) else aim


def _raised(level: float, values: Floats, log_feasible: Floats) -> float:
    """Return the level once some rows are measured, each counting as far as it meets the bounds."""
    return level + float(np.max(np.exp(log_feasible) * (values - level), initial=0))


def _log_novelty(remaining: Floats) -> Floats:
    """Return what is left of a gain: half is having the row, and half is what it reveals."""
    return np.asarray(np.log((1 + np.sqrt(remaining)) / 2))


@dataclass
class _Chances:
    """Chances, each discounted as far as earlier picks reveal the row's label."""

    log_chances: Floats
    posteriors: list[Posterior]

    def logs(self) -> Floats:
        if not self.posteriors:
            return self.log_chances
        remaining = np.mean([part.remaining for part in self.posteriors], axis=0)
        return np.asarray(self.log_chances + _log_novelty(remaining))

    def add(self, candidate: int) -> None:
        for part in self.posteriors:
            part.condition(candidate)

    def among(self, candidates: Positions) -> Gains:
        return _Chances(self.log_chances[candidates], [p[candidates] for p in self.posteriors])


@dataclass
class _ExpectedImprovement:
    """Each pick is taken as measured at its expected label, as the kriging believer does.

    That alone would not discount a neighbour that is sure to improve too. So either the pick raises
    the level, or a gain falls with the share of the row's deviation that the pick reveals.
    """

    posterior: Posterior
    sign: float
    level: float  # on the process's scale, times the sign
    wants_one: bool
    log_feasible: Floats

    def logs(self) -> Floats:
        posterior = self.posterior
        remaining = self.posterior.remaining
        deviation = np.sqrt(posterior.variance * remaining)
        lead = (self.sign * posterior.mean - self.level) / deviation
        logs = self.log_feasible + np.log(deviation) + log_improvement(lead, posterior.degrees)
        return np.asarray(logs if self.wants_one else logs + _log_novelty(remaining))

    def add(self, candidate: int) -> None:
        self.posterior.condition(candidate)
        if self.wants_one:
            value = self.sign * self.posterior.mean[[candidate]]
            self.level = _raised(self.level, value, self.log_feasible[[candidate]])

    def among(self, candidates: Positions) -> Gains:
        posterior = self.posterior[candidates]
        log_feasible = self.log_feasible[candidates]
        return replace(self, posterior=posterior, log_feasible=log_feasible)


class Front:
    """Points beyond the measured front, each with the log of the volume that it stands for.

    Expected hypervolume improvement is the integral of `P(the row's labels dominate z)` over the
    `z` that the front does not dominate. These points lie along rays from the reference point, so
    its cost hardly grows with the objectives.
    """

    def __init__(self, goal: Goal, utilities: Floats, n_points: int) -> None:
        self.goal = goal
        n_objectives = utilities.shape[1]
        front = utilities[non_dominated(utilities)]
        best = front.max(axis=0)
        reference = reference_point(utilities)
        reach = np.where(best > reference, best - reference, np.maximum(abs(best), 1e-100))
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
        return _HypervolumeGains(np.exp(logs - highest[:, None]), highest, self.log_volumes)

    def _log_chances(self, posteriors: Mapping[int, Posterior]) -> Floats:
        logs = log_feasible(self.goal, posteriors)[:, None]
        for target, utilities in zip(self.goal.objectives, self.points.T, strict=True):
            logs = logs + log_better(self.goal, target, posteriors[target], utilities)
        return logs


def _log_missed(logs: Floats) -> Floats:
    return np.log1p(-np.minimum(np.exp(logs), 1 - 1e-6))


@dataclass
class _HypervolumeGains:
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
        return _HypervolumeGains(
            self.chances[candidates], self.log_highest[candidates], self.log_volumes
        )
