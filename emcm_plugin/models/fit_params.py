"""Carry the arguments of `fit` over to a resample."""

from typing import Any

import numpy as np

from emcm_plugin.aliases import FitParams, Floats, Positions
from emcm_plugin.models.libraries import quirks_of
from emcm_plugin.models.lightgbm import EVALUATION_CALLBACKS
from emcm_plugin.models.model import Model
from emcm_plugin.tables.containers import as_table, take_rows, to_floats

_PER_ROW = frozenset({"sample_weight", "base_margin", "init_score", "baseline"})
# These may happen to have as many entries as there are rows.
_NOT_PER_ROW = frozenset(
    "callbacks cat_features categorical_feature coef_init embedding_features feature_name "
    "feature_weights intercept_init text_features".split()
)
_FOR_EVALUATION = frozenset(
    "X_val base_margin_eval_set early_stopping_rounds sample_weight_eval_set sample_weight_val "
    "use_best_model verbose verbose_eval y_val".split()
)


def member_fit_params(model: Model, fit_params: FitParams, n_rows: int) -> dict[str, Any]:
    """Check the user's arguments, and drop those that serve an evaluation set."""
    kept = _recorded_fit_params(model)
    for key, value in (fit_params or {}).items():
        name = _own_name(key)
        if name in _FOR_EVALUATION or name.startswith("eval_"):
            continue
        if name == "callbacks" and value is not None:
            value = [item for item in value if type(item).__name__ not in EVALUATION_CALLBACKS]
        if name in _PER_ROW and _length(value) not in (None, n_rows):
            raise ValueError(
                f"fit_params[{key!r}] has length {_length(value)}, but there are {n_rows} "
                "labelled rows. Extend it whenever you teach new rows."
            )
        kept[key] = value
    return kept


def resampled(fit_params: dict[str, Any], rows: Positions, n_rows: int) -> dict[str, Any]:
    """Resample the values that have one entry for each labelled row."""
    return {
        key: take_rows(as_table(value, key), rows)
        if _length(value) == n_rows and _own_name(key) not in _NOT_PER_ROW
        else value
        for key, value in fit_params.items()
    }


def sample_weights(fit_params: dict[str, Any], n_rows: int) -> Floats:
    """Return the labelled rows' weights, scaled to a mean of one."""
    for key, value in fit_params.items():
        if _own_name(key) == "sample_weight" and _length(value) is not None:
            weights: Floats = to_floats(as_table(value, key)).ravel()
            if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.any()):
                raise ValueError(f"fit_params[{key!r}] must be finite, non-negative and not all 0.")
            return weights / weights.mean()
    return np.ones(n_rows)


def _own_name(key: str) -> str:
    return key.rpartition("__")[2]


def _length(value: Any) -> int | None:
    if isinstance(value, list | tuple):
        return len(value)
    return value.shape[0] if len(getattr(value, "shape", ())) else None


def _recorded_fit_params(model: Model) -> dict[str, Any]:
    recorded = quirks_of(model.core).recorded_fit_params(model.core)
    return {f"{model.route}{name}": value for name, value in recorded.items()}
