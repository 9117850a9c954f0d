"""Say how far each row of a sheet has come, from its status and its results."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from emcm_plugin._typing import Floats, Mask, Positions, Sides
from emcm_plugin.batch.goal import Goal

STATUSES = ("pending", "failed", "done", "skip")
STATES = ("measured", "open", "pending", "failed", "ruled out", "skipped")


class Results(NamedTuple):
    """By row and target, results with NaN for a blank, and which of them are limits."""

    values: Floats
    sides: Sides

    def at(self, rows: Positions | Mask) -> "Results":
        """Return the results of some rows."""
        return Results(self.values[rows], self.sides[rows])


def states_of(
    words: NDArray[np.str_], results: Results, counting: Mask, search: Goal | None
) -> NDArray[np.str_]:
    """Return one of STATES for each row, given its status word.

    With a goal that is no threshold, the `search`, a row is measured only once it has every target
    that counts. Otherwise one is enough.
    """
    has_result = ~np.isnan(results.values[:, counting])
    needs_only_one = (words == "done") | (search is None)
    is_measured = np.where(needs_only_one, has_result.any(axis=1), has_result.all(axis=1))
    conditions = {
        "skipped": (words == "skip") | ((words == "done") & ~is_measured),
        "measured": is_measured,
        "pending": words == "pending",
        "failed": words == "failed",
        "ruled out": search.breaks(*results) if search else np.zeros(len(words), dtype=bool),
    }
    return np.select(list(conditions.values()), list(conditions), "open")


def known_in_advance(results: Results, goal: Goal) -> Floats:
    """Return the results that settle what the goal asks of their target, with NaN for the rest."""
    known = np.where(goal.counts, results.values, np.nan)
    for target in goal.bounded:
        bound = goal.only([target])
        values = known[:, target]
        # A result that meets a bound only by rounding is put on it. `<5` may or may not be under 3.
        inside = values.clip(goal.low[target], goal.high[target])
        known[:, target] = np.select(
            [bound.within(*results), bound.breaks(*results)], [inside, values], np.nan
        )
    return known


def mean_of_repeats(results: Results, codes: Positions) -> tuple[Results, Floats]:
    """Return the mean of each experiment's results, and what variance a single one has beyond it.

    `codes` numbers the rows' experiments from 0.
    """
    repeats = pd.DataFrame(results.values).groupby(codes)
    limits = pd.DataFrame(results.sides).groupby(codes)
    # The mean of equal numbers can differ from them in the last bit, and so move a split.
    means = repeats.mean().where(repeats.min() < repeats.max(), repeats.min())
    # A mean is a limit too, unless its parts err on both sides.
    sides = np.sign((limits.min() + limits.max()).to_numpy(np.int8))

    counts = repeats.count()
    pooled_variance = (repeats.var() * (counts - 1)).sum() / (counts - 1).clip(lower=0).sum()
    scatter = (pooled_variance * (1 - 1 / counts[counts > 0]).mean()).fillna(0)
    return Results(means.to_numpy(float), sides), scatter.to_numpy(float)
