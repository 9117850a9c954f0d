"""Go from a sheet to the next order."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from emcm_plugin._api import public
from emcm_plugin._threads import one_thread
from emcm_plugin._typing import Estimator, Positions, Seed, Table
from emcm_plugin._validation import as_generator
from emcm_plugin._warnings import warn
from emcm_plugin.batch.acquisition import make_acquisition
from emcm_plugin.batch.candidates import find_candidates
from emcm_plugin.batch.problem import Problem
from emcm_plugin.batch.select import Choice, select
from emcm_plugin.batch.surrogates import Surrogates
from emcm_plugin.campaign.campaign import Campaign
from emcm_plugin.campaign.fitting import state_problem
from emcm_plugin.campaign.orderable import open_candidates
from emcm_plugin.campaign.predictions import prediction_figures
from emcm_plugin.campaign.predictor import Predictor
from emcm_plugin.campaign.sheet.orders import with_columns, with_new_rows
from emcm_plugin.evaluation.estimate import check_level
from emcm_plugin.space.search_space import SearchSpace
from emcm_plugin.surrogate.rows import Rows
from emcm_plugin.tables.candidate_pool import read_count, read_n_groups
from emcm_plugin.tables.distances import nearest
from emcm_plugin.tables.row_keys import are_among

_SAME_SETTING = 0.003  # in widths of the columns: about the finest step that a refinement takes


@public
@one_thread(only_blas=True)
def plan_batch(
    estimator: Estimator,
    table: Table,
    target: Hashable | Sequence[Hashable],
    n_instances: int | None = None,
    *,
    goal: Any = None,
    threshold: Any = None,
    explore: float = 0.0,
    space: SearchSpace | None = None,
    context: Mapping[Any, Any] | None = None,
    descriptors: Mapping[Any, Any] | None = None,
    group: Hashable | Sequence[Hashable] | None = None,
    n_groups: int | None = None,
    features: Sequence[Hashable] | None = None,
    status: Hashable | None = None,
    cost: Hashable | Callable[[Table], Any] | None = None,
    budget: float | None = None,
    X_target: Table | None = None,
    output_weights: Sequence[float] | Mapping[Any, float] | None = None,
    target_range: Any = None,
    level: float = 0.9,
    random_state: Seed = None,
    n_jobs: int | None = None,
) -> Table:
    """Pick the rows of a sheet to measure next, and say why.

    It fits a copy of the estimator to the measured rows, and asks `emcm_batch_sampling`. The sheet
    is the only state, and is left unchanged. Repeated measurements of a row are averaged.

    Parameters
    ----------
    estimator : regressor
        Fitted or not. With several targets, it is copied for each if it needs to be. It gets the
        sheet's columns as they are, and text is encoded only if it refuses them.
    table : pandas or Polars DataFrame, or None
        A row for each candidate, measured or not. With a `space`, only what was measured, ordered
        or failed, if anything.
    target : column name, or list of them
        What is measured. A blank means not yet, and `<0.1` or `>100` a result at that limit.
    n_instances : int or None, default=None
        The number of rows to order. With a `budget` or a `group`, the most to order. By default it
        is 1 or, with a `budget`, as many as that buys.
    goal : "max", "min", float, tuple, list, mapping or None, default=None
        What to look for, as in `emcm_batch_sampling`. By default, the order cuts the error.
        A row stays open while a target of the goal is blank, unless its other results already
        break a bound. Those that are known, such as a price, are used as they are.
    threshold : float, list, mapping or None, default=None
        Learn on which side of this value each row's label lies.
    explore : float, default=0.0
        With a goal or threshold, the share of the order that still goes to cutting the error.
    space : SearchSpace or None, default=None
        What can be made. New rows from it compete with any open ones. Their index continues the
        table's, and with `status` the order is marked pending.
    context : mapping or None, default=None
        The values at which results are wanted, by column, as in `{"substrate": "new"}`. Rows with
        other values teach, as far as they prove alike, and are picked only if they cost less.
    descriptors : mapping or None, default=None
        What some columns' values are like, by column: `"smiles"`, a frame of numbers that is
        indexed by level, or a function or transformer from a list of values to an array. A model
        that cannot take such a column gets its descriptors.
    group : column name, list of them, or None, default=None
        What the rows of a plate, or the like, share. It stays a feature unless `features` leaves
        it out. With a `space`, its value is chosen too.
    n_groups : int or None, default=None
        The most groups that the order may come from. With `group`, it is 1 by default.
    features : list of column names or None, default=None
        The model's inputs. By default, those that the estimator was fitted with, or else all
        columns that no other argument names, less names and any known only once measured.
    status : column name or None, default=None
        Holds `pending`, `failed`, `done`, `skip` or nothing, in any case. Only rows with no status
        and no result are ordered. A pending row that has a result counts as done. A skipped row
        is not learnt from.
    cost : column name, callable or None, default=None
        What each row costs to measure, or a function of a table of rows.
        Picks then go by gain for the money.
    budget : float or None, default=None
        The most that the order may cost in all. Without `cost`, each row costs 1.
    X_target : table or None, default=None
        Unlabelled rows like those the model will be used on. By default, the open rows.
    output_weights : sequence, mapping or None, default=None
        How much each target counts, in their order or by name. By default, equally. With no
        goal, a row stays open until it has a result for a target that counts.
    target_range : tuple, mapping or None, default=None
        The least and the most that a label can be, such as `(0, 100)` or `(0, None)`, or a mapping
        of those by target. Predictions stay within it, and a result at an end is censored.
    level : float, default=0.9
        How often a label should lie between `low` and `high`.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the model and the picks. None follows `np.random.seed`.
    n_jobs : int or None, default=None
        The number of joblib workers. The result does not depend on it.

    Returns
    -------
    DataFrame
        The picked rows of `table`, best first, with their index and every column. It gains:

        - `predicted`: the model's prediction, or NaN with fewer than 2 measured rows.
        - `low`, `high`: an interval for the label, or NaN with fewer than 10.
        - `chance`, with a goal: that the label meets any bounds and beats the best measured row,
          or joins the front. With a threshold: that it is above. NaN with fewer than 10.
        - `gain_share`: the row's share of the order's expected gain, given the rows before it.
        - `nearest_measured`: the index of the most similar measured row; in Polars, its position.

        With several targets, the first three are `predicted_<target>` and so on.

    Raises
    ------
    ValueError
        If a cell, row or column cannot be read, or is ambiguous. The message names it, and says
        what to do.

    Warns
    -----
    EmcmWarning
        If a column is left out of the inputs, or if the order repeats measured conditions, or all
        but repeats them because nothing better is left.
    """
    n = read_count(n_instances, budget)
    check_level(level)
    campaign = Campaign.read(
        estimator,
        table,
        target,
        goal=goal,
        threshold=threshold,
        explore=explore,
        space=space,
        context=context,
        descriptors=descriptors,
        group=group,
        features=features,
        status=status,
        cost=cost,
        output_weights=output_weights,
        target_range=target_range,
        has_X_target=X_target is not None,
        n_jobs=n_jobs,
    )
    _check_labelled_enough(campaign)
    _check_index_names_rows(campaign)
    n_groups = read_n_groups(n_groups, bool(campaign.roles.group), "group")
    pool = open_candidates(campaign, n, as_generator(random_state), n_groups, budget)
    problem = state_problem(
        campaign,
        pool,
        n,
        random_state,
        n_groups=n_groups,
        budget=budget,
        X_target=X_target,
        n_jobs=n_jobs,
    )
    surrogates = Surrogates(problem)
    acquisition = make_acquisition(problem, surrogates)
    candidates = find_candidates(problem, acquisition)
    batch = select(acquisition, problem, candidates)
    return _as_order(Predictor(campaign, surrogates, candidates, level), batch)


def _as_order(predictor: Predictor, batch: Choice) -> Table:
    """Return the picks as rows of the user's table, with the columns that explain them."""
    campaign = predictor.campaign
    problem = predictor.problem
    candidates = predictor.candidates
    picks = candidates.rows[batch.picks]
    _warn_of_repeats(campaign, problem, picks)
    _warn_if_exhausted(campaign, problem, picks)
    numbers = prediction_figures(predictor, candidates.table.iloc[batch.picks])
    numbers["gain_share"] = batch.shares
    pointers = {"nearest_measured": _nearest_measured(campaign, problem, picks)}
    # A new row is in no sheet yet, so it must bring its status with it.
    marks = dict.fromkeys(campaign.roles.status, "pending") if campaign.space else {}
    rows = candidates.pool.take(candidates.positions[batch.picks])
    table, positions = with_new_rows(campaign.table, rows)
    return with_columns(table, positions, numbers, pointers, marks)


def _warn_of_repeats(campaign: Campaign, problem: Problem, picks: Rows) -> None:
    repeats = picks.keys[are_among(picks.keys, problem.tried_keys)]
    if not len(repeats):
        return
    sheet = campaign.sheet
    finished = sheet.measured.index[sheet.is_finished]
    tried = np.concatenate([finished, sheet.rows["pending"], sheet.rows["failed"]])
    example = tried[problem.tried_keys == repeats[0]][0]
    warn(
        f"For want of new conditions, {len(repeats)} of the {len(picks)} ordered rows repeat "
        "ones that are already measured, pending or failed, such as "
        f"{sheet.columns.name_row(example)}. Ask for fewer, or add candidates."
    )


def _warn_if_exhausted(campaign: Campaign, problem: Problem, picks: Rows) -> None:
    known = problem.labelled.followed_by(problem.pending)
    if campaign.space is None or not (campaign.goal and campaign.goal.sign.any() and len(known)):
        return
    squares = nearest([picks.coordinates], [known.coordinates])[1]
    if ((squares > 0) & (squares < _SAME_SETTING**2)).all():
        warn(
            "The ordered rows are all near copies of measured or pending ones, since little is "
            "left to gain anywhere else. See review_campaign's regret, and stop, widen the space, "
            "or pass explore= to check the rest of it."
        )


def _nearest_measured(campaign: Campaign, problem: Problem, picks: Rows) -> Positions | None:
    if not len(problem.finished):
        return None
    closest = nearest([picks.coordinates], [problem.finished.coordinates])[0]
    sheet = campaign.sheet
    return np.asarray(sheet.measured.index[sheet.is_finished][closest])


def _check_labelled_enough(campaign: Campaign) -> None:
    """Refuse to cut the error of a target that has no model, while others have one."""
    counts = campaign.sheet.n_labels
    is_short = counts < 2
    if campaign.output_weights is not None:
        is_short &= campaign.output_weights > 0
    if campaign.goal is None and is_short.any() and counts.max() > 1:
        target = is_short.argmax()
        raise ValueError(
            f"Target {campaign.sheet.targets[target]!r} is measured in {counts[target]} rows, and "
            "a model needs 2. Leave it out of target until it has them."
        )


def _check_index_names_rows(campaign: Campaign) -> None:
    """Refuse a sheet to which an order's results could not be written back by its index."""
    index = campaign.sheet.columns.frame.index
    open_rows = campaign.sheet.rows["open"]
    shared = open_rows[index.duplicated(keep=False)[open_rows]]
    if len(shared):
        raise ValueError(
            f"The table's index repeats {index[shared[:1]].tolist()[0]!r}, so an order would not "
            "say which row is meant, and results that are written back by it would fill other "
            "rows too. Give each row its own label, as table.reset_index(drop=True) does."
        )
