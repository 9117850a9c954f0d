"""A campaign's inputs as people count them, and rows in which some of them are changed."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from emcm_plugin._typing import Floats, Mask
from emcm_plugin.batch.acquisition.chances import for_screening
from emcm_plugin.campaign.predictions import Predictor
from emcm_plugin.surrogate.points import Rows
from emcm_plugin.surrogate.surrogate import Surrogate
from emcm_plugin.surrogate.transforms import spans_decades
from emcm_plugin.tables.containers import is_numeric


class Input(NamedTuple):
    """One column, or all those of a fingerprint."""

    name: Any
    columns: list[Any]


class Varying:
    """Asks the surrogates about rows that are in no sheet.

    Attributes
    ----------
    inputs : list of Input
        All but a context's columns.
    surrogates : dict
        By target, those that can speak for the context.
    """

    def __init__(self, predictor: Predictor) -> None:
        self.predictor, self.campaign = predictor, predictor.campaign
        found = predictor.at_level(0, in_new_groups=False).items()
        # What a new level may add is a shift, which would be put down to every input.
        self.surrogates = {at: replace(part, unseen_variance=0.0) for at, part in found}
        self.reader = predictor.fitter.reader.only(for_screening(self.surrogates)[1])
        names = [
            n for n in self.campaign.sheet.features.inputs if n not in self.campaign.parts.context
        ]
        bits = self._fingerprint(names)
        self.inputs = [Input(name, [name]) for name in names if name not in set(bits)]
        if bits:
            self.inputs.append(Input(f"fingerprint ({bits[0]} to {bits[-1]})", bits))

    def encoded(self, rows: pd.DataFrame, is_set: Mask) -> Rows:
        """Encode rows, some of whose cells were set. A mixture's other parts make up its total."""
        region = self.campaign.region
        for mixture in region.mixtures if region else ():
            parts, rows = list(mixture.parts), rows.copy(deep=False)
            is_held = is_set[:, rows.columns.get_indexer(parts)]
            amounts = rows[parts].to_numpy(float)
            others = np.where(is_held, 0, amounts + 1e-12)
            left = np.maximum(
                float(mixture.total) - (amounts * is_held).sum(axis=1, keepdims=True), 0
            )
            shares = others / np.maximum(others.sum(axis=1, keepdims=True), 1e-300)
            rows[parts] = np.where(
                is_held | ~is_held.any(axis=1, keepdims=True), amounts, shares * left
            )
        return self.reader(rows)

    def is_log(self, target: int) -> bool:
        """Tell whether a target's effects are those on its logarithm."""
        return spans_decades(self.labels(target))

    def labels(self, target: int) -> Floats:
        """Return a target's labels, with NaN outside any context."""
        sheet = self.campaign.sheet
        return np.where(sheet.knowledge.in_context(sheet.measured), sheet.labels[:, target], np.nan)

    def _fingerprint(self, names: list[Any]) -> list[Any]:
        """Return the columns that the kernel takes for bits, with any that are all zero."""
        reader, X = self.predictor.fitter.reader, self.campaign.sheet.X
        if reader.inputs.featurisers or not len(reader.coordinates.bit_sources):
            return []
        own = X.columns if reader.inputs.columns is None else X.columns[reader.inputs.columns]
        sources = set(own[reader.coordinates.bit_sources])
        bits = [n for n in names if is_numeric(X[n]) and (n in sources or not X[n].any())]
        return bits if sources & set(bits) else []


def on_shown_scale(values: Floats, is_log: bool, surrogate: Surrogate) -> Floats:
    """Return labels as they are, or their logarithms, which stop a decade below the lowest."""
    return (
        np.log(np.maximum(values, surrogate.known.labels.min() / 10 + 1e-300)) if is_log else values
    )
