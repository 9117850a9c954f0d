"""Carry the arguments of `fit` over to a resample."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.multioutput import MultiOutputRegressor

from emcm_plugin._typing import Estimator, FitParams, Floats, Positions
from emcm_plugin.models.lightgbm import EVALUATION_CALLBACKS
from emcm_plugin.models.model import Model
from emcm_plugin.models.parts import parts_of, quirks_of
from emcm_plugin.tables.containers import as_table, take_rows, to_floats

_PER_ROW = frozenset({"sample_weight", "base_margin", "init_score", "baseline"})
_BY_COLUMN = frozenset(
    "cat_features categorical_feature coef_init embedding_features feature_name "
    "feature_weights text_features".split()
)
# These may happen to have as many entries as there are rows.
_NOT_PER_ROW = _BY_COLUMN | {"callbacks", "intercept_init"}
# These are read back from the fitted model.
_RECORDED = frozenset("cat_features categorical_feature embedding_features text_features".split())
_FOR_EVALUATION = frozenset(
    "X_val base_margin_eval_set early_stopping_rounds sample_weight_eval_set sample_weight_val "
    "use_best_model verbose verbose_eval y_val".split()
)


LOST = ...  # stands for the value of an argument that a learner has not kept


def member_fit_params(model: Model, fit_params: FitParams, n_rows: int) -> dict[str, Any]:
    """Return the checked arguments of a copy's `fit`: those given, or else the learner's last."""
    kept = _recorded_fit_params(model)
    given = model.fit_arguments if fit_params is None else arguments_for_refits(fit_params)
    for key, value in given.items():
        name = argument_name(key)
        if name == "groups" and _is_past_its_search(model):
            continue
        if name in _RECORDED and (value is LOST or model.quirks.has_in_settings(model.final, name)):
            continue
        if name in _PER_ROW and length_of(value) not in (None, n_rows):
            source = f"fit_params[{key!r}]"
            if fit_params is None:
                source = f"The {key} of the learner's last fit"
            raise ValueError(
                f"{source} has length {length_of(value)}, but there are {n_rows} labelled rows. "
                "Pass one value for each in fit_params. Extend it whenever you teach new rows."
            )
        kept[key] = value
    return kept


def arguments_for_refits(fit_params: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments of a fit, without those that serve an evaluation set."""
    kept = {}
    for key, value in fit_params.items():
        name = argument_name(key)
        if name == "callbacks" and isinstance(value, list | tuple):
            value = [each for each in value if type(each).__name__ not in EVALUATION_CALLBACKS]
        if not (_is_for_evaluation(name) or (name == "callbacks" and not value)):
            kept[key] = value
    return kept


def check_none_lost(fit_params: dict[str, Any]) -> None:
    """Refuse to go without arguments that the learner's last `fit` or `teach` had."""
    lost = [key for key, value in fit_params.items() if value is LOST]
    if lost:
        raise ValueError(
            f"The learner was fitted with {', '.join(lost)}, which the query cannot take from "
            "it. Pass the same in fit_params, or fit_params={} to go without."
        )


def _is_past_its_search(model: Model) -> bool:
    """Tell whether copies are of a search's best estimator, which makes no folds of its own."""
    has_searched = any(hasattr(part, "best_estimator_") for part in parts_of(model.estimator))
    return has_searched and not hasattr(model.final, "cv")


def _is_for_evaluation(name: str) -> bool:
    return name in _FOR_EVALUATION or name.startswith("eval_")


def names_columns(estimator: Estimator, fit_params: dict[str, Any]) -> bool:
    """Tell whether a setting or an argument of `fit` would go stale if the columns moved."""
    if any(argument_name(key) in _BY_COLUMN for key in fit_params):
        return True
    return any(quirks_of(part).names_columns(part) for part in parts_of(estimator))


def resample_fit_params(fit_params: dict[str, Any], rows: Positions, n_rows: int) -> dict[str, Any]:
    """Return the arguments of `fit` for some `rows` of the `n_rows` that are labelled."""
    resampled = dict(fit_params)
    for key, value in fit_params.items():
        if length_of(value) == n_rows and argument_name(key) not in _NOT_PER_ROW:
            resampled[key] = take_rows(as_table(value, key), rows)
    return resampled


def resample_settings(unfitted: Estimator, rows: Positions, n_rows: int) -> None:
    """Resample, in an unfitted copy, a Gaussian process's noise for each labelled row."""
    for part in parts_of(unfitted):
        if isinstance(part, GaussianProcessRegressor) and length_of(part.alpha) == n_rows:
            part.alpha = np.asarray(part.alpha)[rows]


def argument_name(key: str) -> str:
    """Return the name of an argument of `fit`, without the prefix of its pipeline step."""
    return key.rpartition("__")[2]


def length_of(value: Any) -> int | None:
    """Return the length of a list or a table, or None for any other value."""
    if isinstance(value, list | tuple):
        return len(value)
    shape = getattr(value, "shape", None)
    return shape[0] if shape else None


def _recorded_fit_params(model: Model) -> dict[str, Any]:
    """Return the arguments of `fit` that can be read back from a fitted model."""
    recorded = model.quirks.recorded_fit_params(model.final)
    if isinstance(model.final, MultiOutputRegressor):
        # Its models were all given the same arguments. Any that differ were not arguments.
        inner_models = getattr(model.final, "estimators_", ())
        each = [_recorded_fit_params(Model(inner)) for inner in inner_models]
        recorded = each[0] if each and each.count(each[0]) == len(each) else {}
    # With metadata routing, arguments go by their own names to the steps that request them.
    prefix = "" if get_config()["enable_metadata_routing"] else model.fit_prefix
    return {f"{prefix}{name}": value for name, value in recorded.items()}


def sample_weights(model: Model, fit_params: dict[str, Any], n_rows: int) -> Floats:
    """Return the labelled rows' weights, scaled to a mean of one."""
    name = "sample_weight"
    if get_config()["enable_metadata_routing"] and isinstance(model.final, BaseEstimator):
        requests = getattr(getattr(model.final.get_metadata_routing(), "fit", None), "requests", {})
        name = (
            alias if isinstance(alias := requests.get(name), str) and alias in fit_params else name
        )
    named = {key: value for key, value in fit_params.items() if argument_name(key) == name}
    check_none_lost(named)
    for key, value in named.items():
        if length_of(value) is not None:
            weights: Floats = to_floats(as_table(value, key)).ravel()
            if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.any()):
                raise ValueError(f"fit_params[{key!r}] must be finite, non-negative and not all 0.")
            return weights / weights.mean()
    return np.ones(n_rows)
