"""Rows, encoded once into all that the surrogate and the acquisition functions need of them."""

from dataclasses import dataclass, fields
from typing import Any

from emcm_plugin._typing import Floats, Mask, Matrix, Positions, Table
from emcm_plugin.encoding.points import Points
from emcm_plugin.tables.containers import take_rows
from emcm_plugin.tables.hashing import Hashes
from emcm_plugin.tables.stacking import stack_rows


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
