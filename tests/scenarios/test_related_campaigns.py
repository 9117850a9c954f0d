"""Earlier campaigns, conditions and cheap measurements."""

import re

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.linear_model import Ridge
from support import small_trees

import emcm_plugin as emcm
from emcm_plugin import SearchSpace

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.random((260, 2)), columns=list("ab")).assign(kind=["old"] * 60 + ["new"] * 200)
PATTERN = X.a * (0.5 + X.b / 2) + rng.normal(0, 0.01, 260)
TRUTH = PATTERN * np.where(X.kind == "old", 950, 45)
NEW = {"kind": "new"}


def sheet_of(n_new, old=TRUTH[:60]):
    return X.assign(y=pd.concat([old, TRUTH[60 : 60 + n_new]]))


def sheet_with_noise(n_old, n_new, seed):
    noise = pd.Series(np.random.default_rng(seed).normal(size=n_old))
    return X.assign(y=pd.concat([noise, TRUTH[60:].sample(n_new, random_state=seed)]))


def plan(sheet, n=4, context=NEW, **told):
    return emcm.plan_batch(small_trees(), sheet, "y", n, context=context, random_state=0, **told)


def review(sheet, context=NEW, **told):
    return emcm.review_campaign(small_trees(), sheet, "y", context=context, random_state=0, **told)


def likeness(found):
    return float(re.search(r"kind = old: (\S+)", str(found))[1])


@pytest.mark.slow
def test_an_earlier_campaign_guides_the_first_order_but_says_nothing_of_its_scale():
    order = plan(sheet_of(0), goal="max")
    assert TRUTH[order.index].min() > TRUTH[60:].quantile(0.9)
    assert order[["low", "high", "chance"]].isna().all(axis=None)
    assert review(sheet_of(0), goal="max").best.empty


@pytest.mark.slow
@pytest.mark.statistical
@pytest.mark.parametrize(
    ("old", "least", "most"),
    [
        (TRUTH[:60], 0.9, 1),
        (-TRUTH[:60], -1, -0.9),
        (pd.Series(rng.permutation(TRUTH[:60])), -0.35, 0.35),
    ],
    ids=["alike", "reversed", "shuffled"],
)
def test_likeness_is_learnt_and_the_review_judges_only_the_context(old, least, most):
    found = review(sheet_of(12, old), goal="max")
    assert least <= likeness(found) <= most
    assert found.best.index.tolist() == [TRUTH[60:72].idxmax()]
    assert 2 < found.regret[0] < 15  # it is 9, and would be twenty times that in the old unit
    assert found.predictions.chance[:60].isna().all() and set(found.promising.kind) == {"new"}
    assert TRUTH[plan(sheet_of(12, old), goal="max").index].mean() > TRUTH[60:].quantile(0.9)


@pytest.mark.slow
@pytest.mark.statistical
def test_a_context_of_pure_noise_does_not_flatten_what_a_few_labels_show():
    sheets = [sheet_with_noise(60, 6, seed) for seed in range(4)]
    means = [TRUTH[plan(sheet, goal="max").index].mean() for sheet in sheets]
    assert np.mean(means) > TRUTH[60:].quantile(0.85)


@pytest.mark.slow
@pytest.mark.statistical
def test_twenty_labels_of_pure_noise_soon_seem_unrelated():
    found = [likeness(review(sheet_with_noise(20, 4, seed), goal="max")) for seed in range(6)]
    assert np.mean(found) < 0.33  # from 0.75 before any label


@pytest.mark.slow
@pytest.mark.statistical
def test_intervals_in_the_context_hold():
    held = []
    for seed in range(6):
        y = TRUTH.drop(TRUTH[60:].sample(188, random_state=seed).index)
        rows = review(X.assign(y=y)).predictions.drop(y.index)
        held.append(TRUTH.drop(y.index).between(rows.low, rows.high).mean())
        assert (rows.high - rows.low).median() < TRUTH[60:].std()
    assert np.mean(held) > 0.8


@pytest.mark.slow
def test_the_error_is_the_contexts():
    sheet = sheet_of(25)
    found = review(sheet)
    error = np.sqrt(np.mean((found.predictions.predicted - TRUTH)[85:] ** 2))
    assert found.error.low < error < found.error.high < 20
    assert "until 10 rows are measured in the context" in str(review(sheet_of(9)))


AIMS = [{}, {"goal": "min"}, {"goal": 20}, {"goal": (30, 35)}, {"threshold": 20}]


@pytest.mark.statistical
@pytest.mark.parametrize("told", AIMS, ids=str)
@pytest.mark.parametrize("cost", [None, lambda rows: np.ones(len(rows))])
def test_other_contexts_are_not_ordered_at_the_same_price(told, cost):
    sheet = sheet_of(8, TRUTH[:30])
    assert set(plan(sheet, 12, cost=cost, **told).kind) == {"new"}


@pytest.mark.statistical
@pytest.mark.parametrize(
    ("told", "centre"), [({"goal": 20}, 20), ({"goal": (30, 35)}, 32.5), ({"threshold": 20}, 20)]
)
def test_goals_are_in_the_contexts_unit(told, centre):
    assert abs(TRUTH[plan(sheet_of(8), **told).index] - centre).mean() < 3


@pytest.mark.slow
@pytest.mark.statistical
def test_a_front_in_a_context():
    sheet = sheet_of(6).assign(
        z=lambda rows: (X.b * np.where(X.kind == "old", 9, 1))[rows.y.notna()]
    )
    told = {"goal": ["max", "min"], "context": NEW, "random_state": 0}
    assert emcm.plan_batch(Ridge(), sheet, ["y", "z"], 4, **told).a.mean() > 0.8
    assert set(emcm.review_campaign(Ridge(), sheet, ["y", "z"], **told).best.kind) == {"new"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("columns", "context"), [({"kind": ["old", "new"]}, NEW), ({}, NEW), ({"kind": ["new"]}, None)]
)
def test_a_space_is_held_to_the_context(columns, context):
    space, sheet = SearchSpace({"a": (0, 1), "b": (0, 1)} | columns), sheet_of(6, -TRUTH[:60])[:66]
    order = plan(sheet, context=context, goal="max", space=space, group="b")
    assert set(order.kind) == {"new"} and order.a.max() > 0.95 and order.b.nunique() == 1
    found = review(sheet, context, goal="max", space=space)
    assert found.best.kind.tolist() == ["new"] and likeness(found) < -0.5


def test_the_model_need_not_see_the_context():
    order = plan(sheet_of(6), goal="max", features=["a", "b"])
    own = small_trees().fit(X[["a", "b"]][:66], TRUTH[:66])
    np.testing.assert_allclose(order.predicted, own.predict(order[["a", "b"]]))
    assert TRUTH[order.index].min() > TRUTH[60:].quantile(0.9)


@pytest.mark.slow
def test_a_condition_that_varies_smoothly():
    sheet = pd.DataFrame({"x": X.a[:40], "humidity": 100 * X.b[:40]})
    sheet["y"] = -((sheet.x - sheet.humidity / 100) ** 2)
    for humidity in (20, 80):
        told = {"goal": "max", "space": SearchSpace({"x": (0, 1)})}
        best = plan(sheet, 1, {"humidity": humidity}, **told).iloc[0]
        assert best.humidity == humidity and abs(best.x - humidity / 100) < 0.05


@pytest.mark.slow
def test_cheap_runs_explore_and_each_order_confirms():
    space, sheet = SearchSpace({"a": (0, 1), "b": (0, 1), "fine": [0, 1]}), None
    told = {"goal": "min", "space": space, "cost": lambda rows: 1 + 9 * rows.fine, "budget": 30}
    for _ in range(3):
        order = plan(sheet, 30, {"fine": 1}, **told)
        assert order.fine.sum() >= 1
        y = (1 + (order.a - 0.3) ** 2 + (order.b - 0.6) ** 2) * (0.5 + 0.5 * order.fine)
        sheet = pd.concat([sheet, order.assign(y=y)])
    assert sheet.y[sheet.fine == 1].min() < 1.002 and (sheet.fine == 0).sum() >= 20
    rows = review(sheet, {"fine": 1}, space=space).predictions
    for _, own in rows.groupby("fine"):  # each on its own scale
        assert own.y.between(own.low, own.high).mean() > 0.7 and (own.high - own.low).median() < 0.5


@pytest.mark.slow
@pytest.mark.statistical
@pytest.mark.parametrize("told", [{}, {"goal": "max"}])
def test_cheap_rows_that_tell_nothing_are_not_bought(told):
    rows = pd.concat([X[:100].assign(kind=kind) for kind in ("old", "new")], ignore_index=True)
    told = told | {"cost": lambda rows: np.where(rows.kind == "old", 0.3, 1), "budget": 6}
    counts = []
    for old in (PATTERN[:40], pd.Series(rng.normal(size=40))):
        sheet = rows.assign(y=pd.concat([old, PATTERN[:15].set_axis(range(100, 115))]))
        counts.append((plan(sheet, 20, **told).kind == "old").sum())
    assert counts[0] >= 3 and counts[1] == 0


@pytest.mark.statistical
@pytest.mark.parametrize(("n_labels", "share"), [(0, 0.35), (6, 0.5)])
def test_cheap_rows_get_more_of_the_money_once_there_are_labels(n_labels, share):
    rows = pd.concat([X[:200].assign(kind=kind) for kind in ("old", "new")], ignore_index=True)
    rough = (PATTERN + 7 * X.a % 1)[:n_labels]
    sheet = rows.assign(y=pd.concat([rough, rough.set_axis(rough.index + 200)]))
    told = {"cost": lambda rows: np.where(rows.kind == "old", 0.1, 1), "budget": 10}
    spent = 0.1 * (plan(sheet, 100, goal="max", **told).kind == "old").sum()
    assert spent / 10 == pytest.approx(share, abs=0.06)  # they also take what buys no dear row


@pytest.mark.parametrize("measured", ["old", "new"])
def test_cheap_rows_are_bought_while_a_level_has_no_label(measured):
    rows = pd.concat([X[:100].assign(kind=kind) for kind in ("old", "new")], ignore_index=True)
    at = rows.index[rows.kind == measured][:8]
    rough = PATTERN[:8] + 7 * X.a[:8] % 1  # leaves something to learn
    sheet = rows.assign(y=rough.set_axis(at))
    told = {"cost": lambda rows: np.where(rows.kind == "old", 0.1, 1), "budget": 4}
    assert (plan(sheet, 40, goal="max", **told).kind == "old").sum() >= 5


@pytest.mark.containers
@pytest.mark.parametrize("container", ["array", "polars", "dask"])
def test_a_learners_query_on_a_large_pool(container, monkeypatch):
    monkeypatch.setattr("emcm_plugin.tables.candidate_pool.SHORTLIST_ROWS", 64)
    rows = X.assign(kind=1.0 * (X.kind == "new"))
    wrap = {"array": np.asarray, "polars": lambda r: pl.DataFrame(r.to_dict("list"))}.get(container)
    known, pool = (
        (wrap(rows[:30]), wrap(rows[30:])) if wrap else (rows[:30], dd.from_pandas(rows[30:], 3))
    )
    context = {2: 1} if container == "array" else {"Kind": 1}
    told = {"X_training": known, "y_training": TRUTH[:30], "goal": "max", "context": context}
    picks = emcm.emcm_batch_sampling(
        Ridge().fit(known, TRUTH[:30]), pool, 3, random_state=0, **told
    )[0]
    assert set(picks + 30) <= set(TRUTH[60:].nlargest(10).index)


@pytest.mark.parametrize(
    ("told", "message"),
    [
        ({"context": {"kind": "nwe"}}, "'nwe'.*'old', 'new'"),
        ({"context": {"sort": "new"}}, "context names 'sort'"),
        ({"context": {"y": 1}}, "'y' is no input"),
        ({"context": {"kind": ["new"]}}, "one value"),
        ({"context": "kind"}, "must be a dict"),
        ({"context": {"kind": "old"}}, "0 rows of the table are open in the context"),
        ({"space": SearchSpace({"a": (0, 1), "b": (0, 1), "kind": ["x"]})}, "'new' is not one"),
        ({"sheet": sheet_of(3).assign(kind=X.kind[:99])}, "'kind' is blank in row 99"),
    ],
)
def test_refusals(told, message):
    with pytest.raises((TypeError, ValueError), match=message):
        plan(**({"sheet": sheet_of(3)} | told))


def test_refusals_in_a_query():
    with pytest.raises(ValueError, match="No row of X_pool.*nwe"):
        emcm.emcm_batch_sampling(None, X, context={"kind": "nwe"})
    with pytest.raises(ValueError, match="context names 5.*by position"):
        emcm.emcm_batch_sampling(None, np.eye(3), context={5: 1})
