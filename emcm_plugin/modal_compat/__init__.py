"""Repairs to modAL 0.4.2.1, each applied only if the installed modAL shows the fault."""

import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from modAL.models import base, learners
from sklearn.dummy import DummyRegressor

from emcm_plugin.modal_compat import querying, rows, teaching


def repair_modal() -> None:
    """Make `teach` and `query` work under current libraries, and stop cleanly."""
    frame = pd.DataFrame([[0.0, 1.0], [2.0, 3.0]])
    if _fails(
        lambda: learners.ActiveLearner(DummyRegressor()).teach(frame.to_numpy(), np.zeros(2))
    ):
        learners.check_X_y = rows.check_X_y
    if _fails(lambda: [learners.data_vstack((part, part)) for part in (frame, frame[0])]):
        _replace_everywhere("data_vstack", rows.stock_vstack, rows.vstack)
        teaching.repair()
    if base.retrieve_rows(frame, [0]).shape != (1, 2):
        _replace_everywhere("retrieve_rows", rows.stock_retrieve_rows, rows.retrieve_rows)
    if _swallows_interrupts(frame):
        querying.repair()


def _fails(call: Callable[[], object]) -> bool:
    with warnings.catch_warnings():
        warnings.simplefilter("error", FutureWarning)
        try:
            call()
        except (AttributeError, TypeError, FutureWarning):
            return True
    return False


def _swallows_interrupts(pool: pd.DataFrame) -> bool:
    calls = []

    def interrupted(*arguments: Any) -> None:
        calls.append(arguments)
        raise KeyboardInterrupt

    with suppress(KeyboardInterrupt):
        learners.ActiveLearner(DummyRegressor(), interrupted).query(pool)
    return len(calls) > 1


def _replace_everywhere(name: str, stock: object, repaired: object) -> None:
    for module_name, module in list(sys.modules.items()):
        if module_name.startswith("modAL.") and getattr(module, name, None) is stock:
            setattr(module, name, repaired)
