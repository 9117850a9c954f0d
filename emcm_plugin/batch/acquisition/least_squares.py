"""Pick rows for a linear model by the exact change that each makes to its coefficients."""

import copy
from dataclasses import dataclass
from functools import partial

import numpy as np

from emcm_plugin._typing import Floats, Positions
from emcm_plugin.batch.acquisition.base import NOTHING, Gains, Population, Scorer, Screen
from emcm_plugin.batch.acquisition.error import LabelGuesser
from emcm_plugin.extractors.super_features import SuperFeatures
from emcm_plugin.surrogate.points import Rows
from emcm_plugin.surrogate.transforms import OutputTransform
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


@dataclass(frozen=True)
class LeastSquares:
    """How much closer a row moves the fit to the one that all labels would give.

    Attributes
    ----------
    labelled, labels, weights : Rows and arrays
    transform : OutputTransform
        To the scale on which the model is linear.
    """

    basis: _Basis
    guesser: LabelGuesser
    labelled: Rows
    labels: Floats
    weights: Floats
    transform: OutputTransform

    @classmethod
    def of(
        cls,
        design: SuperFeatures,
        guesser: LabelGuesser,
        labelled: Rows,
        labels: Floats,
        weights: Floats,
        transform: OutputTransform,
        population: Population,
    ) -> "LeastSquares | None":
        """Return it, unless the model has a link, or too few labels for its coefficients."""
        parts = [labelled, population.rows]
        mass = _mass(len(labels), population)
        basis = _Basis.of(design, parts, mass)
        if basis is None:
            return None
        rows = np.vstack([*map(basis, parts)])
        if len(labels) < _LABELS_PER_COEFFICIENT * rows.shape[1]:
            return None
        fitted = guesser.outputs.of(np.vstack([part.predictions for part in parts]))
        fitted = transform.curve(fitted) if transform.curve else fitted
        left_over = fitted - rows @ (rows.T @ (mass[:, None] * fitted))
        if (mass @ left_over**2 > 1e-4 * mass @ (fitted - mass @ fitted) ** 2).all():
            return None
        return cls(basis, guesser, labelled, labels, weights, transform)

    def over(self, population: Population) -> Scorer:
        """Return the gains of any rows, given any pending ones."""
        return partial(self._gains, population)

    def _gains(self, population: Population, rows: Rows, pending: Rows) -> Gains:
        mass, own = np.split(_mass(len(self.labels), population), [len(self.labels)])[::-1]
        errors = self._errors(population.rows)
        labelled = self.basis(self.labelled)
        typical = population.mass @ (errors**2).mean(axis=1)
        scales = np.sqrt(self.guesser.scales(typical))
        missed = self._less_model(self.labels[:, None], self.labelled)[:, 0] * scales
        errors = errors * scales
        # Each member's fit to all rows, less the model's.
        to_go = np.tensordot(self.basis(population.rows).T * mass, errors, 1)
        to_go += (labelled.T * own @ missed)[:, None]
        gram = labelled.T * self.weights @ labelled + _PRIOR_ROWS * np.eye(len(to_go))
        moved = np.zeros_like(to_go)
        if len(pending):
            waiting = self.basis(pending)
            gram += waiting.T @ waiting
            pull = np.linalg.solve(gram, waiting.T)
            moved = np.tensordot(pull, self._errors(pending) * scales, 1)
        noise = population.mass @ errors.var(axis=1).sum(axis=1)
        at = population.find(rows)
        errors = errors[at] if (at >= 0).all() else self._errors(rows) * scales
        # A few trees estimate a row's variance poorly, so it is averaged with the pool's.
        noises = (errors.var(axis=1).sum(axis=1) + noise) / 2
        basis = self.basis(rows)
        residuals = errors - np.tensordot(basis, moved, 1)
        return _Updates(basis, np.linalg.inv(gram), residuals, to_go - moved, noises)

    def screen(self, population: Population) -> Screen:
        """Return its quick estimate."""
        return self.guesser.screen(population)

    def _errors(self, rows: Rows) -> Floats:
        return self._less_model(self.guesser.guess(rows), rows)

    def _less_model(self, guesses: Floats, rows: Rows) -> Floats:
        return (
            self.transform.of_guesses(guesses)
            - self.transform(self.guesser.outputs.of(rows.predictions))[:, None]
        )

    def __str__(self) -> str:
        return "the least-squares update, since the model is linear and has labels enough"


def _mass(n_labelled: int, population: Population) -> Floats:
    """Return the mass of the labelled rows and then of the population, summing to 1."""
    mass = np.append(np.full(n_labelled, np.median(population.own_mass)), population.mass)
    return np.asarray(mass / mass.sum())


class _Updates:
    """The gains, as each pick is added with every member's guess for its label.

    In the basis, squared distance between coefficients is mean squared distance between
    predictions. With `H` the inverse Gram matrix of the labelled rows, a row `phi` with residual
    `r` moves the coefficients by `r z`, where `z = H phi / (1 + phi' H phi)`.
    """

    def __init__(
        self, rows: Floats, inverse: Floats, residuals: Floats, to_go: Floats, noise: Floats
    ) -> None:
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
        return np.where(gains > 0, sizes, NOTHING - sizes)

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
        for name in ("rows", "h_rows", "noise", "bias", "residuals", "pull"):
            setattr(part, name, getattr(self, name)[candidates])
        return part
