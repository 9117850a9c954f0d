"""The paper's two measures, from predictions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from emcm_plugin._typing import Floats, Table
from emcm_plugin.models.model import RefusedRows
from emcm_plugin.strategies.ensemble import Ensemble


class Extent(NamedTuple):
    """The range of the model's predictions by target, and how far any member strays."""

    low: Floats
    high: Floats
    disagreement: float

    @classmethod
    def of(cls, predictions: Floats, disagreement: float = 0.0) -> "Extent":
        """Summarise (rows, targets) predictions."""
        return cls(predictions.min(axis=0), predictions.max(axis=0), disagreement)

    @classmethod
    def merge(cls, parts: Sequence["Extent"]) -> "Extent":
        """Join the summaries of several blocks."""
        lows, highs, disagreements = zip(*parts, strict=True)
        return cls(np.min(lows, axis=0), np.max(highs, axis=0), max(disagreements))

    @property
    def _rounding(self) -> float:
        # 1e-12 and the 1e-6 below are round numbers, somewhat above each precision's own steps.
        return 1e-12 * float(max(-self.low.min(), self.high.max()))

    @property
    def is_constant(self) -> bool:
        """Whether the predictions differ only by rounding."""
        return bool((self.high - self.low).max() <= self._rounding)

    @property
    def members_agree(self) -> bool:
        """Whether the members differ only by rounding, that of a float32 fit included."""
        return bool(self.disagreement <= self._rounding + 1e-6 * (self.high - self.low).max())


@dataclass
class Committee:
    """A model and its members, as positions in one ensemble.

    Attributes
    ----------
    n_models : int
        The model's prediction is the mean of this many leading ones.
    first_member : int
        The members run from here to the end.
    may_abstain : bool
        Whether a member that cannot predict a row is taken to agree with the model.
    """

    ensemble: Ensemble
    n_models: int
    first_member: int
    may_abstain: bool

    @property
    def width(self) -> int:
        """The most values held for each row of a block."""
        ensemble = self.ensemble
        widths = [] if ensemble.is_compiled else [phi.width for phi in ensemble.phis.values()]
        return max(len(ensemble.models), *widths, 1)

    def predict(self, block: Table) -> tuple[Floats, list[Floats], list[Floats]]:
        """Return the model's predictions, each member's, and each ||phi||^2."""
        predictions, norms = self.ensemble(block)
        own = _mean(predictions[: self.n_models])
        members = predictions[self.first_member :]
        if not np.isfinite(sum(values.sum() for values in predictions)):
            if not (self.may_abstain and np.isfinite(own).all()):
                raise RefusedRows(
                    "The model or its committee predicts NaN or infinity for some pool rows. "
                    "Drop those rows, or impute their missing values."
                )
            members = [np.where(np.isfinite(values), values, own) for values in members]
        return own, members, norms

    def model_change(self, block: Table) -> tuple[Floats, Extent]:
        """Equations 14 and 18: the mean over members of ||(f(x) - f_k(x)) phi(x)||."""
        if (fused := self.ensemble.linear_change(block)) is not None:
            scores, (low, high, widest) = fused
            return scores, Extent(np.array([low]), np.array([high]), widest)
        own, members, norms = self.predict(block)
        squared_phi = _mean(norms)
        total, gap, widest = np.zeros(len(own)), np.empty_like(own), 0.0
        for values in members:
            np.abs(np.subtract(own, values, out=gap), out=gap)
            widest = max(widest, float(gap.max()))
            if own.shape[1] == 1:
                total += gap[:, 0]
            else:
                total += np.sqrt((gap**2 * squared_phi).sum(axis=1))
        if own.shape[1] == 1:
            total *= np.sqrt(squared_phi[:, 0])
        total /= len(members)
        return total, Extent.of(own, widest)

    def variance(self, block: Table) -> tuple[Floats, Extent]:
        """The variance of the members' predictions, summed over targets."""
        deviations, extent = self.deviations(block)
        return (deviations**2).sum(axis=1) / (len(self.ensemble.models) - self.first_member), extent

    def deviations(self, block: Table) -> tuple[Floats, Extent]:
        """Each member's predictions minus the members' mean, side by side."""
        own, members, _ = self.predict(block)
        mean = _mean(members)
        deviations = np.hstack([values - mean for values in members])
        return deviations, Extent.of(own, float(np.abs(deviations).max()))


def _mean(arrays: Sequence[Floats]) -> Floats:
    return arrays[0] if len(arrays) == 1 else sum(arrays[1:], arrays[0]) / len(arrays)
