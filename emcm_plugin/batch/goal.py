"""What is wanted of each target: a goal or a threshold, or else a weight on its error."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from emcm_plugin._typing import Floats, Mask, Positions
from emcm_plugin._validation import is_number
from emcm_plugin.surrogate.posterior import Posterior
from emcm_plugin.tables.containers import to_floats
from emcm_plugin.tables.matching import SPREADSHEET_ERROR, are_same
from emcm_plugin.tables.names import Names, plain
from emcm_plugin.tables.targets import read_bounds, read_by_target, tuple_hint

GOAL_FORMS = '"max", "min", a number to match, or a (low, high) tuple such as (30, None)'
SIGNS = {"max": 1.0, "min": -1.0}


class TargetGoal(NamedTuple):
    """What is wanted of one target. The defaults ask for nothing."""

    sign: float = 0.0
    match: float = math.nan
    low: float = -math.inf
    high: float = math.inf
    threshold: float = math.nan


def read_explore(explore: Any) -> float:
    """Return the share of a batch that goes to cutting the error."""
    message = f"explore must be a share from 0 to 1, such as 0.25, got {explore!r}."
    if not is_number(explore):
        raise TypeError(message)
    if not 0 <= float(explore) <= 1:
        raise ValueError(message)
    return float(explore)


def _read_goal(entry: Any, name: str) -> TargetGoal:
    if isinstance(entry, tuple):
        low, high = read_bounds(entry, name)
        return TargetGoal(low=low, high=high)
    if isinstance(entry, str) and plain(entry) in SIGNS:
        return TargetGoal(sign=SIGNS[plain(entry)])
    if is_number(entry) and math.isfinite(entry):
        return TargetGoal(match=float(entry))
    error = ValueError if isinstance(entry, str) or is_number(entry) else TypeError
    raise error(f"{name} must be {GOAL_FORMS}, got {entry!r}.{tuple_hint(entry)}")


def _read_threshold(entry: Any, name: str) -> TargetGoal:
    if is_number(entry) and math.isfinite(entry):
        return TargetGoal(threshold=float(entry))
    raise (ValueError if is_number(entry) else TypeError)(
        f"{name} must be a finite number, such as threshold=500, got {entry!r}. "
        "For several targets, give a list or a mapping of numbers."
    )


@dataclass(frozen=True, eq=False)
class Goal:
    """What is wanted of each target.

    The methods take `labels` of shape (rows, targets), or (rows,) for one target. `censored` has
    that shape too: -1 for a label typed as `<limit`, +1 for `>limit`, and 0 for an exact one.
    """

    sign: Floats  # +1 for "max", -1 for "min", else 0
    match: Floats  # NaN if none
    low: Floats  # -inf if none
    high: Floats  # inf if none
    threshold: Floats  # NaN if none
    explore: float = 0.0

    @property
    def objectives(self) -> Positions:
        """The targets to maximise, minimise or match."""
        return np.flatnonzero((self.sign != 0) | ~np.isnan(self.match))

    @property
    def bounded(self) -> Positions:
        """The targets that have a bound."""
        return np.flatnonzero(np.isfinite(self.low) | np.isfinite(self.high))

    @property
    def counts(self) -> NDArray[np.bool_]:
        """A mask of the targets of which anything is wanted."""
        mask: NDArray[np.bool_] = ~np.isnan(self.threshold)
        mask[self.objectives] = mask[self.bounded] = True
        return mask

    @property
    def is_threshold(self) -> bool:
        """Whether the aim is to learn each row's side of a threshold."""
        return not np.isnan(self.threshold).all()

    def only(self, targets: Sequence[int]) -> "Goal":
        """Return the goal with nothing wanted of the other targets."""
        entries = np.array([TargetGoal()] * len(self.sign), dtype=float).T
        own = np.array([self.sign, self.match, self.low, self.high, self.threshold])
        entries[:, targets] = own[:, targets]
        sign, match, low, high, threshold = entries
        return Goal(sign, match, low, high, threshold, self.explore)

    def with_thresholds_as_bounds(self) -> "Goal":
        """Return the goal of lying above each threshold."""
        has_threshold = ~np.isnan(self.threshold)
        low = np.where(has_threshold, np.nextafter(self.threshold, np.inf), self.low)
        return replace(self, low=low, threshold=np.full(len(low), np.nan))

    def for_outputs(self, n_outputs: int) -> "Goal":
        """Return the goal, unless it is for another number of outputs than the model predicts."""
        if len(self.sign) != n_outputs:
            raise ValueError(
                f"The goal or threshold is for {len(self.sign)} targets, but the model predicts "
                f"{n_outputs} values for each row. Use a model that predicts one for each target."
            )
        return self

    def utilities(self, labels: ArrayLike) -> Floats:
        """Return a column for each objective, in which higher is better."""
        values = self._as_columns(labels)[:, self.objectives]
        sign = self.sign[self.objectives]
        match = self.match[self.objectives]
        return np.where(sign != 0, np.where(sign < 0, -values, values), -np.abs(values - match))

    def within(self, labels: ArrayLike, censored: ArrayLike | None = None) -> NDArray[np.bool_]:
        """Mark the rows that are known to meet every bound, ends included."""
        least, most = self._spans(labels, censored)
        meets = ((least >= self.low) | are_same(least, self.low)) & (
            (most <= self.high) | are_same(most, self.high)
        )
        return np.asarray(meets[:, self.bounded].all(axis=1))

    def breaks(self, labels: ArrayLike, censored: ArrayLike | None = None) -> NDArray[np.bool_]:
        """Mark the rows that are known to break some bound, whatever their other labels are."""
        least, most = self._spans(labels, censored)
        is_below = (most < self.low) & ~are_same(most, self.low)
        is_above = (least > self.high) & ~are_same(least, self.high)
        return np.asarray((is_below | is_above).any(axis=1))

    def best(
        self, labels: ArrayLike, censored: ArrayLike | None = None, among: Mask | None = None
    ) -> Positions:
        """Return the rows that best meet the goal, `among` some or all that are within its bounds.

        They are the best row and its ties, the Pareto front, or with bounds alone every row
        within them. A threshold has no best rows.
        """
        if self.is_threshold:
            return np.arange(0)
        rows = np.flatnonzero(self.within(labels, censored) & (True if among is None else among))
        if len(self.objectives) == 0:
            return rows
        return rows[non_dominated(self.assured_utilities(labels, censored)[rows])]

    def assured_utilities(self, labels: ArrayLike, censored: ArrayLike | None = None) -> Floats:
        """Return the least utility that each label may have: `<50` is not high, only low."""
        utilities = np.minimum(*map(self.utilities, self._spans(labels, censored)))
        for column, target in enumerate(self.objectives):
            if not self.sign[target]:
                utilities[:, column] = _tie(
                    utilities[:, column], SPREADSHEET_ERROR * abs(self.match[target])
                )
            elif censored is not None:  # `>100` beats 100
                is_beyond = self._as_columns(censored)[:, target] == self.sign[target]
                utilities[is_beyond, column] = np.nextafter(utilities[is_beyond, column], np.inf)
        return np.asarray(utilities)

    def for_limits(self, labels: Floats, censored: ArrayLike | None) -> "Goal":
        """Open a bound at 0 that every limit is taken to meet, as `within` takes it."""
        least, most = self._spans(labels, censored)
        sides = self._as_columns(np.zeros(labels.shape) if censored is None else censored)
        has_floor = (
            ((sides < 0) & (least == 0)).any(axis=0) & (self.low <= 0) & (self.high < np.inf)
        )
        has_ceiling = (
            ((sides > 0) & (most == 0)).any(axis=0) & (self.high >= 0) & (self.low > -np.inf)
        )
        low = np.where(has_floor, -np.inf, self.low)
        high = np.where(has_ceiling, np.inf, self.high)
        return replace(self, low=low, high=high)

    def _as_columns(self, labels: ArrayLike) -> Floats:
        values = np.asarray(labels, dtype=float)
        return values.reshape(len(values), len(self.sign))

    def _spans(self, labels: ArrayLike, censored: ArrayLike | None) -> tuple[Floats, Floats]:
        """Return the least and the most that each label may be."""
        values = self._as_columns(labels)
        if censored is None:
            return values, values
        sides = np.where(np.isnan(values), 0, self._as_columns(censored))
        # A target that keeps one sign is an amount: an impurity of "<0.1" lies within (0, 0.5).
        floor = np.where((values < 0).any(axis=0) | (values == 0), -np.inf, 0.0)
        ceiling = np.where((values > 0).any(axis=0) | (values == 0), np.inf, 0.0)
        return np.where(sides < 0, floor, values), np.where(sides > 0, ceiling, values)


def read_goal(
    goal: Any,
    threshold: Any,
    explore: Any,
    targets: Sequence[Any] | None,
    *,
    has_X_target: bool = False,
) -> Goal | None:
    """Check the three arguments, and return None if there is neither goal nor threshold.

    `targets` are the label columns' names, or `range(n)`. With None, for no labels yet, only the
    form is checked, and the result has the entries in the order in which they were given.
    """
    share = read_explore(explore)
    if goal is None and threshold is None:
        return None
    if goal is not None and threshold is not None:
        raise ValueError(
            "Pass goal or threshold, not both. To find rows above 500, use goal=(500, None); "
            "to learn on which side of 500 every row lies, use threshold=500."
        )
    if goal is not None and has_X_target:
        raise ValueError(
            "Pass goal or X_target, not both: X_target says where to cut the error, and a goal "
            "looks for the best rows. To search only some rows, pass those as the pool."
        )
    names = None if targets is None else list(targets)
    if goal is None:
        entries = read_by_target(threshold, "threshold", names, _read_threshold, TargetGoal())
    else:
        entries = read_by_target(goal, "goal", names, _read_goal, TargetGoal())
    sign, match, low, high, limit = np.array(entries, dtype=float).T
    return Goal(sign, match, low, high, limit, share)


def _tie(values: Floats, tolerance: float) -> Floats:
    """Make neighbours within `tolerance` equal, so that 7.3 and 7.5 are as close to 7.4."""
    order = np.argsort(values)
    ranked = values[order]
    starts = np.ones(len(values), dtype=bool)
    starts[1:] = ~np.isclose(ranked[1:], ranked[:-1], rtol=SPREADSHEET_ERROR, atol=tolerance)
    tied = np.empty_like(values)
    tied[order] = ranked[starts][np.cumsum(starts) - 1]
    return tied


def non_dominated(points: ArrayLike) -> NDArray[np.bool_]:
    """Mark the rows that no other row dominates. Copies all stay; a row with NaN never does."""
    values = np.asarray(points, dtype=float)
    mask = np.zeros(len(values), dtype=bool)
    left = np.flatnonzero(~np.isnan(values).any(axis=1))
    # In descending lexicographic order, no row dominates an earlier one.
    left = left[np.lexsort(-values[left].T[::-1])]
    while len(left):
        rows = values[left]
        mask[left[(rows == rows[0]).all(axis=1)]] = True
        left = left[(rows > rows[0]).any(axis=1)]
    return mask


def reference_point(points: Floats) -> Floats:
    """Return a point below the whole front, so that its ends count, and below a typical row."""
    front = points[non_dominated(points)]
    return np.minimum(front.min(axis=0) - 0.1 * np.ptp(front, axis=0), np.median(points, axis=0))


def log_feasible(goal: Goal, posteriors: Mapping[int, Posterior]) -> Floats:
    """Return each row's log chance of meeting every bound."""
    logs = np.zeros(len(next(iter(posteriors.values())).mean))
    for target in goal.bounded:
        logs += posteriors[target].log_between(goal.low[target], goal.high[target])[:, 0]
    return logs


def log_better(goal: Goal, target: int, posterior: Posterior, utilities: Floats) -> Floats:
    """Return, by row and utility, the log chance that the label's own is higher."""
    higher = np.nextafter(utilities, np.inf)
    if goal.sign[target] > 0:
        return posterior.log_between(higher, np.inf)
    if goal.sign[target] < 0:
        return posterior.log_between(-np.inf, -higher)
    reach = np.maximum(-utilities, 0)
    low = goal.match[target] - reach
    high = goal.match[target] + reach
    # Inwards, so that labels piled up at either end do not count as closer.
    return posterior.log_between(
        np.nextafter(low, high), np.maximum(np.nextafter(high, low), np.nextafter(low, high))
    )


def read_output_weights(
    weights: Any, targets: Sequence[Any] | None, goal: Goal | None
) -> Floats | None:
    """Return a weight for each target, summing to 1. With no labels yet, `targets` is None."""
    if weights is None:
        return None
    if isinstance(weights, Mapping | pd.Series):
        weights = _in_order(weights, targets)
    try:
        values: Floats = np.atleast_1d(to_floats(weights))
    except (TypeError, ValueError) as error:
        raise ValueError(f"output_weights must hold one number for each target: {error}") from error
    if values.ndim > 1 or targets is not None and len(values) != len(targets):
        raise ValueError(
            f"output_weights has shape {values.shape}, but its length must be the number of "
            f"targets{'' if targets is None else f', {len(targets)}'}. Give one weight for each."
        )
    if not (np.isfinite(values).all() and (values >= 0).all() and values.any()):
        raise ValueError("output_weights must be finite, not negative and not all 0.")
    if goal is not None and not goal.explore and len(goal.sign) == len(values):
        if np.ptp(values[goal.counts]) or values[~goal.counts].any():
            raise ValueError(
                "output_weights say whose error to cut, so they cannot act on a goal or a "
                "threshold, except through explore=. Leave them out. To favour a target, bound the "
                "others, or add a column that combines them and make that the target."
            )
    return values / values.sum()


def _in_order(weights: Any, targets: Sequence[Any] | None) -> list[Any]:
    keys = list(weights.keys())
    values = [value for _, value in weights.items()]
    if targets is None:
        return values
    places = [Names(keys).places(target) for target in targets]
    if len(keys) == len(targets) and sorted(places) == [[at] for at in range(len(keys))]:
        return [values[at] for (at,) in places]
    if isinstance(weights, pd.Series) and keys == list(range(len(keys))):  # it has no names
        return values
    raise ValueError(
        f"output_weights names {keys}, but the targets are {list(targets)}. Name each target "
        "once, or give a list in their order."
    )
