"""Make an unfitted copy of a model that trains to the same size, alone and in silence."""

import copy
from collections.abc import Iterator
from typing import Any

from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import GradientBoostingRegressor, HistGradientBoostingRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import Pipeline

from emcm_plugin.aliases import Estimator
from emcm_plugin.models.libraries import is_booster, is_catboost, is_lightgbm, is_xgboost
from emcm_plugin.optional import is_instance

_LIGHTGBM_STOPPING = (
    "early_stopping_round early_stopping_rounds early_stopping n_iter_no_change".split()
)
_LIGHTGBM_ROUNDS = (
    "num_iterations num_iteration n_iter num_tree num_trees num_round num_rounds nrounds "
    "num_boost_round max_iter"
).split()
_CATBOOST_ROUNDS = "iterations n_estimators num_boost_round num_trees".split()
_CATBOOST_DROPPED = (
    "early_stopping_rounds od_type od_wait od_pval use_best_model best_model_min_trees "
    "verbose verbose_eval silent logging_level metric_period save_snapshot"
).split()


def blank_copy(estimator: Estimator, keep_steps: bool = False) -> Estimator:
    """Return an unfitted copy. With `keep_steps`, a pipeline's transformers stay as fitted."""
    if isinstance(estimator, FrozenEstimator):
        return blank_copy(estimator.estimator, keep_steps)
    if hasattr(estimator, "best_estimator_"):
        return blank_copy(estimator.best_estimator_, keep_steps)
    if isinstance(estimator, Pipeline):
        *steps, (last_name, last) = estimator.steps
        pipeline = copy.copy(estimator)
        pipeline.steps = [(name, _step_copy(step, keep_steps)) for name, step in steps]
        pipeline.steps.append((last_name, blank_copy(last, keep_steps)))
        pipeline.memory, pipeline.verbose = None, False
        return pipeline
    if isinstance(estimator, TransformedTargetRegressor):
        inner = getattr(estimator, "regressor_", estimator.regressor)
        return _with_inner(estimator, "regressor", inner, keep_steps)
    if isinstance(estimator, MultiOutputRegressor):
        inner = getattr(estimator, "estimators_", [estimator.estimator])[0]
        return _with_inner(estimator, "estimator", inner, keep_steps)
    if is_catboost(estimator):
        return type(estimator)(**_catboost_settings(estimator))
    blank = _silent_clone(estimator)
    if settings := _size_settings(estimator):
        blank.set_params(**settings)
    return blank


def _with_inner(wrapper: Estimator, name: str, inner: Estimator, keep_steps: bool) -> Estimator:
    shell = copy.copy(wrapper)
    setattr(shell, name, None)
    shell = clone(shell)
    setattr(shell, name, None if inner is None else blank_copy(inner, keep_steps))
    return shell


class _KeptStep(FrozenEstimator):  # type: ignore[misc]
    """A frozen transformer that may be stateless, which FrozenEstimator takes for unfitted."""

    def fit(self, *args: Any, **kwargs: Any) -> "_KeptStep":
        return self


def _step_copy(step: Estimator, keep: bool) -> Estimator:
    if keep and hasattr(step, "transform"):
        return _KeptStep(step)
    return _silent_clone(step)


def _silent_clone(estimator: Estimator) -> Estimator:
    blank = clone(estimator, safe=False)
    for part in parts_of(blank):
        _silence(part)
    return blank


def parts_of(value: Any) -> Iterator[Estimator]:
    """Yield an estimator and all those nested in it, except frozen ones: they are the user's."""
    if isinstance(value, list | tuple):
        for item in value:
            yield from parts_of(item)
    elif hasattr(value, "get_params") and not isinstance(value, type | FrozenEstimator):
        yield value
        yield from parts_of(list(getattr(value, "__dict__", {}).values()))


def seed_in_place(estimator: Estimator, seed: int) -> None:
    """Seed the parts that would otherwise draw from NumPy's global state."""
    for part in parts_of(estimator):
        if getattr(part, "random_state", 0) is None and not is_booster(part):
            part.random_state = seed


def limit_threads_in_place(estimator: Estimator) -> list[tuple[Estimator, int | None]]:
    """Keep an estimator to one core. Return the parts that had an `n_jobs`, with its value."""
    limited = []
    for part in parts_of(estimator):
        if is_catboost(part):
            if not part.is_fitted():
                part.set_params(thread_count=1)
        elif is_booster(part) or getattr(part, "n_jobs", None) is not None:
            limited.append((part, part.n_jobs))
            part.set_params(n_jobs=1)
    return limited


def _silence(estimator: Estimator) -> None:
    if is_catboost(estimator):
        settings = estimator.get_params()
        quiet = {"verbose": 0, "silent": True, "logging_level": "Silent"}
        given = {name: value for name, value in quiet.items() if name in settings}
        estimator.set_params(allow_writing_files=False, **(given or {"verbose": 0}))
    elif is_lightgbm(estimator):
        aliases = {"verbose"} | ({"verbosity"} & set(estimator.get_params()))
        estimator.set_params(**dict.fromkeys(aliases, -1))
    elif is_xgboost(estimator):
        estimator.verbosity = 0
    elif getattr(estimator, "verbose", False):
        estimator.verbose = False


def _size_settings(estimator: Estimator) -> dict[str, Any]:
    """Swap early stopping, which needs held-out rows, for the size at which it stopped."""
    if is_xgboost(estimator):
        return _xgboost_settings(estimator)
    if is_lightgbm(estimator):
        return _lightgbm_settings(estimator)
    if isinstance(estimator, GradientBoostingRegressor) and hasattr(estimator, "n_estimators_"):
        if estimator.n_iter_no_change is not None:
            return {"n_estimators": estimator.n_estimators_, "n_iter_no_change": None}
    elif isinstance(estimator, HistGradientBoostingRegressor):
        if getattr(estimator, "do_early_stopping_", False):
            return {"max_iter": estimator.n_iter_, "early_stopping": False}
    return {}


def _xgboost_settings(estimator: Estimator) -> dict[str, Any]:
    # Loading a model file is what leaves a list here.
    if isinstance(estimator.base_score, list) and estimator.n_estimators is None:
        raise ValueError(
            f"This {type(estimator).__name__} came from load_model, which loses its settings, so "
            "it cannot be refitted. Pass committee=bootstrap_committee(XGBRegressor(<its "
            "settings>), X, y), or store the estimator with pickle."
        )
    callbacks = [
        copy.deepcopy(callback)
        for callback in estimator.callbacks or ()
        if not is_instance(
            callback, "xgboost.callback", "EarlyStopping", "EvaluationMonitor", "TrainingCheckPoint"
        )
    ]
    settings: dict[str, Any] = {"early_stopping_rounds": None, "callbacks": callbacks or None}
    if isinstance(estimator.base_score, list):
        settings["base_score"] = None
    if hasattr(estimator, "best_iteration"):
        settings["n_estimators"] = estimator.best_iteration + 1
    return settings


def _lightgbm_settings(estimator: Estimator) -> dict[str, Any]:
    given = estimator.get_params()
    settings: dict[str, Any] = {name: 0 for name in _LIGHTGBM_STOPPING if name in given}
    if estimator.__sklearn_is_fitted__() and estimator.best_iteration_:
        rounds = ["n_estimators", *(name for name in _LIGHTGBM_ROUNDS if name in given)]
        settings |= dict.fromkeys(rounds, estimator.best_iteration_)
    return settings


def _catboost_settings(estimator: Estimator) -> dict[str, Any]:
    # sklearn.clone fails on any CatBoost setting that is a list.
    given = estimator.get_params()
    settings = {name: value for name, value in given.items() if name not in _CATBOOST_DROPPED}
    settings |= {"verbose": 0, "allow_writing_files": False}
    if estimator.is_fitted():
        settings = {name: value for name, value in settings.items() if name not in _CATBOOST_ROUNDS}
        settings["iterations"] = estimator.tree_count_
        # The default rate depends on the number of rounds.
        if "eta" not in settings:
            settings.setdefault("learning_rate", estimator.learning_rate_)
        for name, columns in (
            ("cat_features", estimator.get_cat_feature_indices()),
            ("text_features", estimator.get_text_feature_indices()),
        ):
            if columns:
                settings[name] = columns
    return settings
