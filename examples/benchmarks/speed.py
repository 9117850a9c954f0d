"""Time queries against the same formula written on each library's own calls, in one run."""

import argparse
import copy
import json
import threading
import tracemalloc
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import psutil
from common import best_time, markdown
from lightgbm import LGBMRegressor
from modAL.models import ActiveLearner
from skactiveml.pool import ExpectedModelChangeMaximization
from skactiveml.regressor import SklearnRegressor
from sklearn.base import clone
from sklearn.datasets import make_friedman1
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.linear_model import LinearRegression, SGDRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBRegressor

import emcm_plugin as emcm

X, Y = make_friedman1(1000, 20, noise=1.0, random_state=0)
LABELLED = {"X_training": X, "y_training": Y, "random_state": 0}
MODELS = {
    "linear": LinearRegression(),
    "GradientBoosting": GradientBoostingRegressor(random_state=0),
    "XGBoost": XGBRegressor(),
    "LightGBM": LGBMRegressor(verbose=-1),
}
BATCH = 100


def make_pool(n_rows: int) -> np.ndarray:
    """Return candidates from the same distribution as the labelled rows."""
    return np.random.default_rng(0).random((n_rows, X.shape[1]))


def plain_norms(model: Any, pool: np.ndarray) -> np.ndarray:
    """Return ||phi|| from the library's own leaf lookup."""
    if isinstance(model, LinearRegression):
        return np.sqrt(1 + (pool**2).sum(axis=1))
    if isinstance(model, GradientBoostingRegressor):
        leaves = model.apply(pool)
        tables = [0.1 * stage.tree_.value[:, 0, 0] for stage in model.estimators_[:, 0]]
    elif isinstance(model, XGBRegressor):
        leaves = model.apply(pool)
        trees = json.loads(model.get_booster().save_raw("json"))["learner"]["gradient_booster"]
        tables = [np.array(tree["split_conditions"]) for tree in trees["model"]["trees"]]
    else:
        leaves = model.predict(pool, pred_leaf=True)
        tables = [
            np.array([model.booster_.get_leaf_output(tree, leaf) for leaf in range(last + 1)])
            for tree, last in enumerate(leaves.max(axis=0))
        ]
        tables[0] -= Y.mean()
    starts = np.cumsum([0, *map(len, tables[:-1])])
    squares = np.concatenate(tables) ** 2
    blocks = np.array_split(leaves, len(leaves) // 4096 + 1)
    return np.sqrt(np.concatenate([squares[b.astype(int) + starts].sum(axis=1) for b in blocks]))


def plain_query(model: Any, members: list[Any], pool: np.ndarray) -> np.ndarray:
    """Return Equation 18's top rows, with no help from this package."""
    own = model.predict(pool)
    gaps = np.mean([np.abs(own - member.predict(pool)) for member in members], axis=0)
    return np.argpartition(-gaps * plain_norms(model, pool), BATCH)[:BATCH]


def scoring(n_rows: int) -> pd.DataFrame:
    """Seconds for a query with four fitted members."""
    pool, rows = make_pool(n_rows), {}
    for name, model in MODELS.items():
        members = emcm.bootstrap_committee(model, X, Y, random_state=0)
        ours = partial(emcm.emcm_gbdt_sampling, model, pool, BATCH, committee=members)
        plain, picks = partial(plain_query, model, members, pool), []
        slow = best_time(lambda: picks.append(plain()), 5 if name == "linear" else 2)  # noqa: B023
        fast = best_time(ours, 15 if name == "linear" else 5)
        rows[name] = (slow, fast, slow / fast, len(np.intersect1d(picks[0], ours()[0])))
    return table(rows, "plain", "ours", "speed-up", f"same picks of {BATCH}")


def whole(n_rows: int) -> pd.DataFrame:
    """Seconds for a query with its fits. scikit-activeml's phi is x for every model."""
    pool, rows = make_pool(n_rows), {}
    frame, labelled = pd.DataFrame(pool), {**LABELLED, "X_training": pd.DataFrame(X)}
    rival = ExpectedModelChangeMaximization(bootstrap_size=4, n_train=1, random_state=0)
    for name, model in MODELS.items():
        pipeline = make_pipeline(StandardScaler(), clone(model)).fit(labelled["X_training"], Y)
        regressor = SklearnRegressor(clone(model)).fit(X, Y)
        rows[name] = (
            best_time(partial(emcm.emcm_gbdt_sampling, model, pool, BATCH, **LABELLED), 3),
            best_time(partial(emcm.emcm_gbdt_sampling, pipeline, frame, BATCH, **labelled), 3),
            best_time(partial(emcm.emcm_batch_sampling, model, pool, BATCH, **LABELLED), 3),
            best_time(partial(rival.query, X, Y, regressor, False, candidates=pool), 2),
        )
    return table(rows, "EMCM", "EMCM, scaler and DataFrame", "batch", "scikit-activeml, 1 row")


def small(_: int) -> pd.DataFrame:
    """A query's time over that of its fits and predictions, at the paper's sizes."""
    rng, rows = np.random.default_rng(0), {}
    sizes = {"Yacht": (30, 218, 6), "Concrete": (100, 730, 8), "Whitewine": (490, 3428, 11)}
    for name, blank in MODELS.items():
        rows[name] = []
        for n_labelled, n_pool, n_columns in sizes.values():
            x, y = X[:n_labelled, :n_columns].copy(), Y[:n_labelled]
            pool = rng.random((n_pool, n_columns))
            model = clone(blank)
            if name == "LightGBM":
                model.set_params(min_child_samples=3)
            model.fit(x, y)
            draws = rng.integers(n_labelled, size=(4, n_labelled))
            calls = [
                partial(emcm.emcm_gbdt_sampling, model, pool, 9, X_training=x, y_training=y),
                partial(fits_and_predictions, model, x, y, draws, pool),
            ]
            times = [
                [best_time(call, 1) for call in calls]
                for _ in range(200 if name == "linear" else 9)
            ]
            rows[name].append(np.divide(*np.median(times, axis=0)))
    return table(rows, *sizes)


def fits_and_predictions(
    model: Any, x: np.ndarray, y: np.ndarray, draws: np.ndarray, pool: np.ndarray
) -> None:
    """Do the work that no implementation of Equation 18 on these libraries can avoid."""
    for member in [model, *(clone(model).fit(x[draw], y[draw]) for draw in draws)]:
        member.predict(pool)


def stream(n_rows: int) -> pd.DataFrame:
    """One arriving row's time over that of the model's and any members' predictions of it."""
    arrivals = make_pool(max(2, n_rows // 2500))
    rows: dict[str, list[float]] = {name: [] for name in MODELS}
    for name, blank in MODELS.items():
        for n_members, container in product((4, 0), (np.asarray, pd.DataFrame)):
            learner = ActiveLearner(clone(blank), X_training=container(X), y_training=Y)
            members = emcm.bootstrap_committee(learner, container(X), Y) if n_members else []
            sampler = emcm.StreamSampler(learner, 0.05, n_members=n_members)
            sampler.query(container(arrivals))
            predict = partial(predict_with_each, [learner.estimator, *members])
            singles = [container(row[None]) for row in arrivals[::-1] / 2]
            rows[name].append(mean_time(sampler.query, singles) / mean_time(predict, singles))
    return table(rows, "array", "DataFrame", "array, no members", "DataFrame, no members")


def long_stream(n_rows: int) -> pd.DataFrame:
    """One row's time and the sampler's memory, as SGDRegressor learns from a long stream."""
    rng = np.random.default_rng(0)
    model = SGDRegressor(random_state=0).partial_fit(X, Y)
    sampler = emcm.StreamSampler(model, 0.05, n_members=0, random_state=0)
    rows = {}
    n_seen = 0
    for length in (n_rows // 30, n_rows):
        while n_seen < length:
            arrivals, labels = make_friedman1(1000, 20, noise=1.0, random_state=n_seen)
            taken = sampler.query(arrivals)
            model.partial_fit(arrivals[taken], labels[taken])
            n_seen += len(arrivals)
        singles = list(rng.random((1000, 1, 20)))
        seconds = mean_time(sampler.query, singles)
        tracemalloc.start()
        held = copy.deepcopy(sampler)
        held.query(singles[0])
        megabytes = tracemalloc.get_traced_memory()[0] / 1e6
        tracemalloc.stop()
        rows[f"{n_seen:,} rows"] = (
            1e6 * seconds,
            seconds / mean_time(model.predict, singles),
            megabytes,
        )
    return table(rows, "microseconds", "over one prediction", "MB")


def mean_time(call: Callable[[Any], object], rows: list[Any]) -> float:
    """Return a call's mean time over some rows, in the best of five stretches of them."""
    stretches = [rows[at::5] for at in range(min(5, len(rows)))]
    return min(best_time(lambda s=each: list(map(call, s)), 1) / len(each) for each in stretches)


def predict_with_each(models: list[Any], rows: Any) -> None:
    """Do the work that no score from a committee can avoid."""
    for model in models:
        model.predict(rows)


def scaling(n_rows: int) -> pd.DataFrame:
    """LightGBM queries with their fits, on a pool and on one ten times as large."""
    pool, model, rows = make_pool(10 * n_rows), MODELS["LightGBM"], {}
    for strategy in (emcm.emcm_gbdt_sampling, emcm.emcm_batch_sampling):
        calls = [partial(strategy, model, pool[:n], BATCH, **LABELLED) for n in (n_rows, None)]
        times = [best_time(call, 2) for call in calls]
        rows[strategy.__name__] = (*times, extra_megabytes(calls[1]))
    return table(rows, f"s, {n_rows:,} rows", f"s, {10 * n_rows:,} rows", "MB above the pool")


def extra_megabytes(call: Callable[[], object]) -> float:
    """Return the peak rise in resident memory, or in Python's allocations if that is larger."""
    process = psutil.Process()
    before = peak = process.memory_info().rss
    done = threading.Event()

    def watch() -> None:
        nonlocal peak
        while not done.wait(0.005):
            peak = max(peak, process.memory_info().rss)

    threading.Thread(target=watch).start()
    tracemalloc.start()
    call()
    done.set()
    allocated = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return max(peak - before, allocated) / 1e6


def table(rows: dict[str, Any], *columns: str) -> pd.DataFrame:
    """Label one part's results."""
    return pd.DataFrame.from_dict(rows, orient="index", columns=list(columns)).rename_axis("")


def main() -> None:
    """Run the chosen parts."""
    parts = {part.__name__: part for part in (scoring, whole, small, stream, long_stream, scaling)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=list(parts), default=list(parts))
    parser.add_argument("--rows", type=int, default=1_000_000)
    args = parser.parse_args()
    for model in MODELS.values():
        model.fit(X, Y)
    for name in args.parts:
        print(f"{parts[name].__doc__}\n{markdown(parts[name](args.rows))}\n", flush=True)


if __name__ == "__main__":
    main()
