"""The batch rule: a problem, its surrogates, an acquisition function, and one greedy loop."""

import logging
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import special

from emcm_plugin._typing import Floats, Positions
from emcm_plugin._validation import check_size
from emcm_plugin.batch.acquisition.base import Acquisition, Gains
from emcm_plugin.batch.constraints import Batch
from emcm_plugin.batch.fitter import Fitter
from emcm_plugin.batch.for_error import design, for_error
from emcm_plugin.batch.for_goal import for_goal
from emcm_plugin.batch.greedy import Scoring, exchanged, fill
from emcm_plugin.batch.groups import best_groups
from emcm_plugin.batch.problem import Problem
from emcm_plugin.batch.scan import with_best_rows
from emcm_plugin.batch.select import Imbalance, NearCopies
from emcm_plugin.strategies.selection import (
    PredictionSummary,
    warn_if_constant,
    warn_if_uninformative,
)
from emcm_plugin.surrogate.rows import Rows
from emcm_plugin.tables.ranking import non_increasing
from emcm_plugin.tables.row_keys import are_among
from emcm_plugin.tables.sentinels import warn_of_sentinels
from emcm_plugin.tables.stacking import stack_points

logger = logging.getLogger(__name__)


_REFINEMENTS = 2  # of a space, each around the best rows so far
_BEST_LABELS = 3


class Choice(NamedTuple):
    """A batch, best first.

    Attributes
    ----------
    positions, rows : array of int
        The picks' places in the pool, and among the problem's rows.
    scores, shares : array
        Each one's gain for the money, and its share of the gain.
    has_nothing_new : bool
        Whether every candidate is a copy of a labelled row.
    """

    positions: Positions
    rows: Positions
    scores: Floats
    shares: Floats
    has_nothing_new: bool


@dataclass(frozen=True)
class Rule:
    """A fitted batch rule."""

    problem: Problem
    fitter: Fitter
    acquisition: Acquisition
    population: Rows

    @classmethod
    def fit(cls, problem: Problem, fitter: Fitter, n_members: int = 40) -> "Rule":
        """Learn from the labels or from given members, and look for good rows beyond a sample."""
        n_guesses = (len(problem.reader.members) or n_members) * min(problem.query.n_targets, 8)
        check_size(len(problem.rows), n_guesses, "guesses")
        acquisition = _acquisition_for(problem, fitter, n_members)
        goal = problem.conditions.goal
        if goal is not None and goal.explore and problem.structure is not None:
            acquisition.exploring = for_error(problem, fitter, n_members)
        logger.info("Acquisition function: %s.", acquisition)
        if not problem.shortlist.is_whole_pool:
            problem = with_best_rows(problem, acquisition)
        rule = cls(problem, fitter, acquisition, problem.population)
        if problem.structure is None:  # a first order only has to be spread
            return rule

        if problem.query.pool.is_described:
            for _ in range(_REFINEMENTS):
                rule = replace(rule, problem=rule.problem.refined(rule._centres()))
        return rule

    def choose(self) -> Choice:
        """Pick the batch, and say if it is not what was asked for."""
        problem = self.problem
        batch = self._fill()
        check_batch(problem, batch)
        picks = np.array(batch.picks)
        gains = np.array(batch.gains)
        if (
            self.acquisition.exploring or batch.quotas
        ):  # such picks would cap the scores of all after them
            order = np.argsort(batch.log_prices[picks] - gains, kind="stable")
            picks = picks[order]
            gains = gains[order]
        keys = problem.rows.keys
        return Choice(
            positions=problem.shortlist.positions[picks],
            rows=problem.candidates[picks],
            scores=non_increasing(np.exp(gains - batch.log_prices[picks])),
            shares=special.softmax(gains),
            has_nothing_new=bool(are_among(keys[problem.candidates], keys[problem.finished]).all()),
        )

    def _fill(self) -> Batch:
        """Pick a batch among the problem's candidates."""
        problem = self.problem
        n_groups = problem.conditions.n_groups
        groups = problem.query.pool.groups
        empty = Batch(problem, self.acquisition.noise_discounts(problem.rows[problem.candidates]))
        batch = empty.trial()
        among: Positions = np.arange(len(problem.candidates))
        if groups is not None and n_groups < problem.n:
            scoring = self._score(batch, among)
            among = best_groups(batch, scoring, groups[problem.shortlist.positions], n_groups)
        fill(batch, self._score, among)
        # Under a budget, the first picks have also decided what was left for the rest.
        if self.acquisition.is_balanced and not batch.may_fall_short:
            return exchanged(empty, batch, self._score, among)
        return batch

    def _score(self, batch: Batch, among: Positions) -> Scoring:
        """Return the gains of some candidates, given the pending rows and the batch so far."""
        problem = self.problem
        goal = problem.conditions.goal
        pending = problem.rows[np.append(problem.pending, problem.candidates[batch.picks])]
        rows = problem.rows[problem.candidates[among]]

        def terms(acquisition: Acquisition) -> list[Gains]:
            found = [acquisition.start(rows, pending, self.population)]
            if acquisition.is_balanced:
                known = stack_points([self.fitter.rows.smooth, pending.smooth])
                found.append(Imbalance(rows, known, self.population))
            return [*found, NearCopies(rows.coordinates, pending.coordinates)]

        exploring = self.acquisition.exploring
        if goal is None or exploring is None:
            return Scoring(among, terms(self.acquisition), [])
        return Scoring(among, terms(self.acquisition), terms(exploring), goal.explore)

    def _centres(self) -> Positions:
        """Return a trial batch and the best labels, as positions among the problem's rows."""
        problem = self.problem
        conditions = problem.conditions
        picks = problem.candidates[self._fill().picks]
        goal = conditions.goal
        if goal is None or not len(goal.objectives):
            return picks
        best = goal.best(self.fitter.labels, conditions.readings.censored, conditions.competes)
        return np.append(picks, problem.labelled[best[:_BEST_LABELS]])


def _acquisition_for(problem: Problem, fitter: Fitter, n_members: int) -> Acquisition:
    goal = problem.conditions.goal
    if problem.structure is None:
        return design(fitter, "there are under two labels")
    if goal is not None:
        return for_goal(problem, fitter, goal)
    if not problem.query.context and _is_uninformative(problem):
        return design(fitter, "the model tells no rows apart")
    return for_error(problem, fitter, n_members)


def _is_uninformative(problem: Problem) -> bool:
    """Warn and return True if the model is constant, or the user's members all agree."""
    rows = problem.rows[problem.candidates]
    if rows.guesses is None:
        return warn_if_constant(problem.query, PredictionSummary.from_predictions(rows.predictions))
    widest = float(abs(rows.guesses - rows.predictions[:, None]).max())
    return warn_if_uninformative(
        problem.query, PredictionSummary.from_predictions(rows.predictions, widest)
    )


def check_batch(problem: Problem, batch: Batch) -> None:
    """Refuse a batch that is empty or, with no reason, short. Warn of one that is doubtful."""
    conditions = problem.conditions
    size = len(batch.picks)
    if conditions.budget is not None and not size:
        raise ValueError(
            f"budget is {conditions.budget:g}, which buys nothing new: the rows that it covers are "
            "labelled, in X_pending or X_failed, or far outside the rest. Raise it."
        )
    if size < (1 if batch.may_fall_short else problem.n):
        where = ", and in the context" if problem.query.context else ""
        raise ValueError(
            f"n_instances is {problem.n}, but only {size} of the pool's rows are not in "
            f"X_pending{where}. Ask for fewer."
        )
    warn_of_sentinels(problem.sentinels)
