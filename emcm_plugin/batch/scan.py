"""Scan a large pool once, for the rows with the best first gain, which a sample would miss."""

import math
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from emcm_plugin._threads import one_thread
from emcm_plugin._typing import Floats, Mask, Positions, Table
from emcm_plugin.batch.acquisition.base import Acquisition
from emcm_plugin.batch.costs import fits, relative_prices
from emcm_plugin.batch.groups import log_totals
from emcm_plugin.batch.problem import Problem, chances_at
from emcm_plugin.batch.shortlist import Shortlist
from emcm_plugin.surrogate.rows import Rows
from emcm_plugin.tables.containers import stored_width
from emcm_plugin.tables.pools import Scan
from emcm_plugin.tables.ranking import priorities, top_indices
from emcm_plugin.tables.row_keys import Hashes, are_among

KEPT = 2048  # as many as the uniform sample has
_KEPT_APART = 256  # a batch's worth
_GROUPS_KEPT = 32  # for a batch from one group


class _Finds(NamedTuple):
    """Some rows of the pool.

    Attributes
    ----------
    logs, ranks : array
        The logs of their rough gains, and of those for the money.
    is_apart : array of bool
        Far rows and a hot spot's are ranked apart, so they neither crowd out nor are crowded out.
    """

    positions: Positions
    logs: Floats
    ranks: Floats
    keys: Hashes
    is_apart: Mask

    def take(self, rows: Positions | Mask) -> "_Finds":
        parts: list[Any] = [np.asarray(part)[rows] for part in self]
        return _Finds(*parts)


def with_best_rows(problem: Problem, acquisition: Acquisition) -> Problem:
    """Return the problem with the pool's most promising rows added to its uniform sample."""
    shortlist = problem.shortlist
    scanner = _Scanner(problem, acquisition)
    logs = pd.Series(scanner.logs(problem.rows[problem.candidates]), shortlist.positions)
    if acquisition.width or problem.deployment_propensity:
        finds = _scan(problem, scanner)
        shortlist = shortlist.extended(finds.positions)
        logs = logs.combine_first(pd.Series(finds.logs, finds.positions))
    if problem.query.pool.groups is not None:
        shortlist = _with_whole_groups(problem, shortlist, logs[shortlist.positions].to_numpy())
    return problem if shortlist is problem.shortlist else problem.on(shortlist)


def _scan(problem: Problem, scanner: "_Scanner") -> _Finds:
    query = problem.query
    reader = scanner.reader
    models = [*reader.models, *reader.members]
    # The user's own code may not be safe to run in threads.
    threaded = not (models or reader.encoder.featurisers or query.describers)
    width = max(2 * stored_width(problem.rows.coordinates), scanner.width)
    if models:
        width = max(width, query.feature_width)
    with one_thread() if threaded else nullcontext():
        return query.scan(Scan(scanner.visit, scanner.merge, width, threaded), models)


def _with_whole_groups(problem: Problem, shortlist: Shortlist, logs: Floats) -> Shortlist:
    """Add the other rows of the groups that look best, which a sample holds only a part of."""
    groups = problem.query.pool.groups
    assert groups is not None
    n_groups = problem.conditions.n_groups
    size = math.ceil(problem.n / n_groups)
    # A row that was not seen counts as a typical one, so that large groups are preferred.
    seen = np.unique(groups[shortlist.positions])
    padding = np.repeat(seen, np.minimum(np.bincount(groups), size)[seen])
    typical = np.full(len(padding), np.median(logs[: shortlist.n_uniform]))
    totals = log_totals(
        np.append(logs, typical), np.append(groups[shortlist.positions], padding), size
    )
    best = totals.nlargest(max(_GROUPS_KEPT, 2 * n_groups)).index
    rows = problem.query.rng.permutation(np.flatnonzero(np.isin(groups, best)))
    each = max(2 * size, KEPT // len(best))
    return shortlist.extended(np.concatenate([rows[groups[rows] == one][:each] for one in best]))


class _Scanner:
    """The two halves of a scan. It can be sent to a worker."""

    def __init__(self, problem: Problem, acquisition: Acquisition) -> None:
        pool = problem.query.pool
        self.acquisition = acquisition
        self.width = acquisition.width
        self.reader = problem.reader.only(acquisition.needs)
        self.propensities = problem.feasibility, problem.deployment_propensity
        self.hot_spot = problem.hot_spot
        self.seed = problem.query.tie_seed
        self.n_kept = max(KEPT, 2 * problem.n)
        self.known_keys = problem.known_keys
        self.results = pool.results
        self.may_order = pool.may_order
        self.groups = pool.groups
        self.log_prices = None
        if pool.costs is not None:
            is_affordable = fits(pool.costs, problem.conditions.budget)
            self.log_prices = np.where(is_affordable, np.log(relative_prices(pool.costs)), np.inf)

    def logs(self, rows: Rows) -> Floats:
        """Return the log of each row's rough gain."""
        feasibility, propensity = chances_at(rows, *self.propensities)
        logs = np.log(feasibility * propensity**2)
        logs = logs + self.acquisition.rough_gains(rows)
        # Rounded, since BLAS lets the last bits depend on a row's place in its block.
        return np.round(logs, 7)

    def visit(self, block: Table, offset: int) -> _Finds:
        """Return the best rows of one block."""
        rows = self.reader(block)
        positions = offset + np.arange(len(rows))
        if self.results is not None:
            rows = replace(rows, results=self.results[positions])
        logs = self.logs(rows)
        ranks = logs if self.log_prices is None else logs - self.log_prices[positions]
        if self.acquisition.is_sampled:
            ranks = ranks + np.log(priorities(np.ones(len(rows)), positions, self.seed))
        keys = self.reader.encoder.keys(block)
        is_wanted = ~are_among(keys, self.known_keys) & (ranks > -np.inf)
        if self.may_order is not None:
            is_wanted &= self.may_order[positions]
        if self.groups is not None:  # one experiment in two groups is two candidates
            keys = keys + self.groups[positions].astype(np.uint64)
        is_apart = rows.overshoot.getnnz(axis=1) > 0
        if self.hot_spot is not None:
            is_apart |= self.hot_spot.holds(rows.smooth)
        finds = _Finds(positions, logs, ranks, keys, is_apart)
        return self.merge([finds.take(is_wanted)])

    def merge(self, parts: list[_Finds]) -> _Finds:
        """Return the best rows of several blocks."""
        finds = _Finds(*map(np.concatenate, zip(*parts, strict=True)))
        usual = self._best(finds, np.flatnonzero(~finds.is_apart), self.n_kept)
        apart = self._best(finds, np.flatnonzero(finds.is_apart), _KEPT_APART)
        return finds.take(np.append(usual, apart))

    def _best(self, finds: _Finds, among: Positions, limit: int) -> Positions:
        """Return the best distinct experiments, best first."""
        for n in (limit, len(among)):  # all are sorted only if there are copies among the best
            best = among[top_indices(finds.ranks[among], finds.positions[among], n, self.seed)]
            firsts = np.sort(np.unique(finds.keys[best], return_index=True)[1])
            if len(firsts) == len(best):
                break
        return best[firsts[:limit]]
