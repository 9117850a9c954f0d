"""Check what the pool's rows cost, and what may be spent."""

import sys
from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np

from emcm_plugin._typing import Floats, Mask
from emcm_plugin._validation import check_count
from emcm_plugin.batch.candidates import Candidates
from emcm_plugin.tables.by_row import read_by_row
from emcm_plugin.tables.containers import to_floats

ANY_NUMBER = sys.maxsize  # of rows, when only a budget limits a batch
_FREE = 1e-6  # a free row's price, as a share of the cheapest other's, so that gain still ranks it


def read_count(n_instances: Any, budget: Any) -> int:
    """Return the most rows that a batch may have."""
    if n_instances is None:
        return 1 if budget is None else ANY_NUMBER
    return check_count(n_instances, "n_instances")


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
    return checked_costs(
        values, lambda marks: f"The row at position {marks.argmax()} costs {values[marks][0]}"
    )


def checked_costs(costs: Floats, describe: Callable[[Mask], str]) -> Floats:
    """Return costs that are all prices. `describe` says where the first of some marked ones is."""
    if (is_refused := ~(np.isfinite(costs) & (costs >= 0))).any():
        raise ValueError(
            f"costs must be finite and not negative. {describe(is_refused)}. Give that row a "
            "price, or take it out."
        )
    return costs


def read_budget(budget: Any, costs: Floats | None) -> float | None:
    """Return a budget that buys at least one row. Without costs, each row costs 1."""
    if budget is None:
        return None
    if isinstance(budget, bool) or not isinstance(budget, Real):
        raise TypeError(f"budget must be a number, got {budget!r}.")
    cheapest = 1.0 if costs is None else float(costs.min())
    if not fits(cheapest, float(budget)):
        raise ValueError(
            f"budget is {budget}, which buys nothing: the cheapest row costs {cheapest:g}. "
            "Raise it, in the unit of costs."
        )
    return float(budget)


def most_affordable(pool: Candidates, budget: float | None, n: int) -> int:
    """Return a bound on how many of the pool's rows the budget can buy, up to `n`."""
    n = min(n, pool.n_rows)
    costs = pool.costs
    if budget is None:
        return n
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
