"""A `query` that calls its strategy once.

modAL's own catches everything, Ctrl-C included, and then takes a second call's pair for positions.
"""

import functools
from typing import Any

from modAL.models import base

from emcm_plugin._warnings import warn


def repair() -> None:
    """Replace `query` in learners and committees, whose arguments come in different orders."""

    @functools.wraps(base.BaseLearner.query)
    def of_learner(
        self: Any, X_pool: Any, *args: Any, return_metrics: bool = False, **kwargs: Any
    ) -> Any:
        return _reply(self.query_strategy(self, X_pool, *args, **kwargs), X_pool, return_metrics)

    @functools.wraps(base.BaseCommittee.query)
    def of_committee(
        self: Any, X_pool: Any, return_metrics: bool = False, *args: Any, **kwargs: Any
    ) -> Any:
        return of_learner(self, X_pool, *args, return_metrics=return_metrics, **kwargs)

    base.BaseLearner.query, base.BaseCommittee.query = of_learner, of_committee


def _reply(result: Any, X_pool: Any, return_metrics: bool) -> tuple[Any, ...]:
    try:
        positions, metrics = result
    except (TypeError, ValueError):  # a strategy may return positions alone
        positions, metrics = result, None
    rows = base.retrieve_rows(X_pool, positions)
    if not return_metrics:
        return positions, rows
    if metrics is None:
        warn("The selected query strategy doesn't support return_metrics")
    return positions, rows, metrics
