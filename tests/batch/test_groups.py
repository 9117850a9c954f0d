"""Ordering by the plate."""

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor
from support import lab_sheet, picks, response

import emcm_plugin as emcm
from emcm_plugin.batch import candidates
from emcm_plugin.tables import candidate_pool

pytestmark = pytest.mark.statistical
batch = emcm.emcm_batch_sampling
RNG = np.random.default_rng(0)
X, POOL = RNG.random((30, 3)), RNG.random((300, 3))
PLATES = np.arange(300) % 15


def ask(pool=POOL, n=8, y=None, **told):
    y = response(X) if y is None else y
    return picks(batch, KNeighborsRegressor(3).fit(X, y), pool, X, y, n, **told)


@pytest.mark.parametrize("n_groups", [None, 2, 3])
@pytest.mark.parametrize("told", [{}, {"goal": "max", "explore": 0.25}, {"threshold": 7}])
def test_a_full_batch_from_few_groups(told, n_groups):
    chosen = ask(groups=PLATES, n_groups=n_groups, **told)
    assert len(set(chosen)) == 8 and len(set(PLATES[chosen])) == (n_groups or 1)


def test_a_group_is_judged_by_all_its_rows_and_not_by_its_best():
    pool = np.column_stack([[1, 0.1, 0.1, 0.1, 0.97, 0.96, 0.95, 0.94], POOL[:8, 1:]])
    assert sorted(ask(pool, 4, X[:, 0], goal="max", groups=list("aaaabbbb"))) == [4, 5, 6, 7]
    assert ask(pool, 1, X[:, 0], goal="max", groups=list("aaaabbbb")) == [0]


def test_rows_that_repeat_each_other_gain_less_together():
    best = ask(n=1)[0]
    pool = np.vstack([POOL[best] + RNG.normal(0, 0.005, (6, 3)), POOL])
    groups = np.append([-1] * 6, PLATES)
    assert -1 not in groups[ask(pool, 6, groups=groups)]


def test_groups_with_no_labels_prices_and_pending_rows():
    assert len(set(PLATES[batch(Ridge(), POOL, 10, groups=PLATES, n_groups=2)[0]])) == 2
    prices = np.where(PLATES == 4, 1.0, 5)
    chosen = ask(n=50, groups=PLATES, costs=prices, budget=10, X_pending=POOL[:100])
    assert len(chosen) == 10 and set(PLATES[chosen]) == {4} and min(chosen) >= 100


def test_a_small_group_gives_a_short_batch():
    assert len(ask(n=400, groups=PLATES)) == 20


@pytest.mark.containers
@pytest.mark.parametrize("goal", [None, "max"])
def test_whole_groups_of_a_large_pool_in_memory_and_on_dask(goal, monkeypatch):
    monkeypatch.setattr(candidate_pool, "SHORTLIST_ROWS", 200)
    monkeypatch.setattr(candidates, "KEPT", 100)
    pool = np.random.default_rng(1).random((16_000, 3))
    pool[:, 0] = np.arange(16_000) % 2000 / 2000
    chosen = ask(pool, groups=pool[:, 0], goal=goal)
    assert len(chosen) == 8 and np.ptp(pool[chosen, 0]) == 0
    with dask.config.set(scheduler="synchronous"):
        assert (
            ask(da.from_array(pool, (5000, 3)), groups=lambda rows: rows[:, 0], goal=goal) == chosen
        )


@pytest.mark.parametrize(
    ("told", "message"),
    [
        ({"groups": PLATES[1:]}, "groups has shape.*300"),
        ({"groups": [None, *PLATES[1:]]}, "groups is blank at position 0"),
        ({"groups": [*"a" * 299, " "]}, "groups is blank at position 299"),
        ({"n_groups": 2}, "without groups"),
        ({"groups": PLATES, "n_groups": 0}, "n_groups must be"),
    ],
)
def test_refusals(told, message):
    with pytest.raises(ValueError, match=message):
        ask(**told)


@pytest.mark.slow
def test_a_sheets_group_may_be_several_columns_and_need_not_be_a_feature():
    sheet = lab_sheet()[0].assign(oven=np.arange(200) % 3, rack=list("pq") * 100)
    for features in (None, list("abc")):
        order = emcm.plan_batch(Ridge(), sheet, "y", 6, group=["oven", "rack"], features=features)
        assert len(order) == 6 and len(order[["oven", "rack"]].drop_duplicates()) == 1
    sheet.loc[77, "rack"] = None
    with pytest.raises(ValueError, match="'rack' is blank in row 77"):
        emcm.plan_batch(Ridge(), sheet, "y", 6, group="rack", features=list("abc"))


@pytest.mark.slow
def test_intervals_hold_for_new_patients():
    held = []
    for seed in range(5):
        rng = np.random.default_rng(seed)
        patient = np.repeat(np.arange(60), 6)
        rows = pd.DataFrame(
            {"age": rng.random(60)[patient], "dose": rng.random(360), "id": patient}
        )
        y = 3 * rows["dose"] + rng.normal(size=60)[patient] + rng.normal(0, 0.2, 360)
        told = {"group": "id", "features": ["age", "dose"], "random_state": 0}
        found = emcm.review_campaign(KNeighborsRegressor(3), rows.assign(y=y[:90]), "y", **told)
        held.append(y.between(found.predictions["low"], found.predictions["high"])[90:].mean())
    assert 0.84 < np.mean(held) < 0.98


def test_a_long_barcode_beside_a_float_names_a_group_of_its_own():
    plates = pd.DataFrame({"barcode": 2**60 + np.arange(80) % 8, "celsius": 20.5})
    rows = np.random.default_rng(0).random((80, 2))
    chosen = emcm.emcm_batch_sampling(None, rows, 5, groups=plates, random_state=0)[0]
    assert plates["barcode"][chosen].nunique() == 1
