"""Which rows are the same experiment, and which columns a model reads."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Binarizer, FunctionTransformer, OneHotEncoder, StandardScaler

from emcm_plugin.models.model import Model
from emcm_plugin.models.used_columns import input_columns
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


def choosing(*parts):
    return make_column_transformer(*parts)


PIPELINES = {
    "columns": ([choosing((StandardScaler(), ["a", "c"])), PCA(1)], [0, 2]),
    "function": ([FunctionTransformer(lambda X: X[["b"]])], [1]),
    "threshold": ([choosing((Binarizer(threshold=0.97), ["a"]))], [0]),
    "selector": ([choosing(("passthrough", ["a", "b"])), SelectKBest(f_regression, k=1)], [0, 1]),
    "inner selector": ([choosing((SelectKBest(f_regression, k=1), ["a", "b"]))], [0, 1]),
    "one level so far": (
        [choosing((OneHotEncoder(drop="first", handle_unknown="ignore"), ["d"]), (PCA(), ["a"]))],
        [0, 3],
    ),
    "all": ([choosing((OneHotEncoder(), ["d"]), (PCA(), ["a", "b", "c"]))], None),
}


@pytest.mark.parametrize("name", PIPELINES)
@pytest.mark.parametrize("is_fitted", [False, True])
def test_the_inputs_are_what_the_pipeline_is_told_to_read(name, is_fitted):
    rows = pd.DataFrame(np.random.default_rng(0).random((60, 3)), columns=list("abc"))
    rows["d"] = ["x"] * 30 + ["y"] * 30
    steps, expected = PIPELINES[name]
    model = clone(make_pipeline(*steps, Ridge()))
    if is_fitted:
        model.fit(rows[:20], rows["a"][:20])
    found = input_columns(Model(model), rows if is_fitted else pl.DataFrame(rows.to_dict("list")))
    assert (found if found is None else found.tolist()) == expected
