"""Go from a sheet to the next order."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from emcm_plugin._api import public
from emcm_plugin._typing import Estimator, Positions, Seed, Table
from emcm_plugin._validation import check_count
from emcm_plugin._warnings import warn
from emcm_plugin.batch.problem import Problem
from emcm_plugin.campaign.campaign import Campaign
from emcm_plugin.campaign.fitting import fit_rule
from emcm_plugin.campaign.predictions import Predictor
from emcm_plugin.campaign.sheet.orders import with_columns, with_new_rows
from emcm_plugin.evaluation.estimate import check_level
from emcm_plugin.space.search_space import SearchSpace
from emcm_plugin.surrogate.points import Rows
from emcm_plugin.tables.distances import nearest
from emcm_plugin.tables.row_keys import are_among

_SAME_SETTING = 0.003  # in widths of the columns: about the finest step that a refinement takes


@public
def plan_batch(
    estimator: Estimator,
    table: Table,
    target: Hashable | Sequence[Hashable],
    n_instances: int = 1,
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
    n_instances : int, default=1
        The number of rows to order. With a `budget` or a `group`, the most to order.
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
        columns that no other argument names, less any that are known only for measured rows.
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
        of those by target. Intervals stay within it, and a result at an end counts as censored.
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
        If a cell cannot be read. The message names its row and column.

    Warns
    -----
    EmcmWarning
        If a cell, row or column is ambiguous, or if the order repeats measured conditions, or all
        but repeats them because nothing better is left.
    """
    n = check_count(n_instances, "n_instances")
    check_level(level)
    campaign = Campaign.read(
        estimator,
        table,
        target,
        aim=(goal, threshold, explore),
        space=space,
        group=group,
        features=features,
        status=status,
        has_X_target=X_target is not None,
        target_range=target_range,
        context=context,
        descriptors=descriptors,
        n_jobs=n_jobs,
        cost=cost,
        output_weights=output_weights,
    )
    rule = fit_rule(
        campaign,
        n,
        random_state,
        n_jobs,
        n_groups=n_groups,
        cost=cost,
        budget=budget,
        X_target=X_target,
    )
    problem, picks = rule.problem, (choice := rule.choose()).rows
    rows, encoded = problem.table.iloc[picks], problem.rows[picks]
    _warn_of_repeats(campaign, problem, encoded)
    _warn_if_exhausted(campaign, problem, encoded)
    numbers = Predictor(campaign, rule.fitter, level).columns(rows, encoded)
    pointers = {"nearest_measured": _nearest_measured(problem, encoded)}
    table, positions = with_new_rows(campaign.table, problem.query.pool.take(choice.positions))
    marks = dict.fromkeys(campaign.parts.status if space else (), "pending")
    return with_columns(table, positions, numbers | {"gain_share": choice.shares}, pointers, marks)


def _warn_of_repeats(campaign: Campaign, problem: Problem, picks: Rows) -> None:
    known = problem.known_keys
    if len(repeats := np.flatnonzero(are_among(picks.keys, known))):
        tried = problem.table.index[np.append(problem.finished, problem.pending)]
        twin = np.append(tried, campaign.sheet.rows["failed"])[known == picks.keys[repeats[0]]][0]
        warn(
            f"For want of new conditions, {len(repeats)} of the {len(picks)} ordered rows repeat "
            "ones that are already measured, pending or failed, such as "
            f"{campaign.sheet.columns.name_row(twin)}. Ask for fewer, or add candidates."
        )


def _warn_if_exhausted(campaign: Campaign, problem: Problem, picks: Rows) -> None:
    known = np.append(problem.labelled, problem.pending)
    if campaign.space is None or not (campaign.goal and campaign.goal.sign.any() and len(known)):
        return
    squares = nearest([picks.points.joined], [problem.rows.points[known].joined])[1]
    if ((squares > 0) & (squares < _SAME_SETTING**2)).all():
        warn(
            "The ordered rows are all near copies of measured or pending ones, since little is "
            "left to gain anywhere else. See review_campaign's regret, and stop, widen the space, "
            "or pass explore= to check the rest of it."
        )


def _nearest_measured(problem: Problem, picks: Rows) -> Positions | None:
    if not len(measured := problem.finished):
        return None
    at = nearest([picks.points.joined], [problem.rows.points[measured].joined])[0]
    return np.asarray(problem.table.index[measured[at]])
