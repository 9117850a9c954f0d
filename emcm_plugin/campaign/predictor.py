"""What a campaign's surrogates believe about any rows, in any context and group."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import gen_batches

from emcm_plugin._typing import Mask, Positions
from emcm_plugin._warnings import warn
from emcm_plugin.batch.problem import Candidates
from emcm_plugin.batch.surrogates import Surrogates, varies
from emcm_plugin.campaign.campaign import Campaign
from emcm_plugin.campaign.orderable import across_space
from emcm_plugin.evaluation.cross_validation import MIN_GROUPS, MIN_LABELS
from emcm_plugin.surrogate.calibration import LEAST_AT_A_LEVEL
from emcm_plugin.surrogate.gaussian_process import GaussianProcess
from emcm_plugin.surrogate.posterior import Posterior
from emcm_plugin.surrogate.rows import Rows

ROWS_AT_ONCE = 2048  # a round bound on memory
_LIKELY = 0.5  # of the highest chance of success, which is well below 1 if failures are random


class Predictor:
    """Answers for rows that have the columns of the sheet's features.

    Attributes
    ----------
    goal : Goal or None
        The campaign's, with its bounds as results at a limit are taken to meet them.
    level : float
        How often an interval should hold.
    """

    def __init__(
        self, campaign: Campaign, surrogates: Surrogates, candidates: Candidates, level: float
    ) -> None:
        problem = surrogates.problem
        self.campaign = campaign
        self.problem = problem
        self.surrogates = surrogates
        self.candidates = candidates
        self.level = level
        self.query = problem.query
        sheet = campaign.sheet
        self.goal = campaign.goal and campaign.goal.for_limits(sheet.labels, sheet.censored)
        # The rows that are encoded already, by their index. X_target has an index of its own.
        index = sheet.measured.index.append(
            [sheet.table_of("pending").index, candidates.table.index]
        )
        rows = problem.labelled.followed_by(problem.pending).followed_by(candidates.rows)
        self._index = index[~index.duplicated()]
        self._encoded = replace(rows[np.flatnonzero(~index.duplicated())], results=None)

    @cached_property
    def processes(self) -> dict[int, GaussianProcess]:
        """The surrogate of each target that has labels enough."""
        surrogates = self.surrogates
        if not self.query.is_fitted or len(self.problem.labelled) < MIN_LABELS:
            return {}
        if surrogates.blends_model:
            # Picks can do without it, but intervals would be flattered.
            self.problem.held_out()
        labels = [column[~np.isnan(column)] for column in surrogates.labels.T]
        targets = [target for target, own in enumerate(labels) if len(own) >= MIN_LABELS]
        constant = [target for target in targets if not varies(labels[target])]
        if constant:
            warn(
                f"Every result for {self.campaign.sheet.targets[constant[0]]!r} is the same, so "
                "they say nothing of the others, and its intervals are left blank."
            )
        if self.goal is not None:  # its targets each get a kernel of their own
            for target in np.flatnonzero(self.goal.counts).tolist():
                surrogates.of_target(target)
        return surrogates.of_targets([target for target in targets if target not in constant])

    @cached_property
    def groups(self) -> Positions | None:
        """The measured rows' groups, if there are enough to leave some out."""
        if not self.campaign.roles.group:
            return None
        groups = self.campaign.groups_of(self.campaign.sheet.measured)[0]
        return groups if groups.max() + 1 >= MIN_GROUPS else None

    @cached_property
    def for_new_groups(self) -> dict[int, GaussianProcess]:
        """The surrogates, calibrated for rows whose group has no measured row."""
        processes = self.processes.items()
        if self.groups is None:  # a new group may be anything
            return {target: replace(each, unseen_variance=1.0) for target, each in processes}
        calibrated = self.surrogates.calibrated
        return {target: calibrated(each, self.groups) for target, each in processes}

    def at_level(self, level: int = 0, in_new_groups: bool = False) -> dict[int, GaussianProcess]:
        """Return the surrogates that know the scale of a context's level. The wanted one is 0."""
        processes = self.for_new_groups if in_new_groups else self.processes
        return {
            target: each.at_level(level)
            for target, each in processes.items()
            if each.observed.levels is None
            or (each.observed.levels == level).sum() >= LEAST_AT_A_LEVEL
        }

    def in_new_groups(self, rows: pd.DataFrame) -> Mask:
        """Mark the rows whose group has no measured row."""
        if not self.campaign.roles.group:
            return np.zeros(len(rows), dtype=bool)
        measured, groups = self.campaign.groups_of(self.campaign.sheet.measured, rows)
        return ~np.isin(groups, measured)

    def mostly_in_new_groups(self, rows: pd.DataFrame, *, are_own: bool = True) -> bool:
        """Tell whether most rows are in new groups. Those of another table may not say."""
        if not self.campaign.roles.group or not len(rows):
            return False
        if not (are_own or self.campaign.group_is_input):
            return True
        return bool(self.in_new_groups(rows).mean() >= 0.5)

    def likely_to_succeed(self, rows: Rows) -> Mask:
        """Mark the rows that lie away from where measuring has failed."""
        feasibility = self.problem.feasibility
        if feasibility is None:
            return np.ones(len(rows), dtype=bool)
        return feasibility(rows) >= _LIKELY * feasibility(self.problem.labelled).max()

    def reachable(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Return those rows of the sheet or the space in which measuring is likely to succeed."""
        if self.problem.feasibility is None or not len(rows):
            return rows
        blocks = (rows.iloc[block] for block in gen_batches(len(rows), ROWS_AT_ONCE))
        return rows[np.concatenate([self.likely_to_succeed(self.encode(each)) for each in blocks])]

    @cached_property
    def space_sample(self) -> pd.DataFrame:
        """Rows that stand for the whole space."""
        rows = across_space(self.campaign, self.query.rng)
        self._index = self._index.append(rows.index)
        self._encoded = self._encoded.followed_by(self.problem.encode(rows))
        return rows

    def encode(self, rows: pd.DataFrame) -> Rows:
        """Encode rows of the sheet or the space, with any results that are known in advance."""
        places = self._index.get_indexer(rows.index)
        is_new = places < 0
        encoded = self._encoded[places[~is_new]]
        if is_new.any():
            encoded = encoded.followed_by(self.problem.encode(rows[is_new]))
            encoded = encoded[np.argsort(np.argsort(is_new, kind="stable"))]

        predictions = encoded.predictions.copy()
        is_skipped = np.isnan(predictions).any(axis=1)  # the problem skips the labelled rows
        if is_skipped.any():
            predictions[is_skipped] = self.query.predict(rows[is_skipped], "the measured rows")
        return replace(encoded, predictions=predictions, results=self.campaign.sheet.known_of(rows))

    def posteriors(
        self, rows: Rows, in_new_groups: bool, targets: Iterable[int] | None = None
    ) -> Iterator[tuple[int, Posterior]]:
        """Yield the posterior of all targets or some, at rows that share a level of the context."""
        if in_new_groups and self.groups is None:
            rows = replace(rows, is_unseen=np.ones(len(rows), dtype=bool))
        level = 0 if rows.levels is None else int(rows.levels[0])
        processes = self.at_level(level, in_new_groups)
        for target in processes if targets is None else targets:
            yield target, processes[target].posterior(rows)

    def likeness(self) -> dict[str, float]:
        """Return how alike each other level of the context proved, by its name, or else NaN."""
        headings = self.campaign.sheet.X.columns
        context = self.problem.encoder.context
        other_levels = context.other_levels.astype(object) if context else pd.DataFrame()
        likeness = {}
        for level, (_, row) in enumerate(other_levels.iterrows(), start=1):
            targets = self.at_level(level).keys() & self.at_level(0).keys()
            values = [self.processes[target].likeness[level] for target in targets]
            name = " and ".join(f"{headings[column]} = {value}" for column, value in row.items())
            likeness[name] = float(np.mean(values)) if values else np.nan
        return likeness

    def inferred_limits(self) -> dict[Any, tuple[float, float]]:
        """Return, by target's name, the ends that tied results imply. Any other end is NaN."""
        limits = {}
        for target, process in self.processes.items():
            ends = np.array([process.observed.low, process.observed.high])
            ends[np.isinf(ends) | (ends == self.campaign.ranges[target])] = np.nan
            if self.surrogates.structure.ranges:
                ends[ends == self.surrogates.structure.ranges[target]] = np.nan
            if not np.isnan(ends).all():
                limits[self.campaign.sheet.targets[target]] = float(ends[0]), float(ends[1])
        return limits
