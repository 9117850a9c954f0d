"""A pool that is drawn from a search space, and grows around the rows that look good."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from emcm_plugin._typing import Floats, Mask, Positions
from emcm_plugin.batch.candidates import Candidates
from emcm_plugin.space.feasible_region import Region
from emcm_plugin.space.proposals import around, draw, nearest_rows, redrawn
from emcm_plugin.tables.by_row import group_codes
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


class SpacePool(Candidates):
    """Some listed rows, and then drawn ones, whose index counts on from `start`.

    `like` has the columns and dtypes that drawn rows get, as far as their values allow.
    """

    is_described = True

    def __init__(
        self,
        supply: Supply,
        listed: pd.DataFrame,
        like: pd.DataFrame,
        start: int,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(MemoryPool(listed))
        self.supply = supply
        self.start = start
        self.rng = rng
        self.n_listed = len(listed)
        self.names = list(like)
        self.form = Schema.from_rows(like) if len(like) else None
        self.batch_size = 1
        self.costs = None if supply.price is None else np.empty(0)

    def spread(self, batch_size: int) -> None:
        """Add rows all over the space, or in groups that are, enough for a batch of this size."""
        region = self.supply.region
        group = self.supply.group
        n_groups = self.supply.n_groups
        self.batch_size = batch_size
        rows = draw(region, max(SPREAD_ROWS, 2 * batch_size), self.rng)
        if not group:
            self._add([rows])
            return
        values = rows[group].drop_duplicates()[: max(_GROUPS, 4 * n_groups)]
        each = max(SPREAD_ROWS // len(values), 2 * batch_size // n_groups)
        self._add([draw(region, each, self.rng, held) for held in values.to_dict("records")])

    def refine(self, centres: pd.DataFrame) -> Positions:
        """Add rows around some centres: in their groups, and in a few groups nearby."""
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
        return self._add(parts)

    def _add(self, parts: list[pd.DataFrame]) -> Positions:
        rows = pd.concat([part for part in parts if len(part)] or parts)
        barred = self.supply.barred
        if self.supply.elsewhere is not None and len(rows):
            rows = pd.concat(
                [rows, redrawn(self.supply.elsewhere, self.supply.region, rows, self.rng)]
            )
        if barred is not None and len(barred):
            rows = rows[~RowSet(barred, reference=rows).contains(rows)]
        if len(rows):
            rows = rows.set_axis(self.start + self.n_rows - self.n_listed + np.arange(len(rows)))
            own = rows[self.names] if self.form is None else self.form.conform(rows, "the space")
            self.source = MemoryPool(stack_rows([self.table, own]) if self.n_rows else own)
        elif not self.n_rows:
            return np.arange(0)
        if self.supply.price and self.costs is not None and len(self.costs) < len(self.table):
            unpriced = self.table.iloc[len(self.costs) :]
            self.costs = np.append(self.costs, self.supply.price(unpriced))
        if self.supply.in_context:
            self.in_context = self.supply.in_context(self.table)
        if self.supply.group:
            self.groups = group_codes(self.table[self.supply.group])
        if self.results is not None:
            self.results = np.pad(self.results, [(0, len(rows)), (0, 0)], constant_values=np.nan)
        self.n_rows = len(self.table)
        return np.arange(self.n_rows - len(rows), self.n_rows)
