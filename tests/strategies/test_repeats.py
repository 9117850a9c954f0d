"""Labelled rows that are left in the pool come last."""

import dask.array as da
import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import Ridge
from sklearn.tree import DecisionTreeRegressor
from support import STRATEGIES, TOP_K, make_messy, messy_pipeline, picks

import emcm_plugin as emcm
from emcm_plugin.tables import pools


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_matrix, lambda X: da.from_array(X, 50)])
def test_every_unlabelled_row_comes_first(strategy, convert, data):
    X, y, pool = data
    # A full tree predicts a known label everywhere, so iGS scores many rows zero.
    model = DecisionTreeRegressor(random_state=0).fit(X, y)
    rows = convert(np.vstack([X, pool[:6], X]))
    positions, scores = strategy(model, rows, 9, X_training=X, y_training=y, random_state=0)
    assert sorted(positions[:6]) == list(range(80, 86))
    assert len(set(positions)) == 9 and (np.diff(scores) <= 0).all()


@pytest.mark.parametrize("strategy", TOP_K)
@pytest.mark.parametrize("block_cells", [100, pools.BLOCK_CELLS])
def test_the_rest_keep_their_published_order(strategy, block_cells, data, monkeypatch):
    X, y, pool = data
    X = 3 * X  # far out, so that they would lead
    monkeypatch.setattr(pools, "BLOCK_CELLS", block_cells)
    model, rows = Ridge().fit(X, y), np.vstack([X, pool])
    measure = (
        emcm.committee_variance if strategy is emcm.qbc_sampling else emcm.expected_model_change
    )
    scores = measure(model, rows, X_training=X, y_training=y, random_state=0)
    assert scores.argmax() < 80
    assert picks(strategy, model, rows, X, y) == (80 + np.argsort(-scores[80:])[:5]).tolist()


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_copies_are_recognised_in_other_dtypes(strategy):
    X, y = make_messy(64)
    pool = X.astype({"site": object, "solvent": "category", "cycles": "Float64"}).iloc[:, ::-1]
    model = messy_pipeline().fit(X[:60], y[:60])
    assert sorted(picks(strategy, model, pool, X[:60], y[:60], 4)) == [60, 61, 62, 63]


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_pool_with_nothing_new_is_reported(strategy, data):
    X, y, _ = data
    with pytest.warns(emcm.EmcmWarning, match="already labelled"):
        assert len(set(picks(strategy, Ridge().fit(X, y), X, X, y))) == 5
