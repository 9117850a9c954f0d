"""Looking for the best rows, a specification or a threshold."""

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from modAL.models import BayesianOptimizer
from scipy import sparse
from scipy.spatial.distance import pdist
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from support import peak_memory, picks, response

import emcm_plugin as emcm
from emcm_plugin.batch import candidates, strategy
from emcm_plugin.tables import candidate_pool

pytestmark = pytest.mark.statistical
batch = emcm.emcm_batch_sampling
X, POOL = np.split(np.random.default_rng(0).random((530, 3)), [30])
Y, TRUTH = response(X), response(POOL)
TWO = np.column_stack([Y, X[:, 0] + X[:, 2]])


def ask(y=Y, pool=POOL, n=8, X=X, model=None, **told):
    return picks(batch, (model or KNeighborsRegressor(3)).fit(X, y), pool, X, y, n, **told)


@pytest.mark.slow
def test_each_goal_gets_its_rows():
    assert (TRUTH[ask(goal="max")] > np.quantile(TRUTH, 0.9)).all()
    assert (TRUTH[ask(goal="min")] < np.quantile(TRUTH, 0.1)).all()
    assert abs(TRUTH[ask(goal=6.0)] - 6).max() < 0.5
    assert (abs(TRUTH[ask(goal=(4, 5))] - 4.5) < 0.5).sum() >= 7
    assert (TRUTH[ask(goal=(None, 2))] < 2).all()
    assert np.median(abs(TRUTH[ask(threshold=7)] - 7)) < 0.5 < np.median(abs(TRUTH[ask()] - 7))


def test_bounds_constrain_the_objective():
    labels = pd.DataFrame(TWO, columns=["yield", "cost"])
    chosen = ask(labels, goal={"cost": (None, 0.6), "yield": "max"})
    cost = POOL[:, 0] + POOL[:, 2]
    assert cost[chosen].max() < 0.65 and TRUTH[chosen].mean() > np.quantile(TRUTH[cost < 0.6], 0.8)
    assert ask(labels, goal={"yield": "max"}) == ask(TWO, goal=["max", None]) == ask(goal="max")


@pytest.mark.parametrize(
    ("y", "goal", "mirrored"),
    [
        (Y, "max", "min"),
        (np.exp(-Y / 2), "max", "min"),
        (Y, (4, 5), (-5, -4)),
        (TWO, ["max", (None, 0.8)], ["min", (-0.8, None)]),
        (TWO, ["max", "min"], ["min", "max"]),
    ],
)
def test_minimising_is_maximising_the_negative(y, goal, mirrored):
    assert ask(y, goal=goal) == ask(-y, goal=mirrored)


@pytest.mark.slow
@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_a_targets_unit_changes_nothing(unit):
    assert ask(TWO * [unit, 1], goal=["max", "min"]) == ask(TWO, goal=["max", "min"])
    assert ask(Y * unit + unit, goal=7 * unit) == ask(goal=6.0)
    assert ask(Y * unit, threshold=6 * unit) == ask(threshold=6)


@pytest.mark.parametrize("signs", [(1, 1), (1, -1), (-1, 1), (-1, -1)])
def test_a_front_is_covered_for_any_mix_of_directions(signs):
    # The first column trades one result for the other, and the second spoils both.
    y = (np.column_stack([X[:, 0], 1 - X[:, 0] ** 2]) - X[:, [1]] + 100) * signs
    rows = POOL[ask(y, goal=["max" if sign > 0 else "min" for sign in signs])]
    assert rows[:, 1].max() < 0.15 and np.ptp(rows[:, 0]) > 0.5


def test_picks_head_for_a_window_that_no_chance_reaches():
    assert abs(TRUTH[ask(goal=(6, 6 + 1e-13))] - 6).max() < 0.5
    y = X[:, 0] + np.random.default_rng(1).normal(0, 0.1, 30)
    assert (
        POOL[ask(y, goal=(50, 51)), 0].mean() > 0.7 > 0.3 > POOL[ask(y, goal=(None, -50)), 0].mean()
    )


def test_with_nothing_within_bounds_yet_it_looks_for_that_first():
    known = X[X[:, 0] + X[:, 2] > 0.6]
    y = np.column_stack([response(known), known[:, 0] + known[:, 2]])
    assert (POOL[ask(y, X=known, goal=["max", (None, 0.3)])][:, [0, 2]].sum(axis=1) < 0.4).all()


@pytest.mark.parametrize("told", [{"goal": "max"}, {"goal": (1, 2)}, {"threshold": 3}])
def test_equal_labels_give_a_spread(told):
    assert pdist(POOL[ask(np.full(30, 0.1), **told)]).min() > 0.2


def test_one_lucky_label_does_not_trap_the_search():
    rng = np.random.default_rng(1)
    known = rng.random((60, 3))
    y = response(known) + rng.normal(0, 1, 60)
    y[np.argsort(y)[15]] = y.max() + 0.5
    assert np.median(TRUTH[ask(y, X=known, goal="max")]) > np.quantile(TRUTH, 0.85)


@pytest.mark.parametrize("goal", ["max", (8, None), 8.0])
def test_no_near_copies_where_other_rows_are_as_good(goal):
    pool = np.repeat(POOL, 5, axis=0) + np.random.default_rng(1).normal(0, 1e-4, (2500, 3))
    assert len({position // 5 for position in ask(pool=pool, goal=goal)}) == 8


def test_a_model_that_knows_the_physics_is_followed():
    def physics(rows):
        return np.sin(40 * rows[:, :1] * rows[:, 1:2] + 9 * rows[:, 2:])

    model = make_pipeline(FunctionTransformer(physics), LinearRegression())
    assert physics(POOL)[ask(physics(X)[:, 0], model=model, goal="max")].min() > 0.99
    with pytest.warns(emcm.EmcmWarning, match="Going by its predictions"):
        assert physics(POOL)[batch(model, POOL, 5, goal="min")[0]].max() < -0.9


def test_explore_gives_a_share_to_the_error():
    assert [(TRUTH[ask(goal="max", explore=share)] > 8.8).sum() for share in (0, 0.5)] == [8, 4]
    assert set(ask(goal="max", explore=1)) == set(ask())


def test_conditions_apply_to_a_goal():
    first, prices = ask(goal="max"), np.where(POOL[:, 1] > 0.3, 1.0, 30)
    assert not set(first) & set(
        ask(goal="max", X_pending=POOL[first[:4]], X_failed=POOL[first[4:]])
    )
    chosen = ask(n=50, goal="max", costs=prices, budget=6)
    assert len(chosen) == 6 and TRUTH[chosen].min() > 8


def test_a_bayesian_optimizer_from_no_labels():
    optimizer = BayesianOptimizer(Ridge(), batch)
    for _ in range(4):
        positions, rows = optimizer.query(POOL, n_instances=6, goal="max", random_state=0)
        optimizer.teach(rows, TRUTH[positions])
    assert optimizer.get_max()[1] == TRUTH.max()


@pytest.mark.containers
@pytest.mark.parametrize(
    "convert", [np.asarray, sparse.csr_matrix, lambda X: da.from_array(X, (7000, 3))]
)
def test_every_row_of_a_large_pool_is_scored(convert, monkeypatch):
    monkeypatch.setattr(candidate_pool, "SHORTLIST_ROWS", 100)
    monkeypatch.setattr(candidates, "KEPT", 20)
    pool = np.random.default_rng(1).random((20_000, 3)) * 0.8
    pool[:5000], pool[12_345] = 0.9, 1  # copies of a good row must not crowd the others out
    with dask.config.set(scheduler="synchronous"):
        chosen = ask(X.sum(axis=1), convert(pool), n=4, model=Ridge(0.01), goal="max")
    assert chosen[0] == 12_345 and chosen[1] < 5000 and pool[chosen[2:]].sum(axis=1).min() > 2.25


@pytest.mark.slow
def test_many_objectives_need_little_memory():
    with peak_memory() as peak:
        chosen = ask(
            np.sin(X @ np.random.default_rng(1).normal(size=(3, 8))), n=96, goal=["max", "min"] * 4
        )
    assert len(set(chosen)) == 96 and peak[0] < 100e6


@pytest.mark.parametrize(
    ("told", "message"),
    [
        ({"goal": "best"}, 'goal must be "max"'),
        ({"goal": (5, 4)}, "low above high"),
        ({"goal": np.nan}, "goal must be"),
        ({"goal": ["max", "min"]}, "one entry for each target"),
        ({"goal": {"other": "max"}}, "not among the targets"),
        ({"goal": "max", "threshold": 1}, "not both"),
        ({"goal": "max", "X_target": POOL}, "goal or X_target"),
        ({"goal": "max", "explore": 2}, "explore must be"),
    ],
)
def test_refusals_come_before_any_fit(told, message, monkeypatch):
    monkeypatch.setattr(strategy, "Problem", None)
    with pytest.raises(ValueError, match=message):
        ask(**told)
