"""Share the model's outputs out among a bounded number of surrogates."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import linalg

from emcm_plugin._typing import Floats, Positions
from emcm_plugin.surrogate.transforms import Curve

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
    curves : dict
        By position in `columns`, what an output passes through first.
    """

    columns: Positions
    measured: Positions
    weights: Floats
    axes: Floats | None = None
    curves: dict[int, Curve] = field(default_factory=dict)

    @classmethod
    def single(cls, labels: Floats, column: int) -> "Outputs":
        """Return one column of the labels."""
        return cls(np.array([column]), np.flatnonzero(~np.isnan(labels[:, column])), np.ones(1))

    def of(self, values: Floats) -> Floats:
        """Return these outputs of values whose last axis has all the model's."""
        values = self._curved(values[..., self.columns])
        return values if self.axes is None else values @ self.axes

    def labels(self, labels: Floats) -> Floats:
        """Return these outputs' labels. A gap among many outputs gets its column's mean."""
        own = self._curved(labels[np.ix_(self.measured, self.columns)])
        means = np.nansum(own, axis=0) / np.maximum((~np.isnan(own)).sum(axis=0), 1)
        own = np.where(np.isnan(own), means, own)
        return own if self.axes is None else own @ self.axes

    def _curved(self, values: Floats) -> Floats:
        """Pass each of these outputs through its curve, in place."""
        for at, curve in self.curves.items():
            values[..., at] = curve(values[..., at])
        return values


def group_outputs(
    labels: Floats, weights: Floats | None, curve_of: Callable[[int], Curve | None], *, apart: bool
) -> list[Outputs]:
    """Group the outputs that count by the rows on which they were measured, or keep them apart.

    Outputs that share a group pass through their curves first. One alone leaves that to its
    surrogate.
    """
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
    found = []
    for group in groups:
        measured = np.flatnonzero(is_measured[:, group].mean(axis=1) >= 0.5)
        is_shared = len(group) > 1 and len(measured) > 1
        curves = map(curve_of, group.tolist() if is_shared else [])
        by_position = {at: curve for at, curve in enumerate(curves) if curve is not None}
        found.append(
            _compressed(Outputs(group, measured, weights[group], None, by_position), labels)
        )
    return found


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
    return replace(outputs, weights=shares * outputs.weights.sum(), axes=(axes[kept] * scales).T)
