"""Recognise each library's estimators without importing it, and say what they need."""

from collections.abc import Callable
from typing import Any

import joblib
import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import GammaRegressor, PoissonRegressor, TweedieRegressor
from sklearn.utils.validation import check_is_fitted

from emcm_plugin._typing import Estimator, Table
from emcm_plugin._validation import is_instance
from emcm_plugin.models.deviance import Deviance
from emcm_plugin.tables.containers import is_frame, is_numeric, to_floats, to_pandas

_KNOWN_PACKAGES = ("sklearn", "xgboost", "lightgbm", "catboost", "emcm_plugin")
_UNSET = ("auto", "from_dtype", "pairwise", "no_interactions")  # these name no column


def is_xgboost(estimator: Estimator) -> bool:
    """Tell whether this is one of XGBoost's scikit-learn estimators."""
    return is_instance(estimator, "xgboost", "XGBModel")


def is_lightgbm(estimator: Estimator) -> bool:
    """Tell whether this is one of LightGBM's scikit-learn estimators."""
    return is_instance(estimator, "lightgbm", "LGBMModel")


def is_river_regressor(model: Any) -> bool:
    """Tell whether this is one of river's regressors, or a pipeline that ends in one."""
    if is_instance(model, "river.compose", "Pipeline"):
        *_, model = model.steps.values()
    return is_instance(model, "river.base", "Regressor")


def is_catboost(estimator: Estimator) -> bool:
    """Tell whether this is a CatBoost model."""
    return is_instance(estimator, "catboost", "CatBoost")


def is_booster(estimator: Estimator) -> bool:
    """Tell whether this comes from one of the three boosting libraries."""
    return is_xgboost(estimator) or is_lightgbm(estimator) or is_catboost(estimator)


def has_stock_predict(estimator: Estimator, *packages: str) -> bool:
    """Tell whether `predict` is still the one that one of `packages` defines."""
    module = _module_of(estimator, "predict")
    return any(module.startswith(f"{package}.") for package in packages)


def has_stock_fit(estimator: Estimator) -> bool:
    """Tell whether `fit` is that of a library whose copies are known to learn as the model does."""
    return _module_of(estimator, "fit").partition(".")[0] in _KNOWN_PACKAGES


def _module_of(estimator: Estimator, method: str) -> str:
    """Return the module that defines a method of an estimator's class, if any does."""
    if method in getattr(estimator, "__dict__", ()):
        return ""
    for cls in type(estimator).__mro__:
        if method in cls.__dict__:
            return cls.__module__
    return ""


def is_plain_linear(estimator: Estimator) -> bool:
    """Tell whether this is one of scikit-learn's linear models, predicting as they do."""
    return has_stock_predict(estimator, "sklearn.linear_model")


class Quirks:
    """What a library's estimators need. These defaults suit scikit-learn's conventions.

    Each library that departs from them has a subclass, in a file of its own.
    """

    # The attribute that holds the column names, and the pattern of those made up for an array.
    names_attribute = "feature_names_in_"
    invented_name = "Column_{}"
    # The settings that may name columns by position.
    by_column: tuple[str, ...] = ("categorical_features", "monotonic_cst", "interaction_cst")

    # Whether this is a network, or its optimiser: an object that training changes in place.
    holds_weights = False

    def says_fitted(self, estimator: Estimator) -> bool:
        """Tell whether an estimator shows that it is fitted, without trying it."""
        try:
            check_is_fitted(estimator)
        except (NotFittedError, AttributeError, TypeError):
            return False
        return True

    def says_unfitted(self, estimator: Estimator) -> bool:
        """Tell whether an estimator shows that it is not fitted, where `predict` would not."""
        # Until then it predicts its prior.
        is_process = is_instance(estimator, "sklearn.gaussian_process", "GaussianProcessRegressor")
        return is_process and not hasattr(estimator, "X_train_")

    def check_predicts_labels(self, estimator: Estimator) -> None:
        """Refuse a model whose predictions are not labels."""

    def deviance(self, estimator: Estimator) -> Deviance:
        """Return what a fitted estimator minimises."""
        if isinstance(estimator, TweedieRegressor):
            is_log = estimator.link == "log" or (estimator.link == "auto" and estimator.power > 0)
            return Deviance(float(estimator.power), is_log)
        if isinstance(estimator, PoissonRegressor | GammaRegressor):
            return Deviance.from_name(
                "gamma" if isinstance(estimator, GammaRegressor) else "poisson"
            )
        settings = self.settings(estimator)
        criterion = settings.get("criterion")
        if isinstance(criterion, str) and criterion == "poisson":
            return Deviance(1.0, only_splits=True)
        names = (settings.get(key) for key in ("objective", "loss"))
        return Deviance.from_name(next((name for name in names if isinstance(name, str)), ""))

    def rebuild(self, estimator: Estimator) -> Estimator | None:
        """Return an unfitted copy, where `sklearn.clone` cannot make one."""
        return None

    def refit_settings(self, estimator: Estimator) -> dict[str, Any]:
        """Return what a clone must change to train to the same size with no evaluation set."""
        return {}

    def before_refit(self, estimator: Estimator, arguments: dict[str, Any]) -> dict[str, Any]:
        """Prepare a model that may be fitted already for another fit, and return its arguments."""
        return arguments

    def recorded_fit_params(self, estimator: Estimator) -> dict[str, Any]:
        """Return the arguments of `fit` that can be read back from a fitted model."""
        return {}

    def has_in_settings(self, estimator: Estimator, argument: str) -> bool:
        """Tell whether a copy's settings take the place of an argument of `fit`."""
        return False

    def names_columns(self, estimator: Estimator) -> bool:
        """Tell whether a setting would go stale if the columns moved."""
        settings = self.settings(estimator)
        for name in self.by_column:
            value = settings.get(name)
            is_unset = value is None or (isinstance(value, str) and value in _UNSET)
            if not is_unset:
                return True
        return False

    def settings(self, estimator: Estimator) -> dict[str, Any]:
        """Return an estimator's own settings, those given as extra keywords included."""
        return getattr(estimator, "__dict__", {})

    def silence(self, unfitted: Estimator) -> None:
        """Stop an unfitted copy from printing or writing files."""
        if getattr(unfitted, "verbose", False):
            unfitted.verbose = False

    def quiet_arguments(self) -> dict[str, Any]:
        """Return the arguments that stop `fit` and `predict` from printing."""
        return {}

    def attributes(self, part: Any) -> dict[str, Any]:
        """Return the attributes in which an object may hold other parts of a model."""
        return getattr(part, "__dict__", {})

    def held(self, part: Any) -> list[Any]:
        """Return all that an object holds, with a network's weights."""
        return list(self.attributes(part).values())

    def weight_hashes(self, part: Any) -> list[str]:
        """Return a hash of each set of weights that `restart` can reset alone."""
        return [joblib.hash(part)]

    def restart(self, part: Any, are_trained: list[bool]) -> None:
        """Make some of those sets of weights untrained again, in place."""
        unfitted = self.rebuild(part)
        part.__dict__ = vars(clone(part) if unfitted is None else unfitted)

    def limit_threads(self, estimator: Estimator) -> dict[str, Any]:
        """Keep an estimator to one core, and return the settings that undo it."""
        if getattr(estimator, "n_jobs", None) is None:
            return {}
        return swap_settings(estimator, {"n_jobs": 1})

    def recoder(self, estimator: Estimator) -> Callable[[Table], Table] | None:
        """Return what must be done to a pandas frame before a fitted model reads it."""
        return None


def swap_settings(estimator: Estimator, settings: dict[str, Any]) -> dict[str, Any]:
    """Apply settings, and return those that they replaced."""
    given = estimator.get_params(deep=False)
    before = {name: given.get(name, getattr(estimator, name, None)) for name in settings}
    estimator.set_params(**settings)
    return before


def with_safe_dtypes(estimator: Estimator, X: Table) -> Table:
    """Return `X` in a container and dtypes that do not change what `estimator` computes."""
    if is_booster(estimator) and is_frame(X):
        # Polars categories crash LightGBM and CatBoost, and CatBoost cannot read pd.NA.
        X = to_pandas(X)
        nullable = {
            label: float
            for label, dtype in X.dtypes.items()
            if not isinstance(dtype, np.dtype) and dtype.kind in "biuf" and X[label].hasnans
        }
        return X.astype(nullable) if nullable else X
    # LightGBM rounds integer arrays to float32, and linear models compute in the input's dtype.
    if not (is_lightgbm(estimator) or is_plain_linear(estimator)):
        return X
    if is_frame(X) and is_numeric(X):
        return to_pandas(X).astype(np.float64)
    if isinstance(X, np.ndarray) or sparse.issparse(X):
        return to_floats(X)
    return X
