"""What LightGBM's estimators and boosters need."""

import re
import sys
from functools import partial
from typing import Any

import numpy as np

from emcm_plugin._typing import Estimator
from emcm_plugin._warnings import call_on_exit
from emcm_plugin.models.deviance import Deviance
from emcm_plugin.models.libraries import Quirks, swap_settings

EVALUATION_CALLBACKS = frozenset(
    {"_EarlyStoppingCallback", "_LogEvaluationCallback", "_RecordEvaluationCallback"}
)
_STOPPING_ALIASES = (
    "early_stopping_round early_stopping_rounds early_stopping n_iter_no_change".split()
)
_ROUNDS_ALIASES = (
    "num_iterations num_iteration n_iter num_tree num_trees num_round num_rounds nrounds "
    "num_boost_round max_iter"
).split()
_THREADS_ALIASES = "num_threads num_thread nthread nthreads".split()
_CATEGORICAL_ALIASES = (
    "categorical_column categorical_feature categorical_features cat_feature cat_column"
).split()
_BY_COLUMN = (
    "monotone_constraints mc monotone_constraint monotonic_cst interaction_constraints "
    "feature_contri feature_contrib fc fp feature_penalty max_bin_by_feature "
    "cegb_penalty_feature_lazy cegb_penalty_feature_coupled"
).split()
_CLASSIFICATION_OBJECTIVES = ("binary", "multiclass", "multiclassova")
_CATEGORICAL_LINE = re.compile(r"\n\[categorical_feature: ([\d,]+)\]")
_OBJECTIVE_LINE = re.compile(r"\nobjective=(\w+)")
_TWEEDIE_POWER_LINE = re.compile(r"\n\[tweedie_variance_power: ([\d.]+)\]")
_DEFAULT_LOG_LEVEL = 1


class LightGBMQuirks(Quirks):
    """LGBMRegressor, where an alias overrides the setting's own name."""

    by_column = (*_CATEGORICAL_ALIASES, *_BY_COLUMN)

    def check_predicts_labels(self, estimator: Estimator) -> None:
        if estimator.objective in _CLASSIFICATION_OBJECTIVES:
            raise TypeError(
                f"LightGBM with the objective {estimator.objective} is a classifier. These "
                "strategies need a regressor."
            )

    def deviance(self, estimator: Estimator) -> Deviance:
        # The text has what LightGBM made of the settings' many aliases.
        text = estimator.booster_.model_to_string(num_iteration=1)
        objective = _OBJECTIVE_LINE.search(text)
        power = _TWEEDIE_POWER_LINE.search(text)
        if objective is None or power is None:  # the objective is a function of the user's
            return Deviance()
        return Deviance.from_name(objective[1], float(power[1]))

    def refit_settings(self, estimator: Estimator) -> dict[str, Any]:
        if estimator.objective == "custom":
            raise ValueError(
                "This Booster was trained with an objective function that it has not kept, so it "
                "cannot be refitted. Pass LGBMRegressor(objective=<the function>), or boosters of "
                "your own as committee, or use emcm_batch_sampling, which needs no refit."
            )
        given = estimator.get_params()
        settings: dict[str, Any] = {name: 0 for name in _STOPPING_ALIASES if name in given}
        if estimator.__sklearn_is_fitted__() and estimator.best_iteration_:
            rounds = ["n_estimators", *(name for name in _ROUNDS_ALIASES if name in given)]
            settings |= dict.fromkeys(rounds, estimator.best_iteration_)
        return settings

    def recorded_fit_params(self, estimator: Estimator) -> dict[str, Any]:
        if not estimator.__sklearn_is_fitted__():
            return {}
        # Read from the text, since a booster that was copied may have lost it from its params.
        found = _CATEGORICAL_LINE.search(estimator.booster_.model_to_string(num_iteration=1))
        if found is None:
            return {}
        return {"categorical_feature": [int(position) for position in found[1].split(",")]}

    def silence(self, unfitted: Estimator) -> None:
        given = unfitted.get_params()
        aliases = [name for name in ("verbosity", "verbose") if name in given]
        levels = [given[name] for name in aliases if given[name] is not None]
        level = int(levels[0]) if levels else _DEFAULT_LOG_LEVEL
        unfitted.set_params(**dict.fromkeys(["verbose", *aliases], -1))
        # A silent fit also silences this thread's later fits, unless they set a level.
        if level >= 0:
            call_on_exit(partial(_set_log_level, level))

    def limit_threads(self, estimator: Estimator) -> dict[str, Any]:
        given = estimator.get_params()
        aliases = [name for name in _THREADS_ALIASES if name in given]
        return swap_settings(estimator, dict.fromkeys(["n_jobs", *aliases], 1))


def lightgbm_estimator(booster: Any) -> Estimator:
    """Return a fitted LGBMRegressor that holds a Booster, and has the settings that trained it."""
    lightgbm = sys.modules["lightgbm"]
    # The text has every setting under its main name, which counts before the estimator's aliases.
    text = booster.model_to_string(num_iteration=1)
    settings = lightgbm.Booster(model_str=text)._get_loaded_param()
    settings.pop("categorical_feature", None)  # an argument of fit
    if "interaction_constraints" in booster.params:  # which LightGBM 4.6 does not read back
        settings["interaction_constraints"] = booster.params["interaction_constraints"]
    n_rounds = max(settings.pop("num_iterations", 0), booster.current_iteration())
    estimator = lightgbm.LGBMRegressor(n_estimators=n_rounds, **settings)
    estimator._Booster = booster
    estimator._objective = estimator.objective
    estimator._n_features = estimator._n_features_in = booster.num_feature()
    estimator._best_iteration = max(booster.best_iteration, 0)
    estimator.fitted_ = True
    return estimator


def _set_log_level(level: int) -> None:
    """Set this thread's log level. LightGBM has no call for that, but any data set does it."""
    settings = {"verbosity": level, "min_data_in_leaf": 1, "min_data_in_bin": 1, "num_threads": 1}
    sys.modules["lightgbm"].Dataset(np.eye(2), params=settings).construct()
