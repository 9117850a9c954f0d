"""Say where a campaign stands, from its sheet alone."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from emcm_plugin.aliases import Estimator, Floats, Positions, Seed, Table
from emcm_plugin.arguments import as_generator
from emcm_plugin.campaign.campaign import Campaign, joined
from emcm_plugin.campaign.candidates import across_space
from emcm_plugin.campaign.estimate import Estimate, as_estimate, check_level
from emcm_plugin.campaign.fitting import open_query
from emcm_plugin.campaign.ordering import fit_rule
from emcm_plugin.campaign.predictions import Predictor
from emcm_plugin.campaign.regret import regret
from emcm_plugin.campaign.report import Review
from emcm_plugin.campaign.summary import Prospects, describe
from emcm_plugin.encoding.experiments import are_among
from emcm_plugin.fitting.fitter import Fitter
from emcm_plugin.model_error.cross_validation import FOLDS, MIN_LABELS, CrossValidation
from emcm_plugin.model_error.interval import ESTIMATED_ROWS, error_interval
from emcm_plugin.models.quiet import keeping_filters
from emcm_plugin.pool import open_pool
from emcm_plugin.pool.memory_pool import MemoryPool
from emcm_plugin.sheet.orders import prediction_columns, with_columns, with_new_rows
from emcm_plugin.space.search_space import SearchSpace
from emcm_plugin.surrogate.process import sample_of
from emcm_plugin.tables.containers import take_rows

_PROMISING = 5


@keeping_filters()
def review_campaign(
    estimator: Estimator,
    table: Table,
    target: Hashable | Sequence[Hashable],
    *,
    goal: Any = None,
    threshold: Any = None,
    space: SearchSpace | None = None,
    context: Mapping[Any, Any] | None = None,
    descriptors: Mapping[Any, Any] | None = None,
    group: Hashable | Sequence[Hashable] | None = None,
    features: Sequence[Hashable] | None = None,
    status: Hashable | None = None,
    X_target: Table | None = None,
    target_range: Any = None,
    level: float = 0.9,
    random_state: Seed = None,
    n_jobs: int | None = None,
) -> Review:
    """Predict every row of a sheet, estimate the model's error, and find the best rows so far.

    It reads the sheet as `plan_batch` does, and leaves it unchanged.

    Parameters
    ----------
    estimator : regressor
        Fitted or not. A copy is fitted to the measured rows.
    table : pandas or Polars DataFrame
        The sheet.
    target : column name, or list of them
        What is measured.
    goal, threshold, descriptors, features, status, target_range : optional
        As for `plan_batch`.
    context : mapping or None, default=None
        The values at which results are wanted. The best rows, the regret and the error are those
        of rows that have them, and the summary says how alike the other contexts proved.
    space : SearchSpace or None, default=None
        What can be made. The error is then over it, and it is searched for promising settings.
    group : column name, list of them, or None, default=None
        What the rows of a plate or a patient share. Intervals allow for a group with no label.
    X_target : table or None, default=None
        The rows on which to estimate the error. By default, the space, or else the rows with no
        result, or else all.
    level : float, default=0.9
        How often an interval should hold the truth.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the model and the folds. None follows `np.random.seed`.
    n_jobs : int or None, default=None
        The number of joblib workers. The result does not depend on it.

    Returns
    -------
    Review
        With `.predictions`, `.best`, `.promising`, `.regret`, `.error` and `.plot()`. Print it
        for a summary. What needs more labels than there are is NaN or None: 2 for predictions,
        and 10 for the rest.

    Raises
    ------
    ValueError
        If a cell cannot be read. The message names its row and column.
    """
    check_level(level)
    campaign = Campaign.read(
        estimator,
        table,
        target,
        aim=(goal, threshold, 0.0),
        space=space,
        group=group,
        features=features,
        status=status,
        has_X_target=X_target is not None,
        target_range=target_range,
        context=context,
        descriptors=descriptors,
        n_jobs=n_jobs,
    )
    sheet, wanted = campaign.sheet, campaign.goal
    names = prediction_columns(sheet.targets, bool(wanted))
    numbers = {name: np.full(len(campaign.table), np.nan) for name in names}
    likeness: dict[str, float] = {}
    error, prospects = as_estimate((np.full(len(sheet.targets), np.nan),) * 3), Prospects()
    if (~np.isnan(sheet.labels)).sum(axis=0).max() > 1:
        usage = _usage(campaign, X_target, random_state)
        predictor, settings = _fit(
            campaign, usage if X_target is None else None, level, random_state, n_jobs
        )
        for name, values in predictor.columns(sheet.X).items():
            numbers[name][sheet.X.index] = values
        error = _error(predictor, usage, X_target is None) or error
        likeness = predictor.likeness()
        if wanted is not None and not wanted.is_threshold:
            prospects = _prospects(predictor, numbers, settings, usage)
    predictions = with_columns(campaign.table, np.arange(len(campaign.table)), numbers)
    best = _best(campaign)
    measured = sheet.results.values[sheet.X.index.get_indexer(sheet.rows["measured"])]
    figures = np.array([numbers[name][sheet.rows["measured"]] for name in names])
    return Review(
        predictions,
        take_rows(predictions, best),
        prospects.promising,
        error,
        describe(campaign, best, error, prospects, likeness, level),
        regret=prospects.regret,
        _targets=sheet.targets,
        _goal=wanted,
        _measured=measured,
        _figures=figures,
        _is_best=np.isin(sheet.rows["measured"], best),
    )


def _usage(campaign: Campaign, X_target: Table | None, random_state: Seed) -> Table:
    """Return a sample of the rows on which the error counts."""
    sheet = campaign.sheet
    if X_target is not None:
        pool = open_pool(sheet.read_alike(X_target, "X_target"))
        if not pool.n_rows:
            raise ValueError("X_target is empty. Give it at least one row, or leave it out.")
        return pool.take(sample_of(pool.n_rows, ESTIMATED_ROWS))
    if campaign.space is not None:
        return across_space(campaign, as_generator(random_state))
    rows = campaign.inside(joined(sheet.table_of("open"), sheet.table_of("pending")))
    rows = rows if len(rows) else campaign.inside(sheet.X)
    return rows.iloc[sample_of(len(rows), ESTIMATED_ROWS)]


def _fit(
    campaign: Campaign, usage: Table | None, level: float, random_state: Seed, n_jobs: int | None
) -> tuple[Predictor, pd.DataFrame | None]:
    """Return the predictor and, from a space that is searched, candidate settings."""
    goal, sheet = campaign.goal, campaign.sheet
    if campaign.space is not None and goal is not None and not goal.is_threshold:
        rule = fit_rule(campaign, _PROMISING, random_state, n_jobs, n_folds=FOLDS)
        problem, keys = rule.problem, rule.problem.rows.keys[rule.problem.candidates]
        is_new = (
            are_among(keys, problem.fresh_keys) & ~pd.Index(keys).duplicated() & problem.in_context
        )
        settings = problem.query.pool.take(problem.shortlist.positions[is_new])
        once = np.flatnonzero(~problem.table.index.duplicated())
        at_hand = problem.table.index[once], replace(problem.rows[once], results=None)
        return Predictor(campaign, rule.fitter, level, at_hand), settings
    others = sheet.X.drop(sheet.measured.index)
    if campaign.space is not None:
        others = joined(
            others, across_space(campaign, as_generator(random_state)) if usage is None else usage
        )
    query = open_query(
        campaign, MemoryPool(others if len(others) else sheet.measured, False), random_state
    )
    rows = query.pool.take(sample_of(query.pool.n_rows, ESTIMATED_ROWS))
    fitter = Fitter.beside(query, rows, campaign.readings, None, n_jobs, FOLDS, campaign.place)
    at_hand = sheet.measured.index, fitter.rows
    if len(others):
        at_hand = sheet.measured.index.append(rows.index), fitter.rows.followed_by(fitter.others)
    return Predictor(campaign, fitter, level, at_hand), None


def _error(predictor: Predictor, usage: Table, is_own: bool) -> Estimate | None:
    """Return the error on some rows, which are the campaign's own or else `X_target`."""
    campaign, fitter = predictor.campaign, predictor.fitter
    if (~np.isnan(fitter.labels)).sum(axis=0).max() >= MIN_LABELS:
        fitter = fitter.within_context()
    has_enough = (~np.isnan(fitter.labels)).sum(axis=0) >= MIN_LABELS
    if not has_enough.any():
        return None
    usage = usage if is_own else predictor.query.schema.conform(usage, "X_target")
    has_groups = is_own or set(campaign.group) <= set(campaign.sheet.features.inputs)
    is_new = campaign.group and (not has_groups or predictor.in_new_groups(usage).mean() >= 0.5)
    validation = CrossValidation(fitter, predictor.groups if is_new else None)
    rows = predictor.encoded(usage) if is_own else fitter.reader(usage)
    if np.isnan(rows.predictions).any():  # labelled rows are not predicted at first
        rows = replace(rows, predictions=predictor.query.predict(usage))
    figures = np.full((3, len(has_enough)), np.nan)
    figures[:, sorted(validation.outputs)] = error_interval(
        validation, usage, rows, 2, predictor.level
    )
    return as_estimate((figures[0], figures[1], figures[2]))


def _prospects(
    predictor: Predictor, numbers: dict[str, Floats], settings: pd.DataFrame | None, usage: Table
) -> Prospects:
    """Return what the open rows, or some settings of the space, may still bring."""
    campaign, sheet = predictor.campaign, predictor.campaign.sheet
    if settings is None:
        rows = campaign.inside(sheet.table_of("open"))
        numbers = {name: values[rows.index] for name, values in numbers.items()}
    else:
        rows, numbers = settings, predictor.columns(settings)
    chance = numbers["chance"]
    room = regret(predictor, joined(rows, campaign.inside(sheet.table_of("pending"))))
    if not len(rows) or np.isnan(chance).any():
        return Prospects(regret=room)
    top = np.argsort(-chance, kind="stable")[:_PROMISING]
    promising = with_columns(
        *with_new_rows(campaign.table, rows.iloc[top]), {n: v[top] for n, v in numbers.items()}
    )
    if settings is not None and room is None:  # those settings crowd around the best ones
        chance = predictor.columns(usage)["chance"]
    return Prospects(promising, room, float(chance.mean()))


def _best(campaign: Campaign) -> Positions:
    """Return the best experiments' rows, less any that breaks a bound by itself."""
    sheet, goal = campaign.sheet, campaign.goal
    if goal is None:
        return np.arange(0)
    is_best = np.isin(sheet.places, campaign.best)
    breaks = goal.breaks(*sheet.results)
    return np.asarray(sheet.X.index[is_best & ~breaks])
