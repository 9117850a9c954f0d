"""What CatBoost's models need."""

import inspect
import re
from typing import Any

from emcm_plugin._typing import Estimator
from emcm_plugin.models.deviance import Deviance
from emcm_plugin.models.libraries import Quirks, has_stock_fit

_ROUNDS_ALIASES = "iterations n_estimators num_boost_round num_trees".split()
_CLASSIFICATION_LOSSES = (
    "Logloss CrossEntropy MultiClass MultiClassOneVsAll MultiLogloss MultiCrossEntropy"
).split()
_FOR_EVALUATION_OR_LOGGING = (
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

    def check_predicts_labels(self, estimator: Estimator) -> None:
        given = estimator.get_params()
        loss = str(given.get("objective") or given.get("loss_function")).partition(":")[0]
        if loss in _CLASSIFICATION_LOSSES:
            raise TypeError(f"CatBoost with {loss} is a classifier. Use CatBoostRegressor.")
        if loss == "RMSEWithUncertainty":
            raise ValueError(
                "CatBoost's RMSEWithUncertainty predicts a variance beside the label, "
                "which is not a target. Use loss_function='RMSE'."
            )

    def deviance(self, estimator: Estimator) -> Deviance:
        given = estimator.get_params()
        loss = str(given.get("objective") or given.get("loss_function"))
        power = re.search(r"variance_power=([\d.]+)", loss)
        return Deviance.from_name(loss, float(power[1])) if power else Deviance.from_name(loss)

    def rebuild(self, estimator: Estimator) -> Estimator:
        # sklearn.clone fails on any setting that is a list.
        cls = type(estimator)
        settings = _refit_settings(estimator)
        if "params" in inspect.signature(cls).parameters:  # the base class takes one dict
            return cls(settings)
        return cls(**settings)

    def before_refit(self, estimator: Estimator, arguments: dict[str, Any]) -> dict[str, Any]:
        if not has_stock_fit(estimator):  # a subclass's own fit may go on from the model
            return arguments
        # A second fit keeps the first one's statistics of each category. The model then predicts
        # wrongly, or never returns. So it gets a new native object, and `init_model` the old one.
        arguments = {
            name: value.copy() if value is estimator else value for name, value in arguments.items()
        }
        estimator._object = type(estimator._object)()
        estimator._random_seed = None  # by which it knows that it is not fitted
        return arguments

    def has_in_settings(self, estimator: Estimator, argument: str) -> bool:
        # They hold the columns by position, and CatBoost refuses names beside those.
        return bool(estimator.is_fitted()) and argument in _refit_settings(estimator)

    def settings(self, estimator: Estimator) -> dict[str, Any]:
        return estimator.get_params()

    def silence(self, unfitted: Estimator) -> None:
        settings = unfitted.get_params()
        quiet = {"verbose": 0, "silent": True, "logging_level": "Silent"}
        given = {name: value for name, value in quiet.items() if name in settings}
        unfitted.set_params(allow_writing_files=False, **(given or {"verbose": 0}))

    def limit_threads(self, estimator: Estimator) -> dict[str, Any]:
        if not estimator.is_fitted():
            estimator.set_params(thread_count=1)
        return {}


def _refit_settings(estimator: Estimator) -> dict[str, Any]:
    """Return the settings of a silent copy that grows as many trees, with no evaluation set."""
    given = estimator.get_params()
    settings = {
        name: value for name, value in given.items() if name not in _FOR_EVALUATION_OR_LOGGING
    }
    settings |= {"verbose": 0, "allow_writing_files": False}
    if estimator.is_fitted():
        settings = {name: value for name, value in settings.items() if name not in _ROUNDS_ALIASES}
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
