"""Taking the units out of points."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from support import seeded

from emcm_plugin.tables.encoder import Scaler


@seeded
@given(st.integers(0, 999), st.integers(2, 300))
def test_sparse_and_dense_points_are_scaled_alike(seed, n_rows):
    rng = np.random.default_rng(seed)
    X = rng.normal([0, 5, -5, 0], size=(n_rows, 4)) * (
        rng.random((n_rows, 4)) < [0.5, 1, 0.9, 0.02]
    )
    dense, stored = (Scaler(rows)(rows)[1] for rows in (X, sparse.csr_matrix(X)))
    np.testing.assert_array_equal(stored.toarray(), dense)
