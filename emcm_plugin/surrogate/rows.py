"""Encoded rows: the coordinates that a kernel compares, and all else that is known of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from emcm_plugin._typing import Floats, Mask, Matrix, Positions, Table
from emcm_plugin.models.model import Model, predict_mean
from emcm_plugin.tables.containers import take_rows
from emcm_plugin.tables.row_keys import Hashes
from emcm_plugin.tables.stacking import side_by_side, stack_rows

_BULK = 3.3  # the central 90% of a standard normal, which is a smooth column's unit


class Described(NamedTuple):
    """One described column. Either matrix may have no columns.

    Attributes
    ----------
    counts : sparse matrix of shape (n_rows, n_counts)
        The square roots of a fingerprint's counts.
    scores : array of shape (n_rows, n_scores)
        The normal scores of other descriptors, scaled to a total variance of about 1.
    names : array of shape (n_rows,)
        Equal for equal values.
    """

    counts: Matrix
    scores: Floats
    names: Hashes


@dataclass(frozen=True)
class Rows:
    """Encoded rows. Each attribute has an entry for each row, or is None if nothing needs it.

    Attributes
    ----------
    smooth : array or sparse matrix of shape (n_rows, n_smooth)
        Numbers, each with a bulk of width one and far cells moved in, and one-hot levels.
    bits : sparse matrix of shape (n_rows, n_bits)
        The square roots of the counts of a fingerprint that is spread over columns.
    described : tuple of Described
        One for each column that has descriptors.
    levels, settings : array
        With a context of levels: each row's level, 0 being the wanted one, and a number that rows
        share if they differ in nothing else.
    keys : array
        Equal for rows that are the same experiment.
    in_context, is_unseen : array of bool
        Whether a row lies in the context, and has a level, setting or blank that no label has.
    overshoot : sparse matrix
        How far each smooth cell lay beyond its column's fences.
    features : table
        What the model's final estimator sees.
    predictions, results : array of shape (n_rows, n_outputs)
        The model's predictions, and the results that are known in advance, with NaN for the rest.
    guesses : array of shape (n_rows, n_members, n_outputs)
        The predictions of a committee that the user gave.
    is_far : array of bool
        Whether a row holds a code for a blank, or lies far outside the others.
    mass, own_mass : array
        In the population on which the error counts, the share that a row stands for, and the share
        that is this very row. A far row has none of its own, so it is worth only what it says of
        other rows.
    """

    smooth: Matrix
    bits: Matrix | None = None
    described: tuple[Described, ...] = ()
    levels: Positions | Any = None
    settings: Hashes | Any = None
    keys: Hashes | Any = None
    in_context: Mask | Any = None
    is_unseen: Mask | Any = None
    overshoot: Matrix = None
    features: Table = None
    predictions: Floats | Any = None
    results: Floats | Any = None
    guesses: Floats | Any = None
    is_far: Mask | Any = None
    mass: Floats | Any = None
    own_mass: Floats | Any = None

    def __len__(self) -> int:
        return int(self.smooth.shape[0])

    def __getitem__(self, rows: Positions | slice) -> "Rows":
        return _combined([self], lambda parts: take_rows(parts[0], rows))

    def followed_by(self, others: "Rows") -> "Rows":
        """Return these rows and then the others, which must have all that these have."""
        return _combined([self, others], _stacked)

    def find(self, rows: "Rows") -> Positions:
        """Return the position of each of some rows among these distinct ones, or -1."""
        return np.asarray(pd.Index(self.keys).get_indexer(rows.keys))

    @property
    def coordinates(self) -> Matrix:
        """All that a kernel compares, in one matrix, but for a context's levels."""
        parts = [self.smooth]
        if self.bits is not None:
            parts.append(self.bits)
        for counts, scores, _ in self.described:
            parts += [part for part in (counts, scores / _BULK) if part.shape[1]]
        return side_by_side(parts) if len(parts) > 1 else self.smooth


def _combined(sets: list[Rows], combine: Callable[[Sequence[Any]], Any]) -> Rows:
    """Return the rows whose every attribute is what `combine` makes of that of each set."""
    attributes = {}
    for name, value in vars(sets[0]).items():
        if value is not None and name != "described":
            attributes[name] = combine([getattr(rows, name) for rows in sets])
    described = []
    for column in zip(*(rows.described for rows in sets), strict=True):
        described.append(Described(*map(combine, zip(*column, strict=True))))
    return Rows(described=tuple(described), **attributes)


def _stacked(parts: Sequence[Any]) -> Any:
    return np.concatenate(parts) if isinstance(parts[0], np.ndarray) else stack_rows(parts)


def with_answers(
    needs: frozenset[str],
    models: Sequence[Model],
    members: Sequence[Model],
    rows_at_once: int,
    rows: Rows,
    table: Table,
    n_skipped: int = 0,
) -> Rows:
    """Add features, predictions and guesses as needed. The first `n_skipped` rows predict NaN."""

    def predict(some: Sequence[Model]) -> Floats:
        starts = range(n_skipped, len(rows), rows_at_once)
        blocks = (take_rows(table, slice(start, start + rows_at_once)) for start in starts)
        predictions = np.concatenate([predict_mean(some, block) for block in blocks])
        return np.pad(predictions, [(n_skipped, 0), (0, 0)], constant_values=np.nan)

    if "features" in needs:
        with models[0].reading("the pool"):
            rows = replace(rows, features=models[0].features(table))
    if "predictions" in needs:
        rows = replace(rows, predictions=predict(models))
    if "guesses" in needs:
        rows = replace(rows, guesses=np.stack([predict([member]) for member in members], axis=1))
    return rows
