import gc
import os

# Tests run two at a time on tiny tables, where OpenMP threads only wait for each other.
os.environ.setdefault("OMP_THREAD_LIMIT", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "Agg")

import matplotlib.pyplot as plt
import numpy as np
import pytest
from support import make_rows

import emcm_plugin as emcm


def pytest_collection_finish():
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
