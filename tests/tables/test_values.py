"""Cells and rows that are not plain floats: dates, levels, arrays, images and enormous values."""

import datetime as dt
from types import SimpleNamespace

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from modAL.models import ActiveLearner
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from support import STRATEGIES, USE_MODEL, make_rows, picks

import emcm_plugin as emcm
from emcm_plugin.tables.row_keys import row_hashes

DAYS = [dt.date(2024, 3, 1), dt.date(2024, 3, 11), dt.date(9999, 12, 31), dt.date(1, 1, 2)]


def stamps(days, unit="s"):
    return pd.Series(np.array(days, f"M8[{unit}]"))


DATES = {
    "seconds": lambda days: pd.DataFrame({"day": stamps(days)}),
    "zoned": lambda days: pd.DataFrame({"day": stamps(days, "us").dt.tz_localize("UTC")}),
    "objects": lambda days: pd.DataFrame({"day": days}),
    "arrow": lambda days: pd.DataFrame({"day": pd.array(days, pd.ArrowDtype(pa.date32()))}),
    "polars": lambda days: pl.DataFrame({"day": days}),
    "numpy": lambda days: np.array(days, "M8[D]")[:, None],
}


@pytest.mark.parametrize(
    ("known", "pool"),
    [
        *((make, make) for make in DATES.values()),
        (lambda days: pd.DataFrame({"day": stamps(days, "ns")}), DATES["seconds"]),
        (DATES["polars"], DATES["seconds"]),
        (DATES["seconds"], DATES["polars"]),
    ],
)
def test_far_dates_count_in_days(known, pool):
    positions, scores = emcm.greedy_sampling(None, pool(DAYS), 4, X_training=known(DAYS[:1]))
    assert positions.tolist() == [2, 3, 1, 0]
    np.testing.assert_allclose(scores, [abs((DAYS[at] - DAYS[0]).days) for at in positions])


LEVELS = [pl.String, pl.Categorical, pl.Enum(["c", "b", "a"]), pl.Enum(["a", "b", "c", "d"])]


@pytest.mark.parametrize("known", [*LEVELS, pl.Enum(["b", "a"])])
@pytest.mark.parametrize("new", [*LEVELS, "pandas"])
def test_polars_levels_match_by_value(known, new):
    X = pl.DataFrame({"kind": pl.Series(["a", "b"], dtype=known)})
    cells = ["b", "c", "a"]
    pool = pd.DataFrame({"kind": cells}) if new == "pandas" else None
    pool = pl.DataFrame({"kind": pl.Series(cells, dtype=new)}) if pool is None else pool
    learner = ActiveLearner(DummyRegressor(), emcm.greedy_sampling, X, [0.0, 1])
    learner.teach(learner.query(pool)[1], [2.0])
    assert learner.X_training["kind"].to_list() == ["a", "b", "c"]
    assert learner.X_training["kind"].dtype.base_type() == known.base_type()


def graded(levels):
    X, y = make_rows(40)
    frame = pd.DataFrame({"x": X[:, 0], "grade": pd.Series(levels * 20, dtype=object)})
    encoder = (OneHotEncoder(handle_unknown="ignore"), ["grade"])
    model = make_pipeline(make_column_transformer(encoder, remainder="passthrough"), Ridge())
    return model.fit(frame, y), frame, y


@pytest.mark.parametrize("levels", [[1, 2], [True, None], DAYS[:2]])
def test_dask_text_that_stands_for_other_objects_is_refused(levels):
    model, frame, y = graded(levels)
    with pytest.raises(ValueError, match="'grade'.*convert-string"):
        picks(emcm.qbc_sampling, model, dd.from_pandas(frame, 2), frame, y)
    with pytest.raises(ValueError, match="'grade'.*convert-string"):
        emcm.super_features(model, dd.from_pandas(frame, 2))
    with dask.config.set({"dataframe.convert-string": False}):
        phi = emcm.super_features(model, dd.from_pandas(frame, 2))
    np.testing.assert_array_equal(phi[:, 1:], model[0].transform(frame))


def test_text_is_refused_only_where_it_could_be_a_number():
    X = pd.DataFrame({"grade": ["n/a", 3]})
    for cell in ("n/a", "new"):
        emcm.random_sampling(
            None, pd.DataFrame({"grade": [cell, "x"]}, dtype="string"), X_training=X
        )
    with pytest.raises(ValueError, match="'grade'.*such as 3"):
        emcm.random_sampling(None, pd.DataFrame({"grade": ["3"]}, dtype="string"), X_training=X)


def test_dask_text_keeps_the_training_rows_missing_marker():
    model, frame, y = graded(["a", None])
    members = emcm.bootstrap_committee(model, frame, y)
    np.testing.assert_allclose(
        emcm.committee_variance(
            model, dd.from_pandas(frame, 2), committee=members, X_training=frame
        ),
        np.var([member.predict(frame) for member in members], axis=0),
    )


@pytest.mark.parametrize(
    "cell",
    [
        np.array,
        list,
        pd.Series,
        sparse.csr_matrix,
        lambda v: {"v": v},
        lambda v: SimpleNamespace(v=v),
    ],
)
def test_long_cells_that_differ_in_the_middle_are_not_copies(cell):
    vectors = 1 + np.eye(3000)[[1500, 1501, 1500]]
    column = np.empty(3, dtype=object)
    for row, vector in enumerate(vectors):
        column[row] = cell(vector)
    first, second, third = row_hashes(pd.DataFrame({"cell": column}))
    assert first == third != second


def test_hashes_follow_values_and_not_containers():
    X = np.indices((5,) * 6).reshape(6, -1).T - 2
    expected = row_hashes(X)
    assert len(set(expected)) == len(X)
    frame = pd.DataFrame(X)
    for same in (-(-1.0 * X), sparse.csr_matrix(X), frame, frame.astype("Int8"), X.astype(object)):
        np.testing.assert_array_equal(row_hashes(same), expected)
    assert len(set(row_hashes(2**60 + np.arange(9)[:, None]))) == 9
    mixed = np.array([[1], ["a"], [None]], dtype=object)
    assert row_hashes(mixed).tolist() == [row_hashes(mixed[[at]])[0] for at in range(3)]


@pytest.mark.parametrize(
    "pack",
    [
        lambda X: pd.DataFrame({"first": X[:, 0], "rest": list(X[:, 1:])}),
        lambda X: pl.DataFrame({"all": X}),
        lambda X: pl.DataFrame({"all": X.tolist()}),
        lambda X: X.reshape(len(X), 1, -1),
    ],
)
def test_arrays_in_cells_have_distances(pack, data):
    X, _, pool = data
    distances = cdist(pool, X).min(axis=1)
    positions, scores = emcm.greedy_sampling(None, pack(pool), X_training=pack(X))
    assert positions == distances.argmax() and scores == pytest.approx(distances.max())


def flat(images):
    return images.reshape(len(images), -1)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_images_are_picked_as_their_flat_rows_are(strategy):
    X, y = make_rows(90, 6)
    images = X.reshape(-1, 2, 3)
    model = make_pipeline(FunctionTransformer(flat), Ridge())
    learner = ActiveLearner(model, strategy, images[:40], y[:40])
    positions, rows = learner.query(images[40:], n_instances=5, random_state=0)
    assert positions.tolist() == picks(strategy, model[-1], X[40:], X[:40], y[:40])
    learner.teach(rows, np.ones(5))


class FromBundle(RegressorMixin, BaseEstimator):
    def fit(self, bundle, y):
        self.ridge_ = Ridge().fit(bundle.rows, y)
        self.coef_ = self.ridge_.coef_
        return self

    def predict(self, bundle):
        return self.ridge_.predict(bundle.rows)


@pytest.mark.parametrize(
    "strategy", [s for s in STRATEGIES if "emcm" not in s.__name__] + USE_MODEL[-1:]
)
def test_a_step_may_return_an_object_of_its_own(strategy, data):
    X, y, pool = data
    model = make_pipeline(FunctionTransformer(lambda X: SimpleNamespace(rows=X)), FromBundle())
    found = picks(strategy, model.fit(X, y), pool, X, y)
    if strategy is emcm.emcm_batch_sampling:  # it knows more about a bare Ridge
        assert len(set(found)) == 5
    else:
        assert found == picks(strategy, Ridge().fit(X, y), pool, X, y)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("strategy", [*USE_MODEL, emcm.greedy_sampling])
@pytest.mark.parametrize("value", [-1e160, 1e300])
def test_enormous_cells_are_refused(strategy, value, data):
    X, y, pool = data
    pool[60:70, 0] = value * np.linspace(0.5, 1, 10)
    with pytest.raises(ValueError, match="too large"):
        picks(strategy, Ridge().fit(X, y), pool, X, y)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_matrix])
def test_a_far_row_does_not_blur_the_distances_of_others(convert, data):
    X, _, pool = data
    X[:9, 0] = pool[:40, 0] = 1e20
    distances = cdist(pool, X).min(axis=1)
    positions, scores = emcm.greedy_sampling(None, convert(pool), X_training=convert(X))
    assert positions == distances.argmax() and scores == pytest.approx(distances.max())


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_sequences_of_any_length_through_a_step_that_returns_lists(strategy):
    X, y = make_rows(70, 3)
    sequences = pd.Series([np.append(row, np.zeros(at % 4)) for at, row in enumerate(X)])
    heads = FunctionTransformer(lambda series: [list(cell[:3]) for cell in series])
    model = make_pipeline(heads, GradientBoostingRegressor(n_estimators=5, random_state=0))
    learner = ActiveLearner(model, strategy, sequences[:40], y[:40])
    positions, rows = learner.query(sequences[40:], n_instances=5, random_state=0)
    assert positions.tolist() == picks(strategy, model[-1], X[40:], X[:40], y[:40])
    learner.teach(rows, np.ones(5))
