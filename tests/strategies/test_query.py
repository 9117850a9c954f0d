"""Bad input is refused by name, before any member is fitted."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from catboost import CatBoostClassifier, CatBoostRegressor
from lightgbm import LGBMClassifier, LGBMRegressor
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from support import BOOTSTRAPPING, NEED_LABELS, STRATEGIES, USE_MODEL, make_rows, picks
from xgboost import XGBRegressor

import emcm_plugin as emcm
from emcm_plugin.tables import pools

ROWS, LABELS = make_rows(100)
X, Y, POOL = ROWS[:40], LABELS[:40], ROWS[40:]


def spoilt(values, bad):
    values = values.copy()
    values[-1] = bad
    return values


@pytest.fixture
def model(monkeypatch):
    fitted, fits = Ridge().fit(X, Y), []
    monkeypatch.setattr(Ridge, "fit", lambda *args, **kwargs: fits.append(args))
    yield fitted
    assert not fits


BAD_ARGUMENTS = [
    ({"pool": POOL[:0]}, "empty"),
    ({"pool": []}, "empty"),
    ({"n": 0}, "n_instances must be a positive integer"),
    ({"n": -1}, "n_instances must be a positive integer"),
    ({"n": 2.0}, "n_instances must be a positive integer"),
    ({"n": True}, "n_instances must be a positive integer"),
    ({"n": 61}, "exceeds the 60 rows"),
    ({"pool": POOL[:, :4]}, "4 columns, but 5"),
    ({"X": X[:, :4]}, "X_training has 4 columns, but 5"),
    ({"pool": POOL[0]}, "reshape"),
    ({"pool": [[1, 2], [3]]}, "differ in length"),
    ({"pool": {"a": [1]}}, "got dict"),
    ({"pool": pl.LazyFrame({"a": [1]})}, "collect"),
    ({"pool": np.full((9, 5), "x")}, "holds text"),
    ({"y": Y[:-1]}, "lengths must match"),
    ({"y": spoilt(Y, np.nan)}, "labels.*NaN.*position 39"),
    ({"y": [*Y[:-1], None]}, "labels.*NaN"),
    ({"y": ["high"] * 40}, "must hold numbers"),
    ({"X": None}, "without X_training"),
    ({"pool": spoilt(POOL, np.nan)}, "NaN or infinity, such as position 59"),
    ({"pool": spoilt(POOL, np.inf)}, "NaN or infinity, such as position 59"),
    ({"pool": sparse.csr_matrix(spoilt(POOL, np.nan)), "X": sparse.csr_matrix(X)}, "position 59"),
    ({"X": spoilt(X, np.nan)}, "labelled rows with NaN"),
    ({"y": np.ones((40, 2, 2))}, "3 dimensions"),
    ({"X": [X[:, :2], X[:, 2:4]]}, "several inputs"),
    ({"pool": [POOL[:, :2], POOL[:, 2:]]}, "several inputs"),
    ({"random_state": "seed"}, "random_state"),
]


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize(("changes", "message"), BAD_ARGUMENTS)
def test_bad_arguments(strategy, model, changes, message):
    with pytest.raises((ValueError, TypeError), match=message):
        picks(strategy, model, **{"pool": POOL, "X": X, "y": Y, **changes})


@pytest.mark.parametrize("strategy", [*BOOTSTRAPPING, emcm.emcm_batch_sampling])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_members": 0}, "n_members"),
        ({"n_members": 10**9}, "to 1000"),
        ({"committee": []}, "empty"),
        ({"committee": [Ridge(), Ridge()]}, "Member 0.*not fitted"),
        ({"committee": Ridge()}, "sequence"),
        ({"fit_params": {"sample_weight": np.ones(39)}}, "sample_weight.*length 39"),
    ],
)
def test_bad_committee_arguments(strategy, model, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        picks(strategy, model, POOL, X, Y, **options)


@pytest.mark.parametrize("strategy", BOOTSTRAPPING)
def test_too_few_labelled_rows(strategy, model):
    with pytest.raises(ValueError, match="at least 2, got 1"):
        picks(strategy, model, POOL, X[:1], Y[:1])


@pytest.mark.parametrize("strategy", NEED_LABELS)
def test_trained_elsewhere_without_its_rows(strategy, model):
    with pytest.raises(ValueError, match="Pass X_training and y_training"):
        strategy(model, POOL)


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize(
    "classifier",
    [make_pipeline(StandardScaler(), LogisticRegression()), LGBMClassifier(), CatBoostClassifier()],
)
def test_classifier(strategy, classifier):
    with pytest.raises(TypeError, match="is a classifier"):
        picks(strategy, classifier, POOL, X, Y)


@pytest.mark.parametrize("strategy", USE_MODEL)
@pytest.mark.parametrize(
    "unfitted",
    [
        Ridge(),
        make_pipeline(StandardScaler(), Ridge()),
        GridSearchCV(Ridge(), {"alpha": [1]}),
        XGBRegressor(),
        LGBMRegressor(),
        CatBoostRegressor(),
    ],
)
def test_unfitted_model(strategy, unfitted):
    with pytest.raises(ValueError, match="not fitted"):
        picks(strategy, unfitted, POOL, X, Y)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_other_column_names(strategy):
    frame = pd.DataFrame(X, columns=list("abcde"))
    model = LGBMRegressor(verbose=-1).fit(frame, Y)
    with pytest.raises(ValueError, match=r"missing \['e'\], unexpected \['z'\]"):
        picks(strategy, model, pd.DataFrame(POOL, columns=list("abcdz")), frame, Y)


def test_nan_that_only_the_leaf_lookup_would_take():
    model = GradientBoostingRegressor(n_estimators=3).fit(X, Y)
    with pytest.raises(ValueError, match="NaN"):
        emcm.super_features(model, spoilt(POOL, np.nan))
    with pytest.raises(ValueError, match="NaN"):
        emcm.emcm_gbdt_sampling(model, spoilt(POOL, np.nan), committee=[model])


def test_unsupported_model_shows_how_to_register():
    with pytest.raises(TypeError, match=r"(?s)KNeighbors.*hookimpl.*register_extractor"):
        picks(emcm.emcm_gbdt_sampling, KNeighborsRegressor().fit(X, Y), POOL, X, Y)


def test_search_without_refit():
    search = GridSearchCV(Ridge(), {"alpha": [1]}, refit=False).fit(X, Y)
    with pytest.raises(ValueError, match="refit=True"):
        picks(emcm.qbc_sampling, search, POOL, X, Y)


def test_catboost_with_a_variance_output():
    model = CatBoostRegressor(loss_function="RMSEWithUncertainty")
    with pytest.raises(ValueError, match="RMSEWithUncertainty"):
        picks(emcm.qbc_sampling, model, POOL, X, Y)


@pytest.mark.parametrize(
    ("pool", "message"),
    [
        (np.ones((9, 2)), "codes or category values"),
        (pd.DataFrame({"x": [1.0] * 9, "kind": ["1"] * 9}), "'kind'.*text"),
        (pd.DataFrame({"x": ["1,5"] * 9, "kind": [1] * 9}), "'x'.*Convert"),
    ],
)
def test_ambiguous_columns(pool, message):
    frame = pd.DataFrame({"x": X[:, 0], "kind": pd.Categorical([1, 2] * 20)})
    with pytest.raises(ValueError, match=message):
        picks(emcm.qbc_sampling, LGBMRegressor(verbose=-1).fit(frame, Y), pool, frame, Y)


def parse(texts):
    return np.array([[float(part) for part in text.split("/")] for text in texts])


@pytest.mark.parametrize("strategy", [*USE_MODEL, emcm.greedy_sampling])
@pytest.mark.parametrize(("bad", "named"), [([3], "position 3"), ([41, 58], "positions 41, 58")])
def test_rows_that_a_transformer_refuses_are_named(strategy, bad, named, monkeypatch):
    monkeypatch.setattr(pools, "BLOCK_CELLS", 100)
    known, pool = (["/".join(map(str, row)) for row in rows] for rows in (X, POOL))
    model = make_pipeline(FunctionTransformer(parse), Ridge()).fit(known, Y)
    for position in bad:
        pool[position] = "n.d."
    with pytest.raises(ValueError, match=rf"X_pool at {named}\..*n\.d\."):
        picks(strategy, model, pool, known, Y)


def test_the_named_row_is_one_whose_nan_the_model_refuses():
    columns = make_column_transformer((SimpleImputer(), [0]), remainder="passthrough")
    pool = POOL.copy()
    pool[20, 0] = pool[30, 1] = np.nan
    with pytest.raises(ValueError, match="position 30"):
        picks(emcm.qbc_sampling, make_pipeline(columns, Ridge()).fit(X, Y), pool, X, Y)


@pytest.mark.parametrize("ranges", [[(0, 1), (10, 20)], [[0, 1]] * 5, {"dose": (0, 1)}])
def test_ranges_in_place_of_a_pool(ranges, model):
    with pytest.raises((TypeError, ValueError), match="SearchSpace"):
        picks(emcm.qbc_sampling, model, ranges, X, Y, n=1)


def test_pairs_are_served_as_rows_unless_they_could_be_ranges():
    model, pairs = Ridge().fit(X[:, :2], Y), [(0, 1), (10, 20)]
    for regressor in (model, Ridge()):
        with pytest.raises(ValueError, match="SearchSpace"):
            emcm.greedy_sampling(regressor, pairs)
    for pool in ([*pairs, (2, 3)], [[0, 1], [10, 20]], [(1, 0), (10, 20)]):
        assert picks(emcm.greedy_sampling, model, pool, X[:, :2], Y, n=1) == [1]


def test_an_unfitted_gaussian_process_is_not_taken_for_fitted():
    with pytest.raises(ValueError, match="not fitted"):
        picks(emcm.qbc_sampling, GaussianProcessRegressor(), POOL, X, Y)


@pytest.mark.parametrize("measure", [emcm.expected_model_change, emcm.committee_variance])
def test_an_error_names_the_argument_that_the_function_has(measure, data):
    X, y, pool = data
    model = Ridge().fit(X, y)
    with pytest.raises(ValueError, match="^X has shape"):
        measure(model, pool[0], X_training=X, y_training=y)
    with pytest.raises(ValueError, match="fails on X at position 120"):
        measure(model, np.vstack([pool, np.nan * X[0]]), committee=[model, Ridge(9).fit(X, y)])


def test_complex_labels_are_refused(data):
    X, y, pool = data
    with pytest.raises(ValueError, match="complex.*two targets"):
        emcm.estimate_error(Ridge().fit(X, y), pool, X_training=X, y_training=y + 1j)


@pytest.mark.parametrize("function", [*USE_MODEL, emcm.estimate_error])
def test_quantiles_are_not_taken_for_targets(function, data):
    X, y, pool = data
    model = XGBRegressor(objective="reg:quantileerror", quantile_alpha=[0.1, 0.9], n_estimators=3)
    with pytest.raises(ValueError, match="1 target, but the model predicts 2 values"):
        function(model.fit(X, y), pool, X_training=X, y_training=y)


def test_xgboosts_variance_is_not_taken_for_a_target(data):
    X, y, _ = data
    with pytest.raises(ValueError, match="reg:normal predicts a variance"):
        emcm.bootstrap_committee(XGBRegressor(objective="reg:normal"), X, y)


def describe(structures):
    return np.array([[len(atoms), np.sum(atoms**2)] for atoms in structures])


@pytest.mark.parametrize("strategy", [emcm.emcm_batch_sampling, emcm.emcm_linear_sampling])
def test_structures_of_any_size_in_a_series(strategy):
    rng = np.random.default_rng(0)
    structures = [rng.normal(size=(rng.integers(3, 9), 3)) for _ in range(60)]
    y = np.sqrt(describe(structures)[:20, 1])
    model = make_pipeline(FunctionTransformer(describe), Ridge()).fit(structures[:20], y)
    table = pd.Series(structures)
    assert len(set(picks(strategy, model, table[20:], table[:20], y))) == 5
