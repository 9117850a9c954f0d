"""Targets that are known in advance, or in part."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from support import small_trees

import emcm_plugin as emcm

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.random((200, 2)), columns=list("ab"))
POTENCY, LOGP = 6 + 3 * X.a + rng.normal(0, 0.05, 200), pd.Series(rng.uniform(0, 6, 200))
TARGETS, GOAL = ["potency", "logp"], {"potency": "max", "logp": (None, 3)}
SHEET = X.assign(potency=POTENCY[:30], logp=LOGP)


def plan(sheet=SHEET, n=4, goal=GOAL, **told):
    return emcm.plan_batch(Ridge(1e-3), sheet, TARGETS, n, goal=goal, random_state=0, **told)


def review(sheet=SHEET, goal=GOAL, **told):
    return emcm.review_campaign(Ridge(1e-3), sheet, TARGETS, goal=goal, random_state=0, **told)


def test_a_known_property_is_bounded_exactly():
    allowed = X.a[30:][LOGP[30:] <= 3]
    order = plan()
    assert set(order.index) <= set(allowed.nlargest(8).index)
    for name in "predicted", "low", "high":
        assert order[f"{name}_logp"].equals(order["logp"])
    with pytest.raises(ValueError, match=f"{len(allowed)} rows .* {170 - len(allowed)} more"):
        plan(n=171)


def test_its_chances_have_no_doubt_about_the_bound():
    sheet = SHEET.assign(logp=LOGP.mask(X.index == X.a[30:].idxmax(), 3))
    found = review(sheet, {"potency": (8, None), "logp": (None, 3)})
    chance, logp = found.predictions["chance"][30:], sheet.logp[30:]
    assert (chance[logp > 3] == 0).all() and (chance[(logp <= 3) & (X.a > 0.85)] > 0.95).all()
    assert f"{(logp > 3).sum()} ruled out" in str(found)


@pytest.mark.slow
@pytest.mark.parametrize("cost", [None, "logp"])
def test_a_known_price_is_minimised_exactly(cost):
    goal = {"potency": (8, None), "logp": "min"}
    cheapest = LOGP[30:][X.a[30:] > 0.68].nsmallest(2)
    assert plan(n=1, goal=goal, cost=cost).index[0] in cheapest.index
    gain = LOGP[:30][POTENCY[:30] >= 8].min() - LOGP[30:][POTENCY[30:] >= 8].min()
    assert review(goal=goal).regret[0] == pytest.approx(gain, rel=0.1)


def test_a_large_pool_is_scanned_with_what_is_known(monkeypatch):
    monkeypatch.setattr("emcm_plugin.tables.candidate_pool.SHORTLIST_ROWS", 20)
    monkeypatch.setattr("emcm_plugin.batch.candidates.KEPT", 4)
    assert plan(n=1, goal={"potency": (6, None), "logp": "min"}).index[0] == LOGP[30:].idxmin()


@pytest.mark.slow
def test_a_cheap_assay_teaches_and_closes_only_the_rows_that_fail_it():
    sheet = X.assign(potency=POTENCY[:12], logp=(6 * X.b)[:150])
    order = plan(sheet, 8)
    assert (order.b < 0.5).all() and order.a.min() > 0.8 and order.logp.notna().sum() >= 4
    assert order.potency.isna().all()
    untested = review(sheet).predictions[150:]
    np.testing.assert_allclose(untested["predicted_logp"], 6 * untested.b, atol=0.002)


def test_statuses_of_rows_that_have_one_result():
    first = plan().index
    status = pd.Series(["pending", "failed", "done"], first[:3])
    order = plan(SHEET.assign(status=status), status="status")
    assert first[3] in order.index and not order.index.isin(status.index).any()


def test_assays_on_rows_of_their_own_complete_each_other():
    apart = pd.concat([SHEET.assign(potency=np.nan), SHEET[:30].assign(logp=np.nan)])
    assert plan(apart.reset_index(drop=True), 20).index.min() >= 30


@pytest.mark.parametrize(("cell", "state"), [("<2", "1 open"), ("<5", "1 open"), (">4", "1 ruled")])
def test_a_limit_closes_a_row_only_if_it_surely_breaks_the_bound(cell, state):
    sheet = SHEET[:31].astype({"logp": object})
    sheet.loc[30, ["a", "logp"]] = 0.6, cell
    found = review(sheet, GOAL | {"potency": (7, None)})
    assert state in str(found)
    low, high = {"<2": (0.99, 1), "<5": (0.1, 0.9), ">4": (0, 0)}[cell]
    assert low <= found.predictions["chance"][30] <= high


def test_a_first_order_and_one_for_a_target_with_no_labels():
    assert (plan(SHEET.assign(potency=np.nan), 12).logp <= 3).all()
    order = plan(SHEET.assign(logp=np.nan))
    assert order.a.min() > 0.9 and order["predicted_logp"].isna().all()


@pytest.mark.slow
@pytest.mark.parametrize("model", [Ridge(1e-3), small_trees()])
def test_a_blank_target_leaves_the_others_their_review(model):
    told = {"goal": {"potency": "max"}, "random_state": 0}
    found = emcm.review_campaign(model, SHEET.assign(logp=np.nan), TARGETS, **told)
    alone = emcm.review_campaign(model, SHEET.drop(columns="logp"), "potency", **told)
    assert found.error.error[0] == pytest.approx(alone.error.error, rel=0.1)
    assert np.isnan(found.error.error[1]) and found.predictions["predicted_logp"].isna().all()
    np.testing.assert_allclose(
        found.predictions["predicted_potency"], alone.predictions["predicted"]
    )


def test_weights_that_cannot_act_on_a_goal():
    with pytest.raises(ValueError, match="output_weights.*cannot act on a goal"):
        plan(goal=["max", "min"], output_weights=[9, 1])
    assert len(plan(goal=["max", "min"], output_weights=[9, 1], explore=0.5)) == 4
