"""What CatBoost's models need."""

import inspect
from typing import Any

from emcm_plugin._typing import Estimator
from emcm_plugin.models.quirks import Quirks

_ROUNDS = "iterations n_estimators num_boost_round num_trees".split()
_CLASSIFYING = (
    "Logloss CrossEntropy MultiClass MultiClassOneVsAll MultiLogloss MultiCrossEntropy"
).split()
_DROPPED = (
    "early_stopping_rounds od_type od_wait od_pval use_best_model best_model_min_trees "
    "verbose verbose_eval silent logging_level metric_period save_snapshot"
).split()


class CatBoostQuirks(Quirks):
    """CatBoostRegressor, whose settings are frozen once it is fitted."""

    names_attribute = "feature_names_"
    invented_name = "{}"
    by_column = tuple(
        "cat_features text_features embedding_features ignored_features monotone_constraints "
        "feature_weights first_feature_use_penalties per_object_feature_penalties "
        "per_float_feature_quantization".split()
    )

    def check(self, estimator: Estimator) -> None:
        given = estimator.get_params()
        loss = str(given.get("objective") or given.get("loss_function")).partition(":")[0]
        if loss in _CLASSIFYING:
            raise TypeError(f"CatBoost with {loss} is a classifier. Use CatBoostRegressor.")
        if loss == "RMSEWithUncertainty":
            raise ValueError(
                "CatBoost's RMSEWithUncertainty predicts a variance beside the label, "
                "which is not a target. Use loss_function='RMSE'."
            )

    def rebuilt(self, estimator: Estimator) -> Estimator:
        # sklearn.clone fails on any setting that is a list.
        kind, settings = type(estimator), _settings(estimator)
        # The base class takes its settings as one dict.
        return (
            kind(settings) if "params" in inspect.signature(kind).parameters else kind(**settings)
        )

    def settings(self, estimator: Estimator) -> dict[str, Any]:
        return estimator.get_params()

    def silence(self, blank: Estimator) -> None:
        settings = blank.get_params()
        quiet = {"verbose": 0, "silent": True, "logging_level": "Silent"}
        given = {name: value for name, value in quiet.items() if name in settings}
        blank.set_params(allow_writing_files=False, **(given or {"verbose": 0}))

    def limit_threads(self, estimator: Estimator) -> dict[str, Any]:
        if not estimator.is_fitted():
            estimator.set_params(thread_count=1)
        return {}


def _settings(estimator: Estimator) -> dict[str, Any]:
    given = estimator.get_params()
    settings = {name: value for name, value in given.items() if name not in _DROPPED}
    settings |= {"verbose": 0, "allow_writing_files": False}
    if estimator.is_fitted():
        settings = {name: value for name, value in settings.items() if name not in _ROUNDS}
        settings["iterations"] = estimator.tree_count_
        # The default rate depends on the number of rounds.
        if "eta" not in settings:
            settings.setdefault("learning_rate", estimator.learning_rate_)
        for name, columns in (
            ("cat_features", estimator.get_cat_feature_indices()),
            ("text_features", estimator.get_text_feature_indices()),
            ("embedding_features", estimator.get_embedding_feature_indices()),
        ):
            if columns:
                settings[name] = tuple(columns)  # a wrapper will clone it
    return settings
