"""Look for the best rows: the chance of meeting the bounds, times the expected improvement."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from emcm_plugin._typing import Floats, Positions
from emcm_plugin.batch.acquisition.base import Acquisition, Gains, Population, Scorer, Screen
from emcm_plugin.batch.acquisition.chances import for_screening, log_better, log_feasible
from emcm_plugin.batch.acquisition.hypervolume import Front
from emcm_plugin.batch.goal import Goal
from emcm_plugin.surrogate.gaussian_process import GaussianProcess
from emcm_plugin.surrogate.posterior import Posterior
from emcm_plugin.surrogate.rows import Rows
from emcm_plugin.surrogate.student import log_improvement


@dataclass(frozen=True)
class Improvement(Acquisition):
    """The acquisition function of every goal.

    Attributes
    ----------
    surrogates : mapping
        One for each target that counts, by its position.
    utilities : array of shape (n_rows, n_objectives)
        Of the measured rows that meet the bounds.
    incumbent : float
        With one objective, the utility to improve on.
    wants_one : bool
        Whether only the very best row counts, so that each pick raises the level for the next.
    """

    goal: Goal
    surrogates: Mapping[int, GaussianProcess]
    utilities: Floats
    incumbent: float
    wants_one: bool
    is_quick: bool = False

    def over(self, population: Population) -> Scorer:
        """Return the gains of any rows, given any pending ones."""
        return self._gains

    def screen(self, population: Population) -> Screen:
        """Return its quick estimate."""
        quick, needs, width = for_screening(self.surrogates)
        return Screen(replace(self, surrogates=quick, is_quick=True)._logs, needs, width)

    @property
    def _n_objectives(self) -> int:
        # Until some row meets the bounds, there is nothing to improve on.
        return len(self.goal.objectives) if len(self.utilities) else 0

    def _logs(self, rows: Rows) -> Floats:
        return self._gains(rows, rows[:0]).logs()

    def _posteriors(self, rows: Rows, pending: Rows | None = None) -> dict[int, Posterior]:
        return {at: part.posterior(rows, pending) for at, part in self.surrogates.items()}

    def _gains(self, rows: Rows, pending: Rows) -> Gains:
        goal = self.goal
        if self._n_objectives > 1:
            front = Front(goal, self.utilities, self.is_quick)
            if len(pending):
                front.discount(self._posteriors(pending))
            return front.gains(self._posteriors(rows))
        if len(self.utilities) and not len(goal.objectives):
            # A row within the bounds is one more, whatever else is picked.
            return _Chances(log_feasible(goal, self._posteriors(rows)), [])
        posteriors = self._posteriors(rows, pending)
        feasible = log_feasible(goal, posteriors)
        if not self._n_objectives:
            return _Chances(feasible, [posteriors[at] for at in goal.bounded])
        target = int(goal.objectives[0])
        posterior = posteriors[target]
        sign = goal.sign[target]
        if not sign:
            closer = log_better(goal, target, posterior, np.array([self.incumbent]))[:, 0]
            return _Chances(feasible + closer, [posterior])
        level = float(sign * posterior.transform(np.array([sign * self.incumbent]))[0])
        if self.wants_one and len(pending):
            waiting = self._posteriors(pending)
            level = _raised(level, sign * waiting[target].mean, log_feasible(goal, waiting))
        return _ExpectedImprovement(posterior, sign, level, self.wants_one, feasible)

    def __str__(self) -> str:
        if self._n_objectives > 1:
            aim = "expected hypervolume improvement"
        elif self._n_objectives:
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
