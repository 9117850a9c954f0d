"""What XGBoost's estimators and boosters need."""

import ast
import copy
import json
import sys
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from emcm_plugin._typing import Estimator, Table
from emcm_plugin._validation import is_instance
from emcm_plugin.models.deviance import Deviance
from emcm_plugin.models.libraries import Quirks, swap_settings

_EVALUATION_CALLBACKS = ("EarlyStopping", "EvaluationMonitor", "TrainingCheckPoint")
# The settings that XGBRegressor takes only as extra keywords.
_KEYWORD_SETTINGS = (
    "expectile_alpha huber_slope normalize_type one_drop quantile_alpha rate_drop sample_type "
    "skip_drop tweedie_variance_power"
).split()
_TEXT_SETTINGS = ("interaction_constraints", "monotone_constraints")
_KEEPS_EVERY_BYTE = (3, 4)  # the first release that stores non-ASCII levels whole


class XGBoostQuirks(Quirks):
    """XGBRegressor and its relatives."""

    by_column = (
        "feature_types",
        "feature_weights",
        "monotone_constraints",
        "interaction_constraints",
    )

    def check_predicts_labels(self, estimator: Estimator) -> None:
        if str(estimator.objective).startswith(("multi:", "binary:hinge")):
            raise TypeError(
                f"XGBoost with the objective {estimator.objective} is a classifier. These "
                "strategies need a regressor."
            )
        if estimator.objective == "reg:normal":
            raise ValueError(
                "XGBoost's reg:normal predicts a variance beside the label, "
                "which is not a target. Use objective='reg:squarederror'."
            )

    def deviance(self, estimator: Estimator) -> Deviance:
        # A model that was loaded has its objective's settings only in the booster.
        objective = _configuration(estimator.get_booster())["objective"]
        if "tweedie_regression_param" not in objective:
            return Deviance.from_name(objective["name"])
        power = objective["tweedie_regression_param"]["tweedie_variance_power"]
        return Deviance.from_name(objective["name"], float(power))

    def refit_settings(self, estimator: Estimator) -> dict[str, Any]:
        has_loaded_score = _has_loaded_score(estimator)
        if estimator.n_estimators is None and (has_loaded_score or _is_bare_load(estimator)):
            raise ValueError(
                "This XGBoost model has lost its settings, as after load_model, so it cannot be "
                "refitted. Pass committee=bootstrap_committee(XGBRegressor(<its settings>), X, y), "
                "store the model with pickle, or use emcm_batch_sampling, which needs no refit."
            )
        callbacks = [
            copy.deepcopy(callback)
            for callback in estimator.callbacks or ()
            if not is_instance(callback, "xgboost.callback", *_EVALUATION_CALLBACKS)
        ]
        settings: dict[str, Any] = {"early_stopping_rounds": None, "callbacks": callbacks or None}
        if has_loaded_score:
            settings["base_score"] = None
        if hasattr(estimator, "best_iteration") and estimator.booster == "gblinear":
            # Its coefficients cannot be rolled back, so it predicts with every round.
            settings["n_estimators"] = estimator.get_booster().num_boosted_rounds()
        elif hasattr(estimator, "best_iteration"):
            settings["n_estimators"] = estimator.best_iteration + 1
        return settings

    def silence(self, unfitted: Estimator) -> None:
        unfitted.verbosity = 0

    def limit_threads(self, estimator: Estimator) -> dict[str, Any]:
        aliases = {"nthread"} & set(getattr(estimator, "kwargs", ()))
        return swap_settings(estimator, dict.fromkeys(["n_jobs", *aliases], 1))

    def recoder(self, estimator: Estimator) -> Callable[[Table], Table] | None:
        stored = _stored_levels(estimator)
        return partial(_with_training_levels, stored) if stored else None


def xgboost_estimator(booster: Any) -> Estimator:
    """Return a fitted XGBRegressor with a Booster's trees, and any settings that it has kept."""
    estimator = sys.modules["xgboost"].XGBRegressor()
    estimator.load_model(booster.save_raw())
    settings = {"enable_categorical": "c" in (booster.feature_types or ())}
    learner = _configuration(booster)
    # Training sets a metric, and `load_model` does not. `train` itself resets gblinear's settings.
    general = learner["learner_train_param"]
    is_trained = learner["metrics"] or general["disable_default_eval_metric"] == "1"
    if is_trained and general["booster"] != "gblinear":
        settings |= _training_settings(learner, {*estimator.get_params(), *_KEYWORD_SETTINGS})
        settings["n_estimators"] = booster.num_boosted_rounds()
    return estimator.set_params(**settings)


def _training_settings(learner: dict[str, Any], names: set[str]) -> dict[str, Any]:
    """Return those of a booster's settings that have one of `names`."""
    texts = dict(_flattened(learner))
    texts["n_jobs"] = texts["nthread"]
    texts["random_state"] = texts["seed"]
    if texts["boost_from_average"] == "1":  # so the score was learnt, and is no setting
        texts["base_score"] = "None"
    settings = {}
    for name in names & texts.keys():
        if texts[name] not in ("", "()"):
            is_number = name not in _TEXT_SETTINGS and not texts[name][0].islower()
            settings[name] = ast.literal_eval(texts[name]) if is_number else texts[name]
    return settings


def _flattened(section: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield the settings of every part of a configuration."""
    for name, value in section.items():
        if isinstance(value, dict):
            yield from _flattened(value)
        elif isinstance(value, str):
            yield name, value


def _configuration(booster: Any) -> dict[str, Any]:
    return json.loads(booster.save_config())["learner"]


def _has_loaded_score(estimator: Estimator) -> bool:
    """Tell whether `load_model` has written the learnt base score over the setting, as a list."""
    if not (isinstance(estimator.base_score, list) and estimator.__sklearn_is_fitted__()):
        return False
    learner = _configuration(estimator.get_booster())
    return bool(learner["learner_model_param"]["boost_from_average"] == "1")


def _is_bare_load(estimator: Estimator) -> bool:
    """Tell whether the settings are just those that `load_model` fills in."""
    is_filled = isinstance(estimator.base_score, list) and estimator.booster is not None
    return is_filled and estimator.learning_rate is None and estimator.max_depth is None


def _with_training_levels(stored: dict[int, dict[str, Any]], X: pd.DataFrame) -> pd.DataFrame:
    X = X.copy(deep=False)
    for position, levels in stored.items():
        X.isetitem(position, _recode(X.iloc[:, position], levels))
    return X


def _stored_levels(estimator: Estimator) -> dict[int, dict[str, Any]]:
    """Return, by position, each categorical column's levels as the booster's JSON holds them."""
    if not estimator.__sklearn_is_fitted__():
        return {}
    booster = estimator.get_booster()
    if "c" not in (booster.feature_types or ()):
        return {}
    trees = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]
    columns = trees.get("gbtree", trees)["model"].get("cats", {}).get("enc", [])
    for stored in columns:  # version 3.5 renamed the field for text
        stored["values"] = stored["utf8_bytes" if "utf8_bytes" in stored else "values"]
    return {position: stored for position, stored in enumerate(columns) if stored["values"]}


def _recode(column: pd.Series, stored: dict[str, Any]) -> pd.Categorical:
    """Return a column with exactly the training levels. XGBoost takes a new one for the next."""
    values = pd.Categorical(column)
    if "offsets" not in stored:  # the levels are numbers
        return values.set_categories(stored["values"])
    text = bytes(byte % 256 for byte in stored["values"])
    offsets = stored["offsets"]
    levels = [text[start:stop].decode(errors="replace") for start, stop in pairwise(offsets)]
    leading = list(values.categories[: len(levels)])
    is_ascii = text.isascii() and all(str(level).isascii() for level in leading)
    if is_ascii or _release() >= _KEEPS_EVERY_BYTE:
        return values.set_categories(levels)
    # The text was cut to as many bytes as it had characters. The column's own levels serve
    # instead, if they fit what is left.
    lengths = [len(str(level)) for level in leading]
    if lengths != list(np.diff(offsets)) or not "".join(leading).encode().startswith(text):
        raise ValueError(
            f"XGBoost does not keep the non-ASCII levels of column {column.name!r}. Pass "
            "X_training, or give the pool's column the training categories in their order."
        )
    return values.set_categories(leading)


def _release() -> tuple[int, ...]:
    major, minor, *_ = sys.modules["xgboost"].__version__.split(".")
    return int(major), int(minor)
