"""compare_strategies with a goal, and under joblib's and scikit-learn's conventions."""

import joblib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from support import response

import emcm_plugin as emcm
from emcm_plugin.batch.goal import read_goal
from emcm_plugin.evaluation.goal_progress import Progress

X = np.random.default_rng(0).random((250, 3))
Y = response(X)
BOTH = {"random": emcm.random_sampling, "batch": emcm.emcm_batch_sampling}
SIZES = {"initial_size": 10, "batch_size": 6, "n_rounds": 2, "n_repeats": 2, "progress": False}


def compare(y=Y, strategies=BOTH, **told):
    return emcm.compare_strategies(Ridge(), X, y, strategies, random_state=0, **SIZES | told)


def by_the_global_state(learner, X_pool, n_instances=1):
    return np.random.permutation(len(X_pool))[:n_instances]


def test_a_goal_is_passed_on_and_reported():
    result = compare(pd.Series(-Y, name="loss"), goal={"loss": "min"}, X_test=X, y_test=-Y)
    summary = result.summary()
    assert summary["final_best"]["batch"] == -Y.max()
    assert summary["final_found"]["batch"] >= 0.8 > 0.4 > summary["final_found"]["random"]
    figure = result.plot().figure
    assert [ax.get_ylabel() for ax in figure.axes] == [
        "Share of good rows found",
        "Best label so far",
    ]
    plt.close(figure)


@pytest.mark.parametrize(
    ("y", "told", "metric"),
    [
        (Y, {"goal": (6, 7)}, "found"),
        (np.column_stack([Y, X[:, 0]]), {"goal": ["max", "min"]}, "hypervolume"),
    ],
)
def test_other_goals_pay_too(y, told, metric):
    assert compare(y, **told).summary(metric=metric)["relative_error"]["batch"] < 0.9


@pytest.mark.slow
def test_a_threshold_is_judged_on_the_test_rows():
    result = compare(X[:, 0], threshold=5)
    assert result.metric == "wrong_side" and (result.curves["wrong_side"] == 0).all()
    assert compare(threshold=7).curves["wrong_side"].between(0.02, 0.6).all()


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("backend", ["threading", "multiprocessing"])
def test_every_backend_gives_the_same(backend):
    told = {"strategies": {"global": by_the_global_state}, "n_repeats": 6}
    with joblib.parallel_config(backend):
        found = compare(n_jobs=2, **told)
    pd.testing.assert_frame_equal(found.curves, compare(**told).curves)


def test_scorers_labels_and_dicts():
    noise, rivals = (
        np.sin(np.arange(250.0) ** 2),
        {"a": emcm.random_sampling, "b": emcm.greedy_sampling},
    )
    plain, named = (compare(noise, rivals, scoring=s).summary() for s in ("r2", {"mine": "r2"}))
    assert plain["relative_error"].tolist() == named["relative_error"].tolist()
    curves = compare(Y, rivals, scoring=lambda m, X, y: {"n": len(y), "r2": m.score(X, y)}).curves
    assert (curves["n"] == 50).all() and curves["r2"].nunique() > 1


def test_the_larger_unit_does_not_decide():
    y, rivals = (
        np.column_stack([Y, X[:, 2]]),
        {"a": emcm.random_sampling, "b": emcm.greedy_sampling},
    )
    one, other = (compare(y * units, rivals).summary() for units in ([1, 1e6], [1e6, 1]))
    np.testing.assert_allclose(one["relative_error"], other["relative_error"])


def test_rows_that_tie_with_nearly_all_others_are_not_good():
    labels = np.zeros(400)
    labels[:6] = 1  # the top 2% are 8 rows
    progress = Progress(read_goal("max", None, 0, ["y"]), labels, np.arange(400))
    assert progress(np.arange(6, 99))["found"] == 0 and progress(np.arange(3))["found"] == 0.5
