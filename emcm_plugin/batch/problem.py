"""All that one batch is chosen from, encoded once, with each row named by its role."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from emcm_plugin.acquisition.base import Population
from emcm_plugin.aliases import Floats, Positions, Table
from emcm_plugin.batch.outliers import Outliers, find_outliers, sentinel_rows, unexpected_sentinels
from emcm_plugin.batch.propensity import Propensity
from emcm_plugin.batch.shortlist import Shortlist
from emcm_plugin.encoding.coordinates import Points
from emcm_plugin.encoding.reader import Reader
from emcm_plugin.encoding.rows import Rows
from emcm_plugin.fitting.structure import Structure
from emcm_plugin.models.model import Model
from emcm_plugin.pool.base import stored_width
from emcm_plugin.query.conditions import Conditions
from emcm_plugin.query.inputs import Query
from emcm_plugin.query.limits import check_size
from emcm_plugin.tables.hashing import Hashes
from emcm_plugin.tables.sentinels import Sentinel
from emcm_plugin.tables.stacking import stack_rows

_LEAST_STAND_INS = 16  # a round number: pool rows that stand in for successes


@dataclass(frozen=True)
class Problem:
    """The labelled, pending, candidate and target rows, in one table.

    Attributes
    ----------
    labelled, pending, candidates, deployment : array of int
        Positions in `rows`. The candidates are the shortlist's rows.
    failed : array
        The keys of the failed rows.
    feasibility, deployment_propensity : Propensity or None
        The chance that a row gives a label, and how much it is like the targets.
    """

    query: Query
    conditions: Conditions
    shortlist: Shortlist
    reader: Reader
    rows: Rows
    labelled: Positions
    pending: Positions
    candidates: Positions
    deployment: Positions
    outliers: Outliers
    sentinels: list[Sentinel]
    failed: Hashes
    feasibility: Propensity | None = None
    deployment_propensity: Propensity | None = None

    @classmethod
    def read(
        cls,
        query: Query,
        conditions: Conditions,
        structure: Structure | None,
        members: Sequence[Model],
    ) -> "Problem":
        """Draw a shortlist, and learn from it how to encode rows."""
        shortlist = Shortlist.draw(query.pool, conditions, query.rng)
        table = _stacked(query, conditions, shortlist)[0]
        check_size(table.shape[0], stored_width(table), "columns")
        sentinels = unexpected_sentinels(table, query.models)
        with query.naming_rows(members):
            reader = Reader.of(
                query, table, structure, members, ~sentinel_rows(sentinels, table), conditions.place
            )
        problem = cls._encoded(query, conditions, shortlist, reader, sentinels)._with_propensities()
        if shortlist.is_whole_pool or len(problem.fresh_keys) >= conditions.n:
            return problem
        limit = conditions.n + len(problem.known_keys)
        return problem.on(shortlist.with_distinct(reader.inputs.experiments, limit))

    def on(self, shortlist: Shortlist, conditions: Conditions | None = None) -> "Problem":
        """Return the problem with other candidates, which are encoded in the same way."""
        problem = self._encoded(self.query, conditions or self.conditions, shortlist, self.reader)
        return replace(
            problem, feasibility=self.feasibility, deployment_propensity=self.deployment_propensity
        )

    @classmethod
    def _encoded(
        cls,
        query: Query,
        conditions: Conditions,
        shortlist: Shortlist,
        reader: Reader,
        sentinels: list[Sentinel] | None = None,
    ) -> "Problem":
        table, roles = _stacked(query, conditions, shortlist)
        sentinels = unexpected_sentinels(table, query.models) if sentinels is None else sentinels
        with query.naming_rows(reader.members):
            inputs = reader.inputs(table)
            points, overshoot = reader.coordinates.with_overshoot(inputs)
            rows = reader(table, (inputs, points), n_labelled=len(roles[0]))
        keys = reader.inputs.experiments.keys
        evidence = np.append(roles[0], roles[3])
        outliers = find_outliers(
            points.smooth, overshoot, sentinel_rows(sentinels, table), evidence
        )
        rows = replace(rows, keys=keys(table))
        failed = rows.keys[:0] if conditions.failed is None else keys(conditions.failed)
        return cls(query, conditions, shortlist, reader, rows, *roles, outliers, sentinels, failed)  # type: ignore[arg-type, call-arg]

    def _with_propensities(self) -> "Problem":
        points, rng, problem = self.rows.points, self.query.rng, self
        if self.conditions.failed is not None:
            failures = self.reader.points(self.conditions.failed)
            # With no successes yet, failures still show where they are commoner than in the pool.
            stand_ins = self.candidates[: max(len(failures), _LEAST_STAND_INS)]
            others = self.labelled if len(self.labelled) > 1 else stand_ins
            problem = replace(problem, feasibility=Propensity(points[others], failures, rng))
        if len(self.deployment):
            ratio = Propensity(points[self.deployment], points[self.candidates], rng)
            problem = replace(problem, deployment_propensity=ratio)
        return problem

    @property
    def known_keys(self) -> Hashes:
        """Those of the labelled, pending and failed rows."""
        return np.append(self.rows.keys[np.append(self.labelled, self.pending)], self.failed)

    @property
    def fresh_keys(self) -> Hashes:
        """Those of the candidates that are new experiments."""
        return np.setdiff1d(self.rows.keys[self.candidates], self.known_keys)

    @cached_property
    def chances(self) -> tuple[Floats, Floats]:
        """For every row, its feasibility and its density ratio."""
        return chances_at(self.rows.points, self.feasibility, self.deployment_propensity)

    @cached_property
    def shares(self) -> Floats:
        """For every row, how much of the error counts there, outliers included."""
        feasibility, ratio = self.chances
        shares = np.zeros(len(self.rows))
        shares[self.candidates] = self.shortlist.weights
        shares *= feasibility * ratio**2
        # A few targets leave gaps, so the rows that are like them get as much weight again.
        shares[self.deployment] = shares.sum() / max(len(self.deployment), 1)
        return shares / shares.sum()

    @cached_property
    def population(self) -> Population:
        """The candidates and targets. Outliers have no mass, unless there is nothing else."""
        at = np.append(self.candidates, self.deployment)
        copies = pd.factorize(self.rows.keys[at])[0]
        firsts = np.unique(copies, return_index=True)[1]
        shares = np.bincount(copies, self.shares[at])
        weights = np.append(self.shortlist.weights, np.ones(len(self.deployment)))
        others = (self.shares[at] * (1 - 1 / weights))[firsts]
        mass = shares * ~self.outliers.is_outlier[at[firsts]]
        mass = mass if mass.any() else shares
        return Population(self.rows[at[firsts]], mass / mass.sum(), shares - others)


def chances_at(
    points: Points, feasibility: Propensity | None, deployment_propensity: Propensity | None
) -> tuple[Floats, Floats]:
    """Return how far each row's label can be counted on to come, and to bear on the targets."""
    ones = np.ones(len(points))
    # Squared, since a failure also wastes the place of another row.
    return (
        feasibility(points) ** 2 if feasibility else ones,
        deployment_propensity(points) if deployment_propensity else ones,
    )


def _stacked(
    query: Query, conditions: Conditions, shortlist: Shortlist
) -> tuple[Table, list[Positions]]:
    parts = [query.X, conditions.pending, shortlist.rows, conditions.deployment]
    ends = np.cumsum([0 if part is None else part.shape[0] for part in parts])
    table = stack_rows([part for part in parts if part is not None])
    return table, np.split(np.arange(ends[-1]), ends[:-1])
