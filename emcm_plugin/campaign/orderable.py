"""The rows that a campaign may order: its open ones, and any that its space can make."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from emcm_plugin._typing import Floats
from emcm_plugin.campaign.campaign import Campaign
from emcm_plugin.campaign.sheet.cells import Column
from emcm_plugin.campaign.space_pool import SPREAD_ROWS, SpacePool, Supply
from emcm_plugin.campaign.spaces import SheetSpace
from emcm_plugin.space.feasible_region import Region
from emcm_plugin.space.sampling import sample_by_chance
from emcm_plugin.tables.candidate_pool import (
    ANY_NUMBER,
    CandidatePool,
    checked_costs,
    read_budget,
    read_costs,
)
from emcm_plugin.tables.containers import take_rows
from emcm_plugin.tables.pools import MemoryPool
from emcm_plugin.tables.schema import Schema

_MOST_BOUGHT = 4096  # rows of a space, for a budget alone


def open_candidates(
    campaign: Campaign, n: int, rng: np.random.Generator, n_groups: int, budget: Any
) -> CandidatePool:
    """Return the pool for an order of up to `n` rows. Its index counts on from the sheet's."""
    least = 1 if budget is not None or campaign.roles.group else n
    if campaign.space is None:
        pool = listed_candidates(campaign, campaign.sheet.table_of("open"))
        _check_enough(campaign, pool, least)
        groups = campaign.groups_of(pool.table)[0] if campaign.roles.group else None
        price = _pricing(campaign)
        return replace(pool, groups=groups, costs=price(pool.table) if price else None)

    drawn = _space_pool(campaign, campaign.space, rng, n_groups)
    # Only prices say how many rows a budget buys, so the pool grows until it has twice that.
    drawn = drawn.spread(n if budget is None else min(n, SPREAD_ROWS // 2))
    _check_enough(campaign, drawn, least)
    while budget is not None and drawn.batch_size < n:
        if drawn.most_affordable(read_budget(budget, drawn.costs), n) <= drawn.batch_size:
            break
        if n == ANY_NUMBER and drawn.batch_size >= _MOST_BOUGHT:
            raise ValueError(
                f"budget buys more than {_MOST_BOUGHT:,} rows of the space. Check its unit, or say "
                "how many to order in n_instances."
            )
        drawn = drawn.spread(min(n, 4 * drawn.batch_size))
    return drawn


def listed_candidates(campaign: Campaign, rows: pd.DataFrame) -> CandidatePool:
    """Return a pool of some of the sheet's rows, with their context and known results."""
    sheet = campaign.sheet
    return CandidatePool(
        MemoryPool(rows),
        in_context=sheet.in_context(rows) if sheet.context else None,
        results=None if np.isnan(sheet.known).all() else sheet.known_of(rows),
    )


def _space_pool(
    campaign: Campaign, space: SheetSpace, rng: np.random.Generator, n_groups: int
) -> SpacePool:
    """Return a pool of the open rows, to which the space can add others."""
    sheet = campaign.sheet
    rows = sheet.table_of("open")
    price = _pricing(campaign)
    has_other_contexts = space.whole is not space.region
    supply = Supply(
        space.region,
        campaign.roles.group,
        n_groups,
        price,
        # An open row is ordered as itself, with its index and name, and not as a drawn copy.
        barred=_settings_of(campaign, space.whole, ["skipped", "open"]),
        in_context=sheet.in_context if sheet.context else None,
        elsewhere=space.whole if price and has_other_contexts else None,
    )
    return SpacePool(
        MemoryPool(rows),
        results=listed_candidates(campaign, rows).results,
        supply=supply,
        like=sheet.X,
        next_index=len(campaign.table),
        rng=rng,
    )


def across_space(campaign: Campaign, rng: np.random.Generator) -> pd.DataFrame:
    """Return rows that stand for the whole space. Their index lies before the sheet's."""
    assert campaign.region is not None
    X = campaign.sheet.X
    rows = campaign.region.write(sample_by_chance(campaign.region, SPREAD_ROWS, rng)[0])
    rows.index -= len(rows)
    return Schema.from_rows(X).conform(rows, "the space") if len(X) else rows[list(X)]


def _pricing(campaign: Campaign) -> Callable[[pd.DataFrame], Floats] | None:
    """Return what gives rows their costs, if they have any."""
    if campaign.cost_function is not None:
        return partial(_costs_by_function, campaign)
    return partial(_costs_in_column, campaign) if campaign.roles.cost else None


def _costs_by_function(campaign: Campaign, rows: pd.DataFrame) -> Floats:
    """Call the user's function on rows as the user holds or describes them."""
    if campaign.space is None:
        rows = take_rows(campaign.table, rows.index.to_numpy())
    else:
        rows = rows[list(campaign.space.whole.axes)].set_axis(campaign.space.own_names, axis=1)
    costs = read_costs(campaign.cost_function, rows, len(rows))
    assert costs is not None
    return costs


def _costs_in_column(campaign: Campaign, rows: pd.DataFrame) -> Floats:
    columns = campaign.sheet.columns
    name = campaign.roles.cost[0]
    if campaign.region is None:
        column = columns.read(name, rows.index.to_numpy())
    else:
        column = Column(rows[name], columns.name_row)
    return checked_costs(column.numbers("drop the row"), column.describe)


def _settings_of(campaign: Campaign, region: Region, states: list[str]) -> pd.DataFrame | None:
    """Return the settings of the region that the rows in some states have."""
    columns = campaign.sheet.columns
    rows = np.concatenate([campaign.sheet.rows[state] for state in states])
    if not len(rows):
        return None
    cells = region.matched(columns.features(list(region.axes), rows, unread=region.axes))
    return region.write(cells[~np.isnan(cells).any(axis=1)])


def _check_enough(campaign: Campaign, pool: CandidatePool, n: int) -> None:
    n_rows = pool.n_orderable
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
    where = "" if pool.may_order is None else " in the context"
    raise ValueError(
        f"n_instances is {n}, but {n_rows} rows of the table are open{where}. {advice}"
    )
