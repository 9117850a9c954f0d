"""A pool with the terms on which its rows may be picked: their costs, groups and context."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from emcm_plugin._typing import Floats, Mask, Positions, Table
from emcm_plugin._validation import check_count
from emcm_plugin.tables.by_row import group_codes, read_by_row
from emcm_plugin.tables.containers import to_floats
from emcm_plugin.tables.pools import MemoryPool, Pool, Scan
from emcm_plugin.tables.ranking import priorities
from emcm_plugin.tables.row_keys import Experiments, Hashes

ANY_NUMBER = sys.maxsize  # of rows, when only a budget limits a batch
_FREE = 1e-6  # a free row's price, as a share of the cheapest other's, so that gain still ranks it
SHORTLIST_ROWS = 4096  # a query on this many takes about a third of a second


@dataclass(frozen=True)
class CandidatePool:
    """The rows of a `source`, and what is known of each. An array is None if nothing is.

    Attributes
    ----------
    costs, groups, in_context : array of shape (n_rows,)
        Each row's price, a code from 0 for its group, and whether it lies in the context.
    results : array of shape (n_rows, n_targets)
        Those that are known in advance, with NaN for the rest.
    is_from_space : bool
        Whether the rows are drawn from a space, which has more of them.
    """

    source: Pool
    costs: Floats | None = None
    groups: Positions | None = None
    in_context: Mask | None = None
    results: Floats | None = None
    is_from_space: ClassVar[bool] = False

    @property
    def n_rows(self) -> int:
        """How many rows it has."""
        return self.source.n_rows

    @property
    def table(self) -> Table:
        """All the rows of a pool in memory."""
        assert isinstance(self.source, MemoryPool)
        return self.source.take(slice(None))

    @cached_property
    def may_order(self) -> Mask | None:
        """With a context, a mask of the rows in it, and of others that cost less than most."""
        if self.in_context is None or self.costs is None or not self.in_context.any():
            return self.in_context
        return np.asarray(self.in_context | (self.costs < np.median(self.costs[self.in_context])))

    @property
    def n_orderable(self) -> int:
        """How many rows may be ordered."""
        return self.n_rows if self.may_order is None else int(self.may_order.sum())

    def take(self, positions: Positions) -> Table:
        """Return the rows at `positions`, in that order."""
        return self.source.take(positions)

    def refined(self, centres: Table) -> "CandidatePool":
        """Return the pool with further rows near some that look good. A list has no more."""
        return self

    def most_affordable(self, budget: float | None, n: int) -> int:
        """Return a bound on how many rows the budget can buy, up to `n`."""
        n = min(n, self.n_rows)
        if budget is None:
            return n
        cheapest = np.ones(n) if self.costs is None else np.partition(self.costs, n - 1)[:n]
        return int(fits(np.cumsum(np.sort(cheapest)), budget).sum())

    def sample_size(self, n: int) -> int:
        """Return how many rows are drawn uniformly for a batch of `n`."""
        if self.n_orderable <= max(SHORTLIST_ROWS, 2 * n):
            return self.n_orderable
        return max(SHORTLIST_ROWS // 2, 2 * n)  # a scan finds the other half

    def sample(
        self, n: int, budget: float | None, rng: np.random.Generator
    ) -> tuple[Positions, Floats]:
        """Return all the rows in random order or, of a large pool, a sample that stands for them.

        A uniform sample may hold no affordable row, so some are added.

        Returns
        -------
        positions, weights : array
            The rows, and how many of the pool's each stands for.
        """
        size = self.sample_size(n)
        positions = rng.choice(self.n_orderable, size, replace=False)
        if self.may_order is not None:
            positions = np.flatnonzero(self.may_order)[positions]
        sample: tuple[Positions, Floats] = positions, np.full(size, self.n_orderable / size)
        if size == self.n_orderable or self.costs is None:
            return sample
        if self.in_context is not None:
            inside = np.flatnonzero(self.in_context)  # cheaper rows may crowd these out
            sample = with_rows(
                *sample, rng.choice(inside, min(len(inside), size // 4), replace=False)
            )
        if not np.ptp(self.costs):
            return sample
        is_cheap = fits(self.costs, budget)
        if self.may_order is not None:
            is_cheap &= self.may_order
        cheap = np.flatnonzero(is_cheap)
        if len(cheap) > size // 2:
            keys = priorities(1 / relative_prices(self.costs[cheap]), cheap, int(positions[0]))
            cheap = np.sort(cheap[np.argpartition(-keys, size // 2)[: size // 2]])
        return with_rows(*sample, cheap)

    def first_distinct(self, experiments: Experiments, limit: int) -> Positions:
        """Return the positions of the first rows that are different experiments."""
        search = _FindDistinct(experiments, limit)
        return self.source.scan(Scan(search.visit, search.merge))[0]


_Distinct = tuple[Positions, Hashes]


@dataclass
class _FindDistinct:
    experiments: Experiments
    limit: int

    def visit(self, block: Table, offset: int) -> _Distinct:
        return self.merge([(offset + np.arange(block.shape[0]), self.experiments.keys(block))])

    def merge(self, parts: list[_Distinct]) -> _Distinct:
        positions, keys = map(np.concatenate, zip(*parts, strict=True))
        firsts = np.sort(np.unique(keys, return_index=True)[1])[: self.limit]
        return positions[firsts], keys[firsts]


def with_rows(positions: Positions, weights: Floats, more: Positions) -> tuple[Positions, Floats]:
    """Add to a sample rows that stand only for themselves, as do any of them that it had."""
    new = more[~np.isin(more, positions)]
    weights = np.where(np.isin(positions, more), 1, weights)
    return np.append(positions, new), np.append(weights, np.ones(len(new)))


def fits(totals: Any, budget: float | None) -> Any:
    """Tell whether totals are within a budget, as they would be in decimals: 3 x 0.1 is 0.3."""
    return totals <= (np.inf if budget is None else budget * (1 + 1e-12))


def relative_prices(costs: Floats) -> Floats:
    """Return positive prices that do not depend on the currency, and are 1 if all are equal."""
    if not costs.any():
        return np.ones(len(costs))
    return np.maximum(costs / costs[costs > 0].min(), _FREE)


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


def read_groups(groups: Any, X_pool: Any, n_rows: int) -> Positions | None:
    """Return a code for each pool row's group, if there are groups."""
    return None if groups is None else group_codes(read_by_row(groups, "groups", X_pool, n_rows))


def read_n_groups(n_groups: Any, has_groups: bool, argument: str) -> int:
    """Return how many groups a batch may come from. `argument` is the one that gives them."""
    if n_groups is not None and not has_groups:
        raise ValueError(f"n_groups was given without {argument}. Say which group each row is in.")
    return 1 if n_groups is None else check_count(n_groups, "n_groups")
