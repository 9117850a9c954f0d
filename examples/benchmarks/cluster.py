"""Score a generated pool that is several times larger than a local Dask cluster's memory."""

import argparse
import time

import dask.array as da
from distributed import Client, LocalCluster
from lightgbm import LGBMRegressor
from modAL.models import ActiveLearner
from sklearn.datasets import make_friedman1

import emcm_plugin as emcm


def main() -> None:
    """Time each strategy through `learner.query`."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=50_000_000)
    parser.add_argument("--worker-memory", type=float, default=1.0, help="in GB")
    args = parser.parse_args()
    X, y = make_friedman1(1000, 20, noise=1.0, random_state=0)
    pool = da.random.default_rng(0).random((args.rows, 20), chunks=(250_000, 20))
    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        memory_limit=int(args.worker_memory * 1e9),
        host="127.0.0.1",
        dashboard_address=None,
    )
    with cluster, Client(cluster) as client:
        print(f"Pool: {pool.nbytes / 1e9:.1f} GB. Workers: 2 of {args.worker_memory} GB each.")
        for strategy in (emcm.emcm_gbdt_sampling, emcm.qbc_sampling, emcm.emcm_batch_sampling):
            learner = ActiveLearner(LGBMRegressor(verbose=-1), strategy, X, y)
            start = time.perf_counter()
            rows = learner.query(pool, n_instances=100, random_state=0)[1]
            print(f"{strategy.__name__}: {len(rows)} rows in {time.perf_counter() - start:.1f} s")
        peaks = client.run(lambda dask_worker: max(dask_worker.monitor.quantities["memory"]))
        print(f"Most memory that a worker was seen to hold: {max(peaks.values()) / 1e9:.2f} GB")


if __name__ == "__main__":
    main()
