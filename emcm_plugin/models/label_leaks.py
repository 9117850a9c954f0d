"""Keep what a pipeline's steps learnt from the rows, but not what they learnt from the labels."""

import copy
import inspect
from collections.abc import Callable

from sklearn.base import BaseEstimator, clone
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.feature_selection import SelectorMixin
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import PredefinedSplit
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.utils import get_tags

from emcm_plugin._typing import Estimator, FitParams
from emcm_plugin.models.copying import _KeptStep, is_prefit, unfitted_copy
from emcm_plugin.models.fit_params import argument_name
from emcm_plugin.models.model import Model
from emcm_plugin.models.parts import holders, parts_of


def unfreeze_supervised_steps(blank: Estimator) -> list[str]:
    """Unfit, in place, a copy's frozen parts that learn from labels, and return their names.

    They may have seen the very rows that are to be held out.
    """
    names = []
    for holder in parts_of(blank):
        for key, part in holder.get_params().items() if isinstance(holder, BaseEstimator) else ():
            if type(part) is FrozenEstimator and has_seen_labels([part.estimator]):
                holder.set_params(**{key: unfitted_copy(part.estimator)})
                names.append(type(part.estimator).__name__)
        if is_prefit(holder):
            holder.cv = None
    return names


def forget_labels(blank: Estimator) -> None:
    """Unfit, in place, the kept steps of a copy as far as they have seen labels.

    They would leak a held-out row's label into its features.
    """

    def reopen(step: Estimator) -> Estimator:
        if not any(_is_supervised(part) for part in parts_of(step)):
            return _KeptStep(step) if hasattr(step, "transform") else step
        return _reopened(step, reopen)

    for pipeline in [part for part in holders(blank) if isinstance(part, Pipeline)]:
        has_moved = False
        for at, (name, step) in enumerate(pipeline.steps):
            if isinstance(step, _KeptStep):
                step = step.estimator
                pipeline.steps[at] = name, clone(step, safe=False) if has_moved else reopen(step)
                has_moved |= _selects(step)


def has_seen_labels(steps: list[Estimator]) -> bool:
    """Tell whether some of a pipeline's steps learn from the labels."""
    return any(_is_supervised(part) for part in parts_of(steps))


def _reopened(step: Estimator, reopen: Callable[[Estimator], Estimator]) -> Estimator:
    blank = clone(step, safe=False)
    if isinstance(step, ColumnTransformer):
        fitted = step.named_transformers_
        blank.transformers = [
            (name, part if isinstance(part, str) else reopen(fitted[name]), columns)
            for name, part, columns in step.transformers
        ]
        if not isinstance(step.remainder, str) and "remainder" in fitted:
            blank.remainder = copy.copy(reopen(fitted["remainder"]))
    elif isinstance(step, FeatureUnion):
        blank.transformer_list = [(name, reopen(part)) for name, part in step.transformer_list]
    elif isinstance(step, Pipeline) and not _selects(step):
        blank.steps = [(name, reopen(part)) for name, part in step.steps]
    return blank


def _selects(step: Estimator) -> bool:
    return any(isinstance(p, SelectorMixin) and _is_supervised(p) for p in parts_of(step))


def _is_supervised(part: Estimator) -> bool:
    if not hasattr(part, "fit"):
        return False
    if hasattr(part, "score_func"):  # SelectKBest and its kin declare labels to be optional
        return True
    y = inspect.signature(part.fit).parameters.get("y")
    needs_labels = y is not None and y.default is y.empty
    return needs_labels or isinstance(part, BaseEstimator) and get_tags(part).target_tags.required


def searching_again(models: list[Model], fit_params: FitParams) -> list[Model]:
    """Return the models, with each fitted search as it was before it had seen the labels."""
    undone = []
    for model in models:
        arguments = model.fit_arguments if fit_params is None else fit_params
        has_groups = "groups" in map(argument_name, arguments)
        undone.append(Model(_with_search_undone(model.estimator, has_groups), model.fit_arguments))
    return undone


def _with_search_undone(estimator: Estimator, has_groups: bool) -> Estimator:
    """Return the estimator, with an unfitted copy in place of a fitted search at its end.

    The search's best settings were chosen by every label, so a fold has to search again. It
    takes plain folds if its own are tied to all the rows, or need groups that are not given.
    """
    if isinstance(estimator, Pipeline):
        *steps, (name, last) = estimator.steps
        undone = _with_search_undone(last, has_groups)
        return estimator if undone is last else Pipeline([*steps, (name, undone)])
    if isinstance(estimator, TransformedTargetRegressor):
        inner = getattr(estimator, "regressor_", None)
        undone = _with_search_undone(inner, has_groups)
        return estimator if undone is inner else clone(estimator).set_params(regressor=undone)
    if isinstance(estimator, FrozenEstimator) or not hasattr(estimator, "best_estimator_"):
        return estimator
    search = clone(estimator)
    needs_groups = "Group" in type(getattr(search, "cv", None)).__name__
    if has_fixed_splits(search) or (needs_groups and not has_groups):
        search.cv = None
    return search


def has_fixed_splits(part: Estimator) -> bool:
    """Tell whether an estimator's `cv` holds for only one set of rows."""
    return isinstance(getattr(part, "cv", None), PredefinedSplit | list | tuple)
