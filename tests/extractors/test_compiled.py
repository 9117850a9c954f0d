"""The compiled path against the plain one."""

from contextlib import contextmanager
from unittest import mock

import joblib
import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xgboost
from hypothesis import given
from hypothesis import strategies as st
from lightgbm import LGBMRegressor
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import (
    ExtraTreesRegressor,
    GradientBoostingRegressor,
    HistGradientBoostingRegressor,
    RandomForestRegressor,
)
from sklearn.linear_model import PoissonRegressor, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from support import LIGHTGBM_FITS_POLARS, Offer, make_rows, peak_memory, run_python, seeded
from xgboost import XGBRegressor

import emcm_plugin as emcm
from emcm_plugin.extractors import compiled
from emcm_plugin.extractors.registry import find_extractor
from emcm_plugin.tables import pools

pytest.importorskip("numba", reason="Intel Macs have no Numba for Python 3.14")
kernels = compiled.load_loops()


@contextmanager
def on_small_pools():
    """Switch the kernels on for any pool, and yield the sizes of the blocks that they get."""
    sizes = []

    def counting(kernel):
        return lambda X, *arguments: sizes.append(len(X)) or kernel(X, *arguments)

    spies = {
        name: counting(getattr(kernels, name))
        for name in ("linear", "linear_change", "shallow_forests", "deep_forests")
    }
    with (
        mock.patch.multiple(compiled, MIN_ROWS=0, MIN_ROWS_FOR_LINEAR=0),
        mock.patch.multiple(kernels, **spies),
    ):
        yield sizes


def both_paths(model, members, pool, rtol=0.0):
    """Check that the paths agree, and tell whether a kernel read the whole pool."""
    plain = emcm.expected_model_change(model, pool, committee=members)
    variance = emcm.committee_variance(model, pool, committee=members)
    with on_small_pools() as sizes:
        fast = emcm.expected_model_change(model, pool, committee=members)
        was_compiled = pool.shape[0] in sizes
        # Variance needs only predictions, and those match to the last bit.
        fast_variance = emcm.committee_variance(model, pool, committee=members)
    np.testing.assert_allclose(fast, plain, rtol=rtol + 1e-10)
    np.testing.assert_allclose(fast_variance, variance, rtol=rtol)
    return was_compiled


def lgb(**settings):
    return LGBMRegressor(**{"n_estimators": 6, "min_child_samples": 2, "verbose": -1, **settings})


def edge_rows(model, X, rng):
    """Rows whose cells lie on thresholds, one float32 or float64 step away, or near zero."""
    trees = find_extractor(model)[1].forest().trees
    pool = X[rng.integers(len(X), size=1100)]
    for column in range(X.shape[1]):
        cuts = np.concatenate([t.threshold[(t.feature == column) & (t.left >= 0)] for t in trees])
        cuts = np.append(cuts[np.abs(cuts) < 1e30], [0, 1e-35, -1e-35, 1e-36])
        near = [
            np.nextafter(cuts.astype(dtype), dtype(side))
            for dtype in (np.float32, np.float64)
            for side in (-np.inf, np.inf)
        ]
        pool[:, column] = rng.choice(np.concatenate([cuts, *near]), len(pool))
    return pool


@pytest.mark.parametrize(
    "model",
    [
        GradientBoostingRegressor(n_estimators=6),
        HistGradientBoostingRegressor(max_iter=6, min_samples_leaf=2),
        RandomForestRegressor(5),
        ExtraTreesRegressor(5),
        XGBRegressor(n_estimators=6),
        XGBRegressor(n_estimators=7, missing=0.0),
        XGBRegressor(n_estimators=9, gamma=30, tree_method="exact"),
        lgb(),
        lgb(zero_as_missing=True),
        lgb(boosting_type="dart", skip_drop=0),
        lgb(boosting_type="rf", subsample=0.7, subsample_freq=1),
    ],
)
@seeded
@given(seed=st.integers(0, 999), trained_on_nan=st.booleans(), rounded=st.booleans())
def test_every_row_reaches_the_librarys_leaf(model, seed, trained_on_nan, rounded):
    rng = np.random.default_rng(seed)
    X, y = make_rows(90, 3, seed)
    X = np.round(2 * X) if rounded else X
    takes_nan = not isinstance(model, GradientBoostingRegressor)
    X[(rng.random(X.shape) < 0.15) & takes_nan & trained_on_nan] = np.nan
    np.random.seed(seed)
    members = emcm.bootstrap_committee(model.fit(X, y), X, y, n_members=2, random_state=seed)
    pool = edge_rows(model, X, rng)
    pool[(rng.random(pool.shape) < 0.1) & takes_nan] = np.nan
    assert both_paths(model, members, pool)


def levelled_rows(rng, n_rows, n_levels, first=0):
    """A frame with a common and a rare level, many others, some blanks, and its labels."""
    chances = 1 / np.arange(1, n_levels + 1)
    codes = rng.choice(n_levels, (n_rows, 2), p=chances / chances.sum()) + first
    frame = pd.DataFrame(
        {
            "x": rng.random(n_rows),
            "text": pd.Categorical([f"level {code}" for code in codes[:, 0]]),
            "number": pd.Categorical(3 * codes[:, 1] - 4),
            "size": pd.Categorical(rng.choice(list("SML"), n_rows), list("SML"), ordered=True),
        }
    )
    y = np.sin(codes * 7).sum(axis=1) + frame["x"] + frame["size"].cat.codes + 3
    return frame.mask(rng.random(frame.shape) < 0.05), y.to_numpy()


LEVELS_FREELY = {"min_data_per_group": 1, "cat_smooth": 0, "max_cat_threshold": 999}


@pytest.mark.parametrize(
    "model",
    [
        lgb(**LEVELS_FREELY),
        lgb(max_cat_to_onehot=999),
        lgb(n_estimators=2, num_leaves=400, min_child_samples=1, **LEVELS_FREELY),
        XGBRegressor(n_estimators=5, enable_categorical=True),
        XGBRegressor(n_estimators=2, enable_categorical=True, max_depth=14, reg_lambda=0),
        HistGradientBoostingRegressor(max_iter=5, min_samples_leaf=1),
    ],
)
@seeded
@given(seed=st.integers(0, 999), n_levels=st.sampled_from([2, 8, 9, 33, 250]))
def test_every_level_reaches_the_librarys_leaf(model, seed, n_levels):
    rng = np.random.default_rng(seed)
    X, y = levelled_rows(rng, 900, n_levels)
    members = emcm.bootstrap_committee(model.fit(X, y), X, y, n_members=2, random_state=seed)
    # Its levels are shifted, so that some are unseen, and its categories are in another order.
    pool = levelled_rows(rng, 1100, n_levels, first=1)[0]
    for name in ("text", "number"):
        pool[name] = pool[name].cat.reorder_categories(rng.permutation(pool[name].cat.categories))
    assert both_paths(model, members, pool)


@pytest.mark.parametrize(
    ("model", "fit_params"),
    [
        (lgb(**LEVELS_FREELY), {"categorical_feature": [1]}),
        (XGBRegressor(n_estimators=5, enable_categorical=True, feature_types=["q", "c"]), {}),
        (HistGradientBoostingRegressor(max_iter=5, categorical_features=[1]), {}),
    ],
)
def test_codes_in_an_array_reach_the_librarys_leaf(model, fit_params):
    rng = np.random.default_rng(0)
    n_codes = 200 if isinstance(model, HistGradientBoostingRegressor) else 700
    X = np.column_stack(
        [rng.random(3000), rng.integers(n_codes, size=3000) * (rng.random(3000) < 0.8)]
    )
    y = X[:, 0] + np.sin(7 * X[:, 1] + 1)
    model.fit(X, y, **fit_params)
    members = emcm.bootstrap_committee(model, X, y, n_members=2, fit_params=fit_params)
    odd = [np.nan, -0.5, -1, -3, 0.5, 7.9, n_codes, 1e6]
    pool = np.column_stack([rng.random(1100), rng.choice([*range(n_codes), *odd * 20], 1100)])
    assert both_paths(model, members, pool)


@pytest.mark.parametrize(
    "model",
    [
        lgb(objective="poisson"),
        lgb(objective="cross_entropy"),
        lgb(reg_sqrt=True),
        XGBRegressor(n_estimators=6, objective="reg:gamma"),
        XGBRegressor(n_estimators=6, objective="reg:logistic"),
        HistGradientBoostingRegressor(max_iter=6, loss="gamma"),
    ],
)
def test_a_link_comes_after_the_sum(model):
    X, y = make_rows(900)
    y = y / y.max()
    members = emcm.bootstrap_committee(model.fit(X[:200], y[:200]), X[:200], y[:200], n_members=2)
    plain = emcm.expected_model_change(model, X, committee=members)
    with on_small_pools() as sizes:
        fast = emcm.expected_model_change(model, X, committee=members)
    assert len(X) in sizes
    np.testing.assert_allclose(fast, plain, atol=1e-5 * plain.max())


@pytest.mark.parametrize("model", [RandomForestRegressor(3), ExtraTreesRegressor(3)])
@seeded
@given(seed=st.integers(0, 999))
def test_deep_trees_reach_the_librarys_leaf(model, seed):
    rng = np.random.default_rng(seed)
    X, y = make_rows(900, 3, seed)
    X[rng.random(X.shape) < 0.05] = np.nan
    model.set_params(random_state=seed).fit(X, y)
    assert model.estimators_[0].get_n_leaves() > 256
    stump = clone(model).fit(X, np.ones(900))  # its trees have no split
    pool = edge_rows(model, X, rng)
    pool[rng.random(pool.shape) < 0.1] = np.nan
    assert both_paths(model, [stump, *emcm.bootstrap_committee(model, X, y, n_members=2)], pool)


@pytest.mark.parametrize("model", [lgb(), XGBRegressor(n_estimators=6), RandomForestRegressor(3)])
def test_sparse_rows_reach_the_librarys_leaf(model):
    X = sparse.random(1300, 30, 0.3, format="csr", random_state=0)
    X.data[::9] = 0  # XGBoost tells a stored zero from an absent one
    y = np.asarray(X[:, :9].sum(axis=1)).ravel()
    members = emcm.bootstrap_committee(model.fit(X[:200], y[:200]), X[:200], y[:200], n_members=2)
    assert both_paths(model, members, X[200:])


@pytest.mark.parametrize("library", ["lightgbm", "xgboost"])
def test_native_boosters_with_categories_reach_the_kernels(library):
    X, y = levelled_rows(np.random.default_rng(0), 1300, 20)

    def trained(rows):
        if library == "lightgbm":
            return lightgbm.train({"verbose": -1}, lightgbm.Dataset(X[rows], y[rows]), 5)
        return xgboost.train({}, xgboost.DMatrix(X[rows], y[rows], enable_categorical=True), 5)

    assert both_paths(trained(slice(900)), [trained(slice(400)), trained(slice(400, 900))], X)


def test_members_whose_steps_learnt_the_same_share_one_pass():
    X, y = levelled_rows(np.random.default_rng(0), 900, 3)
    model = make_pipeline(OneHotEncoder(sparse_output=False), lgb()).fit(X[["text", "size"]], y)
    members = emcm.bootstrap_committee(model, X[["text", "size"]], y, random_state=0)
    with on_small_pools() as sizes:
        emcm.expected_model_change(model, X[["text", "size"]], committee=members)
    assert sizes.count(900) == 1


def test_more_thresholds_than_a_byte_can_rank():
    X, y = make_rows(400, 3)
    model = ExtraTreesRegressor(30, max_leaf_nodes=256, random_state=0).fit(X, y)
    pool = edge_rows(model, X, np.random.default_rng(0))
    pool[::7, 1] = np.nan
    assert both_paths(model, emcm.bootstrap_committee(model, X, y, n_members=2), pool)


@pytest.mark.parametrize("last", [Ridge(), Ridge(fit_intercept=False), lgb()])
@pytest.mark.parametrize(
    "wrap",
    [
        lambda last: last,
        lambda last: make_pipeline(StandardScaler().set_output(transform="pandas"), last),
        lambda last: TransformedTargetRegressor(last, transformer=StandardScaler()),
    ],
)
@pytest.mark.parametrize(
    "convert",
    [np.float32, np.asfortranarray, pd.DataFrame, lambda X: pl.DataFrame(X, list("abcde"))],
)
def test_wrappers_and_containers_reach_the_kernels(last, wrap, convert, data):
    X, y, pool = data
    X, pool = convert(X), convert(pool)
    if isinstance(X, pl.DataFrame) and isinstance(last, LGBMRegressor) and not LIGHTGBM_FITS_POLARS:
        pytest.skip("this LightGBM cannot fit a Polars frame")
    model = wrap(clone(last)).fit(X, y)
    members = emcm.bootstrap_committee(model, X, y, random_state=0)
    assert both_paths(model, members, pool, rtol=1e-8)


class Clipped(LGBMRegressor):
    def predict(self, X):
        return np.minimum(super().predict(X), 11.5)


@pytest.mark.parametrize(
    "model",
    [
        PoissonRegressor(),
        lgb(linear_tree=True),
        XGBRegressor(n_estimators=4, booster="dart", rate_drop=0.5),
        Clipped(n_estimators=9, verbose=-1),
    ],
)
def test_what_a_kernel_cannot_do_takes_the_plain_path(model):
    X, y = make_rows(600)
    members = emcm.bootstrap_committee(model.fit(X, y), X, y, n_members=2)
    assert not both_paths(model, members, X)


def test_a_plugin_is_not_bypassed(data, register):
    X, y, pool = data
    register(Offer(np.square))
    model = lgb().fit(X, y)
    assert both_paths(model, emcm.bootstrap_committee(model, X, y), pool)  # the members only


@pytest.mark.parametrize("model", [Ridge(), GradientBoostingRegressor(n_estimators=1, max_depth=1)])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_cells_that_the_library_refuses_are_refused(model, bad, data):
    X, y, pool = data
    members = emcm.bootstrap_committee(model.fit(X, y), X, y)
    pool[-1, -1] = bad
    with on_small_pools(), pytest.raises(ValueError, match="NaN|infinity"):
        emcm.emcm_gbdt_sampling(model, pool, committee=members)


@pytest.mark.slow
@pytest.mark.containers
@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_threads_workers_and_memory_maps(backend, monkeypatch):
    X, y = make_rows(60_000)
    model = lgb(n_jobs=1).fit(X[:80], y[:80])
    options = {"committee": emcm.bootstrap_committee(model, X[:80], y[:80]), "random_state": 0}
    np.save("pool.npy", X)
    pool = np.load("pool.npy", mmap_mode="r")
    with mock.patch.object(compiled, "load_loops", lambda: None):
        expected = emcm.emcm_gbdt_sampling(model, X, 20, **options)[0].tolist()
    monkeypatch.setattr(pools, "BLOCK_CELLS", 10_000)
    query = joblib.delayed(emcm.emcm_gbdt_sampling)(model, pool, 20, **options)
    for positions, _ in joblib.Parallel(2, backend=backend)([query] * 2):
        assert positions.tolist() == expected
    assert emcm.emcm_gbdt_sampling(model, pool, 20, **options)[0].tolist() == expected
    with peak_memory() as peak:
        emcm.emcm_gbdt_sampling(model, pool, 20, **options)
    assert peak[0] < X.nbytes


@pytest.mark.slow
def test_compiled_code_is_cached_and_small_queries_load_nothing(tmp_path):
    script = """
import sys
import numpy as np
from sklearn.linear_model import Ridge
import emcm_plugin as emcm

X = np.random.default_rng(0).random((200_000, 2))
y = np.sin(9 * X[:50, 0])
model = Ridge().fit(X[:50], y)
emcm.emcm_linear_sampling(model, X[:5000], X_training=X[:50], y_training=y)
optional = {"numba", "dask", "xgboost", "lightgbm", "catboost", "matplotlib", "polars"}
assert not optional & set(sys.modules)
emcm.emcm_linear_sampling(model, X, X_training=X[:50], y_training=y)
print(bool(sys.modules["emcm_plugin.extractors.loops"].linear.stats.cache_misses))
"""
    runs = [run_python("-c", script, NUMBA_CACHE_DIR=str(tmp_path)).strip() for _ in range(2)]
    assert runs == ["True", "False"]


@pytest.mark.parametrize("n_members", [2, 4, 5, 9])
def test_linear_committees_of_any_size(n_members, data):
    X, y, pool = data
    members = emcm.bootstrap_committee(Ridge(), X, y, n_members=n_members)
    assert both_paths(Ridge().fit(X, y), members, pool, rtol=1e-8)
