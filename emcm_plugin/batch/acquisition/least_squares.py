"""Pick rows for a linear model by the exact change that each makes to its coefficients."""

import copy
from dataclasses import dataclass

import numpy as np

from emcm_plugin._typing import Floats, Positions
from emcm_plugin.batch.acquisition.base import NOTHING, Gains
from emcm_plugin.batch.acquisition.error import ErrorAcquisition
from emcm_plugin.batch.error_model import ErrorModel
from emcm_plugin.extractors.super_features import SuperFeatures
from emcm_plugin.surrogate.rows import Rows
from emcm_plugin.tables.containers import to_dense
from emcm_plugin.tables.encoder import column_extremes

_MOST_COEFFICIENTS = 512  # it bounds the columns-by-columns matrices
_LABELS_PER_COEFFICIENT = 2  # least squares amplifies noise most at 1
_PRIOR_ROWS = 0.1  # keeps the inverse finite in directions that no label varies


@dataclass(frozen=True)
class _Basis:
    """Columns with the span of the model's design, orthonormal under the rows' mass."""

    design: SuperFeatures
    columns: Positions
    origin: Floats | None  # taken off first, where there is an intercept, to keep the digits
    axes: Floats | None = None

    def __call__(self, rows: Rows) -> Floats:
        cells = to_dense(self.design(rows.features)[:, self.columns])
        if self.origin is not None:
            cells = np.column_stack([np.ones(len(cells)), cells - self.origin])
        return np.asarray(cells if self.axes is None else cells @ self.axes)

    @classmethod
    def of(cls, design: SuperFeatures, parts: list[Rows], mass: Floats) -> "_Basis | None":
        cells = [design(rows.features) for rows in parts]
        lows, highs = zip(*(column_extremes(part, 0) for part in cells), strict=True)
        low = np.min(lows, axis=0)
        high = np.max(highs, axis=0)
        varies = np.flatnonzero(low < high)
        has_intercept = ((low == high) & (low != 0)).any()
        if not 0 < len(varies) <= min(_MOST_COEFFICIENTS, len(parts[0])):
            return None
        origin = np.asarray(cells[0].mean(axis=0)).ravel()[varies] if has_intercept else None
        weighted = np.sqrt(mass)[:, None] * np.vstack([*map(cls(design, varies, origin), parts)])
        norms = np.linalg.norm(weighted, axis=0)
        norms[norms == 0] = 1
        _, sizes, axes = np.linalg.svd(np.linalg.qr(weighted / norms, mode="r"), False)
        kept = sizes > 1e-7 * sizes[0]  # what is left of an exact dependence in float32
        return cls(design, varies, origin, axes[kept].T / sizes[kept] / norms[:, None])


class LeastSquares(ErrorAcquisition):
    """How much closer a row moves the fit to the one that all labels would give.

    Parameters
    ----------
    labelled, residuals, weights : Rows, and arrays of shape (n_labels, n_outputs) and (n_labels,)
        The residuals are on the scale on which the model is linear.
    """

    def __init__(
        self, errors: ErrorModel, basis: _Basis, labelled: Rows, residuals: Floats, weights: Floats
    ) -> None:
        super().__init__(errors)
        self.basis = basis
        self.labelled = basis(labelled)
        self.residuals = residuals
        self.weights = weights

    @classmethod
    def of(
        cls,
        design: SuperFeatures,
        errors: ErrorModel,
        labelled: Rows,
        labels: Floats,
        weights: Floats,
        population: Rows,
    ) -> "LeastSquares | None":
        """Return the criterion, if the model is linear in its design and has labels enough."""
        parts = [labelled, population]
        mass = _mass(len(labelled), population)
        basis = _Basis.of(design, parts, mass)
        if basis is None:
            return None
        rows = np.vstack([basis(part) for part in parts])
        if len(labelled) < _LABELS_PER_COEFFICIENT * rows.shape[1]:
            return None
        # A link function leaves the predictions curved in the design.
        fitted = np.vstack([errors.predictions(part) for part in parts])
        curvature = fitted - rows @ (rows.T @ (mass[:, None] * fitted))
        if (mass @ curvature**2 > 1e-4 * mass @ (fitted - mass @ fitted) ** 2).all():
            return None
        residuals = errors.on_scale(labels) - fitted[: len(labelled)]
        return cls(errors, basis, labelled, residuals, weights)

    def start(self, rows: Rows, pending: Rows, population: Rows) -> Gains:
        """Return how much closer each row's label brings the coefficients to those of all rows."""
        labelled = self.labelled
        labelled_mass, mass = np.split(_mass(len(labelled), population), [len(labelled)])
        gaps = self.errors.gaps(population)
        scales = np.sqrt(self.errors.scales(population.mass @ (gaps**2).mean(axis=1)))
        gaps = gaps * scales
        # Each member's fit to all rows, less the model's.
        to_go = np.tensordot(self.basis(population).T * mass, gaps, 1)
        to_go += (labelled.T * labelled_mass @ (self.residuals * scales))[:, None]

        gram = labelled.T * self.weights @ labelled + _PRIOR_ROWS * np.eye(len(to_go))
        inverse = np.linalg.inv(gram)
        moved = np.zeros_like(to_go)
        if len(pending):
            waiting = self.basis(pending)
            inverse = np.linalg.inv(gram + waiting.T @ waiting)
            moved = np.tensordot(inverse @ waiting.T, self.errors.gaps(pending) * scales, 1)

        places = population.find(rows)
        own = gaps[places] if (places >= 0).all() else self.errors.gaps(rows) * scales
        # A few trees estimate a row's variance poorly, so it is averaged with the pool's.
        typical_noise = population.mass @ gaps.var(axis=1).sum(axis=1)
        noises = (own.var(axis=1).sum(axis=1) + typical_noise) / 2
        candidates = self.basis(rows)
        residuals = own - np.tensordot(candidates, moved, 1)
        log_factors = self.log_factors(rows)
        return _Updates(candidates, inverse, residuals, to_go - moved, noises, log_factors)

    def __str__(self) -> str:
        return "the least-squares update, since the model is linear and has labels enough"


def _mass(n_labelled: int, population: Rows) -> Floats:
    """Return the mass of the labelled rows and then of the population, summing to 1."""
    mass = np.append(
        np.full(n_labelled, np.median(population.own_mass[~population.is_far])), population.mass
    )
    return np.asarray(mass / mass.sum())


class _Updates:
    """The gains, as each pick is added with every member's guess for its label.

    In the basis, squared distance between coefficients is mean squared distance between
    predictions. With `H` the inverse Gram matrix of the labelled rows, a row `phi` with residual
    `r` moves the coefficients by `r z`, where `z = H phi / (1 + phi' H phi)`.
    """

    def __init__(
        self,
        rows: Floats,
        inverse: Floats,
        residuals: Floats,
        to_go: Floats,
        noise: Floats,
        log_factors: Floats,
    ) -> None:
        self.log_factors = log_factors
        self.rows = rows
        self.h_rows = rows @ inverse
        self.noise = noise
        self.n_members = residuals.shape[1]
        self.bias = residuals.mean(axis=1)
        self.residuals, self.to_go = (part.reshape(len(part), -1) for part in (residuals, to_go))
        # Residuals are many, so only the later moves, and their products with `to_go`, are updated.
        self.moved = np.zeros_like(self.to_go)
        self.pull = self.residuals @ self.to_go.T

    def logs(self) -> Floats:
        inflation = 1 + np.einsum("ij,ij->i", self.h_rows, self.rows)
        moves = self.h_rows / inflation[:, None]
        towards = np.einsum("ij,ij->i", moves, self.pull) / self.n_members
        # The noise term is the variance that any real label here removes, whatever its value.
        removed = self.noise * inflation - np.einsum("ij,ij->i", self.bias, self.bias)
        gains = 2 * towards + removed * np.einsum("ij,ij->i", moves, moves)
        # Rows that are expected to do harm come last, the least harmful first.
        sizes = np.log(abs(gains) + 1e-40)
        return np.asarray(np.where(gains > 0, sizes, NOTHING - sizes) + self.log_factors)

    def add(self, candidate: int) -> None:
        row = self.rows[candidate]
        move = self.h_rows[candidate] / (1 + self.h_rows[candidate] @ row)
        along = self.rows @ move
        residual = self.residuals[candidate] - row @ self.moved
        overlap = self.residuals @ residual - self.rows @ (self.moved @ residual)
        self.moved = self.moved + np.outer(move, residual)
        self.to_go = self.to_go - np.outer(move, residual)
        self.pull -= np.outer(overlap, move) + np.outer(along, self.to_go @ residual)
        self.bias -= np.outer(along, self.bias[candidate])
        self.h_rows -= np.outer(self.h_rows @ row, move)  # Sherman-Morrison

    def among(self, candidates: Positions) -> Gains:
        part = copy.copy(self)
        for name in ("rows", "h_rows", "noise", "bias", "residuals", "pull", "log_factors"):
            setattr(part, name, getattr(self, name)[candidates])
        return part
