"""Score a stream's rows with one committee, for as long as the labelled rows stay the same."""

import copy
import inspect
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from modAL.models.base import BaseCommittee, BaseLearner

from emcm_plugin._typing import Estimator, FitParams, Floats, Table
from emcm_plugin.models.learners import check_rows_are_stored
from emcm_plugin.strategies.committee import Committee, bootstrap_committee, build_committee
from emcm_plugin.strategies.emcm import expected_model_change, model_change
from emcm_plugin.strategies.qbc import committee_variance, variance
from emcm_plugin.strategies.query import Query
from emcm_plugin.strategies.selection import Formula, evaluate_pool
from emcm_plugin.tables.containers import as_table, is_numeric
from emcm_plugin.tables.pools import MemoryPool
from emcm_plugin.tables.row_keys import row_hashes

Scorer = Callable[[Table], Floats]

_LEARNERS = (BaseLearner, BaseCommittee)


def build_scorer(
    regressor: Estimator,
    first_rows: Table,
    X_training: Table | None,
    y_training: Any,
    measure: Callable[..., Floats],
    n_members: int,
    fit_params: FitParams,
    seed: int,
) -> Scorer | None:
    """Fit the members, and return what scores any rows. With under two labels, return None."""
    is_ours = measure in (expected_model_change, committee_variance)
    if is_ours:
        with suppress(TypeError, copy.Error):  # or the next fit would change it under its extractor
            regressor = copy.deepcopy(regressor)
    query = Query.read(regressor, first_rows, 1, X_training, y_training, seed, pool_name="X")
    if query.is_fitted and X_training is None and not isinstance(regressor, _LEARNERS):
        query.require_labels()
    if query.X is None or len(query.require_labels()[1]) < 2:
        return None

    if is_ours:
        with_phi = measure is expected_model_change
        committee = build_committee(query, n_members, None, fit_params, None, with_phi=with_phi)
        return partial(_by_formula, query, committee, model_change if with_phi else variance)
    query.require_fitted()
    if _takes_committee(measure) and len(query.models) == 1:
        members = bootstrap_committee(
            regressor,
            query.X,
            query.y,
            n_members=n_members,
            random_state=seed,
            fit_params=fit_params,
        )
        measure = partial(measure, committee=members)
    return partial(_by_measure, query, partial(measure, regressor))


def _by_formula(query: Query, committee: Committee, formula: Formula, rows: Table) -> Floats:
    """Return one of our measures, without checking the model or finding its extractor again."""
    query = replace(query, pool=MemoryPool(query.schema.conform(rows, "X")))
    return evaluate_pool(query, committee, formula)[0]


def _by_measure(query: Query, measure: Scorer, rows: Table) -> Floats:
    scores = np.ravel(measure(query.schema.conform(rows, "X"))).astype(float)
    if len(scores) != rows.shape[0] or not (np.isfinite(scores) & (scores >= 0)).all():
        raise ValueError(
            f"measure must return one finite score of 0 or more for each of the {rows.shape[0]} "
            f"rows, got {scores}. Mend the measure, or drop the rows that it cannot score."
        )
    return scores


def _takes_committee(measure: Callable[..., Floats]) -> bool:
    try:
        inspect.signature(measure).bind(None, None, committee=None)
    except TypeError:
        return False
    return True


class LabelledRows:
    """A record of a query's labelled rows, by which to tell that a later query has the same."""

    def __init__(self, regressor: Estimator, X_training: Table | None, y_training: Any) -> None:
        self.regressor = regressor
        self.records = [
            (X, _contents(X), _contents(y)) for X, y in self._sets(X_training, y_training)
        ]

    def are_same(self, X_training: Table | None, y_training: Any) -> bool:
        """Tell whether a query has these rows and labels."""
        sets = self._sets(X_training, y_training)
        if len(sets) != len(self.records):
            return False
        for (X, y), (table, rows, labels) in zip(sets, self.records, strict=True):
            # Reading a large table takes longer than scoring a row, so the very same is not read.
            if _contents(y) != labels or (X is not table and _contents(X) != rows):
                return False
        return True

    def _sets(self, X_training: Table | None, y_training: Any) -> list[tuple[Any, Any]]:
        """Return the rows and labels that were passed, or else those of each learner."""
        regressor = self.regressor
        if X_training is not None or not isinstance(regressor, _LEARNERS):
            return [(X_training, y_training)]
        check_rows_are_stored(regressor)
        learners = regressor if isinstance(regressor, BaseCommittee) else [regressor]
        return [(learner.X_training, learner.y_training) for learner in learners]


def _contents(table: Any) -> bytes:
    """Return bytes that differ if any cell does."""
    if table is None:
        return b""
    table = as_table(table, "The labelled rows")
    if isinstance(table, np.ndarray | pd.Series) and is_numeric(table):
        return np.asarray(table).tobytes()
    return row_hashes(table).tobytes()
