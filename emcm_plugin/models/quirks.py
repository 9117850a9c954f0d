"""What a library's estimators need from us. The defaults suit scikit-learn's conventions."""

from collections.abc import Callable
from typing import Any

from emcm_plugin._typing import Estimator, Table

_UNSET = ("auto", "from_dtype", "pairwise", "no_interactions")  # these name no column


class Quirks:
    """The questions that each booster library answers in its own file."""

    # The attribute that holds the column names, and the pattern of those made up for an array.
    names_attribute = "feature_names_in_"
    invented_name = "Column_{}"
    # The settings that may name columns by position.
    by_column: tuple[str, ...] = ("categorical_features", "monotonic_cst", "interaction_cst")

    def check(self, estimator: Estimator) -> None:
        """Refuse a model whose predictions are not labels."""

    def rebuilt(self, estimator: Estimator) -> Estimator | None:
        """Return an unfitted copy, where `sklearn.clone` cannot make one."""
        return None

    def refit_settings(self, estimator: Estimator) -> dict[str, Any]:
        """Return what a clone must change to train to the same size with no evaluation set."""
        return {}

    def recorded_fit_params(self, estimator: Estimator) -> dict[str, Any]:
        """Return the arguments of `fit` that can be read back from a fitted model."""
        return {}

    def names_columns(self, estimator: Estimator) -> bool:
        """Tell whether a setting would go stale if the columns moved."""
        given = self.settings(estimator)
        values = (given.get(name) for name in self.by_column)
        return any(v is not None and not (isinstance(v, str) and v in _UNSET) for v in values)

    def settings(self, estimator: Estimator) -> dict[str, Any]:
        """Return an estimator's own settings, those given as extra keywords included."""
        return getattr(estimator, "__dict__", {})

    def silence(self, blank: Estimator) -> None:
        """Stop an unfitted copy from printing or writing files."""
        if getattr(blank, "verbose", False):
            blank.verbose = False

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
