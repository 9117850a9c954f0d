"""Scan a large pool for the rows that a uniform sample would miss."""

import copy
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from emcm_plugin.aliases import Floats, Positions, Table
from emcm_plugin.batch.opinions import Panel, doubt_of
from emcm_plugin.batch.problem import Problem
from emcm_plugin.committee.ensemble import Ensemble
from emcm_plugin.models.learners import transformed
from emcm_plugin.pool.base import Scan, sharing_cores, stored_width
from emcm_plugin.query.inputs import Query
from emcm_plugin.selection.ranking import settled, tie_keys, top
from emcm_plugin.selection.witnesses import priorities

_SCOUTS = 8  # the members that guess the whole pool; not tuned, they are half of the scan's time
# A row is drawn by this power of its promise. 1 found fewer rows of a small, rough region, and 6
# made picks clump, which lost 40% of the gain on Friedman 1.
_SHARPNESS = 2
_KEPT, _KEPT_HOT = 2048, 256  # not tuned: half the uniform sample, and a batch's worth


class _Finds(NamedTuple):
    positions: Positions
    keys: Floats  # their priorities
    promise: Floats
    hot: Positions  # rows in the hot spot


def scout(problem: Problem, panels: Sequence[Panel], *, with_model: bool) -> bool:
    """Add the pool's most promising rows to a problem, weighted to keep it representative.

    `with_model` says that the model is quick enough to predict the whole pool. Returns whether
    the problem changed.
    """
    panels = [panel for panel in panels if panel.can_guess]
    if problem.shortlist.is_whole_pool or not (panels or len(problem.targets)):
        return False
    query, shortlist = problem.query, problem.shortlist
    search = _Scout(problem, panels, with_model)
    width = max(
        2 * stored_width(problem.inputs.clipped), *(_SCOUTS * p.labels.shape[1] for p in panels), 1
    )
    members = [member for panel in panels for member in panel.members]
    threaded = not (members or query.models and query.models[0].steps) and search.is_compiled
    with sharing_cores(threaded):
        scan = Scan(search.visit, search.merge, width, threaded)
        positions, keys, promise, hot = query.scan(scan, [*members, *search.models])
    # The first row left out sets the threshold. Where it has no promise, all that have are kept.
    threshold, kept = keys[-1] or 1e-300, np.flatnonzero(keys[:-1])
    sampled = search.promise(shortlist.rows)[0][shortlist.originals]
    chances = [np.minimum(values, threshold) / threshold for values in (promise[kept], sampled)]
    shortlist.merge(positions[kept], *chances)
    shortlist.extend(hot)
    problem.restack()
    return True


class _Scout:
    """The two halves of a scan that samples rows by their promise."""

    def __init__(self, problem: Problem, panels: list[Panel], with_model: bool) -> None:
        query = problem.query
        self.featurisers, self.space, self.panels = problem.featurisers, problem.space, panels
        self.hot_spot, self.seed = problem.hot_spot, query.tie_seed
        self.ensemble = _final_estimator(query) if with_model else None
        self.models = [] if self.ensemble is None else self.ensemble.models
        self.is_compiled = self.ensemble is None or self.ensemble.is_compiled
        self.odds = [odds for odds in (problem.success, problem.likeness) if odds is not None]
        mass = problem.roles.mass[problem.candidates]
        typical = [
            mass @ doubts / (mass.sum() or 1) for doubts in self._doubts(problem.shortlist.rows)[0]
        ]
        self.scales = [
            panel.outputs.weights / np.where(mean > 0, mean, np.inf)
            for panel, mean in zip(panels, typical, strict=True)
        ]

    def promise(self, rows: Table) -> tuple[Floats, Table]:
        """Return a quick estimate of how much each row's label would be worth, and its point."""
        doubts, points = self._doubts(rows)
        promise = np.full(rows.shape[0], 0.0 if doubts else 1.0)
        for doubt, scales in zip(doubts, self.scales, strict=True):
            promise += doubt @ scales
        for odds in self.odds:
            promise *= odds(points, _SCOUTS)
        return settled(np.minimum(promise, 1e12) ** _SHARPNESS), points

    def visit(self, block: Table, offset: int) -> _Finds:
        (promise, points), positions = self.promise(block), offset + np.arange(block.shape[0])
        hot = positions[:0] if self.hot_spot is None else positions[self.hot_spot.holds(points)]
        return self.merge(
            [_Finds(positions, priorities(promise, positions, self.seed), promise, hot)]
        )

    def merge(self, parts: list[_Finds]) -> _Finds:
        positions, keys, promise, hot = map(np.concatenate, zip(*parts, strict=True))
        best = top(keys, positions, _KEPT + 1, self.seed)
        hot = hot[np.argsort(tie_keys(hot, self.seed))[:_KEPT_HOT]]
        return _Finds(positions[best], keys[best], promise[best], hot)

    def _doubts(self, rows: Table) -> tuple[list[Floats], Table]:
        features = transformed(self.featurisers, rows)
        inputs = self.space(features)
        own = None if self.ensemble is None else self.ensemble(features)[0][0]
        doubts = []
        for panel in self.panels:
            guesses = panel.guess(rows, inputs.clipped, _SCOUTS)
            centre = guesses.mean(axis=0)
            if own is not None:
                # A model's wild predictions on junk must not fill the shortlist with it.
                is_sound = (inputs.excess == 0) & np.isfinite(own).all(axis=1)
                centre = np.where(is_sound[:, None], own[:, panel.outputs.columns], centre)
            doubts.append(doubt_of(guesses - centre))
        return doubts, inputs.clipped


def _final_estimator(query: Query) -> Ensemble | None:
    """Return a predictor from features, so that the pipeline's steps run once for each row."""
    if len(query.models) > 1 or not query.models[0].is_transparent:
        return None
    model = copy.copy(query.models[0])
    model.steps = []
    return Ensemble([model], [], query.pool.n_rows, query.features(query.probe))
