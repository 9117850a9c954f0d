"""Tell from a model's settings which columns and levels it names."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from emcm_plugin._typing import Estimator
from emcm_plugin.models.parts import parts_of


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


def _settings(estimator: Estimator) -> Iterator[tuple[str, Any]]:
    for part in parts_of(estimator):
        # A user's own get_params need not follow scikit-learn's conventions.
        with suppress(AttributeError, TypeError):
            yield from ((key.rpartition("__")[2], v) for key, v in part.get_params().items())


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, Mapping | list | tuple | set | np.ndarray | pd.Index):
        for item in value.ravel() if isinstance(value, np.ndarray) else value:
            yield from _leaves(item)
    else:
        yield value
