"""Say where a campaign stands, from its sheet alone."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from emcm_plugin._api import public
from emcm_plugin._typing import Estimator, Floats, Positions, Seed, Table
from emcm_plugin._validation import as_generator
from emcm_plugin.batch.candidates import Candidates
from emcm_plugin.batch.fitter import Fitter
from emcm_plugin.campaign.campaign import Campaign, joined
from emcm_plugin.campaign.fitting import fit_rule, open_query
from emcm_plugin.campaign.orderable import across_space
from emcm_plugin.campaign.predictions import Predictor
from emcm_plugin.campaign.review.effects import effects
from emcm_plugin.campaign.review.fraction import fraction
from emcm_plugin.campaign.review.importance import importance, no_importance
from emcm_plugin.campaign.review.prospects import N_PROMISING, prospects
from emcm_plugin.campaign.review.report import Effects, Review
from emcm_plugin.campaign.review.summary import Findings, describe
from emcm_plugin.campaign.review.varying import Varying
from emcm_plugin.campaign.sheet.orders import prediction_columns, with_columns
from emcm_plugin.evaluation.cross_validation import FOLDS, MIN_LABELS, CrossValidation
from emcm_plugin.evaluation.estimate import Estimate, as_estimate, check_level
from emcm_plugin.evaluation.interval import ESTIMATED_ROWS, error_interval
from emcm_plugin.space.search_space import SearchSpace
from emcm_plugin.surrogate.process import sample_of
from emcm_plugin.tables.containers import take_rows
from emcm_plugin.tables.pools import MemoryPool, Pool, open_pool
from emcm_plugin.tables.row_keys import are_among


@public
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
    """Say where a campaign stands: its best rows, what is left to gain, and what matters.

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
        The rows over which to take the error, the importances and any fraction. By default, the
        space or else the sheet's own.
    level : float, default=0.9
        How often an interval should hold the truth.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the model and the folds. None follows `np.random.seed`.
    n_jobs : int or None, default=None
        The number of joblib workers. The result does not depend on it.

    Returns
    -------
    Review
        With `.predictions`, `.best`, `.promising`, `.regret`, `.fraction`, `.importance`, `.error`,
        `.plot()` and `.plot_effects()`. Print it for a summary. What needs more labels than there
        are is NaN, None or empty: 2 for predictions, and 10 for the rest.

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
        has_X_target=False,  # here it steers no pick, so it goes with any goal
        target_range=target_range,
        context=context,
        descriptors=descriptors,
        n_jobs=n_jobs,
    )
    sheet, wanted = campaign.sheet, campaign.goal
    names = prediction_columns(sheet.targets, bool(wanted))
    numbers = {name: np.full(len(campaign.table), np.nan) for name in names}
    unknown = as_estimate((np.full(len(sheet.targets), np.nan),) * 3)
    found, later = Findings(_best(campaign), unknown, no_importance()), None
    if (~np.isnan(sheet.labels)).sum(axis=0).max() > 1:
        deployment = _deployment(campaign, X_target)
        spread = across_space(campaign, as_generator(random_state)) if campaign.space else None
        predictor, settings = _fit(campaign, spread, level, random_state, n_jobs)
        for name, values in predictor.columns(sheet.X).items():
            numbers[name][sheet.X.index] = values
        found, later = _examined(predictor, found, numbers, settings, deployment, spread)
    predictions = with_columns(campaign.table, np.arange(len(campaign.table)), numbers)
    measured = sheet.rows["measured"]
    at = sheet.X.index.get_indexer(measured)
    competes = campaign.competes
    return Review(
        predictions,
        take_rows(predictions, found.best),
        found.prospects.promising,
        found.error,
        describe(campaign, found, level),
        regret=found.prospects.regret,
        fraction=found.fraction,
        importance=found.importance,
        _level=level,
        _effects=later or [],
        _targets=sheet.targets,
        _goal=wanted,
        _measured=sheet.results.values[at],
        _figures=np.array([numbers[name][measured] for name in names]),
        _is_best=np.isin(measured, found.best),
        _competes=np.ones(len(at), dtype=bool) if competes is None else competes[sheet.places[at]],
    )


def _deployment(campaign: Campaign, X_target: Table | None) -> Pool | None:
    if X_target is None:
        return None
    pool = open_pool(campaign.sheet.read_alike(X_target, "X_target"))
    if not pool.n_rows:
        raise ValueError("X_target is empty. Give it at least one row, or leave it out.")
    return pool


def _examined(
    predictor: Predictor,
    found: Findings,
    numbers: dict[str, Floats],
    settings: pd.DataFrame | None,
    deployment: Pool | None,
    spread: pd.DataFrame | None,
) -> tuple[Findings, Callable[[], Effects]]:
    """Return the findings that need a fit, and what works out the effects."""
    campaign, query, level = predictor.campaign, predictor.query, predictor.level
    sheet, goal, listed = campaign.sheet, campaign.goal, deployment
    # The error counts on `usage`, and inputs vary as they do in `varied`.
    if deployment is not None:
        some = deployment.take(sample_of(deployment.n_rows, ESTIMATED_ROWS))
        usage = varied = query.schema.conform(some, "X_target")
        name = "X_target"
    elif spread is not None:
        usage, varied, name = spread, spread, "the space"
    else:
        varied, rows = campaign.inside(sheet.X), campaign.inside(sheet.table_of("open"))
        listed, name = MemoryPool(rows), "the open rows"
        rows = joined(rows, campaign.inside(sheet.table_of("pending")))
        rows = rows if len(rows) else varied
        usage = rows.iloc[sample_of(len(rows), ESTIMATED_ROWS)]
    found = found._replace(error=_error(predictor, usage, deployment is None) or found.error)
    if goal is not None and not goal.is_threshold:
        found = found._replace(prospects=prospects(predictor, numbers, settings, usage))
    varying = Varying(predictor)
    found = found._replace(
        fraction=fraction(predictor, listed, is_own=deployment is None),
        fraction_of=name,
        importance=importance(varying, varied, level, query.rng),
        likeness=predictor.likeness(),
    )
    return found, partial(effects, varying, varied, found.importance, level)


def _fit(
    campaign: Campaign,
    spread: pd.DataFrame | None,
    level: float,
    random_state: Seed,
    n_jobs: int | None,
) -> tuple[Predictor, pd.DataFrame | None]:
    """Return the predictor and, from a space that is searched, candidate settings."""
    goal, sheet = campaign.goal, campaign.sheet
    if campaign.space is not None and goal is not None and not goal.is_threshold:
        rule = fit_rule(campaign, N_PROMISING, random_state, n_jobs, n_folds=FOLDS)
        problem, keys = rule.problem, rule.problem.rows.keys[rule.problem.candidates]
        is_new = (
            are_among(keys, problem.fresh_keys) & ~pd.Index(keys).duplicated() & problem.in_context
        )
        settings = problem.query.pool.take(problem.shortlist.positions[is_new])
        once = np.flatnonzero(~problem.table.index.duplicated())
        at_hand = problem.table.index[once], replace(problem.rows[once], results=None)
        return Predictor(campaign, rule.fitter, level, at_hand), settings
    others = sheet.X.drop(sheet.measured.index)
    others = others if spread is None else joined(others, spread)
    query = open_query(
        campaign, Candidates(MemoryPool(others if len(others) else sheet.measured)), random_state
    )
    rows = query.pool.take(sample_of(query.pool.n_rows, ESTIMATED_ROWS))
    fitter = Fitter.from_fitted_model(
        query, rows, campaign.readings, None, n_jobs, FOLDS, campaign.place
    )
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
    has_groups = is_own or set(campaign.group) <= set(campaign.sheet.features.inputs)
    is_new = campaign.group and (not has_groups or predictor.in_new_groups(usage).mean() >= 0.5)
    validation = CrossValidation(fitter, predictor.groups if is_new else None)
    rows = predictor.encoded(usage) if is_own else fitter.reader(usage)
    figures = np.full((3, len(has_enough)), np.nan)
    figures[:, sorted(validation.outputs)] = error_interval(
        validation, usage, rows, 2, predictor.level
    )
    return as_estimate((figures[0], figures[1], figures[2]))


def _best(campaign: Campaign) -> Positions:
    """Return the best experiments' rows, less any that breaks a bound by itself."""
    sheet, goal = campaign.sheet, campaign.goal
    if goal is None:
        return np.arange(0)
    is_best = np.isin(sheet.places, campaign.best)
    breaks = goal.breaks(*sheet.results)
    return np.asarray(sheet.X.index[is_best & ~breaks])
