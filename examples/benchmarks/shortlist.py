"""Measure what emcm_batch_sampling's shortlist costs in error, against using the whole pool."""

import argparse
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import pandas as pd
from common import markdown, resumable
from learners import make_learner
from sklearn.datasets import make_friedman1

import emcm_plugin as emcm
from emcm_plugin.batch import strategy
from emcm_plugin.evaluation.result import Comparison
from emcm_plugin.tables import candidate_pool


def on_whole_pool(learner: Any, X_pool: Any, n_instances: int, random_state: int) -> Any:
    """Query with every row as a candidate, which is not a public setting."""
    with mock.patch.object(candidate_pool, "SHORTLIST_ROWS", len(X_pool)):
        return emcm.emcm_batch_sampling(learner, X_pool, n_instances, random_state=random_state)


def without_scan(learner: Any, X_pool: Any, n_instances: int, random_state: int) -> Any:
    """Query with only the uniform part of the shortlist."""
    with mock.patch.object(strategy, "find_candidates", lambda problem, _: problem.sample):
        return emcm.emcm_batch_sampling(learner, X_pool, n_instances, random_state=random_state)


STRATEGIES = {
    "random": emcm.random_sampling,
    "whole pool": on_whole_pool,
    "uniform sample": without_scan,
    "shortlist": emcm.emcm_batch_sampling,
}


def replay(learner: str, name: str, rows: int, repeats: int, seed: int, jobs: int) -> pd.DataFrame:
    """Return one strategy's curves on Friedman 1, from 200 labels, in 5 rounds of 100."""
    X, y = make_friedman1(rows + 5200, 20, noise=1.0, random_state=seed)
    return emcm.compare_strategies(
        make_learner(learner, 20),
        X,
        y,
        {name: STRATEGIES[name]},
        initial_size=200,
        test_size=5000,
        batch_size=100,
        n_rounds=5,
        n_repeats=repeats,
        random_state=seed,
        n_jobs=jobs,
        progress=False,
    ).curves


def main() -> None:
    """Print each learner's summary. An interrupted run resumes."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=50_000)
    parser.add_argument("--learners", nargs="+", default=["lightgbm", "linear"])
    parser.add_argument("--out", type=Path, default=Path("results/shortlist"))
    parser.add_argument("--repeats", type=int, default=30)
    parser.add_argument("--seed", type=int, default=2027)
    parser.add_argument("--jobs", type=int, default=-1)
    args = parser.parse_args()
    for learner in args.learners:
        curves = []
        for name in STRATEGIES:
            inputs = (learner, name, args.rows, args.repeats, args.seed)
            run = partial(replay, *inputs, args.jobs)
            curves.append(resumable(args.out, f"{learner}-{name}", inputs, run))
        print(f"{learner}\n{markdown(Comparison(pd.concat(curves)).summary())}\n", flush=True)


if __name__ == "__main__":
    main()
