"""Telling the batch rule about pending, failed and target rows, prices and outputs."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from lightgbm import LGBMRegressor
from modAL.models import ActiveLearner
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor
from support import learner_for, make_messy, messy_pipeline, picks

import emcm_plugin as emcm
from emcm_plugin.batch import strategy
from emcm_plugin.tables import candidate_pool

pytestmark = pytest.mark.statistical
batch = emcm.emcm_batch_sampling
RNG = np.random.default_rng(0)
X, POOL = RNG.random((40, 3)), RNG.random((400, 3))
PRICES = RNG.lognormal(size=400)
TREES = LGBMRegressor(n_estimators=20, min_child_samples=3, verbose=-1)
PROCESS = GaussianProcessRegressor(Matern(0.5, nu=2.5), alpha=1e-4, optimizer=None)
every_route = pytest.mark.parametrize(
    "model", [Ridge(0.01), TREES, PROCESS, None], ids=["linear", "trees", "kernel", "no labels"]
)


def signal(rows):
    return np.sin(5 * rows[:, 0]) + np.cos(4 * rows[:, 1]) + rows[:, 2] ** 2


def ask(model, pool=POOL, n=10, known=X, **told):
    learner = ActiveLearner(Ridge(), batch)
    if model is not None:
        learner = ActiveLearner(clone(model), batch, known, signal(known))
    return learner.query(pool, n_instances=n, random_state=0, **told)[0]


@every_route
def test_empty_tables_and_equal_costs_change_nothing(model):
    empty = {"X_pending": [], "X_failed": pd.DataFrame(), "X_target": POOL[:0]}
    assert ask(model, **empty).tolist() == ask(model).tolist()
    for cost in (0.0, 0.3):
        assert ask(model, costs=np.full(400, cost)).tolist() == ask(model).tolist()


@every_route
def test_pending_rows_and_their_near_copies_are_left(model):
    first = ask(model, n=6)
    pool = np.vstack([POOL, POOL[first] + 1e-4])
    second = ask(model, pool, n=6, X_pending=POOL[first])
    assert not set(first) & set(second)
    # A linear model does gain from a second label at a corner.
    assert (second >= 400).sum() <= (2 if isinstance(model, Ridge) else 0)
    assert (
        len(set(first) & set(ask(model, pool, n=6) % 400)) + (ask(model, pool, n=6) >= 400).sum()
        > 2
    )


def test_pending_rows_are_never_picked_to_fill_a_batch():
    assert sorted(ask(TREES, POOL[:6], n=2, X_pending=POOL[:4])) == [4, 5]
    with pytest.raises(ValueError, match="only 2 .* not in X_pending"):
        ask(TREES, POOL[:6], n=3, X_pending=POOL[:4])


@every_route
def test_a_failing_region_is_left(model):
    tried = np.random.default_rng(1).random((100, 3))
    known, failed = tried[tried[:, 0] < 0.75][:40], tried[tried[:, 0] >= 0.75]
    untold, told = (ask(model, n=20, known=known, X_failed=rows) for rows in (None, failed))
    assert (POOL[told, 0] > 0.8).sum() <= 1 < (POOL[untold, 0] > 0.8).sum()


def test_a_chance_failure_closes_no_region_but_is_not_tried_again():
    known = X[X[:, 0] < 0.6]
    first = ask(TREES, n=20, known=known)
    failure = first[POOL[first, 0].argmax()]
    second = ask(TREES, n=20, known=known, X_failed=POOL[[failure]])
    assert failure not in second
    assert (POOL[second, 0] > 0.6).sum() >= (POOL[first, 0] > 0.6).sum() - 2


@every_route
def test_picks_go_where_the_model_will_be_used(model):
    targets = np.random.default_rng(1).random((100, 3)) * 0.4

    def distance(chosen):
        return np.median(cdist(POOL[chosen], targets).min(axis=1))

    assert distance(ask(model, X_target=targets)) < distance(ask(model)) / 2


@pytest.mark.parametrize("model", [TREES, None])
def test_a_small_target_region_of_a_large_pool_is_found(model, monkeypatch):
    monkeypatch.setattr(candidate_pool, "SHORTLIST_ROWS", 200)
    pool = np.random.default_rng(1).random((30_000, 3))
    chosen = ask(model, pool, X_target=POOL[:100] * 0.1)
    assert (pool[chosen] < 0.15).all(axis=1).sum() >= 4


@every_route
def test_a_budget_is_spent_on_cheap_rows_and_never_exceeded(model):
    chosen = ask(model, n=10_000, costs=PRICES, budget=8)
    left = 8 - PRICES[chosen].sum()
    assert 0 <= left < np.delete(PRICES, chosen).min()
    assert len(set(chosen)) == len(chosen) > 8 and np.median(PRICES[chosen]) < 0.6
    assert ask(model, n=None, costs=PRICES, budget=8).tolist() == chosen.tolist()
    assert len(ask(model, n=3, costs=PRICES, budget=8)) == 3
    assert len(ask(model, n=9, costs=np.full(400, 0.1), budget=0.3)) == 3
    assert len(ask(model, n=9, budget=4.5)) == 4


def test_the_cheapest_copy_is_bought_and_free_rows_go_by_gain():
    chosen = ask(TREES, np.vstack([POOL, POOL]), costs=np.repeat([2.0, 1.0], 400))
    assert chosen.min() >= 400
    is_free = np.arange(400) % 2 == 0
    free = ask(TREES, costs=1.0 - is_free, budget=0)
    assert free.tolist() == ask(TREES, costs=np.where(is_free, 1, 1e9)).tolist()


def test_the_few_affordable_rows_of_a_large_pool_are_found(monkeypatch):
    monkeypatch.setattr(candidate_pool, "SHORTLIST_ROWS", 20)
    costs = np.where(np.isin(np.arange(400), [7, 300]), 1.0, 50.0)
    assert sorted(ask(None, n=5, costs=costs, budget=10)) == [7, 300]


def frame(rows):
    return pd.DataFrame(rows, columns=list("abc"), index=np.arange(len(rows))[::-1] + 5)


CONTAINERS = {
    "list": lambda rows: rows.tolist(),
    "sparse": sparse.csr_matrix,
    "pandas": lambda rows: frame(rows).iloc[:, ::-1],
    "polars": lambda rows: pl.DataFrame(rows, schema=list("abc"), orient="row"),
    "dask array": lambda rows: da.from_array(rows, (70, 3)),
    "dask frame": lambda rows: dd.from_pandas(frame(rows), npartitions=3, sort=False),
}


@pytest.mark.slow
@pytest.mark.containers
@pytest.mark.parametrize("size", [100, 4096])
def test_all_arguments_together_in_every_container(size, monkeypatch):
    monkeypatch.setattr(candidate_pool, "SHORTLIST_ROWS", size)
    model = clone(TREES).fit(frame(X), signal(X))

    def query(convert):
        rows = {
            "X_pending": POOL[:5],
            "X_failed": POOL[POOL[:, 0] > 0.95],
            "X_target": POOL[:80] / 2,
        }
        told = {name: convert(value) for name, value in rows.items()}
        return picks(
            batch, model, convert(POOL), frame(X), signal(X), 9, costs=PRICES, budget=3, **told
        )

    with dask.config.set(scheduler="synchronous"):
        expected = query(np.asarray)
        for container, convert in CONTAINERS.items():
            assert query(convert) == expected, container


@pytest.mark.slow
@pytest.mark.containers
def test_every_form_of_costs_gives_one_batch():
    pool, prices = frame(POOL).iloc[:, ::-1], 0.1 + POOL[:, 2]
    model = clone(TREES).fit(frame(X), signal(X))
    series = pd.Series(prices, pool.index)
    lazy = dd.from_pandas(pool, npartitions=3, sort=False)
    expected = picks(batch, model, pool, frame(X), signal(X), costs=prices)
    assert expected != picks(batch, model, pool, frame(X), signal(X))
    forms = [list(prices), series, pl.Series(prices), da.from_array(prices), series.to_frame()]
    # A function sees the pool's own column order.
    for costs in [*forms, lambda rows: 0.1 + rows.iloc[:, 0]]:
        for rows in (pool, lazy):
            assert picks(batch, model, rows, frame(X), signal(X), costs=costs) == expected


def test_a_messy_frame_through_a_pipeline():
    rows, y = make_messy()
    learner = learner_for(messy_pipeline(), batch, rows[:60], y[:60])
    pool = rows[60:]
    told = {"X_pending": pool[:10], "X_failed": pl.from_pandas(pool[10:20]), "X_target": pool[20:]}
    assert learner.query(pool, n_instances=30, random_state=0, **told)[0].min() >= 20


BAD = [
    *(
        ({name: POOL[:, :2]}, f"{name} has 2 columns")
        for name in ("X_pending", "X_failed", "X_target")
    ),
    ({"X_pending": frame(POOL).rename(columns={"a": "z"})}, "X_pending.*missing"),
    ({"X_target": "rows"}, "X_target must be"),
    ({"X_target": POOL * np.nan}, "X_target"),
    ({"costs": PRICES[1:]}, "costs has shape.*400"),
    ({"costs": 2.0}, "costs is a single"),
    ({"costs": ["dear"] * 400}, "costs must hold numbers"),
    ({"costs": np.append(PRICES[1:], -1)}, "costs.*position 399"),
    ({"costs": [None, *PRICES[1:]]}, "costs.*position 0"),
    ({"costs": lambda rows: 1.0}, "costs is a single"),
    ({"costs": lambda rows: rows["price"]}, "costs failed"),
    ({"costs": lambda rows: rows["a"].sort_values()}, "index of costs"),
    ({"costs": pd.Series(PRICES)}, "index of costs"),
    ({"costs": PRICES + 1, "budget": 1}, "budget is 1, which buys nothing"),
    ({"budget": np.nan}, "budget"),
    ({"budget": "ten"}, "budget must be a number"),
    ({"output_weights": [1, 2]}, "output_weights has shape"),
    ({"output_weights": [-1]}, "output_weights must be"),
    ({"output_weights": {"other": 1}}, "output_weights names"),
    ({"y_training": np.append(signal(X)[1:], np.nan)}, "X_pending.*X_failed"),
]


@pytest.mark.parametrize(("told", "message"), BAD)
def test_bad_input_is_refused_before_any_fit(told, message, monkeypatch):
    monkeypatch.setattr(strategy, "Problem", None)
    model = Ridge().fit(frame(X), signal(X))
    with pytest.raises((TypeError, ValueError), match=message):
        batch(model, frame(POOL), **{"X_training": frame(X), "y_training": signal(X), **told})


def two_outputs(rows):
    """Each is rough at one end of the first column, and flat elsewhere."""
    ripple = np.sin(9 * rows[:, 1]) * np.cos(9 * rows[:, 2])
    return np.column_stack([ripple * (rows[:, 0] < 0.3), ripple * (rows[:, 0] > 0.7)])


@pytest.mark.slow
@pytest.mark.parametrize("model", [KNeighborsRegressor(3), PROCESS])
def test_outputs_count_equally_in_any_unit_or_as_weighted(model):
    known = np.random.default_rng(2).random((120, 3))

    def ends(units=1, **told):
        Y = pd.DataFrame(two_outputs(known) * units, columns=["left", "right"])
        at = POOL[picks(batch, clone(model).fit(known, Y), POOL, known, Y, n=20, **told), 0]
        return (at < 0.4).sum(), (at > 0.6).sum()

    assert ends() == ends(units=[1024, 1]) and min(ends()) >= 6
    assert ends(output_weights=[1, 0])[0] >= 15
    assert ends(output_weights={"right": 1, "left": 0}) == ends(output_weights=[0, 5])
    assert np.mean([ends(output_weights=[0, 5], random_state=seed)[1] for seed in range(3)]) >= 15


class OneModelForEach(RegressorMixin, BaseEstimator):
    def fit(self, X, Y):
        self.models_ = [KNeighborsRegressor(1).fit(X[~np.isnan(y)], y[~np.isnan(y)]) for y in Y.T]
        return self

    def predict(self, X):
        return np.column_stack([model.predict(X) for model in self.models_])


@pytest.mark.parametrize("n_outputs", [2, 12])
def test_picks_go_where_an_output_was_not_measured(n_outputs):
    known = np.random.default_rng(2).random((150, 3))
    Y = np.tile(signal(known)[:, None], n_outputs)
    for column in range(1, n_outputs):
        Y[known[:, 0] > 0.3 + column / 50, column] = np.nan
    model = OneModelForEach().fit(known, Y)
    assert (POOL[picks(batch, model, POOL, known, Y, n=6), 0] > 0.5).sum() >= 4
    with pytest.raises(ValueError, match="NaN"):
        picks(emcm.qbc_sampling, model, POOL, known, Y)


def test_an_output_with_a_single_label_still_gets_a_batch():
    Y = np.column_stack([signal(X), [1.0] + [np.nan] * 39])
    assert len(set(picks(batch, OneModelForEach().fit(X, Y), POOL, X, Y))) == 5
