"""Forecast how far the error falls with more labels."""

from collections.abc import Sequence

import numpy as np

from emcm_plugin.aliases import Floats, Positions, Table
from emcm_plugin.campaign.errors import TargetErrors
from emcm_plugin.campaign.reference import at_most
from emcm_plugin.models.refits import Refits, Trial, deal_folds
from emcm_plugin.query.inputs import Query
from emcm_plugin.tables.containers import take_rows
from emcm_plugin.tables.stacking import stack_rows

_REHEARSALS = 4  # each costs a fit; three already gave most of the gain on the design tables
_STAGE_ROWS = 800  # bounds the rows-by-rows covariance of the imagined labels
_RULE_GAIN = 1.2  # the batch rule's fall over a rehearsal's, on the design tables
_REHEARSAL_SHARE = 0.8  # the most that a rehearsal counts; 0.7 to 0.9 did alike there
_SLOWING = 0.7  # one doubling's fall over that of the doubling before, on the design tables


def doublings(n_labelled: int, n_more: int) -> float:
    """Return the fall that `n_more` labels bring, in units of the first doubling's."""
    return float((1 - _SLOWING ** np.log2(1 + n_more / n_labelled)) / (1 - _SLOWING))


def fall_at_double(
    query: Query,
    rows: Table,
    outputs: Sequence[TargetErrors],
    groups: Positions,
    refits: Refits,
    power: int,
) -> Floats:
    """Return, for each output, the log of its error now over that with twice the labels.

    A rehearsal is the better guide, but only if the reference process knows something that the
    model does not, and there are rows enough to rehearse on. The past makes up the rest.
    """
    n_labelled, stage = len(refits.y), at_most(_STAGE_ROWS, rows.shape[0], query.rng)
    n_new = min(n_labelled, len(stage) // 2)
    trust = np.array([output.trust for output in outputs])
    weights = _REHEARSAL_SHARE * trust * min(1, 2 * n_new / n_labelled)
    falls = (1 - weights) * _last_fall(query, outputs, groups, refits, power)
    if weights.any():
        rehearsed = _rehearse(query, rows, stage, n_new, outputs, refits, power)
        falls += weights * _RULE_GAIN * rehearsed / doublings(n_labelled, n_new)
    return np.maximum(falls, 0)


def _rehearse(
    query: Query,
    rows: Table,
    stage: Positions,
    n_new: int,
    outputs: Sequence[TargetErrors],
    refits: Refits,
    power: int,
) -> Floats:
    """Imagine labels for the stage, teach the model some, and test it on the others."""
    worlds = np.stack([output.imagine(stage, _REHEARSALS, query.rng) for output in outputs], -1)
    predictions = np.column_stack([output.predictions[stage] for output in outputs])
    n_labelled, trials, truths, before = len(refits.y), [], [], []
    for world in worlds:
        new, rest = np.split(query.rng.permutation(len(stage)), [n_new])
        X = stack_rows([refits.X, take_rows(rows, stage[new])])
        # Quantiles are several outputs with one label.
        labels = world[new].mean(axis=1) if refits.y.ndim == 1 else world[new]
        like = np.append(np.arange(n_labelled), query.rng.choice(outputs[0].known, n_new))
        trials.append(
            Trial(X, np.concatenate([refits.y, labels]), like, take_rows(rows, stage[rest]))
        )
        truths.append(world[rest])
        before.append(predictions[rest])
    truth, after = np.vstack(truths), np.vstack(refits.run(trials))
    return _log_ratio(truth - np.vstack(before), truth - after, power)


def _last_fall(
    query: Query, outputs: Sequence[TargetErrors], groups: Positions, refits: Refits, power: int
) -> Floats:
    """Return the fall since half the labels, less the share that the model cannot even fit."""
    halved, fitted = refits.held_out(deal_folds(groups, 2, query.rng)), query.predict(refits.X)
    falls = []
    for index, output in enumerate(outputs):
        then, fit = (output.labels - values[output.known, index] for values in (halved, fitted))
        room = 1 - np.exp(min(float(_log_ratio(fit, output.residuals, power)), 0))
        falls.append(room * max(float(_log_ratio(then, output.residuals, power)), 0))
    return np.array(falls)


def _log_ratio(first: Floats, second: Floats, power: int) -> Floats:
    """Return the log of one set of residuals' error over another's, for each output."""
    above, below = (
        np.maximum(np.mean(np.abs(residuals) ** power, axis=0), np.finfo(float).tiny)
        for residuals in (first, second)
    )
    return (np.log(above) - np.log(below)) / power
