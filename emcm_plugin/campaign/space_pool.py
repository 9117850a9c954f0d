"""A pool that is drawn from a search space, and grows around the rows that look good."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from emcm_plugin._typing import Floats, Mask
from emcm_plugin.space.feasible_region import Region
from emcm_plugin.space.proposals import around, draw, nearest_rows, redrawn
from emcm_plugin.tables.by_row import group_codes
from emcm_plugin.tables.candidate_pool import CandidatePool
from emcm_plugin.tables.pools import MemoryPool
from emcm_plugin.tables.row_keys import RowSet
from emcm_plugin.tables.schema import Schema
from emcm_plugin.tables.stacking import stack_rows

SPREAD_ROWS = 2048  # over the space, and as many again for each refinement
_GROUPS, _MOVED_GROUPS = 24, 8  # values of a group's columns that are tried, at first and later


@dataclass(frozen=True)
class Supply:
    """What can be made, and on what terms.

    Attributes
    ----------
    group, n_groups : list and int
        The columns whose values the rows of a group share, and how many groups a batch may have.
    price : callable or None
        Gives any rows' costs.
    barred : DataFrame or None
        Settings that are never drawn.
    in_context : callable or None
        Marks the rows that lie in the context, to which the region is held.
    elsewhere : Region or None
        The region in every context, if others may be ordered too.
    """

    region: Region
    group: list[Any]
    n_groups: int = 1
    price: Callable[[pd.DataFrame], Floats] | None = None
    barred: pd.DataFrame | None = None
    in_context: Callable[[pd.DataFrame], Mask] | None = None
    elsewhere: Region | None = None


@dataclass(frozen=True, kw_only=True)
class SpacePool(CandidatePool):
    """Some listed rows, and then drawn ones.

    Attributes
    ----------
    like : DataFrame
        Has the columns and dtypes that drawn rows get, as far as their values allow.
    next_index : int
        The index of the next row that is drawn.
    batch_size : int
        The largest batch for which it has been spread.
    """

    supply: Supply
    like: pd.DataFrame
    next_index: int
    rng: np.random.Generator
    batch_size: int = 1
    is_from_space: ClassVar[bool] = True

    def spread(self, batch_size: int) -> "SpacePool":
        """Return the pool with rows all over the space, or in groups that are, for such a batch."""
        region = self.supply.region
        group = self.supply.group
        n_groups = self.supply.n_groups
        parts = [draw(region, max(SPREAD_ROWS, 2 * batch_size), self.rng)]
        if group:
            values = parts[0][group].drop_duplicates()[: max(_GROUPS, 4 * n_groups)]
            each = max(SPREAD_ROWS // len(values), 2 * batch_size // n_groups)
            parts = [draw(region, each, self.rng, held) for held in values.to_dict("records")]
        return replace(self._with_rows(parts), batch_size=batch_size)

    def refined(self, centres: pd.DataFrame) -> "SpacePool":
        """Return the pool with rows around some centres: in their groups, and in a few nearby."""
        region = self.supply.region
        group = self.supply.group
        n_groups = self.supply.n_groups
        parts = [around(region, centres, max(SPREAD_ROWS, self.batch_size), self.rng)]
        if group and len(parts[0]):
            own = nearest_rows(region, centres, self.rng)[group].drop_duplicates()[:n_groups]
            values = pd.concat([own, parts[0][group]]).drop_duplicates()[: len(own) + _MOVED_GROUPS]
            each = max(SPREAD_ROWS // len(values), self.batch_size // n_groups)
            parts = [
                around(region, centres, each, self.rng, held) for held in values.to_dict("records")
            ]
        return self._with_rows(parts)

    def _with_rows(self, parts: list[pd.DataFrame]) -> "SpacePool":
        """Return the pool with those of some rows that are not barred, and every row's terms."""
        supply = self.supply
        rows = pd.concat([part for part in parts if len(part)] or parts)
        if supply.elsewhere is not None and len(rows):
            rows = pd.concat([rows, redrawn(supply.elsewhere, supply.region, rows, self.rng)])
        if supply.barred is not None and len(supply.barred):
            rows = rows[~RowSet(supply.barred, reference=rows).contains(rows)]
        table = self.table
        if len(rows):
            rows = rows.set_axis(self.next_index + np.arange(len(rows)))
            if len(self.like):
                rows = Schema.from_rows(self.like).conform(rows, "the space")
            else:
                rows = rows[list(self.like)]
            table = stack_rows([table, rows]) if len(table) else rows
        elif not len(table):
            return self

        costs = self.costs
        n_priced = 0 if costs is None else len(costs)
        if supply.price and n_priced < len(table):
            costs = np.append([] if costs is None else costs, supply.price(table.iloc[n_priced:]))
        results = self.results
        if results is not None:
            results = np.pad(results, [(0, len(rows)), (0, 0)], constant_values=np.nan)
        return replace(
            self,
            source=MemoryPool(table),
            costs=costs,
            groups=group_codes(table[supply.group]) if supply.group else None,
            in_context=supply.in_context(table) if supply.in_context else None,
            results=results,
            next_index=self.next_index + len(rows),
        )
