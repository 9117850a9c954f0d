"""Integrated variance reduction (Cohn, 1996) under a kernel, weighted by where error is likely."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from scipy import linalg

from emcm_plugin.aliases import Floats, Positions
from emcm_plugin.selection.roles import Roles
from emcm_plugin.selection.witnesses import Witnesses

# The kernel between two sets of a problem's rows. A slice of all of them saves a copy.
Gram: TypeAlias = Callable[[Positions, Positions | slice], Floats]

_ROWS_AT_ONCE = 128  # bounds a kernel's temporary arrays
_LEAST_NOISE = 1e-10  # of the prior variance: below this, Cholesky's method loses its digits
_PICKS_BETWEEN_SUMS = 16  # updating a sum of squares cancels digits, so it is redone this often


class Posterior:
    """The covariance of all rows under a kernel, given noisy labels on the `known` ones.

    It is `gram - factor' factor`. Raises LinAlgError if the kernel is not positive definite.
    """

    def __init__(self, gram: Gram, n_rows: int, noise: float, known: Positions) -> None:
        self.gram = gram
        self.prior = np.concatenate([gram(at, at).diagonal() for at in _chunks(np.arange(n_rows))])
        self.noise = max(noise, _LEAST_NOISE * float(np.median(self.prior)))
        to_all = self._prior_rows(known)
        self.root = np.linalg.cholesky(to_all[:, known] + self.noise * np.eye(len(known)))
        self.factor = _solve(self.root, to_all, "N")
        self.variances = np.maximum(self.prior - np.einsum("ij,ij->j", self.factor, self.factor), 0)

    def covariance(self, rows: Positions) -> Floats:
        """Return the covariance between `rows` and all rows."""
        return self._prior_rows(rows) - self.factor[:, rows].T @ self.factor

    def surprise(self, labels: Floats) -> Floats:
        """Return, by row and output, how far nearby labels were missed, for their variance.

        That is each known row's squared leave-one-out error over its leave-one-out variance,
        spread by squared kriging weights. It shows where a stationary kernel is too sure.
        """
        inverse_root = _solve(self.root, np.eye(len(self.root)), "N")
        precision = inverse_root.T @ inverse_root
        ratios = (precision @ (labels - labels.mean(axis=0))) ** 2 / precision.diagonal()[:, None]
        weights = _solve(self.root, self.factor, "T") ** 2
        # Rows that no label reaches get the mean ratio.
        weights += 1e-12
        return np.asarray(weights.T @ ratios / weights.sum(axis=0)[:, None])

    def _prior_rows(self, rows: Positions) -> Floats:
        found = np.empty((len(rows), len(self.prior)))
        for at in _chunks(np.arange(len(rows))):
            found[at] = self.gram(rows[at], slice(None))
        return found


class VarianceReduction:
    """The fall in weighted variance, `sum_u w(u) C(u, x)^2 / (C(x, x) + noise)`.

    `C` is the covariance given the labelled, pending and added rows, and `w` is mass times doubt.
    The posterior must be given the labelled rows alone.
    """

    def __init__(self, posterior: Posterior, roles: Roles, doubt: Floats) -> None:
        self.posterior, self.candidates = posterior, roles.candidates
        self.witnesses = Witnesses(roles, doubt)
        self.variances = posterior.variances
        # Each added row takes the outer product of one row of `updates` off the covariance.
        self.updates: Floats = np.empty((0, len(self.variances)))
        for row in roles.pending:
            self._condition_on(row)
        self.cross = posterior.covariance(self.witnesses.rows).take(self.candidates, axis=1)
        self.n_applied = 0
        self._apply_updates()

    def gains(self) -> Floats:
        """Return one gain for each candidate."""
        own = self.variances[self.candidates]
        return self.witnesses.total(self.squares, own**2) / (own + self.posterior.noise)

    def add(self, candidate: int) -> None:
        """Condition on a candidate."""
        self._condition_on(self.candidates[candidate])
        waiting = self.updates[self.n_applied :]
        if len(waiting) == _PICKS_BETWEEN_SUMS:
            self._apply_updates()
            return
        left, right = waiting[:, self.witnesses.rows], waiting[:, self.candidates]
        weighted = self.witnesses.weights * left[-1]
        overlap = weighted @ self.cross - (left[:-1] @ weighted) @ right[:-1]
        self.squares += right[-1] * (right[-1] * (weighted @ left[-1]) - 2 * overlap)

    def _condition_on(self, row: int) -> None:
        column = self.posterior.covariance(np.array([row]))[0] - self.updates[:, row] @ self.updates
        update = column / np.sqrt(self.variances[row] + self.posterior.noise)
        # No row can lose more variance than it has, though rounding may say so.
        update = np.clip(update, -np.sqrt(self.variances), np.sqrt(self.variances))
        self.variances = np.maximum(self.variances - update**2, 0)
        n_updates, store = len(self.updates), self.updates.base
        if store is None or len(store) == n_updates:
            store = np.concatenate([self.updates, np.empty((n_updates + 16, len(update)))])
        store[n_updates] = update
        self.updates = store[: n_updates + 1]

    def _apply_updates(self) -> None:
        waiting = self.updates[self.n_applied :]
        if len(waiting):
            self.cross -= waiting[:, self.witnesses.rows].T @ waiting[:, self.candidates]
        self.squares = np.einsum("u,uc,uc->c", self.witnesses.weights, self.cross, self.cross)
        self.n_applied = len(self.updates)


def _chunks(rows: Positions) -> list[Positions]:
    return [rows[start : start + _ROWS_AT_ONCE] for start in range(0, len(rows), _ROWS_AT_ONCE)]


def _solve(root: Floats, values: Floats, transpose: str) -> Floats:
    if not len(root):
        return values
    return linalg.solve_triangular(root, values, trans=transpose, lower=True, check_finite=False)
