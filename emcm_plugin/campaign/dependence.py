"""How a campaign's errors move together, across targets and within groups, and draws that do."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy import linalg

from emcm_plugin._typing import Floats, Positions
from emcm_plugin.campaign.predictor import Predictor
from emcm_plugin.surrogate.posterior import Posterior

_STANDARD_ERRORS = 2  # by which a correlation is shrunk, so that chance alone leaves none
_NEARLY_ONE = 1 - 1e-9


def target_correlation(predictor: Predictor, targets: list[int]) -> Floats:
    """Return the correlation matrix of some targets' left-out errors."""
    if len(targets) == 1:
        return np.ones((1, 1))
    errors = pd.DataFrame({t: predictor.processes[t].left_out_errors for t in targets})
    is_known = errors.notna().to_numpy(float)
    n_pairs = is_known.T @ is_known
    # Fisher's transformation, whose standard error is 1 / sqrt(n - 3).
    scores = np.arctanh(errors.corr().fillna(0).clip(-_NEARLY_ONE, _NEARLY_ONE).to_numpy())
    margins = _STANDARD_ERRORS / np.sqrt(np.maximum(n_pairs - 3, 1e-9))
    correlation = np.tanh(np.sign(scores) * np.maximum(abs(scores) - margins, 0))
    np.fill_diagonal(correlation, 1)
    # Pairs that were measured on different rows may contradict each other.
    shortfall = max(1e-9 - linalg.eigvalsh(correlation)[0], 0)
    return np.asarray((correlation + shortfall * np.eye(len(targets))) / (1 + shortfall))


def _group_correlation(predictor: Predictor, target: int) -> float:
    """Return the intraclass correlation of a target's errors, when groups are left out whole."""
    if predictor.groups is None:
        return 0.0
    errors = predictor.for_new_groups[target].left_out_errors
    by_group = errors.groupby(predictor.groups[errors.index])
    n_pairs = (by_group.count() * (by_group.count() - 1)).sum()
    sum_of_squares = (errors**2).sum()
    if not n_pairs or not sum_of_squares:
        return 0.0
    covariance = ((by_group.sum() ** 2).sum() - sum_of_squares) / n_pairs
    return float(np.clip(covariance * len(errors) / sum_of_squares, 0, 1))


def draw_labels(
    predictor: Predictor,
    posteriors: Mapping[int, Posterior],
    n_draws: int,
    *,
    with_noise: bool,
    groups: Positions | None,
) -> Floats:
    """Return joint draws by draw, row and target. Targets that have no posterior are 0."""
    rng = predictor.query.rng
    targets = list(posteriors)
    n_rows = len(posteriors[targets[0]].mean)
    root = linalg.cholesky(target_correlation(predictor, targets))
    normals = rng.normal(size=(n_draws, n_rows, len(targets))) @ root
    tails = rng.random(n_draws)

    labels = np.zeros((n_draws, n_rows, len(predictor.campaign.sheet.targets)))
    for column, target in enumerate(targets):
        noise_correlation = np.zeros((n_rows, n_rows))
        if with_noise and groups is not None:
            noise_correlation[groups[:, None] == groups] = _group_correlation(predictor, target)
        np.fill_diagonal(noise_correlation, with_noise)
        own = np.ascontiguousarray(normals[..., column])
        labels[..., target] = posteriors[target].from_normals(own, tails, noise_correlation)
    return labels
