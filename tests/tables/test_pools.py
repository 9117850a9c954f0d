"""Pools on a real cluster of two worker processes."""

import itertools
import os
from contextlib import suppress
from functools import partial
from pathlib import Path

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from lightgbm import LGBMRegressor
from sklearn.linear_model import Ridge
from support import (
    BOOTSTRAPPING,
    STRATEGIES,
    Offer,
    learner_for,
    make_messy,
    make_rows,
    messy_pipeline,
    picks,
)

import emcm_plugin as emcm
from emcm_plugin.tables.pools import DaskPool

pytestmark = pytest.mark.slow
ROWS, LABELS = make_rows(360)
X, Y, POOL = ROWS[:60], LABELS[:60], ROWS[60:]
UNEVEN = ((0, 7, 150, 0, 1, 142, 0), (2, 3))


@pytest.fixture(scope="module", autouse=True)
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    cluster = LocalCluster(n_workers=2, processes=True, **options)
    with Client(cluster) as client:
        yield client
    # Dask kills a worker that is slow to exit, as on a busy machine, and then raises.
    with suppress(TimeoutError):
        cluster.close()


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("model", [Ridge(), LGBMRegressor(n_estimators=3, verbose=-1)])
def test_an_array_gives_the_picks_of_memory(strategy, model):
    learner = learner_for(model, strategy, X, Y)
    positions, rows = learner.query(da.from_array(POOL, UNEVEN), n_instances=9, random_state=0)
    assert positions.tolist() == picks(strategy, model, POOL, X, Y, n=9)
    assert isinstance(rows, np.ndarray)
    np.testing.assert_array_equal(rows, POOL[positions])
    assert getattr(model, "n_jobs", None) is None


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_filtered_parquet_frame_gives_the_picks_of_memory(strategy, tmp_path):
    frame, y = make_messy(300)
    pool = frame[80:].reset_index(drop=True)
    keep = (pool.index < 30) | (pool.index > 110)
    dd.from_pandas(pool.assign(keep=keep), npartitions=6).to_parquet(tmp_path / "pool")
    lazy = dd.read_parquet(tmp_path / "pool")
    lazy = lazy[lazy["keep"]][list(frame.columns[::-1])]
    learner = learner_for(messy_pipeline(), strategy, frame[:80], y[:80])
    positions, rows = learner.query(lazy, n_instances=5, random_state=0)
    assert positions.tolist() == picks(strategy, learner, pool[keep], None, None)
    learner.teach(rows, np.ones(5))
    assert learner.X_training.index[80:].tolist() == pool.index[keep][positions].tolist()
    assert learner.X_training.dtypes.map(str).equals(frame.dtypes.map(str))


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_large_pool_is_not_gathered(strategy, monkeypatch):
    rows, gathered, take = make_rows(60_000, seed=1)[0], [], DaskPool.take
    monkeypatch.setattr(DaskPool, "take", lambda p, at: gathered.append(len(at)) or take(p, at))
    model = Ridge().fit(X, Y)
    assert picks(strategy, model, da.from_array(rows, (20_000, 5)), X, Y) == picks(
        strategy, model, rows, X, Y
    )
    assert sum(gathered) < 10_000


def test_measures_unknown_lengths_and_progress(capsys):
    model, lazy = Ridge().fit(X, Y), da.from_array(POOL, (70, 5))
    members = emcm.bootstrap_committee(model, X, Y)
    expected = emcm.expected_model_change(model, POOL[POOL[:, 0] > 0], committee=members)
    for scheduler in (None, "threads"):
        with dask.config.set({"scheduler": scheduler} if scheduler else {}):
            scores = emcm.expected_model_change(
                model, lazy[lazy[:, 0] > 0], committee=members, progress=True
            )
        np.testing.assert_allclose(scores, expected)
        assert "100%" in capsys.readouterr().err
    with pytest.raises(ValueError, match="empty"):
        emcm.qbc_sampling(model, lazy[lazy[:, 0] > 99], committee=members)


def test_a_run_time_plugin_reaches_each_worker_once(register, tmp_path):
    class Cubes:
        def __init__(self):
            self.log = tmp_path / "arrivals"

        def __setstate__(self, state):
            self.__dict__.update(state)
            with self.log.open("a") as log:
                print(os.getpid(), file=log)

        def __call__(self, rows):
            return rows**3

    model = Ridge().fit(X, Y)
    built_in = picks(emcm.emcm_linear_sampling, model, POOL, X, Y, n=20)
    register(Offer(Cubes().__call__))
    found = picks(emcm.emcm_linear_sampling, model, da.from_array(POOL, (10, 5)), X, Y, n=20)
    assert found == picks(emcm.emcm_linear_sampling, model, POOL, X, Y, n=20) != built_in
    arrivals = [
        pid for pid in (tmp_path / "arrivals").read_text().split() if int(pid) != os.getpid()
    ]
    assert 1 <= len(arrivals) == len(set(arrivals))


def test_a_worker_dies_mid_query(register, tmp_path, client):
    parent, marker = os.getpid(), tmp_path / "died"

    def dies_once(rows):
        if os.getpid() != parent and len(rows) == 150 and not Path(marker).exists():
            Path(marker).touch()
            os._exit(1)
        return rows

    register(Offer(dies_once))
    model = Ridge().fit(X, Y)
    found = picks(emcm.emcm_linear_sampling, model, da.from_array(POOL, UNEVEN), X, Y)
    assert marker.exists()
    assert found == picks(emcm.emcm_linear_sampling, model, POOL, X, Y)
    client.wait_for_workers(2, timeout=60)


def restless(n_stable):
    """A pool whose second partition is shuffled once it has been computed `n_stable` times."""
    calls = itertools.count()
    second = dask.delayed(lambda: POOL[::-1] if next(calls) >= n_stable else POOL)()
    return da.concatenate([da.zeros((20, 5)), da.from_delayed(second, POOL.shape, float)])


@pytest.mark.parametrize("strategy", [*BOOTSTRAPPING, emcm.igs_sampling, emcm.emcm_batch_sampling])
def test_a_pool_whose_order_changes_is_refused(strategy):
    learner = learner_for(Ridge(), strategy, X, Y)
    with dask.config.set(scheduler="synchronous"), pytest.raises(ValueError, match="persist"):
        learner.query(restless(1), n_instances=5)


@pytest.mark.parametrize("n_stable", [1, 2])
def test_rows_that_move_after_the_scan_are_refused(n_stable):
    learner = learner_for(Ridge(), emcm.qbc_sampling, X, Y)
    query = learner.query if n_stable == 2 else partial(emcm.qbc_sampling, learner)
    with dask.config.set(scheduler="synchronous"), pytest.raises(ValueError, match="persist"):
        query(restless(n_stable))


def test_rounding_and_new_objects_are_no_change_of_order():
    calls = itertools.count()

    def make():
        objects = [object() for _ in POOL]
        return pd.DataFrame({"x": POOL[:, 0] * (1 + 1e-15 * next(calls)), "thing": objects})

    with dask.config.set({"scheduler": "synchronous", "dataframe.convert-string": False}):
        pool = DaskPool(dd.from_delayed([dask.delayed(make)()], meta=make()), "X_pool", False)
        first, second = (pool.take(np.arange(5))["x"] for _ in range(2))
    np.testing.assert_allclose(first, second)
