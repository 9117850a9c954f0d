import gc
import os

# Tests run two at a time on tiny tables, where spinning OpenMP threads only slow each other.
# OMP_THREAD_LIMIT is no way out: a library may wait for ever for the threads that it asked for.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "Agg")

import matplotlib.pyplot as plt
import numpy as np
import pytest
from support import make_rows
from threadpoolctl import threadpool_limits

import emcm_plugin as emcm


def pytest_collection_finish():
    threadpool_limits(1)  # for the whole run, now that the libraries are loaded
    gc.freeze()  # or each full collection walks every imported library


@pytest.fixture
def data():
    """Labelled rows, their labels and a pool."""
    X, y = make_rows(200)
    return X[:80], y[:80], X[80:]


@pytest.fixture
def register():
    """Register plugins for the length of one test."""
    plugins = []

    def add(plugin):
        emcm.register_extractor(plugin)
        plugins.append(plugin)
        return plugin

    yield add
    for plugin in plugins:
        emcm.unregister_extractor(plugin)


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.random.seed(0)


@pytest.fixture(autouse=True)
def closed_figures():
    """Close a test's figures, since Matplotlib warns once twenty are open."""
    yield
    plt.close("all")
