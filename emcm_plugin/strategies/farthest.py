"""Farthest-first selection, exact on a pool of any size."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from emcm_plugin._typing import Floats, Matrix, Picks, Positions, Table
from emcm_plugin.models.model import Model, predict_mean, transform_rows
from emcm_plugin.query.inputs import Query
from emcm_plugin.strategies.repeats import labelled_last
from emcm_plugin.tables.containers import stored_width
from emcm_plugin.tables.distances import nearest
from emcm_plugin.tables.encoder import Encoder
from emcm_plugin.tables.pools import Scan
from emcm_plugin.tables.ranking import round_scores, tie_keys, top_indices
from emcm_plugin.tables.stacking import stack_points, stack_rows

_REFERENCE_ROWS = 1024  # a round number, not tuned: these give the levels and means
MIN_LEADERS, LEADERS_PER_PICK = 512, 4  # round numbers: they change the passes, not the picks


class Leaders(NamedTuple):
    """The rows farthest from the centres, farthest first."""

    positions: Positions
    squares: Floats


@dataclass
class FindLeaders:
    """The two halves of a scan for the `size` farthest rows that are not yet picked."""

    locate: Callable[[Table], list[Matrix]]
    centres: Sequence[Matrix]
    picked: list[int]
    size: int
    seed: int
    sign: int = 1  # -1 finds the nearest rows instead

    def visit(self, block: Table, offset: int) -> Leaders:
        """Return one block's leaders."""
        squares = self.sign * nearest(self.locate(block), self.centres)[1]
        positions = offset + np.arange(len(squares))
        is_open = ~np.isin(positions, self.picked)
        return self.merge([Leaders(positions[is_open], squares[is_open])])

    def merge(self, parts: list[Leaders]) -> Leaders:
        """Return the leaders among several blocks' leaders."""
        positions, squares = map(np.concatenate, zip(*parts, strict=True))
        best = top_indices(squares, positions, self.size, self.seed)
        return Leaders(positions[best], round_scores(squares[best]))


def farthest_first(
    search: FindLeaders,
    scan: Callable[[FindLeaders], Leaders],
    take: Callable[[Positions], Table],
    n: int,
) -> Picks:
    """Pick `n` more rows, each the farthest from the centres and from the earlier picks.

    A pick only ever shortens distances. So the leaders of one scan hold the true next pick for as
    long as the best of them stays ahead of where the last of them began; then we scan again.
    """
    distances: list[float] = []
    while len(distances) < n:
        positions, squares = scan(search)
        points, keys = search.locate(take(positions)), tie_keys(positions, search.seed)
        is_complete = len(positions) < search.size
        floor = (0.0, np.inf) if is_complete else (float(squares[-1]), int(keys[-1]))
        chosen = []
        while len(distances) < n:
            best = top_indices(squares, positions, 1, search.seed)[0]
            if (-squares[best], int(keys[best])) > (-floor[0], floor[1]):
                break
            chosen.append(best)
            distances.append(float(np.sqrt(squares[best])))
            to_pick = nearest(points, [space[[best]] for space in points])[1]
            squares = np.minimum(squares, round_scores(to_pick))
            squares[best] = -1
        search.picked = search.picked + positions[chosen].tolist()
        search.centres = [
            stack_points([old, new[chosen]])
            for old, new in zip(search.centres, points, strict=True)
        ]
    return np.array(search.picked, dtype=np.intp), np.array(distances)


@dataclass
class _Space:
    """Where rows lie: by their inputs and, if there are `predictors`, by their predictions."""

    transformers: list[Model]
    encoder: Encoder
    predictors: list[Model]

    @classmethod
    def of(cls, query: Query, reference: Table, with_outputs: bool) -> "_Space":
        models = query.models if query.is_fitted else []
        return cls(models, Encoder(query.features(reference)), models if with_outputs else [])

    def __call__(self, rows: Table) -> list[Matrix]:
        points = self.encoder(transform_rows(self.transformers, rows))
        return [points, predict_mean(self.predictors, rows)] if self.predictors else [points]


def _reference_rows(query: Query) -> Table:
    """Return the labelled rows with an even sample of the pool."""
    n_rows = query.pool.n_rows
    count = min(n_rows, _REFERENCE_ROWS)
    sample = query.pool.take(np.arange(count) * n_rows // count)
    return sample if query.X is None else stack_rows([query.X, sample])


def _scan(query: Query, space: _Space, search: FindLeaders) -> Leaders:
    return query.scan(Scan(search.visit, search.merge, stored_width(space(query.probe)[0])))


def _farthest(
    query: Query, space: _Space, centres: list[Matrix], picked: list[int], n: int
) -> Picks:
    search = FindLeaders(
        space, centres, picked, max(MIN_LEADERS, LEADERS_PER_PICK * n), query.tie_seed
    )
    picks = farthest_first(search, partial(_scan, query, space), query.pool.take, n)
    return labelled_last(query, picks)


def spread(query: Query) -> Picks:
    """Pick the rows farthest from the labelled ones and from each other."""
    reference = _reference_rows(query)
    space = _Space.of(query, reference, with_outputs=False)
    if query.X is not None:
        return _farthest(query, space, space(query.X), [], query.n)
    points = space(reference)[0]
    mean = np.asarray(points.mean(axis=0)).reshape(1, -1)
    mean = sparse.csr_matrix(mean) if sparse.issparse(points) else mean
    first = _scan(
        query, space, FindLeaders(space, [mean], [], 1, query.tie_seed, sign=-1)
    ).positions
    centres = space(query.pool.take(first))
    positions, distances = _farthest(query, space, centres, first.tolist(), query.n - 1)
    # The first pick has nothing to be far from, so it shares the second's score.
    return positions, np.concatenate([[distances.max(initial=0)], distances])
