"""Measure a learner on the test rows: RMSE, the user's scorers, and each target."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import get_scorer

from emcm_plugin._typing import Estimator, Floats, Table
from emcm_plugin._warnings import quietly
from emcm_plugin.batch.goal import Goal
from emcm_plugin.models.model import Model, predict_mean
from emcm_plugin.tables.containers import labels_like

KEYS = ["strategy", "repeat", "round", "n_labeled"]
GOAL_COLUMNS = ["found", "wrong_side", "best", "hypervolume"]


class Measures:
    """The figures that each round records, by name, with `rmse` first."""

    def __init__(self, scoring: Any, targets: Sequence[Any], goal: Goal | None) -> None:
        self.each = dict(enumerate(targets)) if len(targets) > 1 else {}
        self.goal = goal
        self.own = ["rmse", *(f"rmse_{target}" for target in self.each.values())]
        self.scorers: list[tuple[str, Callable[..., Any], int | None]] = []
        for name, scorer in _named(scoring).items():
            self.scorers.append((name, get_scorer(scorer) or _own_score, None))
            # A function of the user's may need all the targets together.
            for at, target in self.each.items() if isinstance(scorer, str) else ():
                self.scorers.append((f"{name}_{target}", get_scorer(scorer), at))
        self._check_names([name for name, _, _ in self.scorers])

    def __call__(self, models: Sequence[Model], X: Table, y: Floats) -> dict[str, float]:
        """Return the model's figures on the test rows."""
        predictions = predict_mean(models, X, "the test rows")
        labels = labels_like(y, predictions)
        squares = (predictions - labels) ** 2
        errors = np.sqrt([np.mean(squares), *squares.mean(axis=0)]).tolist()
        figures = dict(zip(self.own, errors, strict=False))
        predict = partial(predict_mean, models, what="the test rows")
        whole = models[0].estimator if len(models) == 1 else _Predictor(predict, None)
        figures |= self._scores(whole, predict, X, y)
        if self.goal is not None and self.goal.is_threshold:
            is_wrong = (predictions > self.goal.threshold) != (labels > self.goal.threshold)
            figures["wrong_side"] = float(is_wrong[:, self.goal.counts].mean())
        return figures

    def perfect(self, y: Floats, curves: pd.DataFrame) -> dict[str, float]:
        """Return each score's best value, whatever its label, where that is 0 or 1."""
        scores = curves.drop(columns=[*KEYS, *self.own]).max()
        found = {name: float(highest > 0) for name, highest in scores.items() if highest <= 1}
        # A poor model's R² can be negative throughout, so scikit-learn's scorers are asked.
        columns = y.reshape(len(y), -1)
        for name, scorer, at in self.scorers:
            if type(scorer).__module__.startswith("sklearn.metrics"):
                # A deviance refuses a prediction of 0, even where the count is 0.
                with quietly(), suppress(ValueError):
                    exact = scorer(
                        _Predictor(lambda _: columns, at), y, y if at is None else y[:, at]
                    )
                    found |= {name: abs(exact)} if exact in (0, 1) else {}
        return found

    def _scores(
        self, whole: Estimator, predict: Callable[[Table], Floats], X: Table, y: Floats
    ) -> dict[str, float]:
        scores: list[tuple[str, Any]] = []
        for name, scorer, at in self.scorers:
            found = (
                scorer(whole, X, y) if at is None else scorer(_Predictor(predict, at), X, y[:, at])
            )
            scores += found.items() if isinstance(found, Mapping) else [(name, found)]
        self._check_names([str(name) for name, _ in scores])
        return {str(name): float(score) for name, score in scores}

    def _check_names(self, scores: list[str]) -> None:
        names = pd.Index([*KEYS, *self.own, *(GOAL_COLUMNS if self.goal else ()), *scores])
        if taken := [*names[names.duplicated()], *filter(is_rmse, scores)]:
            raise ValueError(
                f"The name {taken[0]!r} is taken among the curves' columns, which always hold "
                "RMSE. Give that scorer or target another."
            )


def _own_score(estimator: Estimator, X: Table, y: Floats) -> float:
    """What None stands for among scikit-learn's scorers."""
    return float(estimator.score(X, y))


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

    def __init__(self, function: Callable[[Table], Floats], target: int | None) -> None:
        self.function = function
        self.target = target

    def predict(self, X: Table) -> Floats:
        values = self.function(X)
        is_flat = self.target is not None or values.shape[1] == 1
        return values[:, self.target or 0] if is_flat else values
