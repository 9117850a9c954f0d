"""Score a stream's rows, for as long as the model and the labelled rows stay the same.

Equation 14 scores a row by `|f(x) - f_k(x)| * ||phi(x)||`. `NewGradient` counts only the part of
`phi(x)` that is new. docs/method/emcm.md derives its score.
"""

import inspect
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from emcm_plugin._typing import Estimator, FitParams, Floats, Table
from emcm_plugin._validation import is_number
from emcm_plugin.extractors.super_features import find_super_features
from emcm_plugin.models.learners import lacks_taught_rows
from emcm_plugin.models.model import RefusedRows, predict_mean
from emcm_plugin.strategies.committee import Committee, bootstrap_committee, build_committee
from emcm_plugin.strategies.emcm import expected_model_change, loss_gradient
from emcm_plugin.strategies.qbc import committee_variance, variance
from emcm_plugin.strategies.query import Query
from emcm_plugin.strategies.selection import (
    SCORES_SAY_LITTLE,
    Formula,
    PredictionSummary,
    evaluate_block,
    evaluate_pool,
    warn_if_constant,
    warn_if_uninformative,
)
from emcm_plugin.strategies.stream.novelty import InInputs, InSuperFeatures, Memory, Novelty
from emcm_plugin.tables.containers import evenly_spaced, take_rows
from emcm_plugin.tables.pools import MIN_BLOCK_ROWS, MemoryPool
from emcm_plugin.tables.row_keys import row_hashes
from emcm_plugin.tables.stacking import stack_rows

OVERDUE_SHARE = 0.1  # a round number: of the squared distance to a row whose label has not come
_JUDGED_ROWS = (
    64  # a round number: on these, a model is seen to be constant or its members to agree
)
_ONLINE = ", or give the sampler n_members=0 if the model learns as it goes"


class Settings(NamedTuple):
    """A sampler's arguments."""

    regressor: Estimator
    measure: Callable[..., Floats]
    n_members: int
    fit_params: FitParams
    seed: int


class Scorer(ABC):
    """Scores one block of rows after another.

    Attributes
    ----------
    block_size : int
        The most rows in the next block.
    holds_model : bool
        Whether it holds anything that a change in the model's weights would outdate.
    """

    block_size = sys.maxsize
    holds_model = False

    def __init__(self, query: Query) -> None:
        self.query = query

    @abstractmethod
    def scores(self, rows: Table, start: int, stop: int) -> Iterator[float | None]:
        """Yield a score for each row of a block, or None if nothing tells it from others."""

    def take(self, at: int) -> None:  # noqa: B027
        """Note that the block's row at this position, which was scored last, is taken."""


class NewGradient(Scorer):
    """The default: the squared length of the gradient's new part."""

    block_size = MIN_BLOCK_ROWS

    def __init__(
        self, query: Query, committee: Committee | None, novelty: Novelty, memory: Memory
    ) -> None:
        super().__init__(query)
        self.committee = committee
        self.novelty = novelty
        self.memory = memory
        self.holds_model = committee is not None or isinstance(novelty.embed, InSuperFeatures)

    def scores(self, rows: Table, start: int, stop: int) -> Iterator[float | None]:
        block = self.query.schema.conform(_between(rows, start, stop), "X")
        gaps = None
        try:
            if self.committee is not None:
                gaps = evaluate_block(self.committee, _gaps, block, start)[0].tolist()
            self.points = self.novelty.embed(block)
        except RefusedRows:
            with _on(self.query, rows).naming_rows():
                raise
        self.taken: list[int] = []
        for at, (square, is_overdue) in enumerate(self.novelty.nearest(self.points)):
            gap = 0.0 if gaps is None else self.memory.gaps.over_median(gaps[at])
            if square == np.inf:
                yield None
            elif is_overdue:
                # The gap is wide there for want of that label. If it is only late, more of its kind
                # can wait. If its experiment failed, theirs may too.
                yield OVERDUE_SHARE * square
            else:
                # The 1 is the median gap. Far from its labels, a kernel model's members all fall
                # back to one value, so their gap alone would never label a new region.
                yield (1 + gap * gap) * square
        if self.taken:
            self.memory.add_taken(take_rows(block, np.array(self.taken)))

    def take(self, at: int) -> None:
        self.novelty.add(self.points[at : at + 1])
        self.taken.append(at)


class OwnMeasure(Scorer):
    """A measure that the user gave, which is taken at its word."""

    def __init__(self, query: Query, measure: Callable[[Table], Any], has_members: bool) -> None:
        super().__init__(query)
        self.measure = measure
        self.holds_model = has_members

    def scores(self, rows: Table, start: int, stop: int) -> Iterator[float | None]:
        block = self.query.schema.conform(_between(rows, start, stop), "X")
        scores = np.ravel(self.measure(block)).astype(float)
        if len(scores) != stop - start or not (np.isfinite(scores) & (scores >= 0)).all():
            raise ValueError(
                f"measure must return one finite score of 0 or more for each of the {stop - start} "
                f"rows, got {scores}. Mend the measure, or drop the rows that it cannot score."
            )
        yield from scores.tolist()


class Blind(Scorer):
    """Random sampling, until there is a model or a scale. The taken rows are remembered."""

    def __init__(self, query: Query, memory: Memory) -> None:
        super().__init__(query)
        self.memory = memory
        self.block_size = memory.n_first_rows_missing or self.block_size

    def scores(self, rows: Table, start: int, stop: int) -> Iterator[float | None]:
        if self.query.X is None:
            _refuse_one_flat_row(rows)
        block = self.query.schema.conform(_between(rows, start, stop), "X")
        self.memory.add_first_rows(block)
        self.taken: list[int] = []
        yield from [None] * (stop - start)
        if self.taken:
            self.memory.add_taken(take_rows(block, np.array(self.taken)))

    def take(self, at: int) -> None:
        self.taken.append(at)


def make_scorer(
    settings: Settings, memory: Memory, rows: Table, X_training: Table | None, y_training: Any
) -> Scorer:
    """Check the model and its labelled rows, fit any members, and return what scores rows."""
    regressor, measure, n_members, _, seed = settings
    has_members = n_members > 0 and _takes_committee(measure)
    query = Query.read(
        regressor, rows, 1, X_training, y_training, seed, needs_labels=has_members, pool_name="X"
    )
    if X_training is None and lacks_taught_rows(regressor):  # so it learns as it goes
        query = replace(query, X=None, y=None)
    n_labelled = 0 if query.X is None else query.X.shape[0]
    if n_labelled == 1 or not (n_labelled or query.is_fitted):
        return Blind(query, memory)
    query.require_fitted()
    if has_members and len(query.models) == 1:
        query.require_labels(_ONLINE)
    if measure is expected_model_change:
        return _new_gradient(query, settings, memory)
    return OwnMeasure(query, _with_members(query, settings, has_members), has_members)


def _new_gradient(query: Query, settings: Settings, memory: Memory) -> Scorer:
    committee = _committee(query, settings, _gaps, fewest=1) if settings.n_members else None
    embed: InSuperFeatures | InInputs
    with query.naming_rows():
        found = [find_super_features(m, query.probe, query.typical_rows) for m in query.models]
        super_features = [phi for phi in found if phi is not None]
        if len(super_features) == len(found):
            embed = InSuperFeatures(query.models, super_features)
        elif query.X is not None:
            embed = InInputs(query.models, query.typical_rows())
        elif not memory.n_first_rows_missing:
            embed = InInputs(query.models, query.schema.conform(memory.first_rows, "X"))
        else:
            return Blind(query, memory)
        novelty = Novelty(embed, query, memory)
    if committee is None and super_features:
        _warn_if_constant(query, memory)
    return NewGradient(query, committee, novelty, memory)


def _with_members(query: Query, settings: Settings, has_members: bool) -> Callable[[Table], Any]:
    """Return the user's measure as a function of rows alone."""
    regressor, measure, n_members, fit_params, seed = settings
    if measure is committee_variance:  # called directly, it would check the model for each row
        committee = _committee(query, settings, variance, fewest=2)
        return lambda rows: evaluate_pool(_on(query, rows), committee, variance)[0]
    if not has_members or len(query.models) > 1:
        return partial(measure, regressor)
    X, y = query.require_labels()
    labels = query.label_form(y, X)
    members = bootstrap_committee(
        regressor, X, labels, n_members=n_members, random_state=seed, fit_params=fit_params
    )
    return partial(measure, regressor, committee=members)


def _committee(query: Query, settings: Settings, formula: Formula, fewest: int) -> Committee:
    """Fit the members, and warn if they tell no rows apart."""
    committee = build_committee(
        query, settings.n_members, None, settings.fit_params, None, with_phi=False, fewest=fewest
    )
    committee.loss = query.loss
    _, summary = evaluate_pool(_on(query, _rows_at_hand(query)), committee, formula)
    warn_if_uninformative(query, summary, SCORES_SAY_LITTLE)
    return committee


def _warn_if_constant(query: Query, memory: Memory) -> None:
    """Warn of a model that predicts one value for the rows at hand, and for the latest taken."""
    rows = _rows_at_hand(query)
    if memory.taken is not None:
        rows = stack_rows([rows, take_rows(memory.taken, slice(-_JUDGED_ROWS, None))])
    # Some were taken before the model could refuse them.
    with suppress(RefusedRows):
        if len(np.unique(row_hashes(rows))) > 1:
            summary = PredictionSummary.from_predictions(predict_mean(query.models, rows))
            warn_if_constant(_on(query, rows), summary, SCORES_SAY_LITTLE)


def _gaps(committee: Committee, rows: Table) -> tuple[Floats, PredictionSummary]:
    """Return `mean_k |f(x) - f_k(x)|`, the part of Equation 14 that needs the members."""
    predicted, guesses, _, on_scale = committee.predict(rows)
    gradients = np.array([loss_gradient(committee.loss, on_scale, guess) for guess in guesses])
    gaps = np.sqrt(np.einsum("kij,kij->ki", gradients, gradients)).sum(axis=0) / len(guesses)
    widest_gap = float(np.abs(np.subtract(guesses, predicted)).max())
    return gaps, PredictionSummary.from_predictions(predicted, widest_gap)


def _rows_at_hand(query: Query) -> Table:
    """Return some arriving rows, and some labelled ones. One row alone would show too little."""
    if query.X is None:
        return query.probe
    labelled = take_rows(query.X, evenly_spaced(query.X.shape[0], _JUDGED_ROWS))
    return stack_rows([query.probe, labelled])


def _on(query: Query, rows: Table) -> Query:
    """Return the query with these rows as its pool."""
    return replace(query, pool=MemoryPool(query.schema.conform(rows, "X")))


def _between(rows: Table, start: int, stop: int) -> Table:
    return rows if stop - start == rows.shape[0] else take_rows(rows, slice(start, stop))


def _takes_committee(measure: Callable[..., Floats]) -> bool:
    try:
        inspect.signature(measure).bind(None, None, committee=None)
    except TypeError:
        return False
    return True


def _refuse_one_flat_row(rows: Table) -> None:
    """Refuse what could be one row or one column, where no labelled rows say which."""
    if len(rows.shape) == 1 and rows.shape[0] > 1 and any(is_number(cell) for cell in rows):
        raise ValueError(
            f"X has shape {rows.shape}, which could be one row or one column. Pass one row as a "
            "table, such as X[[i]] or frame.iloc[[i]], or a column with reshape(-1, 1)."
        )
