"""Farthest-first selection, exact on a pool of any size."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from emcm_plugin._typing import Advance, Floats, Matrix, Picks, Positions, Table
from emcm_plugin.models.model import Model, predict_mean, transform_rows
from emcm_plugin.strategies.query import Query
from emcm_plugin.strategies.repeats import labelled_last
from emcm_plugin.tables.containers import evenly_spaced, stored_width
from emcm_plugin.tables.distances import nearest
from emcm_plugin.tables.encoder import CellEncoder
from emcm_plugin.tables.pools import BLOCK_CELLS, Scan
from emcm_plugin.tables.ranking import round_scores, tie_keys, top_indices
from emcm_plugin.tables.stacking import stack_points, stack_rows

_REFERENCE_ROWS = 1024  # a round number, not tuned: these give the levels and means

# Round numbers, which change how often the pool is scanned, but not the picks.
MIN_LEADERS = 512
LEADERS_PER_PICK = 256  # as far as they fit in a block
_CHALLENGERS = 512

_NO_FLOOR = (0.0, np.inf)  # the rank of a row that is behind all others


def farthest_first(query: Query) -> Picks:
    """Pick the rows farthest from the labelled ones and from each other."""
    reference = reference_rows(query)
    embed = Embedding.from_query(query, reference, with_predictions=False)
    if query.X is not None:
        return farthest_from(query, embed, centres=embed(query.X))
    # With no labelled rows, start from the row nearest to the mean.
    points = embed(reference)[0]
    mean = np.asarray(points.mean(axis=0)).reshape(1, -1)
    if sparse.issparse(points):
        mean = sparse.csr_matrix(mean)
    first = _FindLeaders(embed, [mean], [], 1, query.tie_seed, sign=-1).run(query).positions
    centres = embed(query.pool.take(first))
    positions, distances = farthest_from(query, embed, centres, picked=first.tolist())
    # The first pick has nothing to be far from, so it shares the second's score.
    return positions, np.concatenate([[distances.max(initial=0)], distances])


def reference_rows(query: Query) -> Table:
    """Return the labelled rows with an even sample of the pool."""
    sample = query.pool.take(evenly_spaced(query.pool.n_rows, _REFERENCE_ROWS))
    return sample if query.X is None else stack_rows([query.X, sample])


@dataclass
class Embedding:
    """Places rows in the space of their inputs and, if asked, in that of their predictions."""

    models: list[Model]
    encoder: CellEncoder
    with_predictions: bool

    @classmethod
    def from_query(cls, query: Query, reference: Table, with_predictions: bool) -> "Embedding":
        """Learn from some rows how to encode what the model's last step sees."""
        models = query.models if query.is_fitted else []
        return cls(models, CellEncoder(query.features(reference)), with_predictions)

    def __call__(self, rows: Table) -> list[Matrix]:
        """Return the rows' points in each space."""
        points = self.encoder(transform_rows(self.models, rows))
        if self.with_predictions:
            return [points, predict_mean(self.models, rows)]
        return [points]


def farthest_from(
    query: Query, embed: Embedding, centres: list[Matrix], picked: Sequence[int] = ()
) -> Picks:
    """Fill the batch with rows, each the farthest from the centres and from the earlier picks.

    The positions start with those already `picked`, and the distances are of the others.
    """
    positions = list(picked)
    distances: list[float] = []
    n_wanted = query.n_instances - len(picked)
    n_held = BLOCK_CELLS // max(map(stored_width, centres))
    n_leaders = max(MIN_LEADERS, n_wanted, min(LEADERS_PER_PICK * n_wanted, n_held))
    with query.progress_bar("Picking", n_wanted, "row") as advance:
        while n_wanted := query.n_instances - len(positions):
            leaders = _FindLeaders(embed, centres, positions, n_leaders, query.tie_seed).run(query)
            points = embed(query.pool.take(leaders.positions))
            is_whole_pool = len(leaders.positions) < n_leaders
            floor = _NO_FLOOR if is_whole_pool else _rank(leaders, -1, query.tie_seed)
            chosen, squares = _pick_leaders(
                leaders, points, n_wanted, floor, query.tie_seed, advance
            )
            positions += leaders.positions[chosen].tolist()
            distances += np.sqrt(squares).tolist()
            centres = [
                stack_points([old, new[chosen]]) for old, new in zip(centres, points, strict=True)
            ]
    return labelled_last(query, (np.array(positions, dtype=np.intp), np.array(distances)))


class _Leaders(NamedTuple):
    """The rows farthest from the centres, farthest first, and their squared distances."""

    positions: Positions
    squares: Floats


def _rank(leaders: _Leaders, index: int, seed: int) -> tuple[float, float]:
    """Return what sorts rows as `top_indices` does: the farther first, and then the lower key."""
    return -float(leaders.squares[index]), int(tie_keys(leaders.positions[[index]], seed)[0])


def _pick_leaders(
    leaders: _Leaders,
    points: list[Matrix],
    n: int,
    floor: tuple[float, float],
    seed: int,
    advance: Advance,
) -> tuple[list[int], list[float]]:
    """Return up to `n` next picks among the leaders, by index, and their squared distances.

    A pick only ever shortens distances. So the leaders hold the true next pick for as long as the
    best of them is not behind the `floor`, where the best of the other rows may be. Many leaders
    are served in the same way by their own best few, and are updated for several picks at once.
    """
    positions, squares = leaders
    chosen: list[int] = []
    chosen_squares: list[float] = []
    has_many = len(positions) > _CHALLENGERS
    while len(chosen) < n:
        best = top_indices(squares, positions, _CHALLENGERS if has_many else 1, seed)
        few = _Leaders(positions[best], squares[best])
        if _rank(few, 0, seed) > floor:
            break
        if has_many:
            own_floor = min(floor, _rank(few, -1, seed))
            own_points = [space[best] for space in points]
            picks, found = _pick_leaders(few, own_points, n - len(chosen), own_floor, seed, advance)
            best = best[picks]
        else:
            found = few.squares.tolist()
            advance(1)
        chosen += best.tolist()
        chosen_squares += found
        _, squares_to_picks = nearest(points, [space[best] for space in points])
        squares = np.minimum(squares, round_scores(squares_to_picks))
        squares[best] = -1  # below any distance, so that it is not picked again
    return chosen, chosen_squares


@dataclass
class _FindLeaders:
    """A scan for the `size` farthest rows that are not yet picked."""

    embed: Embedding
    centres: Sequence[Matrix]
    picked: list[int]
    size: int
    seed: int
    sign: int = 1  # -1 finds the nearest rows instead

    def run(self, query: Query) -> _Leaders:
        """Return the leaders of the query's pool."""
        width = max(map(stored_width, self.embed(query.probe)))
        return query.scan(Scan(self._visit, self._merge, width))

    def _visit(self, block: Table, offset: int) -> _Leaders:
        _, squares = nearest(self.embed(block), self.centres)
        positions = offset + np.arange(len(squares))
        is_open = ~np.isin(positions, self.picked)
        return self._merge([_Leaders(positions[is_open], self.sign * squares[is_open])])

    def _merge(self, parts: list[_Leaders]) -> _Leaders:
        positions = np.concatenate([part.positions for part in parts])
        squares = np.concatenate([part.squares for part in parts])
        best = top_indices(squares, positions, self.size, self.seed)
        return _Leaders(positions[best], round_scores(squares[best]))
