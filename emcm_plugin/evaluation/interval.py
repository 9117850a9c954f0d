"""Put an interval around the model's error on some rows."""

import numpy as np
from scipy import sparse, stats

from emcm_plugin._typing import Floats, Mask, Positions, Table
from emcm_plugin._warnings import warn
from emcm_plugin.batch.surrogates import varies
from emcm_plugin.evaluation.cross_validation import CrossValidation
from emcm_plugin.evaluation.forecast import doublings, fall_at_double
from emcm_plugin.surrogate.inference import RANK
from emcm_plugin.surrogate.rows import Rows
from emcm_plugin.tables.distances import nearest, squared_distances
from emcm_plugin.tables.encoder import cells_beyond, column_extremes
from emcm_plugin.tables.ranking import sample_of

ESTIMATED_ROWS = 3000  # a sample of this size adds about 2% to the estimate's scatter
# The variance of the estimate's logarithm. docs/method/estimate.md says where these were fitted.
_INFLATION = 2  # of the sampling variance, which leaves out that the trees were fitted too
_LEAST_SPREAD = 0.04  # from that sample, and from bias that no residual shows
_TAILS = 6  # degrees of freedom
_DOUBLING_SPREAD = 0.07  # of a forecast, for each doubling of the labels
_FALL_SPREAD = 0.35  # and for each unit of the fall that it foretells
_FAR_SPREAD = 0.5  # when all rows are far; from labelling only one end of each benchmark table
_UNSEEN_SHARE = 0.02  # of the rows, beyond what cross-validation allows for

# Round numbers, with which rows drawn like the labels are not called far.
FAR_SHARE = 0.2  # of the rows, before they count as lying elsewhere
_FAR_GAP = 1.5  # times the 95th percentile of the gaps between labelled rows
_FAR_MARGIN = 0.25  # the least that is far, as a share of a column's labelled range


def error_interval(
    validation: CrossValidation, table: Table, rows: Rows, power: int, level: float, n_more: int = 0
) -> tuple[Floats, Floats, Floats]:
    """Return each output's MAE (power 1) or RMSE (power 2) on these rows, and its limits."""
    outputs = list(validation.processes)
    errors = [validation.error(output, rows, power) for output in outputs]
    estimates, sampling_variances = np.array(errors).T
    measured, labels = zip(*map(validation.measured, outputs), strict=True)
    n_groups = np.array([len(np.unique(validation.groups[each])) for each in measured])

    # The interval is symmetric in the logarithm.
    unseen_share = _unseen_share(validation, rows)
    variances = _INFLATION * sampling_variances + _LEAST_SPREAD**2
    variances += _extrapolation(validation, rows, unseen_share)
    if n_more:
        n_doublings = doublings(len(validation.groups), n_more)
        falls = fall_at_double(validation, table, rows, power)
        estimates = estimates * np.exp(-n_doublings * falls)
        variances += (n_doublings * np.hypot(_DOUBLING_SPREAD, _FALL_SPREAD * falls)) ** 2
    deviations = stats.t.ppf((1 + level) / 2, np.clip(n_groups - 1, 1, _TAILS))
    factors = np.exp(deviations * np.sqrt(variances))
    low = estimates / factors
    high = estimates * factors

    # No residual shows what an input does that no label varies. Take its effect to be normal, with
    # the labels' own spread, however small the residuals are.
    spreads = np.array([each.std() for each in labels])
    unseen_effects = stats.norm.ppf((1 + level) / 2) * spreads * unseen_share ** (1 / power)
    high = np.maximum(high, np.hypot(estimates, unseen_effects))

    is_constant = np.array([not varies(each) for each in labels])
    if is_constant.any():
        warn(
            f"All labels of target {outputs[is_constant.argmax()]} are equal, so they say nothing "
            "of the error on other rows, and its interval has no upper end. Label rows of other "
            "kinds."
        )
        low[is_constant] = 0
        high[is_constant] = np.inf
    return estimates, low, high


def _unseen_share(validation: CrossValidation, rows: Rows) -> float:
    """Return the share of rows that have what no label has, or 0 if the folds had as many."""
    share = float(rows.is_unseen.mean())
    allowed = 3 * validation.problem.encoder.novelty(validation.groups) + _UNSEEN_SHARE
    return share if share >= allowed else 0.0


def _extrapolation(validation: CrossValidation, rows: Rows, unseen: float) -> float:
    """Warn if many rows are unlike the labels, and return the variance that this adds."""
    far = far_rows(validation.problem.labelled, rows, validation.groups).mean()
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
    if unseen:
        warn(
            f"{unseen:.0%} of the rows of X have a level, a setting or a blank that no labelled "
            f"row has, {remedy}"
        )
        return _FAR_SPREAD**2
    return 0.0


def far_rows(labelled: Rows, asked: Rows, groups: Positions) -> Mask:
    """Mark the asked rows that lie far from every label."""
    known = labelled.coordinates
    rows = asked.coordinates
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
