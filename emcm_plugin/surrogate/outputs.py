"""Share the model's outputs out among a bounded number of surrogates."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from emcm_plugin._typing import Floats, Positions

_FEW_OUTPUTS = 4  # up to this many get a surrogate each, which is fairest
_MOST_GROUPS = _MOST_COMPONENTS = 8  # round bounds on time and memory


@dataclass(frozen=True)
class Outputs:
    """Some of the model's outputs that were measured on the same rows, or their main components.

    Attributes
    ----------
    measured : array of int
        Positions among the labelled rows.
    weights : array
        How much each output or component counts.
    axes : array of shape (n_columns, n_components) or None
    """

    columns: Positions
    measured: Positions
    weights: Floats
    axes: Floats | None = None

    @classmethod
    def single(cls, labels: Floats, column: int) -> "Outputs":
        """Return one column of the labels."""
        return cls(np.array([column]), np.flatnonzero(~np.isnan(labels[:, column])), np.ones(1))

    def of(self, values: Floats) -> Floats:
        """Return these outputs of values whose last axis has all the model's."""
        values = values[..., self.columns]
        return values if self.axes is None else values @ self.axes

    def labels(self, labels: Floats) -> Floats:
        """Return these outputs' labels. A gap among many outputs gets its column's mean."""
        own = labels[np.ix_(self.measured, self.columns)]
        means = np.nansum(own, axis=0) / np.maximum((~np.isnan(own)).sum(axis=0), 1)
        own = np.where(np.isnan(own), means, own)
        return own if self.axes is None else own @ self.axes


def group_outputs(labels: Floats, weights: Floats | None, *, apart: bool) -> list[Outputs]:
    """Group the outputs that count by the rows on which they were measured, or keep them apart."""
    is_measured = ~np.isnan(labels)
    n_outputs = labels.shape[1]
    weights = np.broadcast_to(1.0 if weights is None else weights, n_outputs)
    weights, columns = weights / weights.sum(), np.flatnonzero(weights)
    kinds = columns
    if not apart and len(columns) > _FEW_OUTPUTS:
        kinds = np.unique(is_measured[:, columns].T, axis=0, return_inverse=True)[1].ravel()
    groups = [columns[kinds == kind] for kind in np.unique(kinds)]
    if len(groups) > _MOST_GROUPS:
        by_count = columns[np.argsort(is_measured[:, columns].sum(axis=0), kind="stable")]
        groups = np.array_split(by_count, _MOST_GROUPS)
    found = [
        Outputs(group, np.flatnonzero(is_measured[:, group].mean(axis=1) >= 0.5), weights[group])
        for group in groups
    ]
    return [_compressed(outputs, labels) for outputs in found]


def sharing_rows(labels: Floats) -> list[Outputs]:
    """Return each output alone or, of many, together with all that have exactly its rows."""
    is_measured = ~np.isnan(labels)
    kinds = np.arange(labels.shape[1])
    if len(kinds) > _MOST_GROUPS:
        kinds = np.unique(is_measured.T, axis=0, return_inverse=True)[1].ravel()
    groups = (np.flatnonzero(kinds == kind) for kind in np.unique(kinds))
    found = (Outputs(at, np.flatnonzero(is_measured[:, at[0]]), np.ones(len(at))) for at in groups)
    return [_compressed(outputs, labels) for outputs in found]


def _compressed(outputs: Outputs, labels: Floats) -> Outputs:
    """Replace many outputs, such as a curve's points, by their principal components."""
    if len(outputs.columns) <= _MOST_COMPONENTS or len(outputs.measured) < 2:
        return outputs
    own = outputs.labels(labels)
    spread = own.std(axis=0)
    scales = np.sqrt(outputs.weights) / np.where(spread > 1e-12 * abs(own).max(), spread, np.inf)
    _, sizes, axes = linalg.svd((own - own.mean(axis=0)) * scales, full_matrices=False)
    kept = np.flatnonzero(sizes >= 1e-6 * sizes[0])[:_MOST_COMPONENTS]
    shares = (sizes[kept] + 1e-300) / (sizes[kept] + 1e-300).sum()
    return Outputs(
        outputs.columns, outputs.measured, shares * outputs.weights.sum(), (axes[kept] * scales).T
    )
