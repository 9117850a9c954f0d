"""The columns that an order and a review give each row: a prediction, an interval and a chance."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import stats

from emcm_plugin._typing import Floats, Mask, Positions
from emcm_plugin._warnings import warn
from emcm_plugin.batch.acquisition.chances import log_better, log_feasible
from emcm_plugin.batch.fitter import Fitter, varies
from emcm_plugin.batch.goal import Goal
from emcm_plugin.campaign.campaign import Campaign
from emcm_plugin.campaign.sheet.orders import prediction_columns
from emcm_plugin.evaluation.cross_validation import MIN_GROUPS, MIN_LABELS
from emcm_plugin.surrogate.calibration import LEAST_AT_A_LEVEL
from emcm_plugin.surrogate.points import Rows
from emcm_plugin.surrogate.posterior import Posterior
from emcm_plugin.surrogate.surrogate import Surrogate

_ROWS_AT_ONCE = 2048  # a round bound on memory

_DRAWS = 256


class Predictor:
    """Predicts rows that have the columns of the sheet's features.

    `at_hand` has the index of any rows that are encoded already, and those rows.
    """

    def __init__(
        self,
        campaign: Campaign,
        fitter: Fitter,
        level: float,
        at_hand: tuple[pd.Index, Rows] | None = None,
    ) -> None:
        self.campaign, self.fitter, self.level, self.at_hand = campaign, fitter, level, at_hand
        self.query, sheet = fitter.query, campaign.sheet
        n_outputs = fitter.labels.shape[1]
        if self.query.is_fitted and n_outputs != len(sheet.targets):
            raise ValueError(
                f"{self.query.models[0].name} predicts {n_outputs} values for each row. A sheet "
                "needs one for each target, and gets intervals of its own."
            )
        self.goal = campaign.goal and campaign.goal.for_limits(sheet.labels, sheet.censored)

    @cached_property
    def surrogates(self) -> dict[int, Surrogate]:
        """Those of the targets that have labels enough."""
        fitter, targets = self.fitter, self.campaign.sheet.targets
        if not self.query.is_fitted or len(fitter.rows) < MIN_LABELS:
            return {}
        if not fitter.structure.regressors and fitter.rows.points.levels is None:
            fitter.cross_validate()  # picks can do without it, but intervals would be flattered
        labels = [column[~np.isnan(column)] for column in fitter.labels.T]
        enough = [at for at, own in enumerate(labels) if len(own) >= MIN_LABELS]
        for at in [at for at in enough if not varies(labels[at])][:1]:
            warn(
                f"Every result for {targets[at]!r} is the same, so they say nothing of the others, "
                "and its intervals are left blank."
            )
        for at in np.flatnonzero(self.goal.counts).tolist() if self.goal else ():
            fitter.of_target(at)
        return fitter.of_targets([at for at in enough if varies(labels[at])])

    @cached_property
    def groups(self) -> Positions | None:
        """The measured rows' groups, if there are enough to leave some out."""
        if not self.campaign.group:
            return None
        groups = self.campaign.groups_of(self.campaign.sheet.measured)[0]
        return groups if groups.max() + 1 >= MIN_GROUPS else None

    @cached_property
    def _for_new_groups(self) -> dict[int, Surrogate]:
        parts = self.surrogates.items()
        if self.groups is None:  # a new group may be anything
            return {at: replace(part, unseen_variance=1.0) for at, part in parts}
        return {at: self.fitter.calibrated(part, at, self.groups) for at, part in parts}

    def in_new_groups(self, rows: pd.DataFrame) -> Mask:
        """Mark the rows whose group has no measured row."""
        if not self.campaign.group:
            return np.zeros(len(rows), dtype=bool)
        known, groups = self.campaign.groups_of(self.campaign.sheet.measured, rows)
        return ~np.isin(groups, known)

    def encoded(self, rows: pd.DataFrame) -> Rows:
        """Encode rows that are the sheet's or the space's, unless that was done for the fit."""
        index, known = self.at_hand or (pd.Index([]), None)
        at = index.get_indexer(rows.index)
        if known is None or (at < 0).all():
            return self.fitter.reader(rows)
        found = known[at[at >= 0]]
        if (at < 0).any():
            found = found.followed_by(self.fitter.reader(rows[at < 0]))
            found = found[np.argsort(np.argsort(at < 0, kind="stable"))]
        predictions = found.predictions.copy()
        if (is_skipped := np.isnan(predictions).any(axis=1)).any():  # the fit skips labelled rows
            predictions[is_skipped] = self.query.predict(rows[is_skipped], "the measured rows")
        return replace(found, predictions=predictions)

    def posteriors(
        self, rows: pd.DataFrame, read: Rows, in_new_groups: bool
    ) -> Iterator[tuple[int, Posterior]]:
        """Yield each target's posterior at some rows, which come as given and encoded."""
        read = replace(read, results=self.campaign.sheet.known_of(rows))
        if in_new_groups and self.groups is None:
            read = replace(read, is_unseen=np.ones(len(rows), dtype=bool))
        level = 0 if read.points.levels is None else int(read.points.levels[0])
        return (
            (at, part.posterior(read)) for at, part in self.at_level(level, in_new_groups).items()
        )

    def at_level(self, level: int, in_new_groups: bool) -> dict[int, Surrogate]:
        """Return the surrogates that know the scale of a context's level. With none, it is 0."""
        surrogates = self._for_new_groups if in_new_groups else self.surrogates
        return {
            at: part.at_level(level)
            for at, part in surrogates.items()
            if part.known.levels is None or (part.known.levels == level).sum() >= LEAST_AT_A_LEVEL
        }

    def likeness(self) -> dict[str, float]:
        """Return how alike each other level of the context proved, by its name, or else NaN."""
        others, names = self.fitter.reader.factors.other_levels, self.campaign.sheet.X.columns
        found = {}
        for level, (_, row) in enumerate(others.astype(object).iterrows(), start=1):
            known = self.at_level(level, False).keys() & self.at_level(0, False).keys()
            each = [self.surrogates[at].likeness[level] for at in known]
            name = " and ".join(f"{names[at]} = {value}" for at, value in row.items())
            found[name] = float(np.mean(each)) if each else np.nan
        return found

    def columns(self, rows: pd.DataFrame, read: Rows | None = None) -> dict[str, Floats]:
        """Return the columns by name, for rows that may have been `read` already."""
        campaign, n_targets = self.campaign, len(self.campaign.sheet.targets)
        figures = np.full((3 * n_targets + 1, len(rows)), np.nan)
        is_new = self.in_new_groups(rows)
        for start in range(0, len(rows), _ROWS_AT_ONCE) if self.query.is_fitted else ():
            block = slice(start, start + _ROWS_AT_ONCE)
            own = self.encoded(rows.iloc[block]) if read is None else read[block]
            levels = (
                np.zeros(len(own), dtype=int) if own.points.levels is None else own.points.levels
            )
            # Each kind of row has surrogates of its own.
            for kind, level in set(zip(is_new[block].tolist(), levels.tolist(), strict=True)):
                at = np.flatnonzero((is_new[block] == kind) & (levels == level))
                figures[:, start + at] = self._figures(rows.iloc[start + at], own[at], kind)
        names = prediction_columns(campaign.sheet.targets, bool(campaign.goal))
        return dict(zip(names, figures, strict=False))

    def _figures(self, rows: pd.DataFrame, read: Rows, is_new: bool) -> Floats:
        sheet, goal = self.campaign.sheet, self.goal
        predictions = read.predictions.copy()
        known, places = (
            sheet.known_of(rows),
            np.append(sheet.places, -1)[sheet.X.index.get_indexer(rows.index)],
        )
        # A row's own label is left out of its prediction.
        is_own = (places >= 0)[:, None] & ~np.isnan(sheet.labels[places]) & np.isnan(known)
        if is_own.any():
            predictions[is_own] = self._held_out()[places][is_own]
        predictions[:, (~np.isnan(sheet.labels)).sum(axis=0) < 2] = np.nan
        figures, counting = np.full((3 * len(sheet.targets) + 1, len(rows)), np.nan), {}
        figures[:-1:3] = predictions.T
        for at, posterior in self.posteriors(rows, read, is_new):
            if is_own[:, at].any():
                own = np.where(is_own[:, at], places, -1)
                posterior = self.surrogates[at].without_own_labels(posterior, own)
            figures[3 * at + 1 : 3 * at + 3] = self._interval(posterior, predictions[:, at])
            if goal is not None and goal.counts[at]:
                counting[at] = posterior
        figures[:-1] = np.where(np.isnan(each := known.T.repeat(3, axis=0)), figures[:-1], each)
        if goal is not None and len(counting) == goal.counts.sum():
            best = goal.assured_utilities(sheet.labels, sheet.censored)[self.campaign.best]
            in_context = sheet.knowledge.in_context(rows)
            figures[-1] = np.where(in_context, chances(goal, best, counting), np.nan)
        return figures

    def _interval(self, posterior: Posterior, predicted: Floats) -> Floats:
        """Return the central interval, stretched to hold the model's prediction if it can be."""
        low, high = (posterior.quantile((1 + sign * self.level) / 2) for sign in (-1, 1))
        transform = posterior.transform
        centre, margin = transform.of_guesses(predicted), posterior.spread / 5
        below, above = transform.inverse(centre - margin), transform.inverse(centre + margin)
        ends = np.min([low, below, predicted], axis=0), np.max([high, above, predicted], axis=0)
        return np.clip(ends, transform.low, transform.high)

    def _held_out(self) -> Floats:
        try:
            return self.fitter.cross_validate()[1]
        except ValueError:
            if len(self.fitter.rows) >= MIN_LABELS:
                raise
            return np.full(self.fitter.labels.shape, np.nan)  # the model needs more rows


def chances(goal: Goal, best: Floats, posteriors: Mapping[int, Posterior]) -> Floats:
    """Return each row's chance, given the utilities of the `best` measured rows."""
    logs, objectives = log_feasible(goal, posteriors), goal.objectives
    for at in np.flatnonzero(~np.isnan(goal.threshold)).tolist():
        logs += posteriors[at].log_between(np.nextafter(goal.threshold[at], np.inf), np.inf)[:, 0]
    if len(objectives) == 1 and len(best):
        logs += log_better(goal, objectives[0], posteriors[objectives[0]], best.max(axis=0))[:, 0]
    if len(objectives) < 2 or not len(best):
        return np.exp(logs)
    return np.exp(logs) * _joins_front(goal, best, posteriors)


def _joins_front(goal: Goal, front: Floats, posteriors: Mapping[int, Posterior]) -> Floats:
    """Return the chance that no row of the front is as good in every objective."""
    n_rows = len(posteriors[goal.objectives[0]].mean)
    drawn, joins = np.zeros((n_rows, len(goal.sign))), np.zeros(n_rows)
    unit = stats.qmc.Sobol(len(goal.objectives), scramble=False).random(_DRAWS) + 0.5 / _DRAWS
    for levels in unit:
        for at, level in zip(goal.objectives, levels, strict=True):
            drawn[:, at] = posteriors[at].quantile(level)
        joins += np.all(np.any(goal.utilities(drawn)[:, None] > front, axis=2), axis=1)
    return joins / _DRAWS
