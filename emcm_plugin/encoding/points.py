"""Rows as a kernel sees them: a block of coordinates for each kind of column."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from emcm_plugin._typing import Floats, Matrix, Positions
from emcm_plugin.tables.hashing import Hashes
from emcm_plugin.tables.stacking import side_by_side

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
