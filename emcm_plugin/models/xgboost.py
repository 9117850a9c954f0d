"""What XGBoost's estimators need."""

import copy
import json
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from emcm_plugin.aliases import Estimator, Table
from emcm_plugin.models.quirks import Quirks, swap_settings
from emcm_plugin.optional import is_instance

_EVALUATION_CALLBACKS = ("EarlyStopping", "EvaluationMonitor", "TrainingCheckPoint")


class XGBoostQuirks(Quirks):
    """XGBRegressor and its relatives."""

    def refit_settings(self, estimator: Estimator) -> dict[str, Any]:
        # Loading a model file is what leaves a list here.
        if isinstance(estimator.base_score, list) and estimator.n_estimators is None:
            raise ValueError(
                f"This {type(estimator).__name__} came from load_model, which loses its settings, "
                "so it cannot be refitted. Pass committee=bootstrap_committee(XGBRegressor(<its "
                "settings>), X, y), or store the estimator with pickle."
            )
        callbacks = [
            copy.deepcopy(callback)
            for callback in estimator.callbacks or ()
            if not is_instance(callback, "xgboost.callback", *_EVALUATION_CALLBACKS)
        ]
        settings: dict[str, Any] = {"early_stopping_rounds": None, "callbacks": callbacks or None}
        if isinstance(estimator.base_score, list):
            settings["base_score"] = None
        if hasattr(estimator, "best_iteration"):
            settings["n_estimators"] = estimator.best_iteration + 1
        return settings

    def silence(self, blank: Estimator) -> None:
        blank.verbosity = 0

    def limit_threads(self, estimator: Estimator) -> dict[str, Any]:
        return swap_settings(estimator, {"n_jobs": 1})

    def recoder(self, estimator: Estimator) -> Callable[[Table], Table] | None:
        stored = _stored_levels(estimator)
        return partial(_with_training_levels, stored) if stored else None


def _with_training_levels(stored: dict[int, dict[str, Any]], X: pd.DataFrame) -> pd.DataFrame:
    X = X.copy(deep=False)
    for position, levels in stored.items():
        X.isetitem(position, _recode(X.iloc[:, position], levels))
    return X


def _stored_levels(estimator: Estimator) -> dict[int, dict[str, Any]]:
    if not estimator.__sklearn_is_fitted__():
        return {}
    booster = estimator.get_booster()
    if "c" not in (booster.feature_types or ()):
        return {}
    trees = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]
    columns = trees.get("gbtree", trees)["model"].get("cats", {}).get("enc", [])
    return {position: stored for position, stored in enumerate(columns) if stored["values"]}


def _recode(column: pd.Series, stored: dict[str, Any]) -> pd.Categorical:
    """Use exactly the training levels: XGBoost takes an unseen one for its neighbour."""
    values = pd.Categorical(column)
    if "offsets" not in stored:
        return values.set_categories(stored["values"])
    text, offsets = bytes(byte % 256 for byte in stored["values"]), stored["offsets"]
    if text.isascii():
        bounds = zip(offsets, offsets[1:], strict=False)
        levels = [text[start:stop].decode() for start, stop in bounds]
        # XGBoost keeps as many bytes as there were characters, which can cut off the non-ASCII.
        if all(str(level).isascii() for level in values.categories[: len(levels)]):
            return values.set_categories(levels)
    levels = list(values.categories[: len(offsets) - 1])
    lengths = [len(str(level)) for level in levels]
    if lengths != list(np.diff(offsets)) or not "".join(levels).encode().startswith(text):
        raise ValueError(
            f"XGBoost does not keep the non-ASCII levels of column {column.name!r}. Pass "
            "X_training, or give the pool's column the training categories in their order."
        )
    return values.set_categories(levels)
