"""Forecast how far the error falls with more labels."""

import numpy as np

from emcm_plugin._typing import Floats, Table
from emcm_plugin.evaluation.cross_validation import CrossValidation
from emcm_plugin.models.cross_fitting import Trial, deal_folds
from emcm_plugin.models.refitting import Lesson
from emcm_plugin.surrogate.gaussian_process import GaussianProcess
from emcm_plugin.surrogate.rows import Rows
from emcm_plugin.tables.containers import take_rows
from emcm_plugin.tables.stacking import stack_rows

_FANTASIES = 8  # each costs a fit; with fewer, the seed moves a forecast by several percent
_FANTASY_ROWS = 800  # bounds the rows-by-rows covariance of their labels
_RULE_GAIN = 1.2  # the batch rule's fall over that of random rows
_FANTASY_SHARE = 0.8  # the most that fantasies count; 0.7 to 0.9 do alike
_SLOWING = 0.7  # one doubling's fall over that of the doubling before


def doublings(n_labelled: int, n_more: int) -> float:
    """Return the fall that `n_more` labels bring, in units of the first doubling's."""
    return float((1 - _SLOWING ** np.log2(1 + n_more / n_labelled)) / (1 - _SLOWING))


def fall_at_double(validation: CrossValidation, table: Table, rows: Rows, power: int) -> Floats:
    """Return, for each output, the log of its error now over that with twice the labels.

    Fantasised labels are the better guide, but only if the surrogate knows as much as the model,
    and there are rows enough. The past makes up the rest.
    """
    n_labelled = len(validation.groups)
    some = validation.problem.query.rng.permutation(len(rows))[:_FANTASY_ROWS]
    n_new = min(n_labelled, len(some) // 2)
    processes = [
        validation.surrogates.calibrated(process, validation.groups)
        for process in validation.processes.values()
    ]
    stacking = np.array([process.calibration.stacking_weight for process in processes])
    weights = _FANTASY_SHARE * (1 - stacking) * min(1, 2 * n_new / n_labelled)
    falls = (1 - weights) * _last_fall(validation, power)
    if weights.any():
        fantasised = _fantasised_fall(
            validation, processes, take_rows(table, some), rows[some], n_new, power
        )
        falls += weights * _RULE_GAIN * fantasised / doublings(n_labelled, n_new)
    return np.maximum(falls, 0)


def _fantasised_fall(
    validation: CrossValidation,
    processes: list[GaussianProcess],
    table: Table,
    rows: Rows,
    n_new: int,
    power: int,
) -> Floats:
    """Draw labels for some unlabelled rows, teach the model a part, and test it on the others."""
    refits = validation.problem.refits
    rng = validation.problem.query.rng
    worlds = [each.posterior(rows).sample(_FANTASIES, rng, with_noise=True) for each in processes]
    trials = []
    truths = []
    before = []
    for world in np.stack(worlds, axis=-1):
        new, rest = np.split(rng.permutation(len(rows)), [n_new])
        X = stack_rows([refits.X, take_rows(table, new)])
        # Quantiles are several outputs with one label.
        y = np.concatenate(
            [refits.y, world[new].mean(axis=1) if refits.y.ndim == 1 else world[new]]
        )
        like = np.append(np.arange(len(refits.y)), rng.choice(validation.measured(0)[0], n_new))
        trials.append(Trial(Lesson(X, y, like), take_rows(table, rest)))
        truths.append(world[rest])
        before.append(rows.predictions[rest])
    results = zip(truths, before, refits.run(trials), strict=True)
    falls = [_log_ratio(truth - now, truth - later, power) for truth, now, later in results]
    return np.asarray(np.mean(falls, axis=0))


def _last_fall(validation: CrossValidation, power: int) -> Floats:
    """Return the fall since half the labels, less the share that the model cannot even fit."""
    refits = validation.problem.refits
    query = validation.problem.query
    halved = refits.held_out(deal_folds(validation.groups, 2, query.rng))
    predictions = halved, validation.held_out, query.predict(refits.X)
    falls = []
    for output in validation.processes:
        measured, labels = validation.measured(output)
        then, now, fit = (labels - values[measured, output] for values in predictions)
        room = 1 - np.exp(min(float(_log_ratio(fit, now, power)), 0))
        falls.append(room * max(float(_log_ratio(then, now, power)), 0))
    return np.array(falls)


def _log_ratio(first: Floats, second: Floats, power: int) -> Floats:
    """Return the log of one set of residuals' error over another's, for each output."""
    above, below = (
        np.maximum(np.mean(np.abs(residuals) ** power, axis=0), np.finfo(float).tiny)
        for residuals in (first, second)
    )
    return (np.log(above) - np.log(below)) / power
