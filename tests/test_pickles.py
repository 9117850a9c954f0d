"""What earlier releases' pickles name, and what they hold."""

import pickle
import pickletools
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from pickles.make import MOLECULES, SHEET, X, Y, make_space
from scipy import stats
from sklearn.linear_model import Ridge
from support import (
    run_python,
)

import emcm_plugin as emcm

PATHS = {
    "campaign.estimate": "Estimate estimate_error",
    "campaign.plan": "plan_batch",
    "campaign.report": "Review",
    "campaign.review": "review_campaign",
    "committee": "bootstrap_committee",
    "committee.bootstrap": "bootstrap_committee",
    "evaluation.compare": "compare_strategies",
    "evaluation.result": "Comparison",
    "extractors.registry": "register_extractor unregister_extractor",
    "goals.goal": "Goal",
    "models.cloning": "_KeptStep",
    "models.per_target": "EachTarget",
    "models.refit": "_KeptStep",
    "space.amounts": "Amounts",
    "space.axes": "Grid Interval Levels",
    "space.categories": "Categories",
    "space.distributions": "Distributed",
    "space.lattice": "Lattice Run",
    "space.mixtures": "Mixture",
    "space.region": "Region",
    "space.search_space": "SearchSpace",
    "strategies.baselines": "greedy_sampling igs_sampling random_sampling",
    "strategies.batch": "emcm_batch_sampling",
    "strategies.lcmd": "lcmd_sampling",
    "strategies.measures": "committee_variance expected_model_change super_features",
    "strategies.published": "emcm_gbdt_sampling emcm_linear_sampling qbc_sampling",
    "surrogate.regressor": "SurrogateRegressor",
    "warning": "EmcmWarning",
}


def load(module, name):
    return pickle.loads(f"cemcm_plugin.{module}\n{name}\n.".encode())


@pytest.mark.parametrize("module", PATHS)
def test_old_pickles_find_each_name(module):
    for name in PATHS[module].split():
        found = load(module, name)
        assert found.__name__ == name and found is getattr(emcm, name, found)


@pytest.mark.parametrize("module", [m for m in PATHS if m.startswith(("goals", "space"))])
def test_internal_classes_of_old_pickles_are_only_records(module):
    for name in set(PATHS[module].split()) - {"SearchSpace"}:
        assert not [method for method in dir(load(module, name)) if not method.startswith("__")]


def test_a_comparison_that_holds_only_its_curves():
    old = object.__new__(load("evaluation.result", "Comparison"))
    keys = {"strategy": list("aabb"), "repeat": 0, "round": [0, 1] * 2, "n_labeled": [5, 9] * 2}
    vars(old)["curves"] = pd.DataFrame(keys).assign(rmse=[4, 2, 4, 1.0], r2=[0, 0.5, 0, 0.9])
    assert old.summary()["relative_error"].tolist() == [1, 0.5]
    assert old.summary(metric="r2")["relative_error"]["b"] == pytest.approx(0.2)


RELEASES = sorted(path.stem for path in Path(__file__).with_name("pickles").glob("*.pickle"))


def our_modules(saved):
    """Return the modules of ours that a pickle names."""
    texts = (text for _, text, _ in pickletools.genops(saved) if isinstance(text, str))
    return {text for text in texts if text.startswith("emcm_plugin")}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize("is_saved_again", [False, True])
def test_a_releases_own_pickles_open_whole(release, is_saved_again):
    found = pickle.loads((Path(__file__).with_name("pickles") / f"{release}.pickle").read_bytes())
    found = pickle.loads(pickle.dumps(found)) if is_saved_again else found
    learner, picks = found.pop("learner")
    assert learner.query(X[15:], n_instances=3, random_state=0)[0].tolist() == picks
    learner.teach(X[15:20], Y[15:20])
    committee, guesses = found.pop("committee")
    np.testing.assert_allclose([member.predict(X[:2]) for member in committee], guesses)
    comparison, errors = found.pop("comparison")
    np.testing.assert_allclose(comparison.summary()["relative_error"], errors)
    for name, stored in found.get("names", {}).items():
        assert stored is getattr(emcm, name)
    for members, rows, labels, guesses in found.get("committees", {}).values():
        np.testing.assert_allclose([member.predict(rows) for member in members], guesses)
        variances = np.var(guesses, axis=0).reshape(len(rows), -1).sum(axis=1)
        scores = emcm.committee_variance(members[0], rows, committee=members)
        np.testing.assert_allclose(scores, variances)
        assert len(emcm.bootstrap_committee(members[0], rows, labels)) == 4
    if "estimate" in found:
        estimate, figures = found["estimate"]
        assert [estimate.error, estimate.low, estimate.high] == figures
    if "space" in found:
        space, (shown, rows) = found["space"]
        assert (
            repr(space) == shown and len(emcm.plan_batch(Ridge(), None, "y", 3, space=space)) == 3
        )
        # SciPy's versions scramble differently, so the rows are compared with a new space's.
        assert space.sample(9, 0).equals(make_space().sample(9, 0)) and list(rows) == space.columns
        review, (text, best, error) = found["review"]
        assert str(review) == text and review.best.index.tolist() == best
        assert review.error.high == error[2] and (review.regret is None) == (release == "a95ac51")
        plt.close(review.plot())
    for sampler, n_taken in found.get("samplers", {}).values():
        positions = sampler.query(np.random.default_rng(2).random((1500, 2)))
        assert abs(n_taken + len(positions) - 200) <= 4
        assert len(set(np.diff(positions[:20]))) > 5  # and not at fixed steps, as if it were blind
    if "weighted learner" in found:  # it has the argument's name, but not its value
        learner, weights = found["weighted learner"]
        with pytest.raises(ValueError, match="sample_weight.*fit_params"):
            learner.query(X[15:])
        assert len(learner.query(X[15:], fit_params={"sample_weight": weights})[0]) == 1
    if "molecules" in found:
        regressor, predicted = found["molecules"]
        # RDKit's releases differ a little in their properties.
        np.testing.assert_allclose(regressor.predict(MOLECULES), predicted, atol=0.01)
    if "regressor" in found:
        regressor, predicted = found["regressor"]
        np.testing.assert_allclose(regressor.predict(SHEET[["a", "b"]] / 2), predicted, rtol=1e-4)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("release", RELEASES)
def test_once_saved_again_a_pickle_names_only_the_package(release):
    found = pickle.loads((Path(__file__).with_name("pickles") / f"{release}.pickle").read_bytes())
    assert our_modules(pickle.dumps(found)) == {"emcm_plugin"}


@pytest.mark.slow
@pytest.mark.parametrize("release", RELEASES)
def test_a_process_that_has_not_imported_the_package_opens_them(release):
    script = "import pickle, sys; print(*pickle.load(open(sys.argv[1], 'rb')))"
    stored = Path(__file__).with_name("pickles") / f"{release}.pickle"
    assert run_python("-c", script, stored).startswith("learner committee comparison")


def test_every_release_has_its_pickles():
    assert {"50885de", "d3f46db", "a95ac51", "format-1", "a25a80e"} <= set(RELEASES)
    stored = (Path(__file__).with_name("pickles") / "51c753a.pickle").read_bytes()
    assert {"emcm_plugin.models.cloning", "emcm_plugin.models.per_target"} <= our_modules(stored)


KEPT = {
    "strategies.stream": lambda: emcm.StreamSampler(Ridge(), 0.1),
    "space.search_space": make_space,
    "campaign.report": lambda: emcm.review_campaign(Ridge(), SHEET, "y", goal="max"),
    "surrogate.regressor": lambda: emcm.SurrogateRegressor().fit(SHEET[["a"]], np.exp(9 * Y)),
}


@pytest.mark.parametrize("module", KEPT)
def test_a_pickle_names_only_the_package_and_a_later_format_is_refused(module):
    kept = KEPT[module]()
    assert our_modules(pickle.dumps(kept)) == {"emcm_plugin"}
    with pytest.raises(ValueError, match="format 4.*Upgrade"):
        object.__new__(type(kept)).__setstate__(kept.__getstate__() | {"format": 4})


def is_small(rows):
    return (rows["x"] < 0.9) | (rows["z"] == 3)


@pytest.mark.parametrize(
    ("values", "step"),
    [
        ((0.1, 1.3), 0.07),
        ((0, 1), 1 / 3),
        ((0, 10), 3),
        ((0.5, 0.5), None),
        (range(20, -20, -3), None),
        (np.float32([0.1, 0.7]), None),
        ([True, False], None),
        (stats.loguniform(1e-3, 1), None),
        (stats.norm(0, 9), 2),
        (stats.norm(0, 9), 0.1),
        (stats.poisson(1), None),
    ],
)
def test_a_space_gives_the_same_rows_once_pickled(values, step):
    space = emcm.SearchSpace(
        {"x": values, "z": ["p", 3]}, steps=step and {"x": step}, where=is_small
    )
    loaded = pickle.loads(pickle.dumps(space))
    pd.testing.assert_frame_equal(loaded.sample(30, 0), space.sample(30, 0), check_exact=True)
    assert repr(loaded) == repr(space)


def test_what_opens_old_pickles_offers_nothing_else():
    with pytest.raises(ImportError):
        from emcm_plugin.goals import Anything  # noqa: F401
    rows = pd.DataFrame({"molecule": ["CCO", "CCN", "CCC"]})
    model = emcm.SurrogateRegressor(descriptors={"molecule": "smiles without stereochemistry"})
    with pytest.raises(TypeError, match='must be "smiles"'):
        model.fit(rows, [1, 2, 3])
