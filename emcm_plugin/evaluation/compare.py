"""Plan the splits of a comparison, and run them."""

from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.parallel import Parallel, delayed
from tqdm.auto import tqdm

from emcm_plugin.aliases import Estimator, FitParams, Seed, Table
from emcm_plugin.arguments import SEED_LIMIT, as_generator, check_count
from emcm_plugin.evaluation.replay import Replay, Split
from emcm_plugin.evaluation.result import Comparison
from emcm_plugin.tables.containers import as_labels, as_table


def compare_strategies(
    estimator: Estimator,
    X: Table,
    y: Any,
    strategies: Mapping[str, Callable[..., Any]],
    *,
    initial_size: float = 0.1,
    test_size: float = 0.2,
    batch_size: float = 0.03,
    pool_size: float | None = None,
    n_rounds: int = 10,
    n_repeats: int = 10,
    fit_params: FitParams = None,
    random_state: Seed = None,
    n_jobs: int | None = None,
    progress: bool = True,
) -> Comparison:
    """Replay a labelled table through modAL learners, one for each strategy and split.

    The defaults are the protocol of Cai, Zhang and Zhou (2013). An integer size is a number of
    rows, and a float is a fraction of the whole table.

    Parameters
    ----------
    estimator : regressor or modAL learner
        The model to train. It is copied and left unchanged.
    X : table of shape (n_rows, n_columns)
        The rows, in memory.
    y : array-like of shape (n_rows,) or (n_rows, n_targets)
        Their labels.
    strategies : mapping of str to callable
        modAL query strategies by name. The first is the summary's default baseline.
    initial_size : int or float, default=0.1
        The rows that start labelled.
    test_size : int or float, default=0.2
        The rows on which error is measured.
    batch_size : int or float, default=0.03
        The rows labelled in each round.
    pool_size : int, float or None, default=None
        The rows that strategies choose from. By default, all that remain.
    n_rounds : int, default=10
        The number of queries.
    n_repeats : int, default=10
        The number of random splits. All strategies share each.
    fit_params : mapping or None, default=None
        Arguments for the model's `fit`. Per-row values cover the whole table.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the splits, the models and the strategies.
    n_jobs : int or None, default=None
        The number of joblib workers, each on one core. The result does not depend on it.
    progress : bool, default=True
        Whether to show a progress bar.

    Returns
    -------
    Comparison
        With `.curves`, `.summary()` and `.plot()`.

    Raises
    ------
    RuntimeError
        If a strategy or the model fails. The message names the strategy and the round.
    """
    _check_strategies(strategies)
    rows = as_table(X, "X")
    n_rows = rows.shape[0]
    labels = as_labels(y, n_rows, "y")
    n_rounds, n_repeats = check_count(n_rounds, "n_rounds"), check_count(n_repeats, "n_repeats")
    n_initial = _count(initial_size, n_rows, "initial_size")
    n_test = _count(test_size, n_rows, "test_size")
    n_batch = _count(batch_size, n_rows, "batch_size")
    n_left = max(n_rows - n_initial - n_test, 0)
    n_pool = n_left if pool_size is None else _count(pool_size, n_rows, "pool_size")
    if n_pool > n_left:
        raise ValueError(f"pool_size is {n_pool} rows, but only {n_left} are left for the pool.")
    if n_rounds * n_batch > n_pool:
        raise ValueError(
            f"The budget of {n_rounds} rounds of {n_batch} rows is larger than the pool of "
            f"{n_pool}. Lower n_rounds, batch_size, initial_size or test_size."
        )
    replay = Replay(estimator, rows, labels, n_batch, n_rounds, fit_params)
    rng, splits = as_generator(random_state), []
    for repeat in range(n_repeats):
        parts = np.split(rng.permutation(n_rows), np.cumsum([n_initial, n_pool, n_test]))
        splits.append(Split(repeat, parts[0], parts[1], parts[2], int(rng.integers(SEED_LIMIT))))
    runs = [(name, split) for name in strategies for split in splits]
    errors = Parallel(n_jobs=n_jobs, return_as="generator")(
        delayed(replay.run)(name, strategies[name], split) for name, split in runs
    )
    bar = tqdm(errors, total=len(runs), desc="Replaying", unit="run", disable=not progress)
    records = [
        (name, split.repeat, index, n_initial + index * n_batch, rmse)
        for curve, (name, split) in zip(bar, runs, strict=True)
        for index, rmse in enumerate(curve)
    ]
    columns = ["strategy", "repeat", "round", "n_labeled", "rmse"]
    return Comparison(pd.DataFrame(records, columns=columns))


def _check_strategies(strategies: Any) -> None:
    example = 'such as {"random": random_sampling, "batch": emcm_batch_sampling}'
    if not isinstance(strategies, Mapping):
        raise TypeError(f"strategies must map names to functions, {example}.")
    if not strategies:
        raise ValueError(f"strategies is empty. Name at least one, {example}.")
    for name, strategy in strategies.items():
        if not callable(strategy):
            raise TypeError(f"Strategy {name!r} is not callable.")


def _count(size: Any, n_rows: int, name: str) -> int:
    if isinstance(size, Integral):
        return check_count(size, name)
    if not isinstance(size, Real) or not 0 < float(size) < 1:
        raise ValueError(
            f"{name} must be a positive integer or a fraction between 0 and 1, got {size!r}."
        )
    return max(1, round(float(size) * n_rows))
