"""Measure how far the labelled rows of a replay have come towards a goal."""

import numpy as np

from emcm_plugin._typing import Floats, Positions
from emcm_plugin.batch.goal import Goal, reference_point
from emcm_plugin.evaluation.hypervolume import hypervolume

_TOP = 0.02  # of the rows


class Progress:
    """One split's good rows: the top 2% within any bounds, the front, or all within the bounds."""

    def __init__(self, goal: Goal, labels: Floats, reachable: Positions) -> None:
        self.goal = goal
        self.labels = labels.reshape(len(labels), -1)
        self.utilities = goal.utilities(self.labels)
        self.is_within = goal.within(self.labels)
        self.within = reachable[self.is_within[reachable]]
        self.good = reachable[goal.best(self.labels[reachable])]
        if len(goal.objectives) == 1 and len(self.within):
            own = self.utilities[self.within, 0]
            count = min(len(own), max(1, round(_TOP * len(reachable))))
            last = np.sort(own)[-count]
            # Where hits are rarer than that, the rows that tie with the last are the misses.
            is_crowded = (own >= last).sum() > 2 * count and (own > last).any()
            self.good = self.within[own > last if is_crowded else own >= last]

    def __call__(self, labelled: Positions) -> dict[str, float]:
        """Return the share of good rows found, and the best label or the share of hypervolume."""
        objectives = self.goal.objectives
        within = labelled[self.is_within[labelled]]
        figures = {"found": np.isin(self.good, labelled).mean() if len(self.good) else np.nan}
        if len(objectives) == 1:
            best = within[np.argsort(-self.utilities[within, 0])[:1]]
            figures["best"] = self.labels[best[0], objectives[0]] if len(best) else np.nan
        elif len(objectives) and len(self.within):
            corner = reference_point(self.utilities[self.within])
            own, whole = (hypervolume(self.utilities[at], corner) for at in (within, self.within))
            figures["hypervolume"] = min(own / whole, 1.0) if whole else np.nan
        return figures
