"""Scan a large pool for the rows that a uniform sample would miss."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.extmath import row_norms

from emcm_plugin._typing import Floats, Mask, Positions, Table
from emcm_plugin.batch.acquisition.base import Screen
from emcm_plugin.batch.costs import fits, relative_prices
from emcm_plugin.batch.groups import log_totals
from emcm_plugin.batch.hot_spot import HotSpot
from emcm_plugin.batch.problem import Problem, chances_at
from emcm_plugin.batch.shortlist import Shortlist, priorities
from emcm_plugin.surrogate.points import Rows
from emcm_plugin.tables.containers import stored_width
from emcm_plugin.tables.pools import Scan, limit_library_threads
from emcm_plugin.tables.ranking import top_indices
from emcm_plugin.tables.row_keys import Hashes, are_among

KEPT, _KEPT_APART = 2048, 256  # half the uniform sample, and a batch's worth
_GROUPS_KEPT = 32  # for a batch from one group


class _Finds(NamedTuple):
    positions: Positions
    ranks: Floats
    logs: Floats
    keys: Hashes
    is_apart: Mask  # under a quota, so neither crowding the others out nor crowded out

    def take(self, rows: Positions | Mask) -> "_Finds":
        parts: list[Any] = [np.asarray(part)[rows] for part in self]
        return _Finds(*parts)


def prescreen(problem: Problem, screen: Screen | None, hot_spot: HotSpot | None) -> Problem:
    """Add the pool's most promising rows, weighted so that the shortlist still represents it."""
    shortlist = problem.shortlist
    scanner = _Scanner(problem, screen, hot_spot)
    logs = scanner.logs(problem.rows[problem.candidates])
    if screen or problem.deployment_propensity:
        shortlist, logs = _scanned(problem, scanner, logs)
    if problem.query.pool.groups is not None:
        shortlist = _with_whole_groups(problem, shortlist, logs)
    return problem if shortlist is problem.shortlist else problem.on(shortlist)


def _scanned(problem: Problem, scanner: "_Scanner", logs: Floats) -> tuple[Shortlist, Floats]:
    """Return the extended shortlist, and its rows' quick estimates."""
    reader = scanner.reader
    shortlist = problem.shortlist
    models = [*reader.models, *reader.members]
    threaded = not (models or reader.inputs.featurisers or problem.query.knowledge.describers)
    width = max(2 * stored_width(problem.rows.points.joined), scanner.width)
    width = max(width, problem.query.feature_width) if models else width
    with limit_library_threads(threaded):
        found = problem.query.scan(Scan(scanner.visit, scanner.merge, width, threaded), models)
    extended = shortlist
    drawn = np.flatnonzero(~found.is_apart)
    if scanner.is_sampled and len(drawn):
        # The first row left out sets the threshold.
        threshold = found.ranks[drawn[-1]]
        drawn = drawn[:-1]
        chances = (np.exp(np.minimum(part - threshold, 0)) for part in (found.logs[drawn], logs))
        extended = shortlist.merged(found.positions[drawn], *chances)
    extended = extended.extended(found.positions)
    by_position = dict(zip(shortlist.positions, logs, strict=True))
    by_position |= zip(found.positions, found.logs, strict=True)
    return extended, np.array([by_position[position] for position in extended.positions])


def _with_whole_groups(problem: Problem, shortlist: Shortlist, logs: Floats) -> Shortlist:
    """Add the other rows of the groups that look best, which a sample holds only a part of."""
    conditions = problem.conditions
    pool = problem.query.pool
    rng = problem.query.rng
    groups = pool.groups
    size = -(-problem.n // conditions.n_groups)
    assert groups is not None
    # A row that was not seen counts as a typical one, so that large groups are preferred.
    unseen = np.minimum(np.bincount(groups), size)
    seen = np.unique(groups[shortlist.positions])
    padding = np.repeat(seen, unseen[seen])
    typical = np.full(len(padding), np.median(logs[: shortlist.n_uniform]))
    totals = log_totals(
        np.append(logs, typical), np.append(groups[shortlist.positions], padding), size
    )
    best = totals.nlargest(max(_GROUPS_KEPT, 2 * conditions.n_groups)).index
    rows = rng.permutation(np.flatnonzero(np.isin(groups, best)))
    each = max(2 * size, KEPT // len(best))
    return shortlist.extended(np.concatenate([rows[groups[rows] == at][:each] for at in best]))


class _Scanner:
    """The two halves of a scan. It can be sent to a worker."""

    def __init__(self, problem: Problem, screen: Screen | None, hot_spot: HotSpot | None) -> None:
        conditions = problem.conditions
        needs = screen.needs if screen else frozenset[str]()
        pool = problem.query.pool
        self.screen = screen
        self.hot_spot = hot_spot
        self.seed = problem.query.tie_seed
        self.is_sampled = screen is None or screen.is_sampled
        self.width = screen.width if screen else 1
        self.propensities = problem.feasibility, problem.deployment_propensity
        self.reader = problem.reader.only(
            needs if self.is_sampled else needs | {"keys", "overshoot"}
        )
        self.results = pool.results
        self.may_order = pool.may_order
        self.n_kept = KEPT + 1 if self.is_sampled else max(KEPT, 2 * problem.n)
        self.known = problem.known_keys
        self.groups = None
        self.log_prices = None
        if not self.is_sampled:
            self.groups = pool.groups
        if not self.is_sampled and (costs := pool.costs) is not None:
            prices = np.log(relative_prices(costs))
            self.log_prices = np.where(fits(costs, conditions.budget), prices, np.inf)

    def logs(self, rows: Rows) -> Floats:
        feasibility, propensity = chances_at(rows.points, *self.propensities)
        logs = np.log(feasibility * propensity**2)
        # Rounded, since BLAS lets the last bits depend on a row's place in its block.
        return np.round(logs + self.screen.logs(rows) if self.screen else logs, 7)

    def visit(self, block: Table, offset: int) -> _Finds:
        rows = self.reader(block)
        positions = offset + np.arange(block.shape[0])
        if self.results is not None:
            rows = replace(rows, results=self.results[positions])
        logs = self.logs(rows)
        keys = rows.keys
        if self.may_order is not None:
            logs[~self.may_order[positions]] = -np.inf
        if self.is_sampled:
            is_hot = self.hot_spot.holds(rows.points.smooth) if self.hot_spot else positions < 0
            ranks = logs + np.log(priorities(np.ones(len(logs)), positions, self.seed))
            finds = _Finds(positions, ranks, logs, positions.astype(np.uint64), is_hot)
            return self.merge([finds if self.may_order is None else finds.take(ranks > -np.inf)])
        ranks = logs if self.log_prices is None else logs - self.log_prices[positions]
        is_new = ~are_among(keys, self.known) & (ranks > -np.inf)
        keys = keys if self.groups is None else keys + self.groups[positions].astype(np.uint64)
        finds = _Finds(positions, ranks, logs, keys, row_norms(rows.overshoot) > 0)
        return self.merge([finds.take(is_new)])

    def merge(self, parts: list[_Finds]) -> _Finds:
        finds = _Finds(*map(np.concatenate, zip(*parts, strict=True)))
        kept = [
            self._best(finds, np.flatnonzero(finds.is_apart == is_apart), limit)
            for is_apart, limit in ((False, self.n_kept), (True, _KEPT_APART))
        ]
        return finds.take(np.concatenate(kept))

    def _best(self, finds: _Finds, among: Positions, limit: int) -> Positions:
        """Return the best distinct experiments, best first."""
        for n in (limit, len(among)):  # all are sorted only if there are copies among the best
            best = among[top_indices(finds.ranks[among], finds.positions[among], n, self.seed)]
            firsts = np.sort(np.unique(finds.keys[best], return_index=True)[1])
            if len(firsts) == len(best):
                break
        return best[firsts[:limit]]
