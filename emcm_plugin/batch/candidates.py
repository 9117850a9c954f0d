"""Find the rows that a batch is chosen from, where the problem's sample would miss the best."""

import math
from contextlib import nullcontext
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from emcm_plugin._threads import one_thread
from emcm_plugin._typing import Floats, Mask, Positions, Table
from emcm_plugin.batch.acquisition.base import Acquisition
from emcm_plugin.batch.problem import Candidates, Problem
from emcm_plugin.batch.select import fill_batch, log_totals
from emcm_plugin.batch.trees import chances_at
from emcm_plugin.surrogate.rows import Rows
from emcm_plugin.tables.candidate_pool import fits, relative_prices
from emcm_plugin.tables.containers import stored_width, take_rows
from emcm_plugin.tables.pools import Scan
from emcm_plugin.tables.ranking import priorities, top_indices
from emcm_plugin.tables.row_keys import Hashes, are_among
from emcm_plugin.tables.stacking import stack_rows

KEPT = 2048  # as many as the uniform sample has
_KEPT_APART = 256  # a batch's worth
_GROUPS_KEPT = 32  # for a batch from one group
_REFINEMENTS = 2  # of a space, each around the best rows so far
_BEST_LABELS = 3


def find_candidates(problem: Problem, acquisition: Acquisition) -> Candidates:
    """Return the problem's sample, with the best rows of a large pool or more of a space."""
    candidates = problem.sample
    if not problem.is_whole_pool:
        candidates = _with_best_of_scan(problem, acquisition, candidates)
    if problem.pool.is_from_space and problem.has_model:  # a first order only has to be spread
        for _ in range(_REFINEMENTS):
            candidates = _refined(problem, acquisition, candidates)
    return candidates


def _with_best_of_scan(
    problem: Problem, acquisition: Acquisition, sample: Candidates
) -> Candidates:
    """Scan the pool once, and add the rows with the best rough gains and the best groups' rows."""
    scanner = _Scanner(problem, acquisition)
    logs = pd.Series(scanner.logs(sample.rows), sample.positions)
    candidates = sample
    if acquisition.width or problem.target_propensity:
        finds = _scan(problem, scanner)
        candidates = problem.extended(sample, finds.positions)
        logs = logs.combine_first(pd.Series(finds.logs, finds.positions))
    groups = problem.pool.groups
    if groups is None:
        return candidates
    more = _rows_of_best_groups(problem, groups, logs[candidates.positions])
    return problem.extended(candidates, more)


def _scan(problem: Problem, scanner: "_Scanner") -> "_Finds":
    models = list(chain(*problem.models_for(scanner.acquisition.needs)))
    # The user's own code may not be safe to run in threads.
    threaded = not (models or problem.encoder.featurisers or problem.describers)
    width = max(2 * stored_width(problem.sample.rows.coordinates), scanner.acquisition.width)
    if models:
        width = max(width, problem.query.feature_width)
    with one_thread() if threaded else nullcontext():
        return problem.query.scan(Scan(scanner.visit, scanner.merge, width, threaded), models)


def _rows_of_best_groups(problem: Problem, groups: Positions, logs: pd.Series) -> Positions:
    """Return more rows of the groups that look best, given some rows' log gains by position."""
    size = math.ceil(problem.batch_size / problem.n_groups)
    of_seen = groups[logs.index]
    # A row that was not seen counts as a typical one, so that large groups are preferred.
    seen = np.unique(of_seen)
    padding = np.repeat(seen, np.minimum(np.bincount(groups), size)[seen])
    typical = np.median(logs.iloc[: problem.pool.sample_size(problem.batch_size)])
    padded = np.append(logs, np.full(len(padding), typical))
    totals = log_totals(padded, np.append(of_seen, padding), size)
    best = totals.nlargest(max(_GROUPS_KEPT, 2 * problem.n_groups)).index
    rows = problem.query.rng.permutation(np.flatnonzero(np.isin(groups, best)))
    each = max(2 * size, KEPT // len(best))
    return np.concatenate([rows[groups[rows] == group][:each] for group in best])


def _refined(problem: Problem, acquisition: Acquisition, candidates: Candidates) -> Candidates:
    """Add rows of the space around a trial batch and the best labelled rows."""
    picks = fill_batch(acquisition, problem, candidates).picks
    centres = take_rows(candidates.table, np.array(picks, dtype=np.intp))
    goal = problem.goal
    if goal is not None and len(goal.objectives):
        best = goal.best(problem.labels, problem.censored, problem.competes)
        centres = stack_rows([centres, take_rows(problem.query.X, best[:_BEST_LABELS])])
    pool = candidates.pool.refined(centres)
    refined = problem.extended(candidates, np.arange(candidates.pool.n_rows, pool.n_rows), pool)
    # The new rows crowd together, so the error still counts where it did.
    return replace(refined, population=candidates.population)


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


class _Scanner:
    """The two halves of a scan. It can be sent to a worker."""

    def __init__(self, problem: Problem, acquisition: Acquisition) -> None:
        pool = problem.pool
        self.acquisition = acquisition
        self.encode = problem.encoding(acquisition.needs | {"keys"})
        self.propensities = problem.feasibility, problem.target_propensity
        self.hot_spot = problem.hot_spot
        self.seed = problem.query.tie_seed
        self.n_kept = max(KEPT, 2 * problem.batch_size)
        self.tried_keys = problem.tried_keys
        self.results = pool.results
        self.may_order = pool.may_order
        self.groups = pool.groups
        self.log_prices = None
        if pool.costs is not None:
            is_affordable = fits(pool.costs, problem.budget)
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
        rows = self.encode(block)
        positions = offset + np.arange(len(rows))
        if self.results is not None:
            rows = replace(rows, results=self.results[positions])
        logs = self.logs(rows)
        ranks = logs if self.log_prices is None else logs - self.log_prices[positions]
        if self.acquisition.is_sampled:
            ranks = ranks + np.log(priorities(np.ones(len(rows)), positions, self.seed))
        keys = rows.keys
        is_wanted = ~are_among(keys, self.tried_keys) & (ranks > -np.inf)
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
