"""Look for the best rows: the chance of meeting the bounds, times the expected improvement."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from emcm_plugin.acquisition.base import Gains, Population, Scorer, Screen
from emcm_plugin.acquisition.belief import Belief, for_screening, log_feasible
from emcm_plugin.acquisition.front import Front
from emcm_plugin.acquisition.normal import log_improvement
from emcm_plugin.aliases import Floats, Positions
from emcm_plugin.goals.goal import Goal
from emcm_plugin.surrogate.rows import Rows
from emcm_plugin.surrogate.surrogate import Surrogate

_SMALL_BATCH = 24  # a larger one explores by its breadth, so its deviations count for less
_INCUMBENT = 0.9  # the quantile to improve on: unlike the best label, it is no stroke of luck


@dataclass(frozen=True)
class Search:
    """The acquisition function of every goal.

    Attributes
    ----------
    surrogates : mapping
        One for each target that counts, by its position.
    utilities : array of shape (n_rows, n_objectives)
        Of the measured rows that meet the bounds.
    """

    goal: Goal
    surrogates: Mapping[int, Surrogate]
    utilities: Floats
    batch_size: int
    is_quick: bool = False

    def over(self, population: Population) -> Scorer:
        """Return the gains of any rows, given any pending ones."""
        return self._gains

    def screen(self, population: Population) -> Screen:
        """Return its quick estimate."""
        quick, needs, width = for_screening(self.surrogates)
        return Screen(replace(self, surrogates=quick, is_quick=True)._logs, False, needs, width)

    @property
    def _n_objectives(self) -> int:
        # Until some row meets the bounds, there is nothing to improve on.
        return len(self.goal.objectives) if len(self.utilities) else 0

    def _logs(self, rows: Rows) -> Floats:
        return self._gains(rows, rows[:0]).logs()

    def _gains(self, rows: Rows, pending: Rows) -> Gains:
        goal, target = self.goal, int(self.goal.objectives[:1].sum())
        is_extreme = self._n_objectives == 1 and goal.sign[target]
        beliefs = {
            at: Belief(part, rows, pending if is_extreme and at == target else None)
            for at, part in self.surrogates.items()
        }
        feasible = log_feasible(goal, beliefs)
        if self._n_objectives > 1:
            front = Front(goal, self.utilities, self.is_quick)
            if len(pending):
                front.discount({at: Belief(part, pending) for at, part in self.surrogates.items()})
            return front.gains(beliefs)
        if not self._n_objectives:
            return _Fixed(feasible)
        incumbent = np.quantile(self.utilities, [_INCUMBENT], method="lower")
        if is_extreme:
            power = min(1, np.sqrt(_SMALL_BATCH / self.batch_size))
            return _ExpectedImprovement(
                beliefs[target], goal.sign[target], incumbent, feasible, power
            )
        return _Fixed(feasible + beliefs[target].log_better(goal, target, incumbent)[:, 0])

    def __str__(self) -> str:
        if self._n_objectives > 1:
            aim = "expected hypervolume improvement"
        elif self._n_objectives:
            aim = "expected improvement" if self.goal.sign.any() else "the chance of a closer match"
        else:
            why = "no measured row does yet" if len(self.goal.objectives) else "the goal is bounds"
            return f"the chance of meeting the bounds, since {why}"
        return aim + " times the chance of meeting the bounds" * bool(len(self.goal.bounded))


@dataclass
class _Fixed:
    """Gains that add up: a row within the bounds is one more, whatever else is picked."""

    values: Floats

    def logs(self) -> Floats:
        return self.values

    def add(self, candidate: int) -> None:
        pass

    def among(self, candidates: Positions) -> Gains:
        return _Fixed(self.values[candidates])


@dataclass
class _ExpectedImprovement:
    """Each pick is taken as measured at its expected label, as the kriging believer does."""

    belief: Belief
    sign: float
    incumbent: Floats
    feasible: Floats
    power: float  # of the deviation: at 0, rows rank by their mean

    def logs(self) -> Floats:
        surrogate = self.belief.surrogate
        deviation = surrogate.deviation(self.belief.posterior, with_noise=False) ** self.power
        lead = self.sign * (self.belief.mean[:, 0] - surrogate.warp(self.sign * self.incumbent))
        return np.asarray(self.feasible + np.log(deviation) + log_improvement(lead / deviation))

    def add(self, candidate: int) -> None:
        self.belief.posterior.condition(candidate, self.belief.surrogate.process.noise)

    def among(self, candidates: Positions) -> Gains:
        return replace(self, belief=self.belief[candidates], feasible=self.feasible[candidates])
