"""Encoded rows: their points, as a kernel sees them, and all else that is known of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from emcm_plugin._typing import Floats, Mask, Matrix, Positions, Table
from emcm_plugin.tables.containers import take_rows
from emcm_plugin.tables.row_keys import Hashes
from emcm_plugin.tables.stacking import side_by_side, stack_rows

_BULK = 3.3  # the central 90% of a standard normal, which is a smooth column's unit


class Described(NamedTuple):
    """One described column. Either matrix may have no columns.

    Attributes
    ----------
    counts : sparse matrix
        The square roots of a fingerprint's counts.
    scores : array
        The normal scores of other descriptors, scaled to a total variance of about 1.
    names : array
        Equal for equal values.
    """

    counts: Matrix
    scores: Floats
    names: Hashes


@dataclass(frozen=True)
class Points:
    """Rows as a kernel sees them.

    Attributes
    ----------
    smooth : array or sparse matrix
        Numbers, each with a bulk of width one and extreme cells moved in, and one-hot levels.
    bits : sparse matrix or None
        The square roots of the counts of any fingerprint that is spread over columns.
    described : tuple of Described
    levels, settings : array or None
        With a context of levels, each row's, 0 being the wanted one, and a number that rows share
        if they differ in nothing else.
    """

    smooth: Matrix
    bits: Matrix | None = None
    described: tuple[Described, ...] = ()
    levels: Positions | Any = None
    settings: Hashes | Any = None

    def __len__(self) -> int:
        return int(self.smooth.shape[0])

    def __getitem__(self, rows: Positions | slice) -> "Points":
        return _combined([self], lambda parts: parts[0][rows])

    def followed_by(self, others: "Points") -> "Points":
        """Return these points and then the others."""
        return _combined([self, others], _stacked)

    @property
    def joined(self) -> Matrix:
        """All the coordinates in one matrix, but for a context's levels."""
        parts = [self.smooth, *([] if self.bits is None else [self.bits])]
        for counts, scores, _ in self.described:
            parts += [part for part in (counts, scores / _BULK) if part.shape[1]]
        return side_by_side(parts) if len(parts) > 1 else self.smooth


def _combined(points: list[Points], combine: Callable[[Sequence[Any]], Any]) -> Points:
    """Return the points that `combine` makes of each block of several."""

    def block(name: str) -> Any:
        parts = [getattr(some, name) for some in points]
        return None if parts[0] is None else combine(parts)

    columns = zip(*(some.described for some in points), strict=True)
    described = tuple(Described(*map(combine, zip(*column, strict=True))) for column in columns)
    return Points(block("smooth"), block("bits"), described, block("levels"), block("settings"))


def _stacked(parts: Sequence[Any]) -> Any:
    return (
        sparse.vstack(parts, format="csr") if sparse.issparse(parts[0]) else np.concatenate(parts)
    )


@dataclass(frozen=True)
class Rows:
    """Encoded rows. What was not asked for is None.

    Attributes
    ----------
    points : Points
    keys : array
        Equal for rows that are the same experiment.
    features : table
        What the model's final estimator sees.
    predictions : array of shape (n_rows, n_outputs)
        The model's.
    guesses : array of shape (n_rows, n_members, n_outputs)
        The predictions of a committee that the user gave.
    is_unseen : array of bool
        Whether a row has a level, a setting or a blank that no labelled row has.
    overshoot : array or sparse matrix
        How far each smooth cell lay beyond its column's fences.
    results : array of shape (n_rows, n_outputs)
        Those that are known in advance, with NaN for the rest.
    """

    points: Points
    keys: Hashes | Any = None
    features: Table = None
    predictions: Floats | Any = None
    guesses: Floats | Any = None
    is_unseen: Mask | Any = None
    overshoot: Matrix = None
    results: Floats | Any = None

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, rows: Positions | slice) -> "Rows":
        parts = (getattr(self, part.name) for part in fields(self))
        return Rows(*(None if part is None else take_rows(part, rows) for part in parts))  # type: ignore[arg-type]

    def followed_by(self, others: "Rows") -> "Rows":
        """Return these rows and then the others, which must have all that these have."""
        pairs = [(getattr(self, p.name), getattr(others, p.name)) for p in fields(self)[1:]]
        parts: list[Any] = [None if pair[0] is None else stack_rows(pair) for pair in pairs]
        return Rows(self.points.followed_by(others.points), *parts)
