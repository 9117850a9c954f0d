"""The one loop: each pick has the most `P(success) * gain / cost`, given the earlier ones."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from emcm_plugin._typing import Floats, Positions
from emcm_plugin.batch.acquisition.base import Gains
from emcm_plugin.batch.constraints import Batch

_STAGE = 1024  # larger batches go in stages, so that time grows in step with them
_EXCHANGES = 5  # enough for a handful of clusters


class Scoring(NamedTuple):
    """Some candidates, and the terms that add up to the logs of their gains.

    Attributes
    ----------
    terms, exploring : list of Gains
        Those of the acquisition function, and any that rank the `explore` share of the picks.
    """

    candidates: Positions
    terms: list[Gains]
    exploring: list[Gains]
    explore: float = 0.0

    def logs(self) -> Floats:
        """Return the log of each gain."""
        return np.asarray(sum(term.logs() for term in self.terms))

    def add(self, position: int) -> None:
        """Take it that the candidate at this position will be labelled."""
        for term in (*self.terms, *self.exploring):
            term.add(position)

    def among(self, some: Positions) -> "Scoring":
        """Return an independent copy for some positions in `candidates`."""
        terms = [term.among(some) for term in self.terms]
        exploring = [term.among(some) for term in self.exploring]
        return Scoring(self.candidates[some], terms, exploring, self.explore)


# Scores some candidates, given a batch's picks so far.
Score: TypeAlias = Callable[[Batch, Positions], Scoring]


def extend(batch: Batch, scoring: Scoring, n: int) -> None:
    """Pick among the scored candidates until the batch has `n`, or none is eligible."""
    among = scoring.candidates
    worth = (batch.log_chances - batch.log_prices)[among]
    while (size := len(batch.picks)) < n and (eligible := batch.eligible(among)).any():
        ranks = logs = scoring.logs()
        n_exploring = (scoring.explore * np.array([size, size + 1]) + 0.499).astype(int)
        if scoring.exploring and n_exploring[1] > n_exploring[0]:
            ranks = np.asarray(sum(term.logs() for term in scoring.exploring))
        ranks = np.where(eligible, ranks + worth, -np.inf)
        # Ties, to within rounding, go to the first. The shortlist is in random order.
        pick = int(np.argmax(eligible & (ranks >= ranks.max() - 1e-7)))
        batch.add(int(among[pick]), float(logs[pick]))
        scoring.add(pick)


def fill(batch: Batch, score: Score, among: Positions) -> None:
    """Fill the batch from some candidates."""
    while (start := len(batch.picks)) < batch.n and (eligible := batch.eligible(among)).any():
        stage = among
        if batch.n > _STAGE:
            stage = np.roll(among[eligible], -start)[: 2 * _STAGE]
        extend(batch, score(batch, stage), min(batch.n, start + _STAGE))


def exchanged(empty: Batch, batch: Batch, score: Score, among: Positions) -> Batch:
    """Make the first picks again, each given all the others, as in Fedorov's exchange.

    The first picks of a design are compromises between clusters that later ones go on to serve.
    """
    picks = [*batch.picks]
    if len(picks) > _STAGE:
        return batch
    for slot in range(min(len(picks), _EXCHANGES)):
        others = empty.trial()
        for pick in picks[:slot] + picks[slot + 1 :]:
            others.add(pick, 0.0)
        extend(others, score(others, among), len(picks))
        if len(others.picks) == len(picks):
            picks[slot] = others.picks[-1]
    final = empty.trial()
    scoring = score(final, np.array(picks))
    for position, pick in enumerate(picks):
        final.add(pick, float(scoring.logs()[position]))
        scoring.add(position)
    return final
