"""Largest cluster, maximum distance (Holzmüller and others, arXiv:2203.09410)."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from emcm_plugin._api import public
from emcm_plugin._typing import (
    Advance,
    Estimator,
    FitParams,
    Floats,
    Mask,
    Matrix,
    Picks,
    Seed,
    Table,
)
from emcm_plugin.strategies.committee import build_committee
from emcm_plugin.strategies.farthest import farthest_first
from emcm_plugin.strategies.qbc import deviations
from emcm_plugin.strategies.query import Query, no_progress
from emcm_plugin.strategies.repeats import labelled_last
from emcm_plugin.strategies.selection import evaluate_pool, warn_if_uninformative
from emcm_plugin.tables.distances import nearest
from emcm_plugin.tables.encoder import LARGEST
from emcm_plugin.tables.pools import BLOCK_CELLS
from emcm_plugin.tables.ranking import non_increasing, round_scores

MAX_CLUSTERED_ROWS = 100_000  # a round number, not tuned: it bounds time and memory
_ROWS_PER_PICK = 16  # the fewest clustered for each pick, if coordinates are many; not tuned


@public
def lcmd_sampling(
    regressor: Estimator,
    X_pool: Table,
    n_instances: int = 1,
    *,
    X_training: Table | None = None,
    y_training: Any = None,
    random_state: Seed = None,
    n_members: int = 10,
    n_jobs: int | None = None,
    fit_params: FitParams = None,
    committee: Iterable[Estimator] | None = None,
    progress: bool = False,
) -> Picks:
    """Pick by largest cluster, maximum distance (Holzmüller and others, arXiv:2203.09410).

    Labelled and picked rows are cluster centres. Each pick is the farthest row of the cluster with
    the largest sum of squared distances. Following Kirsch (arXiv:2302.08981), a row's coordinates
    are the members' predictions minus their mean. Of a pool of more than 100,000 rows, a uniform
    sample of that size is clustered, or a smaller one if there are more than 20 coordinates.

    Parameters
    ----------
    $parameters

    Returns
    -------
    $picks
    """
    query = Query.read(
        regressor, X_pool, n_instances, X_training, y_training, random_state, progress
    )
    ensemble = build_committee(query, n_members, n_jobs, fit_params, committee, with_phi=False)
    n_rows = query.pool.n_rows
    sample_size = _sample_size(query, ensemble.n_members * ensemble.n_outputs)
    sample = query.rng.choice(n_rows, sample_size, replace=False)
    points, summary = evaluate_pool(query, ensemble, deviations, np.sort(sample), limit=LARGEST)
    if warn_if_uninformative(query, summary):
        return farthest_first(query)
    # Back from the pool's order to the sample's random one, which decides ties.
    points = points[np.argsort(np.argsort(sample))]
    centres = points[:0]
    if query.X is not None:
        centres = round_scores(deviations(ensemble, query.X)[0])
    with query.progress_bar("Picking", query.n_instances, "row") as advance:
        picks, squares = LargestCluster(points, centres).pick(query.n_instances, advance)
    return labelled_last(query, (sample[picks], non_increasing(np.sqrt(squares))))


def _sample_size(query: Query, n_coordinates: int) -> int:
    """Return how many rows to cluster: fewer if each has many coordinates, but enough to choose."""
    n_held = max(BLOCK_CELLS // n_coordinates, _ROWS_PER_PICK * query.n_instances)
    return min(query.pool.n_rows, max(min(n_held, MAX_CLUSTERED_ROWS), query.n_instances))


class LargestCluster:
    """Points, each in the cluster of its nearest centre, of which picks become new centres."""

    def __init__(self, points: Matrix, centres: Matrix) -> None:
        self.points = points
        self.n_centres = centres.shape[0]
        if not self.n_centres:
            # The paper then starts from the largest norm, which is the distance to zero.
            centres = np.zeros((1, points.shape[1]))
        self.cluster, self.squares = nearest([points], [centres])

    def pick(self, n: int, advance: Advance = no_progress) -> Picks:
        """Return the next `n` centres, and their squared distances when they were picked."""
        is_open = np.ones(len(self.squares), dtype=bool)
        picks = []
        squares = []
        for _ in range(n):
            gains = self.gains()
            pick = first_best(gains, is_open)
            picks.append(pick)
            squares.append(gains[pick])
            is_open[pick] = False
            self.add(pick)
            advance(1)
        return np.array(picks), np.array(squares)

    def gains(self) -> Floats:
        """Return squared distances within the largest cluster, and zero elsewhere."""
        sizes = np.bincount(self.cluster, weights=self.squares)
        largest = round_scores(sizes.astype(float)).argmax()
        return np.where(self.cluster == largest, self.squares, 0.0)

    def add(self, pick: int) -> None:
        """Make a point a centre."""
        _, squares = nearest([self.points], [self.points[[pick]]])
        moves = (squares < self.squares) | (self.n_centres == 0)
        self.cluster[moves] = self.n_centres
        self.squares[moves] = squares[moves]
        self.n_centres += 1


def first_best(scores: Floats, is_eligible: Mask) -> int:
    """Return the first eligible index whose score is the highest, to within rounding."""
    best = scores[is_eligible].max()
    return int(np.argmax(is_eligible & (scores >= best - 1e-9 * abs(best))))
