"""Measure a learner on the test rows: RMSE, the user's scorers, and each target."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import get_scorer

from emcm_plugin.aliases import Floats, Table
from emcm_plugin.models.learners import labels_like, predict_mean
from emcm_plugin.models.model import Model

KEYS = ["strategy", "repeat", "round", "n_labeled"]


class Measures:
    """The figures that each round records.

    Attributes
    ----------
    columns : list of str
        Their names, with `rmse` first.
    main : str
        The one that summaries and plots use by default.
    """

    def __init__(self, scoring: Any, targets: Sequence[Any]) -> None:
        each = dict(enumerate(targets)) if len(targets) > 1 else {}
        self.n_separate = len(each)
        self.columns = ["rmse", *(f"rmse_{target}" for target in each.values())]
        self.scorers: list[tuple[Callable[..., float], int | None]] = []
        named = _named(scoring)
        for name, scorer in named.items():
            # A function of the user's may need all the targets together.
            parts = each if isinstance(scorer, str) else {}
            self.columns += [name, *(f"{name}_{target}" for target in parts.values())]
            self.scorers += [(get_scorer(scorer), part) for part in [None, *parts]]
        self.main = next(iter(named), "rmse")
        names = pd.Index([*KEYS, *self.columns])
        taken = [*names[names.duplicated()], *filter(is_rmse, named)]
        if taken:
            raise ValueError(
                f"The name {taken[0]!r} is taken among the curves' columns, which always hold "
                "RMSE. Give that scorer or target another."
            )

    def __call__(self, models: Sequence[Model], X: Table, y: Floats) -> list[float]:
        """Return a figure for each of `columns`."""
        predictions = predict_mean(models, X, "the test rows")
        squares = (predictions - labels_like(y, predictions)) ** 2
        figures = [np.sqrt(np.mean(squares)), *np.sqrt(squares.mean(axis=0))[: self.n_separate]]
        whole = models[0].estimator if len(models) == 1 else _Predictor(models, None)
        for scorer, target in self.scorers:
            if target is None:
                figures.append(scorer(whole, X, y))
            else:
                figures.append(scorer(_Predictor(models, target), X, y[:, target]))
        return [float(figure) for figure in figures]


def is_rmse(column: str) -> bool:
    """Tell whether a column holds RMSE, for which lower is better, or else a score."""
    return column.partition("_")[0] == "rmse"


def _named(scoring: Any) -> dict[str, Any]:
    """Read `scoring` in any form that scikit-learn's cross_validate takes."""
    if scoring is None:
        return {}
    if isinstance(scoring, str):
        return {scoring: scoring}
    if callable(scoring):
        return {"score": scoring}
    if isinstance(scoring, Mapping):
        return {str(name): scorer for name, scorer in scoring.items()}
    if isinstance(scoring, list | tuple | set) and all(isinstance(name, str) for name in scoring):
        return {name: name for name in (sorted(scoring) if isinstance(scoring, set) else scoring)}
    raise TypeError(
        "scoring must be a scorer's name, a function of (estimator, X, y), a list of names, or a "
        f"mapping from names to either, got {scoring!r}."
    )


class _Predictor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """A committee, or one target of a model, as a regressor that a scorer accepts."""

    def __init__(self, models: Sequence[Model], target: int | None) -> None:
        self.models, self.target = models, target

    def predict(self, X: Table) -> Floats:
        values = predict_mean(self.models, X, "the test rows")
        is_flat = self.target is not None or values.shape[1] == 1
        return values[:, self.target or 0] if is_flat else values
