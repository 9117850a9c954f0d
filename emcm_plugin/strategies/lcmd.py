"""LCMD on a committee's predictions."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from emcm_plugin.aliases import Estimator, FitParams, Picks, Seed, Table
from emcm_plugin.batch.rule import spread
from emcm_plugin.query.diagnostics import warn_if_uninformative
from emcm_plugin.query.inputs import Query
from emcm_plugin.query.members import convene, scan_with
from emcm_plugin.selection.clusters import LargestCluster
from emcm_plugin.selection.greedy import Batch, descending
from emcm_plugin.selection.ranking import settled
from emcm_plugin.strategies.docstrings import documented
from emcm_plugin.strategies.repeats import labelled_last
from emcm_plugin.strategies.scored import KeepRows
from emcm_plugin.tables.coordinates import LARGEST

MAX_CLUSTERED_ROWS = 100_000  # a round number, not tuned: it bounds time and memory


@documented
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
    sample of that size is clustered.

    Parameters
    ----------
    {parameters}

    Returns
    -------
    {picks}
    """
    query = Query(regressor, X_pool, n_instances, X_training, y_training, random_state, progress)
    members = convene(query, n_members, n_jobs, fit_params, committee, with_phi=False)
    n_rows = query.pool.n_rows
    size = min(n_rows, max(MAX_CLUSTERED_ROWS, query.n))
    sample = query.rng.choice(n_rows, size, replace=False)
    keep = KeepRows(members.deviations, np.sort(sample), LARGEST)
    points, extent = scan_with(query, members, keep.visit, keep.merge)
    if warn_if_uninformative(query, extent):
        return spread(query)
    centres = points[:0] if query.X is None else settled(members.deviations(query.X)[0])
    batch = Batch(tiers=np.zeros(size, dtype=int))
    # In the sample's random order, which decides ties.
    batch.fill(LargestCluster(points[np.argsort(np.argsort(sample))], centres), query.n)
    return labelled_last(query, (sample[batch.picks], descending(np.sqrt(batch.gains))))
