"""Check what the pool's rows cost, and what may be spent."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from emcm_plugin.aliases import Floats, Table
from emcm_plugin.pool import open_pool
from emcm_plugin.pool.base import Scan
from emcm_plugin.tables.containers import as_table, copy_of, is_dask, to_floats


def read_costs(costs: Any, X_pool: Any, n_rows: int) -> Floats | None:
    """Return one checked cost for each pool row, if there are costs."""
    if costs is None:
        return None
    if callable(costs):
        # A pool of its own, so that the function sees rows as the user holds them.
        values = open_pool(X_pool).scan(Scan(_Quote(costs).visit, np.concatenate))
    else:
        values = _one_for_each_row(costs.compute() if is_dask(costs) else costs, X_pool, n_rows)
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
    if not float(budget) >= cheapest:
        raise ValueError(
            f"budget is {budget}, which buys nothing: the cheapest row costs {cheapest:g}. "
            "Raise it, in the unit of costs."
        )
    return float(budget)


def most_affordable(costs: Floats | None, budget: float, n: int) -> int:
    """Return a bound on how many of `n` rows the budget can buy."""
    cheapest = np.ones(n) if costs is None else np.sort(np.partition(costs, n - 1)[:n])
    return int((np.cumsum(cheapest) <= budget * (1 + 1e-9)).sum())


@dataclass
class _Quote:
    function: Callable[[Table], Any]

    def visit(self, block: Table, offset: int) -> Floats:
        try:
            values = self.function(copy_of(block))
        except Exception as error:
            raise ValueError(
                f"costs failed on the pool: {error!r}. It is called with a table of many rows, "
                "and must return one cost for each."
            ) from error
        # A function may well build its Series afresh, so only a shuffled index is suspect.
        if isinstance(values, pd.Series) and values.index.equals(pd.RangeIndex(len(values))):
            values = values.to_numpy()
        return _one_for_each_row(values, block, block.shape[0])


def _one_for_each_row(costs: Any, rows: Any, n_rows: int) -> Floats:
    remedy = "Give one number for each pool row, or a function from rows to their costs."
    if isinstance(costs, Real | Mapping):
        raise ValueError(f"costs is a single {type(costs).__name__}. {remedy}")
    try:
        values: Floats = to_floats(
            as_table(list(costs) if type(costs) is range else costs, "costs")
        )
    except (TypeError, ValueError) as error:
        raise ValueError(f"costs must hold numbers ({error}). {remedy}") from error
    if values.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(
            f"costs has shape {values.shape}, but its length must be {n_rows}. {remedy}"
        )
    if isinstance(costs, pd.Series | pd.DataFrame) and not _is_aligned(costs.index, rows):
        raise ValueError(
            "The index of costs is not the pool's. Pass costs.loc[X_pool.index] to match them by "
            "label, or costs.to_numpy() to match them by position."
        )
    return values.ravel()


def _is_aligned(index: pd.Index, rows: Any) -> bool:
    if isinstance(rows, pd.DataFrame | pd.Series):
        return bool(index.equals(rows.index))
    if is_dask(rows) and hasattr(rows, "index"):
        return bool(index.equals(rows.index.compute()))
    # These rows have only positions, which a shuffled range contradicts.
    positions = pd.RangeIndex(len(index))
    return bool(index.equals(positions) or not positions.isin(index).all())
