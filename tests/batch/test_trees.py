"""The extra-trees that guess labels."""

import numpy as np
import pytest
from scipy import sparse
from support import make_rows

from emcm_plugin.batch.trees import ExtraTrees

X = make_rows(400)[0][:60]


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_matrix])
def test_half_of_the_trees_extrapolate_a_trend(convert):
    trees = ExtraTrees(convert(X), 3 * X[:, :1], np.ones(60), 8, np.random.default_rng(0))
    guesses = trees.guess(convert(np.array([[10.0, 0, 0, 0, 0]])))[0, :, 0]
    np.testing.assert_allclose(guesses[1::2], 30, rtol=0.01)
    assert (guesses[::2] <= 3 * X[:, 0].max()).all()
