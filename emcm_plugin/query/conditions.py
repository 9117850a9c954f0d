"""Check what the batch rule is told about a campaign, before any fit."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from emcm_plugin.aliases import Floats, Mask, Placing, Positions, Table
from emcm_plugin.goals.goal import Goal
from emcm_plugin.pool import open_pool
from emcm_plugin.query.by_row import read_groups
from emcm_plugin.query.costs import most_affordable, read_budget, read_costs
from emcm_plugin.query.inputs import Query
from emcm_plugin.query.readings import Readings
from emcm_plugin.tables.containers import to_floats

_TARGET_ROWS = 2048  # the integration points are drawn from these


@dataclass(frozen=True)
class Conditions:
    """The checked arguments. Rows are in the form of the labelled ones, or None for none.

    Attributes
    ----------
    n : int
        The size of the batch or, with a budget or groups, a bound on it.
    in_space : array of bool, or None
        With a search space, the labelled rows that lie in it.
    groups : array of int or None
        A code from 0 for each pool row.
    """

    n: int
    pending: Table | None = None
    failed: Table | None = None
    deployment: Table | None = None
    costs: Floats | None = None
    budget: float | None = None
    output_weights: Floats | None = None
    goal: Goal | None = None
    readings: Readings = Readings()
    in_space: Mask | None = None
    groups: Positions | None = None
    n_groups: int = 1
    place: Placing = None

    @property
    def is_search(self) -> bool:
        """Whether the batch looks for the best rows, rather than for an accurate model."""
        return self.goal is not None and not self.goal.is_threshold


def read_conditions(
    query: Query,
    X_pool: Any,
    n: int,
    *,
    X_pending: Any = None,
    X_failed: Any = None,
    X_target: Any = None,
    costs: Any = None,
    budget: Any = None,
    output_weights: Any = None,
    target_names: Any = None,
    goal: Goal | None = None,
    readings: Readings | None = None,
    in_space: Mask | None = None,
    groups: Any = None,
    n_groups: Any = None,
    place: Placing = None,
) -> Conditions:
    """Check the arguments of `emcm_batch_sampling` that describe a campaign."""
    costs = read_costs(costs, X_pool, query.pool.n_rows)
    if budget is not None:
        budget = read_budget(budget, costs)
        n = most_affordable(costs, budget, min(n, query.pool.n_rows))
    return Conditions(
        min(n, query.pool.n_rows),
        _read_rows(query, X_pending, "X_pending"),
        _read_rows(query, X_failed, "X_failed", is_predicted=False),
        _read_rows(query, X_target, "X_target", limit=_TARGET_ROWS),
        costs,
        budget,
        _read_output_weights(output_weights, query.y, target_names),
        goal,
        readings or Readings(),
        in_space,
        *read_groups(groups, n_groups, X_pool, query.pool.n_rows),
        place,
    )


def _read_rows(
    query: Query, X: Any, name: str, limit: int | None = None, is_predicted: bool = True
) -> Table | None:
    if X is None:
        return None
    try:
        source = open_pool(X)
    except (TypeError, ValueError) as error:
        raise type(error)(str(error).replace("X_pool", name)) from error
    if not source.n_rows:
        return None
    positions = np.arange(source.n_rows)
    if limit is not None and source.n_rows > limit:
        positions = query.rng.choice(source.n_rows, limit, replace=False)
    assert query.pool.schema is not None
    rows = query.pool.schema.conform(source.take(positions), name)
    if query.is_fitted and is_predicted:
        query.predict(rows, name)
    elif query.is_fitted:
        with query.models[0].reading(name):
            query.models[0].transform(rows)
    return rows


def _read_output_weights(weights: Any, y: Floats | None, names: Any) -> Floats | None:
    if weights is None:
        return None
    is_named = isinstance(weights, Mapping | pd.Series)
    if is_named and y is not None:
        keys = list(weights.keys())
        names = list(range(y[0].size) if names is None else names)
        if isinstance(weights, pd.Series) and keys == list(range(len(keys))):
            names = names if set(keys) == set(names) else keys
        if len(keys) != len(names) or set(keys) != set(names):
            raise ValueError(
                f"output_weights names {keys}, but the targets are {names}. Name each target "
                "once, or give a list in their order."
            )
        weights = [weights[name] for name in names]
    elif is_named:
        weights = list(dict(weights).values())
    try:
        values: Floats = np.atleast_1d(to_floats(weights))
    except (TypeError, ValueError) as error:
        raise ValueError(f"output_weights must hold one number for each target: {error}") from error
    if values.ndim > 1 or y is not None and len(values) != y[0].size:
        raise ValueError(
            f"output_weights has shape {values.shape}, but its length must be the number of "
            f"targets{'' if y is None else f', {y[0].size}'}. Give one weight for each."
        )
    if not (np.isfinite(values).all() and (values >= 0).all() and values.any()):
        raise ValueError("output_weights must be finite, not negative and not all 0.")
    return values / values.sum()
