"""The columns that an order and a review give each row: a prediction, an interval and a chance."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from emcm_plugin.aliases import Floats, Mask, Positions
from emcm_plugin.campaign.campaign import Campaign
from emcm_plugin.campaign.chances import chances
from emcm_plugin.campaign.fitting import as_pool_rows
from emcm_plugin.encoding.rows import Rows
from emcm_plugin.fitting.fitter import Fitter, varies
from emcm_plugin.model_error.cross_validation import MIN_GROUPS, MIN_LABELS
from emcm_plugin.sheet.orders import prediction_columns
from emcm_plugin.surrogate.posterior import Posterior
from emcm_plugin.surrogate.surrogate import Surrogate
from emcm_plugin.warning import warn

_ROWS_AT_ONCE = 2048  # a round bound on memory


class Predictor:
    """Predicts rows that have the columns of the sheet's features."""

    def __init__(self, campaign: Campaign, fitter: Fitter, level: float) -> None:
        self.campaign, self.fitter, self.level = campaign, fitter, level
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
        if not fitter.structure.regressors:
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

    def queried(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Return rows in the form that the fitted model takes."""
        return as_pool_rows(self.query, rows)

    def posteriors(
        self, rows: pd.DataFrame, in_new_groups: bool
    ) -> tuple[Rows, Iterator[tuple[int, Posterior]]]:
        """Return some rows encoded, and each target's posterior there in turn."""
        read = self.fitter.reader(self.queried(rows))
        if in_new_groups and self.groups is None:
            read = replace(read, is_unseen=np.ones(len(rows), dtype=bool))
        surrogates = self._for_new_groups if in_new_groups else self.surrogates
        return read, ((at, part.posterior(read)) for at, part in surrogates.items())

    def columns(self, rows: pd.DataFrame, labelled: Positions | None = None) -> dict[str, Floats]:
        """Return the columns by name. `labelled` has each row's place among the measured, or -1."""
        campaign, n_targets = self.campaign, len(self.campaign.sheet.targets)
        figures = np.full((3 * n_targets + 1, len(rows)), np.nan)
        labelled = np.full(len(rows), -1) if labelled is None else labelled
        is_new = self.in_new_groups(rows)
        for kind in (False, True) if self.query.is_fitted else ():
            some = np.flatnonzero(is_new == kind)
            for start in range(0, len(some), _ROWS_AT_ONCE):
                at = some[start : start + _ROWS_AT_ONCE]
                figures[:, at] = self._figures(rows.iloc[at], labelled[at], kind)
        names = prediction_columns(campaign.sheet.targets) + ["chance"] * bool(campaign.goal)
        return dict(zip(names, figures, strict=False))

    def _figures(self, rows: pd.DataFrame, labelled: Positions, is_new: bool) -> Floats:
        sheet, goal, is_own = self.campaign.sheet, self.goal, labelled >= 0
        read, posteriors = self.posteriors(rows, is_new)
        predictions = read.predictions.copy()
        if is_own.any():
            predictions[is_own] = self._held_out()[labelled[is_own]]
        figures, counting = np.full((3 * len(sheet.targets) + 1, len(rows)), np.nan), {}
        figures[:-1:3] = predictions.T
        for at, posterior in posteriors:
            if is_own.any():
                posterior = self.surrogates[at].without_own_labels(posterior, labelled)
            figures[3 * at + 1 : 3 * at + 3] = self._interval(posterior, predictions[:, at])
            if goal is not None and goal.counts[at]:
                counting[at] = posterior
        if goal is not None and len(counting) == goal.counts.sum():
            best = goal.assured_utilities(sheet.labels, sheet.censored)[self.campaign.best]
            figures[-1] = chances(goal, best, counting)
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
