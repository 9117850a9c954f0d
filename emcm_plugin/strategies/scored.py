"""Build a query's committee, and score the pool with it."""

import warnings
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np
from modAL.models.base import BaseCommittee
from threadpoolctl import threadpool_limits

from emcm_plugin.aliases import Estimator, FitParams, Floats, Picks, Positions, Table
from emcm_plugin.arguments import SEED_LIMIT, check_n_members
from emcm_plugin.committee import fit_members
from emcm_plugin.extractors.features import require_super_features
from emcm_plugin.models.learners import members_of
from emcm_plugin.models.model import Model
from emcm_plugin.pool.base import Result, Scan
from emcm_plugin.scoring.ensemble import Ensemble
from emcm_plugin.scoring.formulas import Committee, Extent
from emcm_plugin.selection.ranking import contenders, settled, top
from emcm_plugin.strategies.query import Query
from emcm_plugin.strategies.shortlist import spread

Formula = Callable[[Table], tuple[Floats, Extent]]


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
    phis = []
    for model in models if with_phi else ():
        phis.append(require_super_features(model, query.probe))
    members = [] if committee is None else given_members(query, committee, minimum)
    if is_bootstrap:
        fitted = fit_members(models[0], X, y, n_members, query.rng, n_jobs, fit_params)
        members = [Model(member) for member in fitted]
    else:
        # Drawn and dropped, so that ties go as if this call had fitted the members.
        query.rng.integers(SEED_LIMIT, size=len(members))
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
    with threadpool_limits(1) if threaded and query.models[0].steps else nullcontext():
        return query.scan(scan, committee.ensemble.models)


def best_rows(query: Query, committee: Committee, formula: Formula) -> Picks:
    """Return the top rows by a formula, or a spread where it cannot tell rows apart."""
    keep = _KeepTop(formula, query.n, query.tie_seed)
    positions, scores, extent = scan_with(query, committee, keep.visit, keep.merge)
    if warn_if_uninformative(query, extent):
        return spread(query)
    return positions, settled(scores)


def all_scores(query: Query, committee: Committee, formula: Formula) -> Floats:
    """Return every row's score."""
    keep = KeepRows(formula)
    scores, extent = scan_with(query, committee, keep.visit, keep.merge)
    warn_if_uninformative(query, extent, "The scores say little.")
    return scores


def warn_if_constant(
    query: Query, extent: Extent, outcome: str = "Returning rows spread over the pool instead."
) -> bool:
    """Warn and return True if the model's predictions, which span `extent`, never vary."""
    if not extent.is_constant:
        return False
    if query.X is None:
        if query.pool.n_rows == 1:
            return False
    elif not Extent.merge([extent, Extent.of(query.predict(query.X))]).is_constant:
        return False
    warnings.warn(
        f"{query.models[0].name} predicts a constant. {outcome} Label more rows, or let the "
        "model fit fewer: by default LightGBM and HistGradientBoosting need 40 to make a split.",
        stacklevel=2,
    )
    return True


def warn_if_uninformative(
    query: Query, extent: Extent, outcome: str = "Returning rows spread over the pool instead."
) -> bool:
    """Warn and return True if the model is constant or its members all agree."""
    if warn_if_constant(query, extent, outcome):
        return True
    if extent.members_agree:
        warnings.warn(
            f"The committee's members all agree on every pool row. {outcome} Either the model "
            "fits the labels exactly, or the members were fitted to the same rows, as a "
            "CommitteeRegressor's are unless it is taught with bootstrap=True.",
            stacklevel=2,
        )
    return extent.members_agree


_Top = tuple[Positions, Floats, Extent]


@dataclass
class _KeepTop:
    formula: Formula
    n: int
    seed: int

    def visit(self, block: Table, offset: int) -> _Top:
        scores, extent = self.formula(block)
        rows = contenders(scores, self.n)
        return self._best(offset + rows, scores[rows], extent)

    def merge(self, parts: list[_Top]) -> _Top:
        positions, scores, extents = zip(*parts, strict=True)
        return self._best(np.concatenate(positions), np.concatenate(scores), Extent.merge(extents))

    def _best(self, positions: Positions, scores: Floats, extent: Extent) -> _Top:
        best = top(scores, positions, self.n, self.seed)
        return positions[best], scores[best], extent


@dataclass
class KeepRows:
    """The two halves of a scan that keeps a formula's values, for all rows or for `wanted`."""

    formula: Formula
    wanted: Positions | None = None  # sorted

    def visit(self, block: Table, offset: int) -> tuple[Floats, Extent]:
        """Return one block's values."""
        values, extent = self.formula(block)
        if self.wanted is not None:
            first, last = np.searchsorted(self.wanted, [offset, offset + len(values)])
            values = values[self.wanted[first:last] - offset]
        return settled(values), extent

    def merge(self, parts: list[tuple[Floats, Extent]]) -> tuple[Floats, Extent]:
        """Join several blocks' values."""
        values, extents = zip(*parts, strict=True)
        return np.concatenate(values), Extent.merge(extents)
