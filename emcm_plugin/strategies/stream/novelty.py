"""How new an arriving row is: its distance to the rows that are labelled or were taken."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from emcm_plugin._typing import Floats, Mask, Matrix, Positions, Table
from emcm_plugin.extractors.super_features import SuperFeatures
from emcm_plugin.models.model import Model, transform_rows
from emcm_plugin.strategies.query import Query
from emcm_plugin.strategies.stream.rate import Window
from emcm_plugin.tables.containers import copy_of, evenly_spaced, take_rows, to_dense
from emcm_plugin.tables.distances import Centres
from emcm_plugin.tables.encoder import CellEncoder
from emcm_plugin.tables.row_keys import RowSet
from emcm_plugin.tables.stacking import side_by_side, stack_points, stack_rows

# Round numbers that bound a row's cost, however long the stream.
REMEMBERED = 1024  # taken rows; as many of the latest labelled ones; and as many earlier ones
_FIRST_ROWS = 64  # these give the inputs their scales, if no labelled rows are known
_LATEST = 32  # of the latest rows: their labels show a change, and their median is the origin
_LOOK_AHEAD = 32  # rows that are measured together, and again if one of them is taken

_ROUNDING = 1e-24  # of a typical squared norm: a copy may be this far, if it was embedded apart


class Memory:
    """What a sampler remembers of the rows that it has seen. It is bounded.

    Parameters
    ----------
    taken : table or None
        The latest rows that were taken, and have not been seen among the labelled rows.
    latest_labels : tuple
        The count of the labels when that was last looked at, and the last few of them.
    n_since : int
        How many of the rows were taken since then. The others' labels are overdue.
    first_rows : table or None
        The first rows that arrived while none could be scored.
    gaps : iterable of float
        The members' gaps on the latest rows.
    """

    def __init__(
        self,
        taken: Table | None = None,
        latest_labels: tuple[Any, ...] = (),
        n_since: int = 0,
        first_rows: Table | None = None,
        gaps: Iterable[float] = (),
    ) -> None:
        self.taken = taken
        self.latest_labels = latest_labels
        self.n_since = n_since
        self.first_rows = first_rows
        self.gaps = Window(gaps)

    def state(self) -> dict[str, Any]:
        """Return the arguments of an equal memory."""
        return vars(self) | {"gaps": list(self.gaps.values)}

    @property
    def n_first_rows_missing(self) -> int:
        """How many more rows must arrive before they can give the inputs their scales."""
        return _FIRST_ROWS - (0 if self.first_rows is None else int(self.first_rows.shape[0]))

    def add_first_rows(self, rows: Table) -> None:
        """Keep rows that could not be scored, until there are enough."""
        if self.n_first_rows_missing:
            self.first_rows = _appended(self.first_rows, rows)

    def add_taken(self, rows: Table) -> None:
        """Keep rows that were taken."""
        self.taken = _appended(self.taken, rows)
        self.n_since += rows.shape[0]

    def waiting_rows(self, query: Query) -> Table | None:
        """Return the taken rows in a query's form, once those that it has labelled are dropped."""
        # The count alone would miss new labels, if the user drops as many old ones.
        labels = () if query.y is None else (len(query.y), query.y[-_LATEST:].tobytes())
        if self.taken is not None:
            try:
                self.taken = query.schema.conform(self.taken, "X")
            except ValueError:  # they came before the model had columns to hold them to
                self.taken = None
        if self.taken is not None and labels not in ((), self.latest_labels):
            waiting = np.flatnonzero(~RowSet(query.X).contains(self.taken))
            self.taken = take_rows(self.taken, waiting) if len(waiting) else None
            self.n_since = 0
        self.latest_labels = labels
        return self.taken


def _appended(table: Table | None, rows: Table) -> Table:
    """Return a copy of the latest of some rows, with new ones at the end."""
    both = rows if table is None else stack_rows([table, rows])
    return copy_of(take_rows(both, slice(-REMEMBERED, None)))


@dataclass
class InSuperFeatures:
    """Places rows in the super features of some models."""

    models: Sequence[Model]
    super_features: Sequence[SuperFeatures]

    def __call__(self, rows: Table) -> Matrix:
        """Return a point for each row."""
        parts = []
        for model, phi in zip(self.models, self.super_features, strict=True):
            with model.reading("X"):
                features = model.features(rows)
            parts.append(phi.unverified(features))
        return parts[0] if len(parts) == 1 else side_by_side(parts)


class InInputs:
    """Places rows in what a model's last step sees, with numbers in standard deviations."""

    def __init__(self, models: Sequence[Model], reference: Table) -> None:
        self.models = models
        features = transform_rows(models, reference)
        self.encoder = CellEncoder(features)
        points = self.encoder(features)
        self.scales = np.ones(points.shape[1])
        if not sparse.issparse(features):
            n_numbers = len(self.encoder.means)  # one-hot columns follow
            spreads = to_dense(points[:, :n_numbers]).std(axis=0)
            self.scales[:n_numbers] /= np.where(
                spreads > 1e-12 * abs(self.encoder.means), spreads, 1
            )

    def __call__(self, rows: Table) -> Matrix:
        """Return a point for each row."""
        points = self.encoder(transform_rows(self.models, rows))
        return (
            points.multiply(self.scales).tocsr()
            if sparse.issparse(points)
            else points * self.scales
        )


class Novelty:
    """The points of the labelled rows, and of the latest rows that were taken."""

    def __init__(self, embed: Callable[[Table], Matrix], query: Query, memory: Memory) -> None:
        self.embed = embed
        self.origin: Floats | None = None
        self.rounding = 0.0
        self.labelled: Centres | None = None
        self.taken: Centres | None = None
        self.is_overdue: Mask = np.zeros(0, dtype=bool)  # for each taken row
        if query.X is not None:
            self.labelled = self._centres(embed(take_rows(query.X, _kept(query.X.shape[0]))))
        taken = memory.waiting_rows(query)
        if taken is None:
            return
        n_overdue = 0 if query.X is None else max(taken.shape[0] - memory.n_since, 0)
        for rows, is_overdue in ((slice(n_overdue), True), (slice(n_overdue, None), False)):
            for points in _embedded(embed, take_rows(taken, rows)):
                self.add(points, is_overdue)

    def add(self, points: Matrix, is_overdue: bool = False) -> None:
        """Remember the points of rows that were taken."""
        self.is_overdue = np.append(self.is_overdue, [is_overdue] * points.shape[0])[-REMEMBERED:]
        if self.taken is not None:
            points = stack_points([self.taken.points, points])[-REMEMBERED:]
        self.taken = self._centres(points)

    def nearest(self, points: Matrix) -> Iterator[tuple[float, bool]]:
        """Yield the squared distance to the nearest row, and whether its label is overdue.

        Rows that are added meanwhile count. The distance is infinite while there are none at all.
        """
        to_labelled = np.full(points.shape[0], np.inf)
        if self.labelled is not None:
            _, to_labelled = self.labelled.nearest(points)
        at = 0
        while at < len(to_labelled):
            taken = self.taken
            ahead = slice(at, at + _LOOK_AHEAD)
            for found in self._with_taken(points[ahead], to_labelled[ahead]):
                yield found
                at += 1
                if self.taken is not taken:
                    break

    def _with_taken(self, points: Matrix, squares: Floats) -> Iterator[tuple[float, bool]]:
        is_overdue = np.zeros(len(squares), dtype=bool)
        if self.taken is not None:
            closest, to_taken = self.taken.nearest(points)
            is_overdue = self.is_overdue[closest] & (to_taken < squares)
            squares = np.minimum(squares, to_taken)
        squares = squares * (squares > self.rounding)
        return zip(squares.tolist(), is_overdue.tolist(), strict=True)

    def _centres(self, points: Matrix) -> Centres:
        if self.origin is None and not sparse.issparse(points):
            self.origin = np.median(points[-_LATEST:], axis=0)  # which no wild row moves
            self.rounding = _ROUNDING * float(self.origin @ self.origin)
        return Centres(points, self.origin)


def _kept(n_labelled: int) -> Positions:
    """Return the positions of the latest labelled rows, and of an even sample of the others."""
    n_earlier = max(n_labelled - REMEMBERED, 0)
    return np.append(evenly_spaced(n_earlier, REMEMBERED), np.arange(n_earlier, n_labelled))


def _embedded(embed: Callable[[Table], Matrix], rows: Table) -> Iterator[Matrix]:
    """Yield the points of those rows that the model takes. Some came before it was fitted."""
    if not rows.shape[0]:
        return
    with suppress(ValueError):
        yield embed(rows)
        return
    middle = rows.shape[0] // 2
    if middle:
        yield from _embedded(embed, take_rows(rows, slice(middle)))
        yield from _embedded(embed, take_rows(rows, slice(middle, None)))
