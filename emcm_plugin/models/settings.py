"""Tell from a model's settings how it refers to columns."""

from collections.abc import Iterator, Mapping
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd

from emcm_plugin.aliases import Estimator
from emcm_plugin.models.fit_params import names_columns
from emcm_plugin.models.model import Model
from emcm_plugin.models.parts import parts_of

_KNOWN_LIBRARIES = {"sklearn", "lightgbm", "xgboost", "catboost"}
# Lists of numbers that have nothing to do with columns.
_NOT_BY_COLUMN = ("alphas", "_bounds", "_range", "hidden_layer_sizes", "l1_ratio", "param_grid")


def words_in_settings(estimator: Estimator) -> set[str]:
    """Return the text in a model's lists of settings, such as names of columns and of levels."""
    found: set[str] = set()
    for name, value in _settings(estimator):
        # The names of steps are no columns, and often look like them.
        if name in ("steps", "transformer_list"):
            continue
        if name == "transformers":
            value = [entry[-1] for entry in value]
        if not isinstance(value, str):
            found.update(leaf for leaf in _leaves(value) if isinstance(leaf, str))
    return found


def may_use_positions(model: Model) -> bool:
    """Tell whether a model could mean something else if its columns came in another order."""
    if model.n_columns is not None and model.names is None:
        return True
    if not _is_known(model.estimator) or names_columns(model.estimator, {}):
        return True
    for name, value in _settings(model.estimator):
        if not (isinstance(value, Number) or name.endswith(_NOT_BY_COLUMN)):
            if not all(map(_is_known, _leaves(value))):
                return True
    return False


def _is_known(value: Any) -> bool:
    if value is None or isinstance(value, str | type | np.random.RandomState):
        return True
    return str(getattr(value, "__module__", "")).partition(".")[0] in _KNOWN_LIBRARIES


def _settings(estimator: Estimator) -> Iterator[tuple[str, Any]]:
    for part in parts_of(estimator):
        if _is_known(part):
            # A kernel is no part, so its settings come through the model that holds it.
            yield from ((key.rpartition("__")[2], v) for key, v in part.get_params().items())


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, Mapping | list | tuple | set | np.ndarray | pd.Index):
        for item in value.ravel() if isinstance(value, np.ndarray) else value:
            yield from _leaves(item)
    else:
        yield value
