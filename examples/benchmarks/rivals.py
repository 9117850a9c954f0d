"""Textbook rivals that use the model's own kernel, written with whole matrices."""

from typing import Any

import numpy as np
from sklearn.gaussian_process.kernels import Matern


def model_kernel(model: Any, rows: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the kernel among rows and its noise. With none, it is Tanimoto's or Matern's."""
    if hasattr(model, "kernel_"):
        # A WhiteKernel shows only on the diagonal, and only when there is no second argument.
        white = model.kernel_(rows[:1]) - model.kernel_(rows[:1], rows[:1])
        return model.kernel_(rows, rows), white.item() + model.alpha
    if not np.isin(rows, [0, 1]).all():
        return Matern(np.sqrt(rows.shape[1]) / 2, nu=2.5)(rows), 1e-4
    shared = rows @ rows.T
    sizes = rows.sum(axis=1)
    return shared / (sizes[:, None] + sizes - shared), 0.2


def variance_reduction(model: Any, X: np.ndarray, pool: np.ndarray, n: int) -> np.ndarray:
    """Cohn's rule: each pick most lowers the posterior variance summed over the pool."""
    matrix, noise = model_kernel(model, np.vstack([X, pool]))
    known, cross = matrix[: len(X), : len(X)], matrix[: len(X), len(X) :]
    solved = np.linalg.solve(known + noise * np.eye(len(X)), cross)
    covariance, picks = matrix[len(X) :, len(X) :] - cross.T @ solved, []
    for _ in range(n):
        totals = np.maximum(covariance.diagonal(), 0) + noise
        gains = np.einsum("ij,ij->j", covariance, covariance) / totals
        gains[picks] = -1
        picks.append(gains.argmax())
        update = covariance[picks[-1]] / np.sqrt(totals[picks[-1]])
        covariance -= np.outer(update, update)
    return np.array(picks)


def kernel_lcmd(model: Any, X: np.ndarray, pool: np.ndarray, n: int) -> np.ndarray:
    """Largest cluster, maximum distance (Holzmüller and others), in the kernel's distances."""
    matrix, _ = model_kernel(model, np.vstack([X, pool]))
    squares = (matrix.diagonal()[:, None] + matrix.diagonal() - 2 * matrix)[:, len(X) :]
    centres = list(range(len(X)))
    for _ in range(n):
        cluster, gaps = squares[centres].argmin(axis=0), squares[centres].min(axis=0)
        gaps[np.array(centres[len(X) :], dtype=int) - len(X)] = -1e-12
        is_in_largest = cluster == np.bincount(cluster, gaps).argmax()
        centres.append(len(X) + np.argmax(gaps * is_in_largest - (gaps < 0)))
    return np.array(centres[len(X) :]) - len(X)
