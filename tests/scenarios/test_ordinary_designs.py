"""Factors, noise, fingerprints beside other columns, and rows that went through a spreadsheet."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern, WhiteKernel
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from support import lab_sheet, make_rows, picks, small_trees

import emcm_plugin as emcm

pytestmark = pytest.mark.statistical
batch = emcm.emcm_batch_sampling
LEVELS = {"metal": list("ABCDEF"), "acid": list("pqrs"), "hours": [1, 2, 8], "bar": [0.5, 5]}
SCREEN = pd.DataFrame(product(*LEVELS.values()), columns=list(LEVELS))


@pytest.mark.parametrize("seed", range(3))
def test_a_first_order_is_balanced_in_every_factor(seed):
    order = emcm.plan_batch(Ridge(), SCREEN.assign(y=np.nan), "y", 12, random_state=seed)
    for name, levels in LEVELS.items():
        counts = order[name].value_counts().reindex(levels, fill_value=0)
        assert (abs(counts - 12 / len(levels)) <= 1).all()


@pytest.mark.parametrize("model", [Ridge(), small_trees()])
def test_a_later_order_varies_what_the_labels_have_not(model):
    y = SCREEN["metal"].map(ord) + SCREEN["acid"].map(ord) / 2
    sheet = SCREEN.assign(y=y[SCREEN["hours"] == 2].sample(14, random_state=0))
    assert emcm.plan_batch(model, sheet, "y", 8, random_state=0)["hours"].ne(2).sum() >= 3


@pytest.mark.slow
def test_a_rough_region_draws_picks_and_a_noisy_one_does_not():
    shares = {"rough": [], "noisy": []}
    for seed in range(4):
        rng = np.random.default_rng(seed)
        X, pool = rng.random((80, 2)), rng.random((400, 2))
        for kind, odd in (
            ("rough", np.sin(14 * X[:, 1]) * (X[:, 0] - 0.7)),
            ("noisy", rng.normal(size=80)),
        ):
            y = X[:, 1] + odd * (X[:, 0] > 0.7)
            chosen = picks(batch, small_trees().fit(X, y), pool, X, y, n=20)
            shares[kind].append((pool[chosen, 0] > 0.7).mean())
    assert np.mean(shares["noisy"]) < 0.45
    assert np.mean(shares["rough"]) > 0.62


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_process_follows_its_leave_one_out_misses():
    rng = np.random.default_rng(0)
    X, pool = rng.random((60, 2)), rng.random((500, 2))
    y = 3 * X[:, 0] + np.exp(-60 * ((X - 0.3) ** 2).sum(axis=1))
    model = GaussianProcessRegressor(
        Matern(0.5, nu=2.5) + WhiteKernel(1e-6), optimizer=None, normalize_y=True
    )
    chosen = picks(batch, model.fit(X, y), pool, X, y, n=10)
    assert (np.linalg.norm(pool[chosen] - 0.3, axis=1) < 0.25).sum() >= 5  # a fifth of the pool


def test_picks_go_where_the_model_is_wrong_though_the_surrogate_is_sure():
    rng = np.random.default_rng(0)
    X, pool = rng.random((80, 1)), rng.random((300, 1))
    model = KNeighborsRegressor(1).fit(X, np.minimum(X[:, 0], 0.7))
    assert (pool[picks(batch, model, pool, X, X[:, 0], n=4), 0] > 0.7).all()


@pytest.mark.parametrize("n_labelled", [0, 40])
def test_columns_beside_fingerprints_and_their_order(n_labelled, caplog):
    rng = np.random.default_rng(0)
    bits = (rng.random((300, 150)) < 0.08) * 1.0
    y = bits[:n_labelled, :30].sum(axis=1)

    def ask(rows):
        model = Ridge().fit(rows[:n_labelled], y) if n_labelled else Ridge()
        return picks(batch, model, rows[n_labelled:], rows[:n_labelled], y, n=12)

    assert ask(bits) == ask(np.column_stack([np.full(300, 2.5), bits])) == ask(bits[:, ::-1])
    with caplog.at_level("INFO", "emcm_plugin"):
        ask(np.column_stack([bits, rng.normal(300, 50, 300)]))
    assert "Tanimoto" in caplog.text


@pytest.mark.parametrize("model", [Ridge(), KNeighborsRegressor()])
def test_column_order_moves_no_pick(model, data):
    X, y, pool = *data[:2], make_rows(900, seed=1)[0]  # more rows than integration points
    expected = picks(batch, model.fit(X, y), pool, X, y, n=10)
    assert picks(batch, model.fit(X[:, ::-1], y), pool[:, ::-1], X[:, ::-1], y, n=10) == expected


@pytest.mark.parametrize("role", ["X_pending", "X_failed", "X_training"])
@pytest.mark.parametrize(
    "saved", [np.float32, np.vectorize(lambda cell: float(f"{cell:.15g}"))], ids=["float32", "15"]
)
def test_a_row_that_went_through_a_spreadsheet_is_the_same_experiment(role, saved):
    rows, y = make_rows(30)
    told = {"X_training": rows[:20], "y_training": y[:20], role: saved(rows[20:25]).astype(float)}
    told["y_training"] = y[: len(told["X_training"])]
    model = Ridge().fit(told["X_training"], told["y_training"])
    assert sorted(batch(model, rows[20:], 5, random_state=0, **told)[0]) == [5, 6, 7, 8, 9]


def test_a_column_that_the_pipeline_drops_makes_no_new_experiment():
    sheet = lab_sheet(20, 26)[0]
    sheet = pd.concat([sheet, sheet[20:]], ignore_index=True).assign(run=range(32), state=None)
    sheet.loc[20:22, "state"] = "failed"
    model = make_pipeline(make_column_transformer(("passthrough", list("abc"))), Ridge())
    order = emcm.plan_batch(model, sheet, "y", 3, status="state", random_state=0)
    assert set(order["a"]) == set(sheet["a"][23:26])


def test_a_quota_invents_no_gain():
    sheet = lab_sheet(40, 400)[0]
    sheet.loc[385:, "c"] += 50
    order = emcm.plan_batch(small_trees(), sheet, "y", 20, random_state=0)
    is_far = order["c"] > 40
    assert is_far.sum() == 1 and order["gain_share"][is_far].item() < order["gain_share"].median()
