"""Note on a modAL learner what it forgets: arguments of `fit`, and rows that it did not store.

The notes are plain values, so a learner pickles as it would without them.
"""

from collections.abc import Iterable

from emcm_plugin._typing import Estimator

_ARGUMENTS, _STORED = "_emcm_fit_arguments", "_emcm_stored_before_only_new"


def note_fit(learner: Estimator, arguments: Iterable[str], *, left_rows_out: bool) -> None:
    """Record the names of a fit's extra arguments, and whether it saw rows that are not stored."""
    notes = learner.__dict__
    notes.pop(_ARGUMENTS, None)
    notes.pop(_STORED, None)
    if names := tuple(arguments):
        notes[_ARGUMENTS] = names
    if left_rows_out:
        notes[_STORED] = _n_stored(learner)


def fit_arguments(learner: Estimator) -> tuple[str, ...]:
    """Return the names of the extra arguments of the learner's last fit."""
    return getattr(learner, _ARGUMENTS, ())


def lacks_taught_rows(learner: Estimator) -> bool:
    """Tell whether the last fit saw rows that have not been stored since."""
    return hasattr(learner, _STORED) and getattr(learner, _STORED) == _n_stored(learner)


def _n_stored(learner: Estimator) -> int:
    labels = getattr(learner, "y_training", None)
    if labels is None:
        return 0
    return int(labels.shape[0]) if hasattr(labels, "shape") else len(labels)
