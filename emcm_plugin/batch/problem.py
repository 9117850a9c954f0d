"""All that one batch is chosen from, encoded once, with each row named by its role."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from emcm_plugin._typing import Floats, Mask, Positions, Table
from emcm_plugin.batch.batch_query import BatchQuery
from emcm_plugin.batch.conditions import Conditions
from emcm_plugin.batch.costs import fits, most_affordable
from emcm_plugin.batch.hot_spot import HotSpot, find_hot_spot
from emcm_plugin.batch.propensity import Propensity
from emcm_plugin.batch.reader import Reader, encoder_of
from emcm_plugin.batch.shortlist import Shortlist
from emcm_plugin.batch.structure import Structure
from emcm_plugin.models.model import Model, missing_codes
from emcm_plugin.surrogate.rows import Rows
from emcm_plugin.tables.containers import take_rows
from emcm_plugin.tables.encoder import cells_beyond, column_extremes
from emcm_plugin.tables.row_keys import Hashes
from emcm_plugin.tables.sentinels import Sentinel, find_sentinels, sentinel_rows
from emcm_plugin.tables.stacking import stack_rows

_TARGET_MARGIN = 0.1  # of a column's bulk
_LEAST_STAND_INS = 16  # a round number: pool rows that stand in for successes


@dataclass(frozen=True)
class Problem:
    """The labelled, pending, candidate and deployment rows, in one table.

    Attributes
    ----------
    structure : Structure or None
        What the model says of how it learns, or None while it has nothing to go by.
    table, rows : table and Rows
        Those rows as the model takes them, and encoded.
    labelled, pending, candidates, deployment : array of int
        Positions in both. The candidates are the shortlist's rows.
    failed : array
        The keys of the failed rows.
    hot_spot : HotSpot or None
        A tiny region whose labels are wild, if the aim is an accurate model.
    feasibility, deployment_propensity : Propensity or None
        The chance that a row gives a label, and that it is a deployment row and no candidate.
    """

    query: BatchQuery
    conditions: Conditions
    structure: Structure | None
    shortlist: Shortlist
    reader: Reader
    table: Table
    rows: Rows
    labelled: Positions
    pending: Positions
    candidates: Positions
    deployment: Positions
    sentinels: list[Sentinel]
    failed: Hashes
    feasibility: Propensity | None = None
    deployment_propensity: Propensity | None = None
    hot_spot: HotSpot | None = None

    @classmethod
    def read(
        cls, query: BatchQuery, conditions: Conditions, members: Sequence[Model] = ()
    ) -> "Problem":
        """Draw a shortlist, and learn from it how to encode rows."""
        has_labels = query.y is not None and len(query.y) > 1
        # With a goal, even a model that was fitted elsewhere says where to look.
        is_guide = conditions.goal is not None and query.is_fitted and query.X is None
        structure = Structure.of(query) if members or has_labels or is_guide else None
        pool = query.pool
        budget = conditions.budget
        shortlist = Shortlist.draw(
            pool, most_affordable(pool, budget, conditions.n), budget, query.rng
        )
        parts = [query.X, conditions.pending, pool.take(shortlist.positions), conditions.deployment]
        ends = np.cumsum([0 if part is None else part.shape[0] for part in parts])
        labelled, pending, candidates, deployment = np.split(np.arange(ends[-1]), ends[:-1])
        table = stack_rows([part for part in parts if part is not None])
        with query.naming_rows(members):
            encoder = encoder_of(query, table, conditions.place)
            sentinels = find_sentinels(table, encoder.used, missing_codes(query.models))
            typical = ~sentinel_rows(sentinels, table)
            reader, rows = Reader.fit(query, encoder, table, structure, members, typical)
        if pool.results is not None:
            rows = replace(rows, results=np.full((len(rows), pool.results.shape[1]), np.nan))
            rows.results[candidates] = pool.results[shortlist.positions]
            rows.results[pending] = conditions.pending_results
        roles = labelled, pending, candidates, deployment
        problem = cls(
            query,
            conditions,
            structure,
            shortlist,
            reader,
            table,
            rows,
            *roles,
            sentinels,
            rows.keys[:0],
        )
        problem = problem._with_propensities()
        is_for_whole_pool = not (conditions.goal or len(deployment) or query.context)
        if is_for_whole_pool and query.y is not None and len(labelled) > 1:
            smooth = rows.smooth
            hot_spot = find_hot_spot(smooth[labelled], query.y, smooth[candidates])
            problem = replace(problem, hot_spot=hot_spot)
        if shortlist.is_whole_pool or len(problem.fresh_keys) >= problem.n:
            return problem
        limit = problem.n + len(problem.known_keys)
        return problem.on(shortlist.with_distinct(encoder.experiments, limit))

    def on(self, shortlist: Shortlist) -> "Problem":
        """Return the problem on a longer shortlist. Only the new rows are encoded."""
        query = self.query
        new = shortlist.positions[len(self.candidates) :]
        if not len(new):
            return replace(self, shortlist=shortlist)
        more = query.pool.take(new)
        with query.naming_rows(self.reader.members):
            rows = self.reader(more)
        if query.pool.results is not None:
            rows = replace(rows, results=query.pool.results[new])
        table = stack_rows([self.table, more])
        used = self.reader.encoder.used
        return replace(
            self,
            shortlist=shortlist,
            table=table,
            rows=self.rows.followed_by(rows),
            candidates=np.append(self.candidates, len(self.rows) + np.arange(len(new))),
            sentinels=find_sentinels(table, used, missing_codes(query.models)),
        )

    def refined(self, centres: Positions) -> "Problem":
        """Return the problem with what further rows its pool has near some of its own."""
        new = self.query.pool.refine(take_rows(self.table, centres))
        return self.on(self.shortlist.extended(new))

    def _with_propensities(self) -> "Problem":
        points = self.rows
        rng = self.query.rng
        problem = self
        if self.conditions.failed is not None:
            failures = self.reader.only(frozenset(["keys"]))(self.conditions.failed)
            # With no successes yet, failures still show where they are commoner than in the pool.
            stand_ins = self.candidates[: max(len(failures), _LEAST_STAND_INS)]
            others = self.finished if len(self.finished) > 1 else stand_ins
            feasibility = Propensity(points[others], failures, rng)
            problem = replace(problem, failed=failures.keys, feasibility=feasibility)
        if len(self.deployment):
            found = Propensity(points[self.deployment], points[self.candidates], rng)
            problem = replace(problem, deployment_propensity=found)
        return problem

    @cached_property
    def n(self) -> int:
        """The size of the batch or, with a budget or groups, a bound on it."""
        return most_affordable(self.query.pool, self.conditions.budget, self.conditions.n)

    @cached_property
    def in_context(self) -> Mask:
        """A mask of the candidates that lie in any context."""
        marks = self.query.pool.in_context
        positions = self.shortlist.positions
        return np.ones(len(positions), dtype=bool) if marks is None else marks[positions]

    @property
    def n_in_context(self) -> int:
        """A bound on how many of the batch's rows lie in any context."""
        costs = self.query.pool.costs
        budget = self.conditions.budget
        if self.in_context.all() or costs is None or budget is None:
            return self.n
        cheapest = np.sort(costs[self.shortlist.positions[self.in_context]])[: self.n]
        return max(1, int(fits(np.cumsum(cheapest), budget).sum()))

    @property
    def finished(self) -> Positions:
        """The labelled rows that have nothing left to measure."""
        is_finished = self.conditions.is_finished
        return self.labelled if is_finished is None else self.labelled[is_finished]

    @cached_property
    def is_far(self) -> Mask:
        """A mask of the rows that hold a code, or lie past a fence that no label lies past.

        The encoder has moved such cells in, so a far row's distance is capped already.
        """
        evidence = np.append(self.labelled, self.deployment)
        is_far = sentinel_rows(self.sentinels, self.table)
        for is_past in (self.rows.overshoot < 0, self.rows.overshoot > 0):
            is_unexplored = is_past[evidence].getnnz(axis=0) == 0
            is_far |= is_past @ is_unexplored
        if len(self.deployment):  # those rows say where the model is wanted, so fences close in
            smooth = self.rows.smooth
            low, high = column_extremes(smooth[evidence], 0)
            is_past = cells_beyond(smooth, low - _TARGET_MARGIN, high + _TARGET_MARGIN)
            is_far |= np.asarray(is_past.sum(axis=1)).ravel() > 0
        return is_far

    @property
    def known_keys(self) -> Hashes:
        """Hashes of the rows already tried."""
        return np.append(self.rows.keys[np.append(self.finished, self.pending)], self.failed)

    @property
    def fresh_keys(self) -> Hashes:
        """Hashes of the candidates that are new experiments."""
        return np.setdiff1d(self.rows.keys[self.candidates], self.known_keys)

    @cached_property
    def chances(self) -> tuple[Floats, Floats]:
        """For every row, its feasibility and its propensity to be a deployment row."""
        return chances_at(self.rows, self.feasibility, self.deployment_propensity)

    @cached_property
    def shares(self) -> Floats:
        """For every row, how much of the error counts there."""
        feasibility, propensity = self.chances
        shares = np.zeros(len(self.rows))
        shares[self.candidates] = self.shortlist.weights * self.in_context
        shares *= feasibility * propensity**2
        # A few deployment rows leave gaps, so the rows that are like them get as much weight again.
        shares[self.deployment] = shares.sum() / max(len(self.deployment), 1)
        return shares / shares.sum()

    @cached_property
    def population(self) -> Rows:
        """The distinct rows among the context's candidates and the deployment rows."""
        rows = np.append(self.candidates[self.in_context], self.deployment)
        copies = pd.factorize(self.rows.keys[rows])[0]
        firsts = np.unique(copies, return_index=True)[1]
        mass = np.bincount(copies, self.shares[rows]).astype(float)
        # A row of a sample stands for others too.
        counts = np.append(self.shortlist.weights[self.in_context], np.ones(len(self.deployment)))
        others_mass = (self.shares[rows] * (1 - 1 / counts))[firsts]
        is_far = self.is_far[rows[firsts]]
        is_far &= not is_far.all()
        own_mass = (mass - others_mass) * ~is_far
        return replace(self.rows[rows[firsts]], mass=mass, own_mass=own_mass, is_far=is_far)


def chances_at(
    points: Rows, feasibility: Propensity | None, deployment_propensity: Propensity | None
) -> tuple[Floats, Floats]:
    """Return how far each row's label can be counted on to come, and to bear on deployment."""
    ones = np.ones(len(points))
    # Squared, since a failure also wastes the place of another row.
    return (
        feasibility(points) ** 2 if feasibility else ones,
        deployment_propensity(points) if deployment_propensity else ones,
    )
