"""Build or check a query's committee, and scan the pool with it."""

from collections.abc import Callable, Iterable

from modAL.models.base import BaseCommittee

from emcm_plugin._typing import Estimator, FitParams, Table
from emcm_plugin._validation import SEED_LIMIT, check_n_members
from emcm_plugin.extractors.features import require_super_features
from emcm_plugin.models.learners import members_of
from emcm_plugin.models.model import Model
from emcm_plugin.query.inputs import Query
from emcm_plugin.strategies.committee import fit_members
from emcm_plugin.strategies.ensemble import Ensemble
from emcm_plugin.strategies.formulas import Committee
from emcm_plugin.tables.pools import Result, Scan, limit_library_threads


def given_members(query: Query, committee: Iterable[Estimator], minimum: int = 1) -> list[Model]:
    """Check a committee that the user fitted."""
    is_sequence = isinstance(committee, Iterable) and not hasattr(committee, "get_params")
    if not (is_sequence or isinstance(committee, BaseCommittee)):
        raise TypeError(
            "committee must be a sequence of fitted regressors or a CommitteeRegressor, "
            f"got {type(committee).__name__}."
        )
    members = members_of(committee)
    for index, member in enumerate(members):
        if not member.is_fitted(query.probe):
            raise ValueError(
                f"Member {index} of the committee is not fitted. "
                "Fit it, or build the committee with bootstrap_committee."
            )
    if len(members) < minimum:
        raise ValueError(f"This strategy needs a committee of at least {minimum} members.")
    return members


def convene(
    query: Query,
    n_members: int,
    n_jobs: int | None,
    fit_params: FitParams,
    committee: Iterable[Estimator] | None,
    *,
    with_phi: bool,
) -> Committee:
    """Return the model with the given members, its own learners, or a fresh bootstrap."""
    # Members that are compared with each other, not with the model, must be at least two.
    minimum = 1 if with_phi else 2
    n_members = check_n_members(n_members, minimum)
    query.require_fitted()
    models = query.models
    is_bootstrap = committee is None and len(models) == 1
    if is_bootstrap:
        X, y = query.require_labels(", or pass a fitted committee")
        query.check_rows()
    with query.naming_rows():
        phis = [require_super_features(model, query.probe) for model in models if with_phi]
    members = [] if committee is None else given_members(query, committee, minimum)
    if is_bootstrap:
        fitted = fit_members(models[0], X, y, n_members, query.rng, n_jobs, fit_params)
        members = [Model(member) for member in fitted]
    else:
        # Drawn and dropped, so that ties go as if this call had fitted the members.
        query.rng.integers(SEED_LIMIT, size=len(members))
    with query.naming_rows(members):
        ensemble = Ensemble(models + members, phis, query.pool.n_rows, query.probe)
    return Committee(ensemble, len(models), len(models) if members else 0, is_bootstrap)


def scan_with(
    query: Query,
    committee: Committee,
    visit: Callable[[Table, int], Result],
    merge: Callable[[list[Result]], Result],
) -> Result:
    """Scan the pool, on several threads if no library starts its own."""
    threaded = committee.ensemble.is_compiled
    scan = Scan(visit, merge, max(committee.width, query.feature_width), threaded)
    with limit_library_threads(threaded and bool(query.models[0].steps)):
        return query.scan(scan, committee.ensemble.models)
