"""What LightGBM's estimators need."""

import ctypes
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from emcm_plugin._typing import Estimator
from emcm_plugin.models.quirks import Quirks, swap_settings

EVALUATION_CALLBACKS = frozenset(
    {"_EarlyStoppingCallback", "_LogEvaluationCallback", "_RecordEvaluationCallback"}
)
_STOPPING = "early_stopping_round early_stopping_rounds early_stopping n_iter_no_change".split()
_ROUNDS = (
    "num_iterations num_iteration n_iter num_tree num_trees num_round num_rounds nrounds "
    "num_boost_round max_iter"
).split()
_THREADS = "num_threads num_thread nthread nthreads".split()
_CATEGORICAL = (
    "categorical_column categorical_feature categorical_features cat_feature cat_column"
).split()
_BY_COLUMN = (
    "monotone_constraints mc monotone_constraint monotonic_cst interaction_constraints "
    "feature_contri feature_contrib fc fp feature_penalty max_bin_by_feature "
    "cegb_penalty_feature_lazy cegb_penalty_feature_coupled"
).split()
_RECORDED = re.compile(r"\n\[categorical_feature: ([\d,]+)\]")

_thread = threading.local()


class LightGBMQuirks(Quirks):
    """LGBMRegressor, where an alias overrides the setting's own name."""

    by_column = (*_CATEGORICAL, *_BY_COLUMN)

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
        # Read from the text, since a booster that was copied may have lost it from its params.
        found = _RECORDED.search(estimator.booster_.model_to_string(num_iteration=1))
        return {"categorical_feature": list(map(int, found[1].split(",")))} if found else {}

    def silence(self, blank: Estimator) -> None:
        aliases = {"verbose"} | ({"verbosity"} & set(blank.get_params()))
        blank.set_params(**dict.fromkeys(aliases, -1))

    def limit_threads(self, estimator: Estimator) -> dict[str, Any]:
        given = estimator.get_params()
        aliases = [name for name in _THREADS if name in given]
        return swap_settings(estimator, dict.fromkeys(["n_jobs", *aliases], 1))


@contextmanager
def keeping_log_level() -> Iterator[None]:
    """Restore this thread's log level, which any fit or prediction with `verbose` overwrites."""
    lightgbm = sys.modules.get("lightgbm")
    if not hasattr(lightgbm, "train") or getattr(_thread, "is_kept", False):
        yield
        return
    level = _log_level(lightgbm)
    try:
        _thread.is_kept = True
        yield
    finally:
        _thread.is_kept = False
        _parse_settings(lightgbm, f"verbosity={level}")


def _log_level(lightgbm: Any) -> int:
    """LightGBM cannot be asked for its level, so listen to what it says of two tiny jobs."""
    library, heard = lightgbm.basic._LIB, list[bytes]()
    listener = ctypes.CFUNCTYPE(None, ctypes.c_char_p)(heard.append)
    try:
        library.LGBM_RegisterLogCallback(listener)  # for this thread only
        _parse_settings(lightgbm, "not=a=setting")
        if not heard:
            return -1
        rows, settings = np.array([[0.0], [1.0]]), {"min_data": 1, "min_data_in_bin": 1}
        settings["num_threads"] = 1
        lightgbm.Booster(settings, lightgbm.Dataset(rows, rows[:, 0], params=settings))
    finally:
        library.LGBM_RegisterLogCallback(library.callback)
    said = b"".join(heard)
    return 2 if b"[Debug]" in said else int(b"[Info]" in said)


def _parse_settings(lightgbm: Any, settings: str) -> None:
    """Make the cheapest call of the C API that reads settings."""
    count = ctypes.c_int()
    lightgbm.basic._LIB.LGBM_GetSampleCount(1, settings.encode(), ctypes.byref(count))
