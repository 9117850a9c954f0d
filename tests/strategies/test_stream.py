"""Choosing rows as they arrive."""

import pickle
import pickletools
import statistics

import lightgbm
import numpy as np
import pandas as pd
import pytest
import river.linear_model
import river.preprocessing
from lightgbm import LGBMRegressor
from modAL.models import ActiveLearner, CommitteeRegressor
from modAL.utils.combination import make_linear_combination
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Lasso, LogisticRegression, Ridge, SGDRegressor
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler
from sklearn.tree import DecisionTreeRegressor
from support import learner_for, make_messy, make_rows, messy_pipeline, small_trees

import emcm_plugin as emcm
from emcm_plugin import StreamSampler
from emcm_plugin.strategies.stream.novelty import Memory
from emcm_plugin.strategies.stream.rate import Window
from emcm_plugin.strategies.stream.scorers import Settings, make_scorer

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
def test_every_stretch_of_100_labels_is_within_8(kind, rate):
    rows = scored(SCORES[kind](np.random.default_rng(0), 12_000))
    positions = StreamSampler(learner(), rate, measure=first_column, random_state=0).query(rows)
    assert abs(counts_in_stretches(positions, len(rows), round(100 / rate)) - 100).max() <= 8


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
    assert abs(counts_in_stretches(taken, len(X), 2000) - 100).max() <= 8


def test_a_rows_chance_is_in_step_with_its_score():
    scores = np.random.default_rng(0).choice([1.0, 3.0], 40_000)
    sampler = StreamSampler(learner(), 0.02, measure=first_column, random_state=0)
    assert (scores[sampler.query(scored(scores))] == 3).mean() == pytest.approx(0.75, abs=0.05)


@pytest.mark.parametrize("change", [1e-3, 1e3])
def test_a_score_is_judged_beside_recent_ones(change):
    scores = np.random.default_rng(0).choice([1.0, 3.0], 30_000)
    scaled = scores * np.where(np.arange(len(scores)) < 2000, 1, change)
    taken = StreamSampler(learner(), 0.02, measure=first_column, random_state=0).query(
        scored(scaled)
    )
    assert (scores[taken[taken > 3000]] == 3).mean() == pytest.approx(0.75, abs=0.05)


@pytest.mark.parametrize("start", ["wild", "zeros"])
def test_neither_a_wild_score_nor_a_run_of_zeros_blinds_it(start):
    rng = np.random.default_rng(0)
    shares = []
    for seed in range(12):
        scores = rng.choice([1.0, 9.0], 1000)
        scores[599] = 1e9
        scores[:600] *= start == "wild"
        sampler = StreamSampler(learner(), 0.1, measure=first_column, random_state=seed)
        taken = sampler.query(scored(scores))
        shares += (scores[taken[(taken > 620) & (taken < 760)]] == 9).tolist()
    assert np.mean(shares) > 0.8  # blind, it has 0.5


@pytest.mark.parametrize("measure", [emcm.expected_model_change, emcm.committee_variance])
def test_our_measures_pick_as_they_do_when_they_are_called(measure):
    def called(regressor, rows, committee):
        return measure(regressor, rows, committee=committee)

    def taken(measure):
        sampler = StreamSampler(learner(small_trees()), 0.1, measure=measure, random_state=0)
        return sampler.query(X[40:1000]).tolist()

    assert taken(called) == taken(make_linear_combination(measure))
    # The default counts only what is new, and any other measure is taken at its word.
    assert (taken(measure) == taken(called)) == (measure is emcm.committee_variance)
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
    sampler = StreamSampler(learner(small_trees()), 0.5, random_state=0)
    sampler.query(X[40:2500])  # it remembers 1,024 rows that wait for their labels
    stored = pickle.dumps(sampler)
    assert pickle.loads(stored).query(X[2500:]).tolist() == sampler.query(X[2500:]).tolist()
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
@pytest.mark.filterwarnings("ignore:LGBMRegressor predicts a constant")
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
    with pytest.raises(ValueError, match="n_members must be"):
        StreamSampler(learner(), 0.1, n_members=-1)
    with pytest.raises(ValueError, match="n_members=0"):
        StreamSampler(Ridge().fit(X, y), 0.1).query(X[:9])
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


def scores_of(regressor, rows, n_members=4, memory=None, **labelled):
    """The default scores of some rows, if none of them is taken."""
    settings = Settings(regressor, emcm.expected_model_change, n_members, None, 0)
    known = labelled.get("X_training"), labelled.get("y_training")
    scorer = make_scorer(settings, memory or Memory(), rows, *known)
    return np.array(list(scorer.scores(rows, 0, rows.shape[0])))


def squares_to_nearest(points, centres):
    return cdist(points, centres, "sqeuclidean").min(axis=1)


@pytest.mark.parametrize("make", [Ridge, small_trees, lambda: KernelRidge(kernel="rbf")])
def test_a_score_is_the_squared_length_of_the_gradients_new_part(make):
    taught, rows = learner(make()), X[40:100]
    members = emcm.bootstrap_committee(taught, X[:40], y[:40], random_state=0)
    gaps = np.mean([abs(taught.predict(rows) - member.predict(rows)) for member in members], axis=0)
    medians = np.array([statistics.median_low(gaps[: at + 1]) for at in range(len(rows))])
    squares = squares_to_nearest(*(emcm.super_features(taught, each) for each in (rows, X[:40])))
    np.testing.assert_allclose(
        scores_of(taught, rows), (gaps**2 + medians**2) / medians**2 * squares
    )
    np.testing.assert_allclose(scores_of(taught, rows, n_members=0), squares)


def test_without_super_features_the_distance_is_in_standardised_inputs():
    rows = X[:100] * [1, 1e3, 1e-3, 1, 1]
    taught = ActiveLearner(KNeighborsRegressor(), X_training=rows[:40], y_training=y[:40])
    points = rows / rows[:40].std(axis=0)
    expected = squares_to_nearest(points[40:], points[:40])
    np.testing.assert_allclose(scores_of(taught, rows[40:], n_members=0), expected)


def test_a_taken_row_counts_as_labelled_until_its_label_is_overdue():
    taught, memory = learner(), Memory()
    far = 30 * np.eye(5)[:2]
    near_them = far + [0, 0, 0, 0, 1]
    scores_of(taught, near_them, 0, memory)
    memory.add_taken(far)
    np.testing.assert_allclose(scores_of(taught, near_them, 0, memory), [1, 1])
    taught.teach(far[:1], [0.0])
    np.testing.assert_allclose(scores_of(taught, near_them, 0, memory), [1, 0.1])
    by_members = scores_of(taught, np.vstack([X[40:90], near_them]), 4, memory)[-2:]
    assert by_members[0] > 1 and by_members[1] == pytest.approx(0.1)
    taught.teach(far[1:], [0.0])
    np.testing.assert_allclose(scores_of(taught, near_them, 0, memory), [1, 1])


@pytest.mark.parametrize("wrap", [np.asarray, pd.DataFrame, sparse.csr_matrix])
@pytest.mark.parametrize("make", [Ridge, KNeighborsRegressor])
def test_a_stuck_sensor_gets_one_label(wrap, make):
    taught = ActiveLearner(make(), X_training=wrap(X[:40]), y_training=y[:40])
    arrivals = X[40:2040].copy()
    arrivals[::10] = 8.0
    sampler = StreamSampler(taught, 0.05, random_state=0)
    taken = np.concatenate([sampler.query(wrap(part)) for part in np.split(arrivals, 4)])
    assert (taken % 10 == 0).sum() == 1


def run_loop(model, simulate, arrivals, start, **options):
    """Teach a learner the rows that give a label, and return all that were taken."""
    taught = ActiveLearner(model, X_training=start, y_training=simulate(start))
    sampler = StreamSampler(taught, 0.05, random_state=0, **options)
    taken = []
    for part in np.split(arrivals, len(arrivals) // 200):
        rows = part[sampler.query(part)]
        taken += list(rows)
        labels = simulate(rows)
        if np.isfinite(labels).any():
            taught.teach(rows[np.isfinite(labels)], labels[np.isfinite(labels)])
    return np.array(taken)


@pytest.mark.parametrize("n_members", [0, 4])
def test_a_kernel_model_gets_labels_in_a_new_region(n_members):
    rng = np.random.default_rng(1)
    arrivals = rng.random((1600, 2))
    arrivals[::5, 0] += 3
    model = KernelRidge(kernel="rbf", gamma=3, alpha=0.01)
    taken = run_loop(
        model, lambda X: np.sin(4 * X[:, 0]), arrivals, rng.random((40, 2)), n_members=n_members
    )
    assert 0.1 < (taken[:, 0] > 2).mean() < 0.7


def test_a_region_that_gives_no_labels_does_not_take_the_stream():
    def simulate(X):
        return np.where(X[:, 0] > 0.75, np.nan, np.sin(5 * X[:, 0]) + X[:, 1])

    rng = np.random.default_rng(1)
    model = make_pipeline(PolynomialFeatures(4), Ridge(1e-3))
    taken = run_loop(model, simulate, rng.random((4000, 2)), rng.random((30, 2)) * [0.75, 1])
    assert (taken[40:, 0] > 0.75).mean() < 0.4  # random sampling has 0.25


class InPlace:
    """It changes its weights in place, and counts its predictions."""

    def __init__(self):
        self.coef_, self.n_calls, self.settings = np.zeros(5), 0, {"power": 1}

    def fit(self, X, y):
        Counted.n_fits += 1
        self.coef_[:] = np.linalg.lstsq(X, y ** self.settings["power"])[0]
        return self

    def predict(self, X):
        self.n_calls += 1
        return X @ self.coef_


def refit_in_place(model):
    model.settings["power"] = 3
    model.fit(X[:40], y[:40])


@pytest.mark.parametrize(
    ("make", "refit"),
    [
        (Ridge, lambda model: model.set_params(alpha=1e3).fit(X[:40], y[:40])),
        (Ridge, lambda model: model.fit(X[:40], y[:40], sample_weight=y[:40] ** 9)),
        (
            lambda: make_pipeline(StandardScaler(), small_trees()),
            lambda model: model[-1].set_params(max_depth=2).fit(X[:40], y[:40]),
        ),
        (InPlace, refit_in_place),
    ],
    ids=["settings", "weights", "last step", "in place"],
)
def test_it_follows_a_model_that_is_refitted_to_the_same_rows(make, refit):
    def taken(change, restore):
        taught = learner(make())
        sampler = StreamSampler(taught, 0.2, random_state=0)
        sampler.query(X[40:50])
        change(taught.estimator)
        return restore(sampler).query(X[50:900]).tolist()

    afresh = taken(refit, lambda sampler: pickle.loads(pickle.dumps(sampler)))
    assert taken(refit, lambda sampler: sampler) == afresh != taken(id, lambda sampler: sampler)


def test_a_prediction_that_changes_the_model_refits_no_member():
    sampler = StreamSampler(learner(InPlace()), 0.1)
    assert [fits_during(sampler.query, X[50:60]) > 0 for _ in range(3)] == [True, False, False]


def test_it_follows_a_booster_that_grows():
    settings = {"verbose": -1, "min_child_samples": 3}
    booster = lightgbm.train(
        settings, lightgbm.Dataset(X[:40], y[:40]), 2, keep_training_booster=True
    )
    sampler = StreamSampler(booster, 0.2, n_members=0, random_state=0)
    sampler.query(X[40:90])
    for _ in range(5):
        booster.update()
    restored = pickle.loads(pickle.dumps(sampler))
    assert sampler.query(X[90:400]).tolist() == restored.query(X[90:400]).tolist()


def test_members_get_the_learners_weights():
    weights = {"sample_weight": np.geomspace(1e-3, 10, 40)}
    taught = ActiveLearner(Ridge(), X_training=X[:40], y_training=y[:40], **weights)

    def taken(fit_params):
        return (
            StreamSampler(taught, 0.2, fit_params=fit_params, random_state=0)
            .query(X[40:900])
            .tolist()
        )

    assert taken(None) == taken(weights) != taken({})


@pytest.mark.parametrize("n_members", [0, 4])
def test_it_warns_of_a_constant_model_from_the_first_row(n_members):
    sampler = StreamSampler(learner(Lasso(1e3)), 0.1, n_members=n_members)
    with pytest.warns(emcm.EmcmWarning, match="constant"):
        sampler.query(X[[40]])
    sampler.query(X[[41]])  # and only once


@pytest.mark.parametrize("measure", [emcm.expected_model_change, emcm.committee_variance])
def test_it_warns_of_members_that_all_agree(measure):
    sampler = StreamSampler(CommitteeRegressor([learner(), learner()]), 0.1, measure=measure)
    with pytest.warns(emcm.EmcmWarning, match="agree"):
        sampler.query(X[[40]])


def test_a_start_without_labels_does_not_set_the_unit_of_the_scores():
    def taken(unit):
        taught = ActiveLearner(small_trees())
        sampler = StreamSampler(taught, 0.1, random_state=0)
        sampler.query(X[40:60])
        taught.teach(X[:40], unit * y[:40])
        return sampler.query(X[60:400]).tolist()

    assert taken(2.0**10) == taken(1.0)


def test_rows_that_came_before_the_model_could_refuse_them_do_no_harm():
    taught = ActiveLearner(Ridge())
    sampler = StreamSampler(taught, 1)
    sampler.query(np.vstack([X[40:43], np.full(5, np.nan)]))
    taught.teach(X[:40], y[:40])
    assert len(sampler.query(X[50:60])) == 10


@pytest.mark.parametrize("row", [X[0], pd.Series({"speed": 3.0, "oil": "thin"})])
def test_one_flat_row_is_refused_before_the_first_label(row):
    with pytest.raises(ValueError, match="one row or one column"):
        StreamSampler(ActiveLearner(Ridge()), 1).query(row)
    assert len(StreamSampler(ActiveLearner(Ridge()), 1).query(["one text", "another"])) == 2


def test_a_bad_row_late_in_a_long_query_changes_nothing():
    sampler, twin = (StreamSampler(learner(), 0.2, random_state=0) for _ in range(2))
    sampler.query(X[40:50])
    twin.query(X[40:50])
    with pytest.raises(ValueError, match="position 3000"):
        sampler.query(np.vstack([X[:3000], np.full(5, np.nan)]))
    assert sampler.query(X[50:300]).tolist() == twin.query(X[50:300]).tolist()


class NeverRefitted(SGDRegressor):
    def fit(self, X, y):
        raise AssertionError("an online model was refitted")


def teach_sgd(model, rows, labels):
    model.partial_fit(rows, labels)


def teach_river(model, rows, labels):
    for row, label in zip(rows, labels, strict=True):
        model.learn_one(dict(enumerate(row)), label)


def river_pipeline():
    return river.preprocessing.StandardScaler() | river.linear_model.LinearRegression()


@pytest.mark.parametrize(
    ("make", "teach"),
    [(lambda: NeverRefitted(random_state=0), teach_sgd), (river_pipeline, teach_river)],
    ids=["sgd", "river"],
)
def test_an_online_model_needs_no_members_and_no_stored_rows(make, teach):
    arrivals = X[:1500].copy()
    arrivals[200::10] = 3.0

    def taken(size, restore):
        sampler = StreamSampler(make(), 0.1, n_members=0, random_state=0)
        found = []
        for start in range(0, len(arrivals), 50):
            sampler = restore(sampler)
            firsts = range(start, start + 50, size)
            new = np.concatenate([at + sampler.query(arrivals[at : at + size]) for at in firsts])
            if len(new):
                teach(sampler.regressor, arrivals[new], y[new])
            found += new.tolist()
        return found

    found = taken(50, lambda sampler: sampler)
    assert abs(len(found) - 150) <= 4
    assert sum(at >= 200 and at % 10 == 0 for at in found) == 1
    assert (
        found
        == taken(1, lambda sampler: sampler)
        == taken(50, lambda s: pickle.loads(pickle.dumps(s)))
    )


def test_an_online_model_with_its_own_measure_or_in_a_learner():
    model = NeverRefitted().partial_fit(X[:40], y[:40])
    sampler = StreamSampler(model, 0.1, measure=lambda model, rows: abs(model.predict(rows)))
    assert abs(len(sampler.query(X[:500])) - 50) <= 4
    taught = learner(SGDRegressor(warm_start=True))
    taught.teach(X[40:50], y[40:50], only_new=True)
    assert abs(len(StreamSampler(taught, 0.1, n_members=0).query(X[:500])) - 50) <= 4


@pytest.mark.parametrize("make", [Ridge, KNeighborsRegressor])
def test_a_pickle_goes_on_exactly_through_late_and_lost_labels(make):
    def taken(restore):
        sampler = StreamSampler(learner(make()), 0.1, random_state=0)
        found, late = [], []
        for turn, start in enumerate(range(40, 1240, 60)):
            sampler = restore(sampler)
            new = (start + sampler.query(X[start : start + 60])).tolist()
            found += new
            late += [at for at in new if X[at, 0] < 1]
            if turn % 3 == 2:
                sampler.regressor.teach(X[late[:-2]], y[late[:-2]])
                late = late[-2:]
        return found

    assert taken(lambda sampler: sampler) == taken(
        lambda sampler: pickle.loads(pickle.dumps(sampler))
    )


def test_of_many_labelled_rows_the_latest_and_an_even_sample_count():
    scores = scores_of(learner(n=5000), X[:5000], n_members=0)
    assert not scores[-1024:].any() and (scores == 0).sum() == 2048
    assert np.diff(np.flatnonzero(scores == 0)).max() <= 4


def test_an_online_model_is_not_called_constant_for_a_few_like_rows():
    model = DecisionTreeRegressor(max_depth=2).fit(X[:40], y[:40])
    sampler = StreamSampler(model, 0.5, n_members=0, random_state=0)
    sampler.query(X[:40])
    model.fit(X[:50], y[:50])
    assert len(sampler.query(X[0] + 1e-9 * X[:4])) <= 4  # a warning would be an error


def test_a_run_of_zeros_does_not_make_the_next_score_untypical():
    window = Window([0.0] * 100)
    assert [window.over_mean(score) for score in (5.0, 0.0)] == [1, 0]


@pytest.mark.parametrize("rate", [0.01, 0.3])
def test_the_count_never_strays_more_than_4_from_the_rate(rate):
    scores = np.tile(np.repeat([1e-6, 1.0], [480, 20]), 20)  # bursts, which strain it both ways
    taken = StreamSampler(learner(), rate, measure=first_column, random_state=0).query(
        scored(scores)
    )
    counts = np.cumsum(np.isin(np.arange(len(scores)), taken))
    assert 3 < abs(counts - rate * np.arange(1, len(scores) + 1)).max() <= 4 + 1e-9
