"""SurrogateRegressor, alone and as the user's model."""

import copy
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from modAL.acquisition import max_EI
from modAL.models import BayesianOptimizer
from scipy import sparse
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator
from support import lab_sheet, response

import emcm_plugin as emcm
from emcm_plugin import SurrogateRegressor
from emcm_plugin.surrogate.tuning import HyperparameterPosterior

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame({"a": RNG.random(300), "b": RNG.random(300), "salt": ["Na", "K", "K"] * 100})
TRUTH = np.sin(5 * FRAME["a"]) + FRAME["b"] + 2 * (FRAME["salt"] == "Na")
LABELS = TRUTH + RNG.normal(0, 0.1, 300)


def fitted(X=FRAME, y=LABELS, n=70, **told):
    return SurrogateRegressor(random_state=0, **told).fit(X[:n], y[:n])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_scikit_learns_checks():
    assert len(check_estimator(SurrogateRegressor())) > 40


def test_it_learns_from_text_and_blanks_and_knows_its_error():
    X = FRAME.assign(
        b=FRAME["b"].mask(FRAME.index % 30 == 0), salt=FRAME["salt"].replace("K", None)
    )
    mean, deviation = fitted(X).predict(X[70:], return_std=True)
    assert np.median(abs(mean - TRUTH[70:])) < 0.06
    assert np.std((LABELS[70:] - mean) / deviation) == pytest.approx(1, abs=0.3)


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        lambda X: X.astype({"salt": "category"}).set_axis(X.index[::-1]),
        lambda X: X.to_numpy(),
        lambda X: X.to_numpy().tolist(),
        lambda X: X[["salt", "b", "a"]],
    ],
)
def test_any_container_gives_the_same_predictions(convert):
    found = fitted(convert(FRAME), LABELS.tolist()).predict(convert(FRAME))
    np.testing.assert_allclose(found, fitted().predict(FRAME), atol=1e-6)


def test_columns_are_matched_by_name():
    model = fitted()
    np.testing.assert_array_equal(model.predict(FRAME[["b", "salt", "a"]]), model.predict(FRAME))
    with pytest.raises(ValueError, match="missing .'b'"):
        model.predict(FRAME.rename(columns={"b": "c"}))


@pytest.mark.parametrize(("width", "convert"), [(133, np.asarray), (600, sparse.csr_matrix)])
def test_useless_columns_do_not_drown_useful_ones(width, convert):
    X = np.random.default_rng(1).random((300, width))
    y = np.sin(5 * X[:, 7]) + X[:, 50] * (1 + 2 * X[:, 99])
    assert fitted(convert(X), y, 90).score(convert(X[90:]), y[90:]) > 0.95


def test_a_level_that_no_label_has_gets_a_wide_deviation():
    model = fitted(FRAME.assign(salt="K"), TRUTH - 2 * (FRAME["salt"] == "Na"))
    known, new = (model.predict(FRAME.assign(salt=salt), return_std=True)[1] for salt in "KX")
    assert new.min() > 0.5 > 10 * np.median(known)


def test_a_declared_range_holds():
    y = (60 * TRUTH).clip(0, 100)
    mean, deviation = fitted(y=y, target_range=(0, 100)).predict(FRAME, return_std=True)
    assert 0 <= mean.min() and mean.max() <= 100 and deviation[TRUTH > 2.5].max() < 1
    with pytest.raises(ValueError, match="100 at position 0, outside target_range"):
        fitted(y=y, target_range=(0, 99))


def test_it_works_under_modals_own_expected_improvement():
    pool = np.random.default_rng(1).random((300, 3))
    y = response(pool)
    optimizer = BayesianOptimizer(SurrogateRegressor(random_state=0), max_EI, pool[:12], y[:12])
    for _ in range(6):
        positions, rows = optimizer.query(pool)
        optimizer.teach(rows, y[positions])
    assert optimizer.get_max()[1] >= np.sort(y)[-2]


@pytest.mark.parametrize("goal", [None, "max"])
@pytest.mark.parametrize("has_steps", [False, True])
def test_as_the_users_model_it_is_fitted_once(goal, has_steps, monkeypatch):
    model, (sheet, truth) = SurrogateRegressor(random_state=0), lab_sheet()
    model = make_pipeline(StandardScaler(), model) if has_steps else model
    searches, search = [], HyperparameterPosterior.mode
    monkeypatch.setattr(
        HyperparameterPosterior, "mode", lambda *a: searches.append(1) or search(*a)
    )
    model.fit(sheet[list("abc")][:30], truth[:30])
    n_in_a_fit = len(searches)
    order = emcm.plan_batch(model, sheet, "y", 8, goal=goal, random_state=0)
    assert len(searches) == 2 * n_in_a_fit
    assert truth[order.index].between(order["low"], order["high"]).sum() >= 6
    assert goal is None or truth[order.index].min() > truth.quantile(0.8)


@pytest.mark.slow
def test_a_sheet_with_limits_and_two_targets():
    sheet, truth = lab_sheet(40)
    sheet = sheet.assign(z=sheet["a"][:40], y=sheet["y"].astype(object).mask(sheet["y"] < 5, "<5"))
    review = emcm.review_campaign(
        SurrogateRegressor(), sheet, ["y", "z"], goal=["max", (None, 0.5)]
    )
    rows, truth = review.predictions[40:], truth[40:]
    assert truth.between(rows["low_y"], rows["high_y"])[truth > 5].mean() > 0.8
    assert rows["low_y"][truth < 3].max() < 4.5


def test_each_of_several_targets_is_fitted_as_it_would_be_alone():
    Y = pd.DataFrame({"y": LABELS, "share": (150 * FRAME["b"]).clip(0, 100)})
    model = pickle.loads(pickle.dumps(fitted(y=Y, n=40, target_range={"share": (0, 100)})))
    mean, deviation = model.predict(FRAME, return_std=True)
    assert mean.shape == deviation.shape == (300, 2)
    np.testing.assert_allclose(mean[:, 0], fitted(n=40).predict(FRAME))
    assert mean[:, 1].max() <= 100 and np.abs(mean[:, 1] - Y["share"]).mean() < 2


@pytest.mark.parametrize("first", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("then", [np.asarray, sparse.csr_matrix, np.ndarray.tolist])
def test_containers_mix_between_fit_and_predict(first, then):
    X = FRAME[["a", "b"]].to_numpy()
    model = fitted(first(X), n=20)
    np.testing.assert_allclose(model.predict(then(X)), model.predict(first(X)))


def test_an_arrow_tables_columns_are_matched_by_name():
    table = pa.Table.from_pandas(FRAME)
    found = fitted(table, n=20).predict(table.select(["salt", "b", "a"]))
    np.testing.assert_allclose(found, fitted(n=20).predict(FRAME))


def test_whole_levels_are_recognised_once_a_blank_has_made_them_floats():
    X = FRAME.assign(salt=pd.Categorical(np.where(FRAME["salt"] == "Na", 1, 2)))
    model = fitted(X, n=30)
    as_floats = X[:4].assign(salt=[1, 2, 2, np.nan])
    np.testing.assert_allclose(model.predict(as_floats)[:3], model.predict(X[:3]))


def test_a_copy_keeps_the_descriptors_that_it_was_fitted_with():
    model = fitted(n=20).set_params(descriptors={"salt": {"Na": [23.0], "K": [39.0]}})
    np.testing.assert_allclose(copy.deepcopy(model).predict(FRAME), model.predict(FRAME))


def test_labels_that_would_overflow_are_refused():
    with pytest.raises(ValueError, match="too large.*logarithm"):
        fitted(y=1e200 * LABELS)


def test_rows_that_are_taught_twice_count_once():
    rng = np.random.default_rng(0)
    rows = rng.random((60, 2))
    labels = rows.sum(axis=1) + rng.normal(0, 0.3, 60)
    once, twice = (
        SurrogateRegressor(random_state=0).fit(rows[taught], labels[taught])
        for taught in (np.arange(40), np.tile(np.arange(40), 2))
    )
    np.testing.assert_allclose(
        twice.predict(rows[40:], return_std=True), once.predict(rows[40:], return_std=True)
    )
