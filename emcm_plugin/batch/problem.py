"""All that one batch is chosen from, encoded once. A learner and a sheet each build one."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from emcm_plugin._typing import FitParams, Floats, Mask, Placing, Positions, Sides, Table
from emcm_plugin._validation import SEED_LIMIT, check_size
from emcm_plugin.batch.goal import Goal
from emcm_plugin.batch.model_kernel import Structure, find_structure
from emcm_plugin.batch.outliers import HotSpot, find_hot_spot, is_past_fences
from emcm_plugin.batch.trees import Propensity, chances_at
from emcm_plugin.models.adapting import Adapter
from emcm_plugin.models.cross_fitting import CrossFits, deal_folds
from emcm_plugin.models.fit_params import member_fit_params, sample_weights
from emcm_plugin.models.label_leaks import searching_again
from emcm_plugin.models.model import Model, missing_codes
from emcm_plugin.models.used_columns import input_columns
from emcm_plugin.strategies.query import Query
from emcm_plugin.surrogate.descriptors import Describer
from emcm_plugin.surrogate.encoder import Encoder
from emcm_plugin.surrogate.observations import check_label_size
from emcm_plugin.surrogate.rows import Rows, with_answers
from emcm_plugin.tables.candidate_pool import CandidatePool, with_rows
from emcm_plugin.tables.containers import labels_like, stored_width, take_rows
from emcm_plugin.tables.pools import BLOCK_CELLS
from emcm_plugin.tables.row_keys import Hashes, are_taught_again
from emcm_plugin.tables.sentinels import Sentinel, find_sentinels, sentinel_rows
from emcm_plugin.tables.stacking import stack_rows

TARGET_ROWS = 2048  # of X_target; the integration points are drawn from these
LARGE_BATCH = 128
_ESTIMATE_FOLDS = 10
_STACKING_FOLDS = 5  # enough to weigh the model against the process
_LEAST_STAND_INS = 16  # a round number: pool rows that stand in for successes

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Candidates:
    """The rows of a pool that a batch is chosen from.

    Attributes
    ----------
    positions, weights : array of shape (n_candidates,)
        Their places in the pool, and how many of its rows each stands for.
    table, rows : table and Rows
        As the model takes them, and encoded.
    log_chances, shares : array of shape (n_candidates,)
        How far a label can be counted on to come and to bear on `X_target`, and how much of the
        error counts at the row.
    far_share : float
        How much of the error counts at far rows.
    population : Rows
        The distinct rows on which the error counts, with their `mass`. Never all are far.
    sentinels : list of Sentinel
        Likely codes for a blank, in these rows or the problem's others.
    """

    pool: CandidatePool
    positions: Positions
    weights: Floats
    table: Table
    rows: Rows
    log_chances: Floats
    shares: Floats
    far_share: float
    population: Rows
    sentinels: list[Sentinel]


class _Reference(NamedTuple):
    """The rows that the encoder is fitted to, and their slices by role."""

    table: Table
    labelled: slice
    pending: slice
    sample: slice
    target: slice


@dataclass(frozen=True, eq=False)
class Problem:
    """The checked arguments of one batch, and all that follows from them before any fit.

    Tables are in the form of the labelled rows, or None for no rows. The arguments that
    `emcm_batch_sampling` has too mean the same here.

    Attributes
    ----------
    n_instances : int
        The size of the batch or, with a budget or groups, a bound on it.
    context, describers : mapping
        By column position.
    members : sequence of Model
        A committee that the user gave.
    is_for_estimate : bool
        Whether the model's error is wanted. It then gets more folds, and each repeats any search.
    used_columns, place : array of int and callable, or None
        The columns that the model reads if that is known, and a space's scales for them.
    censored : array like the labels, or None
        -1 where the truth is below the label, +1 where it is above, or else 0.
    ranges, scatter : list of (low, high) and array of shape (n_targets,), or None
        What each target can be, and the variance of a single measurement beyond a label's.
    pending_results : array or None
        What is known in advance of the pending rows, as in `CandidatePool.results`.
    competes, is_finished : array of bool, or None for all
        The labelled rows that may count as best, and those that have nothing left to measure.
    sampling_rng : Generator or None
        For the draws that build the problem, if they are to leave the query's own alone.
    positions : array of int or None
        The pool rows to start from, in place of a random sample.
    """

    query: Query
    pool: CandidatePool
    n_instances: int = 1
    _: KW_ONLY
    goal: Goal | None = None
    output_weights: Floats | None = None
    budget: float | None = None
    n_groups: int = 1
    X_pending: Table = None
    X_failed: Table = None
    X_target: Table = None
    context: Mapping[int, Any] = field(default_factory=dict)
    describers: Mapping[int, Describer] = field(default_factory=dict)
    members: Sequence[Model] = ()
    n_members: int = 40
    is_for_estimate: bool = False
    fit_params: FitParams = None
    n_jobs: int | None = None
    used_columns: Positions | None = None
    place: Placing = None
    censored: Sides | None = None
    ranges: list[tuple[float, float]] | None = None
    scatter: Floats | None = None
    pending_results: Floats | None = None
    competes: Mask | None = None
    is_finished: Mask | None = None
    sampling_rng: np.random.Generator | None = None
    positions: Positions | None = None
    _held_out: dict[bytes, tuple[Positions, Floats]] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        # Bad rows are refused here, and random draws come in one order whoever asks first.
        _ = self.sample, self.labels

    # The rows, by role.

    @cached_property
    def labelled(self) -> Rows:
        """The labelled rows. The model's predictions of them are NaN, unless it is linear."""
        return self._rows[self._reference.labelled]

    @cached_property
    def finished(self) -> Rows:
        """The labelled rows that have nothing left to measure."""
        if self.is_finished is None:
            return self.labelled
        return self.labelled[np.flatnonzero(self.is_finished)]

    @cached_property
    def pending(self) -> Rows:
        """The rows that are ordered and not back."""
        return self._rows[self._reference.pending]

    @cached_property
    def failed(self) -> Rows:
        """The rows that were tried and gave no label."""
        if self.X_failed is None:
            return self.labelled[:0]
        return self.encode(self.X_failed, frozenset(["keys"]))

    @cached_property
    def tried_keys(self) -> Hashes:
        """The keys of the finished, pending and failed rows, in that order."""
        return np.concatenate([self.finished.keys, self.pending.keys, self.failed.keys])

    @cached_property
    def sample(self) -> Candidates:
        """The whole pool in random order or, if it is large, a sample that stands for it."""
        rows = self._rows[self._reference.sample]
        table = take_rows(self._reference.table, self._reference.sample)
        sample = self._candidates(self.pool, *self._drawn, table, rows)
        if self.is_whole_pool or len(np.setdiff1d(rows.keys, self.tried_keys)) >= self.batch_size:
            return sample
        # Copies have crowded the distinct rows out.
        limit = self.batch_size + len(self.tried_keys)
        return self.extended(sample, self.pool.first_distinct(self.encoder.experiments, limit))

    def extended(
        self, candidates: Candidates, more: Positions, pool: CandidatePool | None = None
    ) -> Candidates:
        """Return the candidates and `more` rows of their pool, or of a longer one."""
        pool = pool or candidates.pool
        positions, weights = with_rows(candidates.positions, candidates.weights, more)
        new = positions[len(candidates.positions) :]
        if not len(new):
            return self._candidates(pool, positions, weights, candidates.table, candidates.rows)
        table = pool.take(new)
        with self.query.naming_rows(self.members):
            rows = self.encode(table)
        if pool.results is not None:
            rows = replace(rows, results=pool.results[new])
        table = stack_rows([candidates.table, table])
        rows = replace(candidates.rows, is_far=None).followed_by(rows)
        return self._candidates(pool, positions, weights, table, rows)

    @cached_property
    def batch_size(self) -> int:
        """`n_instances`, or less if the pool or the budget allows no more."""
        return self.pool.most_affordable(self.budget, self.n_instances)

    @property
    def is_large(self) -> bool:
        """Whether the batch has so many picks that each need only serve the rows around it."""
        return self.batch_size >= LARGE_BATCH

    @property
    def is_whole_pool(self) -> bool:
        """Whether the sample is all that there is to choose from."""
        if self.positions is not None:
            return True
        return self.pool.sample_size(self.batch_size) == self.pool.n_orderable

    # The labels and the model.

    @cached_property
    def has_model(self) -> bool:
        """Whether the model has anything to go by."""
        query = self.query
        # With a goal, even a model that was fitted elsewhere says where to look.
        is_guide = self.goal is not None and query.is_fitted and query.X is None
        return bool(self.members) or query.has_labels or is_guide

    @cached_property
    def structure(self) -> Structure:
        """What the model says of how it learns."""
        return find_structure(self.query) if self.has_model else Structure()

    @cached_property
    def weights(self) -> Floats:
        """Each labelled row's sample weight."""
        n_labelled = self.query.n_labelled
        if self.query.y is None or not self.has_model:
            return np.ones(n_labelled)
        model = self.query.models[0]
        fit_params = member_fit_params(model, self.fit_params, n_labelled)
        return sample_weights(model, fit_params, n_labelled)

    @cached_property
    def labels(self) -> Floats:
        """The labels, by row and output. One that is missing, weightless or a copy is NaN."""
        predictions = self._rows.predictions
        if self.query.y is None or not self.has_model:
            n_outputs = predictions.shape[1] if self.has_model else 1
            return np.full((self.query.n_labelled, n_outputs), np.nan)
        labels = labels_like(self.query.y, predictions)
        labels[self.weights == 0] = np.nan
        labels[are_taught_again(self.labelled.keys, labels)] = np.nan
        check_label_size(labels)
        return labels

    @cached_property
    def experiments(self) -> Positions:
        """A code from 0 for each labelled row, which its repeats share."""
        return np.asarray(pd.factorize(self.labelled.keys)[0])

    @cached_property
    def refits(self) -> CrossFits:
        """Copies of the user's model, for the labelled rows."""
        query = self.query
        seed = int(query.rng.integers(SEED_LIMIT))
        X, y = query.require_labels()
        return CrossFits(
            self._models_to_refit, X, y, query.label_form, self.fit_params, seed, self.n_jobs
        )

    @cached_property
    def _models_to_refit(self) -> list[Model]:
        models = self.query.models
        return searching_again(models, self.fit_params) if self.is_for_estimate else models

    def held_out(self, groups: Positions | None = None) -> tuple[Positions, Floats]:
        """Cross-validate the model, once for each grouping.

        Parameters
        ----------
        groups : array of shape (n_labelled,) or None
            Codes from 0 of rows that are left out together. By default, repeats are.

        Returns
        -------
        folds, predictions : array of shape (n_labelled,) and (n_labelled, n_outputs)
        """
        groups = self.experiments if groups is None else groups
        key = groups.tobytes()
        if key not in self._held_out:
            n_folds = _ESTIMATE_FOLDS if self.is_for_estimate else _STACKING_FOLDS
            folds = deal_folds(groups, n_folds, self.query.rng)
            self._held_out[key] = folds, self.refits.held_out(folds)
        return self._held_out[key]

    @cached_property
    def predictions(self) -> Floats:
        """The held-out predictions or, if the model cannot be refitted, its own."""
        try:
            return self.held_out()[1]
        except (TypeError, ValueError) as error:
            logger.info("The model is judged on the rows that it was fitted to. %s", error)
            return self.query.predict(self.query.X, "the labelled rows")

    # Where rows succeed, and where the error counts.

    @cached_property
    def feasibility(self) -> Propensity | None:
        """The chance that a row gives a label, if any has failed to."""
        if self.X_failed is None:
            return None
        successes = self.finished
        if len(successes) < 2:  # failures still show where they are commoner than in the pool
            successes = self._rows[self._reference.sample][
                : max(len(self.failed), _LEAST_STAND_INS)
            ]
        return Propensity(successes, self.failed, self.sampling_rng or self.query.rng)

    @cached_property
    def target_propensity(self) -> Propensity | None:
        """The chance that a row is one of `X_target`, and not of the pool."""
        if self.X_target is None:
            return None
        kinds = self._rows[self._reference.target], self._rows[self._reference.sample]
        return Propensity(*kinds, self.sampling_rng or self.query.rng)

    @cached_property
    def hot_spot(self) -> HotSpot | None:
        """A tiny region whose labels are wild, if the aim is an accurate model of the pool."""
        if self.goal or self.context or self.X_target is not None or not self.query.has_labels:
            return None
        reference = self._rows.smooth[self._reference.sample]
        return find_hot_spot(self.labelled.smooth, self.query.require_labels()[1], reference)

    # Encoding.

    @cached_property
    def encoder(self) -> Encoder:
        """Encodes any rows."""
        return self._fitted[0]

    def encode(self, table: Table, needs: frozenset[str] | None = None) -> Rows:
        """Encode any rows, with the attributes of `Rows` that are in `needs`, or else with all."""
        return self.encoding(needs)(table)

    def encoding(self, needs: frozenset[str] | None = None) -> Callable[[Table], Rows]:
        """Return `encode` as a function that holds no pool, and only the models that it asks."""
        needs = self._needs if needs is None else needs
        return partial(_encode, self.encoder, needs, self._asking(needs))

    def models_for(self, needs: frozenset[str]) -> tuple[Sequence[Model], Sequence[Model]]:
        """Return the learner's models and the members that are asked for these attributes."""
        models = self.query.models if needs & {"features", "predictions"} else []
        return models, self.members if "guesses" in needs else []

    def _asking(self, needs: frozenset[str]) -> Callable[..., Rows]:
        return partial(with_answers, needs, *self.models_for(needs), self._rows_at_once)

    @cached_property
    def _rows_at_once(self) -> int:
        return BLOCK_CELLS // (self.query.model_width(self.members) if self.has_model else 1)

    @cached_property
    def _needs(self) -> frozenset[str]:
        is_needed = {
            "keys": True,
            "is_unseen": True,
            "predictions": self.has_model,
            "features": any(self.structure),
            "guesses": bool(self.members),
        }
        return frozenset(name for name in is_needed if is_needed[name])

    @cached_property
    def _drawn(self) -> tuple[Positions, Floats]:
        if self.positions is not None:
            return self.positions, np.ones(len(self.positions))
        return self.pool.sample(self.batch_size, self.budget, self.sampling_rng or self.query.rng)

    @cached_property
    def _reference(self) -> _Reference:
        parts = [self.query.X, self.X_pending, self.pool.take(self._drawn[0]), self.X_target]
        ends = np.cumsum([0, *(0 if part is None else part.shape[0] for part in parts)]).tolist()
        table = stack_rows([part for part in parts if part is not None])
        return _Reference(table, *map(slice, ends[:-1], ends[1:]))

    @cached_property
    def _fitted(self) -> tuple[Encoder, Rows, list[Sentinel]]:
        """The encoder, and the reference rows' coordinates and sentinels."""
        query = self.query
        table = self._reference.table
        n_rows = table.shape[0]
        check_size(n_rows, stored_width(table), "columns")
        check_size(n_rows, query.feature_width, "columns")
        check_size(n_rows, query.n_targets * max(len(self.members), 1), "targets")
        model = query.models[0] if query.models else None
        used = self.used_columns
        if used is None and model:
            used = input_columns(self._models_to_refit[0], table)
        if used is not None and len(used) == table.shape[1]:
            used = None
        if model and all(isinstance(step, Adapter) for step in model.steps):
            model = None
        encoder = Encoder(used, self.context, self.describers, model, query.is_fitted, self.place)
        sentinels = find_sentinels(table, encoder.used, missing_codes(query.models))
        rows = encoder.fit_transform(table, query.n_labelled, ~sentinel_rows(sentinels, table))
        encoder.warn_of_names(table, query.n_labelled)
        return encoder, rows, sentinels

    @cached_property
    def _rows(self) -> Rows:
        """The reference rows, with all that is needed of them."""
        reference = self._reference
        # Only the least-squares update asks what the model makes of the labelled rows.
        n_skipped = 0 if self.structure.design else self.query.n_labelled
        with self.query.naming_rows(self.members):
            rows = replace(self._fitted[1], keys=self.encoder.keys(reference.table))
            rows = self._asking(self._needs)(rows, reference.table, n_skipped)
        if self.pool.results is None:
            return rows
        results = np.full((len(rows), self.pool.results.shape[1]), np.nan)
        results[reference.sample] = self.pool.results[self._drawn[0]]
        results[reference.pending] = self.pending_results
        return replace(rows, results=results)

    def _candidates(
        self, pool: CandidatePool, positions: Positions, weights: Floats, table: Table, rows: Rows
    ) -> Candidates:
        """Return pool rows that start with the sample, and how far the error counts at each."""
        reference = self._reference
        everything = reference.table
        sentinels = self._fitted[2]
        n_drawn = len(self._drawn[0])
        if len(rows) > n_drawn:
            everything = stack_rows([everything, take_rows(table, slice(n_drawn, None))])
            sentinels = find_sentinels(
                everything, self.encoder.used, missing_codes(self.query.models)
            )
        has_code = sentinel_rows(sentinels, everything)
        is_far = np.append(has_code[reference.sample], has_code[reference.target.stop :])
        target = replace(self._rows[reference.target], is_far=has_code[reference.target])
        evidence = self._rows[np.r_[reference.labelled, reference.target]]
        rows = replace(rows, is_far=is_far | is_past_fences(rows, evidence, len(target) > 0))

        feasibility, propensity = chances_at(rows, self.feasibility, self.target_propensity)
        shares = weights * rows.in_context * (feasibility * propensity**2)
        # A few target rows leave gaps, so the rows that are like them get as much weight again.
        shares = np.append(shares, np.full(len(target), shares.sum() / max(len(target), 1)))
        shares /= shares.sum()
        both = rows.followed_by(target) if len(target) else rows
        counted = np.append(np.flatnonzero(rows.in_context), np.arange(len(rows), len(both)))
        counts = np.append(weights, np.ones(len(target)))
        return Candidates(
            pool,
            positions,
            weights,
            table,
            rows,
            log_chances=np.log(feasibility * propensity),
            shares=shares[: len(rows)],
            far_share=float(shares[both.is_far].sum()),
            population=_population(both[counted], shares[counted], counts[counted]),
            sentinels=sentinels,
        )


def _population(rows: Rows, shares: Floats, counts: Floats) -> Rows:
    """Return the distinct rows, given each row's share of the error and how many it stands for."""
    copies = pd.factorize(rows.keys)[0]
    firsts = np.unique(copies, return_index=True)[1]
    mass = np.bincount(copies, shares).astype(float)
    others_mass = (shares * (1 - 1 / counts))[firsts]
    is_far = rows.is_far[firsts]
    is_far &= not is_far.all()
    return replace(rows[firsts], mass=mass, own_mass=(mass - others_mass) * ~is_far, is_far=is_far)


def _encode(
    encoder: Encoder, needs: frozenset[str], ask: Callable[..., Rows], table: Table
) -> Rows:
    rows = encoder.transform(table, with_unseen="is_unseen" in needs)
    if "keys" in needs:
        rows = replace(rows, keys=encoder.keys(table))
    return ask(rows, table)
