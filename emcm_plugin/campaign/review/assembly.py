"""Say where a campaign stands, from its sheet alone."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from emcm_plugin._api import public
from emcm_plugin._threads import one_thread
from emcm_plugin._typing import Estimator, Floats, Positions, Seed, Table
from emcm_plugin._validation import as_generator
from emcm_plugin.batch.acquisition import make_acquisition
from emcm_plugin.batch.candidates import find_candidates
from emcm_plugin.batch.surrogates import Surrogates
from emcm_plugin.campaign.campaign import Campaign, joined
from emcm_plugin.campaign.fitting import state_problem
from emcm_plugin.campaign.orderable import listed_candidates, open_candidates
from emcm_plugin.campaign.predictions import prediction_figures
from emcm_plugin.campaign.predictor import Predictor
from emcm_plugin.campaign.review.effects import effects
from emcm_plugin.campaign.review.findings import Findings
from emcm_plugin.campaign.review.fraction import fraction
from emcm_plugin.campaign.review.importance import importance, no_importance
from emcm_plugin.campaign.review.population import ReviewedRows, reviewed_rows
from emcm_plugin.campaign.review.promising import N_PROMISING, promising_rows
from emcm_plugin.campaign.review.regret import regret
from emcm_plugin.campaign.review.report import Effects, Review
from emcm_plugin.campaign.review.summary import describe
from emcm_plugin.campaign.review.varying import Varying
from emcm_plugin.campaign.sheet.orders import prediction_columns, with_columns, with_new_rows
from emcm_plugin.evaluation.cross_validation import MIN_LABELS, CrossValidation
from emcm_plugin.evaluation.estimate import Estimate, as_estimate, check_level
from emcm_plugin.evaluation.interval import error_interval
from emcm_plugin.space.search_space import SearchSpace
from emcm_plugin.tables.containers import take_rows
from emcm_plugin.tables.row_keys import are_among


@public
@one_thread(only_blas=True)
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
    cost: Hashable | Callable[[Table], Any] | None = None,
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
    goal, threshold, descriptors, features, status, cost, target_range : optional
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
        If a cell, row or column cannot be read, or is ambiguous. The message names it, and says
        what to do.
    """
    check_level(level)
    campaign = Campaign.read(
        estimator,
        table,
        target,
        goal=goal,
        threshold=threshold,
        space=space,
        context=context,
        descriptors=descriptors,
        group=group,
        features=features,
        status=status,
        cost=cost,
        target_range=target_range,
        n_jobs=n_jobs,
    )
    sheet = campaign.sheet
    names = prediction_columns(sheet.targets, bool(campaign.goal))
    figures = {name: np.full(len(campaign.table), np.nan) for name in names}
    unknown = np.full(len(sheet.targets), np.nan)
    findings = Findings(
        _best_rows(campaign), as_estimate(unknown, unknown, unknown), no_importance()
    )
    if sheet.n_labels.max() < 2:
        return _as_review(campaign, figures, findings, level, [])

    predictor = _fit(campaign, X_target, level, random_state, n_jobs)
    population = reviewed_rows(predictor, X_target)
    for name, values in prediction_figures(predictor, sheet.X).items():
        figures[name][sheet.X.index] = values
    findings.population = population.name
    findings.error = _error(predictor, population) or findings.error
    if campaign.is_search:
        _look_ahead(predictor, findings, figures)
    findings.fraction = fraction(predictor, population.listed, population.is_in_sheet)
    varying = Varying(predictor, population.varied)
    findings.importance = importance(varying, level, predictor.query.rng)
    findings.columns = {one.name: one.columns for one in varying.inputs}
    findings.likeness = predictor.likeness()
    findings.limits = predictor.inferred_limits()
    later = partial(effects, varying, findings.importance, level)
    return _as_review(campaign, figures, findings, level, later)


def _fit(
    campaign: Campaign, X_target: Table | None, level: float, random_state: Seed, n_jobs: int | None
) -> Predictor:
    """Return the predictor of the problem that `plan_batch` would solve."""
    sheet = campaign.sheet
    if campaign.space is None and not len(campaign.inside(sheet.table_of("open"))):
        pool = listed_candidates(campaign, sheet.X)  # nothing is left, so all stand in for a pool
    else:
        pool = open_candidates(campaign, 1, as_generator(random_state), n_groups=1, budget=None)
    X_target = None if campaign.is_search else X_target  # it steers no search
    problem = state_problem(
        campaign, pool, N_PROMISING, random_state, X_target=X_target, n_jobs=n_jobs, is_review=True
    )
    surrogates = Surrogates(problem)
    candidates = problem.sample
    if campaign.space is not None and campaign.is_search:  # add settings near the good ones
        candidates = find_candidates(problem, make_acquisition(problem, surrogates))
    return Predictor(campaign, surrogates, candidates, level)


def _error(predictor: Predictor, population: ReviewedRows) -> Estimate | None:
    """Return the model's RMSE, for the targets that have labels enough in any context."""
    surrogates = predictor.surrogates
    if predictor.campaign.sheet.n_labels.max() >= MIN_LABELS:
        surrogates = surrogates.within_context()
    if (~np.isnan(surrogates.labels)).sum(axis=0).max() < MIN_LABELS:
        return None
    rows = population.sample
    is_new = predictor.mostly_in_new_groups(rows, are_own=population.is_in_sheet)
    validation = CrossValidation(surrogates, predictor.groups if is_new else None)
    encoded = (
        predictor.problem.encode(rows) if population.name == "X_target" else predictor.encode(rows)
    )
    figures = np.full((3, surrogates.labels.shape[1]), np.nan)
    figures[:, list(validation.processes)] = error_interval(
        validation, rows, encoded, power=2, level=predictor.level
    )
    return as_estimate(*figures)


def _look_ahead(predictor: Predictor, findings: Findings, figures: dict[str, Floats]) -> None:
    """Add what the rows that are left may bring: the regret, the best of them, and a front's."""
    campaign = predictor.campaign
    rows = predictor.reachable(_unmeasured(predictor))
    pending = predictor.reachable(campaign.inside(campaign.sheet.table_of("pending")))
    findings.regret = regret(predictor, joined(rows, pending))
    promising = promising_rows(predictor, rows)
    if not len(promising):
        return
    findings.promising = promising
    findings.figures = prediction_figures(predictor, promising)
    if campaign.goal and len(campaign.goal.objectives) > 1 and len(campaign.best):
        if campaign.space is None:
            n_open = len(campaign.inside(campaign.sheet.table_of("open")))
            findings.front_share = float(figures["chance"][rows.index].sum() / n_open)
        else:  # the candidates crowd around the best settings
            spread = predictor.space_sample
            chances = prediction_figures(predictor, predictor.reachable(spread))["chance"]
            findings.front_share = float(chances.sum() / len(spread))


def _unmeasured(predictor: Predictor) -> pd.DataFrame:
    """Return the open rows in any context or, with a space, the candidates that are new."""
    campaign = predictor.campaign
    if campaign.space is None:
        return campaign.inside(campaign.sheet.table_of("open"))
    candidates = predictor.candidates
    keys = candidates.rows.keys
    is_new = ~are_among(keys, predictor.problem.tried_keys) & ~pd.Index(keys).duplicated()
    return candidates.pool.take(candidates.positions[is_new & candidates.rows.in_context])


def _best_rows(campaign: Campaign) -> Positions:
    """Return the best experiments' rows, less any that breaks a bound by itself."""
    sheet = campaign.sheet
    if campaign.goal is None:
        return np.arange(0)
    is_best = np.isin(sheet.places, campaign.best)
    return np.asarray(sheet.X.index[is_best & ~campaign.goal.breaks(*sheet.results)])


def _as_review(
    campaign: Campaign,
    figures: dict[str, Floats],
    findings: Findings,
    level: float,
    effects: Effects | Callable[[], Effects],
) -> Review:
    sheet = campaign.sheet
    predictions = with_columns(campaign.table, np.arange(len(campaign.table)), figures)
    promising = None
    if findings.promising is not None:
        table, positions = with_new_rows(campaign.table, findings.promising)
        promising = with_columns(table, positions, findings.figures)

    measured = sheet.rows["measured"]
    positions = sheet.X.index.get_indexer(measured)
    competes = np.ones(len(measured), dtype=bool)
    if campaign.competes is not None:
        competes = campaign.competes[sheet.places[positions]]
    return Review(
        predictions,
        take_rows(predictions, findings.best),
        promising,
        findings.error,
        regret=findings.regret,
        fraction=findings.fraction,
        importance=findings.importance,
        _lines=describe(campaign, findings, level),
        _level=level,
        _effects=effects,
        _targets=sheet.targets,
        _goal=campaign.goal,
        _measured=sheet.results.values[positions],
        _sides=sheet.results.sides[positions],
        _figures=np.array([values[measured] for values in figures.values()]),
        _is_best=np.isin(measured, findings.best),
        _competes=competes,
    )
