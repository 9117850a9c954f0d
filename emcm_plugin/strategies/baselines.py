"""The strategies that need no committee: random, greedy and iGS."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from emcm_plugin._api import public
from emcm_plugin._typing import Estimator, Matrix, Picks, Seed, Table
from emcm_plugin.batch.rule import spread
from emcm_plugin.encoding.encoder import Encoder
from emcm_plugin.models.learners import labels_like, predict_mean, transformed
from emcm_plugin.models.model import Model
from emcm_plugin.pool.base import Scan, stored_width
from emcm_plugin.query.diagnostics import warn_if_constant
from emcm_plugin.query.inputs import Query
from emcm_plugin.selection.farthest import FindLeaders, Leaders, farthest_first
from emcm_plugin.strategies.formulas import Extent
from emcm_plugin.strategies.repeats import labelled_last
from emcm_plugin.tables.stacking import stack_rows

_REFERENCE_ROWS = 1024  # a round number, not tuned: these give the levels and means
MIN_LEADERS, LEADERS_PER_PICK = 512, 4  # round numbers: they change the passes, not the picks


@public
def random_sampling(
    regressor: Estimator,
    X_pool: Table,
    n_instances: int = 1,
    *,
    X_training: Table | None = None,
    y_training: Any = None,
    random_state: Seed = None,
    progress: bool = False,
) -> Picks:
    """Pick rows uniformly at random. It needs no labels, and every score is 1.

    Parameters
    ----------
    regressor : modAL learner or regressor
        An ActiveLearner, a CommitteeRegressor, or a bare estimator.
    X_pool : table of shape (n_rows, n_columns)
        The candidates: an array, list, sparse matrix, pandas or Polars frame, or Dask collection.
    n_instances : int, default=1
        The number of rows to pick.
    X_training : table or None, default=None
        The labelled rows. By default, the learner's own.
    y_training : array-like or None, default=None
        Their labels, of shape (n_labelled,) or (n_labelled, n_targets).
    random_state : int, RandomState, Generator or None, default=None
        Seeds every random choice, ties included. None follows `np.random.seed`.
    progress : bool, default=False
        Whether to show a progress bar for each pass over the pool.

    Returns
    -------
    positions : ndarray of int, shape (n_instances,)
        Distinct positions in the pool, best first. Copies of labelled rows come last.
    scores : ndarray of float, shape (n_instances,)
        What each pick was worth; they never increase.
    """
    query = Query.read(
        regressor, X_pool, n_instances, X_training, y_training, random_state, progress
    )
    query.check_rows()
    positions = query.rng.choice(query.pool.n_rows, query.n, replace=False)
    return labelled_last(query, (positions, np.ones(query.n)))


@public
def greedy_sampling(
    regressor: Estimator,
    X_pool: Table,
    n_instances: int = 1,
    *,
    X_training: Table | None = None,
    y_training: Any = None,
    random_state: Seed = None,
    progress: bool = False,
) -> Picks:
    """Pick, one by one, the row farthest from the labelled rows and the earlier picks.

    Distances are Euclidean, in the units that the model's last step sees, and they are the scores.
    With no labelled rows, the first pick is the row nearest to the pool's mean.

    Parameters
    ----------
    regressor : modAL learner or regressor
        An ActiveLearner, a CommitteeRegressor, or a bare estimator.
    X_pool : table of shape (n_rows, n_columns)
        The candidates: an array, list, sparse matrix, pandas or Polars frame, or Dask collection.
    n_instances : int, default=1
        The number of rows to pick.
    X_training : table or None, default=None
        The labelled rows. By default, the learner's own.
    y_training : array-like or None, default=None
        Their labels, of shape (n_labelled,) or (n_labelled, n_targets).
    random_state : int, RandomState, Generator or None, default=None
        Seeds every random choice, ties included. None follows `np.random.seed`.
    progress : bool, default=False
        Whether to show a progress bar for each pass over the pool.

    Returns
    -------
    positions : ndarray of int, shape (n_instances,)
        Distinct positions in the pool, best first. Copies of labelled rows come last.
    scores : ndarray of float, shape (n_instances,)
        What each pick was worth; they never increase.
    """
    query = Query.read(
        regressor, X_pool, n_instances, X_training, y_training, random_state, progress
    )
    query.check_rows()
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


@public
def igs_sampling(
    regressor: Estimator,
    X_pool: Table,
    n_instances: int = 1,
    *,
    X_training: Table | None = None,
    y_training: Any = None,
    random_state: Seed = None,
    progress: bool = False,
) -> Picks:
    """Pick by improved greedy sampling (Wu, Lin and Huang, arXiv:1808.04245).

    Each pick has the largest `min_j ||x - x_j|| * |f(x) - y_j|` over the labelled rows and the
    earlier picks, with the prediction `f` standing in for a pick's label.

    Parameters
    ----------
    regressor : modAL learner or regressor
        An ActiveLearner, a CommitteeRegressor, or a bare estimator.
    X_pool : table of shape (n_rows, n_columns)
        The candidates: an array, list, sparse matrix, pandas or Polars frame, or Dask collection.
    n_instances : int, default=1
        The number of rows to pick.
    X_training : table or None, default=None
        The labelled rows. By default, the learner's own.
    y_training : array-like or None, default=None
        Their labels, of shape (n_labelled,) or (n_labelled, n_targets).
    random_state : int, RandomState, Generator or None, default=None
        Seeds every random choice, ties included. None follows `np.random.seed`.
    progress : bool, default=False
        Whether to show a progress bar for each pass over the pool.

    Returns
    -------
    positions : ndarray of int, shape (n_instances,)
        Distinct positions in the pool, best first. Copies of labelled rows come last.
    scores : ndarray of float, shape (n_instances,)
        What each pick was worth; they never increase.
    """
    query = Query.read(
        regressor, X_pool, n_instances, X_training, y_training, random_state, progress
    )
    query.require_fitted()
    X, y = query.require_labels()
    query.check_rows()
    reference = _reference_rows(query)
    if warn_if_constant(query, Extent.of(query.predict(reference))):
        return spread(query)
    space = _Space.of(query, reference, with_outputs=True)
    points, predictions = space(X)
    return _farthest(query, space, [points, labels_like(y, predictions)], [], query.n)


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
        points = self.encoder(transformed(self.transformers, rows))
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
