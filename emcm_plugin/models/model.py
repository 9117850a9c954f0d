"""See through pipelines and wrappers to the final estimator, and predict with it."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from modAL.models.base import BaseLearner
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.compose import TransformedTargetRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import ElasticNet, Lasso, LinearRegression, Ridge
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import Pipeline

from emcm_plugin._typing import Estimator, Floats, Table
from emcm_plugin.models.libraries import has_stock_predict, is_booster, with_safe_dtypes
from emcm_plugin.models.parts import (
    as_estimator,
    parts_of,
    quirks_of,
    width_of,
    with_own_generators,
)
from emcm_plugin.tables.containers import as_rows, copy_of, is_frame, is_numeric, take_rows
from emcm_plugin.tables.schema import match_columns

# On a small pool their predict spends several times longer on checks than on arithmetic.
_DOT_PRODUCTS = (LinearRegression, Ridge, Lasso, ElasticNet)


class RefusedRows(ValueError):
    """A model failed on some rows. The caller that knows where they came from can name them."""


class Model:
    """A regressor, split into the parts that a row passes through.

    Parameters
    ----------
    estimator : regressor
        Fitted or not. A native Booster is taken as its estimator.
    fit_arguments : dict, optional
        The extra arguments that a modAL learner last passed to its `fit`.

    Attributes
    ----------
    steps : list
        The transformers before the final estimator, in order.
    final : object
        The final estimator.
    target_transformers : list
        The transformers that its predictions pass back through, in order.
    quirks : Quirks
        What its library needs.
    fit_prefix : str
        The prefix that sends an argument of `fit` to it.
    is_transparent : bool
        Whether those parts give the whole regressor's predictions. A wrapper's subclass may not.
    """

    def __init__(self, estimator: Estimator, fit_arguments: dict[str, Any] | None = None) -> None:
        is_learner = isinstance(estimator, BaseLearner)
        self.estimator = as_estimator(estimator.estimator if is_learner else estimator)
        self.fit_arguments = fit_arguments or {}
        self.steps: list[Estimator] = []
        self.target_transformers: list[Estimator] = []
        self.is_transparent = True
        self.fit_prefix = ""
        self.final = self.estimator
        while (inner := self._unwrap(self.final)) is not None:
            # FrozenEstimator forwards attributes, and so defines no predict of its own.
            if not isinstance(self.final, FrozenEstimator):
                self.is_transparent &= has_stock_predict(self.final, "sklearn", "imblearn")
            self.final = inner
        self.quirks = quirks_of(self.final)
        if is_booster(self.final) and self.quirks.says_fitted(self.final):
            self.final = with_own_generators(self.final)
        self.name = type(self.final).__name__

    def _unwrap(self, wrapper: Estimator) -> Estimator | None:
        """Note what a wrapper does to rows and labels, and return the estimator inside it."""
        if isinstance(wrapper, FrozenEstimator):
            return wrapper.estimator
        if isinstance(wrapper, Pipeline):
            *steps, (last_name, last) = wrapper.steps
            self.steps += [step for _, step in steps if hasattr(step, "transform")]
            self.fit_prefix += f"{last_name}__"
            return last
        if isinstance(wrapper, TransformedTargetRegressor):
            if not hasattr(wrapper, "regressor_"):
                self.is_transparent = False
                return None
            self.target_transformers.insert(0, wrapper.transformer_)
            return wrapper.regressor_
        return getattr(wrapper, "best_estimator_", None)

    @property
    def all_steps(self) -> list[Estimator]:
        """The `steps`, and those inside a search or other wrapper that could not be unwrapped."""
        if is_search(self.final) or isinstance(self.final, MultiOutputRegressor):
            return [*self.steps, *Model(self.final.estimator).all_steps]
        if isinstance(self.final, TransformedTargetRegressor) and self.final.regressor is not None:
            return [*self.steps, *Model(self.final.regressor).all_steps]
        return self.steps

    @property
    def names(self) -> list[str] | None:
        """The column names that the model was trained on, if it recorded any."""
        return _recorded_names(self.steps[0] if self.steps else self.final)

    @property
    def n_columns(self) -> int | None:
        """The number of columns that the model was trained on, if it recorded that."""
        first = self.steps[0] if self.steps else self.final
        return getattr(first, "n_features_in_", None) or None

    @cached_property
    def width(self) -> int:
        """About how many values the final estimator holds for each row that it predicts."""
        return width_of(self.final)

    @property
    def layout(self) -> list[Any]:
        """A key that two fitted copies share if their steps make the same columns."""
        # A CatBoost model that was copied has the names of its columns, but not their count.
        names = getattr(self.final, self.quirks.names_attribute, ())
        layout: list[Any] = [len(names) or getattr(self.final, "n_features_in_", None)]
        for step in self.steps:
            with suppress(AttributeError, TypeError, ValueError):  # not every step can tell
                layout.append(list(step.get_feature_names_out()))
        if isinstance(self.final, MultiOutputRegressor):
            layout += [Model(inner).layout for inner in self.final.estimators_]
        return layout

    def check_is_regressor(self) -> None:
        """Refuse anything but a regressor with the scikit-learn interface."""
        final = self.final
        if is_search(final) and not final.refit:
            raise ValueError(f"{self.name} has refit=False, so it holds no model. Set refit=True.")
        if isinstance(final, type) or not hasattr(final, "predict"):
            raise TypeError(
                "Expected a modAL learner, or a regressor instance with a predict method, "
                f"got {self.name}."
            )
        try:
            classifies = is_classifier(final)
        except AttributeError:  # a duck-typed model has no tags
            classifies = hasattr(final, "classes_")
        if classifies:
            raise TypeError(
                f"{self.name} is a classifier. These strategies need a regressor; "
                "for classification, see modAL.uncertainty."
            )
        self.quirks.check_predicts_labels(final)

    def is_fitted(self, rows: Table) -> bool:
        """Tell whether the model is fitted, trying it on `rows` if it does not say."""
        if self.quirks.says_unfitted(self.final):
            return False
        if self.quirks.says_fitted(self.final):
            return True
        arguments = self.quirks.quiet_arguments() if self.final is self.estimator else {}
        # A user's own class need not follow the trailing-underscore convention. One row that it
        # refuses does not make it unfitted, so the first and the last are also tried alone.
        for sample in (rows, take_rows(rows, slice(1)), take_rows(rows, slice(-1, None))):
            with suppress(Exception):  # an unfitted model fails in its own way
                self.estimator.predict(copy_of(sample), **arguments)
                return True
        return False

    @contextmanager
    def reading(self, what: str) -> Iterator[None]:
        """Turn any library's complaint about `what` rows into an error that offers a remedy."""
        try:
            yield
        except MemoryError:
            raise
        except Exception as error:  # each library has error classes of its own
            raise RefusedRows(
                f"{self.name} cannot predict {what}. Drop or mend the rows that it refuses, or add "
                f"a pipeline step that imputes or encodes them. It said: {error}"
            ) from error

    def step_outputs(self, X: Table) -> Iterator[Any]:
        """Yield `X`, and then what each of the pipeline's steps makes of it in turn."""
        yield X
        # A step with copy=False writes to its input.
        output = copy_of(X) if self.steps else X
        for step in self.steps:
            output = step.transform(output)
            if (is_frame(output) or isinstance(output, np.ndarray)) and len(output) < X.shape[0]:
                raise ValueError(f"{type(step).__name__} returns fewer rows than it is given.")
            yield output

    def transform(self, X: Table) -> Table:
        """Return what the pipeline's steps make of `X`."""
        return deque(self.step_outputs(X), maxlen=1).pop()

    def features(self, X: Table) -> Table:
        """Return what the final estimator sees of `X`, in a form that it cannot misread."""
        return self.safe_input(self.transform(X))

    def safe_input(self, X: Table) -> Table:
        """Return the steps' output in that form."""
        if isinstance(X, list) and self._takes_arrays:
            rows = as_rows(X, len(X))
            X = rows if is_numeric(rows) else X
        if sparse.issparse(X):
            X = sparse.csr_matrix(X)
        if self._booster_names is not None and is_frame(X):
            X = match_columns(X, self._booster_names, "the model's input")
        X = with_safe_dtypes(self.final, X)
        if self._recode is not None and isinstance(X, pd.DataFrame):
            return self._recode(X)
        return X

    @property
    def _takes_arrays(self) -> bool:
        return is_booster(self.final) or has_stock_predict(self.final, "sklearn")

    @cached_property
    def _booster_names(self) -> list[str] | None:
        # LightGBM accepts columns in any order, and predicts nonsense.
        return _recorded_names(self.final) if is_booster(self.final) else None

    @cached_property
    def _recode(self) -> Callable[[Table], Table] | None:
        return self.quirks.recoder(self.final)

    def predict(self, X: Table, features: Table | None = None) -> Floats:
        """Return (rows, targets) predictions, reusing the `features` of `X` if they are given."""
        if not self.is_transparent:
            return _as_columns(self.estimator.predict(copy_of(X)), X)
        return self.in_label_units(self.predict_final(X, features))

    def predict_final(self, X: Table, features: Table | None = None) -> Floats:
        """Return the final estimator's predictions, before any target transformer is undone."""
        if features is None:
            features = self.features(X)
        final = self.final
        if type(final) in _DOT_PRODUCTS and _is_clean_array(features, final.n_features_in_):
            predictions = features @ final.coef_.T + final.intercept_
        else:
            predictions = final.predict(features, **self.quirks.quiet_arguments())
        return _as_columns(predictions, X)

    def in_fitted_units(self, labels: Floats) -> Floats:
        """Return (rows, targets) labels as the final estimator is fitted to them."""
        for transformer in reversed(self.target_transformers):
            labels = _as_columns(transformer.transform(labels), labels)
        return labels

    def in_label_units(self, predictions: Floats) -> Floats:
        """Take the final estimator's (rows, targets) predictions back through the wrappers."""
        for transformer in self.target_transformers:
            predictions = _as_columns(transformer.inverse_transform(predictions), predictions)
        return predictions


def predict_mean(models: Sequence[Model], rows: Table, what: str = "the pool") -> Floats:
    """Return the mean of the models' predictions, which must be finite."""
    predictions = []
    for model in models:
        with model.reading(what):
            predictions.append(model.predict(rows))
            if not np.isfinite(predictions[-1]).all():
                raise ValueError("its prediction is NaN or infinite.")
    return np.asarray(np.mean(predictions, axis=0))


def transform_rows(models: Sequence[Model], rows: Table) -> Table:
    """Return the last table that the first model's pipeline steps make of the rows."""
    if not models or not models[0].steps:
        return rows
    with models[0].reading("the pool"):
        outputs = list(models[0].step_outputs(rows))
    # A step may hand the next one an object of its own, such as a data set.
    tables = (as_rows(output, rows.shape[0]) for output in reversed(outputs))
    return next(table for table in tables if table is not None)


def is_search(estimator: Estimator) -> bool:
    """Tell whether an estimator is a hyperparameter search, fitted or not."""
    settings = getattr(estimator, "__dict__", {})
    return hasattr(estimator, "best_estimator_") or {"estimator", "refit", "cv"} <= set(settings)


def _recorded_names(estimator: Estimator) -> list[str] | None:
    """Return the column names that a fitted estimator recorded, if they were real names."""
    quirks = quirks_of(estimator)
    names = getattr(estimator, quirks.names_attribute, None)
    if names is None:
        return None
    if all(name == quirks.invented_name.format(position) for position, name in enumerate(names)):
        return None
    return list(names)


def _is_clean_array(X: Table, n_columns: int) -> bool:
    return type(X) is np.ndarray and X.shape[1:] == (n_columns,) and bool(np.isfinite(X).all())


def _as_columns(values: object, rows: Table) -> Floats:
    return np.asarray(values, dtype=np.float64).reshape(rows.shape[0], -1)


def missing_codes(models: Sequence[Model]) -> list[float]:
    """Return the numbers that the models' imputers and boosters take for a missing value."""
    settings = [
        getattr(part, name, None)
        for model in models
        for part in parts_of([*model.steps, model.final])
        for name in ("missing_values", "missing")
    ]
    return [float(value) for value in settings if isinstance(value, int | float | np.number)]
