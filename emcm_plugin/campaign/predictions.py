"""The columns that an order and a review give each row: a prediction, an interval and a chance."""

from functools import cached_property

import numpy as np
import pandas as pd

from emcm_plugin.aliases import Floats, Mask, Positions
from emcm_plugin.assessment.assess import MIN_GROUPS, MIN_LABELS, Asked, Assessment
from emcm_plugin.assessment.errors import Predictive
from emcm_plugin.campaign.campaign import Campaign
from emcm_plugin.campaign.chances import chance_of_any, chances
from emcm_plugin.campaign.fitting import as_pool_rows
from emcm_plugin.campaign.orders import prediction_columns
from emcm_plugin.fitting.fitter import Fitter
from emcm_plugin.fitting.reader import Reader
from emcm_plugin.warning import warn

_ROWS_AT_ONCE, _JOINT_ROWS, _JOINT_DRAWS = 2048, 512, 1000  # round bounds on memory


class Predictor:
    """Predicts rows that have the columns of the sheet's features."""

    def __init__(self, campaign: Campaign, fitter: Fitter, reader: Reader, level: float) -> None:
        self.campaign, self.fitter, self.reader, self.level = (
            campaign,
            fitter,
            reader,
            level,
        )
        self.query, sheet = fitter.query, campaign.sheet
        n_outputs = fitter.labels.shape[1]
        if self.query.is_fitted and n_outputs != len(sheet.targets):
            raise ValueError(
                f"{self.query.models[0].name} predicts {n_outputs} values for each row. A sheet "
                "needs one for each target, and gets intervals of its own."
            )
        goal = campaign.goal
        self.best = sheet.labels[goal.best(sheet.labels, sheet.censored) if goal else []]

    @cached_property
    def by_row(self) -> Assessment | None:
        """The errors on rows like the measured ones, if there are labels enough."""
        if not self.query.is_fitted or len(self.fitter.rows) < MIN_LABELS:
            return None
        found = Assessment(self.fitter, self.reader)
        for at in found.constant[:1]:
            warn(
                f"Every result for {self.campaign.sheet.targets[at]!r} is the same, so they say "
                "nothing of the others, and its intervals are left blank."
            )
        return found

    @cached_property
    def by_group(self) -> Assessment | None:
        """The errors on groups that have no label, or the best stand-in for them."""
        if self.by_row is None or not self.campaign.group:
            return self.by_row
        groups = self.campaign.groups_of(self.campaign.sheet.measured)[0]
        if groups.max() + 1 >= MIN_GROUPS:
            return Assessment(self.fitter, self.reader, groups)
        return self.by_row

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

    def in_new_groups(self, rows: pd.DataFrame) -> Mask:
        """Mark the rows whose group has no measured row."""
        if not self.campaign.group:
            return np.zeros(len(rows), dtype=bool)
        known, groups = self.campaign.groups_of(self.campaign.sheet.measured, rows)
        return ~np.isin(groups, known)

    def chance_of_any(self, rows: pd.DataFrame, chance: Floats) -> float:
        """Return the chance that one of these rows, whose own chances are given, meets the goal."""
        goal, assessment, rng = self.campaign.goal, self.by_row, self.query.rng
        if goal is None or assessment is None or not len(rows) or np.isnan(chance).any():
            return np.nan
        likeliest = np.argsort(-chance, kind="stable")[:_JOINT_ROWS]
        asked, everyone = (
            assessment.ask(self.queried(rows.iloc[likeliest])),
            np.arange(len(likeliest)),
        )
        labels = self._labels(assessment, asked, asked.rows.predictions, everyone * 0 - 1, False)
        labels = {at: part for at, part in labels.items() if goal.counts[at]}
        normals = {
            at: assessment.outputs[at].smoother.correlated(
                asked.reaches[at], everyone, _JOINT_DRAWS, rng
            )
            for at in labels
        }
        return max(chance_of_any(goal, self.best, labels, normals, rng), float(chance.max()))

    def queried(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Return rows in the form that the fitted model takes."""
        return as_pool_rows(self.query, rows)

    def _figures(self, rows: pd.DataFrame, labelled: Positions, is_new: bool) -> Floats:
        goal, measured, rows = self.campaign.goal, self.campaign.sheet.labels, self.queried(rows)
        assessment, is_own = self.by_group if is_new else self.by_row, labelled >= 0
        asked = assessment.ask(rows) if assessment else None
        predictions = asked.rows.predictions if asked else self.query.predict(rows)
        if is_own.any():
            held_out = assessment.held_out if assessment else self._held_out_of_few()
            predictions[is_own] = held_out[labelled[is_own]]
        figures = np.full((3 * measured.shape[1] + 1, len(rows)), np.nan)
        figures[:-1:3] = predictions.T
        if assessment is None or asked is None:
            return figures
        is_blind = is_new and assessment is self.by_row
        labels = self._labels(assessment, asked, predictions, labelled, is_blind)
        for at, part in labels.items():
            low, high = (part.quantile((1 + sign * self.level) / 2) for sign in (-1, 1))
            own, predicted = measured[~np.isnan(measured[:, at]), at], predictions[:, at]
            # The model's prediction lies inside, even where the surrogate disagrees.
            ends = (part.warp(predicted) + sign * part.scale / 5 for sign in (-1, 1))
            below, above = map(part.warp.inverse, ends)
            low, high = np.min([low, below, predicted], 0), np.max([high, above, predicted], 0)
            # Skewed labels that keep one sign are an amount, such as a viscosity.
            if part.warp.bend and (own >= 0).all():
                low = np.where(predicted > 0, np.maximum(low, 0), low)
            elif part.warp.bend and (own <= 0).all():
                high = np.where(predicted < 0, np.minimum(high, 0), high)
            figures[3 * at + 1 : 3 * at + 3] = low, high
        if goal is not None and set(counting := np.flatnonzero(goal.counts).tolist()) <= set(
            labels
        ):
            figures[-1] = chances(goal, self.best, {at: labels[at] for at in counting})
        return figures

    def _labels(
        self,
        assessment: Assessment,
        asked: Asked,
        predictions: Floats,
        labelled: Positions,
        is_blind: bool,
    ) -> dict[int, Predictive]:
        """Return each output's distributions. With too few groups, a new one may be anything."""
        found, scatter, constant = {}, self.campaign.sheet.scatter, assessment.constant
        for at, errors in assessment.outputs.items():
            if at not in constant:
                reach = asked.reaches[at]
                reach = reach._replace(unseen=np.maximum(reach.unseen, is_blind))
                found[at] = errors.predictive(reach, predictions[:, at], labelled, scatter[at])
        return found

    def _held_out_of_few(self) -> Floats:
        try:
            return self.fitter.refits.held_out(self.fitter.experiments)
        except ValueError:  # the model needs more rows than are left
            return np.full(self.fitter.labels.shape, np.nan)
