"""Data, models and literal formulas that several test files use."""

import io
import os
import runpy
import subprocess
import sys
import tracemalloc
import warnings
from contextlib import contextmanager, redirect_stdout
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xgboost
from hypothesis import HealthCheck, settings
from modAL.models import ActiveLearner
from packaging.version import Version
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import emcm_plugin as emcm
from emcm_plugin.batch.problem import Problem
from emcm_plugin.batch.surrogates import Surrogates
from emcm_plugin.strategies.query import Query
from emcm_plugin.tables.candidate_pool import CandidatePool

ROOT = Path(__file__).resolve().parent.parent
LIGHTGBM_FITS_POLARS = not version("lightgbm").startswith("4.6.")
XGBOOST_CUTS_LEVELS = Version(xgboost.__version__) < Version("3.4")

TOP_K = [emcm.emcm_linear_sampling, emcm.emcm_gbdt_sampling, emcm.qbc_sampling]
BOOTSTRAPPING = [*TOP_K, emcm.lcmd_sampling]
NEED_LABELS = [*BOOTSTRAPPING, emcm.igs_sampling]
USE_MODEL = [*NEED_LABELS, emcm.emcm_batch_sampling]
STRATEGIES = [*USE_MODEL, emcm.greedy_sampling, emcm.random_sampling]

seeded = settings(
    max_examples=15,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=list(HealthCheck),
)


def make_rows(n, n_columns=5, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, n_columns))
    return X, 10 + 2 * X[:, 0] + np.sin(2 * X[:, 1]) + X[:, 2] ** 2 / 2 + rng.normal(0, 0.2, n)


def make_messy(n=200, seed=0):
    """A frame with a repeating index and category, text, boolean and nullable columns."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "dose mg": rng.normal(size=n),
            "site": pd.Categorical(rng.choice(["north", "east", "south"], n)),
            "solvent": rng.choice(["water", "ethanol"], n),
            "stirred": rng.random(n) < 0.5,
            "cycles": pd.array(rng.integers(1, 9, n), dtype="Int64"),
        },
        index=rng.integers(0, 20, n),
    )
    y = 2 * X["dose mg"] + 3 * (X["site"] == "east") + X["stirred"] + rng.normal(0, 0.3, n)
    X.iloc[rng.random(n) < 0.1, 4] = pd.NA
    X.iloc[rng.random(n) < 0.1, 0] = np.nan
    return X, y


def messy_pipeline(last=None):
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    columns = ColumnTransformer(
        [
            ("numbers", numbers, ["dose mg", "cycles"]),
            ("levels", OneHotEncoder(), ["site", "solvent", "stirred"]),
        ]
    )
    return make_pipeline(columns, Ridge() if last is None else last)


def learner_for(estimator, strategy, X, y):
    learner = ActiveLearner(estimator, strategy, X_training=X, y_training=y)
    learner.force_all_finite = False
    return learner


def picks(strategy, model, pool, X, y, n=5, **options):
    options = {"random_state": 0, **options}
    return strategy(model, pool, n, X_training=X, y_training=y, **options)[0].tolist()


def literal_change(model, members, X, phi, slope=np.subtract):
    """Equations 14 and 18, one row and one member at a time. `slope` is that of the loss."""
    own, others = model.predict(X), [member.predict(X) for member in members]
    scores = np.zeros(len(phi))
    for row in range(len(phi)):
        for other in others:
            gradient = np.outer(slope(np.float64(own[row]), np.float64(other[row])), phi[row])
            scores[row] += np.linalg.norm(gradient) / len(members)
    return scores


def with_ones(X):
    return np.column_stack([np.ones(len(X)), X])


def run_python(*arguments, **environment):
    """Run Python in a new process, and return what it printed."""
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=240,
        env={**os.environ, "MPLBACKEND": "Agg", **environment},
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def run_here(script, *arguments):
    """Run a script in this process, which saves importing the libraries again."""
    with (
        pytest.MonkeyPatch.context() as patch,
        redirect_stdout(io.StringIO()) as output,
        warnings.catch_warnings(action="ignore"),
    ):
        patch.syspath_prepend(Path(script).parent)
        patch.setattr("sys.argv", [str(script), *map(str, arguments)])
        runpy.run_path(str(script), run_name="__main__")
    assert not tracemalloc.is_tracing(), "it would slow every later test, or hang one with threads"
    return output.getvalue()


@contextmanager
def peak_memory():
    """Yield a list that afterwards holds the most bytes that the block had allocated."""
    peak = []
    tracemalloc.start()
    try:
        yield peak
        peak.append(tracemalloc.get_traced_memory()[1])
    finally:
        tracemalloc.stop()


def install(project, target):
    """Build a project's wheel and install it into a folder, with no network."""
    options = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--target"]
    run_python("-m", "pip", "install", *options, target, project)


class Offer:
    """A plugin that offers one extractor for every model."""

    def __init__(self, extractor):
        self.extractor = extractor

    @emcm.hookimpl
    def emcm_feature_extractor(self, estimator):
        return self.extractor


def surrogates_of(model, X, y, pool, fit_params=None):
    """Fit a model, and return the surrogates that a query on it would have."""
    query = Query.read(model.fit(X, y), pool, 1, X, y, random_state=0)
    everything = np.arange(len(pool))
    return Surrogates(
        Problem(query, CandidatePool(query.pool), positions=everything, fit_params=fit_params)
    )


def small_trees():
    return ExtraTreesRegressor(8, random_state=0)


def response(rows):
    """It peaks at 10, where a is 0.7 and b is 0.3."""
    a, b, c = np.asarray(rows, dtype=float).T[:3]
    return 10 - 20 * (a - 0.7) ** 2 - 12 * (b - 0.3) ** 2 - c


def lab_sheet(n_measured=30, n=200, noise=0.1, seed=0):
    """A sheet whose first rows are measured, and every row's label."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.random((n, 3)).round(4), columns=list("abc"))
    y = pd.Series(response(X) + rng.normal(0, noise, n)).round(4)
    return X.assign(y=y[:n_measured]), y
