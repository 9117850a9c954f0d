"""Carry the arguments of `fit` over to a resample."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.multioutput import MultiOutputRegressor

from emcm_plugin._typing import Estimator, FitParams, Positions
from emcm_plugin._warnings import warn
from emcm_plugin.models.libraries import quirks_of
from emcm_plugin.models.lightgbm import EVALUATION_CALLBACKS
from emcm_plugin.models.model import Model
from emcm_plugin.models.parts import parts_of
from emcm_plugin.tables.containers import as_table, take_rows

_PER_ROW = frozenset({"sample_weight", "base_margin", "init_score", "baseline"})
_BY_COLUMN = frozenset(
    "cat_features categorical_feature coef_init embedding_features feature_name "
    "feature_weights text_features".split()
)
# These may happen to have as many entries as there are rows.
_NOT_PER_ROW = _BY_COLUMN | {"callbacks", "intercept_init"}
# Read back from the fitted model, or else warned of by `member_fit_params`.
_HANDLED = frozenset(
    "cat_features categorical_feature embedding_features sample_weight text_features".split()
)
_FOR_EVALUATION = frozenset(
    "X_val base_margin_eval_set early_stopping_rounds sample_weight_eval_set sample_weight_val "
    "use_best_model verbose verbose_eval y_val".split()
)


def member_fit_params(model: Model, fit_params: FitParams, n_rows: int) -> dict[str, Any]:
    """Check the user's arguments, and drop those that serve an evaluation set."""
    kept = _recorded_fit_params(model)
    for key, value in (fit_params or {}).items():
        name = argument_name(key)
        if _is_for_evaluation(name) or name == "groups" and _is_past_its_search(model):
            continue
        if name == "callbacks" and value is not None:
            value = [item for item in value if type(item).__name__ not in EVALUATION_CALLBACKS]
        if name in _PER_ROW and length_of(value) not in (None, n_rows):
            raise ValueError(
                f"fit_params[{key!r}] has length {length_of(value)}, but there are {n_rows} "
                "labelled rows. Extend it whenever you teach new rows."
            )
        kept[key] = value
    _warn_if_lost(model, fit_params, lambda name: name == "sample_weight")
    return kept


def warn_if_fit_differs(model: Model, fit_params: FitParams) -> None:
    """Warn if a refit would lack arguments that the learner's last `fit` or `teach` had."""
    _warn_if_lost(
        model, fit_params, lambda name: not (name in _HANDLED or _is_for_evaluation(name))
    )


def _warn_if_lost(model: Model, fit_params: FitParams, matters: Callable[[str], bool]) -> None:
    lost = [key for key in model.fit_arguments if matters(argument_name(key))]
    if lost and fit_params is None:
        warn(
            f"The learner was fitted with {', '.join(lost)}, which modAL does not keep, so this "
            "query goes without. Pass the same in fit_params, or fit_params={} to accept that."
        )


def _is_past_its_search(model: Model) -> bool:
    """Tell whether copies are of a search's best estimator, which makes no folds of its own."""
    has_searched = any(hasattr(part, "best_estimator_") for part in parts_of(model.estimator))
    return has_searched and not hasattr(model.core, "cv")


def _is_for_evaluation(name: str) -> bool:
    return name in _FOR_EVALUATION or name.startswith("eval_")


def names_columns(estimator: Estimator, fit_params: dict[str, Any]) -> bool:
    """Tell whether a setting or an argument of `fit` would go stale if the columns moved."""
    if any(argument_name(key) in _BY_COLUMN for key in fit_params):
        return True
    return any(quirks_of(part).names_columns(part) for part in parts_of(estimator))


def resampled(fit_params: dict[str, Any], rows: Positions, n_rows: int) -> dict[str, Any]:
    """Resample the values that have one entry for each labelled row."""
    return {
        key: take_rows(as_table(value, key), rows)
        if length_of(value) == n_rows and argument_name(key) not in _NOT_PER_ROW
        else value
        for key, value in fit_params.items()
    }


def resample_settings(blank: Estimator, rows: Positions, n_rows: int) -> None:
    """Resample, in an unfitted copy, a Gaussian process's noise for each labelled row."""
    for part in parts_of(blank):
        if isinstance(part, GaussianProcessRegressor) and length_of(part.alpha) == n_rows:
            part.alpha = np.asarray(part.alpha)[rows]


def argument_name(key: str) -> str:
    return key.rpartition("__")[2]


def length_of(value: Any) -> int | None:
    if isinstance(value, list | tuple):
        return len(value)
    return value.shape[0] if len(getattr(value, "shape", ())) else None


def _recorded_fit_params(model: Model) -> dict[str, Any]:
    recorded = quirks_of(model.core).recorded_fit_params(model.core)
    if isinstance(model.core, MultiOutputRegressor):
        # Its models were all given the same arguments. Any that differ were not arguments.
        found = [_recorded_fit_params(Model(m)) for m in getattr(model.core, "estimators_", ())]
        recorded = found[0] if found and found.count(found[0]) == len(found) else {}
    # With metadata routing, arguments go by their own names to the steps that request them.
    route = "" if get_config()["enable_metadata_routing"] else model.route
    return {f"{route}{name}": value for name, value in recorded.items()}
