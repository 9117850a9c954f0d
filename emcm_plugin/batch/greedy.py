"""The one loop: each pick has the most `P(success) * gain / cost`, given the earlier ones."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from emcm_plugin.acquisition.base import Gains
from emcm_plugin.aliases import Positions
from emcm_plugin.batch.constraints import Batch

_STAGE = 1024  # larger batches go in stages, so that time grows in step with them


class Scoring(NamedTuple):
    """The gains of some candidates, and those that rank the `explore` share of the picks."""

    candidates: Positions
    gains: Gains
    exploring: Gains | None = None
    explore: float = 0.0

    def among(self, some: Positions) -> "Scoring":
        """Return an independent copy for some positions in `candidates`."""
        exploring = self.exploring and self.exploring.among(some)
        return Scoring(self.candidates[some], self.gains.among(some), exploring, self.explore)

    def add(self, position: int) -> None:
        """Take it that the candidate at this position will be labelled."""
        self.gains.add(position)
        if self.exploring:
            self.exploring.add(position)


def extend(batch: Batch, scoring: Scoring, n: int) -> None:
    """Pick among the scored candidates until the batch has `n`, or none is eligible."""
    among = scoring.candidates
    worth = (batch.log_chances - batch.log_prices)[among]
    while (size := len(batch.picks)) < n and (eligible := batch.eligible(among)).any():
        ranks = logs = scoring.gains.logs()
        n_exploring = (scoring.explore * np.array([size, size + 1]) + 0.499).astype(int)
        if scoring.exploring and n_exploring[1] > n_exploring[0]:
            ranks = scoring.exploring.logs()
        ranks = np.where(eligible, ranks + worth + batch.log_penalties[among], -np.inf)
        # Ties, to within rounding, go to the first. The shortlist is in random order.
        pick = int(np.argmax(eligible & (ranks >= ranks.max() - 1e-7)))
        batch.add(int(among[pick]), float(logs[pick]))
        scoring.add(pick)


def fill(batch: Batch, score: Callable[[Positions], Scoring], among: Positions) -> None:
    """Fill the batch from some candidates. `score` must allow for the batch's picks so far."""
    while (start := len(batch.picks)) < batch.n and (eligible := batch.eligible(among)).any():
        stage = among
        if batch.n > _STAGE:
            stage = np.roll(among[eligible], -start)[: 2 * _STAGE]
        extend(batch, score(stage), min(batch.n, start + _STAGE))
