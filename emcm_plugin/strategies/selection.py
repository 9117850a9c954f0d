"""Apply a committee's formula to the whole pool, and keep the best rows or every score."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from emcm_plugin._threads import one_thread
from emcm_plugin._typing import Floats, Mask, Picks, Positions, Table
from emcm_plugin._warnings import warn
from emcm_plugin.strategies.committee import Committee
from emcm_plugin.strategies.farthest import farthest_first
from emcm_plugin.strategies.query import Query
from emcm_plugin.strategies.repeats import warn_all_labelled
from emcm_plugin.tables.containers import take_rows
from emcm_plugin.tables.pools import Result, Scan
from emcm_plugin.tables.ranking import contenders, non_increasing, round_scores, top_indices
from emcm_plugin.tables.row_keys import RowSet

_FINITE = 1e308
_SPREAD_INSTEAD = "Returning rows spread over the pool instead."
SCORES_SAY_LITTLE = "The scores say little."


class PredictionSummary(NamedTuple):
    """The range of the model's predictions by target, and how far any member strays."""

    low: Floats
    high: Floats
    disagreement: float

    @classmethod
    def from_predictions(
        cls, predictions: Floats, disagreement: float = 0.0
    ) -> "PredictionSummary":
        """Summarise (rows, targets) predictions."""
        return cls(predictions.min(axis=0), predictions.max(axis=0), disagreement)

    @classmethod
    def merge(cls, parts: Sequence["PredictionSummary"]) -> "PredictionSummary":
        """Join the summaries of several blocks."""
        lows, highs, disagreements = zip(*parts, strict=True)
        return cls(np.min(lows, axis=0), np.max(highs, axis=0), max(disagreements))

    @property
    def _rounding(self) -> float:
        # 1e-12 and the 1e-6 below are round numbers, somewhat above each precision's own steps.
        return 1e-12 * float(max(-self.low.min(), self.high.max()))

    @property
    def is_constant(self) -> bool:
        """Whether the predictions differ only by rounding."""
        return bool((self.high - self.low).max() <= self._rounding)

    @property
    def members_agree(self) -> bool:
        """Whether the members differ only by rounding, that of a float32 fit included."""
        return bool(self.disagreement <= self._rounding + 1e-6 * (self.high - self.low).max())


# Gives the values of some rows, and a summary of the predictions behind them.
Formula = Callable[[Committee, Table], tuple[Floats, PredictionSummary]]


def select_top(query: Query, committee: Committee, formula: Formula) -> Picks:
    """Return the rows with the highest scores, and copies of labelled rows last.

    If the committee tells no rows apart, the picks are farthest-first instead.
    """
    keep = _KeepTop(committee, formula, query.n_instances, query.labelled_set(), query.tie_seed)
    best = _scan(query, committee, keep.visit, keep.merge)
    if warn_if_uninformative(query, best.summary) or _warn_if_all_zero(committee, best.scores):
        return farthest_first(query)
    if best.is_labelled.all():
        warn_all_labelled()
    if query.pool.is_remote:
        query.pool.take(best.positions)  # refuses a pool whose rows have moved since the scan
    return best.positions, non_increasing(round_scores(best.scores))


def score_all(query: Query, committee: Committee, formula: Formula) -> Floats:
    """Return every row's score."""
    scores, summary = evaluate_pool(query, committee, formula)
    if not warn_if_uninformative(query, summary, SCORES_SAY_LITTLE):
        _warn_if_all_zero(committee, scores, SCORES_SAY_LITTLE)
    return scores


def evaluate_pool(
    query: Query,
    committee: Committee,
    formula: Formula,
    wanted: Positions | None = None,
    limit: float = _FINITE,
) -> tuple[Floats, PredictionSummary]:
    """Return a formula's values for every row, or for the sorted `wanted` ones.

    A value of more than `limit` in size is an error.
    """
    keep = _KeepValues(committee, formula, wanted, limit)
    return _scan(query, committee, keep.visit, keep.merge)


def warn_if_constant(
    query: Query, summary: PredictionSummary, outcome: str = _SPREAD_INSTEAD
) -> bool:
    """Warn and return True if the model predicts one value for the pool and the labelled rows."""
    if not summary.is_constant:
        return False
    if query.X is not None:
        labelled = PredictionSummary.from_predictions(query.predict(query.X))
        if not PredictionSummary.merge([summary, labelled]).is_constant:
            return False
    elif query.pool.n_rows == 1:
        return False
    warn(
        f"{query.models[0].name} predicts a constant. {outcome} Label more rows, or let the "
        "model fit fewer: by default LightGBM and HistGradientBoosting need 40 to make a split."
    )
    return True


def warn_if_uninformative(
    query: Query, summary: PredictionSummary, outcome: str = _SPREAD_INSTEAD
) -> bool:
    """Warn and return True if the model is constant or its members all agree."""
    if warn_if_constant(query, summary, outcome):
        return True
    if summary.members_agree:
        warn(
            f"The committee's members all agree on every pool row. {outcome} Either the model "
            "fits the labels exactly, or the members were fitted to the same rows, as a "
            "CommitteeRegressor's are unless it is taught with bootstrap=True."
        )
    return summary.members_agree


def _warn_if_all_zero(committee: Committee, scores: Floats, outcome: str = _SPREAD_INSTEAD) -> bool:
    """Warn and return True if the members disagree, and yet no row's gradient has any length."""
    if scores.any() or not committee.super_features:
        return False
    warn(
        f"Every row scores 0, since the super features from plugin "
        f"{committee.super_features[0].plugin} are zero wherever the members disagree. {outcome} "
        "Mend the plugin's extractor, or use qbc_sampling."
    )
    return True


def _scan(
    query: Query,
    committee: Committee,
    visit: Callable[[Table, int], Result],
    merge: Callable[[list[Result]], Result],
) -> Result:
    """Scan the pool, on several threads if no library starts its own."""
    threaded = committee.is_compiled
    scan = Scan(visit, merge, max(committee.width, query.feature_width), threaded)
    with one_thread() if threaded and query.models[0].steps else nullcontext():
        return query.scan(scan, committee.models)


def evaluate_block(
    committee: Committee, formula: Formula, block: Table, offset: int, limit: float = _FINITE
) -> tuple[Floats, PredictionSummary]:
    """Apply a formula to one block, refusing values that would overflow or already have."""
    with np.errstate(over="ignore", invalid="ignore"):
        values, summary = formula(committee, block)
    if not max(values.max(), -values.min()) <= limit:  # written so that NaN fails too
        row = offset + np.argwhere(~(np.abs(values) <= limit))[0, 0]
        raise ValueError(
            f"The pool row at position {row} has cells or predictions too large to score. Replace "
            "a code for a missing value with NaN, or rescale the column or take its logarithm."
        )
    return values, summary


class _TopRows(NamedTuple):
    positions: Positions
    scores: Floats
    is_labelled: Mask
    summary: PredictionSummary


@dataclass
class _KeepTop:
    """The two halves of a scan that keeps the `n` best rows."""

    committee: Committee
    formula: Formula
    n: int
    labelled_set: RowSet | None
    seed: int

    def visit(self, block: Table, offset: int) -> _TopRows:
        scores, summary = evaluate_block(self.committee, self.formula, block, offset)
        # Looking rows up is slow, so only the best are, until enough of them are unlabelled.
        n_contenders = self.n
        while True:
            rows = contenders(scores, n_contenders)
            is_labelled = np.zeros(len(rows), dtype=bool)
            if self.labelled_set is not None:
                is_labelled = self.labelled_set.contains(take_rows(block, rows))
            if (~is_labelled).sum() >= self.n or len(rows) == len(scores):
                return self.merge([_TopRows(offset + rows, scores[rows], is_labelled, summary)])
            n_contenders = 4 * len(rows)

    def merge(self, parts: list[_TopRows]) -> _TopRows:
        positions = np.concatenate([part.positions for part in parts])
        scores = np.concatenate([part.scores for part in parts])
        is_labelled = np.concatenate([part.is_labelled for part in parts])
        summary = PredictionSummary.merge([part.summary for part in parts])
        ranked = [
            rows[top_indices(scores[rows], positions[rows], self.n, self.seed)]
            for rows in (np.flatnonzero(~is_labelled), np.flatnonzero(is_labelled))
        ]
        best = np.concatenate(ranked)[: self.n]
        return _TopRows(positions[best], scores[best], is_labelled[best], summary)


@dataclass
class _KeepValues:
    """The two halves of the scan in `evaluate_pool`."""

    committee: Committee
    formula: Formula
    wanted: Positions | None
    limit: float

    def visit(self, block: Table, offset: int) -> tuple[Floats, PredictionSummary]:
        values, summary = evaluate_block(self.committee, self.formula, block, offset, self.limit)
        if self.wanted is not None:
            first, last = np.searchsorted(self.wanted, [offset, offset + len(values)])
            values = values[self.wanted[first:last] - offset]
        return round_scores(values), summary

    def merge(
        self, parts: list[tuple[Floats, PredictionSummary]]
    ) -> tuple[Floats, PredictionSummary]:
        values, summaries = zip(*parts, strict=True)
        return np.concatenate(values), PredictionSummary.merge(summaries)
