"""Farthest-first selection, exact on a pool of any size."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from emcm_plugin._typing import Floats, Matrix, Picks, Positions, Table
from emcm_plugin.selection.distances import nearest, stack_points
from emcm_plugin.selection.ranking import settled, tie_keys, top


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
        best = top(squares, positions, self.size, self.seed)
        return Leaders(positions[best], settled(squares[best]))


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
            best = top(squares, positions, 1, search.seed)[0]
            if (-squares[best], int(keys[best])) > (-floor[0], floor[1]):
                break
            chosen.append(best)
            distances.append(float(np.sqrt(squares[best])))
            to_pick = nearest(points, [space[[best]] for space in points])[1]
            squares = np.minimum(squares, settled(to_pick))
            squares[best] = -1
        search.picked = search.picked + positions[chosen].tolist()
        search.centres = [
            stack_points([old, new[chosen]])
            for old, new in zip(search.centres, points, strict=True)
        ]
    return np.array(search.picked, dtype=np.intp), np.array(distances)
