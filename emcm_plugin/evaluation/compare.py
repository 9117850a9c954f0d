"""Plan the splits of a comparison, and run them."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from joblib.parallel import get_active_backend
from sklearn.utils.parallel import Parallel, delayed
from tqdm.auto import tqdm

from emcm_plugin._api import public
from emcm_plugin._typing import Estimator, FitParams, Floats, Seed, Table
from emcm_plugin._validation import as_generator, check_count
from emcm_plugin._warnings import warn
from emcm_plugin.batch.goal import Goal, read_goal
from emcm_plugin.evaluation.measures import GOAL_COLUMNS, KEYS, Measures
from emcm_plugin.evaluation.replay import Replay
from emcm_plugin.evaluation.result import Comparison
from emcm_plugin.evaluation.splits import Sizes, count_rows, draw_split
from emcm_plugin.tables.by_row import read_labelled_groups
from emcm_plugin.tables.containers import as_labels, as_table, is_frame, take_rows
from emcm_plugin.tables.labels import LabelForm
from emcm_plugin.tables.schema import Schema, match_columns


@public
def compare_strategies(
    estimator: Estimator,
    X: Table,
    y: Any,
    strategies: Mapping[str, Callable[..., Any]],
    *,
    goal: Any = None,
    threshold: Any = None,
    explore: float = 0.0,
    initial_size: float = 0.1,
    test_size: float = 0.2,
    batch_size: float = 0.03,
    pool_size: float | None = None,
    n_rounds: int = 10,
    n_repeats: int = 10,
    scoring: Any = None,
    X_test: Table | None = None,
    y_test: Any = None,
    groups: Any = None,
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
        Their labels. Several targets are also measured one by one.
    strategies : mapping of str to callable
        modAL query strategies by name. The first is the summary's default baseline.
    goal, threshold, explore : optional
        As for `emcm_batch_sampling`, and passed to each strategy that takes them. The curves then
        also say how far each came, and summaries and plots use that.
    initial_size : int or float, default=0.1
        The rows that start labelled. With 0, each strategy picks its own first batch, and one
        that cannot is given a random one, with a warning.
    test_size : int or float, default=0.2
        The rows on which error is measured, unless `X_test` is given.
    batch_size : int or float, default=0.03
        The rows labelled in each round.
    pool_size : int, float or None, default=None
        The rows that strategies choose from. By default, all that remain.
    n_rounds : int, default=10
        The number of queries.
    n_repeats : int, default=10
        The number of random splits. All strategies share each.
    scoring : str, callable, list, mapping or None, default=None
        Scorers to record beside RMSE, as in scikit-learn's `cross_validate`: higher is better.
        Summaries and plots then use the first.
    X_test, y_test : table and array-like, or None, default=None
        Test rows of your own and their labels, for every split. No row of `X` is then held out.
    groups : array-like of shape (n_rows,) or None, default=None
        Each row's scaffold, site or the like. The test set is then whole groups, as near to
        `test_size` as they allow, and no strategy can label a row of theirs.
    fit_params : mapping or None, default=None
        Arguments for the model's `fit`. Per-row values cover the whole table.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the splits, the models and the strategies.
    n_jobs : int or None, default=None
        The number of joblib workers, each on one core. The result depends neither on it nor on the
        backend, but threads take turns.
    progress : bool, default=True
        Whether to show a progress bar.

    Returns
    -------
    Comparison
        With `.curves`, `.summary()`, `.plot()` and `.plot_ratio()`.

    Raises
    ------
    RuntimeError
        If a strategy or the model fails. The message names the strategy and the round.
    """
    _check_strategies(strategies)
    rows = as_table(X, "X")
    n_rows = rows.shape[0]
    labels = as_labels(y, n_rows, "y")
    test = _own_test(rows, y, X_test, y_test)
    if test is not None and groups is not None:
        raise ValueError("groups decides which rows are tested, and so does X_test. Pass only one.")
    sizes = Sizes(
        count_rows(initial_size, n_rows, "initial_size", may_be_zero=True),
        None if pool_size is None else count_rows(pool_size, n_rows, "pool_size"),
        count_rows(test_size, n_rows, "test_size") if test is None else 0,
        check_count(n_rounds, "n_rounds"),
        count_rows(batch_size, n_rows, "batch_size"),
    )
    codes = None if groups is None else read_labelled_groups(groups, n_rows)
    targets = list(y.columns if is_frame(y) else range(labels[0].size))
    if getattr(y, "name", None) is not None and not is_frame(y):
        targets = [y.name]
    wanted = read_goal(goal, threshold, explore, targets)
    measures = Measures(scoring, targets, wanted)
    rng = as_generator(random_state)
    repeats = range(check_count(n_repeats, "n_repeats"))
    splits = [draw_split(repeat, n_rows, sizes, codes, rng) for repeat in repeats]
    replay = Replay(
        estimator,
        rows,
        labels,
        LabelForm.of(y),
        test,
        sizes,
        measures,
        fit_params,
        _by_position(wanted),
    )
    plan = [(name, split) for name in strategies for split in splits]
    is_lazy = getattr(get_active_backend()[0], "supports_return_generator", False)
    with replay.refits.protecting_models():
        runs = Parallel(n_jobs=n_jobs, return_as="generator" if is_lazy else "list")(
            delayed(replay.run)(name, strategies[name], split) for name, split in plan
        )
        runs = list(tqdm(runs, total=len(plan), desc="Replaying", unit="run", disable=not progress))
    records = []
    refusals = {}
    for run, (name, split) in zip(runs, plan, strict=True):
        for index, figures in enumerate(run.figures):
            keys = name, split.repeat, index, sizes.initial + index * sizes.batch
            records.append(dict(zip(KEYS, keys, strict=True)) | figures)
        if run.refusal:
            refusals[name] = run.refusal
    for name, refusal in refusals.items():
        warn(
            f"Strategy {name!r} cannot pick from no labels, so its first batch was random. "
            f"It raised {refusal}"
        )
    curves = pd.DataFrame(records, columns=list(records[-1]))
    further = list(curves.columns[len(KEYS) + len(measures.own) :])
    perfect = measures.perfect(labels, curves)
    if wanted is not None:
        further.sort(key=lambda name: name not in GOAL_COLUMNS)
        perfect |= {"found": 1, "hypervolume": 1, "wrong_side": 0}
        perfect.pop("best", None)
        if len(wanted.objectives) == 1 and len(best := wanted.best(labels)):
            perfect["best"] = labels.reshape(n_rows, -1)[best[0], wanted.objectives[0]]
    return Comparison(curves, [*further, "rmse"][0], perfect)


def _by_position(goal: Goal | None) -> dict[str, Any]:
    """Return a goal as arguments for a learner whose labels have no names."""
    if goal is None:
        return {}
    entries: list[Any] = []
    for sign, match, low, high in zip(goal.sign, goal.match, goal.low, goal.high, strict=True):
        bounds = (low, high) if np.isfinite([low, high]).any() else None
        entries.append({1: "max", -1: "min"}.get(sign) or (bounds if np.isnan(match) else match))
    if goal.is_threshold:
        entries = [None if np.isnan(value) else value for value in goal.threshold]
    name = "threshold" if goal.is_threshold else "goal"
    return {name: entries if len(entries) > 1 else entries[0], "explore": goal.explore}


def _own_test(rows: Table, y: Any, X_test: Any, y_test: Any) -> tuple[Table, Floats] | None:
    """Return the user's test rows and labels, with their columns in the table's order."""
    if X_test is None and y_test is None:
        return None
    if X_test is None or y_test is None:
        raise ValueError("X_test and y_test go together. Pass both, or neither.")
    X_test = Schema(take_rows(rows, slice(1))).conform(as_table(X_test, "X_test"), "X_test")
    if not X_test.shape[0]:
        raise ValueError("X_test is empty. Give it at least one row.")
    if is_frame(y) and is_frame(y_test) and y.shape[1] > 1:
        y_test = match_columns(y_test, list(y.columns), "y_test")
    labels = as_labels(y_test, X_test.shape[0], "y_test")
    if labels.shape[1:] != as_labels(y, rows.shape[0], "y").shape[1:]:
        raise ValueError(f"y_test has shape {labels.shape}. Give it the same targets as y.")
    return X_test, labels


def _check_strategies(strategies: Any) -> None:
    example = 'such as {"random": random_sampling, "batch": emcm_batch_sampling}'
    if not isinstance(strategies, Mapping):
        raise TypeError(f"strategies must map names to functions, {example}.")
    if not strategies:
        raise ValueError(f"strategies is empty. Name at least one, {example}.")
    for name, strategy in strategies.items():
        if not callable(strategy):
            raise TypeError(f"Strategy {name!r} is not callable.")
