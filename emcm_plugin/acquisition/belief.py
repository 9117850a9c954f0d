"""What the surrogates believe of some rows' labels, in the terms of a goal."""

import copy
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from emcm_plugin.acquisition.normal import log_between
from emcm_plugin.aliases import Floats, Positions
from emcm_plugin.fitting.structure import OwnKernel
from emcm_plugin.goals.goal import Goal
from emcm_plugin.surrogate.rows import Rows
from emcm_plugin.surrogate.surrogate import Surrogate

_SCREENING_RANK = 128  # a scan's deviations cost this for each label and row


class Belief:
    """One target's normal distribution at each of some rows, on the process's scale.

    Attributes
    ----------
    mean, deviation : array of shape (n_rows, 1)
        The deviation is a label's, noise included, before any pick.
    """

    def __init__(self, surrogate: Surrogate, rows: Rows, pending: Rows | None = None) -> None:
        self.surrogate = surrogate
        self.posterior = surrogate.process.condition(pending).posterior(rows)
        self.mean = surrogate.mean(self.posterior, rows)
        self.deviation = surrogate.deviation(self.posterior, with_noise=True)[:, None]

    def __getitem__(self, rows: Positions) -> "Belief":
        part = copy.copy(self)
        part.posterior = self.posterior[rows]
        part.mean, part.deviation = self.mean[rows], self.deviation[rows]
        return part

    def log_within(self, low: Floats | float, high: Floats | float) -> Floats:
        """Return, by row and pair of bounds, the log chance of a label within them."""
        ends = (self.surrogate.warp(np.atleast_2d(end)) for end in (low, high))
        return log_between(*((end - self.mean) / self.deviation for end in ends))

    def log_better(self, goal: Goal, target: int, utilities: Floats) -> Floats:
        """Return, by row and utility, the log chance that the label's own is higher."""
        if goal.sign[target]:
            ends = goal.sign[target] * np.array([utilities, np.full_like(utilities, np.inf)])
            return self.log_within(ends.min(axis=0), ends.max(axis=0))
        reach = np.maximum(-utilities, 0)
        return self.log_within(goal.match[target] - reach, goal.match[target] + reach)


def log_feasible(goal: Goal, beliefs: Mapping[int, Belief]) -> Floats:
    """Return each row's log chance of meeting every bound."""
    logs = np.zeros(len(next(iter(beliefs.values())).mean))
    for target in goal.bounded:
        logs += beliefs[target].log_within(goal.low[target], goal.high[target])[:, 0]
    return logs


def for_screening(
    surrogates: Mapping[int, Surrogate],
) -> tuple[dict[int, Surrogate], frozenset[str], int]:
    """Return quicker surrogates, what they read of `Rows`, and the values they hold for each."""
    parts = surrogates.values()
    needs = ["predictions"] * any(part.trust for part in parts)
    needs += ["features"] * any(isinstance(part.process.kernel, OwnKernel) for part in parts)
    quick = {
        target: replace(part, process=part.process.truncated(_SCREENING_RANK))
        for target, part in surrogates.items()
    }
    return quick, frozenset(needs), sum(len(part.process.basis) for part in parts)
