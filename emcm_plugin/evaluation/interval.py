"""Put an interval around the model's error on some rows."""

import numpy as np
from scipy import sparse, stats

from emcm_plugin._typing import Floats, Mask, Positions, Table
from emcm_plugin._warnings import warn
from emcm_plugin.evaluation.cross_validation import CrossValidation, Unlabelled
from emcm_plugin.evaluation.forecast import doublings, fall_at_double
from emcm_plugin.surrogate.points import Points, Rows
from emcm_plugin.surrogate.process import RANK, sample_of
from emcm_plugin.surrogate.unseen import cells_beyond
from emcm_plugin.tables.distances import nearest, squared_distances
from emcm_plugin.tables.encoder import column_extremes

ESTIMATED_ROWS = 3000  # a sample of this size adds about 2% to the estimate's scatter
# By power, the variance of the estimate's logarithm is these multiples of: the sampling variance,
# 1 / labels, the squared step from plain cross-validation, and stacking weight / labels.
# They were fitted on the design tables, which docs/method/estimate.md lists.
_SPREAD = {1: (0.7, 0.32, 0.04, 4), 2: (1.2, 0.5, 0.08, 4)}
_TAILS = 6  # degrees of freedom, which match the tails of the misses on the design tables
_FORECAST_SPREAD = 0.08, 0.4  # for each doubling, and for each unit of fall; the same tables
_FAR_SPREAD = 0.5  # when all rows are far; from labelling one end of those tables only
_UNSEEN_SHARE = 0.02  # of the rows, beyond what cross-validation allows for

# Round numbers, with which rows drawn like the labels are not called far.
FAR_SHARE = 0.2  # of the rows, before they count as lying elsewhere
_FAR_GAP = 1.5  # times the 95th percentile of the gaps between labelled rows
_FAR_MARGIN = 0.25  # the least that is far, as a share of a column's labelled range


def error_interval(
    validation: CrossValidation, table: Table, rows: Rows, power: int, level: float, n_more: int = 0
) -> tuple[Floats, Floats, Floats]:
    """Return each output's MAE (power 1) or RMSE (power 2) on these rows, and its limits."""
    unlabelled, outputs = validation.at(table, rows), dict(sorted(validation.outputs.items()))
    predictions = unlabelled.rows.predictions
    means = [
        part.mean(unlabelled.krigings[at], predictions[:, at], power)
        for at, part in outputs.items()
    ]
    errors, sampling, plain = np.array(means).T
    n_groups = np.array([part.n_groups for part in outputs.values()])
    # Where the two agree, it matters little which of them is right.
    weights = np.array([part.stacking_weight * min(part.gap_size, 1) for part in outputs.values()])
    steps = np.log(np.divide(errors, plain, out=np.ones_like(plain), where=errors * plain > 0))
    parts = [sampling, 1 / n_groups, steps**2, weights / n_groups]
    variances = np.dot(_SPREAD[power], parts) + _extrapolation(validation, unlabelled)
    if n_more:
        n_doublings = doublings(len(validation.groups), n_more)
        falls = fall_at_double(validation, unlabelled, power)
        errors = errors * np.exp(-n_doublings * falls)
        variances += (n_doublings * np.hypot(_FORECAST_SPREAD[0], _FORECAST_SPREAD[1] * falls)) ** 2
    # The spreads were fitted at 90% as if normal; the t distribution gives the other levels.
    t = stats.t.ppf((1 + level) / 2, np.clip(n_groups - 1, 1, _TAILS))
    factors = np.exp(t * stats.norm.ppf(0.95) / stats.t.ppf(0.95, _TAILS) * np.sqrt(variances))
    is_constant = np.isin(list(outputs), validation.constant)
    if is_constant.any():
        warn(
            f"All labels of target {validation.constant[0]} are equal, so they say nothing of the "
            "error on other rows, and its interval has no upper end. Label rows of other kinds."
        )
    return errors, errors / factors, np.where(is_constant, np.inf, errors * factors)


def _extrapolation(validation: CrossValidation, unlabelled: Unlabelled) -> float:
    """Warn if many rows are unlike the labels, and return the variance that this adds."""
    far = far_rows(validation.fitter.rows.points, unlabelled.rows.points, validation.groups).mean()
    unseen = unlabelled.rows.is_unseen.mean()
    remedy = (
        "so the estimate is an extrapolation and its interval is widened. Label some rows like "
        "them, as emcm_batch_sampling(..., X_target=X) would."
    )
    if far >= FAR_SHARE:
        warn(
            f"{far:.0%} of the rows of X lie far from every labelled row, {remedy} If labelled "
            "rows are near copies of each other, pass groups."
        )
        return float(far * _FAR_SPREAD**2)
    if unseen >= 3 * validation.seen.novelty(validation.groups) + _UNSEEN_SHARE:
        warn(
            f"{unseen:.0%} of the rows of X have a level, a setting or a blank that no labelled "
            f"row has, {remedy}"
        )
        return _FAR_SPREAD**2
    return 0.0


def far_rows(labelled: Points, asked: Points, groups: Positions) -> Mask:
    """Mark the asked rows that lie far from every label."""
    known, rows = labelled.joined, asked.joined
    low, high = column_extremes(known, 0)
    # By the labels' ranges, so that far rows stay far however many they are.
    scales = sparse.diags(1 / np.where(high > low, high - low, 1))
    some = sample_of(len(labelled), RANK)
    gaps = squared_distances(*[known[some] @ scales] * 2)
    gaps[groups[some, None] == groups[some]] = np.inf
    limit = _FAR_GAP**2 * np.quantile(gaps.min(axis=1), 0.95, method="higher")
    is_far = nearest([rows @ scales], [known @ scales])[1] > max(limit, _FAR_MARGIN**2)
    # Among many columns, a shift in one hardly adds to a distance.
    margin = _FAR_MARGIN * (high - low) + 1e-6
    beyond = cells_beyond(rows, low - margin, high + margin)
    is_shifted = np.asarray(beyond.mean(axis=0)).ravel() >= FAR_SHARE
    return np.asarray(is_far | (beyond @ is_shifted.astype(float) > 0))
