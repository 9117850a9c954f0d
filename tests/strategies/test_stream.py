"""Choosing rows as they arrive."""

import pickle
import pickletools

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMRegressor
from modAL.models import ActiveLearner, CommitteeRegressor
from modAL.utils.combination import make_linear_combination
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsRegressor
from support import learner_for, make_messy, make_rows, messy_pipeline, small_trees

import emcm_plugin as emcm
from emcm_plugin import StreamSampler

X, y = make_rows(6000)


def learner(model=None, n=40):
    return ActiveLearner(Ridge() if model is None else model, X_training=X[:n], y_training=y[:n])


def first_column(regressor, rows):
    return rows[:, 0]


def scored(scores):
    return np.column_stack([scores, np.zeros((len(scores), 4))])


def counts_in_stretches(positions, n_rows, length):
    totals = np.append(0, np.cumsum(np.isin(np.arange(n_rows), positions)))
    return totals[length:] - totals[:-length]


SCORES = {
    "steady": lambda rng, n: rng.random(n),
    "rising": lambda rng, n: rng.random(n) * np.geomspace(1, 1e30, n),
    "falling": lambda rng, n: rng.random(n) * np.geomspace(1e30, 1, n),
    "jumping": lambda rng, n: rng.random(n) * 1e6 ** (np.arange(n) // 700 % 2),
    "heavy tail": lambda rng, n: rng.pareto(0.5, n),
    "mostly zero": lambda rng, n: 1.0 * (rng.random(n) < 0.005),
    "zero": lambda rng, n: np.zeros(n),
}


@pytest.mark.parametrize("rate", [0.02, 0.25, 0.8])
@pytest.mark.parametrize("kind", SCORES)
def test_every_stretch_of_100_labels_is_within_10(kind, rate):
    rows = scored(SCORES[kind](np.random.default_rng(0), 12_000))
    positions = StreamSampler(learner(), rate, measure=first_column, random_state=0).query(rows)
    assert abs(counts_in_stretches(positions, len(rows), round(100 / rate)) - 100).max() <= 10


def test_the_rate_holds_while_the_inputs_drift_and_the_model_is_taught():
    taught = learner()
    sampler = StreamSampler(taught, 0.05, random_state=0)
    drifting = X * np.linspace(1, 30, len(X))[:, None]
    taken = []
    for start in range(0, len(X), 100):
        positions = start + sampler.query(drifting[start : start + 100])
        taken += positions.tolist()
        if len(positions):
            taught.teach(drifting[positions], y[positions])
    assert abs(counts_in_stretches(taken, len(X), 2000) - 100).max() <= 10


def test_a_rows_chance_is_in_step_with_its_score():
    scores = np.random.default_rng(0).choice([1.0, 3.0], 40_000)
    sampler = StreamSampler(learner(), 0.02, measure=first_column, random_state=0)
    assert (scores[sampler.query(scored(scores))] == 3).mean() == pytest.approx(0.75, abs=0.05)


@pytest.mark.parametrize("measure", [emcm.expected_model_change, emcm.committee_variance])
def test_our_measures_pick_as_they_do_when_they_are_called(measure):
    def called(regressor, rows, committee):
        return measure(regressor, rows, committee=committee)

    def taken(measure):
        sampler = StreamSampler(learner(small_trees()), 0.1, measure=measure, random_state=0)
        return sampler.query(X[40:1000]).tolist()

    assert taken(measure) == taken(called) == taken(make_linear_combination(measure))
    assert taken(measure) != taken(lambda regressor, rows: np.ones(len(rows)))


def test_rows_may_come_together_or_one_at_a_time():
    together = StreamSampler(learner(), 0.2, random_state=0).query(X[40:240])
    sampler = StreamSampler(learner(), 0.2, random_state=0)
    assert together.tolist() == [at for at in range(200) if len(sampler.query(X[[40 + at]]))]
    assert sampler.query(X[:0]).dtype == sampler.query(X[:1]).dtype == np.intp
    assert together.tolist() != StreamSampler(learner(), 0.2).query(X[40:240]).tolist()


def test_a_rate_of_one_takes_every_row():
    sampler = StreamSampler(learner(), 1, measure=first_column)
    assert sampler.query(scored([0, 5, 0, 1e-9])).tolist() == [0, 1, 2, 3]


class Counted(Ridge):
    n_fits = 0

    def fit(self, X, y):
        Counted.n_fits += 1
        return super().fit(X, y)


def fits_during(call, *arguments, **labelled):
    Counted.n_fits = 0
    call(*arguments, **labelled)
    return Counted.n_fits


def test_members_are_refitted_only_when_a_learner_is_taught():
    taught = learner(Counted())
    sampler = StreamSampler(taught, 0.1, n_members=3)
    assert [fits_during(sampler.query, X[50:60]) for _ in range(2)] == [3, 0]
    taught.teach(X[40:41], y[40:41])
    assert [fits_during(sampler.query, X[50:60]) for _ in range(2)] == [3, 0]
    taught.teach(X[41:43], y[41:43], only_new=True)
    with pytest.raises(ValueError, match="only_new"):
        sampler.query(X[50:60])


@pytest.mark.parametrize("wrap", [np.array, pd.DataFrame])
def test_a_bare_estimators_rows_are_told_apart_by_their_cells(wrap):
    sampler = StreamSampler(Counted().fit(X[:40], y[:40]), 0.1)
    labels = y[:40].copy()

    def n_fits(rows):
        return fits_during(sampler.query, wrap(X[50:60]), X_training=wrap(rows), y_training=labels)

    assert [n_fits(X[:40]), n_fits(X[:40]), n_fits(X[:40] + 1)] == [4, 0, 4]
    labels[3] = 0  # a corrected label
    assert n_fits(X[:40] + 1) == 4
    with pytest.raises(ValueError, match="Pass X_training and y_training"):
        sampler.query(X[50:60])


def test_a_model_may_be_refitted_to_the_same_labels():
    taught = learner(small_trees())
    sampler = StreamSampler(taught, 0.5, random_state=0)
    sampler.query(X[40:50])
    taught.estimator.set_params(max_depth=2).fit(X[:40], y[:40])
    assert 45 <= len(sampler.query(X[50:150])) <= 55


def test_a_pickle_goes_on_where_it_stopped_and_does_not_grow():
    sampler = StreamSampler(learner(small_trees()), 0.1, random_state=0)
    sampler.query(X[40:500])
    stored = pickle.dumps(sampler)
    assert pickle.loads(stored).query(X[500:]).tolist() == sampler.query(X[500:]).tolist()
    assert len(pickle.dumps(sampler)) < len(stored) + 50
    names = {name for _, name, _ in pickletools.genops(stored) if isinstance(name, str)}
    assert {name for name in names if name.startswith("emcm_plugin")} == {"emcm_plugin"}


@pytest.mark.parametrize(
    "make",
    [
        Ridge,
        lambda: ActiveLearner(Ridge()),
        lambda: learner(n=1),
        lambda: learner(LGBMRegressor(verbose=-1), n=10),  # which cannot split yet
    ],
)
def test_with_too_few_labels_it_samples_at_random(make):
    def taken(rows):
        return StreamSampler(make(), 0.1, random_state=0).query(rows).tolist()

    assert taken(X[:1000]) == taken(10 * X[1000:2000])
    assert 95 <= len(taken(X[:1000])) <= 105 and len(set(np.diff(taken(X[:1000])))) > 10


@pytest.mark.parametrize("rate", [0, -0.1, 1.5, float("nan"), "5%", None, True])
def test_a_rate_outside_the_range_is_refused(rate):
    with pytest.raises(ValueError, match="rate must be above 0 and at most 1"):
        StreamSampler(learner(), rate)


@pytest.mark.parametrize("is_first", [True, False])
@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (X[0], r"X has shape \(5,\).*single row"),
        (X[:2, :3], "X has 3 columns"),
        (np.vstack([X[0], np.full(5, np.nan)]), "position 1"),
    ],
)
def test_a_bad_row_is_refused_and_changes_nothing(rows, message, is_first):
    sampler, twin = (StreamSampler(learner(), 0.2, random_state=0) for _ in range(2))
    if not is_first:
        sampler.query(X[40:50])
        twin.query(X[40:50])
    with pytest.raises(ValueError, match=message):
        sampler.query(rows)
    assert sampler.query(X[50:300]).tolist() == twin.query(X[50:300]).tolist()


def test_other_refusals():
    with pytest.raises(ValueError, match="0 or more"):
        StreamSampler(learner(), 0.1, measure=first_column).query(X[:9])
    with pytest.raises(TypeError, match="classifier"):
        StreamSampler(LogisticRegression(), 0.1)
    with pytest.raises(TypeError, match="measure must be a function"):
        StreamSampler(learner(), 0.1, measure="emcm")
    with pytest.raises(TypeError, match="No extractor knows"):
        StreamSampler(learner(KNeighborsRegressor()), 0.1).query(X[:9])
    with pytest.raises(ValueError, match="not fitted"):
        StreamSampler(Ridge(), 0.1).query(X[:9], X_training=X[:40], y_training=y[:40])


@pytest.mark.slow
@pytest.mark.containers
def test_a_messy_frame_one_row_at_a_time():
    rows, labels = make_messy()
    taught = learner_for(messy_pipeline(), emcm.qbc_sampling, rows[:60], labels[:60])
    sampler = StreamSampler(taught, 0.25, random_state=0)
    for at in range(60, 80):
        if len(sampler.query(rows.iloc[[at]])):
            taught.teach(rows.iloc[[at]], labels.iloc[[at]])
    assert 62 <= len(taught.y_training) <= 68


def test_a_committee_regressor_is_its_own_committee():
    committee = CommitteeRegressor([learner(Counted(), n) for n in (20, 30, 40)])
    sampler = StreamSampler(committee, 0.1, measure=emcm.committee_variance, random_state=0)
    Counted.n_fits = 0
    taken = sampler.query(X[40:])
    spread = committee.predict(X[40:], return_std=True)[1]
    assert Counted.n_fits == 0 and spread[taken].mean() > 1.2 * spread.mean()
