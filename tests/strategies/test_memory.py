"""A pool is read in blocks that allow for what the model holds for each row."""

import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.kernel_approximation import RBFSampler
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from support import USE_MODEL, make_rows, peak_memory, picks

import emcm_plugin as emcm

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:Stochastic Optimizer")]
POOL = make_rows(30_000, seed=1)[0]

# Each holds 240 MB or more if it predicts the whole pool at once.
WIDE = {
    "first layer": (MLPRegressor(hidden_layer_sizes=(1000, 4), max_iter=1, random_state=0), 60, 1),
    "kernel": (KernelRidge(), 1000, 1),
    "step": (make_pipeline(RBFSampler(n_components=1000), PCA(5), Ridge()), 60, 1),
    "targets": (Ridge(), 60, 100),
}


@pytest.mark.parametrize(("model", "n_labelled", "n_targets"), WIDE.values(), ids=WIDE)
@pytest.mark.parametrize("strategy", USE_MODEL[1:])
def test_memory_is_bounded(strategy, model, n_labelled, n_targets):
    X, y = make_rows(n_labelled)
    y = np.squeeze(y[:, None] + np.random.default_rng(0).normal(size=(n_labelled, n_targets)))
    model.fit(X, y)
    with peak_memory() as peak:
        picks(strategy, model, POOL, X, y)
    # The batch rule also holds its shortlist's covariances.
    assert peak[0] < (200e6 if strategy is emcm.emcm_batch_sampling else 100e6)
