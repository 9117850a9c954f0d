"""Change some inputs of a campaign's rows, in ways that can really be made."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from emcm_plugin._typing import Floats, Mask
from emcm_plugin.campaign.predictor import Predictor
from emcm_plugin.campaign.review.inputs import find_inputs, find_recipes
from emcm_plugin.surrogate.gaussian_process import GaussianProcess
from emcm_plugin.surrogate.transforms import spans_decades

_BOUND_TOLERANCE = 0.005  # of a mixture's total, since people round the parts


class Varying:
    """Asks the surrogates about rows that are in no sheet.

    Attributes
    ----------
    rows : DataFrame
        The rows among which the inputs vary.
    inputs, recipes : list of Input, and of Recipe
    processes : dict
        By target, those that can speak for the context.
    """

    def __init__(self, predictor: Predictor, rows: pd.DataFrame) -> None:
        self.campaign = predictor.campaign
        self.rows = rows
        self.inputs = find_inputs(predictor, rows)
        self.recipes = find_recipes(self.campaign, self.inputs, rows)
        # What a new level may add is a shift, which would be put down to every input.
        self.processes = {
            target: replace(surrogate, unseen_variance=0.0)
            for target, surrogate in predictor.at_level().items()
        }
        needs = frozenset[str]().union(*(each.needs for each in self.processes.values()))
        self.encode = predictor.problem.encoding(needs)

    def rebalanced(self, rows: pd.DataFrame, columns: list[Any]) -> pd.DataFrame:
        """Return rows whose `columns` were set, with other parts making up a mixture's total."""
        rows = rows.copy(deep=False)
        for recipe in self.recipes:
            is_set = np.array([part in columns for part in recipe.parts])
            if is_set.all() or not is_set.any():
                continue
            amounts = rows[recipe.parts].to_numpy(float, copy=True)
            rest = np.maximum(recipe.total - amounts[:, is_set].sum(axis=1, keepdims=True), 0)
            others = amounts[:, ~is_set] + 1e-12  # parts that are all 0 get equal shares
            amounts[:, ~is_set] = rest * others / others.sum(axis=1, keepdims=True)
            rows[recipe.parts] = amounts
        return rows

    def allows(self, rows: pd.DataFrame) -> Mask:
        """Mark the rows whose parts are within their bounds, and that pass a space's rule."""
        is_allowed = np.ones(len(rows), dtype=bool)
        for recipe in self.recipes:
            amounts = rows[recipe.parts].to_numpy(float)
            excess = np.maximum(recipe.low - amounts, amounts - recipe.high)
            is_allowed &= (excess <= _BOUND_TOLERANCE * recipe.total).all(axis=1)
            is_allowed &= amounts.sum(axis=1) <= (1 + _BOUND_TOLERANCE) * recipe.total
        region = self.campaign.region
        if region is not None and region.where is not None:
            is_allowed &= region.allows(region.read(rows))
        return is_allowed

    def is_log(self, target: int) -> bool:
        """Tell whether a target's effects are those on its logarithm."""
        return spans_decades(self.labels(target))

    def labels(self, target: int) -> Floats:
        """Return a target's labels, with NaN outside any context."""
        sheet = self.campaign.sheet
        return np.where(sheet.in_context(sheet.measured), sheet.labels[:, target], np.nan)


def on_shown_scale(values: Floats, is_log: bool, surrogate: GaussianProcess) -> Floats:
    """Return labels as they are, or their logarithms, which stop a decade below the lowest."""
    if not is_log:
        return values
    return np.log(np.maximum(values, surrogate.observed.labels.min() / 10 + 1e-300))
