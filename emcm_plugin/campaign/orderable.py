"""The rows that a campaign may order: its open ones, and any that its space can make."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from emcm_plugin._typing import Floats
from emcm_plugin.batch.candidates import Candidates
from emcm_plugin.batch.costs import checked_costs, most_affordable, read_budget, read_costs
from emcm_plugin.batch.space_pool import SPREAD_ROWS, SpacePool, Supply
from emcm_plugin.campaign.campaign import Campaign
from emcm_plugin.campaign.sheet.cells import Column
from emcm_plugin.tables.containers import take_rows
from emcm_plugin.tables.pools import MemoryPool


def open_candidates(
    campaign: Campaign, n: int, rng: np.random.Generator, n_groups: int, cost: Any, budget: Any
) -> Candidates:
    """Return the pool for an order of up to `n`. Its index counts on from the sheet's."""
    sheet, rows = campaign.sheet, campaign.sheet.table_of("open")
    price = None if cost is None else _pricing(campaign, cost)
    known = None if np.isnan(sheet.known).all() else sheet.known_of(rows)
    in_context = sheet.knowledge.in_context if sheet.knowledge.context else None
    if campaign.space is None:
        pool = Candidates(MemoryPool(rows))
        pool.in_context = in_context(rows) if in_context else None
        pool.costs, pool.results = None if price is None or not len(rows) else price(rows), known
        _check_enough(campaign, pool, 1 if budget is not None or campaign.group else n)
        pool.groups = campaign.groups_of(rows)[0] if campaign.group else None
        return pool
    whole, region, _ = campaign.space
    elsewhere = whole if price is not None and whole is not region else None
    barred = _skipped_settings(campaign)
    supply = Supply(region, campaign.group, n_groups, price, barred, in_context, elsewhere)
    drawn = SpacePool(supply, rows, sheet.X, len(campaign.table), rng)
    drawn.results = known
    # Only prices say how many rows a budget buys, so the pool grows until it has twice that.
    drawn.spread(n if budget is None else min(n, SPREAD_ROWS // 2))
    _check_enough(campaign, drawn, 1 if budget is not None or campaign.group else n)
    while budget is not None and drawn.batch_size < n:
        if most_affordable(drawn, read_budget(budget, drawn.costs), n) <= drawn.batch_size:
            break
        drawn.spread(min(n, 4 * drawn.batch_size))
    return drawn


def across_space(campaign: Campaign, rng: np.random.Generator) -> pd.DataFrame:
    """Return rows that stand for the whole space. Their index lies before the sheet's."""
    assert campaign.region is not None
    X = campaign.sheet.X
    pool = SpacePool(Supply(campaign.region, []), X[:0], X, -SPREAD_ROWS, rng)
    pool.spread(1)
    return pool.table


def _pricing(campaign: Campaign, cost: Any) -> Callable[[pd.DataFrame], Floats]:
    return partial(_called, campaign, cost) if callable(cost) else partial(_in_column, campaign)


def _called(campaign: Campaign, cost: Any, rows: pd.DataFrame) -> Floats:
    """Call the user's function on rows as the user holds or describes them."""
    if campaign.space is None:
        rows = take_rows(campaign.table, rows.index.to_numpy())
    else:
        rows = rows[list(campaign.space.whole.axes)].set_axis(campaign.space.own_names, axis=1)
    costs = read_costs(cost, rows, len(rows))
    assert costs is not None
    return costs


def _in_column(campaign: Campaign, rows: pd.DataFrame) -> Floats:
    columns, name = campaign.sheet.columns, campaign.parts.cost[0]
    if campaign.region is None:
        column = columns.read(name, rows.index.to_numpy())
    else:
        column = Column(rows[name], columns.name_row)
    return checked_costs(column.numbers("drop the row"), column.describe)


def _skipped_settings(campaign: Campaign) -> pd.DataFrame | None:
    if campaign.space is None or not len(campaign.sheet.rows["skipped"]):
        return None
    region, sheet = campaign.space.whole, campaign.sheet
    own = {name: sheet.columns.unblanked[name] for name in region.axes}
    cells = region.matched(pd.DataFrame(own).iloc[sheet.rows["skipped"]])
    return region.write(cells[~np.isnan(cells).any(axis=1)])


def _check_enough(campaign: Campaign, pool: Candidates, n: int) -> None:
    allowed = pool.may_order
    n_rows = pool.n_rows if allowed is None else int(allowed.sum())
    if n <= n_rows:
        return
    if campaign.region is not None:
        raise ValueError(
            f"n_instances is {n}, but the space has only {n_rows} rows. Ask for fewer."
        )
    advice = "Ask for fewer, add candidates, or describe ranges with a SearchSpace."
    if n_out := len(campaign.sheet.rows["ruled out"]):
        advice += f" The known results of {n_out} more already break a bound."
    elif np.isnan(campaign.sheet.labels).any():
        advice += " A target that is known in advance closes no row if output_weights gives it 0."
    where = "" if allowed is None else " in the context"
    raise ValueError(
        f"n_instances is {n}, but {n_rows} rows of the table are open{where}. {advice}"
    )
