"""The chances that rows' labels do what a goal asks, and surrogates that can scan for them."""

from collections.abc import Mapping

import numpy as np

from emcm_plugin._typing import Floats
from emcm_plugin.batch.goal import Goal
from emcm_plugin.surrogate.gaussian_process import GaussianProcess
from emcm_plugin.surrogate.kernels import DefaultKernel
from emcm_plugin.surrogate.posterior import Posterior


def log_feasible(goal: Goal, posteriors: Mapping[int, Posterior]) -> Floats:
    """Return each row's log chance of meeting every bound."""
    logs = np.zeros(len(next(iter(posteriors.values())).mean))
    for target in goal.bounded:
        logs += posteriors[target].log_between(goal.low[target], goal.high[target])[:, 0]
    return logs


def log_better(goal: Goal, target: int, posterior: Posterior, utilities: Floats) -> Floats:
    """Return, by row and utility, the log chance that the label's own is higher."""
    higher = np.nextafter(utilities, np.inf)
    if goal.sign[target] > 0:
        return posterior.log_between(higher, np.inf)
    if goal.sign[target] < 0:
        return posterior.log_between(-np.inf, -higher)
    reach = np.maximum(-utilities, 0)
    low = goal.match[target] - reach
    high = goal.match[target] + reach
    # Inwards, so that labels piled up at either end do not count as closer.
    return posterior.log_between(
        np.nextafter(low, high), np.maximum(np.nextafter(high, low), np.nextafter(low, high))
    )


def for_screening(
    surrogates: Mapping[int, GaussianProcess],
) -> tuple[dict[int, GaussianProcess], frozenset[str], int]:
    """Return quicker surrogates, what they read of `Rows`, and the values they hold for each."""
    parts = surrogates.values()
    needs = set()
    if any(part.calibration.stacking_weight for part in parts):
        needs.add("predictions")
    if not all(isinstance(part.latent.kernel, DefaultKernel) for part in parts):
        needs.add("features")
    quick = {target: part.rough for target, part in surrogates.items()}
    return quick, frozenset(needs), sum(len(part.latent.basis) for part in parts)
