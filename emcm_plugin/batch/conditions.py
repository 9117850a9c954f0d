"""What the batch rule is told about a campaign, whether by a learner's query or by a sheet."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from emcm_plugin._typing import Floats, Mask, Placing, Sides, Table
from emcm_plugin.batch.goal import Goal
from emcm_plugin.strategies.query import Query
from emcm_plugin.tables.containers import to_floats
from emcm_plugin.tables.names import Names
from emcm_plugin.tables.pools import open_pool

DEPLOYMENT_ROWS = 2048  # the integration points are drawn from these


class Readings(NamedTuple):
    """Each is None where nothing is known.

    Attributes
    ----------
    censored : array like the labels
        -1 where the truth is below the label, +1 where it is above, or else 0.
    ranges : list of (low, high)
        What each target can be.
    scatter : array of shape (n_targets,)
        The variance that a single measurement has, beyond that of the labels.
    """

    censored: Sides | None = None
    ranges: list[tuple[float, float]] | None = None
    scatter: Floats | None = None


@dataclass(frozen=True)
class Conditions:
    """The checked arguments. Rows are in the form of the labelled ones, or None for none.

    Attributes
    ----------
    n : int
        The size of the batch or, with a budget or groups, a bound on it.
    deployment : table or None
        Rows like those that the model will be used on.
    pending_results : array or None
        What is known in advance of the pending rows, as in `Pool.results`.
    competes, is_finished : array of bool, or None for all
        The labelled rows that may count as best, and those that have nothing left to measure.
    place : callable or None
        Puts columns on the scales that a search space gives them.
    """

    n: int
    goal: Goal | None = None
    pending: Table | None = None
    failed: Table | None = None
    deployment: Table | None = None
    budget: float | None = None
    n_groups: int = 1
    output_weights: Floats | None = None
    readings: Readings = Readings()
    pending_results: Floats | None = None
    competes: Mask | None = None
    is_finished: Mask | None = None
    place: Placing = None

    @property
    def is_search(self) -> bool:
        """Whether the batch looks for the best rows, rather than for an accurate model."""
        return self.goal is not None and not self.goal.is_threshold


def read_rows(
    query: Query, X: Any, name: str, limit: int | None = None, is_predicted: bool = True
) -> Table | None:
    """Return up to `limit` further rows in the query's form, once the model has taken them."""
    if X is None:
        return None
    source = open_pool(X, name)
    if not source.n_rows:
        return None
    positions = np.arange(source.n_rows)
    if limit is not None and source.n_rows > limit:
        positions = query.rng.choice(source.n_rows, limit, replace=False)
    rows = query.schema.conform(source.take(positions), name)
    if query.is_fitted and is_predicted:
        query.predict(rows, name)
    elif query.is_fitted:
        with query.models[0].reading(name):
            query.models[0].transform(rows)
    return rows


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
