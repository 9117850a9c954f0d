"""Which columns a model reads."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Binarizer, FunctionTransformer, OneHotEncoder, StandardScaler

from emcm_plugin.models.model import Model
from emcm_plugin.models.used_columns import input_columns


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


@pytest.mark.parametrize(("choices", "used"), [(["drop"], [0]), (["drop", "passthrough"], None)])
def test_a_column_that_a_search_may_keep_is_used(choices, used):
    rows = pd.DataFrame(np.random.default_rng(0).random((20, 2)), columns=["a", "b"])
    pipeline = make_pipeline(choosing(("passthrough", ["a"])), Ridge())
    search = GridSearchCV(pipeline, {"columntransformer__remainder": choices})
    np.testing.assert_equal(input_columns(Model(search), rows), used)
