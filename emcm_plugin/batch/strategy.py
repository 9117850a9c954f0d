"""Our own batch strategy. docs/method/batch.md explains the rule."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from emcm_plugin._api import public
from emcm_plugin._threads import one_thread
from emcm_plugin._typing import Estimator, FitParams, Picks, Seed, Table
from emcm_plugin._validation import check_n_members
from emcm_plugin.batch.acquisition import make_acquisition
from emcm_plugin.batch.arguments import (
    naming_undescribed,
    read_known_columns,
    read_members,
    rows_in_context,
    target_names,
    with_descriptors,
)
from emcm_plugin.batch.candidates import find_candidates
from emcm_plugin.batch.goal import read_goal, read_output_weights
from emcm_plugin.batch.problem import TARGET_ROWS, Problem
from emcm_plugin.batch.select import select
from emcm_plugin.batch.surrogates import Surrogates
from emcm_plugin.strategies.query import Query
from emcm_plugin.strategies.repeats import warn_all_labelled
from emcm_plugin.tables.candidate_pool import (
    CandidatePool,
    read_budget,
    read_costs,
    read_count,
    read_groups,
    read_n_groups,
)
from emcm_plugin.tables.row_keys import are_among


@public
@one_thread(only_blas=True)
def emcm_batch_sampling(
    regressor: Estimator,
    X_pool: Table,
    n_instances: int | None = None,
    *,
    X_training: Table | None = None,
    y_training: Any = None,
    goal: Any = None,
    threshold: Any = None,
    explore: float = 0.0,
    context: Mapping[Any, Any] | None = None,
    descriptors: Mapping[Any, Any] | None = None,
    groups: Table | Callable[[Table], Any] | None = None,
    n_groups: int | None = None,
    X_pending: Table | None = None,
    X_failed: Table | None = None,
    X_target: Table | None = None,
    costs: Table | Callable[[Table], Any] | None = None,
    budget: float | None = None,
    output_weights: Sequence[float] | Mapping[Any, float] | None = None,
    random_state: Seed = None,
    n_members: int = 40,
    n_jobs: int | None = None,
    fit_params: FitParams = None,
    committee: Iterable[Estimator] | None = None,
    progress: bool = False,
) -> Picks:
    """Pick the batch that most cuts the model's error, or that best serves a goal.

    This is our own rule, not the paper's, and it takes any regressor. A Gaussian process says what
    each label is worth, and each pick discounts the next. With fewer than two labelled rows, the
    batch is a balanced, space-filling design. Only with a goal or threshold is the model refitted,
    five times, to see how far its predictions can be trusted.

    Parameters
    ----------
    regressor : modAL learner or regressor
        An ActiveLearner, a BayesianOptimizer, a CommitteeRegressor, or a bare estimator.
    $X_pool
    n_instances : int or None, default=None
        The number of rows to pick. With a `budget` or `groups`, the most to pick. By default it is
        1 or, with a `budget`, as many as that buys.
    $X_training
    y_training : array-like or None, default=None
        Their labels, of shape (n_labelled,) or (n_labelled, n_targets). Among several targets,
        NaN means that this one was not measured for that row.
    goal : "max", "min", float, tuple, list, mapping or None, default=None
        What to look for: the highest or lowest labels, those closest to a number, or as many as
        possible within `(low, high)`, either of which may be None. For several targets, a list or
        a mapping of these: bounds constrain the rest, and several directions mean the Pareto
        front. By default, the batch cuts the error.
    threshold : float, list, mapping or None, default=None
        Learn on which side of this value each row's label lies.
    explore : float, default=0.0
        With a goal or threshold, the share of the batch that still goes to cutting the error.
    context : mapping or None, default=None
        The values at which results are wanted, by column, as in `{"substrate": "new"}`. Rows with
        other values teach, as far as they prove alike, and are picked only if they cost less.
    descriptors : mapping or None, default=None
        What some columns' values are like, by column: `"smiles"`, a frame of numbers that is
        indexed by level, or a function or transformer from a list of values to an array. A model
        that cannot take such a column gets its descriptors: pass it unfitted, and a copy is fitted.
    groups : array-like of shape (n_rows,), callable or None, default=None
        Each pool row's group, such as its plate, or a function from a table of rows to theirs.
    n_groups : int or None, default=None
        The most groups that the batch may come from. With `groups`, it is 1 by default.
    X_pending : table or None, default=None
        Rows that are ordered but not back. They discount their surroundings as earlier picks do,
        and are not picked again.
    X_failed : table or None, default=None
        Rows that were tried and gave no label. Each candidate is weighed by its chance of
        success, as learnt from these and the labelled rows.
    X_target : table or None, default=None
        Unlabelled rows like those the model will be used on. The batch cuts the error there.
        By default, it cuts the error over the pool.
    costs : array-like of shape (n_rows,), callable or None, default=None
        What each pool row costs to label, or a function from a table of rows to their costs.
        Picks then go by gain for the money. A Series must have the pool's index.
    budget : float or None, default=None
        The most that the batch may cost in all. Without `costs`, each row costs 1.
    output_weights : sequence, mapping or None, default=None
        How much each target counts, in their order or by name. By default they count equally,
        whatever their units.
    $random_state
    n_members : int, default=40
        The number of extra-trees that guess labels, from 2 to 1000.
    n_jobs : int or None, default=None
        The number of workers that fit the trees and any copies of the model. The result does not
        depend on it.
    fit_params : mapping or None, default=None
        The arguments of the model's `fit`, such as `sample_weight`. By default, those of the
        learner's last fit.
    committee : sequence of fitted regressors, CommitteeRegressor or None, default=None
        Members whose disagreement says where the model errs.
    $progress

    Returns
    -------
    positions : ndarray of int, shape (n_picks,)
        Distinct positions in the pool, best first.
    scores : ndarray of float, shape (n_picks,)
        What each pick was worth for its cost; they never increase.
    """
    n = read_count(n_instances, budget)
    n_members = check_n_members(n_members, minimum=2)
    # With a budget or groups, n_instances is only a bound, and so may exceed the pool.
    least = n if budget is None and groups is None else 1
    query = Query.read(
        regressor, X_pool, least, X_training, y_training, random_state, progress, with_gaps=True
    )
    wanted, describers = read_known_columns(query, context, descriptors, n_jobs)
    in_context = rows_in_context(query, wanted, context)
    with naming_undescribed(query, describers):
        query = with_descriptors(query, describers)
    targets = target_names(query, regressor, y_training)
    aim = read_goal(goal, threshold, explore, targets, has_X_target=X_target is not None)
    pool = CandidatePool(
        query.pool,
        read_costs(costs, X_pool, query.pool.n_rows),
        read_groups(groups, X_pool, query.pool.n_rows),
        in_context,
    )

    with naming_undescribed(query, describers):
        members = read_members(query, committee, has_goal=aim is not None)
        query.check_rows()
        problem = Problem(
            query,
            pool,
            n,
            goal=aim,
            output_weights=read_output_weights(output_weights, targets, aim),
            budget=read_budget(budget, pool.costs),
            n_groups=read_n_groups(n_groups, groups is not None, "groups"),
            X_pending=query.read_rows(X_pending, "X_pending"),
            X_failed=query.read_rows(X_failed, "X_failed", is_predicted=False),
            X_target=query.read_rows(X_target, "X_target", TARGET_ROWS),
            context=wanted,
            describers=describers,
            members=members,
            n_members=n_members,
            fit_params=fit_params,
            n_jobs=n_jobs,
        )
        surrogates = Surrogates(problem)  # by target, each fitted on first use
        acquisition = make_acquisition(problem, surrogates)
        candidates = find_candidates(problem, acquisition)  # a sample, and the best of one scan
        batch = select(acquisition, problem, candidates)

    if are_among(candidates.rows.keys, problem.finished.keys).all():
        warn_all_labelled()
    return candidates.positions[batch.picks], batch.scores
