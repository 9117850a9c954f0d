"""Pickle what a release offers: `PYTHONPATH=CHECKOUT python make.py RELEASE`.

Run it with the libraries of .ci/oldest.txt, so that every supported version can read the file.
"""

import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from modAL.models import ActiveLearner
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import emcm_plugin as emcm

X = np.random.default_rng(0).random((40, 2))
Y = X[:, 0] + np.sin(4 * X[:, 1])
SHEET = pd.DataFrame(X, columns=["a", "b"]).assign(y=pd.Series(Y[:15]))
MOLECULES = pd.DataFrame(
    {"smiles": [f"{'C' * n}[C{hand}H](N)O" for n in range(1, 7) for hand in ("@", "@@")]}
)
LEVELS = np.array([0] * 10 + [1, 2, 3, 4, 5])[:, None]  # a resample misses some of them
TWO_TARGETS = np.column_stack([X[:, 0], np.cos(40 * X[:, 1])])  # these need different penalties


def make_space():
    """A column of each kind but a distribution, whose pickle is SciPy's and does not last."""
    columns = {"t": (60, 180), "n": range(5, 61, 5), "solvent": ["water", "DMSO"], "bar": [1, 2.5]}
    parts = {"resin": (0.2, 0.7), "filler": (0, 0.5), "hardener": (0, 0.4)}
    steps = {"resin": 0.01, "filler": 0.01}
    return emcm.SearchSpace(columns | parts, steps=steps, mixtures={tuple(parts): 1}, max_parts=2)


def make_committees():
    """Return the committees that hold classes of ours, with their rows and predictions."""
    encoding = make_pipeline(OneHotEncoder(sparse_output=False), Ridge())
    searching = MultiOutputRegressor(GridSearchCV(Ridge(), {"alpha": [1e-3, 1e3]}))
    problems = {
        "kept steps": (encoding, LEVELS, Y[:15]),
        "a model for each target": (searching, X, TWO_TARGETS),
    }
    committees = {}
    for name, (model, rows, labels) in problems.items():
        members = emcm.bootstrap_committee(model.fit(rows, labels), rows, labels, random_state=0)
        predictions = [member.predict(rows).tolist() for member in members]
        committees[name] = members, rows.tolist(), labels.tolist(), predictions
    return committees


def make_samplers():
    """Return samplers in mid-stream, each with the count that it has taken of 500 rows."""
    arrivals = np.random.default_rng(1).random((500, 2))
    samplers = {}
    for measure in (emcm.expected_model_change, emcm.committee_variance):
        learner = ActiveLearner(Ridge(), X_training=X[:15], y_training=1000 * Y[:15])
        sampler = emcm.StreamSampler(learner, 0.1, measure=measure, random_state=0)
        samplers[measure.__name__] = sampler, len(sampler.query(arrivals))
    return samplers


def make():
    """Return each object, beside plain values that show what it gave."""
    model = make_pipeline(StandardScaler(), Ridge())
    learner = ActiveLearner(model, emcm.emcm_linear_sampling, X[:15], Y[:15])
    committee = emcm.bootstrap_committee(model, X[:15], Y[:15], random_state=0)
    strategies = {"random": emcm.random_sampling, "emcm": emcm.emcm_linear_sampling}
    sizes = {"initial_size": 8, "batch_size": 3, "n_rounds": 2, "n_repeats": 2}
    comparison = emcm.compare_strategies(Ridge(), X, Y, strategies, progress=False, **sizes)
    found = {
        "learner": (learner, learner.query(X[15:], n_instances=3, random_state=0)[0].tolist()),
        "committee": (committee, [member.predict(X[:2]).tolist() for member in committee]),
        "comparison": (comparison, comparison.summary()["relative_error"].tolist()),
        "committees": make_committees(),
        "names": {name: getattr(emcm, name) for name in emcm.__all__ if name != "hookimpl"},
    }
    if hasattr(emcm, "estimate_error"):
        estimate = emcm.estimate_error(learner, X[15:], random_state=0)
        found["estimate"] = estimate, list(estimate)
    if hasattr(emcm, "SearchSpace"):
        space = make_space()
        review = emcm.review_campaign(Ridge(), SHEET, "y", goal="max", random_state=0)
        found["space"] = space, (repr(space), space.sample(5, random_state=0).to_dict("list"))
        found["review"] = review, (str(review), review.best.index.tolist(), list(review.error))
    if hasattr(emcm, "SurrogateRegressor"):
        regressor = emcm.SurrogateRegressor(random_state=0).fit(SHEET[["a", "b"]], np.exp(3 * Y))
        found["regressor"] = regressor, regressor.predict(SHEET[["a", "b"]] / 2).tolist()
        molecules = emcm.SurrogateRegressor(descriptors={"smiles": "smiles"}, random_state=0)
        molecules.fit(MOLECULES, np.arange(len(MOLECULES)) ** 0.5)
        found["molecules"] = molecules, molecules.predict(MOLECULES).tolist()
    if hasattr(emcm, "StreamSampler"):
        found["samplers"] = make_samplers()
        weights = np.linspace(1, 2, 15)
        weighted = ActiveLearner(Ridge(), emcm.qbc_sampling, X[:15], Y[:15], sample_weight=weights)
        found["weighted learner"] = weighted, weights.tolist()
    return found


if __name__ == "__main__":
    Path(__file__).with_name(f"{sys.argv[1]}.pickle").write_bytes(pickle.dumps(make()))
