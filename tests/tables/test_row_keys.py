"""Which rows are the same experiment."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

from emcm_plugin.tables.row_keys import Experiments

CONTAINERS = [np.asarray, sparse.csr_matrix, pd.DataFrame, pl.DataFrame, lambda X: X.astype(object)]
to_15_digits = np.vectorize(lambda cell: float(f"{cell:.15g}"))


@pytest.mark.parametrize("container", CONTAINERS)
def test_a_trip_through_a_spreadsheet_changes_no_key(container):
    X = np.random.default_rng(0).normal(size=(200, 3)) * [1, 1e-9, 1] + [0, 0, 1e9]
    X[:2, 0] = 0.1 + 0.2, 0.1 + 0.2 - 0.3
    saved, narrow = to_15_digits(X), X.copy()
    saved[:2, 0], narrow[:, :2] = (0.3, 0), X[:, :2].astype(np.float32)
    expected = Experiments(X).keys(X)
    experiments = pickle.loads(pickle.dumps(Experiments(container(X))))
    assert len(set(expected)) == 200
    for rows in (X, saved, narrow):
        np.testing.assert_array_equal(experiments.keys(container(rows)), expected)


@pytest.mark.parametrize(
    "column",
    [
        1e9 + np.arange(9) / 100,
        np.append(1.7e9 + np.arange(8), 0),
        1.7e15 + np.arange(9),
        2**60 + np.arange(9),
        10.0 ** np.arange(-24, 1, 3),
        1e-60 * np.arange(9),
        1e60 * np.arange(9),
    ],
)
def test_close_settings_stay_distinct(column):
    for rows in (column[:, None], pd.DataFrame({"x": column, "text": "a"})):
        assert len(set(Experiments(rows).keys(rows))) == 9


@pytest.mark.parametrize("container", CONTAINERS)
def test_only_the_named_columns_count(container):
    rows = container(np.array([[1.0, 5, 2], [1, 6, 2], [1, 6, 3]]))
    first, second, third = Experiments(rows, np.array([0, 2])).keys(rows)
    assert first == second != third
