"""Read the models and the labelled rows out of whatever was passed as a learner."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from modAL.models.base import BaseCommittee, BaseLearner

from emcm_plugin._typing import Estimator, Floats, Table
from emcm_plugin._warnings import warn
from emcm_plugin.models.model import Model
from emcm_plugin.models.notes import lacks_taught_rows
from emcm_plugin.tables.containers import (
    as_labels,
    as_rows,
    as_table,
    refuse_several_inputs,
    take_rows,
)
from emcm_plugin.tables.row_keys import row_hashes
from emcm_plugin.tables.stacking import stack_rows


def models_of(regressor: Estimator) -> list[Model]:
    """Return a learner's or an estimator's model, or those of a CommitteeRegressor."""
    return members_of(regressor if isinstance(regressor, BaseCommittee) else [regressor])


def members_of(committee: Iterable[Estimator]) -> list[Model]:
    """Return a committee's models, each checked to be a regressor."""
    models = [Model(member) for member in committee]
    if not models:
        raise ValueError("The committee is empty. Give it fitted regressors.")
    for model in models:
        model.check_is_regressor()
    return models


def labelled_rows(
    regressor: Estimator, X: Any, y: Any, with_gaps: bool = False
) -> tuple[Table | None, Floats | None]:
    """Return the rows and labels that were passed, or else the learner's own."""
    if X is None and y is not None:
        raise ValueError("y_training was given without X_training. Pass both.")
    if X is None and isinstance(regressor, BaseCommittee):
        return _pooled([labelled_rows(learner, None, None, with_gaps) for learner in regressor])
    if X is None and isinstance(regressor, BaseLearner):
        X, y = getattr(regressor, "X_training", None), getattr(regressor, "y_training", None)
    if X is None:
        return None, None
    if y is not None and isinstance(X, list | tuple):
        refuse_several_inputs(X, "X_training", as_table(y, "y_training").shape[0])
    rows = as_table(X, "X_training")
    labels = None if y is None else as_labels(y, rows.shape[0], "y_training", with_gaps=with_gaps)
    return (rows, labels) if rows.shape[0] else (None, None)


def warn_of_unstored_rows(regressor: Estimator) -> None:
    """Warn if a learner's model has seen labelled rows that the learner did not keep."""
    for learner in regressor if isinstance(regressor, BaseCommittee) else [regressor]:
        if isinstance(learner, BaseLearner) and lacks_taught_rows(learner):
            warn(
                "modAL does not store rows taught with only_new=True, so this query takes them "
                "for unlabelled. Pass all the labelled rows to it as X_training and y_training."
            )
            return


def _pooled(sets: list[tuple[Table | None, Floats | None]]) -> tuple[Table | None, Floats | None]:
    """Join the learners' labelled sets, counting once a row that several of them hold."""
    known = [(X, y) for X, y in sets if X is not None and y is not None]
    if not known:
        return None, None
    rows, labels = stack_rows([X for X, _ in known]), np.concatenate([y for _, y in known])
    keys = np.column_stack([row_hashes(rows), row_hashes(labels)])
    keep = np.zeros(len(labels), dtype=bool)
    keep[np.unique(keys, axis=0, return_index=True)[1]] = True
    keep[: len(known[0][1])] = True
    return take_rows(rows, np.flatnonzero(keep)), labels[keep]


def predict_mean(models: Sequence[Model], rows: Table, what: str = "the pool") -> Floats:
    """Return the mean of the models' predictions, which must be finite."""
    predictions = []
    for model in models:
        with model.reading(what):
            predictions.append(model.predict(rows))
            if not np.isfinite(predictions[-1]).all():
                raise ValueError("its prediction is NaN or infinite.")
    return np.asarray(np.mean(predictions, axis=0))


def transformed(models: Sequence[Model], rows: Table) -> Table:
    """Return the last table that the first model's pipeline steps make of the rows."""
    if not models or not models[0].steps:
        return rows
    with models[0].reading("the pool"):
        outputs = [rows, *models[0].stages(rows)]
    # A step may hand the next one an object of its own, such as a data set.
    tables = (as_rows(output, rows.shape[0]) for output in reversed(outputs))
    return next(table for table in tables if table is not None)


def labels_like(y: Floats, predictions: Floats) -> Floats:
    """Return labels in the shape of (rows, outputs) predictions. Quantiles share one label."""
    labels = y.reshape(len(y), -1)
    if labels.shape[1] not in (1, predictions.shape[1]):
        raise ValueError(
            f"The labels have {labels.shape[1]} targets, but the model predicts "
            f"{predictions.shape[1]}. Pass the labels that it was trained on."
        )
    return np.array(np.broadcast_to(labels, (len(y), predictions.shape[1])))
