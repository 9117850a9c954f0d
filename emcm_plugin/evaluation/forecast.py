"""Forecast how far the error falls with more labels."""

import numpy as np

from emcm_plugin._typing import Floats
from emcm_plugin.evaluation.cross_validation import CrossValidation, Unlabelled
from emcm_plugin.models.cross_fitting import Trial, deal_folds
from emcm_plugin.models.refitting import Lesson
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


def fall_at_double(validation: CrossValidation, unlabelled: Unlabelled, power: int) -> Floats:
    """Return, for each output, the log of its error now over that with twice the labels.

    Fantasised labels are the better guide, but only if the surrogate knows as much as the model,
    and there are rows enough. The past makes up the rest.
    """
    n_labelled = len(validation.groups)
    n_new = min(n_labelled, min(_FANTASY_ROWS, len(unlabelled.rows)) // 2)
    stacking = np.array(
        [validation.outputs[at].stacking_weight for at in sorted(validation.outputs)]
    )
    weights = _FANTASY_SHARE * (1 - stacking) * min(1, 2 * n_new / n_labelled)
    falls = (1 - weights) * _last_fall(validation, power)
    if weights.any():
        fantasised = _fantasised_fall(validation, unlabelled, n_new, power)
        falls += weights * _RULE_GAIN * fantasised / doublings(n_labelled, n_new)
    return np.maximum(falls, 0)


def _fantasised_fall(
    validation: CrossValidation, unlabelled: Unlabelled, n_new: int, power: int
) -> Floats:
    """Draw labels for some unlabelled rows, teach the model a part, and test it on the others."""
    refits = validation.problem.refits
    rng = validation.problem.query.rng
    some = rng.permutation(len(unlabelled.rows))[:_FANTASY_ROWS]
    outputs = validation.outputs
    worlds = [
        outputs[at].fantasise(unlabelled.krigings[at], some, _FANTASIES, rng)
        for at in sorted(outputs)
    ]
    trials = []
    truths = []
    before = []
    for world in np.stack(worlds, axis=-1):
        new, rest = np.split(rng.permutation(len(some)), [n_new])
        X = stack_rows([refits.X, take_rows(unlabelled.table, some[new])])
        # Quantiles are several outputs with one label.
        y = np.concatenate(
            [refits.y, world[new].mean(axis=1) if refits.y.ndim == 1 else world[new]]
        )
        like = np.append(np.arange(len(refits.y)), rng.choice(outputs[0].known, n_new))
        trials.append(Trial(Lesson(X, y, like), take_rows(unlabelled.table, some[rest])))
        truths.append(world[rest])
        before.append(unlabelled.rows.predictions[some[rest]])
    truth = np.vstack(truths)
    after = np.vstack(refits.run(trials))
    return _log_ratio(truth - np.vstack(before), truth - after, power)


def _last_fall(validation: CrossValidation, power: int) -> Floats:
    """Return the fall since half the labels, less the share that the model cannot even fit."""
    refits = validation.problem.refits
    query = validation.problem.query
    halved = refits.held_out(deal_folds(validation.groups, 2, query.rng))
    fitted = query.predict(refits.X)
    falls = []
    for at, errors in sorted(validation.outputs.items()):
        then, fit = (errors.labels - values[errors.known, at] for values in (halved, fitted))
        room = 1 - np.exp(min(float(_log_ratio(fit, errors.residuals, power)), 0))
        falls.append(room * max(float(_log_ratio(then, errors.residuals, power)), 0))
    return np.array(falls)


def _log_ratio(first: Floats, second: Floats, power: int) -> Floats:
    """Return the log of one set of residuals' error over another's, for each output."""
    above, below = (
        np.maximum(np.mean(np.abs(residuals) ** power, axis=0), np.finfo(float).tiny)
        for residuals in (first, second)
    )
    return (np.log(above) - np.log(below)) / power
