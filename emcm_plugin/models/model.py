"""See through pipelines and wrappers to the estimator that makes the predictions."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import numpy as np
from modAL.models.base import BaseLearner
from sklearn.base import is_classifier
from sklearn.compose import TransformedTargetRegressor
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import ElasticNet, Lasso, LinearRegression, Ridge
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from emcm_plugin._typing import Estimator, Floats, Table
from emcm_plugin._validation import is_instance
from emcm_plugin.models.feeding import Reader, recorded_names
from emcm_plugin.models.libraries import has_stock_predict, is_booster, quirks_of
from emcm_plugin.models.notes import fit_arguments
from emcm_plugin.models.parts import with_own_generators
from emcm_plugin.tables.containers import copy_of, is_frame, take_rows

# On a small pool their predict spends several times longer on checks than on arithmetic.
_DOT_PRODUCTS = (LinearRegression, Ridge, Lasso, ElasticNet)


class RefusedRows(ValueError):
    """A model failed on some rows. Whoever knows where they came from can name them."""


def is_search(estimator: Estimator) -> bool:
    """Tell whether this is a hyperparameter search, fitted or not."""
    settings = getattr(estimator, "__dict__", {})
    return hasattr(estimator, "best_estimator_") or {"estimator", "refit", "cv"} <= set(settings)


class Model:
    """A regressor, split into the parts that a row passes through.

    Attributes
    ----------
    estimator : object
        The whole regressor.
    steps : list
        The transformers before the final estimator, in order.
    core : object
        The final estimator.
    target_transformers : list
        The transformers that `core`'s predictions pass back through, in order.
    route : str
        The prefix that sends an argument of `fit` to `core`.
    is_transparent : bool
        Whether those parts give the whole regressor's predictions. A wrapper's subclass may not.
    fit_arguments : tuple of str
        The names of the extra arguments that a learner last passed to `fit`.
    """

    def __init__(self, estimator: Estimator) -> None:
        self.estimator = estimator.estimator if isinstance(estimator, BaseLearner) else estimator
        self.fit_arguments = fit_arguments(estimator) if isinstance(estimator, BaseLearner) else ()
        self.steps: list[Estimator] = []
        self.target_transformers: list[Estimator] = []
        self.is_transparent = True
        self.route = ""
        self.core = self.estimator
        while (inner := self._open(self.core)) is not None:
            # FrozenEstimator forwards attributes, and so defines no predict of its own.
            if not isinstance(self.core, FrozenEstimator):
                self.is_transparent &= has_stock_predict(self.core, "sklearn", "imblearn")
            self.core = inner
        if is_booster(self.core) and _says_fitted(self.core):
            self.core = with_own_generators(self.core)
        self.name = type(self.core).__name__

    def _open(self, wrapper: Estimator) -> Estimator | None:
        if isinstance(wrapper, FrozenEstimator):
            return wrapper.estimator
        if isinstance(wrapper, Pipeline):
            self.steps += [step for _, step in wrapper.steps[:-1] if hasattr(step, "transform")]
            self.route += f"{wrapper.steps[-1][0]}__"
            return wrapper.steps[-1][1]
        if isinstance(wrapper, TransformedTargetRegressor):
            if not hasattr(wrapper, "regressor_"):
                self.is_transparent = False
                return None
            self.target_transformers.insert(0, wrapper.transformer_)
            return wrapper.regressor_
        return getattr(wrapper, "best_estimator_", None)

    def check_is_regressor(self) -> None:
        """Refuse anything but a regressor with the scikit-learn interface."""
        core = self.core
        if is_instance(core, "xgboost", "Booster") or is_instance(core, "lightgbm", "Booster"):
            raise TypeError(
                "A bare Booster cannot be refitted. Pass its scikit-learn estimator, "
                "XGBRegressor or LGBMRegressor."
            )
        if is_search(core) and not core.refit:
            raise ValueError(f"{self.name} has refit=False, so it holds no model. Set refit=True.")
        if isinstance(core, type) or not hasattr(core, "predict"):
            raise TypeError(
                "Expected a modAL learner, or a regressor instance with a predict method, "
                f"got {self.name}."
            )
        try:
            classifies = is_classifier(core)
        except AttributeError:  # a duck-typed model has no tags
            classifies = hasattr(core, "classes_")
        if classifies:
            raise TypeError(
                f"{self.name} is a classifier. These strategies need a regressor; "
                "for classification, see modAL.uncertainty."
            )
        quirks_of(core).check(core)

    def is_fitted(self, rows: Table) -> bool:
        """Tell whether the model is fitted, trying it on `rows` if it does not say."""
        if is_instance(self.core, "sklearn.gaussian_process", "GaussianProcessRegressor"):
            return hasattr(self.core, "X_train_")  # until then it predicts its prior
        if _says_fitted(self.core):
            return True
        # A user's own class need not follow the trailing-underscore convention. One row that it
        # refuses does not make it unfitted, so the first and the last are also tried alone.
        for sample in (rows, take_rows(rows, slice(1)), take_rows(rows, slice(-1, None))):
            with suppress(Exception):
                self.estimator.predict(copy_of(sample))
                return True
        return False

    @property
    def layout(self) -> list[Any]:
        """Equal for two fitted copies if their steps make the same columns, as far as they tell."""
        # A CatBoost model that was copied has the names of its columns, but not their count.
        names = getattr(self.core, quirks_of(self.core).names_attribute, ())
        layout: list[Any] = [len(names) or getattr(self.core, "n_features_in_", None)]
        for step in self.steps:
            with suppress(AttributeError, TypeError, ValueError):
                layout.append(list(step.get_feature_names_out()))
        if isinstance(self.core, MultiOutputRegressor):
            layout += [Model(inner).layout for inner in self.core.estimators_]
        return layout

    @property
    def names(self) -> list[str] | None:
        """The column names that the model was trained on, if it recorded any."""
        return recorded_names(self.steps[0] if self.steps else self.core)

    @property
    def n_columns(self) -> int | None:
        """The number of columns that the model was trained on, if it recorded that."""
        return getattr(self.steps[0] if self.steps else self.core, "n_features_in_", None) or None

    @cached_property
    def _reader(self) -> Reader:
        return Reader(self.core)

    @contextmanager
    def reading(self, what: str) -> Iterator[None]:
        """Turn any library's complaint about rows into a ValueError that offers a remedy."""
        try:
            yield
        except MemoryError:
            raise
        except Exception as error:
            raise RefusedRows(
                f"{self.name} cannot predict {what}. Drop or mend the rows that it refuses, or add "
                f"a pipeline step that imputes or encodes them. It said: {error}"
            ) from error

    def stages(self, X: Table) -> Iterator[Any]:
        """Yield what each of the pipeline's steps makes of `X`, in turn."""
        n_rows = X.shape[0]
        if self.steps:
            X = copy_of(X)  # a step with copy=False writes to its input
        for step in self.steps:
            X = step.transform(X)
            if (is_frame(X) or isinstance(X, np.ndarray)) and len(X) < n_rows:
                raise ValueError(f"{type(step).__name__} returns fewer rows than it is given.")
            yield X

    def transform(self, X: Table) -> Table:
        """Return what the pipeline's steps make of `X`."""
        output = X
        for stage in self.stages(X):
            output = stage
        return output

    def features(self, X: Table) -> Table:
        """Return what the final estimator sees of `X`."""
        return self._reader(self.transform(X))

    def predict(self, X: Table, features: Table | None = None) -> Floats:
        """Return (rows, targets) predictions, reusing `features` of `X` if they are at hand."""
        if not self.is_transparent:
            return _columns(self.estimator.predict(copy_of(X)), X)
        features = self.features(X) if features is None else features
        core = self.core
        if type(core) in _DOT_PRODUCTS and _is_clean_array(features, core.n_features_in_):
            return self.in_label_units(_columns(features @ core.coef_.T + core.intercept_, X))
        return self.in_label_units(_columns(core.predict(features), X))

    def in_label_units(self, predictions: Floats) -> Floats:
        """Take the final estimator's (rows, targets) predictions back through the wrappers."""
        for transformer in self.target_transformers:
            predictions = _columns(transformer.inverse_transform(predictions), predictions)
        return predictions


def _says_fitted(estimator: Estimator) -> bool:
    try:
        check_is_fitted(estimator)
    except (NotFittedError, AttributeError, TypeError):
        return False
    return True


def _is_clean_array(X: Table, n_columns: int) -> bool:
    return type(X) is np.ndarray and X.shape[1:] == (n_columns,) and bool(np.isfinite(X).all())


def _columns(values: object, rows: Table) -> Floats:
    return np.asarray(values, dtype=np.float64).reshape(rows.shape[0], -1)
