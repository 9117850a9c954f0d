"""Pools on which the batch rule could quietly lose: junk, rare rows, and great size."""

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMRegressor
from scipy import sparse
from sklearn.base import clone
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR
from support import make_rows, peak_memory, picks

import emcm_plugin as emcm
from emcm_plugin import _validation
from emcm_plugin.batch import candidates, select, strategy
from emcm_plugin.tables import candidate_pool
from emcm_plugin.tables.sentinels import find_sentinels

pytestmark = pytest.mark.statistical
batch = emcm.emcm_batch_sampling
TREES = LGBMRegressor(n_estimators=20, min_child_samples=3, verbose=-1)
MODELS = [Ridge(), TREES, make_pipeline(StandardScaler(), SVR())]
X, Y = make_rows(60)


@pytest.mark.parametrize("model", [*MODELS, None])
@pytest.mark.parametrize(("code", "share"), [(-999, 0.05), (9999, 0.3), (-32768, 0.1)])
def test_rows_with_a_code_get_their_share_and_a_warning(model, code, share):
    known, pool = (
        pd.DataFrame(rows, columns=list("abcde")) for rows in (X, make_rows(600, seed=1)[0])
    )
    pool.loc[: 600 * share - 1, "d"] = code
    problem = (
        (Ridge(), pool, None, None)
        if model is None
        else (clone(model).fit(known, Y), pool, known, Y)
    )
    with pytest.warns(emcm.EmcmWarning, match=f"{code} in column 'd'"):
        chosen = np.array(picks(batch, *problem, n=20))
    assert abs((chosen < 600 * share).sum() - 20 * share) <= 1


def test_labelled_codes_do_not_attract_more():
    rows, y = make_rows(660)
    rows[::10, 2] = -999
    with pytest.warns(emcm.EmcmWarning, match="-999 in column 2"):
        chosen = picks(batch, Ridge().fit(rows[:60], y[:60]), rows[60:], rows[:60], y[:60], n=20)
    assert sum(position % 10 == 0 for position in chosen) <= 2


def test_a_code_that_the_model_imputes_is_no_junk():
    pool = make_rows(300, seed=1)[0]
    pool[:30, 0] = -999
    model = make_pipeline(SimpleImputer(missing_values=-999), Ridge()).fit(X, Y)
    assert len(picks(batch, model, pool, X, Y)) == 5  # and no warning, which would be an error


RNG = np.random.default_rng(0)


@pytest.mark.containers
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_matrix, pd.DataFrame, np.float32])
@pytest.mark.parametrize(
    ("column", "expected"),
    [
        ([-999, *RNG.uniform(0, 5000, 200)], [-999]),
        ([999.9] * 2 + [0, 1] * 50, [999.9]),
        ([-9999] * 9 + [-998] * 9 + [*RNG.normal(size=200)], [-9999, -998]),
        ([*range(1200)], []),
        ([90, 95, 99] * 40, []),
        ([0] * 100 + [*RNG.normal(100, 1, 100)], []),
        ([1, 10, 100, 1000] * 30, []),
        (np.round(RNG.lognormal(3, 2, 3000), -1), []),
    ],
)
def test_what_counts_as_a_code(column, expected, convert):
    found = find_sentinels(convert(np.array(column, dtype=float)[:, None]))
    assert [code.value for code in found] == pytest.approx(expected)


def with_far_group(share):
    pool = make_rows(1000, seed=1)[0]
    pool[: int(1000 * share), 4] += 30
    return pool


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(("share", "n", "expected"), [(0.01, 10, (0, 1)), (0.04, 50, (1, 2))])
def test_an_unexplored_far_group_gets_up_to_its_share(model, share, n, expected):
    chosen = picks(batch, clone(model).fit(X, Y), with_far_group(share), X, Y, n=n)
    assert sum(position < 1000 * share for position in chosen) in expected


def test_a_far_groups_labels_decide_whether_it_gets_more():
    known, counts = X.copy(), []
    known[:4, 4] += 30
    for error in (0, 9):
        y = Y + np.append(error * np.array([1, -1, 1, -1]), np.zeros(56))
        chosen = picks(batch, clone(TREES).fit(known, y), with_far_group(0.02), known, y, n=30)
        counts.append(sum(position < 20 for position in chosen))
    assert counts[0] <= 2 < counts[1]


@pytest.mark.containers
@pytest.mark.parametrize("offsets", [[90, -70, 50], [80, 80, 80]])
def test_a_tiny_region_with_wild_labels_is_found_in_memory_and_on_dask(offsets, monkeypatch):
    monkeypatch.setattr(candidate_pool, "SHORTLIST_ROWS", 1000)
    rng = np.random.default_rng(0)
    known, pool = rng.random((80, 4)), rng.random((40_000, 4))
    known[:3, :2] = [[0.30, 0.61], [0.31, 0.62], [0.32, 0.60]]
    y = known.sum(axis=1) + np.append(offsets, np.zeros(77))
    model = clone(TREES).fit(known, y)
    chosen = picks(batch, model, pool, known, y, n=40)
    assert (abs(pool[chosen, :2] - [0.31, 0.61]) < 0.021).all(axis=1).sum() >= 4
    with dask.config.set(scheduler="synchronous"):
        assert picks(batch, model, da.from_array(pool, (7000, 4)), known, y, n=40) == chosen


def test_the_scanned_shortlist_favours_error_yet_represents_the_pool(monkeypatch):
    monkeypatch.setattr(candidate_pool, "SHORTLIST_ROWS", 1000)
    monkeypatch.setattr(candidates, "KEPT", 1000)
    seen = []
    monkeypatch.setattr(
        strategy, "select", lambda *args: seen.append(args[2]) or select.select(*args)
    )
    rng = np.random.default_rng(0)
    known, pool = rng.random((200, 3)), rng.random((50_000, 3))
    y = known[:, 1] + (known[:, 0] > 0.9) * 4 * np.sin(6 * known[:, 2])
    picks(batch, clone(TREES).fit(known, y), pool, known, y)
    is_rough, counts = seen[0].pool.take(seen[0].positions)[:, 0] > 0.9, seen[0].weights
    assert is_rough.mean() > 0.4  # of the pool, 0.1
    assert counts[is_rough].sum() == pytest.approx(5000, rel=0.2)
    assert counts.sum() == pytest.approx(50_000, rel=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("is_collinear", [False, True])
def test_least_squares_beats_random_sampling_with_few_labels_for_its_columns(is_collinear):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(900, 40))
    y = rows[:, 0] ** 2 / 3 + rng.normal(0, 0.2, 900)
    if is_collinear:
        rows = rows / np.arange(1, 41) @ rng.normal(size=(40, 40)) * rng.lognormal(0, 0.3, (900, 1))
    strategies = {"random": emcm.random_sampling, "batch": batch}
    sizes = {"initial_size": 20, "batch_size": 12, "n_rounds": 4, "n_repeats": 5}
    result = emcm.compare_strategies(
        LinearRegression(),
        rows,
        y + rows[:, :9].sum(axis=1),
        strategies,
        random_state=0,
        progress=False,
        **sizes,
    )
    assert result.summary().loc["batch", "relative_error"] < 0.95


@pytest.mark.containers
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_matrix])
def test_very_wide_rows_are_not_picked_for_their_length(convert):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(230, 600)) * rng.lognormal(0, 0.5, (230, 1))
    known, y, lengths = convert(rows[:30]), rows[:30, 0], np.linalg.norm(rows[30:], axis=1)
    chosen = picks(batch, Ridge().fit(known, y), convert(rows[30:]), known, y, n=20)
    assert np.median(lengths[chosen]) < np.quantile(lengths, 0.8)


@pytest.mark.slow
def test_many_labels_on_id_like_columns_need_no_labels_by_labels_matrix():
    rows = sparse.hstack([sparse.eye(5200), make_rows(5200, 3)[0]], format="csr")
    y = make_rows(5200, 3)[1][:5000]
    model = Ridge().fit(rows[:5000], y)
    with peak_memory() as peak:
        picks(batch, model, rows[5000:], rows[:5000], y, n_members=4)
    assert peak[0] < 100e6  # such a matrix would take 200 MB


@pytest.mark.parametrize("model", [TREES, None])
def test_a_large_batch_goes_in_stages_that_discount_each_other(model, monkeypatch):
    monkeypatch.setattr(select, "_STAGE", 20)
    pool = np.repeat(make_rows(60, seed=1)[0], 4, axis=0) + make_rows(240, seed=2)[0] / 1e4
    problem = (Ridge(), pool, None, None) if model is None else (clone(model).fit(X, Y), pool, X, Y)
    assert len({position // 4 for position in picks(batch, *problem, n=45)}) >= 43
    assert sorted(picks(batch, *problem, n=240)) == list(range(240))


def test_what_cannot_fit_is_refused_with_its_size(monkeypatch):
    monkeypatch.setattr(_validation, "MAX_VALUES", 1000)
    with pytest.raises(ValueError, match="too large: 120 .* rows by 40 guesses.*Lower n_members"):
        picks(batch, Ridge().fit(X, Y), X + 1, X, Y)
    with pytest.raises(ValueError, match="too large: 300 .* rows by 5 columns.*sparse"):
        batch(Ridge(), make_rows(300)[0])


def test_too_many_levels_to_encode_are_refused_before_the_fit(monkeypatch):
    sheet = pd.DataFrame({"lot": [f"lot {at // 3}" for at in range(60)], "x": X[:, 0], "y": Y})
    sheet.loc[55:, "y"] = np.nan
    monkeypatch.setattr(_validation, "MAX_VALUES", 1000)
    with pytest.raises(ValueError, match="55 .* rows by 20 levels.*takes categories"):
        emcm.plan_batch(Ridge(), sheet, "y", 2)


@pytest.mark.parametrize("stage", [100, 10_000])
def test_a_large_batch_goes_where_the_error_is_and_takes_no_near_copies(stage, monkeypatch):
    monkeypatch.setattr(select, "_LOCAL_STAGE", stage)
    rng = np.random.default_rng(0)
    known, distinct = rng.random((200, 2)), rng.random((1500, 2))
    labels = np.where(known[:, 0] > 0.75, np.sin(25 * known[:, 1]), 0)
    pool = np.repeat(distinct, 2, axis=0) + rng.normal(0, 1e-5, (3000, 2))
    chosen = np.array(picks(batch, clone(TREES).fit(known, labels), pool, known, labels, n=150))
    assert len(set(chosen // 2)) >= 147
    assert (pool[chosen, 0] > 0.7).mean() > 0.4
