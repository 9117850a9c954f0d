"""Check what the pool's rows cost, and what may be spent."""

from numbers import Real
from typing import Any

import numpy as np

from emcm_plugin.aliases import Floats
from emcm_plugin.query.by_row import read_by_row
from emcm_plugin.tables.containers import to_floats

_FREE = 1e-6  # a free row's price, as a share of the cheapest other's, so that gain still ranks it


def read_costs(costs: Any, X_pool: Any, n_rows: int) -> Floats | None:
    """Return one checked cost for each pool row, if there are costs."""
    if costs is None:
        return None
    cells = read_by_row(costs, "costs", X_pool, n_rows)
    try:
        values: Floats = to_floats(cells)
    except (TypeError, ValueError) as error:
        raise ValueError(f"costs must hold numbers ({error}). Give one for each row.") from error
    if values.shape[1] != 1:
        raise ValueError(f"costs has shape {values.shape}. Give one number for each pool row.")
    values = values.ravel()
    refused = np.flatnonzero(~(np.isfinite(values) & (values >= 0)))
    if len(refused):
        raise ValueError(
            f"costs must be finite and not negative, but position {refused[0]} costs "
            f"{values[refused[0]]}. Give that row a price, or take it out of the pool."
        )
    return values


def read_budget(budget: Any, costs: Floats | None) -> float:
    """Return a budget that buys at least one row. Without costs, each row costs 1."""
    if budget is None:
        return np.inf
    if isinstance(budget, bool) or not isinstance(budget, Real):
        raise TypeError(f"budget must be a number, got {budget!r}.")
    cheapest = 1.0 if costs is None else float(costs.min())
    if not fits(cheapest, float(budget)):
        raise ValueError(
            f"budget is {budget}, which buys nothing: the cheapest row costs {cheapest:g}. "
            "Raise it, in the unit of costs."
        )
    return float(budget)


def most_affordable(costs: Floats | None, budget: float, n: int) -> int:
    """Return a bound on how many of `n` rows the budget can buy."""
    cheapest = np.ones(n) if costs is None else np.sort(np.partition(costs, n - 1)[:n])
    return int(fits(np.cumsum(cheapest), budget).sum())


def fits(totals: Any, budget: float | None) -> Any:
    """Tell whether totals are within a budget, as they would be in decimals: 3 x 0.1 is 0.3."""
    return totals <= (np.inf if budget is None else budget * (1 + 1e-12))


def relative_prices(costs: Floats) -> Floats:
    """Return positive prices that do not depend on the currency, and are 1 if all are equal."""
    if not costs.any():
        return np.ones(len(costs))
    return np.maximum(costs / costs[costs > 0].min(), _FREE)
