"""What LightGBM's estimators need."""

from typing import Any

from emcm_plugin.aliases import Estimator
from emcm_plugin.models.quirks import Quirks, swap_settings

EVALUATION_CALLBACKS = frozenset(
    {"_EarlyStoppingCallback", "_LogEvaluationCallback", "_RecordEvaluationCallback"}
)
_STOPPING = "early_stopping_round early_stopping_rounds early_stopping n_iter_no_change".split()
_ROUNDS = (
    "num_iterations num_iteration n_iter num_tree num_trees num_round num_rounds nrounds "
    "num_boost_round max_iter"
).split()


class LightGBMQuirks(Quirks):
    """LGBMRegressor, where an alias overrides the setting's own name."""

    def refit_settings(self, estimator: Estimator) -> dict[str, Any]:
        given = estimator.get_params()
        settings: dict[str, Any] = {name: 0 for name in _STOPPING if name in given}
        if estimator.__sklearn_is_fitted__() and estimator.best_iteration_:
            rounds = ["n_estimators", *(name for name in _ROUNDS if name in given)]
            settings |= dict.fromkeys(rounds, estimator.best_iteration_)
        return settings

    def recorded_fit_params(self, estimator: Estimator) -> dict[str, Any]:
        if not estimator.__sklearn_is_fitted__():
            return {}
        columns = estimator.booster_.params.get("categorical_column")
        return {"categorical_feature": columns} if columns else {}

    def silence(self, blank: Estimator) -> None:
        aliases = {"verbose"} | ({"verbosity"} & set(blank.get_params()))
        blank.set_params(**dict.fromkeys(aliases, -1))

    def limit_threads(self, estimator: Estimator) -> dict[str, Any]:
        return swap_settings(estimator, {"n_jobs": 1})
