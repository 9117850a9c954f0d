"""Measure what emcm_batch_sampling's shortlist costs in error, against using the whole pool."""

import argparse
from functools import partial
from typing import Any
from unittest import mock

from common import markdown
from lightgbm import LGBMRegressor
from sklearn.datasets import make_friedman1
from sklearn.linear_model import LinearRegression

import emcm_plugin as emcm
from emcm_plugin.batch import shortlist


def with_shortlist(
    size: int, learner: Any, X_pool: Any, n_instances: int, random_state: int
) -> Any:
    """Query with another shortlist size, which is not a public setting."""
    with mock.patch.object(shortlist, "SHORTLIST_ROWS", size):
        return emcm.emcm_batch_sampling(learner, X_pool, n_instances, random_state=random_state)


def main() -> None:
    """Replay Friedman 1 from 200 labels, in 5 rounds of 100."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=50_000)
    parser.add_argument("--repeats", type=int, default=10)
    args = parser.parse_args()
    X, y = make_friedman1(args.rows + 5200, 20, noise=1.0, random_state=0)
    strategies = {
        "whole pool": partial(with_shortlist, args.rows),
        "shortlist": emcm.emcm_batch_sampling,
        "random": emcm.random_sampling,
    }
    sizes = {"initial_size": 200, "test_size": 5000, "batch_size": 100, "n_rounds": 5}
    for model in (LinearRegression(), LGBMRegressor(num_leaves=12, min_child_samples=3)):
        result = emcm.compare_strategies(
            model, X, y, strategies, n_repeats=args.repeats, random_state=0, n_jobs=-1, **sizes
        )
        print(f"{type(model).__name__}\n{markdown(result.summary())}\n", flush=True)


if __name__ == "__main__":
    main()
