"""Paired statistics on learning curves, held as arrays of errors by repeat and round."""

import numpy as np
from scipy import stats

from emcm_plugin._typing import Floats
from emcm_plugin._warnings import quietly


def mean_and_band(values: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the mean over repeats and its 95% confidence limits, which one repeat leaves NaN."""
    mean = values.mean(axis=0)
    n = len(values)
    if n < 2:
        return mean, mean * np.nan, mean * np.nan
    half = stats.t.ppf(0.975, n - 1) * values.std(axis=0, ddof=1) / np.sqrt(n)
    return mean, mean - half, mean + half


def label_shares(errors: Floats, baseline: Floats) -> tuple[float, float, float]:
    """Return the share of labels that reaches the baseline's final error, and its 95% limits.

    The limits are where the paired gap's confidence band reaches zero, as in Fieller's method.
    """
    gaps = errors - baseline[:, -1:]
    share = _crossing(errors.mean(axis=0) - baseline.mean(axis=0)[-1])
    if share == 0:  # no labels were needed, so the baseline set no target
        return np.nan, np.nan, np.nan
    if len(gaps) < 2:
        return share, np.nan, np.nan
    _, low, high = mean_and_band(gaps)
    return share, _crossing(low), _crossing(high)


def _crossing(gap: Floats) -> float:
    """Return the share of the rounds after which `gap` first reaches zero."""
    reached = np.flatnonzero(gap <= 0)
    if not len(reached):
        return np.inf
    first = reached[0]
    # With no labels there is no model, and so no error to interpolate from.
    has_earlier = first > 0 and not np.isnan(gap[first - 1])
    overshoot = -gap[first] / (gap[first - 1] - gap[first]) if has_earlier else 0
    return float((first - overshoot) / (len(gap) - 1))


def p_value(errors: Floats, baseline: Floats) -> float:
    """Return a two-sided paired t-test on each repeat's mean over the rounds from 1."""
    if len(errors) < 2:
        return np.nan
    with quietly():  # it warns of curves that are all but equal
        return float(
            stats.ttest_rel(errors[:, 1:].mean(axis=1), baseline[:, 1:].mean(axis=1)).pvalue
        )
