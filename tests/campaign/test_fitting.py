"""The user's model gets the user's columns, and an honest error whatever it holds."""

import io
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from catboost import CatBoostRegressor
from hypothesis import given, settings
from hypothesis import strategies as st
from lightgbm import LGBMRegressor
from sklearn.base import BaseEstimator, clone
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.compose import make_column_selector as of_dtype
from sklearn.ensemble import ExtraTreesRegressor, StackingRegressor, VotingRegressor
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from support import make_rows, seeded

import emcm_plugin as emcm

rng = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "whole": rng.integers(12, 36, 50) * 5.0,
        "real": rng.uniform(1, 5, 50).round(2),
        "text": pd.Series(rng.choice(list("abcd"), 50), dtype=object),
        "flag": rng.random(50) < 0.5,
    }
)
Y = X.whole / 10 + X.real + 5 * pd.factorize(X.text)[0] + X.flag + rng.normal(0, 0.1, 50)
DTYPES = {
    "whole": ["float64", "int64", "Int64", "float32", "category"],
    "real": ["float64", "float32", "Float64", "float64[pyarrow]"],
    "text": ["object", "string", "category"],
    "flag": ["bool", "boolean", "object", "int8"],
}
WRAPPERS = [
    lambda model: model,
    lambda model: GridSearchCV(model, {}, cv=2),
    lambda model: TransformedTargetRegressor(model, transformer=StandardScaler()),
    lambda model: VotingRegressor([("only", model)]),
]


def order_of(model, rows, labels=Y, **told):
    sheet = rows.assign(y=labels[:30])
    return emcm.plan_batch(model, sheet, "y", 6, random_state=0, **told)


def assert_as_own_fit(model, rows, own=None, **told):
    order, own = order_of(model, rows, **told), rows if own is None else own
    expected = clone(model).fit(own[:30], Y[:30]).predict(own.loc[order.index])
    np.testing.assert_allclose(order["predicted"], expected, rtol=1e-5)


@pytest.mark.slow
@settings(seeded, max_examples=30)
@given(
    st.permutations(list(X)),
    st.fixed_dictionaries({name: st.sampled_from(kinds) for name, kinds in DTYPES.items()}),
    st.sampled_from(["name", "position", "dtype"]),
    st.sampled_from([Ridge(1e-3), ExtraTreesRegressor(3, max_features=1, random_state=0)]),
    st.sampled_from(WRAPPERS),
    st.booleans(),
)
def test_predicted_is_the_users_own_fit(names, dtypes, how, last, wrap, drops_flag):
    rows = X[names].astype(dtypes)

    def chosen(*some):
        if how == "dtype":
            return SameDtype([rows[name].dtype for name in some])
        return [name if how == "name" else names.index(name) for name in some]

    levels = chosen("text") if drops_flag else chosen("text", "flag")
    parts = (OneHotEncoder(), levels), (StandardScaler(), chosen("whole", "real"))
    assert_as_own_fit(wrap(make_pipeline(make_column_transformer(*parts), last)), rows)


class SameDtype:
    def __init__(self, dtypes):
        self.dtypes = list(map(str, dtypes))

    def __call__(self, rows):
        return [name for name in rows if str(rows[name].dtype) in self.dtypes]


@pytest.mark.slow
def test_settings_by_position_find_their_columns():
    rows, model = X[["whole", "real"]], KNeighborsRegressor(2, metric_params={"w": [1, 1e-6]})
    assert_as_own_fit(model, rows)
    assert_as_own_fit(model, rows, rows[["real", "whole"]], features=["real", "whole"])
    space = emcm.SearchSpace({"real": (1, 5), "whole": (60, 180)})
    order = order_of(model, rows, space=space, features=["whole", "real"])
    expected = model.fit(rows[:30], Y[:30]).predict(order[["whole", "real"]])
    np.testing.assert_allclose(order["predicted"], expected)


@pytest.mark.slow
def test_encoding_refused_text_moves_no_other_column():
    model = make_pipeline(FunctionTransformer(lambda rows: rows.iloc[:, [1, 2]]), Ridge())
    rows = X[["text", "whole", "real"]]
    assert_as_own_fit(model, rows)
    # It refuses the text now, and must still find the numbers where they were.
    strict = make_pipeline(FunctionTransformer(lambda rows: rows.astype(float)), *model)
    np.testing.assert_allclose(
        (order := order_of(strict, rows))["predicted"],
        Ridge().fit(X[["whole", "real"]][:30], Y[:30]).predict(order[["whole", "real"]]),
    )


@pytest.mark.slow
@pytest.mark.containers
def test_a_booster_gets_what_it_asks_for():
    small = LGBMRegressor(n_estimators=9, min_child_samples=3, n_jobs=1, verbose=-1)
    assert_as_own_fit(small, X.astype({"flag": object}), X.astype({"text": "category"}))
    cat = CatBoostRegressor(9, verbose=0, cat_features=("whole", "text"), allow_writing_files=False)
    assert_as_own_fit(cat, X, X.astype({"whole": int}))


def test_catboost_gets_a_level_for_blank_text():
    cat = CatBoostRegressor(9, verbose=0, cat_features=("text",), allow_writing_files=False)
    rows = X.assign(text=X["text"].mask(X.index % 7 == 0))
    assert_as_own_fit(cat, rows, rows.fillna(""))


def test_a_model_that_refuses_nullable_numbers_gets_plain_ones():
    as_array = FunctionTransformer(lambda rows: np.log(rows.to_numpy()))
    rows = pd.DataFrame({"real": X["real"], "half": X["real"] / 2 + X["flag"]})
    assert_as_own_fit(make_pipeline(as_array, Ridge()), rows.astype("Float64"), rows)


def test_headings_that_mix_numbers_and_text():
    rows = X[["whole", "real"]]
    assert_as_own_fit(Ridge(), rows.rename(columns={"real": 450}), rows)


def test_a_pipeline_for_polars_gets_polars():
    model = make_pipeline(
        FunctionTransformer(lambda rows: rows.select(pl.col("real") ** 2)), Ridge()
    )
    sheet = pl.DataFrame(X[["whole", "real"]].assign(y=Y[:30]).to_dict("list"))
    order = emcm.plan_batch(model, sheet, "y", 3, random_state=0)
    own = Ridge().fit(X[["real"]][:30].to_numpy() ** 2, Y[:30])
    np.testing.assert_allclose(order["predicted"], own.predict(order[["real"]].to_numpy() ** 2))


class Counting(BaseEstimator):
    def fit(self, rows, y):
        self.slope_ = np.sum(y) / rows["name"].str.len().sum()
        return self

    def predict(self, rows):
        return self.slope_ * rows["name"].str.len().to_numpy()


@pytest.mark.parametrize(
    "model",
    [
        Counting(),
        make_pipeline(make_column_transformer((CountVectorizer(analyzer="char"), 0)), Ridge()),
    ],
)
def test_names_stay_for_a_model_that_reads_them(model):
    names = [f"{text * (at % 7)}x{at}" for at, text in enumerate(X.text)]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*different text", emcm.EmcmWarning)
        assert_as_own_fit(model, pd.DataFrame({"name": names, "real": X.real}))


def test_an_encoder_of_common_levels_still_reads_its_column():
    encoder = OneHotEncoder(min_frequency=15, handle_unknown="ignore")
    steps = make_column_transformer(
        (encoder, of_dtype(dtype_include=object)), (StandardScaler(), [0])
    )
    rows = pd.concat([X] * 3, ignore_index=True).assign(real=np.arange(150.0))
    review = emcm.review_campaign(make_pipeline(steps, Ridge()), rows.assign(y=Y), "y")
    assert "real, flag (dropped by the pipeline)" in str(review)


@pytest.mark.skipif(pl.__version__.startswith("1.20."), reason="it cannot read such long integers")
@pytest.mark.parametrize("heading", ["__UNNAMED__0", "__index_level_0__"])
def test_a_saved_index_and_a_long_barcode_in_polars(heading):
    lines = [
        f"{at},{10**22 + at % 2},{at * 7 % 20},{at * 7 % 20 if at < 12 else ''}" for at in range(20)
    ]
    sheet = pl.read_csv("\n".join([f"{heading},plate,x,y", *lines]).encode())
    assert f"{heading} (a saved index)" in str(
        emcm.review_campaign(Ridge(), sheet.drop("plate"), "y")
    )
    order = emcm.plan_batch(Ridge(), sheet, "y", 8, features=["x"], group="plate", threshold=3)
    assert order["plate"].n_unique() == 1


@pytest.mark.slow
def test_an_earlier_reviews_columns_under_two_header_rows():
    sheet = X[["whole", "real"]].assign(y=Y[:30])
    sheet.columns = pd.MultiIndex.from_tuples([("in", "whole"), ("in", "real"), ("out", "y")])
    first = emcm.review_campaign(Ridge(), sheet, ("out", "y"), random_state=0).predictions
    for table in (first, pd.read_csv(io.StringIO(first.to_csv(index=False)), header=[0, 1])):
        again = emcm.review_campaign(Ridge(), table, ("out", "y"), random_state=0).predictions
        np.testing.assert_allclose(again, first)


ROWS, LABELS = make_rows(140, 3)
NEIGHBOUR = KNeighborsRegressor(1).fit(ROWS[:40], LABELS[:40])


@pytest.mark.parametrize(
    "model",
    [
        VotingRegressor([("frozen", FrozenEstimator(NEIGHBOUR))]),
        StackingRegressor([("fitted", NEIGHBOUR)], cv="prefit"),
    ],
)
def test_parts_that_have_seen_the_labels_are_refitted_for_the_error(model):
    model.fit(ROWS[:40], LABELS[:40])
    with pytest.warns(emcm.EmcmWarning, match="frozen KNeighborsRegressor"):
        found = emcm.estimate_error(model, ROWS[40:], X_training=ROWS[:40], y_training=LABELS[:40])
    assert found.low < np.sqrt(np.mean((model.predict(ROWS[40:]) - LABELS[40:]) ** 2)) < found.high
    order = emcm.plan_batch(model, pd.DataFrame(ROWS).assign(y=pd.Series(LABELS[:40])), "y", 3)
    np.testing.assert_allclose(order["predicted"], model.predict(ROWS[order.index]))
    assert (order["high"] - order["low"] > 0.4).all()  # the noise alone needs 0.66


def test_fixed_splits_are_refused_by_name():
    model = RidgeCV(cv=PredefinedSplit(np.arange(40) % 3)).fit(ROWS[:40], LABELS[:40])
    with pytest.raises(ValueError, match="cv of its RidgeCV is tied to one set of rows"):
        emcm.estimate_error(model, ROWS[40:], X_training=ROWS[:40], y_training=LABELS[:40])
