"""Say where a campaign stands, from its sheet alone."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from emcm_plugin.aliases import Estimator, Floats, Positions, Seed, Table
from emcm_plugin.arguments import as_generator
from emcm_plugin.campaign.campaign import Campaign
from emcm_plugin.campaign.estimate import Estimate, as_estimate, check_level
from emcm_plugin.campaign.fitting import joined, open_query
from emcm_plugin.campaign.new_rows import NewRows
from emcm_plugin.campaign.ordering import Ordering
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
    goal, threshold, features, status, target_range : optional
        As for `plan_batch`.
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
    )
    sheet, wanted = campaign.sheet, campaign.goal
    names = prediction_columns(sheet.targets) + ["chance"] * bool(wanted)
    numbers = {name: np.full(len(campaign.table), np.nan) for name in names}
    error, prospects = as_estimate((np.full(len(sheet.targets), np.nan),) * 3), Prospects()
    if (~np.isnan(sheet.labels)).sum(axis=0).min() > 1:
        usage = _usage(campaign, X_target, random_state)
        predictor, settings = _fit(campaign, usage, level, random_state, n_jobs)
        for name, values in predictor.columns(sheet.X, _places(campaign)).items():
            numbers[name][sheet.X.index] = values
        error = _error(predictor, usage) or error
        if wanted is not None and not wanted.is_threshold:
            prospects = _prospects(predictor, numbers, settings, usage)
    predictions = with_columns(campaign.table, np.arange(len(campaign.table)), numbers)
    best = _best(campaign)
    measured = sheet.results[sheet.X.index.get_indexer(sheet.rows["measured"])]
    figures = np.array([numbers[name][sheet.rows["measured"]] for name in names])
    return Review(
        predictions,
        take_rows(predictions, best),
        prospects.promising,
        error,
        describe(campaign, best, error, prospects, level),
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
        return NewRows(campaign, 1, 1, as_generator(random_state)).spread(in_groups=False)
    rows = joined(sheet.candidates, sheet.pending)
    rows = rows if len(rows) else sheet.measured
    return rows.iloc[sample_of(len(rows), ESTIMATED_ROWS)]


def _fit(
    campaign: Campaign, usage: Table, level: float, random_state: Seed, n_jobs: int | None
) -> tuple[Predictor, pd.DataFrame | None]:
    """Return the predictor and, from a space that is searched, candidate settings."""
    goal, sheet = campaign.goal, campaign.sheet
    if campaign.space is not None and goal is not None and not goal.is_threshold:
        ordering = Ordering.fit(campaign, _PROMISING, random_state, n_jobs, n_folds=FOLDS)
        rule = ordering.rule
        problem = rule.problem
        is_new = are_among(problem.rows.keys[problem.candidates], problem.fresh_keys)
        keys = pd.Series(problem.rows.keys[problem.candidates])
        settings = ordering.candidates.iloc[
            problem.shortlist.positions[is_new & ~keys.duplicated()]
        ]
        return Predictor(campaign, rule.fitter, level), settings
    others = sheet.X.drop(sheet.measured.index)
    pool = (
        joined(others, usage)
        if campaign.space is not None and isinstance(usage, pd.DataFrame)
        else others
    )
    query = open_query(campaign.model, sheet, pool if len(pool) else sheet.measured, random_state)
    rows = query.pool.take(sample_of(query.pool.n_rows, ESTIMATED_ROWS))
    fitter = Fitter.beside(query, rows, campaign.readings, None, n_jobs, FOLDS, campaign.place)
    return Predictor(campaign, fitter, level), None


def _places(campaign: Campaign) -> Positions:
    """Return the place of each of the sheet's measured rows among the distinct ones, else -1."""
    sheet = campaign.sheet
    keys = pd.Series(sheet.experiments.keys(sheet.X), sheet.X.index)
    places = pd.Index(keys[sheet.measured.index]).get_indexer(keys)
    return np.where(sheet.X.index.isin(sheet.rows["measured"]), places, -1)


def _error(predictor: Predictor, usage: Table) -> Estimate | None:
    is_own = isinstance(usage, pd.DataFrame) and set(predictor.campaign.group) <= set(usage)
    is_new = predictor.campaign.group and (
        not is_own or predictor.in_new_groups(usage).mean() >= 0.5
    )
    if (~np.isnan(predictor.fitter.labels)).sum(axis=0).min() < MIN_LABELS:
        return None
    validation = CrossValidation(predictor.fitter, predictor.groups if is_new else None)
    return as_estimate(error_interval(validation, predictor.queried(usage), 2, predictor.level))


def _prospects(
    predictor: Predictor, numbers: dict[str, Floats], settings: pd.DataFrame | None, usage: Table
) -> Prospects:
    """Return what the open rows, or some settings of the space, may still bring."""
    campaign, sheet = predictor.campaign, predictor.campaign.sheet
    if settings is None:
        rows = sheet.candidates
        numbers = {name: values[rows.index] for name, values in numbers.items()}
    else:
        rows, numbers = settings, predictor.columns(settings)
    chance = numbers["chance"]
    room = regret(predictor, joined(rows, sheet.pending))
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
    is_best = np.isin(_places(campaign), campaign.best)
    breaks = ~goal.within(sheet.results, sheet.sides)
    return np.asarray(sheet.X.index[is_best & ~breaks])
