"""Notice, in a small part of one prediction's time, that a model or its labelled rows changed."""

from typing import Any

import numpy as np
import pandas as pd
from modAL.models.base import BaseCommittee, BaseLearner
from sklearn.base import BaseEstimator

from emcm_plugin._typing import Estimator, Table
from emcm_plugin.models.fitting import are_same_predictions, predictions_of
from emcm_plugin.models.parts import is_stock
from emcm_plugin.tables.containers import as_table, is_numeric, take_rows
from emcm_plugin.tables.row_keys import row_hashes

_READ_LABELS = 4096  # the latest, of a table that is the very same object; it bounds the time
_PROBED_ROWS = 2


class Watch:
    """A record of a regressor and of a query's labelled rows, to compare a later query's with.

    Parameters
    ----------
    probe : table or None
        Rows whose predictions show a change in a model that only a prediction can tell of. None
        if nothing depends on what the model predicts.
    """

    def __init__(
        self, regressor: Estimator, X_training: Table | None, y_training: Any, probe: Table | None
    ) -> None:
        self.regressor = regressor
        sets = _sets(regressor, X_training, y_training)
        self.tables = [(X, _contents(X), _labels(y)) for X, y in sets]
        learners = list(regressor) if isinstance(regressor, BaseCommittee) else [regressor]
        estimators = [
            each.estimator if isinstance(each, BaseLearner) else each for each in learners
        ]
        # scikit-learn and the boosters replace some attribute in every fit.
        parts = [*learners, *(part for each in estimators for part in _settings(each))]
        parts = list({id(part): part for part in parts if hasattr(part, "__dict__")}.values())
        before = [dict(vars(part)) for part in parts]
        # Another library may change its weights in place, and then only a prediction shows it.
        self.probe = None if probe is None else take_rows(probe, slice(_PROBED_ROWS))
        self.predictions = []
        for estimator in estimators if probe is not None else ():
            if not is_stock(estimator):
                first, second = (predictions_of(estimator, self.probe) for _ in range(2))
                if are_same_predictions(first, second):  # or else they are drawn at random
                    self.predictions.append((estimator, first))
        # What a mere prediction replaces, such as a count of calls, is no sign of a fit.
        self.attributes = [
            (part, name, value)
            for part, attributes in zip(parts, before, strict=True)
            for name, value in attributes.items()
            if vars(part).get(name) is value
        ]
        self.n_rounds = self._n_rounds()

    def sees_change(self, X_training: Table | None, y_training: Any) -> bool:
        """Tell whether the regressor, or a query's labelled rows, differ from the record."""
        for part, name, value in self.attributes:
            if part.__dict__.get(name) is not value:
                return True
        sets = _sets(self.regressor, X_training, y_training)
        if len(sets) != len(self.tables) or self._n_rounds() != self.n_rounds:
            return True
        for (X, y), (table, rows, labels) in zip(sets, self.tables, strict=True):
            # Reading a large table takes longer than scoring a row, so the very same is not read.
            if _labels(y) != labels or (X is not table and _contents(X) != rows):
                return True
        for estimator, before in self.predictions:
            if not are_same_predictions(predictions_of(estimator, self.probe), before):
                return True
        return False

    def _n_rounds(self) -> int | None:
        """Return the rounds of a native Booster, whose `update` adds one in place."""
        for name in ("num_boosted_rounds", "current_iteration"):
            if hasattr(type(self.regressor), name):
                return int(getattr(self.regressor, name)())
        return None


def _settings(estimator: Estimator) -> list[Any]:
    """Return an estimator, and those among its settings, such as a pipeline's steps."""
    settings = estimator.get_params() if isinstance(estimator, BaseEstimator) else {}
    return [estimator, *(value for value in settings.values() if hasattr(value, "fit"))]


def _sets(regressor: Estimator, X_training: Table | None, y_training: Any) -> list[tuple[Any, Any]]:
    """Return the rows and labels that were passed, or else those of each learner."""
    if X_training is not None or not isinstance(regressor, BaseLearner | BaseCommittee):
        return [(X_training, y_training)]
    learners = regressor if isinstance(regressor, BaseCommittee) else [regressor]
    return [
        (getattr(each, "X_training", None), getattr(each, "y_training", None)) for each in learners
    ]


def _labels(y: Any) -> tuple[int, bytes]:
    """Return the count of some labels, and the contents of the latest."""
    if y is None:
        return 0, b""
    labels = np.asarray(y[-_READ_LABELS:] if isinstance(y, list | tuple) else y)
    return len(y), _contents(labels[-_READ_LABELS:])


def _contents(table: Any) -> bytes:
    """Return bytes that differ if any cell does."""
    if table is None:
        return b""
    table = as_table(table, "The labelled rows")
    if isinstance(table, np.ndarray | pd.Series) and is_numeric(table):
        return np.asarray(table).tobytes()
    return row_hashes(table).tobytes()
